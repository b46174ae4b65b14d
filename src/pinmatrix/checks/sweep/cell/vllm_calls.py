"""Which cases vLLM can bring about, from reading its calls in 0.26.0 and 0.36.0."""

from __future__ import annotations

from typing import Any

from pinmatrix.checks.sweep.cell.cases import Case

SAMPLERS = ("top_p_sampling_from_probs", "top_k_sampling_from_probs", "top_k_top_p_sampling_from_logits")
NORMS = ("rmsnorm", "gemma_rmsnorm", "fused_add_rmsnorm", "gemma_fused_add_rmsnorm")

# By the operation's module, the only values that vLLM gives some fields. It has its own kernels for the other modules.
VLLM_CALLS: dict[str, dict[str, tuple[Any, ...]]] = {
    "prefill": {"mask": ("causal", "none")},
    "decode": {"tensor_cores": (True,)},
    "cascade": {},
    "merge": {"function": ("merge_state_in_place",)},  # through cascade attention
    "cudnn": {},  # in vision encoders
    "mla": {"page_size": (1,)},  # sparse MLA on Hopper
    "rope": {"function": ("table_in_place",), "head_size": (64, 128, 256, 512)},
    "norm": {"function": NORMS},  # in a few models
    "trtllm": {},
    "moe": {},
    "activation_quant": {},  # between the products of its batched CuTe DSL experts
    "topk": {},
    "filters": {"function": ("top_k_mask_logits",)},  # through the sampler
    "sampling": {"function": SAMPLERS, "seeding": ("default",), "order": ("top_k_first",)},
}


def vllm_calls(module: str, case: Case) -> bool:
    """Say whether vLLM can make this call. A field that ``case`` leaves out may have any value."""
    if module not in VLLM_CALLS:
        return False
    if module == "prefill" and case.get("layout") == "HND" and case.get("paged") is False:  # its ragged keys are NHD
        return False
    return all(case[field] in values for field, values in VLLM_CALLS[module].items() if field in case)
