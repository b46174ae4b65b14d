"""The runs in results/ say what the docs say of them."""

import json
import re
from functools import cache
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from support.report_samples import verdicts_in

from pinmatrix.advice.options import make_option
from pinmatrix.advisories.schema import shipped_advisories
from pinmatrix.reports import marks
from pinmatrix.reports.site.front import family_table, option_cell, option_entry
from pinmatrix.store.folder import read_cells
from pinmatrix.upstream.releases import pinned_flashinfer

ROOT = Path(__file__).parents[2]
BAD_RELEASES = {
    "sampling_repeats_draws": "<=0.5.3",
    "topk_mixed_k": "==0.6.0",
    "topk_close_values": ">=0.6.0,<=0.6.4",
    "mla_page_overflow": "<0.6.11",
    "decode_negative_logits": "<0.7",
}

pytestmark = pytest.mark.skipif(not (ROOT / "results").is_dir(), reason="this copy has no results/ folder")


@cache
def published(matrix):
    return {cell.plan.cell.id: cell for cell in verdicts_in(ROOT / "results" / matrix)}


def ran(matrix):
    cells = [cell for cell in published(matrix).values() if cell.observed]
    return [(cell, each) for cell in cells for each in cell.checks if each.evidence == "ran"]


def check(cell, name):
    (found,) = (each for each in cell.checks if each.name == name)
    return found


@pytest.mark.parametrize("repro", BAD_RELEASES)
@pytest.mark.parametrize("release", ["0.5.3", "0.6.0", "0.6.1", "0.6.6", "0.6.11", "0.7.0"])
def test_each_repro_fails_on_its_bad_releases_alone(repro, release):
    seen = check(published("kernels")[f"fi{release}-sm90-default"], repro)
    if (repro, release) == ("topk_close_values", "0.5.3"):
        assert seen.status == "unsupported"
    elif release in SpecifierSet(BAD_RELEASES[repro]):
        assert (seen.status, seen.evidence, seen.cause.kind) == ("fail", "ran", "wrong-result")
    else:
        assert (seen.status, seen.evidence) == ("pass", "ran")


@pytest.mark.parametrize("pair", ["vllm0.25.1-fi0.6.13", "vllm0.25.1-fi0.6.14", "vllm0.26.0-fi0.6.14"])
def test_flashinfer_is_compared_on_all_of_gsm8k(pair):
    cell = published("serving")[f"{pair}-sm90-flashinfer"]
    gsm8k = check(cell, "gsm8k")
    assert check(cell, "backend").status == "pass"
    assert gsm8k.n == 1319 and gsm8k.difference and gsm8k.figures["accuracy"] > 0.2


def test_the_pair_that_cannot_start_is_red_with_its_cause():
    server = check(published("serving")["vllm0.26.0-fi0.6.6-sm90-flashinfer"], "server")
    assert (server.status, server.evidence) == ("fail", "ran")
    assert "unexpected keyword argument 'cache'" in server.cause.message


def test_the_patch_turns_the_repro_green():
    statuses = {name: cell.status for name, cell in published("mla_page_patch").items()}
    assert statuses == {"fi0.6.6-sm90-default": "fail", "fi0.6.6-patched-sm90-default": "pass"}


def test_no_blackwell_cell_claims_a_run():
    cells = [cell for name in ("kernels", "serving", "releases") for cell in published(name).values()]
    blackwell = [cell for cell in cells if cell.plan.cell.arch == "sm100"]
    assert blackwell and all(cell.status != "pass" and cell.observed is None for cell in blackwell)


@pytest.mark.parametrize(
    ("matrix", "repro", "bad", "good"),
    [
        ("mla_prefill_lse", "mla_prefill_lse_layout", "vllm0.10.2-fi0.3.0", "vllm0.11.0-fi0.3.1"),
        ("moe_lora_rows", "moe_lora_rows", "vllm0.13.0-fi0.5.3", "vllm0.14.0-fi0.5.3"),
        ("moe_lora_rows", "attention_padding_nan", "vllm0.13.0-fi0.5.3", "vllm0.11.0-fi0.3.1"),
        ("mla_page_bisect-bisect-mla_page_overflow", "mla_page_overflow", "fi0.6.10.post1", "fi0.6.11"),
    ],
)
def test_a_repro_tells_the_bad_release_from_the_good_one(matrix, repro, bad, good):
    seen = {cell.plan.cell.pair: each for cell, each in ran(matrix) if each.name == repro}
    assert (seen[bad].status, seen[bad].cause.kind, seen[good].status) == ("fail", "wrong-result", "pass")


