"""A kernel that compiled for an arch is never shown as one that ran there."""

import json

from support.report_samples import CLEAN, NO_GPU
from support.stored import make_cell, run, seen, stored

from pinmatrix.judging.verdicts import judge
from pinmatrix.reports.formats import render
from pinmatrix.reports.terminal import print_tables

STATIC = [*CLEAN, seen("compile", figures={"modules": ["batch_prefill", "sampling"]})]
SAYS = "compiles for sm100: batch_prefill, sampling"


def verdicts():
    blackwell = stored(make_cell(arch="sm100"), static=STATIC, not_run=NO_GPU)
    return judge([stored(make_cell(), run(seen("script")), static=STATIC), blackwell])


def test_the_tables_say_for_which_arch_it_compiles(capsys):
    print_tables(verdicts())
    for text in (capsys.readouterr().out, render(verdicts(), "md")):
        hopper, _, blackwell = text.partition("demo on Blackwell (sm100)")
        assert "✓ pass" in hopper and "◇" not in hopper
        assert "◇ compiles" in blackwell.splitlines()[2] + blackwell.splitlines()[4]
        assert SAYS in blackwell.partition("Compiled without a GPU, and not run")[2]
        assert "compiles for sm90" not in text  # that cell ran


def test_the_other_formats_keep_it_apart_from_a_run():
    cell = json.loads(render(verdicts(), "json"))["cells"][1]
    assert (cell["arch"], cell["status"], cell["observed"]) == ("sm100", "not-run", None)
    checks = {check["name"]: (check["status"], check["evidence"], check["summary"]) for check in cell["checks"]}
    assert checks["compile"] == ("pass", "compiled", SAYS) and checks["script"][0] == "not-run"
    assert f'<skipped message="compiled for this arch without a GPU: {SAYS}"' in render(verdicts(), "junit")
    assert SAYS in render(verdicts(), "html") and SAYS in render(verdicts(), "csv")


def test_the_summary_shortens_the_names_and_the_figures_keep_them():
    prefill = "batch_prefill_with_kv_cache_dtype_q_bf16_dtype_kv_bf16_head_dim_qk_64_f16qk_False"
    modules = ["topk", prefill, prefill.replace("64", "128"), f"{prefill}_sm90"]
    (verdict,) = judge([stored(make_cell(), static=[seen("compile", figures={"modules": modules})])])
    assert verdict.checks[0].summary == (
        "compiles for sm90: topk, batch_prefill_with_kv_cache, batch_prefill_with_kv_cache_sm90"
    )
    assert verdict.checks[0].figures["modules"] == modules
