# /// pinmatrix
# link = "https://github.com/flashinfer-ai/flashinfer/blob/main/csrc/batch_prefill_sm90.cu"
# unconfirmed = true
# timeout = 600
# gpu_memory = 1
# archs = ["hopper"]
# packages = ["flashinfer-python", "torch"]
# [[kernels]]
# generator = "gen_batch_prefill_module"
# args = ["fa3", "torch.bfloat16", "torch.bfloat16", "torch.bfloat16", "torch.int32", 128, 128, 0, false, false, false]
# ///
"""Ragged prefill must give the same answer when the keys and values have their heads first (HND).

fa3 swaps the strides for that layout, but still reads the counts of keys and heads from the axes of NHD.
With more keys than query heads it divides by zero, and the process ends.
"""

import json
import math

import flashinfer
import torch

KEYS, QUERY_HEADS, HEAD_SIZE = 2, 2, 128
TOLERANCE = 0.05


def attend(layout: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    workspace = torch.zeros(128 * 2**20, dtype=torch.uint8, device="cuda")
    queries, keys = torch.tensor([[0, 1], [0, KEYS]], dtype=torch.int32, device="cuda")
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace, layout, backend="fa3")
    wrapper.plan(queries, keys, QUERY_HEADS, 1, HEAD_SIZE, q_data_type=torch.bfloat16)
    return wrapper.run(q.to("cuda"), k.to("cuda"), v.to("cuda"))[0].cpu().float()


def main() -> None:
    torch.manual_seed(0)
    q = torch.randn(1, QUERY_HEADS, HEAD_SIZE).bfloat16()
    k, v = torch.randn(2, KEYS, HEAD_SIZE).bfloat16()
    expected = (q[0].float() @ k.float().T / math.sqrt(HEAD_SIZE)).softmax(dim=-1) @ v.float()

    errors = {}
    for layout, head_axis in (("NHD", 1), ("HND", 0)):
        output = attend(layout, q, k.unsqueeze(head_axis), v.unsqueeze(head_axis))
        errors[layout] = (output - expected).abs().max().item()

    print(json.dumps({f"max_error_{name}": each if math.isfinite(each) else None for name, each in errors.items()}))
    for layout, error in errors.items():
        assert error < TOLERANCE, f"with {layout} the output is off by {error:.3g} (tolerance {TOLERANCE})"


if __name__ == "__main__":
    main()
