# /// pinmatrix
# link = "https://github.com/vllm-project/vllm/pull/30585"
# substitutes = "torch for the LoRA kernels, at the hook that they use"
# archs = ["hopper", "blackwell"]
# timeout = 600
# gpu_memory = 2
# packages = ["vllm", "torch"]
# ///
"""A LoRA delta that is added before an MXFP4 MoE's activation must reach its own token's rows.

In vLLM 0.12.0 and 0.13.0 the Triton experts have those rows sorted by expert, and LoRA takes them as sorted by token.
"""

import importlib
import importlib.util
import inspect
import json
import math
import sys
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import config
from vllm.model_executor.layers.quantization.utils.mxfp4_utils import _swizzle_mxfp4

TOKENS, EXPERTS, TOP_K, SIZE, RANK = 32, 32, 4, 512, 32
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)
TOLERANCE = 0.05


def mxfp4(rows: int) -> tuple[torch.Tensor, Any, Any]:
    """Random weights: their values, and the tensor and settings that vLLM makes of a checkpoint's bytes."""
    codes = torch.randint(16, (EXPERTS, rows, SIZE), dtype=torch.uint8)
    exponents = torch.randint(120, 123, (EXPERTS, rows, SIZE // 32), dtype=torch.uint8)
    values = torch.tensor(E2M1)[codes.long()] * torch.exp2(exponents.float() - 127).repeat_interleave(32, dim=-1)
    packed = codes[..., ::2] | (codes[..., 1::2] << 4)
    weight, flex, scale = _swizzle_mxfp4(packed.to("cuda"), exponents.to("cuda"), num_warps=8)
    kernels = importlib.import_module("triton_kernels.matmul_ogs")  # vLLM has put its own copy under this name
    return values, weight, kernels.PrecisionConfig(weight_scale=scale, flex_ctx=kernels.FlexCtx(rhs_data=flex))


def main() -> None:
    home = "vllm.model_executor.layers.fused_moe.gpt_oss_triton_kernels_moe"
    module = importlib.import_module(home) if importlib.util.find_spec(home) else None
    unfused = getattr(module, "UnfusedOAITritonExperts", None)
    if unfused is None or list(inspect.signature(unfused).parameters) != ["quant_config"]:
        print("this vLLM lacks the UnfusedOAITritonExperts of 0.12 to 0.14", file=sys.stderr)
        sys.exit(77)

    torch.manual_seed(0)
    (w1, w1_gpu, w1_settings), (w2, w2_gpu, w2_settings) = mxfp4(2 * SIZE), mxfp4(SIZE)
    b1, b2 = torch.randn(EXPERTS, 2 * SIZE) / 4, torch.randn(EXPERTS, SIZE) / 4
    x = torch.randn(TOKENS, SIZE).bfloat16()
    logits, ids = torch.randn(TOKENS, EXPERTS).topk(TOP_K)
    gates = logits.softmax(dim=-1).bfloat16()
    a, b = torch.randn(EXPERTS, RANK, SIZE) / SIZE**0.5, torch.randn(EXPERTS, 2 * SIZE, RANK) / RANK**0.5
    lora = torch.einsum("tenr,ter->ten", b[ids], torch.einsum("terk,tk->ter", a[ids], x.float()))

    experts = unfused(config.mxfp4_w4a16_moe_quant_config(w1_settings, w2_settings, b1.to("cuda"), b2.to("cuda")))
    activation = experts.activation

    def error_with(delta: torch.Tensor) -> float:
        hidden = torch.einsum("tenk,tk->ten", w1[ids], x.float()) + b1[ids] + delta
        gate, up = hidden[..., ::2].clamp(max=7), hidden[..., 1::2].clamp(-7, 7)
        down = torch.einsum("tekn,ten->tek", w2[ids], gate * torch.sigmoid(1.702 * gate) * (up + 1)) + b2[ids]
        expected = (down * gates.float()[..., None]).sum(dim=1)

        def hooked(name: str, output: torch.Tensor, rows: torch.Tensor) -> None:
            rows.view(TOKENS, TOP_K, -1).add_(delta.to("cuda"))  # the view that vllm/lora/layers/fused_moe.py takes
            activation(name, output, rows)

        experts.activation = hooked
        output = torch.zeros(TOKENS, SIZE, dtype=torch.bfloat16, device="cuda")
        experts.apply(
            output=output,
            hidden_states=x.to("cuda"),
            w1=w1_gpu,
            w2=w2_gpu,
            topk_weights=gates.to("cuda"),
            topk_ids=ids.to("cuda"),
            activation="swigluoai",
            global_num_experts=EXPERTS,
            expert_map=None,
            a1q_scale=None,
            a2_scale=None,
            workspace13=output.new_zeros(TOKENS * TOP_K, SIZE),
            workspace2=output.new_zeros(TOKENS * TOP_K, 2 * SIZE),
            expert_tokens_meta=None,
            apply_router_weight_on_input=False,
        )
        return float((output.cpu().float() - expected).norm() / expected.norm())

    plain, adapted = error_with(torch.zeros_like(lora)), error_with(lora)

    figures = {"error_without_lora": plain, "error_with_lora": adapted}
    print(json.dumps({name: error if math.isfinite(error) else None for name, error in figures.items()}))
    assert plain < TOLERANCE, f"even without LoRA the layer is off by {plain:.1%}, which is another fault"
    assert adapted < TOLERANCE, f"with LoRA the layer is off by {adapted:.1%} (tolerance {TOLERANCE:.0%})"


if __name__ == "__main__":
    main()
