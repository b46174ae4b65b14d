"""vLLM inspects a model's class before the cell takes a GPU."""

import json

import pytest
from support.stand_in_host import publish_vllm

REGISTRY = """
import os, types
def entry(name, module):
    def inspect():
        assert name != "Broken", "libcuda.so.1 is missing"
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        with open(os.environ["XDG_CACHE_HOME"] + "/modelinfos", "a") as file:
            print(name, "on a GPU" if gpus else "with no GPU", file=file)
    return types.SimpleNamespace(module_name=module, inspect_model_cls=inspect)
homes = {"Llama": "model_executor.models.llama", "Broken": "model_executor.models.broken", "ByChip": "models.by_chip"}
ModelRegistry = types.SimpleNamespace(models={name: entry(name, "vllm." + home) for name, home in homes.items()})
"""
FINDS_IT = """
import os
assert open(os.environ["XDG_CACHE_HOME"] + "/modelinfos").read() == "Llama with no GPU\\n"
assert not any("inspected" in name for name in os.listdir(os.environ["XDG_CACHE_HOME"]))
"""
TWO_SERVERS = 'serve = true\n[defaults]\nmodel = "./model"\n[variants.one]\n[variants.two]\neager = true'


def serve(project, index, config, vllm="0.26.0", **scripts):
    publish_vllm(index, vllm, {"vllm/model_executor/models/registry.py": REGISTRY})
    project.add_model()
    (project.folder / "model/config.json").write_text(json.dumps(config))
    project.write(f'vllm = ["{vllm}"]\nflashinfer = ["0.6.14"]\narch = ["hopper"]', TWO_SERVERS, **scripts)


def test_jobs_find_what_the_build_inspected_once(anywhere, index):
    serve(anywhere, index, {"architectures": ["Unknown", "ByChip", "Llama"]}, finds_it=FINDS_IT)
    assert "inspecting" in anywhere("build").stderr
    assert "inspecting" not in anywhere("run").stderr
    assert list(anywhere.statuses().values()) == ["pass", "pass"]


def test_an_inspection_that_fails_is_left_to_the_server(project, index):
    serve(project, index, {"architectures": ["Broken"]})
    assert project("run").stderr.count("libcuda.so.1 is missing") == 1
    assert list(project.statuses().values()) == ["pass", "pass"]


@pytest.mark.parametrize(
    ("config", "vllm"),
    [
        ({"architectures": ["Llama"]}, "0.10.2"),
        ({"architectures": "Llama"}, "0.26.0"),
        ({"architectures": [None]}, "0.26.0"),
        ([], "0.26.0"),
    ],
)
def test_nothing_is_inspected_for_an_old_vllm_or_an_odd_config(project, index, config, vllm):
    serve(project, index, config, vllm)
    assert "inspecting" not in project("build").stderr
