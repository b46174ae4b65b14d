"""The operations and their run, on the CPU, against a stand-in for FlashInfer."""

import importlib
import json
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from functools import reduce
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")

from support import stand_in_flashinfer as stand_in  # noqa: E402
from support.agent_cell import AgentCell, outcome  # noqa: E402

from pinmatrix.checks.sweep.cell import worker  # noqa: E402
from pinmatrix.checks.sweep.cell.cases import draw  # noqa: E402
from pinmatrix.checks.sweep.cell.catalog import SWEEPS  # noqa: E402
from pinmatrix.checks.sweep.cell.hangs import Gpu  # noqa: E402
from pinmatrix.checks.sweep.cell.one_sweep import Run  # noqa: E402
from pinmatrix.checks.sweep.cell.ops import common  # noqa: E402
from pinmatrix.checks.sweep.cell.run import Queue  # noqa: E402
from pinmatrix.checks.sweep.script import standalone  # noqa: E402
from pinmatrix.jobs.folders import copy_cell_code  # noqa: E402

LARGEST = {"kv_len": 65, "q_len": 33, "batch": 5, "first_element": 0, "prefix": 17, "vocab": 2048, "rows": 133}
LARGEST |= {"tokens": 7, "heads": 8, "group": 16, "width": 2880, "last_position": 100, "page_size": 32}
LARGEST |= {"experts": 4, "inner": 128}


@pytest.fixture(autouse=True)
def flashinfer(monkeypatch):
    module = ModuleType("flashinfer")
    vars(module).update(stand_in.contents())
    monkeypatch.setitem(sys.modules, "flashinfer", module)
    monkeypatch.setattr(common, "DEVICE", "cpu")
    for name in {sweep.module for sweep in SWEEPS.values()}:
        monkeypatch.setattr(operation(name), "flashinfer", module)
        monkeypatch.setattr(operation(name), "workspace", lambda: None, raising=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    yield module
    torch.set_num_threads(threads)


def operation(module):
    return importlib.import_module(f"{worker.OPS}.{module}")


def small(name, cases=20, **changes):
    """The sweep without its large cases and CUDA graphs."""
    fields = {}
    for field, values in (operation(SWEEPS[name].module).FIELDS | SWEEPS[name].fields).items():
        fields[field] = tuple(v for v in values if v != "graph" and (field not in LARGEST or v <= LARGEST[field]))
    return replace(SWEEPS[name], cases=cases, fields=fields | changes)


def run_here(name, cases, **changes):
    sweep = small(name, **changes)
    for case in draw(name, sweep.fields, cases, lambda case: False):
        common.run_case(operation(sweep.module).check, SimpleNamespace(**case))


def run_in_worker(name, sweep):
    forked = worker.Worker("fork")  # which has the planted faults
    try:
        return Run(name, sweep, forked, threading.Event()).run()
    finally:
        forked.stop()


def plant(monkeypatch, flashinfer, path, fault):
    """Replace a helper of the stand-in, or a dotted name in ``flashinfer``. ``fault`` gets the right one first."""
    *parents, name = path.split(".")
    owner = reduce(getattr, filter(None, parents), flashinfer) if parents else stand_in
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: fault(right, *args, **options))


@pytest.mark.parametrize("name", SWEEPS)
def test_a_right_kernel_passes(name):
    run_here(name, 14)


def wider_window(right, q, k, v, scale, causal, window=-1, mask=None):
    return right(q, k, v, scale, causal, window + (window >= 0), mask)


def scale_off(right, q, k, v, scale, *rest):
    return right(q, k, v, scale * 1.03, *rest)


def finite_floor(right, *args):
    output, lse = right(*args)
    return output, lse.clamp(min=-5e4)


def reads_whole_pages(right, cache, table, request):
    return right(cache, (*table[:2], torch.full_like(table[2], cache.shape[1])), request)


