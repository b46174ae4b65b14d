# /// pinmatrix
# link = "https://github.com/vllm-project/vllm/pull/52796"
# substitutes = "FlashInfer's fa2 kernel for its SM100 CUTLASS one"
# timeout = 600
# gpu_memory = 2
# packages = ["vllm", "flashinfer-python", "torch"]
# [[kernels]]
# generator = "gen_batch_prefill_module"
# args = ["fa2", "torch.bfloat16", "torch.bfloat16", "torch.bfloat16", "torch.int32", 192, 128, 0, false, false, false]
# ///
"""An MLA prefill must weigh its cached context against its new tokens by their natural log-sum-exp.

vLLM 0.10.0 to 0.28.0 hand on FlashInfer's base-2 logarithm, so the merge gives the heavier side too much.
"""

import importlib
import importlib.util
import inspect
import json
import math
from types import SimpleNamespace
from typing import Any

import flashinfer
import torch

QK, V, TOKENS = 192, 128, 64  # as many tokens are cached as are new
HEADS = 1  # so the array's layout (mla_prefill_lse_layout) does not matter
SCALE = 1 / math.sqrt(QK)
TOLERANCE = 0.05


def planned(workspace: torch.Tensor, causal: bool) -> Any:
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace, "NHD", backend="fa2")
    ends = torch.tensor([0, TOKENS], dtype=torch.int32, device="cuda")
    wrapper.plan(ends, ends, HEADS, HEADS, QK, head_dim_vo=V, causal=causal, sm_scale=SCALE, q_data_type=torch.bfloat16)
    return wrapper


def merged(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    workspace = torch.zeros(128 * 2**20, dtype=torch.uint8, device="cuda")
    wrapper, chunks = planned(workspace, causal=True), [planned(workspace, causal=False)]
    new_qkv, old_qkv = (q, k[TOKENS:], v[TOKENS:]), (q, k[:TOKENS], v[:TOKENS])

    home = "vllm.v1.attention.backends.mla.common"  # to 0.14.1
    mla = importlib.import_module(
        home if importlib.util.find_spec(home) else "vllm.model_executor.layers.attention.mla_attention"
    )
    if hasattr(mla, "FlashInferPrefillMetadata"):  # to 0.20
        prefill = object.__new__(mla.FlashInferPrefillMetadata)
        prefill.prefill_main, prefill.prefill_chunks = wrapper, chunks
        new = mla.MLACommonImpl._run_prefill_new_tokens_fi(None, prefill, *new_qkv, True)
        old = mla.MLACommonImpl._run_prefill_context_chunk_fi(None, prefill, 0, *old_qkv)
    else:
        from vllm.v1.attention.backends.mla.prefill.flashinfer import FlashInferPrefillBackend

        backend = object.__new__(FlashInferPrefillBackend)
        backend._prefill_main, backend._prefill_chunks = wrapper, chunks
        by_number = "chunk_idx" in inspect.signature(backend.run_prefill_context_chunk).parameters
        new = backend.run_prefill_new_tokens(*new_qkv, True)
        old = backend.run_prefill_context_chunk(0 if by_number else SimpleNamespace(index=0), *old_qkv)

    output = torch.empty_like(new[0])
    mla.merge_attn_states(output, *old, *new)
    return output


def main() -> None:
    torch.manual_seed(0)
    q, k = torch.randn(TOKENS, HEADS, QK).bfloat16(), torch.randn(2 * TOKENS, HEADS, QK).bfloat16()
    v = torch.randn(2 * TOKENS, HEADS, V) / 4
    v = torch.cat([v[:TOKENS] + 1, v[TOKENS:] - 1]).bfloat16()  # so the output shows each side's weight

    scores = q[:, 0].float() @ k[:, 0].float().T * SCALE
    future = torch.ones_like(scores, dtype=torch.bool).triu(TOKENS + 1)
    expected = scores.masked_fill(future, -torch.inf).softmax(dim=-1) @ v[:, 0].float()

    output = merged(q.to("cuda"), k.to("cuda"), v.to("cuda"))
    error = (output[:, 0].cpu().float() - expected).abs().max().item()

    print(json.dumps({"max_error": error if math.isfinite(error) else None}))
    assert error < TOLERANCE, f"the merged attention is off by {error:.3g} (tolerance {TOLERANCE})"


if __name__ == "__main__":
    main()
