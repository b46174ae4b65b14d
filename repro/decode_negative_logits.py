# /// pinmatrix
# link = "https://github.com/flashinfer-ai/flashinfer/pull/4401"
# timeout = 600
# gpu_memory = 1
# packages = ["flashinfer-python", "torch"]
# [[kernels]]
# generator = "gen_batch_decode_module"
# args = ["torch.float16", "torch.float16", "torch.float16", "torch.int32", 128, 128, 0, false, false]
# ///
"""Paged decode must give the mean of V when all logits are equal, however negative they are.

To FlashInfer 0.6.18.post1 the running maximum starts at -50,000 in place of minus infinity, and the output is zero.
"""

import json
import math

import flashinfer
import torch

HEADS, HEAD_SIZE, PAGES, PAGE_SIZE = 4, 128, 4, 16
TOLERANCE = 0.05


def ints(*values: int) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def main() -> None:
    torch.manual_seed(0)
    q = torch.full((1, HEADS, HEAD_SIZE), 80.0, dtype=torch.float16)
    k = torch.full((PAGES, PAGE_SIZE, HEADS, HEAD_SIZE), -80.0, dtype=torch.float16)
    v = (torch.randn(k.shape) + 1).half()  # its mean is far from the zero that the fault gives
    expected = v.float().mean(dim=(0, 1))

    workspace = torch.zeros(128 * 2**20, dtype=torch.uint8, device="cuda")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace, "NHD", use_tensor_cores=False)
    wrapper.plan(
        indptr=ints(0, PAGES),
        indices=ints(*range(PAGES)),
        last_page_len=ints(PAGE_SIZE),
        num_qo_heads=HEADS,
        num_kv_heads=HEADS,
        head_dim=HEAD_SIZE,
        page_size=PAGE_SIZE,
        q_data_type=torch.float16,
        kv_data_type=torch.float16,
    )
    cache = torch.stack([k, v], dim=1).to("cuda")
    output = wrapper.run(q.to("cuda"), cache)
    error = (output.cpu().float() - expected).abs().max().item()

    print(json.dumps({"max_error": error if math.isfinite(error) else None}))
    assert error < TOLERANCE, f"the output is off the mean of V by {error:.3g} (tolerance {TOLERANCE})"


if __name__ == "__main__":
    main()
