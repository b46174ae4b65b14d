"""Which compile caches a job gets, on the real locks of matrices/releases.toml."""

from pathlib import Path

import pytest

from pinmatrix.building.recipe import Supply, make_recipe
from pinmatrix.cleaning import find_unused
from pinmatrix.core import paths
from pinmatrix.jobs.describe import describe
from pinmatrix.jobs.prepare import Prepared
from pinmatrix.jobs.work import Work
from pinmatrix.locking import lock_cells
from pinmatrix.matrix.plan import load_plan
from pinmatrix.runtimes.base import Built, Mount
from pinmatrix.runtimes.venv import VenvRuntime

TORCH_2_11 = ("vllm0.22.1-fi0.6.11.post2", "vllm0.26.0-fi0.6.14")
TORCH_2_14 = "vllm0.36.0-fi0.7.6.post1"


@pytest.fixture
def plan(monkeypatch, tmp_path):
    monkeypatch.setenv("PINMATRIX_OFFLINE", "1")
    monkeypatch.setenv("PINMATRIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    return load_plan(paths.shipped("matrices") / "releases.toml")


@pytest.fixture
def caches_of(plan, tmp_path):
    def triton_and_inductor(pair, base=None, caches=None):
        cell = next(cell for cell in plan.cells if cell.id == f"{pair}-sm90-core")
        work = Work(plan, cell, make_recipe(plan, cell, lock_cells(plan, [cell]), Supply()), tmp_path, None)
        prepared = Prepared(Built("python", {}, work.recipe.key(), base=base), None, {}, {})
        env = describe(work, cell.variant.checks, prepared, VenvRuntime(), tmp_path, [], caches=caches).job["env"]
        return Path(env["TRITON_CACHE_DIR"]), Path(env["TORCHINDUCTOR_CACHE_DIR"])

    return triton_and_inductor


def test_releases_with_one_triton_share_its_cache_and_no_other(caches_of):
    (old_triton, old_inductor), (triton, inductor) = map(caches_of, TORCH_2_11)
    assert old_triton == triton
    assert old_inductor != inductor
    assert caches_of(TORCH_2_14)[0] != triton
    assert caches_of(TORCH_2_11[0], base="another image")[0] != triton


def test_a_job_with_caches_of_its_own_cannot_write_to_tritons(caches_of, tmp_path):
    triton, _ = caches_of(TORCH_2_14, caches=Mount(tmp_path / "own", "/job-cache", writable=True))
    assert triton.parent == tmp_path / "own"


def test_clean_keeps_tritons_cache_while_a_lock_has_that_triton(caches_of, plan):
    old, new = (caches_of(pair)[0].parent for pair in (TORCH_2_11[0], TORCH_2_14))
    assert find_unused([plan]).folders == []
    unused = find_unused([load_plan(paths.shipped("matrices") / "serving.toml")]).folders
    assert (old in unused, new in unused) == (False, True)
