"""Import vLLM once, and fork an engine for each miniature: ``python -m THIS_MODULE PLAN.json``.

Importing takes longer than serving a miniature. A fork also keeps a crash or a hang to its own miniature.
"""

import gc
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict

from pinmatrix.agent.children import AFTER_SERVERS
from pinmatrix.agent.output import write_whole
from pinmatrix.agent.protocol import Engines
from pinmatrix.checks.miniature.cell import engine
from pinmatrix.checks.miniature.cell.files import Run
from pinmatrix.checks.miniature.cell.forks import POLL, Fork, claim_core
from pinmatrix.checks.miniature.cell.hangs import refuse_hanging_kernels
from pinmatrix.checks.miniature.cell.inductor_cache import share_inductor_cache
from pinmatrix.checks.miniature.cell.shared_imports import (
    import_shared,
    keep_imports_from_collection,
    shared_modules,
    use_gpu,
)
from pinmatrix.checks.miniature.cell.start_up import cache_folder, key_without_weights
from pinmatrix.checks.miniature.cell.triton_compiles import share_triton_compiles


class Plan(Engines):
    runs: list[str]  # folders


class Made(NamedTuple):
    config: bytes
    hybrid: bool


class Ending(TypedDict):
    code: int
    timed_out: bool
    seconds: float


def serve_all(plan: Plan, serve: Callable[[Run, Sequence[str]], None]) -> None:
    """Serve each miniature as soon as the oracle has made it and a core is free."""
    unmade = [Run(Path(folder)) for folder in plan["runs"]]
    waiting: dict[Run, Made] = {}
    firsts: dict[bytes, Run] = {}  # by config
    running: dict[Run, Fork] = {}
    took: dict[Run, float] = {}

    def rank(run: Run) -> tuple[bool, bool, float, bool]:
        """The first with a config fills the caches for its others. Then the longest leads, which a hybrid likely is."""
        first = firsts[waiting[run].config]
        return first != run, first not in took, -took.get(first, 0.0), not waiting[run].hybrid

    def count_busy() -> int:
        return sum(not run.report.exists() for run in running)

    while unmade or waiting or running:
        for run, fork in list(running.items()):
            if fork.ended():
                ending = Ending(code=fork.code or 0, timed_out=fork.timed_out, seconds=round(fork.seconds, 1))
                write_whole(run.ending, json.dumps(ending).encode())
                took[run] = fork.seconds
                del running[run]
            elif run.report.exists():  # it has answered, and takes seconds to leave the GPU's driver
                fork.release_core()
        for run in list(unmade):
            if run.description.exists():
                unmade.remove(run)
                miniature = json.loads(run.description.read_text())
                if miniature["status"] == "ok":
                    waiting[run] = Made(run.config.read_bytes(), miniature["hybrid"])
                    firsts.setdefault(waiting[run].config, run)
        while waiting and count_busy() < plan["at_once"]:
            core = claim_core()
            if count_busy() and not core:  # one engine always runs, so that no cell waits for another for ever
                break
            run = min(waiting, key=rank)
            del waiting[run]
            running[run] = Fork(partial(serve, run, plan["args"]), run.log, plan["timeout"], core)
        time.sleep(POLL)


def _serve_on_gpu(run: Run, arguments: Sequence[str]) -> None:
    """Start CUDA as the proof did, before all else. A fork that leaves it to vLLM's start-up crashes in the driver."""
    use_gpu()
    share_triton_compiles()
    share_inductor_cache(cache_folder(run, "family-inductor") / key_without_weights(run, arguments))
    engine.serve(run, arguments)


def main(plan_file: str, how_many: str = "") -> None:
    modules = shared_modules()[: int(how_many) if how_many else None]
    gc.disable()  # importing makes little garbage
    harmless = import_shared(modules, Path(plan_file).with_name("proof.log"))
    if harmless < len(modules):
        sys.stdout.flush()
        os.execv(sys.executable, [sys.executable, "-m", __spec__.name, plan_file, str(harmless)])
    keep_imports_from_collection()
    os.nice(AFTER_SERVERS)
    serve_all(json.loads(Path(plan_file).read_text()), _serve_on_gpu)
    sys.stdout.flush()
    os._exit(0)  # unloading torch takes seconds


if __name__ == "__main__":
    main(*sys.argv[1:])
elif __name__ == "__mp_main__":  # a worker that vLLM has spawned for another GPU
    refuse_hanging_kernels()
