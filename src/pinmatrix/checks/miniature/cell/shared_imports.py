"""Import what every engine needs before they are forked, without starting CUDA, which no fork could then use."""

import contextlib
import gc
import importlib
import importlib.metadata
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pinmatrix.agent.frozen_imports import OBJECTS_BETWEEN_COLLECTIONS
from pinmatrix.agent.versions import release_of
from pinmatrix.checks.miniature.cell.forks import POLL, Fork

# The largest come first.
VLLM_MODULES = (
    "vllm.entrypoints.cli.serve",
    "vllm.v1.engine.llm_engine",
    "torch._inductor.compile_fx",
    "vllm.model_executor.models.llama",
    "vllm.model_executor.models.transformers",
    "vllm.v1.worker.gpu.model_runner",
    "vllm.v1.worker.gpu_worker",
)
FLASHINFER_MODULES = ("flashinfer", "vllm.compilation.backends")  # the second imports the first
FIRST_SHARED_FLASHINFER = (0, 7, 2)  # earlier ones count the GPU's multiprocessors as they are imported
# Each hashes a compiler's own files for the keys of its cache, once in a process.
COMPILER_HASHES = ("torch._inductor.codecache:torch_key", "triton.runtime.cache:triton_key")
ASK_FOR_THE_ARCH = (
    ("torch.cuda", "get_device_capability"),
    ("cutlass.base_dsl.env_manager", "get_compute_capability_major_minor"),
)
PROOF_LIMIT = 120.0


def shared_modules() -> tuple[str, ...]:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        if release_of(importlib.metadata.version("flashinfer-python")) >= FIRST_SHARED_FLASHINFER:
            return VLLM_MODULES + FLASHINFER_MODULES
    return VLLM_MODULES


def cuda_has_started() -> bool:
    """Whether torch has started CUDA. Asking the driver would start it."""
    torch = sys.modules.get("torch")
    return bool(torch and hasattr(torch, "cuda") and torch.cuda.is_initialized())


def use_gpu() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.device_count():
        torch.ones(1, device="cuda").cpu()


def forks_can_use_gpu(log: Path) -> bool:
    """Try it in a fork that is thrown away, since a library may have started CUDA without torch."""
    proven = log.with_suffix(".proven")
    proven.unlink(missing_ok=True)

    def prove() -> None:
        use_gpu()
        proven.touch()  # so that nothing waits while the fork leaves the driver

    fork = Fork(prove, log, PROOF_LIMIT, core=None)
    while not (proven.exists() or fork.ended()):
        time.sleep(POLL)
    return proven.exists()


def _answering(arch: tuple[int, ...], ask_cuda: Callable[..., Any]) -> Callable[..., Any]:
    def ask(*args: object, **kwargs: object) -> Any:
        return ask_cuda(*args, **kwargs) if cuda_has_started() else arch  # a module may keep this function

    return ask


def import_asking_nvml(module: str) -> None:
    """FlashInfer asks for the GPU's arch as it is imported, which starts CUDA. vLLM has the answer from NVML."""
    arch = tuple(importlib.import_module("vllm.platforms").current_platform.get_device_capability())
    with contextlib.ExitStack() as undo:
        for owner, name in ASK_FOR_THE_ARCH:
            if ask_cuda := getattr(sys.modules.get(owner), name, None):
                setattr(sys.modules[owner], name, _answering(arch, ask_cuda))
                undo.callback(setattr, sys.modules[owner], name, ask_cuda)
        importlib.import_module(module)


def import_shared(modules: Sequence[str], log: Path) -> int:
    """Import the modules. If that keeps forks from the GPU, return how many of them a new process should try."""
    for index, module in enumerate(modules):
        with contextlib.suppress(Exception):  # if an engine needs it, that engine fails in the same way
            if module in FLASHINFER_MODULES:
                import_asking_nvml(module)
            else:
                importlib.import_module(module)
        if cuda_has_started():
            return index
    for function in COMPILER_HASHES if modules else ():
        with contextlib.suppress(Exception):  # another release may keep it elsewhere
            resolve_name(function)()
    if modules and not forks_can_use_gpu(log):
        return _fewer(modules)
    return len(modules)


def _fewer(modules: Sequence[str]) -> int:
    """Which of them started CUDA is not known, so the likeliest go first."""
    if "flashinfer" in modules:
        return modules.index("flashinfer")
    return 1 if len(modules) > 1 else 0


def keep_imports_from_collection() -> None:
    """vLLM collects garbage several times as it starts and stops, and each time would walk all that is imported."""
    gc.freeze()
    gc.unfreeze = lambda: None
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
