"""A rough cost of running some cells, from one measurement with a 360M model on Hopper and prebuilt kernels."""

from collections.abc import Callable, Sequence

from pinmatrix.core.cells import Cell
from pinmatrix.core.checks import Check
from pinmatrix.core.files import key_of

_START_SECONDS = 80  # of a server, or of engines that start side by side
_GIGABYTES_A_PAIR = 9


def small_model_seconds(cell: Cell, check: Check | None) -> float:
    """None stands for the start of the cell's server. The first of its engines bears the start of them all."""
    if check is None:
        return _START_SECONDS
    needs = check.needs
    if needs.engine_memory and check == next(each for each in cell.variant.checks if each.needs.engine_memory):
        return _START_SECONDS + needs.seconds
    return needs.seconds


def gpu_seconds(cells: Sequence[Cell], seconds: Callable[[Cell, Check | None], float] = small_model_seconds) -> float:
    serving = 0.0
    alone: dict[tuple[str, str, str], float] = {}  # a check that needs no vLLM runs once for each FlashInfer
    for cell in cells:
        if cell.variant.checks.needs_server:
            serving += cell.variant.gpus * seconds(cell, None)
        for check in cell.variant.checks:
            if check.needs.server:
                serving += cell.variant.gpus * seconds(cell, check)
            else:
                runs_in = cell.id if check.needs.vllm else cell.flashinfer.release
                alone[key_of(check), cell.arch, runs_in] = seconds(cell, check)
    return serving + sum(alone.values())


def disk_gigabytes(cells: Sequence[Cell]) -> int:
    return len({cell.pair for cell in cells}) * _GIGABYTES_A_PAIR
