"""Reads the files that a report quotes."""

from __future__ import annotations

import os
from pathlib import Path

from pinmatrix.reports.text import printable

_EXCERPT_BYTES = 6_000
_EXCERPT_LINES = 40


def read_end(path: Path, most: int) -> str:
    """Up to ``most`` bytes, or nothing if the file is gone. Results come from other machines: no link is followed."""
    if path.is_symlink() or path.parent.is_symlink() or not path.is_file():
        return ""
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - most))
            return printable(file.read(most).decode(errors="replace"))
    except OSError:
        return ""


def excerpt(log: Path | None) -> str:
    """The end of a log."""
    return "\n".join(read_end(log, _EXCERPT_BYTES).rstrip().split("\n")[-_EXCERPT_LINES:]) if log else ""
