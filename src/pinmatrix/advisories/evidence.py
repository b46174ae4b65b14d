"""Hold advisories against results: which checks show a fault, which show its absence, and which contradict it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pinmatrix.advisories.matching import Deployment, match, trigger_reach
from pinmatrix.advisories.models import model_of_miniature
from pinmatrix.advisories.schema import Advisory
from pinmatrix.advisories.settings import settings_of
from pinmatrix.core.cells import Cell, Known
from pinmatrix.core.verdicts import CellVerdict, CheckVerdict

MINIATURE, SWEEP = "miniature:", "sweep:"
_CAUSES = {"wrong-answer": "wrong-result", "crash": "crash", "hang": "hang"}  # of a check that fails, by effect


@dataclass(frozen=True)
class Sighting:
    """A run of a check that would show an advisory's fault."""

    verdict: CellVerdict
    check: CheckVerdict
    faulty: bool  # the run showed the fault
    predicted: bool  # the advisory says that these releases have it

    @property
    def result(self) -> str:
        """The cell's folder in the results, as an advisory names it."""
        return f"{self.verdict.plan.cell.matrix}/{self.verdict.plan.cell.id}"


def family_of(check: str) -> str | None:
    """Give the model type of a miniature's check, and None for any other check."""
    return check.split(":")[1] if check.startswith(MINIATURE) else None


def _is_sweep(check: CheckVerdict) -> bool:
    """Say whether this is a sweep that failed on some cases, and lists them by fault."""
    return check.name.startswith(SWEEP) and "new_faults" in check.figures


def _affects(advisory: Advisory, cell: Cell) -> bool:
    return advisory.affects(cell.vllm.release if cell.vllm else None, cell.flashinfer.release)


def _meets_a_trigger(advisory: Advisory, cell: Cell, check: str) -> bool:
    """Say whether the check, with the cell's arch and settings, would meet the fault in releases that have it."""
    model = model_of_miniature(check) if family_of(check) else None
    deployment = Deployment(None, None, cell.arch, model, settings_of(cell.variant))
    if model is None:  # a served model's features and default settings are not known here
        return any(trigger_reach(trigger, deployment) == "applies" for trigger in advisory.when)
    return any(trigger_reach(trigger, deployment) for trigger in advisory.when)


def _looks_for(advisory: Advisory, cell: Cell, check: str) -> bool:
    """A script or a sweep brings the fault about by itself. A miniature or a server needs the right settings."""
    any_seed = re.sub(r":seed\d+$", "", check)
    if any_seed not in advisory.evidence.checks or not cell.released:
        return False
    if family_of(check) or check in cell.variant.checks.served_names:
        return _meets_a_trigger(advisory, cell, check)
    return True


def explains(advisory: Advisory, cell: Cell, check: CheckVerdict) -> bool:
    """Say whether a check failed as the advisory says that it will."""
    if check.status != "fail" or not cell.released or not _affects(advisory, cell):
        return False
    if _is_sweep(check):
        return advisory.evidence.sweep_fault in _known_faults(check)
    return _looks_for(advisory, cell, check.name) and _has_its_effect(advisory, check)


def _known_faults(sweep: CheckVerdict) -> set[str]:
    """Name the known faults that a sweep met. A group of failures may fit several."""
    names = set()
    for group in sweep.figures["groups"]:
        if group["known"] and not group.get("outside"):
            names.update(group.get("candidates", [group["known"]]))
    return names


def _has_its_effect(advisory: Advisory, check: CheckVerdict) -> bool:
    return check.cause is not None and check.cause.kind == _CAUSES[advisory.effect]


def _shows_fault(advisory: Advisory, cell: Cell, check: CheckVerdict, others: Sequence[Advisory]) -> bool | None:
    """Return None where the run does not tell."""
    if check.evidence != "ran" or check.status not in ("pass", "fail"):
        return None
    if explains(advisory, cell, check):
        return True
    if not _looks_for(advisory, cell, check.name):
        return None
    if check.name.startswith(SWEEP) and check.figures.get("refused") and _affects(advisory, cell):
        return None  # this release may have refused the very cases that show the fault
    if check.status == "pass":
        return False
    if _is_sweep(check):  # a sweep names each known fault; a new one could be this one, come back
        return None if check.figures["new_faults"] else False
    if not _has_its_effect(advisory, check) or any(explains(other, cell, check) for other in others):
        return None
    return True


def sightings(advisory: Advisory, verdicts: Sequence[CellVerdict], others: Sequence[Advisory]) -> Iterator[Sighting]:
    """Yield each run that tells of the fault. A failure that one of ``others`` explains does not tell."""
    for verdict in verdicts:
        cell = verdict.plan.cell
        for check in verdict.checks:
            faulty = _shows_fault(advisory, cell, check, others)
            if faulty is not None:
                yield Sighting(verdict, check, faulty, _affects(advisory, cell))


def contradictions(advisories: Sequence[Advisory], verdicts: Sequence[CellVerdict]) -> list[str]:
    """List the runs that disagree with an advisory's range, and the evidence that the results do not hold."""
    problems = []
    for advisory in advisories:
        seen = list(sightings(advisory, verdicts, advisories))
        for each in seen:
            if each.faulty != each.predicted:
                shows = "shows the fault outside" if each.faulty else "does not show the fault within"
                problems.append(f"{advisory.id}: {each.check.name} in {each.result} {shows} {advisory.affected}")
        for key, results, faulty in (("bad", advisory.evidence.bad, True), ("good", advisory.evidence.good, False)):
            held = {each.result for each in seen if each.faulty == faulty}
            for result in sorted(set(results) - held):
                problems.append(f"{advisory.id}: the results do not show that {result} is {key}")
    return problems


def expected_failures(advisories: Sequence[Advisory], cell: Cell, evals: Sequence[str]) -> list[Known]:
    """List the cell's checks that an advisory says will fail. ``evals`` names those that score its model."""
    expected = []
    for advisory in advisories:
        if not cell.released or not _affects(advisory, cell):
            continue
        checks = [name for name in cell.variant.checks.names if _looks_for(advisory, cell, name)]
        if cell.vllm and cell.variant.model in advisory.evidence.models:
            pair = cell.vllm.release, cell.flashinfer.release
            if match(advisory, Deployment(*pair, cell.arch, None, settings_of(cell.variant))):
                checks += evals
        if checks:
            expected.append(Known(advisory.links[0], tuple(checks), advisory.title))
    return expected
