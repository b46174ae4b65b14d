"""Finds the environments, compile caches, miniatures and images that no lock uses."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pinmatrix.building.bases import toolkit_for
from pinmatrix.building.kernels import KernelStore, triton_caches
from pinmatrix.core import paths
from pinmatrix.core.cells import Plan
from pinmatrix.core.errors import HostError
from pinmatrix.core.pins import TOOLS
from pinmatrix.core.waiting import using_cache
from pinmatrix.locking import lock_path
from pinmatrix.packages.locks.lockfile import read_lock
from pinmatrix.runtimes.docker import LOCK_LABEL
from pinmatrix.runtimes.docker_engine import docker


@dataclass(frozen=True)
class Unused:
    folders: list[Path]
    images: list[str]


def _used(plans: Iterable[Plan]) -> tuple[set[str], set[Path | None]]:
    digests: set[str] = set()
    stores: set[Path | None] = set()
    for plan in plans:
        for name, arch in {(cell.pair, cell.arch) for cell in plan.cells} | {(tool, "") for tool in TOOLS}:
            if lock_path(plan, name).exists() and (lock := read_lock(lock_path(plan, name))).packages:
                digests.add(lock.digest)
                if arch:
                    stores.add(KernelStore.of(lock, toolkit_for(lock.versions, arch), arch).folder)
                    stores.add(triton_caches(lock, arch))
    return digests, stores


def _images() -> dict[str, str]:
    """The lock's digest, by the tag of each image that pinmatrix built."""
    with suppress(HostError):
        listed = docker("images", f"--filter=label={LOCK_LABEL}", "--format={{.Repository}}:{{.Tag}}").stdout.split()
        if tags := [tag for tag in listed if tag.startswith(("pinmatrix:", "localhost/pinmatrix:"))]:
            labels = docker("image", "inspect", f'--format={{{{index .Config.Labels "{LOCK_LABEL}"}}}}', *tags)
            return dict(zip(tags, labels.stdout.split(), strict=False))
    return {}


def find_unused(plans: Iterable[Plan]) -> Unused:
    digests, stores = _used(plans)
    made = []
    for part in ("envs", "jit", "miniatures"):
        made += [folder for folder in paths.cache(part).glob("*") if folder.is_dir()]
    folders = [folder for folder in made if folder.name.partition("-")[0] not in digests]
    for part in ("kernels", "triton"):
        folders += [folder for folder in paths.cache(part).glob("*") if folder.is_dir() and folder not in stores]
    return Unused(sorted(folders), sorted(tag for tag, digest in _images().items() if digest not in digests))


@using_cache(alone=True)
def remove(unused: Unused) -> None:
    for folder in unused.folders:
        (folder / ".ready").unlink(missing_ok=True)  # first, so that a half-removed environment is not used
        shutil.rmtree(folder)
    if unused.images and (done := docker("image", "rm", *unused.images)).returncode:
        raise HostError(f"some images could not be removed: {done.stderr.strip().splitlines()[0]}")
