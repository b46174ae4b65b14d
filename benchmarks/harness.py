"""What gpu_time.py and release_time.py share: a matrix and its work folder, cold caches, and a run of pinmatrix."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pinmatrix.building.kernels import KernelStore, triton_caches
from pinmatrix.checks.evals.judge import pair_answers
from pinmatrix.checks.evals.lm_eval_files import read_both
from pinmatrix.checks.evals.paired import decide
from pinmatrix.checks.evals.settings import Eval
from pinmatrix.cli.placement import open_supply
from pinmatrix.core import paths
from pinmatrix.executors.local import in_parallel
from pinmatrix.jobs.prepare import prepare
from pinmatrix.jobs.work import Work
from pinmatrix.matrix.plan import load_plan
from pinmatrix.preflight import Settings, run_preflight
from pinmatrix.runtimes.gpus import Gpu, find_gpus
from pinmatrix.runtimes.venv import VenvRuntime

FILTER = "flexible-extract"  # the one that pinmatrix scores by


@dataclass(frozen=True)
class Bench:
    folder: Path
    matrix: Path
    bundle: Path | None
    work: list[Work]
    runtime: VenvRuntime = field(default_factory=VenvRuntime)

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name


def parse_arguments(description: str | None, matrix: Path, steps: Collection[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the work folder")
    parser.add_argument("--step", action="append", choices=steps, help="do only this; repeatable")
    parser.add_argument("--bundle", type=Path, metavar="DIR", help="take everything from a bundle of the matrix")
    parser.add_argument("--matrix", type=Path, default=matrix, help="another matrix with the same kinds of check")
    return parser.parse_args(namespace=argparse.Namespace(registry=None, only=[]))


def open_bench(args: argparse.Namespace) -> Bench:
    # Nothing is stored under these results, so a build learns no kernel from an earlier run on the GPU.
    settings = Settings(args.folder / "no-results", supply=open_supply(args))
    plan = load_plan(args.matrix)
    work = []
    for item in run_preflight(plan, plan.cells, settings):
        if item.blocked or not item.work:
            sys.exit(f"{item.cell.id} cannot run; see `pinmatrix build {args.matrix}`")
        work.append(item.work)
    args.folder.mkdir(parents=True, exist_ok=True)
    return Bench(args.folder.absolute(), args.matrix, args.bundle, work)


def the_gpu() -> Gpu:
    gpus = find_gpus()
    if len(gpus) != 1:
        sys.exit(f"this host shows {len(gpus)} GPUs; choose one with CUDA_VISIBLE_DEVICES")
    return gpus[0]


def cores() -> int:
    return len(os.sched_getaffinity(0))


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def host() -> dict[str, Any]:
    gpu, date = the_gpu(), time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {"gpu": gpu.name, "driver": gpu.driver, "cores": cores(), "started": date}


def kernel_cpu_seconds(bench: Bench) -> dict[str, float]:
    """The prebuilt FlashInfer modules, each with the CPU time of the host that compiled it."""
    seconds: dict[str, float] = {}
    for work in bench.work:
        for file in KernelStore.of(work.recipe.lock, work.recipe.toolkit, work.recipe.arch).folder.glob("*.json"):
            outcome = json.loads(file.read_bytes())
            if outcome["state"] == "compiled":  # of several calls that load one module, one has its time
                name = outcome["name"]
                seconds[name] = max(seconds.get(name, 0.0), outcome.get("cpu_seconds", 0.0))
    return seconds


def build(bench: Bench) -> dict[str, Any]:
    """Do what `pinmatrix build` does."""
    in_parallel(lambda work: prepare(work, bench.runtime), bench.work, len(bench.work))
    return {"kernel_cpu_seconds": kernel_cpu_seconds(bench)}


def compile_caches(work: Work) -> Path:
    return paths.cache("jit", work.recipe.key())


def reset_caches(bench: Bench) -> float:
    """Leave in them what `pinmatrix build` does, and nothing of a run. Returns the CPU seconds of putting that back."""
    build(bench)
    for work in bench.work:
        shutil.rmtree(compile_caches(work), ignore_errors=True)
        if triton := triton_caches(work.recipe.lock, work.recipe.arch):
            shutil.rmtree(triton, ignore_errors=True)
    shutil.rmtree(paths.cache("miniatures"), ignore_errors=True)
    before = cpu_seconds()
    build(bench)
    return round(cpu_seconds() - before, 1)


def run_pinmatrix(bench: Bench, results: Path, *options: str) -> tuple[int, float]:
    """Run all the cells at once, and return the command's exit code and its seconds."""
    command = [sys.executable, "-m", "pinmatrix", "run", str(bench.matrix), "--results", str(results)]
    command += ["--runtime=venv", f"--jobs={len(bench.work)}", *options]
    if bench.bundle:
        command.append(f"--bundle={bench.bundle}")
    start = time.monotonic()
    code = subprocess.run(command, stdout=sys.stderr).returncode
    return code, round(time.monotonic() - start, 1)


def judge_samples(check: Eval, baseline: Path, candidate: Path) -> str:
    """Judge two of lm_eval's sample files, as `pinmatrix compare` would."""
    files = read_both(baseline, candidate, filter=FILTER)
    paired = pair_answers(files.baseline, files.candidate)
    if isinstance(paired, str):
        sys.exit(paired)
    return decide(paired, margin=check.margin, floor=check.floor).status
