# /// pinmatrix
# link = "https://github.com/flashinfer-ai/flashinfer/pull/3136"
# timeout = 600
# gpu_memory = 10
# packages = ["flashinfer-python", "torch"]
# [[kernels]]
# generator = "gen_batch_mla_module"
# args = ["fa2", "torch.float16", "torch.float16", "torch.float16", "torch.int32", 512, 64, false]
# ///
"""MLA attention must read a page that starts more than 2**32 elements into the cache.

To FlashInfer 0.6.10.post1 the page's offset is computed in 32 bits, so page 131075 wraps round to page 3.
"""

import json
import math

import flashinfer
import torch

HEADS, CKV, KPE, PAGE_SIZE, PAGE = 16, 512, 64, 64, 131075
SCALE = 1 / math.sqrt(128 + KPE)  # as in DeepSeek, whose heads are 128 wide before absorption
TOLERANCE = 0.05


def ints(*values: int) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def cache_with(page: torch.Tensor) -> torch.Tensor:
    """Every other page is zero, so reading the wrong one gives an output of zero."""
    cache = torch.zeros((PAGE + 1, *page.shape), dtype=torch.float16, device="cuda")
    cache[PAGE].copy_(page)
    return cache


def main() -> None:
    torch.manual_seed(0)
    q_nope, q_pe = torch.randn(1, HEADS, CKV).half(), torch.randn(1, HEADS, KPE).half()
    ckv, kpe = torch.randn(PAGE_SIZE, CKV).half(), torch.randn(PAGE_SIZE, KPE).half()
    scores = (q_nope.float() @ ckv.float().T + q_pe.float() @ kpe.float().T) * SCALE
    expected = scores.softmax(dim=-1) @ ckv.float()

    workspace = torch.zeros(128 * 2**20, dtype=torch.uint8, device="cuda")
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(workspace, backend="fa2")
    wrapper.plan(
        qo_indptr=ints(0, 1),
        kv_indptr=ints(0, 1),
        kv_indices=ints(PAGE),
        kv_len_arr=ints(PAGE_SIZE),
        num_heads=HEADS,
        head_dim_ckv=CKV,
        head_dim_kpe=KPE,
        page_size=PAGE_SIZE,
        causal=False,
        sm_scale=SCALE,
        q_data_type=torch.float16,
        kv_data_type=torch.float16,
    )
    ckv_cache, kpe_cache = cache_with(ckv), cache_with(kpe)
    output = wrapper.run(q_nope=q_nope.to("cuda"), q_pe=q_pe.to("cuda"), ckv_cache=ckv_cache, kpe_cache=kpe_cache)
    error = (output.cpu().float() - expected).abs().max().item()

    print(json.dumps({"max_error": error if math.isfinite(error) else None}))
    assert error < TOLERANCE, f"attention over page {PAGE} is off by {error:.3g} (tolerance {TOLERANCE})"


if __name__ == "__main__":
    main()
