"""A matrix run as a person would, with nothing of pinmatrix: for each cell, serve, wait, lm_eval, stop, the repros."""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

START_UP_SECONDS = 1800
REQUESTS_TOOK = re.compile(r"Requesting API: 100%.*?\[(\d+):(\d+)<")  # lm_eval's progress bar


@dataclass(frozen=True)
class Cell:
    name: str
    programs: Path  # the bin folder of an environment with vLLM
    lm_eval: Path
    model: Path
    data: Path
    args: tuple[str, ...]
    env: dict[str, str]
    concurrency: int
    repros: dict[str, Path]


def write_task(cell: Cell, file: Path) -> None:
    """lm-eval's GSM8K on local files, with the shots and stops of vLLM's own script."""
    (stock,) = cell.lm_eval.parents[1].glob("lib/*/site-packages/lm_eval/tasks/gsm8k/gsm8k.yaml")
    task = {
        "include": str(stock),
        "task": "gsm8k_fixed",
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {split: str(cell.data / f"{split}.jsonl") for split in ("train", "test")}},
        "fewshot_config": {"sampler": "first_n"},
        "generation_kwargs": {"until": ["Question", "Assistant:", "<|separator|>"], "temperature": 0.0},
    }
    file.write_text(json.dumps(task))


def variables(cell: Cell, home: Path) -> dict[str, str]:
    """Every cache starts empty in ``home``, and is kept from cell to cell. With no MAX_JOBS, all cores compile."""
    kept = ("LANG", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CUDA_HOME", "CUDA_VISIBLE_DEVICES")
    return {name: os.environ[name] for name in kept if name in os.environ} | {
        "PATH": f"{cell.programs}:{os.environ['PATH']}",
        "HOME": str(home),
        "TMPDIR": str(home),
        "HF_HUB_OFFLINE": "1",
        "FLASHINFER_CUBINS_REPOSITORY": "none",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        **cell.env,
    }


@contextmanager
def serving(cell: Cell, env: dict[str, str], log: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ours = ["--host", "127.0.0.1", "--port", str(port), "--served-model-name", cell.name]
    command = [str(cell.programs / "vllm"), "serve", str(cell.model), *cell.args, "--disable-uvicorn-access-log", *ours]
    with log.open("w") as file:
        server = subprocess.Popen(command, env=env, stdout=file, stderr=file, start_new_session=True)
    try:
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + START_UP_SECONDS
        while not answers(f"{url}/health"):
            if server.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"the server of {cell.name} did not start; see {log}")
            time.sleep(0.2)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def answers(url: str) -> bool:
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
        return True
    return False


def evaluate(cell: Cell, url: str, env: dict[str, str], folder: Path) -> int:
    """Returns the seconds for which requests were in flight."""
    write_task(cell, folder / "task.yaml")
    model = f"model={cell.name},base_url={url}/v1/completions,num_concurrent={cell.concurrency},timeout=3600"
    command = [str(cell.lm_eval), "--model", "local-completions", "--tasks", str(folder / "task.yaml")]
    command += ["--model_args", f"{model},tokenizer_backend=None", "--log_samples", "--output_path", str(folder)]
    if logged(command, env, folder / "lm_eval.log"):
        raise SystemExit(f"lm_eval failed for {cell.name}; see {folder / 'lm_eval.log'}")
    next(folder.rglob("samples_*.jsonl")).rename(folder / "samples.jsonl")
    minutes, seconds = REQUESTS_TOOK.findall((folder / "lm_eval.log").read_text())[-1]
    return 60 * int(minutes) + int(seconds)


def logged(command: list[str], env: dict[str, str], log: Path) -> int:
    with log.open("w") as file:
        return subprocess.run(command, env=env, stdout=file, stderr=file, cwd=log.parent).returncode


def run_cell(cell: Cell, home: Path, folder: Path) -> dict[str, Any]:
    env, marks = variables(cell, home), [time.monotonic()]
    with serving(cell, env, folder / "server.log") as url:
        marks.append(time.monotonic())
        inference = evaluate(cell, url, env, folder)
    marks.append(time.monotonic())
    python = str(cell.programs / "python")
    codes = {name: logged([python, str(path)], env, folder / f"{name}.log") for name, path in cell.repros.items()}
    marks.append(time.monotonic())
    phases = {name: round(marks[i + 1] - marks[i], 1) for i, name in enumerate(("server", "eval", "repro"))}
    return {"phases": phases, "inference_seconds": inference, "exit_codes": codes}


def run(cells: list[Cell], folder: Path) -> dict[str, Any]:
    """``folder`` must be new. Each cell leaves its logs and ``samples.jsonl`` in a folder of its name."""
    home, done = folder / "home", {}
    home.mkdir(parents=True)
    start = time.monotonic()
    for cell in cells:
        (folder / cell.name).mkdir()
        done[cell.name] = run_cell(cell, home, folder / cell.name)
        print(cell.name, done[cell.name]["phases"], file=sys.stderr)
    seconds = round(time.monotonic() - start, 1)
    compiled = sorted(library.stem for library in home.glob(".cache/flashinfer/**/*.so"))
    return {"seconds": seconds, "cells": done, "kernels_compiled": compiled}
