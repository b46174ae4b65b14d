"""A move from one vLLM to another, and the matrix that compares the two."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pinmatrix.checks.miniature.settings import config_path
from pinmatrix.core.arch import arch_name
from pinmatrix.core.errors import InputError
from pinmatrix.core.files import key_of, write_atomic
from pinmatrix.core.local_paths import is_local, resolve
from pinmatrix.core.toml.values import safe_name
from pinmatrix.deployments.deployment import Deployment
from pinmatrix.deployments.matrix_text import deployment_tables, table_text
from pinmatrix.matrix.schema import SCHEMA
from pinmatrix.packages.locks.hub import serving_files

MINIATURE, WEIGHTS = "miniature", "weights"  # the variants, in the order in which they run
MATRIX_NAMES = "upgrade-*.toml"
_HEADER = "# Written by `pinmatrix upgrade`, which replaces it only while it is unedited ({key}).\n"


@dataclass(frozen=True)
class Move:
    deployment: Deployment
    old: str | None  # None if the release is unknown, or cannot be run
    old_flashinfer: str | None  # None for the one that it ships with
    new: str
    arch: str
    driver: str | None
    with_weights: bool  # whether the user allows the real model to be fetched and run
    notes: tuple[str, ...]
    stays: bool = False  # the deployment runs the new release already, so there is no old one

    @property
    def file_name(self) -> str:
        model = PurePosixPath(self.deployment.model or "").name
        words = ["upgrade", safe_name(model)[:28] if model else "", self.old, "to", self.new]
        return "-".join(filter(None, words)) + ".toml"


def has_config(model: str | None, matrix: Path) -> bool:
    """Whether a miniature of the model can be asked for. A hub's config is fetched later."""
    return model is not None and (not is_local(model) or os.path.isfile(resolve(matrix, config_path(model))))


def _has_weights(model: str | None, matrix: Path) -> bool:
    if model is None or not is_local(model):
        return model is not None
    folder = resolve(matrix, model)
    return os.path.isdir(folder) and bool(serving_files(os.listdir(folder)))


def matrix_text(move: Move, matrix: Path) -> str:
    deployment = move.deployment
    axes = {"vllm": [move.new], "flashinfer": ["pinned"], "arch": [arch_name(move.arch) or move.arch]}
    old = {"vllm": move.old, "flashinfer": move.old_flashinfer} if move.old_flashinfer else {"vllm": move.old}
    if move.old and not move.old_flashinfer:
        axes["vllm"] = [move.old, move.new]
    text = f"schema = {SCHEMA}\n\n" + table_text("[axes]", axes)
    text += deployment_tables(deployment, deployment.settings.defaults)

    miniatures = True if has_config(deployment.model, matrix) else "core"
    text += table_text(f"[variants.{MINIATURE}]", {"checks": {"miniatures": miniatures}})
    if move.with_weights and _has_weights(deployment.model, matrix):
        variant: dict[str, Any] = {"baseline": old} if move.old else {}
        variant["checks"] = {"evals": deployment.evals or [{"task": "gsm8k", "further": True}]}
        text += table_text(f"[variants.{WEIGHTS}]", variant)
    if move.old and move.old_flashinfer:
        text += table_text("[[include]]", old)
    return text.removesuffix("\n")


def write_matrix(move: Move, matrix: Path, *, force: bool) -> None:
    if matrix.exists() and not force:
        header, _, body = matrix.read_text(encoding="utf-8", errors="replace").partition("\n")
        if not re.search(rf"\({key_of(body)}\)", header):
            raise InputError(
                f"{matrix} has been edited, or is not this command's; run it with `pinmatrix run`, "
                "name another file with --output, or replace it with --force"
            )
    text = matrix_text(move, matrix)
    write_atomic(matrix, _HEADER.format(key=key_of(text)) + text)


def find_matrix(move: Move, matrix: Path, packed: Iterable[Path]) -> Path:
    """Find the matrix of a bundle that has the text which ``write_matrix`` would give ``matrix``."""
    text = matrix_text(move, matrix)
    for path in packed:
        if path.read_text(encoding="utf-8").partition("\n")[2] == text:
            return path
    raise InputError(
        f"the bundle has no matrix of this deployment's move to vLLM {move.new}; give the same deployment and options "
        "as when its matrix was written, or write and pack that again"
    )