def test_the_incidents_miniatures_are_as_listed():
    page = (ROOT / "docs/measurements.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| `(\S+)`, (\w+) \| ([\d.]+) \| ([\d.]+) \| (\w+) \|$", page, re.MULTILINE)
    stored = []
    for matrix in (path.stem for path in (ROOT / "matrices/incidents").glob("*.toml")):
        for cell, each in ran(matrix) if (ROOT / "results" / matrix).is_dir() else ():
            if each.name.startswith("miniature:"):
                which = each.name.removeprefix("miniature:"), cell.plan.cell.variant.name, cell.plan.cell.vllm.release
                stored.append((matrix, *which, f"{each.figures['ratio']:.2f}", each.status))
    assert rows and sorted(rows) == sorted(stored)


def test_the_newest_pair_served_gsm8k_in_a_container_and_compiled_no_kernel():
    cell = published("releases")["vllm0.36.0-fi0.7.6.post1-sm90-flashinfer"]
    assert (cell.observed.runtime, cell.observed.kernels_compiled) == ("docker", ())
    gsm8k = check(cell, "gsm8k")
    assert (check(cell, "backend").status, gsm8k.status, gsm8k.n) == ("pass", "pass", 1319)


def shown_in_a_table(cell):
    gsm8k = check(cell, "gsm8k")
    if gsm8k.status == "not-run":
        return "hung" if cell.observed else ""
    if gsm8k.status == "fail":
        return gsm8k.cause.kind
    assert (gsm8k.status, gsm8k.n) == ("pass", 1319)
    change = gsm8k.difference
    return f"{change.estimate:+.1f} ({change.low:+.1f} to {change.high:+.1f})"


def newest_releases():
    return (ROOT / "docs/measurements.md").read_text().partition("### The newest releases")[2].partition("\n### ")[0]


def test_each_release_is_as_listed():
    rows = re.findall(r"^\| ([\d.]+) \| (`.*`) \| ([\d.]+%) \| (.*?)(†?) \|$", newest_releases(), re.MULTILINE)
    assert len(rows) == 10
    for vllm, wrong, accuracy, change, sync in rows:
        pair = f"vllm{vllm}-fi{pinned_flashinfer(vllm)}-sm90"
        core, triton = published("releases")[f"{pair}-core"], published("releases")[f"{pair}-triton"]
        failed = sorted(each.name.removeprefix("miniature:") for each in core.checks if each.status == "fail")
        assert re.findall("`(.*?)`", wrong) == failed
        assert accuracy == f"{check(triton, 'gsm8k').figures['accuracy']:.1%}"
        if change != "below":
            assert change == shown_in_a_table(published("releases")[f"{pair}-flashinfer{'_sync' if sync else ''}"])


def test_the_grid_of_the_newest_releases_is_as_listed():
    flashinfers = ("0.7.2.post1", "0.7.3", "0.7.4", "0.7.6.post1")
    rows = re.findall(r"^\| (0\.3\d\.0)(†?) \|([^`]*?)\|$", newest_releases(), re.MULTILINE)
    assert len(rows) == 6
    for vllm, sync, row in rows:
        for flashinfer, shown in zip(flashinfers, row.split("|"), strict=True):
            cell = published("releases")[f"vllm{vllm}-fi{flashinfer}-sm90-flashinfer{'_sync' if sync else ''}"]
            assert shown.strip(" *") == shown_in_a_table(cell)
            assert vllm != "0.36.0" or cell.observed.runtime == "docker"


def test_nine_in_ten_evals_that_started_are_decided():
    served = [cell for cell in published("releases").values() if cell.observed and cell.plan.cell.variant.model]
    decided = sum(check(cell, "gsm8k").status in ("pass", "fail") for cell in served)
    assert decided >= 0.9 * len(served)
    assert f"**{decided} of the {len(served)} evals that started are decided**" in newest_releases()


@pytest.mark.parametrize("move", ["0.26.0-to-0.36.0", "0.36.0-to-0.26.0"])
def test_the_upgrade_of_qwen3_next_ends_a_fault(move):
    seen = {cell.plan.cell.vllm.release: each.status for cell, each in ran(f"upgrade-qwen3-next-{move}")}
    assert seen == {"0.26.0": "fail", "0.36.0": "pass"}


