"""The oracle's environment is locked, built and run in every runtime. tests/checks/miniature has the real oracle."""

import json

import pytest

from pinmatrix.locking import TOOL_REQUESTS

# The oracle starts by importing transformers, so this stands in for the whole of it.
ORACLE = """
import json, os, pathlib, sys
for task in json.loads(pathlib.Path(sys.argv[2]).read_text()):
    made = {"status": "ok", "hybrid": False, "architecture": "Small", "layers": 2, "features": [], "task": task}
    if task["source"] == "t5":
        made = {"status": "unsupported", "reason": "it has an encoder"}
    pathlib.Path(task["output"]).mkdir(parents=True)
    pathlib.Path(task["output"], "config.json").touch()
    pathlib.Path(task["output"], "miniature.json").write_text(json.dumps(made))
os._exit(0)
"""
AXES = 'vllm = ["0.26.0"]\narch = ["hopper"]'


@pytest.fixture(autouse=True)
def stand_in_oracle(index):
    pins = dict(requirement.split("==") for requirement in TOOL_REQUESTS["oracle"].requirements)
    index.add("transformers", pins["transformers"], files={"transformers/__init__.py": ORACLE, "torch.py": ""})
    index.add("safetensors", pins["safetensors"])


def assert_both_halves_ran(project):
    """The stand-in vLLM has a server and no engine, so a miniature that was made fails when it is served."""
    (cell,) = project.cells().values()
    checks = {check["name"]: check for check in cell["checks"]}
    assert checks["miniature:t5"]["status"] == "unsupported"
    assert checks["miniature:t5"]["cause"]["message"] == "it has an encoder"
    assert (checks["miniature:llama"]["status"], checks["miniature:llama"]["cause"]["kind"]) == ("fail", "import")


def test_each_miniature_gets_its_own_result_and_is_not_run_twice(anywhere):
    anywhere.write(AXES, 'miniatures = ["llama", "t5"]')
    anywhere("run", code=1)
    assert_both_halves_ran(anywhere)
    assert (anywhere.folder / "locks/small/oracle.txt").is_file()
    anywhere("run", code=1)
    assert len(anywhere.attempts()) == 1


def test_the_command_sets_the_oracle_up_and_writes_a_folder_or_nothing(project):
    project("miniature", "llama:fp8:seed3", "--lora", "--output", "made/llama")
    task = json.loads((project.folder / "made/llama/miniature.json").read_text())["task"]
    assert (task["source"], task["checkpoint"], task["seed"], task["lora"]) == ("llama", "fp8", 3, True)
    assert "it has an encoder" in project("miniature", "t5", "--output", "made/t5", code=2).stderr
    assert [path.name for path in (project.folder / "made").iterdir()] == ["llama"]
