"""Engines are forks of one process, and what happens to one stays with it."""

import json
import os
import signal
import subprocess
import sys
import time
from argparse import Namespace

import pytest
from support.agent_cell import alive, eventually

from pinmatrix.checks.miniature.cell import engines
from pinmatrix.checks.miniature.cell.files import Run
from pinmatrix.checks.miniature.cell.hangs import hang_reason
from pinmatrix.checks.miniature.cell.settings import Unsupported, fit_to_miniature

# Forking pytest itself is harmless here: the children run none of its threads' code.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def serve(run, arguments):
    how = run.folder.name
    if how == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "hangs":
        run.started.write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        time.sleep(600)
    while how == "slow1" and not run.folder.with_name("slow2").joinpath("engine.log").exists():
        time.sleep(0.01)
    if how == "lingers":
        run.report.touch()
        while not run.folder.with_name("serves").joinpath("engine.log").exists():
            time.sleep(0.01)
    if how == "long1":
        time.sleep(json.loads(Run(run.folder.with_name("llama1")).ending.read_text())["seconds"] + 0.3)
    if how == "exits":
        sys.exit(2)
    os.write(1, " ".join(arguments).encode())


def serve_all(folder, names, timeout, at_once=2):
    runs = {name: Run(folder / name) for name in names}
    for name, run in runs.items():
        run.model.mkdir(parents=True)
        made = {"status": "unsupported" if name == "unmade" else "ok", "model_type": name.rstrip("12")}
        run.config.write_text(made["model_type"])
        run.description.write_text(json.dumps(made | {"hybrid": name.startswith("mamba")}))
    folders = [str(run.folder) for run in runs.values()]
    plan = {"runs": folders, "args": ["-O0"], "at_once": at_once, "timeout": timeout}
    engines.serve_all(plan, serve)
    return runs


def test_a_crash_costs_one_miniature(tmp_path):
    runs = serve_all(tmp_path, ["crashes", "exits", "unmade", "serves"], timeout=600)
    codes = {name: json.loads(run.ending.read_text())["code"] for name, run in runs.items() if run.ending.exists()}
    assert codes == {"crashes": -signal.SIGKILL, "exits": 2, "serves": 0}
    assert runs["serves"].log.read_text() == "-O0"


def test_each_family_starts_before_any_repeats_and_hybrids_lead(tmp_path):
    runs = serve_all(tmp_path, ["llama1", "llama2", "mamba1", "mamba2", "gemma1"], timeout=600, at_once=1)
    order = sorted(runs, key=lambda name: runs[name].ending.stat().st_mtime_ns)
    assert order[:3] == ["mamba1", "llama1", "gemma1"]


def test_the_repeats_of_the_family_that_took_longest_lead(tmp_path):
    runs = serve_all(tmp_path, ["llama1", "llama2", "long1", "long2"], timeout=600, at_once=1)
    assert runs["long2"].ending.stat().st_mtime_ns < runs["llama2"].ending.stat().st_mtime_ns


def test_a_repeat_whose_first_is_still_compiling_goes_last(tmp_path):
    runs = serve_all(tmp_path, ["slow1", "slow2", "llama1", "llama2"], timeout=600)
    assert runs["llama2"].ending.stat().st_mtime_ns < runs["slow2"].ending.stat().st_mtime_ns


def test_the_next_engine_starts_while_one_that_has_answered_is_still_leaving(tmp_path):
    runs = serve_all(tmp_path, ["lingers", "serves"], timeout=30, at_once=1)
    assert [json.loads(run.ending.read_text())["code"] for run in runs.values()] == [0, 0]


@pytest.mark.slow
def test_an_engine_that_hangs_is_killed_with_its_children(tmp_path):
    runs = serve_all(tmp_path, ["hangs", "serves"], timeout=3)
    assert [json.loads(run.ending.read_text())["timed_out"] for run in runs.values()] == [True, False]
    eventually(lambda: not alive(int(runs["hangs"].started.read_text())))


FP8_WINDOW = "batch_prefill_with_kv_cache_dtype_q_e4m3_dtype_kv_e4m3_posenc_0_use_swa_True_f16qk_False_sm90"


@pytest.mark.parametrize(
    ("module", "flashinfer", "hangs"),
    [
        (FP8_WINDOW, "0.6.14", True),
        (FP8_WINDOW, "0.6.15.post1", False),
        (FP8_WINDOW.replace("swa_True", "swa_False"), "0.6.14", False),
        (FP8_WINDOW.replace("q_e4m3", "q_bf16"), "0.6.14", False),
        ("tinygemm2", "0.6.11.post2", True),
        ("tinygemm2", "0.6.4", False),
    ],
)
def test_kernels_that_can_hang_are_known_by_name_and_release(module, flashinfer, hangs):
    assert bool(hang_reason(module, flashinfer)) == hangs


def fitted(made=(), **given):
    defaults = dict.fromkeys(["speculative_config", "quantization", "max_num_seqs", "max_num_batched_tokens"])
    defaults |= dict.fromkeys(["enable_chunked_prefill", "enable_prefix_caching", "kv_cache_memory_bytes"])
    parsed = Namespace(**{**defaults, "data_parallel_size": 1, **given})
    miniature = {"max_model_len": 2048, "vocab_size": 256, "checkpoint": "none", "adapter": None}
    fit_to_miniature(parsed, {**miniature, "hybrid": False, "moe": False, **dict(made)})
    return parsed


def test_settings_of_the_real_model_give_way_and_those_that_choose_kernels_stay():
    given = {"max_model_len": 131072, "tokenizer": "org/model", "max_num_batched_tokens": 64, "block_size": 32}
    parsed = fitted({"checkpoint": "nvfp4"}, quantization="modelopt_fp4", kv_cache_dtype="fp8", **given)
    assert (parsed.max_model_len, parsed.tokenizer, parsed.quantization) == (2048, None, None)
    assert (parsed.max_num_batched_tokens, parsed.block_size, parsed.kv_cache_dtype) == (64, 32, "fp8")


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"data_parallel_size": 2}, "data parallelism"),
        ({"speculative_config": {"method": "mtp"}}, "no draft model"),
        ({"quantization": "awq"}, "--quantization awq"),
    ],
)
def test_a_setting_that_no_miniature_can_follow_is_unsupported(given, reason):
    with pytest.raises(Unsupported, match=reason):
        fitted(**given)


def test_a_fork_starts_cuda_before_vllm_can(monkeypatch, tmp_path):
    order = []
    monkeypatch.setattr(engines, "use_gpu", lambda: order.append("cuda"))
    monkeypatch.setattr(engines.engine, "serve", lambda run, arguments: order.append("vllm"))
    for sharing in ("share_triton_compiles", "share_inductor_cache"):
        monkeypatch.setattr(engines, sharing, lambda *_: None)
    run = Run(tmp_path)
    run.model.mkdir()
    run.config.touch()
    engines._serve_on_gpu(run, [])
    assert order == ["cuda", "vllm"]
