"""The parts of a sweep that need no torch: the matrix key, shrinking, the hang rules, judging and scripts."""

import ast
import json
import os
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.matrix_files import cells_of, refusal
from support.stored import make_cell, run, seen, stored

from pinmatrix.agent.versions import release_of
from pinmatrix.bisecting.matrices import _check_lines
from pinmatrix.building.kernels import wanted_modules
from pinmatrix.checks.registry import KINDS
from pinmatrix.checks.repro.scripts import read_header
from pinmatrix.checks.sweep.cell.cases import draw, shrink, trigger_of
from pinmatrix.checks.sweep.cell.catalog import REVISIONS, SWEEPS
from pinmatrix.checks.sweep.cell.hangs import Gpu, hang_reason
from pinmatrix.checks.sweep.cell.known import known_faults
from pinmatrix.checks.sweep.cell.runner import split_memory
from pinmatrix.checks.sweep.cell.vllm_calls import vllm_calls
from pinmatrix.checks.sweep.kind import SweepCheck
from pinmatrix.core.cells import Known
from pinmatrix.core.checks import Checks
from pinmatrix.executors.leases import Need, gpu_need
from pinmatrix.judging.verdicts import judge

MATRIX = 'schema = 1\n[axes]\nflashinfer = ["0.6.14"]\narch = ["hopper", "blackwell"]\n[checks]\n'
H100 = Gpu(multiprocessors=132, shared_memory=232448)


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ("true", list(SWEEPS)),
        ('"softmax"', ["softmax"]),
        ('["mla", "mla:fa2", "sweep:topk"]', ["mla:fa2", "mla:fa3", "topk"]),
    ],
)
def test_a_matrix_names_operations_or_single_sweeps(tmp_path, value, names):
    cell = cells_of(tmp_path, f"{MATRIX}sweeps = {value}")["fi0.6.14-sm90-default"]
    assert cell.variant.checks.names == [f"sweep:{name}" for name in names]


def test_an_unknown_sweep_is_refused(tmp_path):
    assert 'no sweep is called "sofmax"; did you mean "softmax"?' in refusal(tmp_path, f'{MATRIX}sweeps = ["sofmax"]')


def test_a_revised_sweep_gets_a_new_key_and_no_other_does(tmp_path, monkeypatch):
    cell = cells_of(tmp_path, f'{MATRIX}sweeps = ["softmax", "rope"]')["fi0.6.14-sm90-default"]

    def keys():
        return [KINDS["sweep"].key_parts(check, SimpleNamespace(cell=cell)) for check in cell.variant.checks]

    before = keys()
    monkeypatch.setitem(REVISIONS, "softmax", 2)
    assert [new != old for new, old in zip(keys(), before, strict=True)] == [True, False]


def test_each_module_is_compiled_once_and_only_for_its_arch(tmp_path):
    hopper, blackwell = cells_of(tmp_path, f'{MATRIX}sweeps = ["mla", "softmax", "topk_filter"]').values()
    assert [module.args[:1] for module in wanted_modules(hopper, None)] == [("fa2",), ("fa3",), ()]
    assert [module.args[:1] for module in wanted_modules(blackwell, None)] == [("fa2",), ()]


def test_a_cell_asks_for_memory_for_each_sweep_that_a_core_can_run(tmp_path, monkeypatch):
    hopper, blackwell = cells_of(tmp_path, f'{MATRIX}sweeps = ["mla", "softmax"]').values()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    assert gpu_need(hopper, hopper.variant.checks) == Need(1, 14, spare=32)
    assert gpu_need(blackwell, blackwell.variant.checks) == Need(1, 14, spare=18)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    assert gpu_need(hopper, hopper.variant.checks) == Need(1, 14, spare=14)


@pytest.mark.parametrize(
    ("memory", "workers"), [(0, [14]), (14, [14]), (23, [14, 4, 4]), (40, [14, 4, 14, 4, 4]), (200, [14, 4] * 3)]
)
def test_a_jobs_memory_is_split_between_large_and_small_sweeps(memory, workers):
    assert split_memory([4, 14, 14, 4, 4, 14], memory) == workers