def writes_past_the_end(right, x, out):
    right(x, out)
    out.as_strided((out.numel() + 1,), (1,))[-1] = 0


def in_half_precision(right, x, temperature):
    return right(x, temperature).half().float()


def first_seed_only(right, probs, seed=None, **rest):
    return right(probs, seed=int(seed[0]) if isinstance(seed, torch.Tensor) else seed, **rest)


PLANTED = [
    ("prefill:fa2", "attend", finite_floor),
    ("prefill:fa2_window", "attend", wider_window),
    ("prefill:fa2_fp8", "attend", lambda right, q, k, v, *rest: right(q, k, v.to(torch.float8_e5m2), *rest)),
    ("prefill:fa2_fp8", "dequantize", lambda right, k, v, k_scale, v_scale: right(k, v, 1.0, v_scale)),
    ("prefill:fa3", "attend", scale_off),
    ("decode:tensor_cores", "attend", lambda right, q, k, v, scale, causal, *rest: right(q, k, v, scale, False, *rest)),
    ("decode:tensor_cores_window", "attend", wider_window),
    ("decode:cuda_cores", "tokens_of", reads_whole_pages),
    ("decode:cuda_cores_fp8", "attend", scale_off),
    ("decode:cuda_cores_fp8", "dequantize", lambda right, k, v, k_scale, v_scale: right(k, v, k_scale, 1.0)),
    ("mla:fa2", "tokens_of", reads_whole_pages),
    ("mla:fa3", "attend", scale_off),
    ("cascade", "merge_state", lambda right, a, s_a, b, s_b: right(a, s_a / math.log(2), b, s_b / math.log(2))),
    ("cudnn", "attend", scale_off),
    ("merge", ".merge_states", lambda right, v, s: right(v, s.clamp(min=-5e4))),
    ("append", "append_mla", lambda right, k, v, rows, at, *rest: right(k, v, rows, at.clamp(max=15), *rest)),
    ("rope", "rotate", lambda right, x, turns, interleaved: right(x, turns, False)),
    ("norm", "norm.rmsnorm", lambda right, x, weight, eps, out: right(x, weight, 0.0, out)),
    ("norm_quant", "add_rmsnorm", lambda right, x, r, w, eps, out: right(x, r, w.clamp(-448, 448), eps, out)),
    ("activation", "activation.gelu_and_mul", lambda right, x, out: right(x[:-1], out[:-1])),
    ("activation", "activation.silu_and_mul", writes_past_the_end),
    ("softmax", "sampling.softmax", in_half_precision),
    ("topk", ".top_k", lambda right, x, k, sorted: right(x.half().to(x.dtype), k, sorted)),
    ("topk_filter", "keep_top_k", lambda right, x, k, dropped: right(x, stand_in.column(k)[0], dropped)),
    ("topp_filter", "keep_top_p", lambda right, x, p: right(x, p * 0.99)),
    ("sampling:one_filter", "sample", lambda right, probs, **seeding: right(probs**1.5, **seeding)),
    ("sampling:one_filter", "sample", lambda right, probs, **seeding: right(probs, **(seeding or {"seed": 0}))),
    ("sampling:one_filter", "sample", first_seed_only),
    ("sampling:top_k_top_p", "keep_top_k", lambda right, x, k, dropped: right(x, k + 1, dropped)),
    ("trtllm:prefill", "attend", wider_window),
    ("trtllm:decode", "trtllm_attend", lambda right, *args, sinks, **options: right(*args, sinks=None, **options)),
    ("moe:nvfp4", "fp4_product", lambda right, *args: right(*args) * 1.05),
    ("moe:nvfp4", "scale_offsets", lambda right, rows, blocks: torch.arange(rows * blocks).view(rows, blocks)),
    ("activation_quant", "to_fp4", lambda right, x, scale: right(x, scale * 0.97)),
]


def test_every_sweep_has_a_planted_fault():
    assert {name for name, _, _ in PLANTED} == set(SWEEPS)


