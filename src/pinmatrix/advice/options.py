"""Rank the FlashInfer releases for one vLLM on one arch, and choose among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from packaging.version import InvalidVersion, Version

from pinmatrix.advice.runs import Basis, Failure, avoided_faults, failures, judged_checks, uses_flashinfer
from pinmatrix.advisories.schema import Advisory
from pinmatrix.core.verdicts import CellVerdict, CheckVerdict

# The best first.
#   proven:   its answers were judged right, on FlashInfer's attention
#   served:   the same, with no sign that FlashInfer's attention was used
#   checked:  no fault was found and no answer judged, with or without a GPU
Standing = Literal["proven", "served", "checked", "unknown", "broken"]
ADVISABLE: tuple[Standing, ...] = ("proven", "served", "checked")
_SET_UP = ("environment", "lock", "install")  # these say nothing of whether the software works
_EVIDENCE = ("ran", "compiled", "static")


@dataclass(frozen=True)
class Option:
    """All that is known of one pair of releases on one arch."""

    flashinfer: str
    standing: Standing
    pinned: bool
    basis: Basis  # what the standing rests on
    failures: tuple[Failure, ...]
    undecided: Basis | None  # a run on FlashInfer's attention whose data cannot decide
    avoided: tuple[Advisory, ...]  # the faults that its proof rests on avoiding


@cache
def release_order(release: str) -> Version:
    """Give a key that sorts by version. What is not a version comes last."""
    try:
        return Version(release)
    except InvalidVersion:
        return Version("1!0")


def _passes(verdict: CellVerdict) -> tuple[CheckVerdict, ...]:
    return tuple(check for check in verdict.checks if check.status == "pass" and check.name not in _SET_UP)


def _hint_order(basis: Basis) -> tuple[int, bool]:
    """A run that was shared from another cell never installed this vLLM, and is the weakest hint."""
    kinds = [len(_EVIDENCE) if check.shared_from else _EVIDENCE.index(check.evidence) for check in basis.checks]
    return min(kinds), not basis.verdict.plan.packages


def _stand(
    cells: Sequence[CellVerdict], failed: Sequence[Failure], advisories: Sequence[Advisory]
) -> tuple[Standing, Basis]:
    """A run outweighs a static check, and only a failure that the pair is to blame for rules the pair out."""
    proven, served = [], []
    for cell in cells:
        judged = judged_checks(cell)
        if on_flashinfer := tuple(check for check in judged if uses_flashinfer(cell, check)):
            proven.append(Basis(cell, on_flashinfer))
        elif judged:
            served.append(Basis(cell, judged))
    if proven:
        return "proven", max(proven, key=lambda basis: (not avoided_faults(basis.verdict, advisories), basis.strength))

    against = [failure for failure in failed if failure.blame == "pair"]
    if any(check.name == "server" and uses_flashinfer(cell, check) for cell in cells for check in _passes(cell)):
        against = [failure for failure in against if failure.check.evidence == "ran"]
    if against:
        worst = min(against, key=lambda failure: _EVIDENCE.index(failure.check.evidence))
        return "broken", Basis(worst.verdict, (worst.check,))
    if served:
        return "served", max(served, key=lambda basis: basis.strength)
    if hints := [Basis(cell, passed) for cell in cells if (passed := _passes(cell))]:
        return "checked", min(hints, key=_hint_order)
    return "unknown", Basis(cells[0], ())


def _undecided(cells: Sequence[CellVerdict]) -> Basis | None:
    for cell in cells:
        checks = tuple(
            check for check in cell.checks if check.status == "inconclusive" and uses_flashinfer(cell, check)
        )
        if checks:
            return Basis(cell, checks)
    return None


def make_option(release: str, cells: Sequence[CellVerdict], advisories: Sequence[Advisory]) -> Option:
    failed = tuple(failure for cell in cells for failure in failures(cell, advisories))
    standing, basis = _stand(cells, failed, advisories)
    pinned = any(cell.plan.cell.pinned for cell in cells)
    avoided = avoided_faults(basis.verdict, advisories) if standing == "proven" else ()
    return Option(release, standing, pinned, basis, failed, _undecided(cells), avoided)


@dataclass(frozen=True)
class Faults:
    """The names of a FlashInfer release's known faults."""

    by_default: frozenset[str]  # those that some model meets at vLLM's default settings
    all: frozenset[str]


def best_option(
    options: Sequence[Option], standings: Sequence[Standing], pin: str | None, faults: Callable[[str], Faults]
) -> Option | None:
    """Take the best standing, then the fewest faults, then the pin, the next release after it, or the newest."""

    def rank(numbered: tuple[int, Option]) -> tuple[int, int, bool, int]:
        position, option = numbered
        known = faults(option.flashinfer)
        before_pin = pin is None or release_order(option.flashinfer) < release_order(pin)
        return len(known.by_default), len(known.all), before_pin, -position if before_pin else position

    for standing in standings:
        if equals := [option for option in options if option.standing == standing]:
            return min(enumerate(equals), key=rank)[1]
    return None


def as_good_as(option: Option | None) -> tuple[Standing, ...]:
    """List the standings that have at least this option's evidence, and can be advised."""
    if option is None or option.standing not in ADVISABLE:
        return ADVISABLE
    return ADVISABLE[: ADVISABLE.index(option.standing) + 1]


def choose(options: Sequence[Option], pin: str | None, faults: Callable[[str], Faults]) -> str | None:
    """Choose a FlashInfer.

    vLLM is tested upstream with its pin. So the pin is left only if it is broken, for a release whose answers were
    judged right, or for one with as much evidence and fewer faults that are met by default.
    """
    if proven := best_option(options, ["proven"], pin, faults):
        return proven.flashinfer
    own = next((option for option in options if option.flashinfer == pin), None)
    other = best_option(options, as_good_as(own), pin, faults)
    if pin is None or (own and own.standing == "broken"):
        return other.flashinfer if other else None
    if other and len(faults(other.flashinfer).by_default) < len(faults(pin).by_default):
        return other.flashinfer
    return pin
