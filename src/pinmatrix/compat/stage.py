"""The checks that need no GPU, as observations of cells."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from pinmatrix.compat.compare import Comparer
from pinmatrix.compat.describe import figures, headline
from pinmatrix.compat.environment import Host, breaches
from pinmatrix.compat.indexes import NAMES, cached_python_range, flashinfer_index, index_path, vllm_index
from pinmatrix.compat.model import Comparison
from pinmatrix.compat.verdict import cell_breaks, on_any
from pinmatrix.errors import HostError
from pinmatrix.matrix.model import Cell, Environment
from pinmatrix.store.records import Cause, Observation, State

__all__ = ["Host", "cache_files", "check_api", "check_environment"]

# What a broken rule makes of a cell, by what is to blame.
_OUTCOMES: dict[str, tuple[State, str]] = {
    "packages": ("failed", "import"),
    "arch": ("skipped", "skipped"),
    "host": ("error", "host"),
}


def check_api(cells: Sequence[Cell], environment: Environment | None = None) -> dict[str, Observation]:
    """By cell id; cells with no vLLM are left out. ``environment`` says whether they have NVIDIA's cubins."""
    vllm = functools.cache(vllm_index)
    comparer = functools.cache(lambda release: Comparer(flashinfer_index(release)))
    compared: dict[tuple[str, str], Comparison | HostError] = {}
    observations = {}
    for cell in cells:
        if cell.vllm is None:
            continue
        pair = cell.vllm.release, cell.flashinfer.release
        if pair not in compared:
            try:
                uses = vllm(pair[0])
                compared[pair] = comparer(pair[1]).compare(uses)
            except HostError as error:
                compared[pair] = error
        observations[cell.id] = _observe(cell, compared[pair], environment or Environment())
    return observations


def _observe(cell: Cell, result: Comparison | HostError, environment: Environment) -> Observation:
    if isinstance(result, HostError):
        return Observation("api", "api", "error", "static", Cause("host", str(result)))
    found = figures(result, cell_breaks(result, cell, environment), on_any(result.findings, [cell.arch]))
    cause = Cause("api", headline(found["findings"][0])) if found["findings"] else None
    return Observation("api", "api", "failed" if cause else "ok", "static", cause, figures=found)


def check_environment(cell: Cell, packages: dict[str, str], python: str, host: Host | None = None) -> Observation:
    """A fault of the packages fails the cell, and one of the host is an error. This uses no network."""
    sources = {"vllm": cell.vllm, "flashinfer": cell.flashinfer}
    ranges = {f"{NAMES[name]} {s.release}": cached_python_range(name, s.release) for name, s in sources.items() if s}
    found = breaches(packages, python, ranges, cell.arch, host or Host())
    details = {"breaches": [breach._asdict() for breach in found]} if found else {}
    for blame, (state, kind) in _OUTCOMES.items():
        if first := next((breach for breach in found if breach.blame == blame), None):
            return Observation(
                "environment", "environment", state, "static", Cause(kind, first.message), figures=details
            )
    return Observation("environment", "environment", "ok", "static", figures=details)


def cache_files(cells: Sequence[Cell]) -> list[Path]:
    """The cached indexes that these cells need offline. Any that are missing are made now."""
    pairs = [(cell.vllm.release, cell.flashinfer.release) for cell in cells if cell.vllm]
    files = set()
    for pair in pairs:
        for package, release in zip(NAMES, pair, strict=True):
            files.add(path := index_path(package, release))
            if not path.is_file():
                (vllm_index if package == "vllm" else flashinfer_index)(release)
    return sorted(files)
