"""What a table shows for a cell or a check. A mark is the status, split by the evidence for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pinmatrix.judging.model import CellVerdict, CheckVerdict

Tone = Literal["good", "bad", "warning", "hint", "quiet"]


@dataclass(frozen=True)
class Mark:
    key: str
    symbol: str
    word: str
    meaning: str
    tone: Tone


PASSED = Mark("passed", "✓", "pass", "ran and passed", "good")
FAILED = Mark("failed", "✗", "fail", "ran and failed", "bad")
STATIC_FAIL = Mark("static-fail", "▲", "static fail", "fault found without a GPU", "bad")
COMPILE_FAIL = Mark("compile-fail", "⊠", "compile fail", "does not compile for this arch", "bad")
CONFLICT = Mark("conflict", "≠", "conflict", "cannot be installed together", "warning")
ERROR = Mark("error", "!", "error", "the host was at fault", "warning")
INCONCLUSIVE = Mark("inconclusive", "?", "inconclusive", "the data cannot decide", "warning")
PARTIAL = Mark("partial", "◐", "partly run", "some checks passed, others did not run", "hint")
COMPILES = Mark("compiles", "◇", "compiles", "compiled for this arch without a GPU", "hint")
CHECKED = Mark("checked", "○", "checked", "checked without a GPU", "hint")
NOT_RUN = Mark("not-run", "·", "not run", "not run", "quiet")
UNSUPPORTED = Mark("unsupported", "/", "n/a", "does not apply", "quiet")
MARKS = (
    *(PASSED, FAILED, STATIC_FAIL, COMPILE_FAIL, CONFLICT, ERROR, INCONCLUSIVE),
    *(PARTIAL, COMPILES, CHECKED, NOT_RUN, UNSUPPORTED),
)

_PASSES = {"ran": PASSED, "compiled": COMPILES, "static": CHECKED}
_FAILURES = {"ran": FAILED, "compiled": COMPILE_FAIL, "static": STATIC_FAIL}
_OTHERS = {
    "unresolvable": CONFLICT,
    "error": ERROR,
    "inconclusive": INCONCLUSIVE,
    "not-run": NOT_RUN,
    "unsupported": UNSUPPORTED,
}
# These show that the cell was set up as asked, and say nothing of whether the software works.
SET_UP = frozenset({"environment", "lock", "install"})

PIN, PIN_MEANING = "*", "the FlashInfer that this vLLM ships with"
BARE, BARE_MEANING = "†", "rests on the exit code of a script with no pinmatrix block"


@dataclass(frozen=True)
class Entry:
    """One square of a table."""

    mark: Mark
    pinned: bool = False
    known: bool = False
    flaky: bool = False
    bare: bool = False

    @property
    def text(self) -> str:
        flags = ", ".join(["known"] * self.known + ["flaky"] * self.flaky)
        text = f"{self.mark.symbol} {self.mark.word}{BARE * self.bare}{PIN * self.pinned}"
        return f"{text} ({flags})" if flags else text


def check_mark(check: CheckVerdict) -> Mark:
    if check.status == "pass":
        return _PASSES[check.evidence]
    return _FAILURES[check.evidence] if check.status == "fail" else _OTHERS[check.status]


def cell_mark(verdict: CellVerdict) -> Mark:
    if verdict.status == "pass":
        return PASSED
    if verdict.status == "fail":
        marks = {check_mark(check) for check in verdict.checks}
        return next((mark for mark in (FAILED, COMPILE_FAIL) if mark in marks), STATIC_FAIL)
    if verdict.status == "not-run":
        held = {c.evidence for c in verdict.checks if c.status == "pass" and c.name not in SET_UP}
        for evidence, mark in (("ran", PARTIAL), ("compiled", COMPILES), ("static", CHECKED)):
            if evidence in held:
                return mark
    return _OTHERS[verdict.status]


def _is_bare(verdict: CellVerdict, check: CheckVerdict) -> bool:
    repros = verdict.plan.cell.variant.checks.repros
    return check.status == "pass" and any(r.name == check.name and r.header is None for r in repros)


def check_entry(verdict: CellVerdict, check: CheckVerdict) -> Entry:
    known = check.expected and check.status == "fail"
    return Entry(check_mark(check), known=known, flaky=check.flaky, bare=_is_bare(verdict, check))


def cell_entry(verdict: CellVerdict) -> Entry:
    return Entry(
        cell_mark(verdict),
        pinned=verdict.plan.cell.pinned,
        known=verdict.status == "fail" and all(c.expected for c in verdict.checks if c.status == "fail"),
        flaky=any(check.flaky for check in verdict.checks),
        bare=verdict.status == "pass" and any(_is_bare(verdict, check) for check in verdict.checks),
    )
