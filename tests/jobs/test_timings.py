"""The estimate of GPU time, and the progress that a run shows."""

import json
import pty
import sys
from dataclasses import replace

import pytest
from support.matrix_files import AXES
from support.stored import run, seen, write

from pinmatrix.cli import main
from pinmatrix.cli.live import live_view
from pinmatrix.core.progress import Tally, board, counting, set_detail, step
from pinmatrix.jobs.pending import seconds_to_run
from pinmatrix.jobs.perform import next_check
from pinmatrix.jobs.timings import model_billions
from pinmatrix.jobs.work import Work
from pinmatrix.matrix.plan import load_plan

TIMED = run(seen("server", seconds=500), seen("gsm8k", kind="eval", seconds=100))


@pytest.fixture
def matrix(tmp_path):
    def matrix(model, evals='"gsm8k"'):
        text = f'{AXES}[defaults]\nmodel = "{model}"\n[checks]\nevals = {evals}\n[variants.a]\n[variants.b]\n'
        (tmp_path / "m.toml").write_text(text)
        return tmp_path / "m.toml"

    return matrix


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("openai/gpt-oss-120b", 120),
        ("org/SmolLM2-360M-Instruct", 0.36),
        ("org/Llama-3.1-8B-Instruct-4bit", 8),
        ("org/Mixtral-8x7B-v0.1", 56),
        ("org/Qwen3-30B-A3B", 30),
        ("7b/DeepSeek-V3.2-NVFP4", None),
    ],
)
def test_a_name_gives_the_size(tmp_path, name, billions):
    assert model_billions(name, tmp_path / "m.toml") == billions


def test_local_weights_come_before_the_name(tmp_path):
    (tmp_path / "70b").mkdir()
    with (tmp_path / "70b/model.safetensors").open("wb") as file:
        file.truncate(6 << 30)
    assert model_billions("./70b", tmp_path / "m.toml") == 3


def test_plan_goes_by_stored_results_and_else_by_size(matrix, tmp_path, capsys):
    def said(*args):
        assert main(["plan", str(matrix(*args)), "--results", str(tmp_path / "results")]) == 0
        return capsys.readouterr().out

    assert "4 GPU minutes with a small model on Hopper," in said("org/x-360M")
    assert "unknown size counts as small" in said("org/x")
    assert "35 GPU minutes with up to 120B parameters" in said("org/x-120b")
    write(tmp_path / "results", load_plan(matrix("org/x-120b")).cells[0], TIMED)
    assert "20 GPU minutes going by stored results," in said("org/x-120b")
    assert "stored" not in said("org/y-120b") + said("org/x-120b", '[{ task = "gsm8k", limit = 200 }]')


@pytest.mark.parametrize(
    ("miniatures", "minutes"), [('["llama"]', 2), ('["core"]', 2), ('["core", "core:seed1", "core:seed2"]', 3)]
)
def test_miniatures_share_one_start(tmp_path, capsys, miniatures, minutes):
    (tmp_path / "m.toml").write_text(f"{AXES}[checks]\nminiatures = {miniatures}\n")
    assert main(["plan", str(tmp_path / "m.toml")]) == 0
    assert f"roughly {minutes} GPU minutes" in capsys.readouterr().out


def test_a_run_counts_only_what_is_left(matrix, tmp_path):
    plan = load_plan(matrix("org/x"))
    write(tmp_path, plan.cells[0], TIMED)
    work = [Work(plan, cell, None, tmp_path) for cell in plan.cells]
    assert list(seconds_to_run(work).values()) == [0, 600]
    assert list(seconds_to_run([replace(item, rerun=True) for item in work]).values()) == [600, 600]


def test_the_time_left():
    tally = Tally(dict.fromkeys("abcd", 600), at_once=2, started={"a": 0, "b": 0, "c": 0}, done={"a"})
    assert tally.summary(300) == "1 of 4 cells done, about 10 minutes on the GPU left"
    tally.done.add("d")
    assert tally.summary(900) == "2 of 4 cells done, taking longer than estimated"


def test_a_job_shows_the_check_that_it_has_reached(tmp_path):
    job = {"server": {"model": "m"}, "checks": [{"name": "gsm8k", "served": True}, {"name": "r", "served": False}]}
    assert next_check(job, tmp_path) == "install, 1 of 4"
    (tmp_path / "out").mkdir()
    (tmp_path / "out/result.json").write_text(json.dumps({"observations": [{"name": "install"}, {"name": "r"}]}))
    assert next_check(job, tmp_path) == "server, 3 of 4"


def test_one_line_stands_for_every_step():
    with counting(Tally({"a": 60}, 1)), step("running a"), step("installing b"):
        board.steps[0].detail = lambda: "server"
        line = board.line(board.steps[0].start + 30)
    assert line.startswith("0 of 1 cell done, about 1 minute on the GPU left; running a (server): 30 s so far; inst")
    assert not board.line(0)


@pytest.mark.parametrize("term", ["xterm", "dumb"])
def test_only_a_terminal_that_can_redraw_gets_the_view(monkeypatch, term):
    screen, terminal = pty.openpty()
    monkeypatch.setenv("TERM", term)
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        with monkeypatch.context() as patch, counting(Tally({"a": 60}, 1)), step("running [a]"):
            patch.setattr(sys, "stderr", stream)
            set_detail(lambda: "server")
            with live_view():
                print("a line", file=sys.stderr)
        print("end", file=stream, flush=True)
        text = b""
        while b"end" not in text:
            text += shown.read(4096)
    assert b"a line" in text
    assert [part in text for part in (b"0 of 1 cell done", b"running [a]", b"server")] == [term == "xterm"] * 3
