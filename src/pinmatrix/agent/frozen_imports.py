"""Run ``vllm`` with its imports kept from the garbage collector: ``python frozen_imports.py VLLM ARGUMENTS...``.

vLLM does the same once it is up. Until then each collection walks all that is imported, in a forked engine too.
"""

import contextlib
import gc
import importlib
import runpy
import sys
from pathlib import Path


def main() -> None:
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)  # as if Python had been given the command itself
    gc.disable()
    with contextlib.suppress(Exception):  # the command then fails in the same way
        importlib.import_module("vllm.entrypoints.cli.serve")
    gc.freeze()
    gc.enable()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
