"""Run the cases of one sweep, and group and shrink those that fail."""

from __future__ import annotations

import importlib
import threading
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from types import SimpleNamespace
from typing import Any

from pinmatrix.agent.versions import release_of
from pinmatrix.checks.sweep.cell.cases import Case, draw, resembles, shrink, trigger_of
from pinmatrix.checks.sweep.cell.catalog import Sweep
from pinmatrix.checks.sweep.cell.hangs import hang_reason
from pinmatrix.checks.sweep.cell.known import known_faults
from pinmatrix.checks.sweep.cell.vllm_calls import vllm_calls
from pinmatrix.checks.sweep.cell.worker import OPS, Result, Worker

FAILURES = ("wrong", "crash", "hang")
SHRINK_SECONDS = 30.0  # for the crashes of a sweep, and as much again for its wrong results
SAME_CRASHES = 3  # after this many, cases with exactly that trigger are not launched
KEPT_SEEDS = 40
MOST_CRASHES = 15  # each costs seconds, so after this many the sweep launches nothing more


@dataclass
class Group:
    """Failures that share a trigger."""

    outcome: str
    message: str
    case: Case  # the smallest found
    trigger: Case
    outside: str | None  # how it leaves the documented contract
    known: str | None
    link: str | None
    shrunk: bool = True  # if not, it also takes all later failures that fit no other group
    count: int = 0
    vllm: bool = False  # whether vLLM can make any of these calls
    seeds: list[int] = field(default_factory=list)  # of its first cases; a case's seed is its place in the sweep


class Run:
    def __init__(self, name: str, sweep: Sweep, worker: Worker, any_hang: threading.Event) -> None:
        """``any_hang`` is shared by the sweeps of a job. Once it is set, none of them launches a case."""
        self.name, self.sweep, self.worker, self.any_hang = name, sweep, worker, any_hang
        self.operation = importlib.import_module(f"{OPS}.{sweep.module}")
        self.version = importlib.import_module("flashinfer").__version__
        self.release = release_of(self.version)
        self.fields = self.operation.FIELDS | sweep.fields
        self.started = time.monotonic()
        self.groups: list[Group] = []
        self.counts: Counter[str] = Counter()
        self.reasons: dict[str, Counter[str]] = {"refused": Counter(), "not_launched": Counter()}
        self.worst_ratio = 0.0
        self.shrink_seconds = dict.fromkeys(FAILURES, 0.0)
        self.hung = False

    def outside(self, case: Case) -> str | None:
        if not hasattr(self.operation, "outside"):
            return None
        reason: str | None = self.operation.outside(SimpleNamespace(**case))
        return reason

    def known(self, case: Case, result: Result) -> tuple[str | None, str | None]:
        faults = known_faults(self.sweep.module, case, result.outcome, self.release)
        return (faults[0].name, faults[0].link) if faults else (None, None)

    def attempt(self, case: Case) -> Result:
        """Run a case, unless it must not be launched. Every launch goes through here."""
        reason = hang_reason(self.sweep.module, SimpleNamespace(**case), self.release, self.worker.gpu)
        if self.counts["crash"] >= MOST_CRASHES:
            reason = f"{MOST_CRASHES} cases have crashed"
        if self.any_hang.is_set():
            reason = "an earlier case hung"
        for group in self.groups:
            same = group.trigger.items() <= case.items() and group.outside == self.outside(case)
            if group.outcome == "crash" and group.count >= SAME_CRASHES and same:
                reason = f"its trigger has crashed {SAME_CRASHES} times"
        if reason:
            return Result("not_launched", reason)
        result = self.worker.run(self.sweep.module, case)
        if result.outcome == "hang":
            self.hung = True
            self.any_hang.set()
        return result

    def new_group(self, case: Case, result: Result) -> Group:
        started, outside, known = time.monotonic(), self.outside(case), self.known(case, result)
        message = result.message

        def fails(candidate: Case) -> bool:
            nonlocal message
            # A case may leave a known trigger, which shows another fault, but must not slip into one.
            if self.outside(candidate) != outside or self.known(candidate, result) not in (known, (None, None)):
                return False
            if self.shrink_seconds[result.outcome] + time.monotonic() - started > SHRINK_SECONDS:
                return False
            again = self.attempt(candidate)
            if again.outcome == "hang":
                self.groups.append(Group("hang", again.message, candidate, {}, None, None, None, count=1))
            if again.outcome == result.outcome:
                message = again.message
            return again.outcome == result.outcome

        case = shrink(case, self.fields, fails)
        self.shrink_seconds[result.outcome] += time.monotonic() - started
        trigger, in_time = trigger_of(case, self.fields), self.shrink_seconds[result.outcome] <= SHRINK_SECONDS
        return Group(result.outcome, message, case, trigger, outside, *self.known(case, result), shrunk=in_time)

    def add_failure(self, case: Case, result: Result) -> None:
        def find(case: Case) -> Group | None:
            kind = (result.outcome, self.outside(case), self.known(case, result)[0])
            for group in self.groups:
                if kind != (group.outcome, group.outside, group.known):
                    continue
                if group.known or group.outside or not group.shrunk or resembles(case, group.trigger, self.fields):
                    return group
            return None

        group = find(case)
        if group is None:
            shrunk = self.new_group(case, result)
            group = find(shrunk.case)
            if group is None:
                group = shrunk
                self.groups.append(group)
        group.count += 1
        if len(group.seeds) < KEPT_SEEDS:
            group.seeds.append(case["seed"])
        group.vllm |= any(vllm_calls(self.sweep.module, each) for each in (case, group.case))

    def run(self) -> dict[str, Any]:
        for case in draw(self.name, self.fields, self.sweep.cases, self.outside):
            result = self.attempt(case)
            if result.outcome in FAILURES:
                self.add_failure(case, result)
            if result.outcome in self.reasons:
                self.reasons[result.outcome][result.message] += 1
            if self.outside(case) and result.outcome not in self.reasons:
                self.counts["outside"] += 1
            else:
                self.counts[result.outcome] += 1
                self.worst_ratio = max(self.worst_ratio, result.ratio)
        return {
            "sweep": self.name,
            "flashinfer": self.version,
            "counts": dict(self.counts),
            "worst_ratio": round(self.worst_ratio, 3),
            "seconds": round(time.monotonic() - self.started, 1),
            "refused": dict(self.reasons["refused"].most_common(5)),
            "not_launched": dict(self.reasons["not_launched"]),
            "groups": [asdict(group) for group in self.groups],
        }
