"""Run a cell in a uv environment, with the host's driver and toolkit. For hosts with no container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from uv import find_uv_bin

from pinmatrix.agent import adopt
from pinmatrix.building.recipe import CELL, Recipe
from pinmatrix.building.requirements import requirements_in
from pinmatrix.core import paths
from pinmatrix.core.files import key_of, write_atomic
from pinmatrix.core.progress import log, step
from pinmatrix.core.waiting import exclusive
from pinmatrix.packages import edits
from pinmatrix.packages.index_settings import uv_environment
from pinmatrix.packages.installed import edits_in
from pinmatrix.runtimes import network
from pinmatrix.runtimes.base import Built, Command, Invocation, Mount
from pinmatrix.runtimes.bytecode import link_bytecode
from pinmatrix.runtimes.gpus import Gpu, visible_devices
from pinmatrix.runtimes.processes import must

# All that a job inherits. Tokens, and stray VLLM_* or FLASHINFER_* settings, stay behind.
INHERITED = ("PATH", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CUDA_HOME", "CC", "CXX")
READY = ".ready"
AS_INSTALLED = "as-installed.json"
START_UP = "start-up files"


def find_nvcc() -> str | None:
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which(f"{home}/bin/nvcc")
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


@cache
def nvcc_release(nvcc: str | None) -> str:
    """Return nvcc's release, such as ``13.0``; empty if there is no nvcc."""
    said = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout if nvcc else ""
    found = re.search(r"release (\d+\.\d+)", said)
    return found[1] if found else ""


def toolchain_key() -> str:
    """Make a key of the compilers, headers and libraries that this shell hands to a job; empty if it names none."""
    named: dict[str, object] = {}
    for name in ("CC", "CXX", "CPATH", "LIBRARY_PATH"):
        if os.environ.get(name):
            named[name] = os.environ[name]
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    libraries = [file.name for folder in folders for file in sorted(Path(folder).glob("*.so*"))]
    if others := [name for name in libraries if not name.startswith(("libcuda.", "libcudadebugger.", "libnvidia-"))]:
        named["libraries"] = others  # the driver has its own place in a run key
    return key_of(named) if named else ""


def install(recipe: Recipe, venv: str, folder: Path) -> None:
    supply = recipe.supply
    source = ["--no-index", "--find-links", str(supply.wheels)] if supply.wheels else []
    # uv may run a source distribution's setup.py, which has no use for a model hub's token.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    if supply.wheels:
        env["UV_OFFLINE"] = "1"
        env.setdefault("UV_CACHE_DIR", str(paths.cache("uv")))  # the user's home may have no room for the wheels
    else:
        env |= uv_environment(recipe.indexes)
    # The Python that runs pinmatrix may be on no PATH, and spares a download.
    env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), os.path.join(sys.base_prefix, "bin")])
    uv = [find_uv_bin(), "--no-config"] if supply.wheels else [find_uv_bin()]
    python = supply.host_python if supply.host_python and supply.from_host else recipe.locks[venv].python
    must(Command([*uv, "venv", "--no-project", "--python", python, str(folder)], env), f"finding Python {python}")
    requirements = folder / "requirements.txt"
    layers = [layer for layer in recipe.layers if layer.venv == venv]
    requirements.write_text(requirements_in(recipe, layers, folder, str(folder)))
    sync = [*uv, "pip", "sync", "--python", str(folder), "--require-hashes", *source]
    sync += ["--allow-empty-requirements", str(requirements)]
    must(Command(sync, env, folder), "installing the lock")
    # uv links files from its cache, so an edit in any environment of the user's reaches this one.
    if edited := _edits(folder).keys() - {START_UP}:
        afresh = [f"--reinstall-package={name}" for name in sorted(edited)]
        must(Command([*sync, "--no-cache", *afresh], env, folder), "installing what was edited in uv's cache")
    link_bytecode(folder, [ready.parent for ready in folder.parent.glob(f"*/{READY}")], recipe.locks[venv].python)
    must(Command([*sync, "--compile-bytecode"], env, folder), "compiling the lock's bytecode")
    if pins := recipe.from_host(venv):
        (folder / "host.txt").write_text("\n".join(pins))
        argv = [python, adopt.__file__, str(folder), str(folder / "host.txt")]
        must(Command(argv, dict(os.environ) | {"PYTHONSAFEPATH": "1"}), "taking packages from the host")
    write_atomic(folder / AS_INSTALLED, json.dumps(_edits(folder, without=pins)))


