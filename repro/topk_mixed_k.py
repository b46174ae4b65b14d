# /// pinmatrix
# link = "https://github.com/flashinfer-ai/flashinfer/pull/2325"
# timeout = 600
# gpu_memory = 2
# packages = ["flashinfer-python", "torch"]
# kernels = [{ generator = "gen_sampling_module", args = [] }]
# ///
"""top_k_mask_logits must keep each row's top k when some rows keep everything.

In FlashInfer 0.6.0 a row with k at the vocabulary size leaves a stale histogram for the next row of its thread blocks.
"""

import json

import flashinfer
import torch

ROWS, VOCABULARY, SMALL_K = 512, 131072, 50


def main() -> None:
    torch.manual_seed(0)
    logits = torch.randn(ROWS, VOCABULARY, dtype=torch.float32).to("cuda")
    keeps_all = (torch.rand(ROWS) < 0.5).to("cuda")
    k = torch.where(keeps_all, VOCABULARY, SMALL_K).to(torch.int32)

    # A value that ties with the k-th is kept too, as in FlashInfer.
    kth = logits.topk(SMALL_K, dim=1).values[:, -1:]
    expected = logits.masked_fill((logits < kth) & ~keeps_all[:, None], -torch.inf)

    masked = flashinfer.sampling.top_k_mask_logits(logits, k)
    wrong = int((masked != expected).any(dim=1).sum())

    print(json.dumps({"wrong_rows": wrong, "rows": ROWS}))
    assert wrong == 0, f"{wrong} of {ROWS} rows do not keep exactly their top k"


if __name__ == "__main__":
    main()
