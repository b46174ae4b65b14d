# /// pinmatrix
# link = "https://github.com/flashinfer-ai/flashinfer/issues/1645"
# unconfirmed = true
# substitutes = "FlashAttention 3 for TRT-LLM attention, on Hopper only"
# archs = ["hopper", "blackwell"]
# timeout = 900
# gpu_memory = 4
# packages = ["vllm", "flashinfer-python", "torch"]
# ///
"""Attention in gpt-oss's shape, with sinks and a window, must be right in every backend that this GPU has.

TRT-LLM attention lowered its scores before FlashInfer 0.3.0, for a cause that was never found.
`--no-sinks` leaves them out, for FlashInfer 0.2.9, which has none.
"""

import importlib
import importlib.util
import itertools
import json
import math
import sys
from typing import Any

import torch

HEADS, KV_HEADS, HEAD_SIZE, PAGE_SIZE = 64, 8, 64, 16
LENGTHS = (100, 1000, 4097, 32768)  # the requests are prefixes of one sequence
SCALE = 1 / math.sqrt(HEAD_SIZE)
TOLERANCE = 0.02


def ints(values: Any) -> torch.Tensor:
    return torch.tensor(list(values), dtype=torch.int32, device="cuda")


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, left: int, sinks: torch.Tensor | None) -> torch.Tensor:
    """One request. A sink is one more logit, whose value is zero."""
    scores = torch.einsum("qhgd,khd->hgqk", q.float().unflatten(1, (KV_HEADS, -1)), k.float()) * SCALE
    positions = torch.arange(len(k), device=k.device)
    back = positions[-len(q) :, None] - positions
    scores.masked_fill_((back < 0) | (back > (left if left >= 0 else len(k))), -torch.inf)
    total = scores.logsumexp(dim=-1, keepdim=True)
    if sinks is not None:
        total = total.logaddexp(sinks.float().view(KV_HEADS, -1, 1, 1))
    return torch.einsum("hgqk,khd->qhgd", (scores - total).exp(), v.float()).flatten(1, 2)


def attend(backend: str, q: Any, cache: Any, table: Any, left: int, sinks: Any, workspace: Any) -> torch.Tensor:
    new, longest = len(q) // len(LENGTHS), max(LENGTHS)
    starts = ints(range(0, len(q) + 1, new))
    if backend == "trtllm":
        import flashinfer

        given = (q, cache.permute(1, 0, 3, 2, 4).contiguous(), workspace, table, ints(LENGTHS))
        options = {"window_left": left} | ({} if sinks is None else {"sinks": sinks.float()})
        if new == 1:
            return flashinfer.decode.trtllm_batch_decode_with_kv_cache(*given, longest, SCALE, 1.0, **options)
        pages = ints(itertools.accumulate((math.ceil(length / PAGE_SIZE) for length in LENGTHS), initial=0))
        return flashinfer.prefill.trtllm_batch_context_with_kv_cache(
            *given, new, longest, SCALE, 1.0, len(LENGTHS), starts, pages, **options
        )

    out = torch.zeros_like(q)
    shared = {"q": q, "k": cache[0], "v": cache[1], "out": out, "block_table": table, "softmax_scale": SCALE}
    shared |= {"cu_seqlens_q": starts, "max_seqlen_q": new, "seqused_k": ints(LENGTHS), "max_seqlen_k": longest}
    shared |= {"causal": True, "window_size": [left, 0 if left >= 0 else -1], "softcap": 0.0}
    shared |= dict.fromkeys(("q_descale", "k_descale", "v_descale"))
    if backend == "flash_attn":
        from vllm.vllm_flash_attn import flash_attn_varlen_func

        flash_attn_varlen_func(**shared, fa_version=3, s_aux=sinks)
    else:
        home = "vllm.v1.attention.ops" if importlib.util.find_spec("vllm.v1.attention.ops") else "vllm.attention.ops"
        importlib.import_module(f"{home}.triton_unified_attention").unified_attention(**shared, sinks=sinks)
    return out


def main() -> None:
    torch.manual_seed(0)
    k, v = torch.randn(2, max(LENGTHS), KV_HEADS, HEAD_SIZE).bfloat16().to("cuda")
    sinks = None if "--no-sinks" in sys.argv else torch.linspace(0, 12, HEADS).bfloat16().to("cuda")
    order = torch.randperm(max(LENGTHS) // PAGE_SIZE).to("cuda")
    cache = torch.stack([k, v]).unflatten(1, (-1, PAGE_SIZE))[:, order.argsort()].contiguous()
    table = order.int().repeat(len(LENGTHS), 1)
    # Zeroed once, as vLLM does: TRT-LLM's kernels keep counters in it from call to call.
    workspace = torch.zeros(128 * 2**20, dtype=torch.uint8, device="cuda")
    backends = ("triton", "trtllm" if torch.cuda.get_device_capability()[0] == 10 else "flash_attn")

    errors = dict.fromkeys(backends, 0.0)
    for _, left, new in itertools.product(range(2), (127, -1), (32, 1)):
        q = (2 * torch.randn(len(LENGTHS), new, HEADS, HEAD_SIZE)).bfloat16().to("cuda")
        expected = torch.cat([reference(q[i], k[:n], v[:n], left, sinks) for i, n in enumerate(LENGTHS)]).flatten(1)
        for backend in backends:
            output = attend(backend, q.flatten(0, 1), cache, table, left, sinks, workspace).float().flatten(1)
            by_token = ((output - expected).norm(dim=1) / expected.norm(dim=1)).nan_to_num(math.inf, math.inf)
            errors[backend] = max(errors[backend], by_token.max().item())

    print(json.dumps({f"{name}_error": error if math.isfinite(error) else None for name, error in errors.items()}))
    wrong = [f"{name} is off by {error:.1%}" for name, error in errors.items() if error >= TOLERANCE]
    assert not wrong, f"{', '.join(wrong)} (tolerance {TOLERANCE:.0%})"


if __name__ == "__main__":
    main()
