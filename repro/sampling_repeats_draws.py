# /// pinmatrix
# link = "https://github.com/flashinfer-ai/flashinfer/pull/2295"
# timeout = 600
# gpu_memory = 1
# packages = ["flashinfer-python", "torch"]
# kernels = [{ generator = "gen_sampling_module", args = [] }]
# ///
"""Two calls of sampling_from_probs with no generator must draw independently.

To FlashInfer 0.5.3 each call makes a new generator with the default seed, so every call draws the same tokens.
"""

import json

import flashinfer
import torch

ROWS, VOCABULARY = 256, 1024
MOST_AGREEMENT = 0.05  # chance gives 1 in 1,024


def main() -> None:
    torch.manual_seed(0)
    probs = torch.full((ROWS, VOCABULARY), 1 / VOCABULARY, dtype=torch.float32)
    reference = (torch.multinomial(probs, 1) == torch.multinomial(probs, 1)).float().mean().item()

    probs = probs.to("cuda")
    first = flashinfer.sampling.sampling_from_probs(probs).cpu()
    second = flashinfer.sampling.sampling_from_probs(probs).cpu()
    agreement = (first == second).float().mean().item()

    print(json.dumps({"agreement": agreement, "torch_agreement": reference}))
    assert agreement < MOST_AGREEMENT, f"two calls agree on {agreement:.1%} of draws, and torch's on {reference:.1%}"


if __name__ == "__main__":
    main()
