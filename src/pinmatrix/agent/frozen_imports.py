"""Run ``vllm`` with little garbage collection as it starts: ``python frozen_imports.py VLLM ARGUMENTS...``.

Its imports are kept from the collector, as vLLM itself does once it is up. A forked engine inherits all this.
"""

import contextlib
import gc
import importlib
import runpy
import sys
from pathlib import Path

UP = "up"  # a file that the agent makes in the server's folder, once it listens
OBJECTS_BETWEEN_COLLECTIONS = 100_000  # importing and compiling make many objects and little garbage


def collect_less_until(up: Path) -> None:
    usual = gc.get_threshold()

    def restore(_phase: str, _info: object) -> None:
        if up.exists():
            gc.set_threshold(*usual)
            gc.callbacks.remove(restore)

    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    gc.callbacks.append(restore)


def main() -> None:
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)  # as if Python had been given the command itself
    gc.disable()
    with contextlib.suppress(Exception):  # the command then fails in the same way
        importlib.import_module("vllm.entrypoints.cli.serve")
    gc.freeze()
    collect_less_until(Path(UP).absolute())
    gc.enable()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
