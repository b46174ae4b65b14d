"""The release benchmark's matrix, pool and arithmetic. The times here are made up."""

import importlib
import json
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest

from pinmatrix.building.kernels import KernelStore
from pinmatrix.checks.miniature.settings import Miniature
from pinmatrix.checks.sweep.cell.catalog import SWEEPS
from pinmatrix.checks.sweep.kind import SweepCheck
from pinmatrix.core.records import Attempt, Observed
from pinmatrix.locking import lock_path
from pinmatrix.matrix.plan import load_plan

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_the_matrix_is_locked_and_has_a_whole_release(monkeypatch):
    monkeypatch.setenv("PINMATRIX_OFFLINE", "1")
    plan = load_plan(BENCHMARKS / "release_time.toml")
    cells = {cell.variant.name: cell for cell in plan.cells}
    miniatures = cells["miniatures"].variant.checks.of(Miniature)
    assert len(miniatures) >= 60
    assert "qwen3_next" in {miniature.model_type for miniature in miniatures}
    assert [check.sweep for check in cells["sweeps"].variant.checks.of(SweepCheck)] == list(SWEEPS)
    assert cells["flashinfer"].baseline == cells["flash_attn"].id
    for cell in plan.cells:
        for name in (cell.pair, *cell.variant.checks.tools):
            assert lock_path(plan, name).is_file()


@pytest.mark.parametrize(("cores", "memory", "at_once"), [(3, 100, 3), (16, 4, 2), (16, 1, 1)])
def test_the_pool_fills_the_cores_as_far_as_the_memory_allows(module, cores, memory, at_once):
    pool = module("pool")
    together = threading.Barrier(at_once, timeout=30)
    done = pool.run_tasks([pool.Task(str(n), 2, together.wait) for n in range(6)], cores, memory)
    assert (done["most_at_once"], len(done["tasks"])) == (at_once, 6)


def test_a_task_that_does_not_fit_holds_back_no_other(module):
    pool = module("pool")
    tasks = [pool.Task(name, memory, list) for name, memory in (("first", 6), ("large", 6), ("small", 2))]
    assert list(pool.run_tasks(tasks, 4, 8)["tasks"]) == ["first", "small", "large"]


def test_the_gpu_is_held_from_the_first_jobs_start_to_the_last_ones_end(module):
    def job(second, **phases):
        return Attempt("cell", f"2026-01-01T00:00:{second}+00:00", Observed("venv"), (), phases)

    jobs = [job("01.000", build=9), job("10.500", gpu_held=20), job("12.000", gpu_held=5), job("40.000", gpu_held=3)]
    assert module("release_figures").gpu_seconds(jobs) == 32.5


def test_a_module_that_several_calls_load_is_counted_once(module, tmp_path, monkeypatch):
    outcomes = [
        {"state": "compiled", "name": "prefill", "cpu_seconds": 90.0},
        {"state": "compiled", "name": "prefill"},
        {"state": "absent", "message": "it is compiled at run time"},
    ]
    for number, outcome in enumerate(outcomes):
        (tmp_path / f"{number}.json").write_text(json.dumps(outcome))
    monkeypatch.setattr(KernelStore, "of", lambda *_: KernelStore(tmp_path))
    assert module("harness").kernel_cpu_seconds(Mock(work=[Mock(), Mock()])) == {"prefill": 90.0}


def steps(inference=(), **changes):
    conditions = {"gpu": "H100", "cores": 2, "matrix_key": "a", "prebuilt_kernels": [], "seconds": 9}
    cells = {"cell": {"verdicts": {"check": "pass"}, "inference_seconds": dict(enumerate(inference))}}
    step = conditions | {"cells": cells, "miniature_runs": 0, "ahead_cpu_seconds": 0}
    return {"build": {}} | {name: step | changes.get(name, {}) for name in ("cold", "warm", "script")}


@pytest.mark.parametrize(("inference", "floor"), [((2, 2, 2), 3), ((1, 1, 5), 5)])
def test_the_floor_is_spread_over_the_cores_and_holds_the_longest_check(module, inference, floor):
    assert module("release_figures").summary(steps(inference))["inference_floor_seconds"] == floor


def test_neither_an_error_everywhere_nor_a_missing_check_is_an_agreement(module):
    summary = module("release_figures").summary
    errors = {"cells": {"cell": {"verdicts": {"check": "error"}, "inference_seconds": {}}}}
    assert summary(steps())["verdicts_agree"]
    assert not summary(steps(cold=errors, warm=errors, script=errors))["verdicts_agree"]
    assert not summary(steps(script={"cells": {}}))["verdicts_agree"]


@pytest.mark.parametrize("change", [{"gpu": "H200"}, {"cores": 8}, {"matrix_key": "b"}, {"prebuilt_kernels": ["rope"]}])
def test_steps_that_ran_under_other_conditions_are_not_compared(module, change):
    with pytest.raises(SystemExit, match=f"cold and script differ in {next(iter(change))}"):
        module("release_figures").summary(steps(script=change))