def _edits(folder: Path, without: Sequence[str] = ()) -> dict[str, dict[str, str]]:
    """Hash, by package, the files that differ from RECORD. A sound wheel may have some. ``without`` holds pins."""
    found = {}
    for site in folder.glob("lib/python*/site-packages"):
        for name, distribution in edits.distributions([site]).items():
            if not any(pin.startswith(f"{name}==") for pin in without):
                found[name] = edits.edited_files(name, distribution)
        found[START_UP] = edits.start_up_files(site)
    return {name: files for name, files in found.items() if files}


def _discard_if_edited(recipe: Recipe, venv: str, folder: Path, checked: set[Path]) -> None:
    with exclusive(folder):
        is_new = folder not in checked
        checked.add(folder)
        if not (is_new and (folder / READY).exists()):
            return
        now = _edits(folder, without=recipe.from_host(venv))
        try:
            then = json.loads((folder / AS_INSTALLED).read_bytes())
        except (OSError, ValueError):  # an earlier pinmatrix made it
            then = {START_UP: now.get(START_UP)}
        if changed := [name for name in sorted({*now, *then}) if now.get(name) != then.get(name)]:
            log.warning("%s changed in the environment of %s", ", ".join(changed), recipe.locks[venv].name)
            (folder / READY).unlink()


def install_once(folder: Path, doing: str, install: Callable[[], None]) -> Path:
    """Make an environment unless it is ready. What a killed install left is removed first."""
    with exclusive(folder):
        if not (folder / READY).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            with step(doing):
                install()
            (folder / READY).touch()
    return folder


def ensure_venv(recipe: Recipe, venv: str, checked: set[Path]) -> Path:
    """Install the environment unless it is there, unedited. ``checked`` holds those that this run has looked at."""
    folder = paths.cache("envs", recipe.key(venv))
    _discard_if_edited(recipe, venv, folder, checked)
    doing = f"installing {recipe.locks[venv].name} in a uv environment"
    return install_once(folder, doing, lambda: install(recipe, venv, folder))


class VenvRuntime:
    name = "venv"
    has_toolkit = False
    takes_kernels = True

    def __init__(self) -> None:
        self._checked: set[Path] = set()
        self._host_edits: dict[str, dict[str, str]] | None = None

    def identity(self, recipe: Recipe) -> str:
        """Packages that are linked from the host cannot be installed again, so their edits are part of it."""
        taken = [pin.partition("==")[0] for pin in recipe.from_host(CELL)]
        if not (taken and recipe.supply.host_python):
            return recipe.key()
        if self._host_edits is None:
            names = [pin.partition("==")[0] for pin in recipe.supply.from_host]
            self._host_edits = edits_in(recipe.supply.host_python, names)
        edited = {name: self._host_edits[name] for name in taken if name in self._host_edits}
        return f"{recipe.key()}-{key_of(edited)}" if edited else recipe.key()

    def build(self, recipe: Recipe, kernels: Sequence[Path]) -> Built:
        python = self._cell_python(recipe, kernels)
        tools = {name: str(ensure_venv(recipe, name, self._checked) / "bin" / "python") for name in recipe.tools}
        return Built(python, tools, self.identity(recipe))

    def _cell_python(self, recipe: Recipe, kernels: Sequence[Path]) -> str:
        folder = ensure_venv(recipe, CELL, self._checked)
        with exclusive(folder):
            for library in kernels:
                link = folder / recipe.kernels_folder / library.parent.name / library.name
                link.parent.mkdir(parents=True, exist_ok=True)
                if not link.is_symlink():
                    link.symlink_to(library)
        return str(folder / "bin" / "python")

    def forward_compatible(self, gpu: Gpu) -> bool:
        return False

    def view(self, mount: Mount) -> str:
        return str(mount.source)

    def command(self, built: Built, invocation: Invocation) -> Command:
        env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        if invocation.network:
            env |= network.routes() | network.certificates()
        env["PATH"] = os.pathsep.join([str(Path(built.python).parent), env.get("PATH", os.defpath)])
        if "CUDA_HOME" not in env and shutil.which("/usr/local/cuda/bin/nvcc") and _is_wrapper(find_nvcc()):
            env["CUDA_HOME"] = "/usr/local/cuda"
        env |= visible_devices(invocation.gpus) | invocation.env
        return Command(list(invocation.argv), env, invocation.mounts[0].source)


def _is_wrapper(nvcc: str | None) -> bool:
    """Tell whether nvcc is a wrapper or a link, for which FlashInfer would take the wrong folder for the toolkit."""
    return nvcc is not None and not (Path(nvcc).parent.parent / "include" / "cuda_runtime.h").exists()


class ExistingRuntime(VenvRuntime):
    """An environment that the user already has. Nothing is written into it."""

    name = "env"
    takes_kernels = False

    def __init__(self, python: str) -> None:
        super().__init__()
        self.python = python

    def _cell_python(self, recipe: Recipe, kernels: Sequence[Path]) -> str:
        return self.python
