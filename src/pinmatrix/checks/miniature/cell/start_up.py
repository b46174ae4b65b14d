"""Spare an engine the start-up work that its miniature has no use for, or that another engine has done."""

import fcntl
import hashlib
import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pinmatrix.checks.miniature.cell.files import Run

# Some releases run these whatever the model, with no switch.
NEEDLESS_WARM_UPS = (
    ("vllm.model_executor.warmup.kernel_warmup", "_warmup_ll_bf16_router_gemm"),  # the routers of a few large models
    ("vllm.compilation.compiler_interface", "trigger_inductor_lazy_init"),  # patterns that a compile makes for itself
)


def skip_needless_work() -> None:
    # vLLM inspects a model's class in a new Python process, to keep CUDA out of its front end. This is the back end.
    registry: Any = importlib.import_module("vllm.model_executor.models.registry")
    registry._run_in_subprocess = lambda inspect: inspect()
    # The sampler's warm-up compiles top-k, top-p and the penalties, and no request of the workload asks for those.
    sampling = importlib.import_module("vllm").SamplingParams
    if hasattr(sampling, "for_sampler_warmup"):
        sampling.for_sampler_warmup = staticmethod(sampling)
    for module, function in NEEDLESS_WARM_UPS:
        with suppress(ModuleNotFoundError):
            setattr(importlib.import_module(module), function, lambda *_: None)


def key_without_weights(run: Run, arguments: Sequence[str]) -> str:
    """The same for engines that have one config and the same settings."""
    variables = {name: value for name, value in sorted(os.environ.items()) if name.startswith("VLLM_")}
    return _digest(repr((list(arguments), variables)).encode() + run.config.read_bytes())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def cache_folder(run: Run, name: str) -> Path:
    """A folder that all of an environment's jobs share."""
    return Path(os.environ.get("XDG_CACHE_HOME", run.folder), name)


def enter_model_folder(run: Run, arguments: Sequence[str]) -> str:
    """Change to the run's folder, and return a path to the model that is the same in every job with these settings.

    The path is part of the key of vLLM's torch.compile cache. It follows the weights, since a graph can hold some.
    """
    described = run.description.read_bytes()  # it has the weights' hash
    name = f"model-{_digest(key_without_weights(run, arguments).encode() + described)}"
    os.chdir(run.folder)
    Path(name).symlink_to(run.model.name)
    return f"./{name}"


@contextmanager
def in_turn(folder: Path, name: str) -> Iterator[None]:
    """Wait until no other process or thread has a turn of this name."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing would not release it if the process had forked
