"""FlashInfer kernels that can hang a GPU. An engine that is about to load one is stopped instead."""

import importlib
import importlib.metadata
import re
from dataclasses import dataclass
from typing import Any

from pinmatrix.agent.versions import release_of
from pinmatrix.checks.miniature.cell.settings import Unsupported

ISSUES = "https://github.com/flashinfer-ai/flashinfer/issues"


@dataclass(frozen=True)
class Hang:
    module: str  # a pattern for the name of FlashInfer's compiled module
    first: tuple[int, ...]
    last: tuple[int, ...]
    what: str
    issue: int


HANGS = (
    Hang(r"prefill.*dtype_q_e\dm\d.*use_swa_True.*_sm90", (0,), (0, 6, 14), "FP8 prefill with a window", 3578),
    Hang(r"^sampling$", (0,), (0, 6, 13), "top-p on a small vocabulary", 3623),
    Hang(r"^tinygemm2", (0, 6, 5), (0, 6, 13), "tinygemm2", 2996),
    Hang(r"fmha_v2.*e4m3", (0,), (0, 6, 11), "FMHAv2 prefill in FP8", 3276),
)


def hang_reason(module: str, flashinfer: str) -> str | None:
    for hang in HANGS:
        if hang.first <= release_of(flashinfer) <= hang.last and re.search(hang.module, module):
            return f"{hang.what} can hang the GPU in FlashInfer {flashinfer} ({ISSUES}/{hang.issue})"
    return None


def refuse_hanging_kernels() -> None:
    """Make FlashInfer raise Unsupported in place of loading such a kernel."""
    try:
        version = importlib.metadata.version("flashinfer-python")
        spec_class = importlib.import_module("flashinfer.jit.core").JitSpec
    except ImportError:  # then vLLM cannot load a kernel either
        return
    build_and_load = spec_class.build_and_load

    def load_unless_it_hangs(spec: Any, *args: Any, **kwargs: Any) -> Any:
        reason = hang_reason(spec.name, version)
        if reason:
            raise Unsupported(f"not launched: {reason}")
        return build_and_load(spec, *args, **kwargs)

    spec_class.build_and_load = load_unless_it_hangs
