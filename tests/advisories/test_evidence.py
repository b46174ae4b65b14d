from dataclasses import replace
from pathlib import Path

import pytest
from support.report_samples import verdicts_in
from support.stored import make_cell, make_plan

from pinmatrix.advisories.evidence import contradictions
from pinmatrix.advisories.schema import shipped_advisories
from pinmatrix.checks.evals.settings import Eval
from pinmatrix.core.cells import Origin, Source
from pinmatrix.core.checks import Checks
from pinmatrix.core.records import Cause
from pinmatrix.core.verdicts import CellVerdict, CheckVerdict

RESULTS = Path(__file__).parents[2] / "results"
LORA = ("--enable-lora",)


@pytest.mark.skipif(not RESULTS.is_dir(), reason="this copy has no results/ folder")
def test_no_published_result_contradicts_an_advisory_and_all_evidence_is_there():
    assert contradictions(shipped_advisories(), verdicts_in(RESULTS)) == []


def ran(name, status, *, why="wrong-result", figures=None, **cell):
    cause = Cause(why, "it failed") if status == "fail" else None
    check = CheckVerdict(name, status, "ran", cause=cause, figures=figures or {})
    return CellVerdict(make_plan(make_cell(**cell)), status, (check,))


def gsm8k(status, backend, vllm):
    checks = Checks((Eval(name="gsm8k", task="gsm8k_fixed"),))
    return ran("gsm8k", status, why="crash", checks=checks, backend=backend, vllm=vllm)


def sweep(*known, flashinfer, refused=()):
    figures = {"groups": [{"known": name} for name in known], "new_faults": known.count(None), "refused": refused}
    return ran("sweep:softmax", "fail" if known else "pass", figures=figures, vllm=None, flashinfer=flashinfer)


def disagreeing(verdict):
    problems = contradictions(shipped_advisories(), [verdict])
    return [problem.partition(":")[0] for problem in problems if "the results do not show" not in problem]


@pytest.mark.parametrize(
    ("verdict", "advisories"),
    [
        (ran("topk_mixed_k", "fail", flashinfer="0.6.0"), []),
        (ran("topk_mixed_k", "pass", flashinfer="0.6.0"), ["topk-mixed-k"]),
        (ran("topk_mixed_k", "fail", flashinfer="0.6.1"), ["topk-mixed-k"]),
        (ran("topk_mixed_k", "fail", flashinfer="0.6.1", why="import"), []),
        (ran("topk_mixed_k", "error", flashinfer="0.6.0"), []),
        (ran("miniature:ministral3", "pass", vllm="0.29.0"), ["yarn-mscale"]),
        (ran("miniature:ministral3", "fail", vllm="0.30.0"), ["yarn-mscale"]),
        (ran("miniature:gemma4_text", "pass", vllm="0.22.1"), []),
        (ran("miniature:gemma4_text", "pass", vllm="0.22.1", args=LORA), ["gemma4-lora-wiped"]),
        (ran("miniature:qwen3_moe:fp8", "pass", vllm="0.22.1", args=LORA), ["fp8-moe-lora"]),
        (sweep("softmax_low_temperature", flashinfer="0.7.0"), []),
        (sweep(flashinfer="0.7.0"), ["softmax-low-temperature"]),
        (sweep(flashinfer="0.7.0", refused={"it raised KeyError": 9}), []),
        (ran("miniature:ministral3:seed2", "pass", vllm="0.29.0"), ["yarn-mscale"]),
        (ran("miniature:qwen3_moe:fp8", "fail", why="crash", vllm="0.20.2", args=LORA), []),
        (ran("miniature:qwen3_moe", "fail", why="crash", vllm="0.22.0", args=LORA), ["moe-lora-mixed-batch"]),
        (sweep("another", flashinfer="0.7.0"), ["softmax-low-temperature"]),
        (sweep(None, flashinfer="0.7.0"), []),
        (gsm8k("pass", "TRITON_ATTN", "0.33.0"), []),
        (gsm8k("pass", None, "0.33.0"), []),
        (gsm8k("fail", "FLASHINFER", "0.33.0"), []),
        (gsm8k("fail", "FLASHINFER", "0.35.0"), ["flashinfer-plan-race"]),
    ],
)
def test_a_run_contradicts_an_advisory_only_if_it_looked_for_that_fault(verdict, advisories):
    assert disagreeing(verdict) == advisories


def test_a_patched_release_contradicts_nothing():
    verdict = ran("topk_mixed_k", "pass", flashinfer="0.6.0")
    cell = replace(verdict.plan.cell, flashinfer=Source("fixed", "0.6.0", Origin("release")))
    assert disagreeing(replace(verdict, plan=make_plan(cell))) == []


def test_measured_needs_the_run_that_it_names():
    (advisory,) = (each for each in shipped_advisories() if each.id == "topk-mixed-k")
    claim = "topk-mixed-k: the results do not show that kernels/fi0.6.0-sm90-default is bad"
    held = ran("topk_mixed_k", "fail", matrix="kernels", vllm=None, flashinfer="0.6.0")
    assert claim in contradictions([advisory], [])
    assert claim not in contradictions([advisory], [held])
