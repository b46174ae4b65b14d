"""The arguments that say how a cell is installed, shared by ``run``, ``build`` and ``shell``."""

import argparse
import os
from pathlib import Path

from pinmatrix.building.recipe import Supply
from pinmatrix.bundling.unpack import Bundle, open_bundle
from pinmatrix.core.errors import InputError
from pinmatrix.preflight import Settings
from pinmatrix.runtimes.choice import RUNTIMES
from pinmatrix.runtimes.registry import REPOSITORY_NAME


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def repository(text: str) -> str:
    if not REPOSITORY_NAME.fullmatch(text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a repository; write it in lower case with no scheme or tag, like example.com/team/cells"
        )
    return text


def add_runtime_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runtime",
        choices=["auto", *RUNTIMES],
        default=os.environ.get("PINMATRIX_RUNTIME", "auto"),
        help="how cells are isolated (default: docker if an engine answers, else venv)",
    )
    parser.add_argument(
        "--base-image",
        metavar="IMAGE",
        default=os.environ.get("PINMATRIX_BASE_IMAGE"),
        help="build on this image, which needs nvcc and a C++ compiler",
    )
    parser.add_argument(
        "--registry",
        type=repository,
        metavar="REPOSITORY",
        default=os.environ.get("PINMATRIX_REGISTRY") or None,
        help="with docker, pull the images that `build --push` put here instead of building them",
    )


def add_placement_arguments(parser: argparse.ArgumentParser) -> None:
    add_runtime_arguments(parser)
    parser.add_argument(
        "--bundle", type=Path, metavar="DIR", help="take everything from this bundle; MATRIX is then a name in it"
    )


def add_batch_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results", type=Path, default=Settings.results, metavar="DIR", help="where results go (default: %(default)s)"
    )
    parser.add_argument(
        "--jobs", type=positive, metavar="N", help="cells at once (default: half the cores, at least 2)"
    )
    parser.add_argument("--confirm", action="store_true", help="go on with cells that fail the no-GPU check")


def use_bundle(folder: Path) -> Bundle:
    """Unpack the bundle, and go offline."""
    bundle = open_bundle(folder)
    os.environ["PINMATRIX_OFFLINE"] = "1"
    return bundle


def open_supply(args: argparse.Namespace) -> Supply:
    """With ``--bundle``: use it, and point ``args`` at the matrix and the cells that it holds."""
    if args.bundle is None:
        return Supply(registry=args.registry)
    bundle = use_bundle(args.bundle)
    wanted = args.matrix and args.matrix.name.removesuffix(".toml")
    names = [name for name, path in bundle.matrices.items() if wanted in (None, name, path.stem)]
    if len(names) != 1:
        raise InputError(f"name one of the matrices in {args.bundle}: {', '.join(bundle.matrices)}")
    args.matrix = bundle.matrices[names[0]]
    args.only = args.only or list(bundle.cells.get(names[0], ()))
    return bundle.supply
