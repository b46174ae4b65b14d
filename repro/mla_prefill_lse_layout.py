# /// pinmatrix
# link = "https://github.com/vllm-project/vllm/pull/26063"
# substitutes = "FlashInfer's fa2 kernel for its SM100 CUTLASS one"
# timeout = 600
# gpu_memory = 2
# packages = ["vllm", "flashinfer-python", "torch"]
# [[kernels]]
# generator = "gen_batch_prefill_module"
# args = ["fa2", "torch.bfloat16", "torch.bfloat16", "torch.bfloat16", "torch.int32", 192, 128, 0, false, false, false]
# ///
"""An MLA prefill must merge its cached context and its new tokens by each token's and head's own log-sum-exp.

vLLM 0.10.0 to 0.10.2 hand on FlashInfer's (tokens, heads) array to a merge that reads (heads, tokens).
"""

import importlib.util
import json
import math
import sys
from typing import Any

import flashinfer
import torch

HEADS, QK, V, NEW, CONTEXT = 16, 192, 128, 64, 3072
SCALE = 1 / math.sqrt(QK)
TOLERANCE = 0.05


def planned(workspace: torch.Tensor, keys: int, causal: bool) -> Any:
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace, "NHD", backend="fa2")
    wrapper.plan(
        qo_indptr=torch.tensor([0, NEW], dtype=torch.int32, device="cuda"),
        kv_indptr=torch.tensor([0, keys], dtype=torch.int32, device="cuda"),
        num_qo_heads=HEADS,
        num_kv_heads=HEADS,
        head_dim_qk=QK,
        head_dim_vo=V,
        causal=causal,
        sm_scale=SCALE,
        q_data_type=torch.bfloat16,
        kv_data_type=torch.bfloat16,
    )
    return wrapper


def merged(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    from vllm.v1.attention.backends.mla.common import FlashInferPrefillMetadata, MLACommonImpl, merge_attn_states

    workspace = torch.zeros(128 * 2**20, dtype=torch.uint8, device="cuda")
    prefill = object.__new__(FlashInferPrefillMetadata)
    prefill.prefill_main = planned(workspace, NEW, causal=True)
    prefill.prefill_chunks = [planned(workspace, CONTEXT, causal=False)]
    new, new_lse = MLACommonImpl._run_prefill_new_tokens_fi(None, prefill, q, k[CONTEXT:], v[CONTEXT:], True)
    old, old_lse = MLACommonImpl._run_prefill_context_chunk_fi(None, prefill, 0, q, k[:CONTEXT], v[:CONTEXT])
    output = torch.empty_like(new)
    merge_attn_states(output, old, old_lse, new, new_lse)
    return output


def main() -> None:
    if importlib.util.find_spec("vllm.v1.attention.backends.mla.common") is None:
        print("this vLLM has no mla/common.py, which ends with 0.14.1", file=sys.stderr)
        sys.exit(77)

    torch.manual_seed(0)
    q, k = torch.randn(NEW, HEADS, QK).bfloat16(), torch.randn(CONTEXT + NEW, HEADS, QK).bfloat16()
    side = torch.cat([torch.ones(CONTEXT), -torch.ones(NEW)])
    v = (torch.randn(CONTEXT + NEW, HEADS, V) / 4 + side[:, None, None]).bfloat16()
    # Each token and head attends wholly to one side, so the logarithm's base (mla_prefill_lse_base) does not matter.
    k[:, :, 0] = 16 * side[:, None]
    q[:, :, 0] = torch.where(torch.rand(NEW, HEADS) < 0.5, 16.0, -16.0)

    scores = torch.einsum("qhd,khd->hqk", q.float(), k.float()) * SCALE
    future = torch.ones(NEW, CONTEXT + NEW, dtype=torch.bool).triu(CONTEXT + 1)
    expected = torch.einsum("hqk,khd->qhd", scores.masked_fill(future, -torch.inf).softmax(dim=-1), v.float())

    errors = (merged(q.to("cuda"), k.to("cuda"), v.to("cuda")).cpu().float() - expected).abs().amax(dim=-1)
    wrong, error = int((~(errors < TOLERANCE)).sum()), errors.max().item()

    print(json.dumps({"wrong_rows": wrong, "rows": NEW * HEADS, "max_error": error if math.isfinite(error) else None}))
    assert wrong == 0, f"{wrong} of {NEW * HEADS} merged rows are off, by up to {error:.3g} (tolerance {TOLERANCE})"


if __name__ == "__main__":
    main()
