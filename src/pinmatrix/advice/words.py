"""The sentences of advice. Every format prints these, so that all say the same."""

from collections.abc import Sequence
from dataclasses import dataclass

from pinmatrix.advice.faults import KernelFault
from pinmatrix.advice.options import Option
from pinmatrix.advice.runs import Basis, Failure
from pinmatrix.advisories.evidence import family_of
from pinmatrix.advisories.matching import Match
from pinmatrix.advisories.schema import Advisory
from pinmatrix.checks.throughput.kind import Throughput
from pinmatrix.core.verdicts import CellVerdict, CheckVerdict

_MOST_NAMES = 4


@dataclass(frozen=True)
class Note:
    """One sentence, with what a reader can open from it."""

    text: str
    cell: CellVerdict | None = None
    advisory: str | None = None  # its id
    link: str | None = None


def listed(names: Sequence[str]) -> str:
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[: _MOST_NAMES - 1])} and {len(names) - _MOST_NAMES + 1:,} more"


def _checks(basis: Basis) -> str:
    return listed([check.name for check in basis.checks])


def _cause(check: CheckVerdict) -> str:
    return (check.cause.message if check.cause else check.summary).removesuffix(".")


def _place(basis: Basis) -> str:
    observed = basis.verdict.observed
    return ", ".join(filter(None, [observed.gpu if observed else None, basis.date])) or "a GPU"


def passed(basis: Basis) -> str:
    """Say what passed, as in "gsm8k passed with org/model, against a reference (NVIDIA H100, 2026-12-01)"."""
    how = "against a reference" if basis.compared else "by a floor only"
    if all(family_of(check.name) for check in basis.checks):
        subject = f"{len(basis.checks)} miniatures" if len(basis.checks) > 1 else _checks(basis)
        return f"{subject} passed {how} ({_place(basis)})"
    return f"{_checks(basis)} passed with {listed(basis.models)}, {how} ({_place(basis)})"


def evidence_notes(option: Option) -> list[Note]:
    """Say what an option's standing rests on."""
    basis = option.basis
    if option.standing == "proven":
        text = f"On FlashInfer's attention, {passed(basis)}."
        if option.avoided:
            text += f" That run's settings avoid {listed([advisory.id for advisory in option.avoided])}."
    elif option.standing == "served":
        text = f"In a run that was not seen to use FlashInfer's attention, {passed(basis)}."
    elif any(check.evidence == "ran" and not check.shared_from for check in basis.checks):
        ran = [check.name for check in basis.checks if check.evidence == "ran"]
        text = f"It passed {listed(ran)} ({_place(basis)}), but no answer was shown to be right."
    elif option.standing == "checked":
        text = "No break was found without a GPU. No run has shown that its answers are right."
    else:
        text = "No check of it has a verdict."
    notes = [Note(text, basis.verdict)]
    if option.undecided:
        check = option.undecided.checks[0]
        text = f"On FlashInfer's attention, {_checks(option.undecided)} was inconclusive: {_cause(check)}."
        notes.append(Note(text, option.undecided.verdict))
    return notes


def broken_note(option: Option) -> Note:
    whose = "vLLM's own FlashInfer," if option.pinned else "FlashInfer"
    (check,) = option.basis.checks
    name = f"{whose} {option.flashinfer}{',' if option.pinned else ''}"
    return Note(f"{name} fails {check.name}: {_cause(check)}.", option.basis.verdict)


def describe_advisory(advisory: Advisory, condition: str) -> str:
    only = f"; only with {advisory.inputs}" if advisory.inputs else ""
    return f"{advisory.title}: {advisory.outlook}. Met by {condition}{only}."


def advisory_note(found: Match, shown: Failure | None) -> Note:
    """Warn of an advisory. ``shown`` is a run that showed its fault on these releases."""
    advisory = found.advisory
    text = describe_advisory(advisory, found.condition)
    if shown:
        text += f" {shown.check.name} fails on this release."
    return Note(text, shown.verdict if shown else None, advisory.id, advisory.links[0])


def failure_note(failure: Failure) -> Note:
    cell, check = failure.verdict.plan.cell, failure.check
    text = f"{check.name} fails in {cell.matrix}, variant {cell.variant.name}: {_cause(check)}."
    if failure.blame == "vllm":
        text += " It was not seen to use FlashInfer's attention."
    return Note(text, failure.verdict, link=check.link)


def kernel_note(fault: KernelFault, release: str) -> Note:
    check = fault.failure.check
    if fault.seen_on == release:
        text = f"{check.name} fails on FlashInfer {release}."
    else:
        text = f"{check.name} fails on the earlier FlashInfer {fault.seen_on}, and has no result on {release}."
    if fault.passes_on:
        text += f" It passes on {fault.passes_on}."
    return Note(text, fault.failure.verdict, link=check.link)


def difference_caption(verdict: CellVerdict, check: CheckVerdict) -> str | None:
    """Word a check's difference from its baseline, in the check's own measure."""
    difference = check.difference
    if difference is None:
        return None
    is_speed = any(asked.name == check.name for asked in verdict.plan.cell.variant.checks.of(Throughput))
    measure, unit = ("Throughput", "%") if is_speed else ("Accuracy", " points")
    bounds = f"between {difference.low:+.1f} and {difference.high:+.1f} (one-sided 95% bounds)"
    margin = f"A pass needs both above {-difference.margin:+.1f}"
    return f"{measure} against the baseline: {difference.estimate:+.1f}{unit}, {bounds}. {margin}."