def test_a_script_is_unconfirmed_until_a_published_run_has_seen_it_fail():
    matrices = [folder.name for folder in (ROOT / "results").iterdir() if folder.is_dir()]
    failed = {each.name for matrix in matrices for _, each in ran(matrix) if each.status == "fail"}
    for script in (ROOT / "repro").glob("*.py"):
        assert ("# unconfirmed = true" in script.read_text()) != (script.stem in failed), script.name


def test_the_benchmark_compiled_no_kernel_on_the_gpu_host():
    attempts = [each.attempt for cell in read_cells([ROOT / "results" / "gpu_time"]) for each in cell.attempts]
    assert len({attempt.cell for attempt in attempts}) == 6
    assert not any(attempt.observed.kernels_compiled for attempt in attempts)


def test_the_benchmark_holds_the_gpu_five_times_less_with_the_same_verdicts():
    measured = json.loads((ROOT / "benchmarks" / "gpu_time.json").read_text())
    plain, ours = measured["by_hand"], measured["pinmatrix"]
    assert (measured["by_hand_seconds"], measured["pinmatrix_seconds"]) == (plain["seconds"], ours["seconds"])
    assert plain["seconds"] >= 5 * ours["seconds"]
    assert plain["gpu"] == ours["gpu"]
    assert plain["kernels_compiled"] and not ours["kernels_compiled"]
    assert set(plain["cells"]) == set(ours["cells"]) == set(published("gpu_time"))
    for name, cell in published("gpu_time").items():
        verdicts = plain["cells"][name]["verdicts"]
        assert verdicts == ours["cells"][name]["verdicts"] == {each: check(cell, each).status for each in verdicts}
        assert ours["cells"][name]["phases"] == cell.phases


def test_the_setting_of_most_runs_is_said_once_and_each_exception_in_its_row():
    cells = [*published("miniatures").values(), *published("sparse_mla_fp8").values()]
    table = family_table([cell for cell in cells if cell.plan.cell.arch == "sm90"])
    assert table.covers == (("Unless its row says otherwise, a run had: the MoE backend triton.",),)
    labels = [row.labels for row in table.rows]
    assert ("Ministral 3", "long context") in labels
    assert ("Qwen3 MoE", "fp8 checkpoint, the MoE backend marlin") in labels
    assert (
        "DeepSeek V3.2",
        "the attention backend FLASHMLA_SPARSE, the MoE backend left to vLLM, FP8 KV cache",
    ) in labels


def test_a_release_that_was_skipped_has_no_column_among_the_families():
    planned = [cell for cell in published("sparse_mla_fp8").values() if cell.plan.cell.released]
    newest = published("releases")["vllm0.36.0-fi0.7.6.post1-sm90-core"]
    assert family_table(planned).columns == ("0.26.0", "0.30.0", "0.31.0")
    assert family_table([*planned, newest]).columns == ("0.26.0", "0.36.0")


def test_a_pair_whose_server_crashed_is_red_though_vllm_is_to_blame():
    crashed = published("releases")["vllm0.33.0-fi0.7.4-sm90-flashinfer"]
    sync = published("releases")["vllm0.33.0-fi0.7.4-sm90-flashinfer_sync"]
    for cells, standing in (([crashed], "checked"), ([crashed, sync], "proven")):
        option = make_option("0.7.4", cells, shipped_advisories())
        assert (option.standing, option_entry(option).mark, option_cell(option)) == (standing, marks.FAILED, crashed)


def test_a_whole_release_holds_the_gpu_for_under_three_minutes():
    measured = json.loads((ROOT / "benchmarks" / "release_time.json").read_text())
    assert measured["miniature_runs"] >= 60
    assert measured["pinmatrix_seconds"] <= 180
    assert measured["warm_seconds"] <= measured["warm"]["command_seconds"] <= 90
    assert measured["parallel_script_seconds"] >= 2 * measured["pinmatrix_seconds"]
    assert measured["verdicts_agree"]
    for name, cell in published("release_time").items():
        verdicts = measured["pinmatrix"]["cells"][name]["verdicts"]
        assert {check.name: check.status for check in cell.checks if check.name in verdicts} == verdicts
    held = [measured[key] for key in ("parallel_script_seconds", "pinmatrix_seconds", "warm_seconds")]
    row = " | ".join(f"**{seconds:.0f}**" for seconds in held)
    page = (ROOT / "docs/measurements.md").read_text()
    assert f"| **the GPU is held** | {row} |" in page
    assert f"holds the GPU {measured['ratio']} times less" in page
