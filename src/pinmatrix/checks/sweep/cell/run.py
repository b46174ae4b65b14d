"""Run sweeps by name, several at once. Each leaves NAME.json or NAME.error in the current folder."""

from __future__ import annotations

import argparse
import importlib
import json
import math
import os
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pinmatrix.agent.children import AFTER_SERVERS
from pinmatrix.agent.output import write_whole
from pinmatrix.checks.sweep.cell.catalog import SWEEPS
from pinmatrix.checks.sweep.cell.one_sweep import Run
from pinmatrix.checks.sweep.cell.worker import Broken, Worker


class Queue:
    """The sweeps of a job. A free worker takes the largest that its memory holds, and of those the longest."""

    def __init__(self, names: list[str], folder: Path) -> None:
        self._names, self._folder = names, folder
        self._waiting = sorted(names, key=lambda name: (-SWEEPS[name].gpu_memory, -SWEEPS[name].cases))
        self._lock = threading.Lock()
        self.any_hang = threading.Event()
        self._hangs: dict[str, dict[str, Any]] = {}  # the reports of the sweeps in which a case hung
        self._ended: set[str] = set()

    def run(self, workers: list[tuple[Worker, float]]) -> None:
        """Each worker comes with the GiB of GPU memory that it may use."""
        with ThreadPoolExecutor(len(workers)) as pool:
            threads = [pool.submit(self._work, worker, memory) for worker, memory in workers]
        if self._hangs:
            self._blame_hang()
        for thread in threads:
            thread.result()

    def _take(self, memory: float) -> str | None:
        with self._lock:
            for name in self._waiting:
                if SWEEPS[name].gpu_memory <= memory and not self.any_hang.is_set():
                    self._waiting.remove(name)
                    return name
        return None

    def _work(self, worker: Worker, memory: float) -> None:
        try:
            while name := self._take(memory):
                self._run_one(name, worker)
        finally:
            worker.stop()

    def _run_one(self, name: str, worker: Worker) -> None:
        try:
            run = Run(name, SWEEPS[name], worker, self.any_hang)
            report = run.run()
        except Exception as error:  # it belongs to this sweep, and must cost no other its result
            worker.stop()
            self._end(name, ".error", str(error) if isinstance(error, Broken) else traceback.format_exc())
            return
        if run.hung:
            self._hangs[name] = report
        elif not self.any_hang.is_set():  # else some of its cases were not launched
            self._end(name, ".json", json.dumps(report))

    def _blame_hang(self) -> None:
        """A case that hangs the whole GPU stops the cases beside it too, so a hang counts only if it is alone."""
        culprits = " and ".join(sorted(self._hangs))
        if len(self._hangs) == 1:
            self._end(culprits, ".json", json.dumps(self._hangs[culprits]))
            advice = "leave that sweep out"
        else:
            advice = "run each in a variant of its own"
        for name in self._names:
            if name not in self._ended:
                self._end(name, ".error", f"{culprits} hung; check the GPU, and {advice}")

    def _end(self, name: str, suffix: str, text: str) -> None:
        write_whole(self._folder / f"{name}{suffix}", text.encode())
        self._ended.add(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=SWEEPS, metavar="NAME")
    parser.add_argument("--workers", nargs="+", type=float, default=[math.inf], help="the GiB of GPU memory of each")
    arguments = parser.parse_args()
    os.nice(AFTER_SERVERS)
    with ThreadPoolExecutor(len(arguments.workers)) as pool:  # every process takes seconds to import FlashInfer
        starting = [(pool.submit(Worker), memory) for memory in arguments.workers]
        importlib.import_module("flashinfer")
    Queue(arguments.names, Path()).run([(worker.result(), memory) for worker, memory in starting])


if __name__ == "__main__":
    try:
        main()
    except Broken as error:
        sys.exit(str(error))
