"""``python gpu.py``: print the first visible GPU as JSON. It asks the driver's libraries and makes no context."""

from __future__ import annotations

import ctypes
import json
import re
from pathlib import Path

CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76


def first_gpu() -> dict[str, str]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"problem": "libcuda.so.1 cannot be loaded"}
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDeviceGetName(name, len(name), device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, device)
    )
    if status:
        return {"problem": f"the driver answers with CUDA error {status}"}
    return {"gpu": name.value.decode(), "arch": f"sm{major.value}{minor.value}"}


def driver_version() -> str | None:
    version = ctypes.create_string_buffer(96)
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if not (nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version))):
            return version.value.decode()
    except (OSError, AttributeError):
        pass
    for file, pattern in (
        ("/proc/driver/nvidia/version", r"NVRM .*?\s(\d+\.[\d.]+)\s"),
        ("/proc/self/maps", r"libcuda\.so\.(\d+\.[\d.]+)"),
    ):
        try:
            if found := re.search(pattern, Path(file).read_text(errors="replace")):
                return found[1]
        except OSError:
            continue
    return None


if __name__ == "__main__":
    print(json.dumps({**first_gpu(), "driver": driver_version()}))
