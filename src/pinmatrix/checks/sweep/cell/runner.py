"""Run a job's sweeps from one process, as many at once as its memory holds, and collect each one's report."""

from __future__ import annotations

import json
import math
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from pinmatrix.agent.children import ONE_THREAD, Child, processes_that_fit
from pinmatrix.agent.faults import Fault, diagnose, failure, host_fault
from pinmatrix.agent.output import Log, write_whole
from pinmatrix.agent.runner import Runner
from pinmatrix.agent.workplace import Collected, Workplace
from pinmatrix.checks.sweep.cell.catalog import SWEEPS

RUN = "pinmatrix.checks.sweep.cell.run"


class SweepJob(TypedDict):
    name: str
    sweep: str
    gpu_memory: float  # GiB, for all of the job's sweeps together


def split_memory(needs: Sequence[int], memory: float) -> list[int]:
    """The GiB of each worker, for sweeps with these needs. The sizes take turns, from the largest, while they fit."""
    left, workers = Counter(needs), list[int]()
    while left:
        for size in sorted(left, reverse=True):
            if not workers or sum(workers) + size <= memory:
                workers.append(size)
            left -= Counter([size])
    return workers


class SweepRunner(Runner):
    own_log = True

    def __init__(self, checks: list[SweepJob], place: Workplace) -> None:
        super().__init__(checks, place)
        self._folder = place.folder("sweeps")
        self._left = {check["name"]: check["sweep"] for check in checks}
        self._child: Child | None = None

    def _file(self, name: str, suffix: str) -> Path:
        return self._folder / f"{self._left[name]}{suffix}"

    def _has_ended(self, name: str) -> bool:
        return self._file(name, ".json").exists() or self._file(name, ".error").exists()

    def _start(self) -> Child:
        sweeps = [sweep for name, sweep in self._left.items() if not self._has_ended(name)]
        workers = split_memory([SWEEPS[sweep].gpu_memory for sweep in sweeps], self.checks[0]["gpu_memory"])
        workers = workers[: processes_that_fit(len(workers))]
        command = [sys.executable, "-W", "ignore", "-m", RUN, *sweeps, "--workers", *map(str, workers)]
        return Child(command, self.place.tool_environment(self._folder) | ONE_THREAD, self._folder, Log())

    def choose_next(self, names: Sequence[str]) -> str:
        """The first to end. If their process dies, it is the first of those that are left."""
        if not any(map(self._has_ended, names)):
            self._child = self._child or self._start()
            self._child.wait(math.inf, unless=lambda: any(map(self._has_ended, names)))  # it times each case itself
        return next(filter(self._has_ended, names), names[0])

    def run(self, check: SweepJob) -> Collected:
        name = check["name"]
        self.choose_next([name])
        report, error = self._file(name, ".json"), self._file(name, ".error")
        child = self._child
        if len(self._left) == 1 or not self._has_ended(name):
            self.stop()
        del self._left[name]
        if report.exists():
            return self._collect(name, report)
        if child and not error.exists():
            raise self._fault(name, child.log.text(), child.code)
        text = error.read_text()
        raise self._fault(name, text, 1) if "Traceback" in text else host_fault(f"the sweep could not go on: {text}")

    def _fault(self, name: str, log: str, code: int) -> Fault:
        write_whole(self.place.file(name, ".log"), log.encode())
        fault = diagnose(log, code, "sweep")
        return host_fault(f"the sweep could not go on: {fault.message}") if fault.kind == "sweep" else fault

    def _collect(self, name: str, file: Path) -> Collected:
        report = json.loads(file.read_text())
        if not report["groups"]:
            return Collected(report)
        data = self.place.file(name, ".json")
        write_whole(data, json.dumps(report).encode())
        lines = [f"{group['message']}\n    {group['case']}\n" for group in report["groups"]]
        write_whole(self.place.file(name, ".log"), "".join(lines).encode())
        first = report["groups"][0]
        kind = "wrong-result" if first["outcome"] == "wrong" else first["outcome"]
        return Collected(report, data, failure(kind, first["message"]))

    def stop(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None
