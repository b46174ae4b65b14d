"""Every sweep: its operation, the fields that it fixes, and the FlashInfer modules that it loads.

The host reads this file too. Whatever picks a compiled module is fixed for a sweep, so that the modules are few.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

Release = tuple[int, ...]
Kernel = tuple[Any, ...]  # the name of a generator in flashinfer.jit, then its arguments

BF16, E4M3, INT32 = "torch.bfloat16", "torch.float8_e4m3fn", "torch.int32"


@dataclass(frozen=True)
class Sweep:
    module: str  # in ops/
    cases: int
    kernels: tuple[Kernel, ...]
    fields: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    archs: tuple[str, ...] = ()  # all, if empty
    gpu_memory: int = 4  # GiB


def _prefill(backend: str, window: bool = False, kv_dtype: str = BF16) -> Kernel:
    return ("gen_batch_prefill_module", backend, BF16, kv_dtype, BF16, INT32, 128, 128, 0, window, False, False)


def _decode(window: bool = False, kv_dtype: str = BF16) -> Kernel:
    return ("gen_batch_decode_module", BF16, kv_dtype, BF16, INT32, 128, 128, 0, window, False)


def _mla(backend: str) -> Kernel:
    return ("gen_batch_mla_module", backend, BF16, BF16, BF16, INT32, 512, 64, False)


def _paged(module: str, cases: int, *kernels: Kernel, archs: tuple[str, ...] = (), **fields: Any) -> Sweep:
    """Describe a sweep whose largest cache has 2**32 elements."""
    return Sweep(module, cases, kernels, fields, archs, gpu_memory=14)


PACK_BITS, SAMPLING, MERGE = ("gen_quantization_module",), ("gen_sampling_module",), ("gen_cascade_module",)
TRTLLM = ("gen_trtllm_gen_fmha_module",)
HOPPER, BLACKWELL = ("sm90",), ("sm100",)
WINDOWS = (0, 1, 11, 15, 16, 63, 64, 127, 128, 300, 1024)
FP8: dict[str, Any] = {"kv_dtype": ("float8_e4m3fn",), "cache_scale": (1.0, 0.25, 8.0)}
# fa3's warps wait for each other, so a fault there can be a hang. It gets no empty request and no custom mask.
FA3: dict[str, Any] = {"backend": ("fa3",), "empty": ("none",), "archs": HOPPER}
CUDA_CORES: dict[str, Any] = {"tensor_cores": (False,), "q_len": (1,), "group": (1, 2, 3, 4, 8, 1, 2, 4, 8, 6, 7)}
TOP_K: dict[str, tuple[Any, ...]] = {
    "function": ("top_k_mask_logits", "top_k_renorm_probs"),
    "dtype": ("float32", "float32", "bfloat16", "float16"),
    "k": (1, 2, 50, 256, 1000, 5000),
}
TOP_P: dict[str, tuple[Any, ...]] = {
    "function": ("top_p_renorm_probs",),
    "vocab": (2048, 4096, 20000, 32000, 50257, 128256, 151936),
    "p": (0.9, 0.5, 0.05, 1e-4, 0.99),
    "other_p": (0.7, 1.0),  # of the other rows
}
TOP_K_TOP_P: dict[str, tuple[Any, ...]] = {
    "function": ("top_k_top_p_sampling_from_probs", "top_k_top_p_sampling_from_logits"),
    "order": ("top_k_first", "joint"),
}
QUANTIZING: dict[str, tuple[Any, ...]] = {
    "function": ("rmsnorm_quant", "fused_add_rmsnorm_quant"),
    "width": (128, 2880),
    "out_dtype": ("float8_e4m3fn", "float8_e5m2"),
    "scale": (1.0, 20.0, 0.02, 1e-3, 1e-5),
}

SWEEPS = {
    "prefill:fa2": _paged("prefill", 400, _prefill("fa2"), PACK_BITS),
    "prefill:fa2_window": _paged("prefill", 400, _prefill("fa2", True), PACK_BITS, window=WINDOWS),
    "prefill:fa2_fp8": _paged("prefill", 200, _prefill("fa2", kv_dtype=E4M3), PACK_BITS, **FP8),
    "prefill:fa3": _paged("prefill", 300, _prefill("fa3"), mask=("causal", "none"), split_kv=(True,), **FA3),
    "decode:tensor_cores": _paged("decode", 250, _prefill("fa2")),
    "decode:tensor_cores_window": _paged("decode", 200, _prefill("fa2", True), window=WINDOWS),
    "decode:cuda_cores": _paged("decode", 250, _decode(), **CUDA_CORES),
    "decode:cuda_cores_fp8": _paged("decode", 150, _decode(True, E4M3), window=WINDOWS, **FP8, **CUDA_CORES),
    "mla:fa2": _paged("mla", 300, _mla("fa2")),
    "mla:fa3": _paged("mla", 200, _mla("fa3"), **FA3),
    # Later releases give a level with short queries to fa2.
    "cascade": _paged("cascade", 150, _prefill("fa3"), _prefill("fa2"), MERGE, archs=HOPPER),
    "cudnn": Sweep("cudnn", 24, ()),
    "merge": Sweep("merge", 600, (MERGE,)),
    "append": _paged("append", 300, ("gen_page_module",)),
    "rope": Sweep("rope", 600, (("gen_rope_module",),)),
    "norm": Sweep("norm", 400, (("gen_norm_module",),)),
    "norm_quant": Sweep("norm", 300, (("gen_norm_module",),), QUANTIZING),
    "activation": Sweep("activation", 400, tuple(("gen_act_and_mul_module", f) for f in ("silu", "gelu", "gelu_tanh"))),
    "softmax": Sweep("softmax", 500, (SAMPLING,)),
    "topk": Sweep("topk", 500, (("gen_topk_module",),)),
    "topk_filter": Sweep("filters", 400, (SAMPLING,), TOP_K),
    "topp_filter": Sweep("filters", 200, (SAMPLING,), TOP_P),
    "sampling:one_filter": Sweep("sampling", 250, (SAMPLING,)),
    "sampling:top_k_top_p": Sweep("sampling", 150, (SAMPLING, ("gen_topk_module",)), TOP_K_TOP_P),
    "trtllm:prefill": _paged("trtllm", 300, TRTLLM, archs=BLACKWELL),
    "trtllm:decode": _paged("trtllm", 300, TRTLLM, archs=BLACKWELL, phase=("decode",), q_len=(1, 1, 1, 2, 4)),
    "moe:nvfp4": Sweep("moe", 200, (("gen_cutlass_fused_moe_sm100_module",),), archs=BLACKWELL),
    "activation_quant": Sweep("activation_quant", 300, (("gen_fp4_quantization_sm100_module",),), archs=BLACKWELL),
}

# Raise a sweep's revision when a change to its code could alter its result. Its stored results then no longer count.
REVISIONS = {"merge": 2}
