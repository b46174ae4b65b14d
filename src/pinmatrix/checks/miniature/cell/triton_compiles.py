"""Make Triton compile sooner in engines that start together. What it compiles, and what it then picks, is the same."""

import hashlib
import importlib
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pinmatrix.checks.miniature.cell.start_up import in_turn

MOST_THREADS = 8


def share_triton_compiles() -> None:
    """Call it before any kernel has run, since each keeps the compiler that it first finds."""
    try:
        triton = importlib.import_module("triton")
    except ImportError:
        return
    if hasattr(triton, "AsyncCompileMode"):  # the releases that have it can compile in threads
        _compile_each_kernel_once(triton)
        _compile_autotune_configs_together(triton)


def _compile_each_kernel_once(triton: Any) -> None:
    """While one engine compiles a kernel, the others that share its cache wait, and then find the kernel there."""
    compile_kernel = triton.compiler.compile

    def compile_in_turn(src: Any, target: Any = None, options: Mapping[str, Any] | None = None, **rest: Any) -> Any:
        source = src if isinstance(src, str) else src.hash()
        name = hashlib.sha256(f"{source} {sorted((options or {}).items())}".encode()).hexdigest()
        with in_turn(Path(triton.knobs.cache.dir, "locks"), name):
            return compile_kernel(src, target=target, options=options, **rest)

    triton.compile = triton.compiler.compile = compile_in_turn


def _compile_autotune_configs_together(triton: Any) -> None:
    """The autotuner compiles and times one config after another. Have them all compiled before it times the first."""
    autotuner = triton.runtime.Autotuner
    bench = autotuner._bench

    def compile_all_then_bench(tuner: Any, *args: Any, config: Any, **meta: Any) -> Any:
        configs = tuner.prune_configs(meta)
        if config == configs[0]:
            with ThreadPoolExecutor(min(MOST_THREADS, len(os.sched_getaffinity(0)))) as pool:
                for each in configs:  # an error is dropped here, and met again when its config is timed
                    pool.submit(tuner.fn.run, *args, **{**meta, **each.all_kwargs(), "warmup": True})
        return bench(tuner, *args, config=config, **meta)

    autotuner._bench = compile_all_then_bench
