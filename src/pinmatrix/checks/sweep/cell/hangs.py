"""The cases that are never launched, because they can hang the GPU or spoil the cases after them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

from pinmatrix.checks.sweep.cell.catalog import Release

GITHUB = "https://github.com/flashinfer-ai/flashinfer"
NEVER_FIXED = (9999,)


@dataclass(frozen=True)
class Gpu:
    multiprocessors: int
    shared_memory: int  # bytes that one block may use


@dataclass(frozen=True)
class Hang:
    reason: str
    modules: tuple[str, ...]
    fixed: Release
    trigger: Callable[[SimpleNamespace, Gpu], bool]


def _selects_top_k(case: SimpleNamespace) -> bool:
    function = getattr(case, "function", "top_k")
    if "sampling" in function:
        return "top_k_top_p" in function and case.order == "top_k_first"
    return "top_k" in function


def _spans_blocks(case: SimpleNamespace, gpu: Gpu) -> bool:
    """Say whether top-k may spread a row over several blocks, which then spin until all have arrived."""
    return _selects_top_k(case) and 4 * case.vocab > gpu.shared_memory - 16384


def is_ragged_hnd_on_fa3(case: SimpleNamespace) -> bool:
    return bool(case.backend == "fa3" and case.layout == "HND" and not case.paged)


TOP_K = ("topk", "filters", "sampling")
HANGS = (
    Hang(
        f"the search for top-k's threshold may not end ({GITHUB}/issues/1049)",
        TOP_K,
        (0, 6, 0),
        lambda case, _: _selects_top_k(case),
    ),
    Hang(
        f"top-k over several blocks resets its barrier too early ({GITHUB}/pull/3615)",
        TOP_K,
        (0, 6, 14),
        _spans_blocks,
    ),
    Hang(
        f"top-k over several blocks, on a GPU with few multiprocessors ({GITHUB}/pull/4595)",
        TOP_K,
        NEVER_FIXED,
        lambda case, gpu: _spans_blocks(case, gpu) and gpu.multiprocessors < 64,
    ),
    Hang(
        f"the search for top-p's threshold may not end ({GITHUB}/pull/3623)",
        ("filters",),
        (0, 6, 14),
        lambda case, _: case.function == "top_p_renorm_probs",
    ),
    Hang(
        "fa3's warps may wait for a tile that no query sees",
        ("prefill", "mla"),
        NEVER_FIXED,
        lambda case, _: case.backend == "fa3" and case.q_len > case.kv_len,
    ),
    Hang(
        "ragged fa3 takes HND's keys for heads, and divides by zero if they outnumber the query heads",
        ("prefill",),
        NEVER_FIXED,
        lambda case, _: is_ragged_hnd_on_fa3(case) and case.batch * case.kv_len > case.kv_heads * case.group,
    ),
    Hang(
        "a request with no page gives a custom mask a negative length, and packing it writes out of bounds",
        ("prefill",),
        NEVER_FIXED,
        lambda case, _: case.paged and case.mask == "custom" and case.empty == "no_keys",
    ),
)


def hang_reason(module: str, case: SimpleNamespace, release: Release, gpu: Gpu) -> str | None:
    for hang in HANGS:
        if module in hang.modules and release < hang.fixed and hang.trigger(case, gpu):
            return hang.reason
    return None
