"""results/miniatures says what docs/measurements.md says of it."""

import json
import re
import statistics
from pathlib import Path

import pytest
from support.report_samples import verdicts_in

from pinmatrix.checks.miniature.cell.oracle.ratios import LIMIT
from pinmatrix.matrix.plan import load_plan
from pinmatrix.preflight import locked_specs
from pinmatrix.store.folder import read_cells

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results" / "miniatures"

pytestmark = pytest.mark.skipif(not RESULTS.is_dir(), reason="this copy has no results/ folder")


@pytest.fixture(scope="module")
def section():
    page = (ROOT / "docs" / "measurements.md").read_text(encoding="utf-8")
    return page.partition("\n## Miniatures\n")[2].partition("\n## ")[0]


@pytest.fixture(scope="module")
def prose(section):
    return " ".join(section.replace("**", "").split())


@pytest.fixture(scope="module")
def runs():
    """Each miniature's verdict, by vLLM, variant and miniature."""
    found = {}
    for verdict in verdicts_in(RESULTS):
        cell = verdict.plan.cell
        for check in verdict.checks:
            if check.name.startswith("miniature:"):
                found[cell.vllm.release, cell.variant.name, check.name.removeprefix("miniature:")] = check
    return found


def faults_in(section):
    """The rows of the table of known faults that name a run."""
    row = r"^\| .* \| `(\S+)`, (\w+) \| ([\d.]+): ([\d.]+) \| (?:0\.36\.0: ([\d.]+)|no fix) \|"
    return re.findall(row, section, re.MULTILINE)


def test_each_fault_is_red_on_its_bad_release_and_green_on_the_good_one(section, prose, runs):
    rows = faults_in(section)
    for miniature, variant, release, bad_ratio, good_ratio in rows:
        bad = runs[release, variant, miniature]
        assert (bad.status, bad.cause.kind, f"{bad.figures['ratio']:.1f}") == ("fail", "wrong-result", bad_ratio)
        if good_ratio:
            good = runs["0.36.0", variant, miniature]
            assert (good.status, f"{good.figures['ratio']:.2f}") == ("pass", good_ratio)
    assert f"{len(rows)} of 9" in prose


def test_every_other_red_is_the_crash_of_lora_on_experts(section, runs):
    traced = {(release, miniature) for miniature, _, release, _, _ in faults_in(section)}
    traced.add(("0.26.0", "ministral3:long"))  # it has both of Ministral's faults
    others = {}
    for (release, variant, miniature), check in runs.items():
        if check.status != "pass" and (release, re.sub(r":seed\d", "", miniature)) not in traced:
            others[release, variant, miniature] = check.status
    assert others == {
        ("0.20.2", "lora", "qwen3_moe"): "fail",
        ("0.20.2", "lora", "qwen3_moe:fp8"): "fail",
        ("0.36.0", "all", "bloom"): "error",
        ("0.36.0", "all", "olmo_hybrid"): "not-run",
        ("0.36.0", "marlin", "qwen3_moe:fp8"): "error",
    }
    assert (
        runs["0.20.2", "lora", "qwen3_moe"].cause.kind == runs["0.20.2", "lora", "qwen3_moe:fp8"].cause.kind == "crash"
    )


def test_the_count_of_architectures(prose, runs):
    judged = [check.figures for key, check in runs.items() if key[0] == "0.36.0" and check.status in ("pass", "fail")]
    types = {figures["model_type"] for figures in judged}
    shared = {figures["model_type"] for figures in judged if figures["implementation"] == "transformers"}
    assert f"{len(types)} architectures have a verdict" in prose
    assert f"serves {len(shared)} of them with transformers' own model code" in prose


def test_the_healthy_runs_and_the_gap_to_the_faulty_ones(prose, runs):
    passed = {key: check.figures for key, check in runs.items() if check.status == "pass"}
    healthy = [figures["ratio"] for figures in passed.values() if figures["outcome"] == "pass"]
    faulty = [check.figures["ratio"] for check in runs.values() if check.figures.get("outcome") == "fail"]
    repeated = [key for key in passed if key[1] == "core" and (key[0], "all", key[2]) in passed]
    assert f"{len(passed)} healthy runs" in prose
    assert f"{len(passed) - len(healthy)} of them differ on purpose" in prose
    assert f"{len(repeated)} repeat a miniature" in prose
    assert f"| {len(healthy)} | {min(healthy):.2f} | {statistics.median(healthy):.2f} | {max(healthy):.2f} |" in prose
    assert f"| {len(faulty)} | {min(faulty):.1f} | {statistics.median(faulty):.1f} | {max(faulty):.1f} |" in prose


def test_the_planted_faults_are_those_of_the_benchmark(prose):
    measured = json.loads((ROOT / "benchmarks" / "miniature_faults.json").read_text())
    for fault, by_size in measured["ratios"].items():
        cells = [f"{ratio}, caught" if ratio > LIMIT else str(ratio) for ratio in by_size.values()]
        assert f"| {fault} | {' | '.join(cells)} |" in prose


def test_the_results_are_of_the_matrix_as_it_is_locked():
    specs = locked_specs(load_plan(ROOT / "matrices" / "miniatures.toml", offline=True))
    stored = {cell.plan.cell.id: cell.plan.specs for cell in read_cells([RESULTS])}
    assert stored == {cell: specs["miniatures", cell] for cell in stored}
