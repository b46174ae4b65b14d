"""Which FlashInfer modules a cell needs, and the store of those compiled so far."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import Version

from pinmatrix.building.bases import toolkit_for
from pinmatrix.core import paths
from pinmatrix.core.cells import Cell, Plan
from pinmatrix.core.checks import KernelModule
from pinmatrix.core.files import key_of
from pinmatrix.core.pins import Lock, Locked
from pinmatrix.core.records import Cause, Observation
from pinmatrix.upstream.companions import JIT_CACHE
from pinmatrix.upstream.modules import server_modules
from pinmatrix.upstream.toolkits import KERNEL_INPUTS, PREBUILT_KERNELS_FROM


def wanted_modules(cell: Cell, model: Path | None) -> list[KernelModule]:
    """The modules of the cell's checks and server. With no model folder, attention's are left out."""
    if Version(cell.flashinfer.release) < PREBUILT_KERNELS_FROM:
        return []
    needs = [check.needs for check in cell.variant.checks]
    modules = [module for each in needs if each.applies_to(cell.arch) for module in each.kernels]
    if cell.variant.checks.needs_server:
        modules += server_modules(cell, model)
    return list(dict.fromkeys(modules))


def module_id(module: KernelModule) -> str:
    return key_of(module.generator, module.args)


@dataclass(frozen=True)
class KernelStore:
    """The modules compiled from one set of inputs, as ``agent/kernels.py`` leaves them."""

    folder: Path

    @classmethod
    def of(cls, lock: Lock, toolkit: str, arch: str) -> KernelStore:
        names = (*KERNEL_INPUTS, JIT_CACHE)  # what that package holds is not compiled
        inputs = {name: lock.packages[name].requirement for name in names if name in lock.packages}
        return cls(paths.cache("kernels", key_of(inputs, lock.platform, toolkit, arch)))

    def outcome(self, module: KernelModule) -> dict[str, Any] | None:
        path = self.folder / f"{module_id(module)}.json"
        try:
            outcome: dict[str, Any] = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        # A failure is only a release's fault if the compiler objected to the code; anything else is tried again.
        return None if outcome["state"] == "failed" and not _compiler_error(outcome["message"]) else outcome

    def missing(self, modules: Iterable[KernelModule]) -> list[KernelModule]:
        return [module for module in modules if self.outcome(module) is None]

    def libraries(self) -> list[Path]:
        return sorted(self.folder.glob("*/*.so"))

    def observation(self, modules: Sequence[KernelModule]) -> Observation | None:
        """The ``compile`` check, once every module has been tried."""
        outcomes = [outcome for module in modules if (outcome := self.outcome(module))]
        tried = [outcome for outcome in outcomes if outcome["state"] != "absent"]
        if not tried or len(outcomes) < len(modules):
            return None
        errors = [f"{o['name']}: {_compiler_error(o['message'])}" for o in tried if o["state"] == "failed"]
        return Observation(
            "compile",
            "compile",
            "failed" if errors else "ok",
            "compiled",
            Cause("compile", errors[0]) if errors else None,
            figures={"modules": [outcome["name"] for outcome in tried]},
        )


def _compiler_error(output: str) -> str | None:
    if any(sign in output for sign in ("No such file", "No space left", "Killed", "Terminated", "out of memory")):
        return None
    return next((line.rpartition("/")[2].strip() for line in output.splitlines() if "): error" in line), None)


def triton_caches(lock: Lock, arch: str) -> Path | None:
    """Where the environments that have this lock's Triton keep what it compiles."""
    triton = lock.packages.get("triton")
    return paths.cache("triton", key_of(triton.requirement, lock.python, lock.platform, arch)) if triton else None


def kernel_files(plan: Plan, cells: Iterable[Cell], locked: Locked) -> list[Path]:
    """What is compiled for these cells, for a bundle."""
    locks = [(locked.pairs.get(cell.pair), cell.arch) for cell in cells]
    stores = {
        KernelStore.of(lock, toolkit_for(lock.versions, arch), arch) for lock, arch in locks if lock and lock.packages
    }
    return sorted(path for store in stores for path in (*store.libraries(), *store.folder.glob("*.json")))
