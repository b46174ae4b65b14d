"""What one cell shows of a pair of releases, and which package its failures belong to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pinmatrix.advisories.evidence import explains, family_of
from pinmatrix.advisories.matching import Deployment, matches
from pinmatrix.advisories.schema import Advisory
from pinmatrix.advisories.settings import settings_of
from pinmatrix.checks.registry import kind_of
from pinmatrix.core.verdicts import CellVerdict, CheckVerdict
from pinmatrix.upstream.companions import FLASHINFER

# "vllm": another FlashInfer would not help. "kernel": a fault of FlashInfer alone, which vLLM need not meet.
Blame = Literal["vllm", "kernel", "pair"]


@dataclass(frozen=True)
class Failure:
    verdict: CellVerdict
    check: CheckVerdict
    blame: Blame
    advisories: tuple[Advisory, ...]  # those that explain it


@dataclass(frozen=True)
class Basis:
    """The checks of one cell that a piece of advice rests on."""

    verdict: CellVerdict
    checks: tuple[CheckVerdict, ...]

    @property
    def models(self) -> list[str]:
        """The models that these checks ran."""
        cell = self.verdict.plan.cell
        asked = {check.name: check for check in cell.variant.checks}
        named = []
        for check in self.checks:
            cover = check.cover  # only a pass has one
            if cover is None and check.name in asked:
                cover = kind_of(asked[check.name]).cover(asked[check.name], cell)
            named.append((cover and cover.model) or cell.variant.model)
        return list(dict.fromkeys(filter(None, named)))

    @property
    def date(self) -> str | None:
        return self.verdict.date and self.verdict.date[:10]

    @property
    def python(self) -> str | None:
        """The Python that the cell ran on, which is the one that its lock is for."""
        observed = self.verdict.observed
        return ".".join(observed.python.split(".")[:2]) if observed and observed.python else None

    @property
    def compared(self) -> bool:
        """Whether answers were compared with a baseline's or a reference's, and not only with a floor."""
        return any(check.cover and check.cover.answers == "compared" for check in self.checks)

    @property
    def strength(self) -> tuple[bool, int]:
        return self.compared, len(self.checks)


def attention_backend(verdict: CellVerdict, check: CheckVerdict) -> str | None:
    """Give the backend that a check was seen to run on. A miniature has an engine of its own."""
    backends: dict[str, str] = verdict.observed.backends if verdict.observed else {}
    if family_of(check.name):
        backends = check.figures.get("backends", {})
    return backends.get("attention_backend")


def uses_flashinfer(verdict: CellVerdict, check: CheckVerdict) -> bool:
    return "FLASHINFER" in (attention_backend(verdict, check) or "").upper()


def judged_checks(verdict: CellVerdict) -> tuple[CheckVerdict, ...]:
    """List the passes that judged a model's answers.

    Those of a served model count only if nothing else that was asked of the server failed or stayed undecided.
    """
    served = {"server", "backend", *verdict.plan.cell.variant.checks.served_names}
    doubted = any(check.name in served and check.status in ("fail", "inconclusive") for check in verdict.checks)
    judged = []
    for check in verdict.checks:
        if check.cover and check.cover.answers != "unjudged" and not (doubted and check.name in served):
            judged.append(check)
    return tuple(judged)


def avoided_faults(verdict: CellVerdict, advisories: Sequence[Advisory]) -> tuple[Advisory, ...]:
    """List the faults that every model meets on the cell's attention backend, and that its other settings avoid."""
    cell = verdict.plan.cell
    if cell.vllm is None:
        return ()
    pair = cell.vllm.release, cell.flashinfer.release
    settings = settings_of(cell.variant)
    plain = Deployment(*pair, cell.arch, settings={"attention_backend": settings["attention_backend"]})
    met = [found.advisory for found in matches(advisories, Deployment(*pair, cell.arch, settings=settings))]
    certain = [found.advisory for found in matches(advisories, plain) if found.reach == "applies"]
    return tuple(advisory for advisory in certain if advisory not in met)


def _blame(verdict: CellVerdict, check: CheckVerdict, advisories: Sequence[Advisory]) -> Blame:
    if advisories:
        at_fault = {package for advisory in advisories for package in advisory.packages}
        if at_fault == {"vllm"}:
            return "vllm"
    if verdict.plan.cell.vllm is None:
        return "kernel"
    needs = next((asked.needs for asked in verdict.plan.cell.variant.checks if asked.name == check.name), None)
    if needs and not needs.vllm:
        return "kernel"
    if needs and needs.packages and FLASHINFER not in needs.packages:
        return "vllm"
    ran_a_model = attention_backend(verdict, check) or (needs and needs.engine_memory)
    if check.evidence == "ran" and ran_a_model and not uses_flashinfer(verdict, check):
        return "vllm"
    return "pair"


def failures(verdict: CellVerdict, advisories: Sequence[Advisory]) -> list[Failure]:
    found = []
    for check in verdict.checks:
        if check.status in ("fail", "unresolvable"):
            known: tuple[Advisory, ...] = ()
            if check.evidence == "ran":
                known = tuple(advisory for advisory in advisories if explains(advisory, verdict.plan.cell, check))
            found.append(Failure(verdict, check, _blame(verdict, check, known), known))
    return found