def test_a_bisect_needs_no_matrix_for_a_sweep(tmp_path):
    lines = _check_lines("sweep:prefill:fa2", {"flashinfer"})
    assert cells_of(tmp_path, MATRIX + lines[1])["fi0.6.14-sm90-default"].variant.checks.names == ["sweep:prefill:fa2"]


FIELDS = {name: (0, 0, 1, 2, 3, 4) for name in "abcd"}  # noqa: C420


@given(st.fixed_dictionaries({name: st.integers(0, 4) for name in FIELDS}))
def test_shrinking_finds_the_thresholds_of_a_fault(least):
    shrunk = shrink(dict.fromkeys(FIELDS, 4), FIELDS, lambda case: all(case[name] >= least[name] for name in least))
    assert trigger_of(shrunk, FIELDS) == {name: value for name, value in least.items() if value}


def test_the_cases_are_the_same_each_time_and_few_are_outside_the_contract():
    first, second = (list(draw("name", FIELDS, 300, lambda case: case["a"] >= 2)) for _ in range(2))
    assert first == second
    assert 0 < sum(case["a"] >= 2 for case in first) < 75


@pytest.mark.parametrize(
    ("module", "case", "version", "gpu", "launched"),
    [
        ("topk", {"vocab": 32768}, "0.6.6", H100, True),
        ("topk", {"vocab": 128256}, "0.6.13", H100, False),
        ("topk", {"vocab": 128256}, "0.6.14", H100, True),
        ("topk", {"vocab": 128256}, "0.7.8", Gpu(16, 232448), False),
        ("topk", {"vocab": 32768}, "0.6.6", Gpu(170, 101376), False),
        ("filters", {"vocab": 7, "function": "top_k_mask_logits"}, "0.5.3", H100, False),
        ("filters", {"vocab": 4096, "function": "top_p_renorm_probs"}, "0.6.11.post3", H100, False),
        ("sampling", {"vocab": 128256, "function": "top_k_sampling_from_probs"}, "0.6.6", H100, True),
        ("mla", {"backend": "fa3", "q_len": 2, "kv_len": 1}, "0.7.8", H100, False),
        ("prefill", {"backend": "fa2", "paged": True, "mask": "custom", "empty": "no_keys"}, "0.7.8", H100, False),
        ("prefill", {"backend": "fa2", "paged": False, "mask": "custom", "empty": "no_keys"}, "0.7.8", H100, True),
    ],
)
def test_the_hang_rules(module, case, version, gpu, launched):
    assert (hang_reason(module, SimpleNamespace(**case), release_of(version), gpu) is None) == launched


def group(**changes):
    plain = {"outcome": "wrong", "message": "it is off", "case": {"seed": 1}, "trigger": {"rows": 2}, "count": 4}
    return plain | {"outside": None, "known": None, "link": None, "vllm": False, "shrunk": True} | changes


def report(counts, *groups, sweep="softmax", refused=()):
    reasons = {"refused": dict(refused), "not_launched": {}}
    return {"sweep": sweep, "flashinfer": "0.6.6", "counts": counts, "groups": list(groups), **reasons}


def verdict(figures, known=()):
    cell = make_cell(checks=Checks((SweepCheck("sweep:softmax", "softmax"),)), known=known)
    (judged,) = judge([stored(cell, run(seen("sweep:softmax", kind="sweep", figures=figures)))])
    return next(check for check in judged.checks if check.name == "sweep:softmax")


def test_refusals_and_cases_outside_the_contract_do_not_fail_a_sweep():
    judged = verdict(report({"pass": 5, "refused": 1, "outside": 4}, group(outside="it is empty")))
    assert (judged.status, judged.summary) == ("pass", "10 cases: 5 right, 1 refused, 4 outside the contract")
    assert judged.notes[0].startswith("outside the contract, as it is empty: 4 wrong")
    assert "vLLM" not in judged.notes[0]


def test_a_sweep_in_which_no_case_ran_does_not_pass():
    judged = verdict(report({"refused": 9}, refused={"AttributeError: no top_k": 9}))
    assert (judged.status, judged.cause.message) == ("unsupported", "no case ran: AttributeError: no top_k")


