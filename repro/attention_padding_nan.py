# /// pinmatrix
# link = "https://github.com/vllm-project/vllm/issues/29539"
# substitutes = "memory filled with NaN for what a CUDA graph's pool happens to hold"
# timeout = 300
# gpu_memory = 2
# packages = ["vllm", "torch"]
# ///
"""The rows that pad a batch to a CUDA graph's size must leave an attention layer finite.

After vLLM 0.11.0 the output starts uninitialised and only the real rows are written, so stale NaN goes on to the MoE.
"""

import importlib.util
import json
import math
import sys

import torch

HEADS, HEAD_SIZE, PAGE_SIZE, REAL, PADDED = 8, 64, 16, 13, 16
SCALE = 1 / math.sqrt(HEAD_SIZE)
TOLERANCE = 0.05


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    from vllm.attention.layer import Attention
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.forward_context import set_forward_context
    from vllm.v1.attention.backends.flash_attn import FlashAttentionBackend, FlashAttentionMetadata

    metadata = FlashAttentionMetadata(
        num_actual_tokens=REAL,
        max_query_len=REAL,
        query_start_loc=torch.tensor([0, REAL], dtype=torch.int32, device="cuda"),
        max_seq_len=REAL,
        seq_lens=torch.tensor([REAL], dtype=torch.int32, device="cuda"),
        block_table=torch.zeros(1, 1, dtype=torch.int32, device="cuda"),
        slot_mapping=torch.arange(REAL, device="cuda"),
        use_cascade=False,
        common_prefix_len=0,
        cu_prefix_query_lens=None,
        prefix_kv_lens=None,
        suffix_kv_lens=None,
    )
    config = VllmConfig()
    with set_current_vllm_config(config):
        with torch.device("cuda"):
            layer = Attention(HEADS, HEAD_SIZE, SCALE, prefix="layer", attn_backend=FlashAttentionBackend)
        layer.kv_cache = [q.new_zeros(FlashAttentionBackend.get_kv_cache_shape(1, PAGE_SIZE, HEADS, HEAD_SIZE))]
        torch.use_deterministic_algorithms(True, warn_only=True)  # torch.empty now fills its memory with NaN
        with set_forward_context({"layer": metadata}, config):
            return layer(q.flatten(1), k.flatten(1), v.flatten(1)).view_as(q)


def main() -> None:
    if importlib.util.find_spec("vllm.attention") is None or importlib.util.find_spec("vllm.attention.layer") is None:
        print("this vLLM has no attention/layer.py", file=sys.stderr)
        sys.exit(77)

    torch.manual_seed(0)
    q, k, v = torch.randn(3, PADDED, HEADS, HEAD_SIZE).bfloat16()
    real = [tensor[:REAL].float().transpose(0, 1) for tensor in (q, k, v)]
    expected = torch.nn.functional.scaled_dot_product_attention(*real, is_causal=True, scale=SCALE).transpose(0, 1)

    output = attend(q.to("cuda"), k.to("cuda"), v.to("cuda")).cpu().float()
    error = (output[:REAL] - expected).abs().max().item()
    stale = int((~output[REAL:].flatten(1).isfinite()).any(dim=1).sum())

    print(json.dumps({"nan_rows": stale, "max_error": error if math.isfinite(error) else None}))
    assert error < TOLERANCE, f"the real rows are off by {error:.3g}, which is another fault"
    assert stale == 0, f"{stale} of {PADDED - REAL} padded rows hold NaN"


if __name__ == "__main__":
    main()
