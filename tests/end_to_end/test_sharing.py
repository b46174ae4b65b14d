"""A repro that declares its packages runs once for the cells that have them in common."""

import json

import pytest
from support.loopback_slurm import ON_SLURM

AXES = 'vllm = {}\nflashinfer = ["0.6.14"]\narch = ["hopper"]'
FIRST, SECOND, THIRD = (f"vllm0.{minor}.0-fi0.6.14-sm90-default" for minor in (20, 21, 22))
DECLARES = '# /// pinmatrix\n# packages = ["flashinfer-python", "torch"]\n# ///\nimport flashinfer\nprint("it ran")\n'


@pytest.fixture(autouse=True)
def releases(index):
    for minor in (20, 21, 22):
        requires = ["torch==2.11.0", "flashinfer-python==0.6.14"]
        index.add("vllm", f"0.{minor}.0", files={"vllm/__init__.py": "import flashinfer\n"}, requires=requires)


def with_releases(project, *minors, **scripts):
    project.write(AXES.format(json.dumps([f"0.{minor}.0" for minor in minors])), **scripts)


def ran_in(project, check):
    attempts = [json.loads(path.read_text()) for path in project.attempts()]
    return [a["cell"] for a in attempts if not a["shared_from"] for seen in a["observations"] if seen["name"] == check]


def check_of(cell, name):
    return next(check for check in cell["checks"] if check["name"] == name)


def test_one_run_serves_every_release_with_the_same_packages(project):
    with_releases(project, 20, 21, kernel=DECLARES, whole="import vllm\n")
    shown = project("run", "--strict").stdout
    assert ran_in(project, "kernel") == [FIRST]
    assert ran_in(project, "whole") == [FIRST, SECOND]
    assert f"kernel ran in {FIRST}" in shown
    cells = project.cells()
    assert [check_of(cell, "kernel")["shared_from"] for cell in cells.values()] == [None, FIRST]
    assert cells[SECOND]["observed"]["packages"]["vllm"] == "0.21.0"
    assert "it ran" in (project.folder / "pinmatrix-results" / check_of(cells[SECOND], "kernel")["log"]).read_text()

    with_releases(project, 21, 22, kernel=DECLARES)  # the cell that ran it leaves the matrix
    before = project.attempts()
    assert "✓ pass (shared)" in project("run", "--strict").stdout
    (added,) = set(project.attempts()) - set(before)
    copy = json.loads(added.read_text())
    assert (copy["cell"], copy["shared_from"].partition("/")[0]) == (THIRD, FIRST)
    assert "vllm" not in copy["observed"]["packages"] and copy["observed"]["packages"]["torch"] == "2.11.0"


def test_cells_share_on_slurm(project, slurm):
    with_releases(project, 20, 21, kernel=DECLARES)
    project("run", *ON_SLURM, "--strict")
    assert ran_in(project, "kernel") == [FIRST]
    assert check_of(project.cells()[SECOND], "kernel")["shared_from"] == FIRST
