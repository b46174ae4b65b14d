"""Time ``pinmatrix check`` on one new pair and on the whole grid, cold and cached. Prints JSON. Needs the index."""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEMORY_LIMIT_MB = 1000


def measure(arguments: list[str], cache: Path, limit: float) -> dict[str, object]:
    command = [sys.executable, "-m", "pinmatrix", "check", *arguments]
    start = time.monotonic()
    process = subprocess.Popen(command, env=os.environ | {"PINMATRIX_CACHE": str(cache)}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.monotonic() - start, os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"pinmatrix check {' '.join(arguments)} ended with {process.returncode}")
    megabytes = usage.ru_maxrss * 1024 // 10**6
    return {
        "command": " ".join(["pinmatrix", *command[3:]]),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": megabytes,
        "load_average": round(os.getloadavg()[0], 1),
        "limit_seconds": limit,
        "within_limits": seconds < limit and megabytes < MEMORY_LIMIT_MB,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder in which to leave the grid's cache")
    keep = parser.parse_args().keep
    if keep and keep.exists():
        parser.error(f"{keep} exists, so the grid would not be cold")
    with tempfile.TemporaryDirectory() as folder:
        grid = keep or Path(folder, "grid")
        runs = {
            "cold_grid": measure(["--grid"], grid, 900),
            "cached_grid": measure(["--grid"], grid, 10),
            "new_pair": measure(["--vllm", "0.26.0", "--flashinfer", "0.6.6"], Path(folder, "pair"), 20),
            "newest_pair": measure(["--vllm", "latest", "--flashinfer", "latest"], Path(folder, "newest"), 20),
        }
    print(json.dumps({"schema": 1, "cores": os.cpu_count(), "python": platform.python_version(), **runs}, indent=1))


if __name__ == "__main__":
    main()
