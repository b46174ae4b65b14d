"""``pinmatrix run``."""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path

from pinmatrix.bundling.inventory import take_inventory
from pinmatrix.cli.common import add_matrix_argument, load_selection, matrix_path
from pinmatrix.cli.placement import add_batch_arguments, add_placement_arguments, open_supply
from pinmatrix.errors import InputError
from pinmatrix.executors.base import Executor
from pinmatrix.executors.local import LocalExecutor
from pinmatrix.executors.slurm import SlurmExecutor
from pinmatrix.executors.slurm_settings import load_cluster
from pinmatrix.judging.outcome import exit_code, last_line
from pinmatrix.locking.model import Lock, Package
from pinmatrix.matrix.model import Plan
from pinmatrix.matrix.plan import load_plan, select
from pinmatrix.pipeline import run_cells
from pinmatrix.reports.terminal import print_tables
from pinmatrix.runtimes.base import Runtime
from pinmatrix.runtimes.choice import choose_cluster_runtime, choose_runtime
from pinmatrix.runtimes.venv import ExistingRuntime
from pinmatrix.survey import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    add_matrix_argument(parser)
    add_placement_arguments(parser)
    add_batch_arguments(parser)
    parser.add_argument("--executor", choices=["local", "slurm"], default="local", help="where cells run")
    parser.add_argument(
        "--slurm-settings", type=Path, metavar="FILE", help="partitions, GPU types and limits (default: ./slurm.toml)"
    )
    parser.add_argument(
        "--slurm", action="append", default=[], metavar="KEY=VALUE", help="one such setting, as in arch.hopper.gpu=h100"
    )
    parser.add_argument("--env", metavar="PYTHON", help="test this environment in place of the matrix's versions")
    parser.add_argument("--rerun", action="store_true", help="run again what has a stored result")
    parser.add_argument("--strict", action="store_true", help="exit 3 unless every cell was decided")


def _existing(args: argparse.Namespace) -> tuple[Plan, Lock, Runtime]:
    inventory = take_inventory(os.path.abspath(shutil.which(args.env) or args.env))
    found = inventory.packages
    if "flashinfer-python" not in found:
        raise InputError(f"{args.env} has no flashinfer-python; name the Python of the environment that you serve from")
    projects = {"vllm": "vllm", "flashinfer": "flashinfer-python"}
    plan = load_plan(
        matrix_path(args), versions={axis: found[name] for axis, name in projects.items() if name in found}
    )
    packages = {name: Package(name, version, ()) for name, version in found.items()}
    python = inventory.python_version.rpartition(".")[0]
    lock = Lock(plan.cells[0].pair, python, plan.environment.platform, "as installed", packages)
    return plan, lock, ExistingRuntime(inventory.python)


def _executor(args: argparse.Namespace, runtime: Runtime) -> Executor:
    if args.executor == "slurm":
        return SlurmExecutor(runtime, load_cluster(args.slurm_settings, args.slurm), args.jobs)
    if args.slurm or args.slurm_settings:
        raise InputError("Slurm settings were given, but cells would run on this host; add --executor slurm")
    return LocalExecutor(runtime, args.jobs)


def run(args: argparse.Namespace) -> int:
    supply, installed = open_supply(args), None
    if args.env:
        plan, installed, runtime = _existing(args)
        cells = select(plan, args.only)
    else:
        plan, cells = load_selection(args)
        runtime = (choose_cluster_runtime if args.executor == "slurm" else choose_runtime)(args.runtime)
    settings = Settings(args.results, args.rerun, args.confirm, args.base_image, supply, installed)
    verdicts = run_cells(plan, cells, settings, runtime, _executor(args, runtime))
    print_tables(verdicts)
    print(last_line(verdicts))
    return exit_code(verdicts, strict=args.strict)