@pytest.mark.parametrize(("name", "path", "fault"), PLANTED, ids=[f"{n}-{i}" for i, (n, _, _) in enumerate(PLANTED)])
def test_a_planted_fault_is_caught(name, path, fault, flashinfer, monkeypatch):
    plant(monkeypatch, flashinfer, path, fault)
    with pytest.raises(common.Wrong):
        run_here(name, 100)


def test_an_output_that_a_kernel_allocates_starts_as_nan():
    with common.launch():
        assert torch.empty(5).isnan().all()
    assert not torch.are_deterministic_algorithms_enabled()


class FailedLaunch(torch.overrides.TorchFunctionMode):
    """As in CUDA, the first kernel after a failed launch reports that launch's error."""

    pending = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if self.pending:
            self.pending = False
            raise RuntimeError("CUDA error: invalid argument")
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("error", [RuntimeError("kernel launch failed"), KeyError(torch.float8_e5m2)])
def test_a_refusal_leaves_no_error_for_the_next_case(error):
    with FailedLaunch() as cuda:
        with pytest.raises(common.Refused), common.launch():
            cuda.pending = True
            raise error
        run_here("merge", 1)


def test_a_merge_in_two_rounds_passes_with_shifted_states(flashinfer, monkeypatch):
    def two_rounds(right, v, s):
        return stand_in.merge_state(*right(v[:, ::2], s[:, ::2]), *right(v[:, 1::2], s[:, 1::2]))

    plant(monkeypatch, flashinfer, ".merge_states", two_rounds)
    run_here("merge", 5, function=("merge_states",), dtype=("float16",), states=(65,), shift=(100_000,), spread=(1.0,))


def test_without_cubins_trtllm_is_refused_after_one_try(flashinfer):
    tries = []

    def load():
        tries.append(1)
        raise AssertionError("Failed to get checksums.txt")

    flashinfer.decode.get_trtllm_gen_fmha_module = load
    operation("trtllm").loading_error.cache_clear()
    for name in ("trtllm:prefill", "trtllm:decode"):
        with pytest.raises(common.Refused, match="needs NVIDIA's cubins"):
            run_here(name, 1)
    operation("trtllm").loading_error.cache_clear()
    assert len(tries) == 1


