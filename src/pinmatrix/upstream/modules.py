"""The names of FlashInfer's compiled modules that spell out their generator's arguments."""

import re

DTYPES = {
    "f16": "torch.float16",
    "bf16": "torch.bfloat16",
    "e4m3": "torch.float8_e4m3fn",
    "e5m2": "torch.float8_e5m2",
    "i32": "torch.int32",
}

_TYPES = "dtype_q_{}_dtype_kv_{}_dtype_o_{}_dtype_idx_{}"
_HEADS = "head_dim_qk_{}_head_dim_vo_{}_posenc_{}_use_swa_{}_use_logits_cap_{}"
_PREFILL = f"batch_prefill_with_kv_cache_{_TYPES}_{_HEADS}_f16qk_{{}}"
_MLA = f"batch_mla_attention_{_TYPES}_head_dim_ckv_{{}}_head_dim_kpe_{{}}_profiler_{{}}"

# A name, with {} for each argument in order; then the generator, and the arguments that come before those.
MODULE_NAMES: dict[str, tuple[str, ...]] = {
    _PREFILL: ("gen_batch_prefill_module", "fa2"),
    f"{_PREFILL}_sm90": ("gen_batch_prefill_module", "fa3"),
    _MLA: ("gen_batch_mla_module", "fa2"),
    f"{_MLA}_sm90": ("gen_batch_mla_module", "fa3"),
    f"batch_decode_with_kv_cache_{_TYPES}_{_HEADS}": ("gen_batch_decode_module",),
    "norm": ("gen_norm_module",),
    "sampling": ("gen_sampling_module",),
    "topk": ("gen_topk_module",),
}


def short_name(module: str) -> str:
    """Without the types and sizes, which run to 150 characters."""
    return re.sub(r"_dtype_q_.*?(_sm\d+)?$", r"\1", module)
