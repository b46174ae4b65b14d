"""A matrix of miniatures, sweeps and GSM8K, run as an engineer would with a pool of processes.

It has pinmatrix's environments, prebuilt kernels, arguments and variables, and calls the same engine, oracle and sweep
code. Its processes share one set of compile caches, which starts empty. Each engine is a new Python.

The clock runs only while the GPU is needed: the miniatures are made before it starts, and scored after it stops.
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import by_hand
from harness import Bench, cores, the_gpu
from pool import Task, run_tasks

from pinmatrix.agent.children import ONE_THREAD
from pinmatrix.agent.protocol import Job
from pinmatrix.checks.miniature.cell.batch import ENGINE_VARIABLES, score_task
from pinmatrix.checks.miniature.cell.files import Run
from pinmatrix.checks.sweep.cell.catalog import SWEEPS
from pinmatrix.core.pins import ORACLE
from pinmatrix.jobs.describe import describe
from pinmatrix.jobs.folders import copy_cell_code
from pinmatrix.jobs.prepare import prepare
from pinmatrix.jobs.work import Work
from pinmatrix.runtimes.base import Invocation, Mount
from pinmatrix.runtimes.gpus import USABLE, Gpu

SWEEPS_A_PROCESS = 4
SERVE_ONE = """
import os, pathlib, sys
import vllm, vllm.entrypoints.cli.serve  # before FlashInfer, as in pinmatrix
from pinmatrix.checks.miniature.cell import engine, files
engine.serve(files.Run(pathlib.Path(sys.argv[1])), sys.argv[2:])
os._exit(0)  # unloading torch takes seconds
"""


@dataclass(frozen=True)
class Cell:
    work: Work
    folder: Path  # its processes start here, beside a copy of the in-cell code
    python: str
    job: Job  # the settings that pinmatrix would run it with
    env: dict[str, str]

    def settings(self, kind: str) -> list[dict[str, Any]]:
        return [check["settings"] for check in self.job["checks"] if check["kind"] == kind]

    def miniature(self, name: str) -> Run:
        # Named by its place, since a colon in a path would split a search path.
        return Run(self.folder / "miniatures" / str(self.work.cell.variant.checks.names.index(name)))

    def sweep_report(self, sweep: str) -> Path:
        return self.folder / f"{sweep}.json"


def set_up(bench: Bench, work: Work, root: Path, gpu: Gpu) -> Cell:
    folder = root / work.cell.id
    (folder / "scratch").mkdir(parents=True)
    copy_cell_code(folder)
    prepared = prepare(work, bench.runtime)
    caches = Mount(root / "caches", "/job-cache", writable=True)
    described = describe(work, work.cell.variant.checks, prepared, bench.runtime, folder, [gpu], caches=caches)
    invocation = Invocation([], described.mounts, described.job["env"], [gpu])
    env = bench.runtime.command(prepared.built, invocation).env | {"HF_HUB_OFFLINE": "1"}
    return Cell(work, folder, prepared.built.python, described.job, env)


def run_oracle(cell: Cell, action: str, tasks: list[dict[str, Any]]) -> None:
    if not tasks:
        return
    file = cell.folder / f"{action}.json"
    file.write_text(json.dumps(tasks))
    command = [cell.job["tools"][ORACLE], "-m", "pinmatrix.checks.miniature.cell.oracle", action, str(file)]
    env = cell.env | ONE_THREAD | {"CUDA_VISIBLE_DEVICES": ""}
    if by_hand.logged([*command, "--jobs", str(cores())], env, file.with_suffix(".log")):
        sys.exit(f"the oracle failed; see {file.with_suffix('.log')}")


def make_miniatures(cell: Cell) -> None:
    tasks = []
    for check in cell.settings("miniature"):
        run = cell.miniature(check["name"])
        run.folder.mkdir(parents=True)
        tasks.append({**check["task"], "output": str(run.model)})
    run_oracle(cell, "make", tasks)


def score_miniatures(cell: Cell) -> None:
    tasks = []
    for check in cell.settings("miniature"):
        run = cell.miniature(check["name"])
        if run.report.exists() and run.answers.exists():
            tasks.append(score_task(run, json.loads(run.report.read_bytes())))
    run_oracle(cell, "score", tasks)


def serve_miniature(cell: Cell, check: dict[str, Any]) -> None:
    run, engines = cell.miniature(check["name"]), check["engines"]
    command = [cell.python, "-c", SERVE_ONE, str(run.folder), *engines["args"]]
    env = {**ONE_THREAD, **cell.env, **engines["env"], **ENGINE_VARIABLES}
    with run.log.open("w") as log, suppress(subprocess.TimeoutExpired):  # an engine that hangs leaves no report
        subprocess.run(command, env=env, cwd=cell.folder, stdout=log, stderr=log, timeout=engines["timeout"])


def serve_gsm8k(cell: Cell, check: dict[str, Any]) -> None:
    server = cell.job["server"]
    assert server
    plain = by_hand.Cell(
        name=cell.work.cell.id,
        programs=Path(cell.python).parent,
        lm_eval=Path(cell.job["tools"][check["tool"]]).with_name("lm_eval"),
        model=Path(server["model"]),
        data=Path(check["data"]),
        args=tuple(server["args"]),
        env=server["env"],
        concurrency=check["concurrency"],
        repros={},
    )
    try:
        with by_hand.serving(plain, cell.env | plain.env, cell.folder / "server.log") as url:
            by_hand.evaluate(plain, url, cell.env | ONE_THREAD, cell.folder)
    except SystemExit as failure:  # it leaves no samples, and the other tasks go on
        print(failure, file=sys.stderr)


def server_tasks(cell: Cell) -> list[Task]:
    memory = cell.work.cell.variant.gpu_memory or the_gpu().memory
    tasks = []
    for check in cell.settings("eval"):
        tasks.append(Task(f"{cell.work.cell.id} {check['name']}", memory, partial(serve_gsm8k, cell, check)))
    return tasks


def sweep_tasks(cell: Cell) -> list[Task]:
    """A few sweeps of one size share a process, which saves imports and still ends long before the engines do."""
    by_memory: dict[int, list[str]] = {}
    for check in cell.settings("sweep"):
        by_memory.setdefault(SWEEPS[check["sweep"]].gpu_memory, []).append(check["sweep"])
    tasks = []
    for memory, names in by_memory.items():
        for first in range(0, len(names), SWEEPS_A_PROCESS):
            group = names[first : first + SWEEPS_A_PROCESS]
            command = [cell.python, "-W", "ignore", "-m", "pinmatrix.checks.sweep.cell.run", *group]
            run = partial(by_hand.logged, command, cell.env | ONE_THREAD, cell.folder / f"{group[0]}.log")
            tasks.append(Task(f"{cell.work.cell.id} sweeps {' '.join(group)}", memory, run))
    return tasks


def engine_tasks(cell: Cell) -> list[Task]:
    """Each family's first seed fills the caches for its others. Hybrids compile longest, so they start first.

    Their other seeds come last, when those kernels are most likely to be ready.
    """
    first_hybrids: list[Task] = []
    firsts: list[Task] = []
    repeats: list[Task] = []
    repeated_hybrids: list[Task] = []
    families = []
    for check in cell.settings("miniature"):
        made = json.loads(cell.miniature(check["name"]).description.read_bytes())
        if made["status"] != "ok":
            continue
        family = {**check["task"], "seed": None}
        if family in families:
            queue = repeated_hybrids if made["hybrid"] else repeats
        else:
            queue = first_hybrids if made["hybrid"] else firsts
            families.append(family)
        memory = cell.work.cell.variant.checks.engine_memory
        queue.append(Task(f"{cell.work.cell.id} {check['name']}", memory, partial(serve_miniature, cell, check)))
    return first_hybrids + firsts + repeats + repeated_hybrids


def run(bench: Bench, root: Path) -> tuple[list[Cell], dict[str, Any]]:
    """Return the cells, whose folders hold what was answered, and the times. ``root`` must be new."""
    gpu = the_gpu()
    (root / "caches").mkdir(parents=True)
    cells = [set_up(bench, work, root, gpu) for work in bench.work]

    start = time.monotonic()
    for cell in cells:
        make_miniatures(cell)
    phases = {"make": round(time.monotonic() - start, 1)}

    tasks = []
    for tasks_of in (server_tasks, sweep_tasks, engine_tasks):  # the longest first
        for cell in cells:
            tasks += tasks_of(cell)
    times = run_tasks(tasks, cores(), gpu.memory * USABLE)
    phases["gpu_held"] = times["seconds"]

    start = time.monotonic()
    for cell in cells:
        score_miniatures(cell)
    phases["score"] = round(time.monotonic() - start, 1)
    return cells, times | {"phases": phases}
