"""Faults that are known, each matched by its trigger so that it cannot hide another in the same operation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

from pinmatrix.checks.sweep.cell.cases import Case
from pinmatrix.checks.sweep.cell.catalog import Release
from pinmatrix.checks.sweep.cell.hangs import GITHUB, NEVER_FIXED, is_ragged_hnd_on_fa3


@dataclass(frozen=True)
class Fault:
    name: str
    link: str
    modules: tuple[str, ...]
    fixed: Release
    trigger: Callable[[SimpleNamespace], bool]
    outcomes: tuple[str, ...] = ("wrong",)


def _rope_width_does_not_fit(case: SimpleNamespace) -> bool:
    """Each thread takes 16 values. In place, a head's threads must also lie in one warp of 32."""
    if not case.function.startswith("table") or case.head_size in (64, 128, 256, 512):
        return False
    width = int(case.head_size * case.rotary_share)
    if case.interleaved:
        return width % 16 != 0
    return width // 2 % 16 != 0 or (case.function == "table_in_place" and 32 % (width // 16) != 0)


# A case with several triggers is grouped with the first, so faults that fail most of their cases come first.
FAULTS = (
    Fault(
        "ragged_hnd",
        f"{GITHUB}/blob/main/csrc/batch_prefill_sm90.cu",
        ("prefill",),
        NEVER_FIXED,
        is_ragged_hnd_on_fa3,
        ("wrong", "crash"),
    ),
    Fault(
        "ragged_fp8_scales",
        f"{GITHUB}/issues/4979",
        ("prefill",),
        (0, 7, 0),
        lambda case: not case.paged and case.cache_scale != 1,
    ),
    Fault(
        "negative_logits",
        f"{GITHUB}/pull/4401",
        ("prefill", "decode", "mla", "cascade", "merge"),
        (0, 7, 0),
        lambda case: case.shift < -30_000,  # the running maximum starts at -50,000, in base 2
    ),
    Fault(
        "masked_row_lse",
        f"{GITHUB}/issues/4452",
        ("prefill",),
        (0, 7, 0),
        lambda case: case.mask == "custom" or case.empty == "no_keys",
    ),
    Fault(
        "window_split_kv",
        f"{GITHUB}/issues/4972",
        ("prefill",),
        NEVER_FIXED,
        lambda case: case.window >= 0 and case.mask != "causal" and case.split_kv and case.q_len > 1,
    ),
    Fault(
        "decode_several_queries",
        f"{GITHUB}/issues/3871",
        ("decode",),
        (0, 6, 16),
        lambda case: case.q_len > 1,
    ),
    Fault(
        "mla_page_overflow",
        f"{GITHUB}/pull/3136",
        ("mla",),
        (0, 6, 11),
        lambda case: case.first_element >= 2**32,
        ("wrong", "crash"),
    ),
    Fault(
        "mla_no_keys",
        f"{GITHUB}/issues/3251",
        ("mla",),
        (0, 6, 11),
        lambda case: case.empty == "no_keys",
        ("wrong", "crash"),
    ),
    Fault(
        "cudnn_stale_scale",
        f"{GITHUB}/issues/4014",
        ("cudnn",),
        (0, 6, 16),
        lambda case: case.reuse == "replan",
    ),
    Fault(
        "e5m2_clamped",
        f"{GITHUB}/issues/4202",
        ("norm",),
        (0, 6, 18),
        lambda case: case.function.endswith("quant") and case.out_dtype == "float8_e5m2" and case.scale < 1,
    ),
    Fault(
        "activation_misaligned",
        f"{GITHUB}/issues/2526",
        ("activation",),
        (0, 7, 1),
        lambda case: case.width % 8 != 0,
        ("crash",),
    ),
    Fault(
        "rope_table_head_size",
        f"{GITHUB}/pull/2109",
        ("rope",),
        (0, 7, 6),
        _rope_width_does_not_fit,
        ("wrong", "crash"),
    ),
    Fault(
        "softmax_low_temperature",
        f"{GITHUB}/issues/5088",
        ("softmax",),
        (0, 7, 1),
        lambda case: case.temperature <= 0.1 or (case.values == "negative" and case.temperature != 1),
    ),
    Fault(
        "first_seed_only",
        f"{GITHUB}/issues/4861",
        ("sampling",),
        (0, 7, 2),
        lambda case: case.seeding == "each_row",
    ),
    Fault(
        "sampling_repeats_draws",
        f"{GITHUB}/pull/2295",
        ("sampling",),
        (0, 6, 0),
        lambda case: case.seeding == "default",
    ),
    Fault(
        "topk_close_values",
        f"{GITHUB}/pull/2605",
        ("topk",),
        (0, 6, 5),
        lambda case: case.values in ("close", "negative") and case.vocab > 16384,
    ),
)


def known_faults(module: str, case: Case, outcome: str, release: Release) -> list[Fault]:
    """Return the faults that would make this case fail in this way."""
    possible = [fault for fault in FAULTS if module in fault.modules and outcome in fault.outcomes]
    return [fault for fault in possible if release < fault.fixed and fault.trigger(SimpleNamespace(**case))]
