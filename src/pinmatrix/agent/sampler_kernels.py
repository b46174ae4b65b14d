"""Compile vLLM's Triton kernels for top-k and top-p with no GPU: ``python -m THIS_MODULE ARCH VOCABULARY CACHE``.

They are the slowest that a server compiles as it starts. Triton's own key decides whether a server uses these.
"""

import importlib
import os
import sys
from types import SimpleNamespace

ANY_MULTIPROCESSORS = 132  # they size the grid, and the kernels are not specialised on it


def main(arch: str, vocabulary: str, cache: str) -> None:
    # vLLM turns Triton off if it finds no driver, unless the GPUs were hidden on purpose.
    os.environ.update(TRITON_CACHE_DIR=cache, CUDA_VISIBLE_DEVICES="")
    sampler = importlib.import_module("vllm.v1.sample.ops.topk_topp_triton")
    torch, triton = importlib.import_module("torch"), importlib.import_module("triton")
    target = triton.backends.compiler.GPUTarget("cuda", int(arch.removeprefix("sm")), 32)
    no_gpu = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda _device: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(no_gpu)
    logits, top_k, top_p = torch.empty(1, int(vocabulary)), torch.empty(1, dtype=torch.int32), torch.empty(1)
    workspace = sampler.allocate(logits.device, *logits.shape)
    levels, filters = sampler.kernel_args(logits, top_k, top_p, True, True, workspace, ANY_MULTIPROCESSORS)
    sampler._levels_kernel.warmup(**levels, **sampler.LEVELS_OPTS, grid=(1,))
    sampler._filter_kernel.warmup(**filters, **sampler.FILTER_OPTS, grid=(1,))


if __name__ == "__main__":
    main(*sys.argv[1:])
