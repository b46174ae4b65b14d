"""The packages whose versions move with FlashInfer's, and other facts that shape a lock."""

VLLM = "vllm"
FLASHINFER = "flashinfer-python"

# FlashInfer refuses to import beside a cubin package of another version.
CUBIN = "flashinfer-cubin"

# vLLM limits these for FlashInfer's sake, so its limits give way to an off-pin FlashInfer's. Never torch or NumPy.
COMPANIONS = ("apache-tvm-ffi", "cuda-python", "cuda-tile", "nccl4py", "nvidia-cudnn-frontend", "nvidia-cutlass-dsl")

# These pin a companion exactly, and so change with it.
FOLLOWERS = ("quack-kernels",)

# What a cell with no vLLM needs beside FlashInfer, to compile a kernel and call it.
KERNEL_TOOLS = ("ninja", "torch")

# Building these from source takes hours and would not test the release.
WHEELS_ONLY = (VLLM, "torch", "torchaudio", "torchvision", "triton", "xformers")

# cuda-python demands the cuda-bindings and cuda-core of its own day, so a date must bind all of them or none.
LOCKSTEP = {"cuda-bindings": ("cuda-python", "cuda-core")}
