"""``pinmatrix upgrade``"""

import argparse
import json
import os
from dataclasses import replace
from pathlib import Path

from pinmatrix.building.recipe import Supply
from pinmatrix.cli.common import require_writable
from pinmatrix.cli.deployment import add_deployment_arguments, open_deployment
from pinmatrix.cli.execution import add_execution_arguments, open_executor, open_runtime
from pinmatrix.cli.placement import add_batch_arguments, add_runtime_arguments, use_bundle
from pinmatrix.core.errors import HostError, InputError
from pinmatrix.executors.base import Executor
from pinmatrix.preflight import Settings
from pinmatrix.reports.terminal import print_tables
from pinmatrix.runtimes.base import Runtime
from pinmatrix.upgrading.choices import Choices, choose_move
from pinmatrix.upgrading.decision import Reason
from pinmatrix.upgrading.driver import check_without_gpu, run_on_gpus
from pinmatrix.upgrading.move import find_matrix, write_matrix
from pinmatrix.upgrading.output import as_document, changes_text, decision_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "deployment",
        metavar="DEPLOYMENT",
        help="a script, Compose file, manifest or other file; a pasted command; a Python; or - for standard input",
    )
    parser.add_argument("--to", default="latest", metavar="VERSION", help="the vLLM to move to (default: %(default)s)")
    parser.add_argument("--from", dest="old", metavar="VERSION", help="the vLLM that you run, if the file does not say")
    parser.add_argument("--arch", metavar="GPU", help='the GPU that you serve on, such as "NVIDIA H100 80GB HBM3"')
    parser.add_argument("--driver", metavar="VERSION", help="its driver")
    add_deployment_arguments(parser)
    parser.add_argument(
        "--output", default=".", metavar="MATRIX", help="the matrix to write (default: upgrade-....toml)"
    )
    parser.add_argument("--force", action="store_true", help="replace that file even if it has been edited")
    parser.add_argument("--no-run", action="store_true", help="use no GPU, even if this host has one")
    parser.add_argument("--no-weights", action="store_true", help="run the miniature alone, and fetch no weights")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_runtime_arguments(parser)
    parser.add_argument(
        "--bundle", type=Path, metavar="DIR", help="run offline, from a bundle of the matrix that --no-run wrote"
    )
    add_batch_arguments(parser)
    add_execution_arguments(parser)


def run(args: argparse.Namespace) -> int:
    def open_host() -> tuple[Runtime, Executor]:
        runtime = open_runtime(args)
        return runtime, open_executor(args, runtime)

    output = Path(args.output)
    named = None if args.output.endswith("/") or output.is_dir() else output
    folder = output.parent if named else output
    require_writable(folder)
    if named and named.exists() and os.path.exists(args.deployment) and named.samefile(args.deployment):
        raise InputError(f"--output would replace the deployment, {named}; name another file for the matrix")
    bundle = use_bundle(args.bundle) if args.bundle else None
    deployment = open_deployment(args.deployment, args, folder)
    move = choose_move(deployment, Choices(args.to, args.old, args.arch, args.driver, not args.no_weights))
    matrix = named or folder / move.file_name
    if bundle:
        matrix = find_matrix(move, matrix, bundle.matrices.values())
        move = replace(move, notes=(*move.notes, "took the bundle's copies of the model and of the command's files"))
    else:
        write_matrix(move, matrix, force=args.force)

    outcome = check_without_gpu(move, matrix)
    if not args.json:
        print(changes_text(outcome), flush=True)
    if args.no_run:
        outcome.reasons.append(Reason("open", "nothing ran, as --no-run asks"))
    else:
        supply = bundle.supply if bundle else Supply(registry=args.registry)
        settings = Settings(args.results, args.rerun, args.confirm, args.base_image, supply)
        run_on_gpus(outcome, settings, open_host)

    if args.json:
        print(json.dumps(as_document(outcome), indent=1))
    else:
        if outcome.cells:
            print_tables(outcome.cells)
        print(decision_text(outcome))
    if outcome.verdict == "stop":
        return 1
    is_undecided = args.strict and outcome.verdict != "go"
    return HostError.exit_code if outcome.host_at_fault or is_undecided else 0
