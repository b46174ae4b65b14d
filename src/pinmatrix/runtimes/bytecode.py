"""Reuse the bytecode of other environments. Compiling all of vLLM's packages takes minutes of CPU time."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def link_bytecode(folder: Path, others: Sequence[Path], python: str) -> None:
    """Hard-link the bytecode of each source that uv has linked into another environment too.

    Python checks bytecode against its source's size and time, and replaces a stale file without writing into it.
    """
    if not others:
        return
    tag = f"cpython-{python.replace('.', '')}"
    for source in folder.glob(f"lib/python{python}/site-packages/**/*.py"):
        path = source.relative_to(folder)
        compiled = path.parent / "__pycache__" / f"{path.stem}.{tag}.pyc"
        for other in others:
            with suppress(OSError):  # the other lacks it, or is being removed
                if source.samefile(other / path):
                    (folder / compiled).parent.mkdir(exist_ok=True)
                    (folder / compiled).hardlink_to(other / compiled)
                    break
