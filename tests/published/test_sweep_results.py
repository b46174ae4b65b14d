"""The sweeps in results/ say what docs/measurements.md says of them."""

from collections import Counter
from pathlib import Path

import pytest
from support.report_samples import verdicts_in

ROOT = Path(__file__).parents[2]
RELEASES = ("0.5.3", "0.6.0", "0.6.6", "0.6.11", "0.6.14", "0.6.18.post1", "0.7.0", "0.7.4", "0.7.6.post1")
ROWS = {"right": "pass", "wrong": "wrong", "crashed": "crash", "refused": "refused"}
ROWS |= {"outside the contract": "outside", "not launched": "not_launched"}

pytestmark = pytest.mark.skipif(not (ROOT / "results").is_dir(), reason="this copy has no results/ folder")


@pytest.fixture(scope="module")
def cells():
    stored = {cell.plan.cell.id: cell for cell in verdicts_in(ROOT / "results/sweeps")}
    return [stored[f"fi{release}-sm90-core"] for release in RELEASES]


@pytest.fixture(scope="module")
def page():
    return (ROOT / "docs/measurements.md").read_text()


def sweeps_of(cell):
    return [check.figures for check in cell.checks if "counts" in check.figures]


def test_the_table_counts_the_published_cases(cells, page):
    totals = [sum((Counter(sweep["counts"]) for sweep in sweeps_of(cell)), Counter()) for cell in cells]
    for row, outcome in ROWS.items():
        assert f"| {row} | {' | '.join(f'{total[outcome]:,}' for total in totals)} |" in page
    assert all(total.total() - total["not_launched"] >= 5000 for total in totals)


def test_the_sweeps_of_each_release_held_the_gpu_for_under_a_minute(cells, page):
    for row, phase in (("sweeps", "sweep"), ("the whole cell", "gpu_held")):
        assert f"| seconds of {row} | {' | '.join(f'{cell.phases[phase]:.0f}' for cell in cells)} |" in page
    assert max(cell.phases["gpu_held"] - cell.phases["repro"] for cell in cells) < 60
    assert not any(cell.observed.kernels_compiled for cell in cells)


def test_every_failure_is_a_listed_fault(cells, page):
    found = [Counter() for _ in cells]
    for counts, cell in zip(found, cells, strict=True):
        for group in (group for sweep in sweeps_of(cell) for group in sweep["groups"] if not group["outside"]):
            counts[group["known"]] += group["count"]
    known_beforehand = set().union(*found) - {"activation_misaligned", "rope_table_head_size"}
    for fault in known_beforehand:
        assert f"| `{fault}` | {' | '.join(str(counts[fault] or '-') for counts in found)} |" in page
    assert f"the sweeps found {len(known_beforehand)}." in page
    assert list(found[-1]) == ["window_split_kv"]
    for fault, releases in (("activation_misaligned", RELEASES[:-2]), ("rope_table_head_size", RELEASES[1:-1])):
        assert tuple(release for release, counts in zip(RELEASES, found, strict=True) if counts[fault]) == releases


def test_every_hopper_sweep_has_run_on_the_newest_release_and_fails_only_by_a_traced_fault(page):
    (cell,) = [cell for cell in verdicts_in(ROOT / "results/release_time") if cell.plan.cell.id.endswith("sweeps")]
    sweeps = sweeps_of(cell)
    faults = {group["known"] for sweep in sweeps for group in sweep["groups"] if not group["outside"]}
    assert faults == {"window_split_kv", "ragged_hnd"}
    cases = sum(sum(sweep["counts"].values()) for sweep in sweeps)
    assert f"all {len(sweeps)} Hopper sweeps on 0.7.6.post1 with torch 2.14.0, and {cases:,} cases" in page
