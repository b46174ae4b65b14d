"""What can be known of the built-in repros with no torch and no GPU."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pinmatrix.checks.repro.scripts import is_pytest, read_header

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted((ROOT / "repro").glob("*.py"))
each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)


def test_the_docs_list_every_repro() -> None:
    page = (ROOT / "docs" / "repros.md").read_text(encoding="utf-8")
    assert SCRIPTS
    assert [script.stem for script in SCRIPTS if f"`{script.stem}`" not in page] == []


@each_script
def test_the_header_lets_it_be_prebuilt_reused_and_run_beside_others(script: Path) -> None:
    source = script.read_text(encoding="utf-8")
    header = read_header(script, source)
    assert header is not None
    assert re.search(r"/(pull|issues)/\d+$|/blob/", str(header.link))  # a fault with no report links its source
    assert header.gpu_memory
    assert header.kernels or "vllm" in header.packages
    assert not is_pytest(source)


@each_script
def test_it_imports_only_what_its_header_declares(script: Path) -> None:
    source = script.read_text(encoding="utf-8")
    declared = {package.removesuffix("-python") for package in read_header(script, source).packages}
    nodes = list(ast.walk(ast.parse(source)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {"torch"} < {module.split(".")[0] for module in modules} - sys.stdlib_module_names <= declared


def test_a_release_without_top_k_is_skipped(tmp_path: Path) -> None:
    for module in ("flashinfer", "torch"):
        (tmp_path / f"{module}.py").touch()
    command = [sys.executable, str(ROOT / "repro" / "topk_close_values.py")]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (77, "this FlashInfer has no top_k\n")
