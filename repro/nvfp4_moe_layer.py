# /// pinmatrix
# link = "https://github.com/vllm-project/vllm/pull/23125"
# unconfirmed = true
# archs = ["blackwell"]
# timeout = 1800
# gpu_memory = 4
# packages = ["vllm", "flashinfer-python", "torch"]
# ///
"""An NVFP4 MoE layer on one GPU, set to use FlashInfer's CUTLASS kernel, must apply SiLU to its gate.

vLLM 0.10.1 and 0.10.1.1 exchange the gate and up weights for FlashInfer, then run their own kernel on them.
"""

import json
import math
import os
import sys
import tempfile

import torch
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe import FusedMoE
from vllm.model_executor.layers.quantization.modelopt import ModelOptNvFp4Config

TOKENS, EXPERTS, TOP_K, HIDDEN, INNER = 64, 8, 2, 1024, 512
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)
GLOBAL_SCALE = 1 / 128
TOLERANCE = 0.25  # the kernel rounds its activations to four bits, and the reference does not


def load(layer: torch.nn.Module, name: str, rows: int, columns: int) -> torch.Tensor:
    """Fill one of the layer's weights as a checkpoint would, and return the values that it stands for."""
    codes = torch.randint(16, (EXPERTS, rows, columns), dtype=torch.uint8)
    scales = torch.exp2(torch.randint(-1, 2, (EXPERTS, rows, columns // 16)).float())
    getattr(layer, f"{name}_weight").data.copy_(codes[..., ::2] | (codes[..., 1::2] << 4))
    getattr(layer, f"{name}_weight_scale").data.copy_(scales.to(torch.float8_e4m3fn))
    getattr(layer, f"{name}_weight_scale_2").data.fill_(GLOBAL_SCALE)
    getattr(layer, f"{name}_input_scale").data.fill_(1)
    return torch.tensor(E2M1)[codes.long()] * scales.repeat_interleave(16, dim=-1) * GLOBAL_SCALE


def main() -> None:
    os.environ.update(VLLM_USE_FLASHINFER_MOE_FP4="1", VLLM_FLASHINFER_MOE_BACKEND="throughput")
    torch.manual_seed(0)
    x = torch.tensor(E2M1)[torch.randint(16, (TOKENS, HIDDEN))]
    logits = torch.randn(TOKENS, EXPERTS)

    config = VllmConfig()
    with set_current_vllm_config(config), tempfile.TemporaryDirectory() as folder:
        init_distributed_environment(world_size=1, rank=0, distributed_init_method=f"file://{folder}/s", local_rank=0)
        initialize_model_parallel()
        with torch.device("cuda"):
            quantization = ModelOptNvFp4Config(True, kv_cache_quant_algo=None, exclude_modules=[])
            layer = FusedMoE(EXPERTS, TOP_K, HIDDEN, INNER, torch.bfloat16, quant_config=quantization, prefix="moe")
        if not getattr(layer.quant_method, "allow_flashinfer", False):
            print("this vLLM does not take FlashInfer's NVFP4 MoE here", file=sys.stderr)
            sys.exit(77)
        w13, w2 = load(layer, "w13", 2 * INNER, HIDDEN), load(layer, "w2", HIDDEN, INNER)
        layer.quant_method.process_weights_after_loading(layer)
        with set_forward_context(None, config), torch.no_grad():
            output = layer(x.bfloat16().to("cuda"), logits.to("cuda")).cpu().float()

    top, ids = logits.topk(TOP_K)
    shares = torch.zeros_like(logits).scatter(1, ids, top.softmax(dim=-1))

    def error_with(gate: torch.Tensor, up: torch.Tensor) -> float:
        inner = torch.nn.functional.silu(gate) * up * shares[..., None]
        expected = torch.einsum("ten,ekn->tk", inner, w2)
        return float((output - expected).norm() / expected.norm())

    gate, up = torch.einsum("tk,enk->ten", x, w13).chunk(2, dim=-1)
    figures = {"error": error_with(gate, up), "error_if_exchanged": error_with(up, gate)}
    print(json.dumps({name: error if math.isfinite(error) else None for name, error in figures.items()}))
    assert figures["error"] < TOLERANCE, f"the layer is off by {figures['error']:.1%} (tolerance {TOLERANCE:.0%})"


if __name__ == "__main__":
    main()
