"""Miniatures and the sampler's kernels are made before a cell takes a GPU, and once for all the cells."""

import json

import pytest
from support.local_index import LocalIndex
from support.stand_in_host import make_project, publish_vllm
from support.stand_ins_without_torch import fill_index

pytestmark = pytest.mark.slow

SAMPLER = """
import os, types
LEVELS_OPTS = FILTER_OPTS = {}
allocate = lambda *_: None
kernel_args = lambda *_: ({}, {})
def note(grid):
    with open(os.environ["TRITON_CACHE_DIR"] + "/compiled", "a") as file:
        print("a kernel", file=file)
_levels_kernel = _filter_kernel = types.SimpleNamespace(warmup=note)
"""
MOCK = "import sys, unittest.mock\nsys.modules[__name__] = unittest.mock.MagicMock(__spec__=None)\n"
FINDS_THEM = """
import os
assert open(os.environ["TRITON_CACHE_DIR"] + "/compiled").read() == "a kernel\\n" * 2
"""


@pytest.fixture
def miniatures(tmp_path, monkeypatch):
    """A project whose two variants ask for the same two miniatures."""
    variants = f'[defaults]\nenv = {{ STAND_IN_LOGS = "{tmp_path}" }}\n[variants.a]\n'
    variants += '[variants.b]\nattention_backend = "FLASH_ATTN"'
    with LocalIndex() as index:
        fill_index(index, tmp_path / "numpy")
        index.use(monkeypatch)
        project = make_project(tmp_path, monkeypatch, "venv")
        project.write('vllm = ["0.26.0"]\narch = ["hopper"]', f'miniatures = ["llama", "gemma2"]\n{variants}')
        yield project


def kept(project):
    return {file.parent for file in project.folder.parent.glob("cache/miniatures/*/*/miniature.json")}


def miniature_statuses(project):
    statuses = []
    for cell in project.cells().values():
        statuses += [check["status"] for check in cell["checks"] if check["name"].startswith("miniature:")]
    return statuses


def test_jobs_serve_what_the_build_made_once(miniatures):
    assert miniatures("build").stderr.count("making 2 miniatures") == 1
    assert "making" not in miniatures("run", code=1).stderr
    assert miniature_statuses(miniatures) == ["pass", "fail"] * 2
    assert not (miniatures.folder.parent / "made-in-a-job").exists()
    assert [(model / "model.safetensors").exists() for model in kept(miniatures)] == [True, True]


def test_clean_removes_them_with_the_oracle(miniatures):
    miniatures("build")
    miniatures("clean")
    assert len(kept(miniatures)) == 2
    (miniatures.folder / "locks/small/oracle.txt").unlink()
    miniatures("clean")
    assert not kept(miniatures)


def serve(project, index, vllm, sampler=SAMPLER, **scripts):
    index.add("triton", "3.6.0", files={"triton.py": MOCK})
    files = {"vllm/v1/sample/ops/topk_topp_triton.py": sampler}
    files["vllm/v1/sample/__init__.py"] = MOCK.replace("__name__", "'torch'")
    publish_vllm(index, vllm, files, pins=["flashinfer-python==0.6.14", "triton"])
    project.add_model()
    (project.folder / "model/config.json").write_text(json.dumps({"text_config": {"vocab_size": 256}}))
    flashinfer = '["0.6.14", { label = "again", release = "0.6.14" }]'
    axes = f'vllm = ["{vllm}"]\nflashinfer = {flashinfer}\narch = ["hopper"]'
    project.write(axes, 'serve = true\n[defaults]\nmodel = "./model"', **scripts)


def test_the_pairs_of_one_vllm_find_the_samplers_kernels(anywhere, index):
    serve(anywhere, index, "0.36.0", finds_them=FINDS_THEM)
    assert anywhere("build").stderr.count("compiling the sampler's Triton kernels") == 1
    assert "sampler's" not in anywhere("run").stderr
    assert list(anywhere.statuses().values()) == ["pass", "pass"]


def test_a_sampler_that_has_changed_is_left_to_the_server(project, index):
    serve(project, index, "0.37.0", sampler="")
    assert project("run").stderr.count("has no attribute 'allocate'") == 1
    assert list(project.statuses().values()) == ["pass", "pass"]
