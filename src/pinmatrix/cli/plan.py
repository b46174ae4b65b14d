"""``pinmatrix plan``"""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Sequence
from typing import Any

from pinmatrix.cli.common import add_matrix_argument, load_selection
from pinmatrix.judging.power import too_small
from pinmatrix.matrix.checks import names_of
from pinmatrix.matrix.estimate import disk_gigabytes, gpu_seconds
from pinmatrix.matrix.model import Cell, Checks
from pinmatrix.progress import log

SCHEMA = 1


def configure(parser: argparse.ArgumentParser) -> None:
    add_matrix_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the cells as JSON")


def run(args: argparse.Namespace) -> int:
    plan, cells = load_selection(args)
    compared = {cell.variant.name: cell.variant for cell in cells if cell.baseline}
    warnings = (too_small(check) for variant in compared.values() for check in variant.checks.evals)
    for warning in dict.fromkeys(filter(None, warnings)):
        log.warning("warning: %s", warning)
    if args.json:
        print(json.dumps({"schema": SCHEMA, "cells": [_record(cell) for cell in cells]}, indent=1))
    else:
        print(_table(cells))
        print(_estimate(cells))
        print(
            f"{plan.name}: {_count(len(cells), 'cell')}, {_count(len({cell.pair for cell in cells}), 'version pair')}"
        )
    return 0


def _check_names(checks: Checks) -> list[str]:
    unnamed = {"server": checks.needs_server, "drift": checks.drift, "throughput": checks.throughput}
    return names_of(checks) + [name for name, wanted in unnamed.items() if wanted]


def _record(cell: Cell) -> dict[str, Any]:
    return {
        "id": cell.id,
        "matrix": cell.matrix,
        "vllm": cell.vllm.label if cell.vllm else None,
        "flashinfer": cell.flashinfer.label,
        "arch": cell.arch,
        "variant": cell.variant.name,
        "pinned": cell.pinned,
        "baseline": cell.baseline,
        "model": cell.variant.model,
        "gpus": cell.variant.gpus,
        "checks": _check_names(cell.variant.checks),
        "known": [known.link for known in cell.known],
    }


def _table(cells: Sequence[Cell]) -> str:
    """Plain columns, so that ids can be cut out and thousands of rows print at once."""
    rows = [("CELL", "BASELINE", "NOTES", "CHECKS")]
    for cell in cells:
        notes = ", ".join(note for note, holds in (("pinned", cell.pinned), ("known failure", cell.known)) if holds)
        rows.append(
            (cell.id, cell.baseline or "-", notes or "-", ", ".join(_check_names(cell.variant.checks)) or "api")
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _estimate(cells: Sequence[Cell]) -> str:
    minutes = _count(math.ceil(gpu_seconds(cells) / 60), "GPU minute")
    return (
        f"\nroughly {minutes} with a small model on Hopper, "
        f"and up to {disk_gigabytes(cells):,} GB of packages, before any sharing"
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
