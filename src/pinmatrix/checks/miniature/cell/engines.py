"""Import vLLM once, and fork an engine for each miniature: ``python -m THIS_MODULE PLAN.json``.

Importing takes longer than serving a miniature. A fork also keeps a crash or a hang to its own miniature.
"""

import contextlib
import gc
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple, TypedDict

from pinmatrix.agent.children import AFTER_SERVERS
from pinmatrix.agent.frozen_imports import OBJECTS_BETWEEN_COLLECTIONS
from pinmatrix.agent.output import write_whole
from pinmatrix.agent.protocol import Engines
from pinmatrix.checks.miniature.cell import engine
from pinmatrix.checks.miniature.cell.files import Run
from pinmatrix.checks.miniature.cell.forks import Fork, claim_core
from pinmatrix.checks.miniature.cell.hangs import refuse_hanging_kernels
from pinmatrix.checks.miniature.cell.inductor_cache import share_inductor_cache
from pinmatrix.checks.miniature.cell.start_up import cache_folder, key_without_weights
from pinmatrix.checks.miniature.cell.triton_compiles import share_triton_compiles

# What every engine imports, with the largest first. FlashInfer starts CUDA when it is imported, so it is not here.
SHARED_MODULES = (
    "vllm.entrypoints.cli.serve",
    "vllm.v1.engine.llm_engine",
    "torch._inductor.compile_fx",
    "vllm.model_executor.models.llama",
    "vllm.model_executor.models.transformers",
    "vllm.v1.worker.gpu.model_runner",
    "vllm.v1.worker.gpu_worker",
)
# Each hashes a compiler's own files for the keys of its cache, once in a process.
COMPILER_HASHES = ("torch._inductor.codecache:torch_key", "triton.runtime.cache:triton_key")
PROOF_LIMIT = 120.0
POLL = 0.1


class Plan(Engines):
    runs: list[str]  # folders


class Made(NamedTuple):
    config: bytes
    hybrid: bool


class Ending(TypedDict):
    code: int
    timed_out: bool
    seconds: float


def cuda_has_started() -> bool:
    """Whether torch has started CUDA, after which no fork can use a GPU. Asking the driver would spoil it too."""
    torch = sys.modules.get("torch")
    return bool(torch and hasattr(torch, "cuda") and torch.cuda.is_initialized())


def _use_gpu() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.device_count():
        torch.ones(1, device="cuda").cpu()


def forks_can_use_gpu(log: Path) -> bool:
    """Try it in a fork that is thrown away, since a library may have started CUDA without torch."""
    proven = log.with_suffix(".proven")
    proven.unlink(missing_ok=True)

    def prove() -> None:
        _use_gpu()
        proven.touch()  # so that nothing waits while the fork leaves the driver

    fork = Fork(prove, log, PROOF_LIMIT, core=None)
    while not (proven.exists() or fork.ended()):
        time.sleep(POLL)
    return proven.exists()


def import_shared(modules: Sequence[str], log: Path) -> int:
    """Import the modules. If that keeps forks from the GPU, return how many of them a new process should try."""
    for index, module in enumerate(modules):
        with contextlib.suppress(Exception):  # if an engine needs it, that engine fails in the same way
            importlib.import_module(module)
        if cuda_has_started():
            return index
    for function in COMPILER_HASHES if modules else ():
        with contextlib.suppress(Exception):  # another release may keep it elsewhere
            resolve_name(function)()
    if modules and not forks_can_use_gpu(log):
        return 1 if len(modules) > 1 else 0
    return len(modules)


def keep_imports_from_collection() -> None:
    """vLLM collects garbage several times as it starts and stops, and each time would walk all that is imported."""
    gc.freeze()
    gc.unfreeze = lambda: None
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()


def serve_all(plan: Plan, serve: Callable[[Run, Sequence[str]], None]) -> None:
    """Serve each miniature as soon as the oracle has made it and a core is free."""
    unmade = [Run(Path(folder)) for folder in plan["runs"]]
    waiting: dict[Run, Made] = {}
    firsts: dict[bytes, Run] = {}  # by config
    running: dict[Run, Fork] = {}

    def rank(run: Run) -> tuple[bool, bool, bool]:
        """The first with a config fills the caches for its others, and a hybrid compiles the most."""
        first = firsts[waiting[run].config]
        return first != run, first in running or first in waiting, not waiting[run].hybrid

    def count_busy() -> int:
        return sum(not run.report.exists() for run in running)

    while unmade or waiting or running:
        for run, fork in list(running.items()):
            if fork.ended():
                ending = Ending(code=fork.code or 0, timed_out=fork.timed_out, seconds=round(fork.seconds, 1))
                write_whole(run.ending, json.dumps(ending).encode())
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
    _use_gpu()
    share_triton_compiles()
    share_inductor_cache(cache_folder(run, "family-inductor") / key_without_weights(run, arguments))
    engine.serve(run, arguments)


def main(plan_file: str, how_many: str = str(len(SHARED_MODULES))) -> None:
    modules = SHARED_MODULES[: int(how_many)]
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
