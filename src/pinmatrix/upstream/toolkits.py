"""CUDA base images, what a build can do ahead of time, and the variables that steer compilers and caches."""

from packaging.version import Version

# Toolkit to image. The "devel" images have nvcc, which FlashInfer needs.
BASE_IMAGES = {
    "12.6": "nvidia/cuda:12.6.3-devel-ubuntu24.04",
    "12.8": "nvidia/cuda:12.8.1-devel-ubuntu24.04",
    "12.9": "nvidia/cuda:12.9.1-devel-ubuntu24.04",
    "13.0": "nvidia/cuda:13.0.2-devel-ubuntu24.04",
    "13.2": "nvidia/cuda:13.2.1-devel-ubuntu24.04",
}

# Earlier releases build torch extensions, with other generators and another layout.
PREBUILT_KERNELS_FROM = Version("0.5.0")

# From this vLLM on, what it learns by inspecting a model's class is kept in its cache folder.
MODEL_CLASSES_CACHED_FROM = Version("0.11.0")

# From this vLLM on, the sampler's top-k and top-p are two Triton kernels, of which one is slow to compile.
SLOW_SAMPLER_KERNELS_FROM = Version("0.36.0")

# The packages whose files the compiler reads, or whose build sets its flags.
KERNEL_INPUTS = ("flashinfer-python", "apache-tvm-ffi", "torch")

# By package, a folder of site-packages that no wheel fills. FlashInfer links TRT-LLM's headers into this one.
WRITTEN_AT_RUN_TIME = {"flashinfer-cubin": "flashinfer_cubin/cubins/flashinfer"}

# Head sizes for which FlashInfer's Hopper prefill ("fa3") is chosen.
FA3_HEAD_SIZES = (64, 128, 256)


def arch_variables(arch: str, flashinfer: str) -> dict[str, str]:
    major, minor = int(arch[2:-1]), arch[-1]
    suffix = "a" if major >= 9 else ""
    if arch == "sm120" and Version(flashinfer) >= Version("0.6"):
        suffix = "f"
    name = "FLASHINFER_CUDA_ARCH_LIST" if Version(flashinfer) >= Version("0.3.1") else "TORCH_CUDA_ARCH_LIST"
    return {name: f"{major}.{minor}{suffix}"}


def isolating_variables(caches: str, *, cubin_downloads: bool) -> dict[str, str]:
    """Keep vLLM, FlashInfer and torch to this cache folder and to loopback."""
    variables = {
        "USER": "pinmatrix",  # torch asks for a user name, which a container's passwd lacks
        "FLASHINFER_WORKSPACE_BASE": caches,
        "XDG_CACHE_HOME": caches,
        "TRITON_CACHE_DIR": f"{caches}/triton",
        "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
        "TVM_FFI_CACHE_DIR": f"{caches}/tvm-ffi",
        "CUDA_CACHE_PATH": f"{caches}/cuda",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    if not cubin_downloads:
        # vLLM picks other kernels when NVIDIA's server answers, so the same lock would differ online and offline.
        variables["FLASHINFER_CUBINS_REPOSITORY"] = "none"
    return variables
