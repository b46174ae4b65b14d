# /// pinmatrix
# link = "https://github.com/flashinfer-ai/flashinfer/pull/2605"
# timeout = 1200
# gpu_memory = 1
# packages = ["flashinfer-python", "torch"]
# kernels = [{ generator = "gen_topk_module", args = [] }]
# ///
"""top_k must find the true top k among values that lie close together.

From FlashInfer 0.6.0 to 0.6.4, values that share a coarse bin overflow a buffer of 16,384, and the rest are dropped.
"""

import json
import sys

import flashinfer
import torch

ROWS, LENGTH, K = 8, 32768, 256


def main() -> None:
    if not hasattr(flashinfer, "top_k"):
        print("this FlashInfer has no top_k", file=sys.stderr)
        sys.exit(77)
    torch.manual_seed(0)
    # Steps of 2**-20 are exact in fp32, so the values are distinct and fill [1, 1.03125).
    values = 1 + torch.stack([torch.randperm(LENGTH) for _ in range(ROWS)]).to(torch.float32) * 2**-20
    expected = values.topk(K, dim=1).indices

    _, indices = flashinfer.top_k(values.to("cuda"), K)
    found = (expected[:, :, None] == indices.cpu()[:, None, :]).any(dim=2)
    missing = int((~found).sum())

    print(json.dumps({"missing": missing, "wanted": ROWS * K}))
    assert missing == 0, f"{missing} of the {ROWS * K} true top-k entries are missing"


if __name__ == "__main__":
    main()
