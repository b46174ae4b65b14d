"""Time how long qualifying one vLLM release holds a GPU, with pinmatrix and with a parallel script.

  build    installs and compiles, and needs no GPU
  cold     runs pinmatrix with nothing in its compile caches but what a build puts there
  warm     runs it again, with --rerun
  script   runs parallel_script.py, from empty caches of its own

Each step leaves STEP.json in the work folder as it ends. Without --step, a step that has its file is not repeated, so
those files are all that another host needs to go on. Once all four are there, the figures go to release_time.json
beside them. The exit code is 1 if the verdicts disagree.
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

import harness
import parallel_script
from harness import Bench
from release_figures import read_run, summary
from script_verdicts import verdicts_of

from pinmatrix.agent.modules import built_modules
from pinmatrix.checks.evals.settings import Eval
from pinmatrix.checks.registry import kind_of
from pinmatrix.core import paths
from pinmatrix.core.files import key_of, write_atomic
from pinmatrix.executors.local import in_parallel
from pinmatrix.jobs.keys import specs_of
from pinmatrix.jobs.prepare import build_environment
from pinmatrix.runtimes.venv import READY

MATRIX = Path(__file__).with_suffix(".toml")
FILLED = "filled-by-release-time"  # in the compile caches, once a whole run has used them


def require_scriptable(bench: Bench) -> None:
    """Refuse a matrix of which the script would do less than pinmatrix, before any GPU time is spent."""
    for work in bench.work:
        checks = work.cell.variant.checks
        kinds = {kind_of(check).name for check in checks}
        tasks = [check.task for check in checks.of(Eval)]
        wanted_tasks = ["gsm8k_fixed"] if checks.needs_server else []
        if not kinds <= {"miniature", "sweep", "eval"} or tasks != wanted_tasks:
            sys.exit(f"{work.cell.id}: the script runs only miniatures, sweeps, and one gsm8k_fixed for each server")


def conditions(bench: Bench) -> dict[str, Any]:
    matrix_key = key_of({work.cell.id: specs_of(work) for work in bench.work})
    return harness.host() | {"matrix_key": matrix_key, "prebuilt_kernels": sorted(harness.kernel_cpu_seconds(bench))}


def build(bench: Bench) -> dict[str, Any]:
    """The install's CPU time is null if one of the environments was there already."""
    was_installed = False
    for work in bench.work:
        for venv in work.recipe.locks:
            was_installed |= paths.cache("envs", work.recipe.key(venv), READY).exists()
    start, before = time.monotonic(), harness.cpu_seconds()
    in_parallel(lambda work: build_environment(work, bench.runtime, kernels=False), bench.work, len(bench.work))
    install = None if was_installed else round(harness.cpu_seconds() - before, 1)
    built = harness.build(bench)
    return built | {"install_and_bytecode_cpu_seconds": install, "seconds": round(time.monotonic() - start, 1)}


def run_pinmatrix(bench: Bench, name: str, *options: str) -> dict[str, Any]:
    """Each run has new results. From earlier ones pinmatrix would prebuild kernels that the other steps lack."""
    results, where = bench.fresh(f"results-{name}"), conditions(bench)
    code, seconds = harness.run_pinmatrix(bench, results, *options)
    if code not in (0, 1, 3):  # with 3 some check is an error, which the verdicts show
        sys.exit(f"pinmatrix run ended with {code}")
    figures = read_run(results)
    for work in bench.work:
        (harness.compile_caches(work) / FILLED).touch()
    return where | {"command_seconds": seconds} | figures


def cold(bench: Bench) -> dict[str, Any]:
    ahead = harness.reset_caches(bench)
    return {"ahead_cpu_seconds": ahead} | run_pinmatrix(bench, "cold")


def warm(bench: Bench) -> dict[str, Any]:
    if not all((harness.compile_caches(work) / FILLED).exists() for work in bench.work):
        print("this host's caches are cold, so a run that does not count fills them first", file=sys.stderr)
        harness.build(bench)
        run_pinmatrix(bench, "filling")
    return run_pinmatrix(bench, "warm", "--rerun")


def script(bench: Bench) -> dict[str, Any]:
    harness.build(bench)
    where = conditions(bench)
    cells, times = parallel_script.run(bench, bench.fresh("script"))
    compiled = sorted(name for name, _ in built_modules(cells[0].env))
    judged = {cell.work.cell.id: {"verdicts": verdicts_of(cell)} for cell in cells}
    return where | times | {"kernels_compiled": compiled, "cells": judged}


STEPS = {"build": build, "cold": cold, "warm": warm, "script": script}


def main() -> None:
    args = harness.parse_arguments(__doc__, MATRIX, STEPS)
    bench = harness.open_bench(args)
    require_scriptable(bench)
    files = {step: bench.folder / f"{step}.json" for step in STEPS}
    output = bench.folder / "release_time.json"
    output.unlink(missing_ok=True)
    for step in args.step or [step for step in STEPS if not files[step].exists()]:
        figures = STEPS[step](bench)
        write_atomic(files[step], json.dumps(figures, indent=1) + "\n")
        print(f"{step}: {figures['seconds']} s, saved in {files[step]}", flush=True)
    left = [step for step in STEPS if not files[step].exists()]
    if left:
        print(f"still to do: {', '.join(left)}")
        return
    figures = summary({step: json.loads(file.read_bytes()) for step, file in files.items()})
    write_atomic(output, json.dumps(figures, indent=1) + "\n")
    print(f"wrote {output}")
    if not figures["verdicts_agree"]:
        sys.exit(f"the verdicts disagree: {json.dumps(figures['disagreements'], indent=1)}")


if __name__ == "__main__":
    main()
