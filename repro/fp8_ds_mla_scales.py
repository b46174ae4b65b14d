# /// pinmatrix
# link = "https://github.com/vllm-project/vllm/pull/49435"
# emulates = "blackwell"
# timeout = 300
# gpu_memory = 1
# packages = ["vllm", "torch"]
# ///
"""What vLLM writes to an fp8_ds_mla cache must survive a reader that keeps only each scale's exponent.

FlashMLA reads so on SM100, and torch plays that reader here. To vLLM 0.30.0 the scales are not powers of two.
"""

import json
import math

import torch
from vllm import _custom_ops

TOKENS, LATENT, ROPE, TILE, ENTRY_BYTES = 64, 512, 64, 128, 656
EXPONENT_BITS = 0x7F800000
TOLERANCE = 0.05  # FP8 itself loses about 3%


def main() -> None:
    torch.manual_seed(0)
    latent = (torch.randn(TOKENS, LATENT) * (1 + torch.rand(TOKENS, 1))).bfloat16()
    rope = torch.randn(TOKENS, ROPE).bfloat16()

    cache = torch.zeros(1, TOKENS, ENTRY_BYTES, dtype=torch.uint8, device="cuda")
    slots, unused_scale = torch.arange(TOKENS, device="cuda"), torch.ones(1, device="cuda")
    _custom_ops.concat_and_cache_mla(latent.to("cuda"), rope.to("cuda"), cache, slots, "fp8_ds_mla", unused_scale)

    entries = cache[0].cpu()
    values = entries[:, :LATENT].contiguous().view(torch.float8_e4m3fn).float()
    scale_bits = entries[:, LATENT : LATENT + 4 * LATENT // TILE].contiguous().view(torch.int32)

    def error_with(bits: torch.Tensor) -> float:
        read = values * bits.view(torch.float32).repeat_interleave(TILE, dim=1)
        return float((read - latent.float()).norm() / latent.float().norm())

    whole, floored = error_with(scale_bits), error_with(scale_bits & EXPONENT_BITS)

    figures = {"error_with_whole_scales": whole, "error_as_on_sm100": floored}
    print(json.dumps({name: error if math.isfinite(error) else None for name, error in figures.items()}))
    assert whole < TOLERANCE, f"even with whole scales the cache is off by {whole:.1%}, which is another fault"
    assert floored < TOLERANCE, f"read as on SM100, the cache is off by {floored:.1%} (tolerance {TOLERANCE:.0%})"


if __name__ == "__main__":
    main()