def test_a_new_fault_is_named_first_and_no_entry_of_the_matrix_covers_it():
    known, listed = group(known="old", link="https://example.com/1"), (Known(link="https://example.com/1"),)
    judged = verdict(report({"pass": 1, "wrong": 4}, known), listed)
    assert (judged.status, judged.expected, judged.link) == ("fail", True, "https://example.com/1")
    judged = verdict(report({"pass": 1, "wrong": 4, "crash": 4}, known, group(outcome="crash")), listed)
    assert (judged.status, judged.expected, judged.cause.kind) == ("fail", False, "crash")
    assert judged.cause.message == "new fault: 4 crashed, shrunk to rows 2: it is off"


def test_a_stored_key_error_is_a_refusal():
    judged = verdict(report({"pass": 1, "wrong": 4}, group(message="it raised KeyError(torch.float8_e5m2)")))
    assert (judged.status, judged.summary) == ("pass", "5 cases: 1 right, 4 refused")


@pytest.mark.parametrize(("outcome", "label"), [("crash", "known fault activation_misaligned"), ("wrong", "new fault")])
def test_a_stored_failure_is_matched_with_a_known_fault_of_its_own_outcome(outcome, label):
    failure = group(outcome=outcome, case={"width": 3420})
    assert verdict(report({outcome: 4}, failure, sweep="activation")).cause.message.startswith(label)


@pytest.mark.parametrize(
    ("function", "head_size", "interleaved", "known"),
    [
        ("table", 80, False, True),
        ("table", 80, True, False),
        ("table", 96, False, False),
        ("table_in_place", 96, False, True),
        ("table_in_place", 128, False, False),
        ("computed", 80, False, False),
    ],
)
def test_the_known_rope_fault_covers_only_the_widths_at_fault(function, head_size, interleaved, known):
    case = {"function": function, "head_size": head_size, "rotary_share": 1.0, "interleaved": interleaved}
    assert bool(known_faults("rope", case, "wrong", (0, 6, 14))) == known


@pytest.mark.parametrize(
    ("changes", "known", "launched", "vllm"),
    [
        ({}, True, True, False),
        ({"kv_len": 15}, True, False, False),
        ({"kv_len": 15, "layout": "NHD"}, False, True, True),
        ({"kv_len": 15, "paged": True}, False, True, True),
        ({"kv_len": 15, "backend": "fa2"}, False, True, False),
    ],
)
def test_the_fault_of_ragged_hnd_covers_no_other_prefill(changes, known, launched, vllm):
    case = {"backend": "fa3", "layout": "HND", "paged": False, "batch": 1, "q_len": 1, "kv_len": 2, "kv_heads": 1}
    case |= {"group": 2, "mask": "none", "window": -1, "empty": "none", **changes}
    assert bool(known_faults("prefill", case, "wrong", (0, 7, 6))) == known
    assert (hang_reason("prefill", SimpleNamespace(**case), (0, 7, 6), Gpu(132, 2**18)) is None) == launched
    assert vllm_calls("prefill", case) == vllm


def test_a_case_with_two_known_triggers_names_both():
    case = {"window": 0, "mask": "custom", "split_kv": True, "q_len": 2, "shift": 0, "paged": True, "backend": "fa2"}
    judged = verdict(report({"wrong": 4}, group(known="window_split_kv", case=case), sweep="prefill:fa2_window"))
    assert judged.cause.message.startswith("known fault masked_row_lse or window_split_kv")


@pytest.mark.parametrize(("head_size", "words"), [(64, "vLLM can call"), (96, "vLLM does not call")])
def test_a_trigger_can_rule_out_vllm(head_size, words):
    failure = group(vllm=True, trigger={"head_size": head_size})
    assert words in verdict(report({"wrong": 4}, failure, sweep="rope")).notes[0]


@pytest.mark.parametrize("name", SWEEPS)
def test_a_stored_failure_becomes_a_repro_that_needs_no_pinmatrix(tmp_path, name):
    (tmp_path / "report.json").write_text(json.dumps(report({}, group(message='a """ and a \\'), sweep=name)))
    KINDS["sweep"].summarise(tmp_path / "report.json")
    (script,) = tmp_path.glob("sweep_*_1.py")
    source = script.read_text()
    assert read_header(script, source).kernels == SweepCheck("", name).needs.kernels
    assert "pinmatrix" not in ast.unparse(ast.parse(source))
