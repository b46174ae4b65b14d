"""Which miniatures are kept after the oracle has made them ahead of a job."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from pinmatrix.checks.kind import JobFiles, Workshop
from pinmatrix.checks.miniature.made import made_model, make_missing
from pinmatrix.checks.miniature.settings import Miniature

LLAMA = Miniature("miniature:llama", "llama")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("PINMATRIX_CACHE", str(tmp_path / "cache"))
    return JobFiles(tmp_path / "m.toml", tmp_path / "inputs", str(tmp_path / "inputs"), str, {}, tools={"oracle": "a"})


def make(checks, files, **statuses):
    """Return the sources that the oracle was asked for. A status of None is an oracle that died before it."""
    asked = []

    def oracle(title, tool, args):
        for task in json.loads(Path(args[3]).read_text()):
            asked.append(task["source"])
            Path(task["output"]).mkdir(exist_ok=True)
            if status := statuses.get(task["source"], "ok"):
                Path(task["output"], "miniature.json").write_text(json.dumps({"status": status}))

    make_missing(checks, Workshop(files, oracle))
    return asked


def test_only_what_failed_is_made_again(files):
    checks = [Miniature(f"miniature:{source}", source) for source in ("llama", "t5", "gemma2", "qwen3")]
    make(checks, files, t5="unsupported", gemma2="error", qwen3=None)
    assert [bool(made_model(check, files)) for check in checks] == [True, False, False, False]
    assert make(checks, files) == ["t5", "gemma2", "qwen3"]


@pytest.mark.parametrize("status", ["ok", "error"])
def test_a_damaged_model_is_never_served(files, status):
    make([LLAMA], files)
    Path(made_model(LLAMA, files), "miniature.json").write_bytes(b"")
    assert make([LLAMA], files, llama=status) == ["llama"]
    assert bool(made_model(LLAMA, files)) == (status == "ok")


@pytest.mark.parametrize(
    "change",
    [
        {"source": "qwen3"},
        {"seed": 1},
        {"form": "long"},
        {"checkpoint": "fp8"},
        {"lora": True},
        {"kv_scales": True},
        {"tensor_parallel": 2},
        {"trust_remote_code": True},
        {"files": (("./config.json", "a hash"),)},
    ],
)
def test_another_model_is_never_taken_for_it(files, change):
    make([LLAMA], files)
    assert made_model(replace(LLAMA, name="renamed"), files)
    assert not made_model(replace(LLAMA, **change), files)


def test_another_oracle_makes_its_own(files):
    make([LLAMA], files)
    assert not made_model(LLAMA, replace(files, tools={"oracle": "b"}))