def test_a_crash_starts_spare_processes_which_end_with_the_worker(flashinfer, monkeypatch):
    plant(monkeypatch, flashinfer, "activation.silu_and_mul", lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
    case = {name: values[0] for name, values in operation("activation").FIELDS.items()} | {"seed": 0}
    before, forked = set(multiprocessing.active_children()), worker.Worker("fork")
    try:
        assert forked.run("activation", case).outcome == "crash"
        spares = set(multiprocessing.active_children()) - before
        assert len(spares) == worker.SPARES
        assert forked.run("activation", case | {"function": "gelu"}).outcome == "pass"
        assert set(multiprocessing.active_children()) - before == spares
    finally:
        forked.stop()
    assert set(multiprocessing.active_children()) == before


def test_failures_are_grouped_and_shrunk_and_a_crash_costs_one_case(flashinfer, monkeypatch):
    def faulty(right, x, out):
        if x.shape[1] == 2 * 768:
            os.kill(os.getpid(), signal.SIGKILL)
        if x.shape[1] == 2 * 24:
            raise ValueError("too narrow")
        right(x, out)
        if len(x) > 1 and x.dtype == torch.float16:
            out[1] = 0

    plant(monkeypatch, flashinfer, "activation.silu_and_mul", faulty)
    sweep = small("activation", 60, function=("silu",), size=(1.0, 8.0))
    report = run_in_worker("activation", sweep)
    groups = {group["outcome"]: group for group in report["groups"]}
    assert len(report["groups"]) == 2
    assert groups["wrong"]["trigger"] == {"dtype": "float16", "tokens": 2}
    assert groups["crash"]["trigger"] == {"width": 768}
    widths = [case["width"] for case in draw("activation", sweep.fields, 60, lambda case: False)]
    assert [widths[seed] for seed in groups["crash"]["seeds"]] == [768] * 3
    counts = report["counts"]
    assert sum(counts.values()) == 60 and counts["pass"] > 0
    assert (counts["crash"], counts["not_launched"]) == (3, widths.count(768) - 3)
    assert report["refused"] == {"ValueError: too narrow": widths.count(24)}


def test_a_known_fault_does_not_hide_a_new_one(flashinfer, monkeypatch):
    def faulty(right, q, k, v, scale, causal, *rest):
        known, new = not causal and len(q) > 1, k.shape[1] == 3
        return right(q, k, v + (known or new), scale, causal, *rest)

    plant(monkeypatch, flashinfer, "attend", faulty)
    sweep = small("prefill:fa2_window", 30, split_kv=(True,), empty=("none",), kv_len=(64,), batch=(1,))
    groups = {group["known"]: group["trigger"] for group in run_in_worker("prefill:fa2_window", sweep)["groups"]}
    assert groups == {None: {"kv_heads": 3}, "window_split_kv": {"mask": "none", "q_len": 2}}


def test_a_case_that_can_hang_is_never_launched(flashinfer, monkeypatch):
    flashinfer.__version__ = "0.6.13"
    plant(monkeypatch, flashinfer, "sampling.top_p_renorm_probs", lambda *args: os._exit(1))
    assert run_in_worker("topp_filter", small("topp_filter"))["counts"] == {"not_launched": 20}


def test_nothing_is_launched_after_a_hang(flashinfer, monkeypatch):
    plant(monkeypatch, flashinfer, "sampling.softmax", lambda *args: time.sleep(60))
    run = Run("softmax", small("softmax"), worker.Worker("fork"), threading.Event())
    monkeypatch.setattr(worker, "CASE_TIMEOUT", 0.1)
    assert run.run()["counts"] == {"hang": 1, "not_launched": 19}


def left_in(folder):
    """What each sweep left: its report less its time, or its error."""
    reports = {file.stem: json.loads(file.read_text()) | {"seconds": 0} for file in folder.glob("*.json")}
    return reports | {file.stem: file.read_text() for file in folder.glob("*.error")}


def test_sweeps_give_the_same_reports_together_as_in_turn(tmp_path, flashinfer, monkeypatch):
    plant(monkeypatch, flashinfer, "sampling.softmax", in_half_precision)
    names = ["softmax", "norm", "merge", "topk"]
    for name in names:
        monkeypatch.setitem(SWEEPS, name, small(name, 8))
    for at_once in (1, 3):
        (tmp_path / str(at_once)).mkdir()
        Queue(names, tmp_path / str(at_once)).run([(worker.Worker("fork"), 4) for _ in range(at_once)])
    in_turn = left_in(tmp_path / "1")
    assert in_turn["softmax"]["groups"] and in_turn["norm"]["counts"] == {"pass": 8}
    assert left_in(tmp_path / "3") == in_turn


def test_a_worker_takes_no_sweep_that_needs_more_memory_than_it_has(tmp_path):
    passing = SimpleNamespace(gpu=Gpu(132, 2**30), run=lambda *_: worker.Result("pass"), stop=lambda: None)
    Queue(["append", "norm"], tmp_path).run([(passing, 4)])
    assert list(left_in(tmp_path)) == ["norm"]


def test_a_sweep_that_cannot_start_gets_its_own_error(tmp_path, monkeypatch):
    monkeypatch.setitem(SWEEPS, "merge", replace(SWEEPS["merge"], module="absent"))
    passing = SimpleNamespace(gpu=Gpu(132, 2**30), run=lambda *_: worker.Result("pass"), stop=lambda: None)
    Queue(["merge", "norm"], tmp_path).run([(passing, 4)])
    left = left_in(tmp_path)
    assert "ModuleNotFoundError" in left["merge"] and left["norm"]["counts"] == {"pass": 400}


def run_with_hangs(folder, hanging):
    """Start softmax and topk at the same moment, with norm waiting. A case that does not hang outlasts the hang."""
    queue, both = Queue(["softmax", "topk", "norm"], folder), threading.Barrier(2, timeout=60)

    def run(module, case):
        both.wait()
        if module in hanging:
            return worker.Result("hang", "no result")
        queue.any_hang.wait(60)
        return worker.Result("pass")

    queue.run([(SimpleNamespace(gpu=Gpu(132, 2**30), run=run, stop=lambda: None), 4)] * 2)
    return left_in(folder)


def test_a_sweep_that_a_hang_cuts_short_gives_no_report(tmp_path):
    left = run_with_hangs(tmp_path, ["softmax"])
    assert left["softmax"]["counts"] == {"hang": 1, "not_launched": 499}
    assert left["topk"] == left["norm"] == "softmax hung; check the GPU, and leave that sweep out"


def test_sweeps_that_hang_together_blame_no_case(tmp_path):
    message = "softmax and topk hung; check the GPU, and run each in a variant of its own"
    assert run_with_hangs(tmp_path, ["softmax", "topk"]) == dict.fromkeys(["softmax", "topk", "norm"], message)


@pytest.mark.parametrize(("name", "path", "fault"), {each[0]: each for each in PLANTED}.values())
def test_a_standalone_script_shows_the_fault_and_passes_without_it(name, path, fault, flashinfer, monkeypatch):
    sweep = small(name)
    with monkeypatch.context() as patch:
        plant(patch, flashinfer, path, fault)
        for case in draw(name, sweep.fields, 100, lambda case: False):
            try:
                common.run_case(operation(sweep.module).check, SimpleNamespace(**case))
            except common.Wrong:
                break
        script = standalone(sweep, case, "A planted fault.", None).replace('DEVICE = "cuda"', 'DEVICE = "cpu"')
        script = script.replace("256 * 2**20", "1")
        with pytest.raises(AssertionError):
            exec(script, {"__name__": "__main__"})
    exec(script, {"__name__": "__main__"})


@pytest.mark.parametrize("gpu_memory", [4, 8], ids=["in turn", "together"])
def test_a_job_runs_its_sweeps_and_one_that_breaks_costs_no_other(tmp_path, gpu_memory):
    site = tmp_path / "scratch/checks/sweeps"  # where the sweeps start
    site.mkdir(parents=True)
    (site / "flashinfer.py").write_text(
        Path(stand_in.__file__).read_text()
        + "\nfrom pinmatrix.checks.sweep.cell import catalog\nfrom pinmatrix.checks.sweep.cell.ops import common\n"
        "from dataclasses import replace\n"
        "common.DEVICE = 'cpu'\n"
        "assert __import__('os').environ['OMP_NUM_THREADS'] == '1'\n"
        "for name, sweep in catalog.SWEEPS.items():\n"
        "    catalog.SWEEPS[name] = replace(sweep, cases=5, fields={'vocab': (7, 111), 'tokens': (2,)})\n"
        "globals().update(contents())\n"
        "def top_k(*args, **options): raise RuntimeError('Could not find nvcc')\n"
        "sampling.softmax = lambda x, temperature: x\n"
    )
    copy_cell_code(tmp_path)
    names = ("softmax", "topk", "activation")
    sweeps = [{"name": f"sweep:{n}", "sweep": n, "gpu_memory": gpu_memory, "needs_server": False} for n in names]
    cell = AgentCell(tmp_path, tmp_path)
    seen = cell.run(python=sys.executable, sweeps=sweeps)
    assert json.loads((cell.out / seen["sweep:softmax"]["data"]).read_text())["counts"] == {"wrong": 5}
    assert outcome(seen["sweep:topk"]) == ("error", "host")
    assert seen["sweep:activation"]["figures"]["counts"] == {"pass": 5}
