"""benchmarks/release_time.py from end to end, from a bundle, on a stand-in GPU. No time here means anything."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.local_index import LocalIndex
from support.stand_in_host import make_project
from support.stand_ins_without_torch import fill_index

from pinmatrix.bundling import tool
from pinmatrix.cli import main
from pinmatrix.core.files import sha256_of
from pinmatrix.upstream.datasets import DATA_SETS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("release_time")]

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "release_time.py"
CELL = "vllm0.26.0-fi0.6.14-sm90-"
VARIANTS = """
[variants.flash_attn]
model = "./model"
gpu_memory = 10
env = {{ STAND_IN_ANSWERS = "{answers}" }}
checks.evals = [{{ task = "gsm8k_fixed", name = "gsm8k", data = "./sums", margin = 20 }}]
[variants.triton]
extends = "flash_attn"
attention_backend = "TRITON_ATTN"
baseline = "flash_attn"
env = {{ STAND_IN_ANSWERS = "{answers}", STAND_IN_ACCURACY = "0.5" }}
[variants.miniatures]
attention_backend = "FLASH_ATTN"
env = {{ STAND_IN_LOGS = "{logs}", VLLM_TRITON_FORCE_FIRST_CONFIG = "1" }}
checks.miniatures = ["gemma2", "mamba2:seed1", "mamba2", "t5"]
[variants.sweeps]
checks.sweeps = ["softmax", "activation", "trtllm"]
"""
ENGINES = 3  # in each run


def pack_bundle(root, monkeypatch):
    with LocalIndex() as index:
        fill_index(index, root / "numpy")
        index.use(monkeypatch)
        project = make_project(root, monkeypatch, "venv")
        project.add_model()
        sums = project.folder / "sums"
        sums.mkdir()
        rows = [json.dumps({"question": f"Double {n}.", "answer": f"#### {2 * n}"}) + "\n" for n in range(40)]
        for split in ("train", "test"):
            (sums / f"{split}.jsonl").write_text("".join(rows))
        hashes = {file.name: sha256_of(file) for file in sums.iterdir()}
        variants = VARIANTS.format(answers=sums / "test.jsonl", logs=root)
        project.write('vllm = ["0.26.0"]\narch = ["hopper"]', variants)
        monkeypatch.setitem(DATA_SETS, "gsm8k", replace(DATA_SETS["gsm8k"], files=hashes))
        monkeypatch.setattr(tool, "dependencies", lambda python, platform: [])  # the test index has none of them
        assert main(["bundle", str(project.folder / "pinmatrix.toml"), "--output", str(root / "bundle")]) == 0
    shutil.rmtree(root / "cache")


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Builds with no GPU in sight, and then does the other steps in a second command."""
    root = tmp_path_factory.mktemp("release")

    def benchmark(*options, folder=root / "work", code=0):
        command = [sys.executable, BENCHMARK, folder, "--bundle", root / "bundle", "--matrix", "small", *options]
        done = subprocess.run(command, capture_output=True, text=True, cwd=root)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def engines():
        return [json.loads(line) for line in (root / "engines.jsonl").read_text().splitlines()]

    with pytest.MonkeyPatch.context() as monkeypatch:
        pack_bundle(root, monkeypatch)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        built = benchmark("--step", "build")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        (caches,) = root.glob("cache/jit/*/venv-*")
        (caches / "triton").mkdir()
        (caches / "triton/kernel").touch()  # as an earlier run on the GPU would leave it
        rest = benchmark()
        figures = json.loads((root / "work/release_time.json").read_text())
        yield SimpleNamespace(root=root, benchmark=benchmark, engines=engines, said=(built, rest), figures=figures)


def test_a_step_that_is_saved_is_not_done_again(ran):
    built, rest = ran.said
    assert "still to do: cold, warm, script" in built.stdout
    assert [line.partition(":")[0] for line in rest.stdout.splitlines()[:-1]] == ["cold", "warm", "script"]


@pytest.mark.parametrize("way", ["pinmatrix", "warm", "parallel_script"])
def test_each_way_finds_the_planted_faults_and_no_other(ran, way):
    assert {name.removeprefix(CELL): cell["verdicts"] for name, cell in ran.figures[way]["cells"].items()} == {
        "flash_attn": {"gsm8k": "pass"},
        "triton": {"gsm8k": "fail"},
        "miniatures": {
            "miniature:gemma2": "fail",
            "miniature:mamba2:seed1": "pass",
            "miniature:mamba2": "pass",
            "miniature:t5": "unsupported",
        },
        "sweeps": {"sweep:softmax": "fail", "sweep:activation": "pass"},
    }


def test_the_figures_count_only_what_answered_and_only_time_on_the_gpu(ran):
    figures = ran.figures
    assert (figures["miniature_runs"], figures["verdicts_agree"]) == (ENGINES, True)
    assert figures["build"]["install_and_bytecode_cpu_seconds"] > 0
    assert 0 < figures["pinmatrix_seconds"] < figures["pinmatrix"]["command_seconds"]
    assert 0 < figures["inference_floor_seconds"] < figures["warm_seconds"]
    last_end = max(task["end"] for task in figures["parallel_script"]["tasks"].values())
    assert figures["parallel_script_seconds"] == pytest.approx(last_end, abs=0.5)


def test_both_ways_start_cold_in_caches_of_their_own_with_the_same_switches(ran):
    notes = ran.engines()
    cold, warm, script = (notes[start : start + ENGINES] for start in range(0, 3 * ENGINES, ENGINES))
    assert [all(note["warm"] for note in step) for step in (cold, warm, script)] == [False, True, False]
    assert len({note["caches"] for note in script}) == 1
    assert script[0]["caches"] != cold[0]["caches"]
    assert all(note["switches"] == cold[0]["switches"] for note in script)
    assert script[0]["switches"][1]["VLLM_TRITON_FORCE_FIRST_CONFIG"] == "1"


def test_the_script_starts_the_longest_first_and_a_hybrids_other_seeds_last(ran):
    started = [name.partition(" ")[2] for name in ran.figures["parallel_script"]["tasks"]]
    miniatures = ["miniature:mamba2:seed1", "miniature:gemma2", "miniature:mamba2"]
    assert started == ["gsm8k", "gsm8k", "sweeps softmax activation", *miniatures]


def test_a_new_host_fills_its_caches_before_the_warm_step_and_a_disagreement_fails(ran, tmp_path):
    for step in ("build", "cold", "script"):
        shutil.copy(ran.root / f"work/{step}.json", tmp_path)
    script = json.loads((tmp_path / "script.json").read_text())
    script["cells"][f"{CELL}sweeps"]["verdicts"]["sweep:softmax"] = "pass"
    (tmp_path / "script.json").write_text(json.dumps(script))
    shutil.rmtree(ran.root / "cache/jit")
    before = len(ran.engines())

    done = ran.benchmark(folder=tmp_path, code=1)

    assert [note["warm"] for note in ran.engines()[before + ENGINES :]] == [True] * ENGINES
    assert "the verdicts disagree" in done.stderr
    figures = json.loads((tmp_path / "release_time.json").read_text())
    assert figures["disagreements"] == {
        f"{CELL}sweeps sweep:softmax": {"cold": "fail", "warm": "fail", "script": "pass"}
    }
    assert figures["pinmatrix_seconds"] == ran.figures["pinmatrix_seconds"]
