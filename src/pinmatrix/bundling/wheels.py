"""A wheel in the cache for each locked package."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from uv import find_uv_bin

from pinmatrix import index, paths
from pinmatrix.errors import HostError, InputError
from pinmatrix.files import key_of
from pinmatrix.locking.model import Package
from pinmatrix.locking.verified import exclusive, known_hash, place_copy
from pinmatrix.progress import log

DOWNLOADS_AT_ONCE = 6
BUILD_SECONDS = 1800
ZIP_EPOCH = "315532800"  # a fixed time, so that two builds of one sdist tend to have one hash


def gather_wheels(packages: Iterable[Package], indexes: Sequence[str] = ()) -> dict[Package, Path]:
    """The index is asked only about what the cache lacks. A wheel whose hash is not locked was built here."""
    held = defaultdict(list)
    for path in sorted(paths.cache("wheels").glob("*.whl")):
        try:
            held[str(parse_wheel_filename(path.name)[0])].append(path)
        except InvalidWheelFilename:
            continue

    def one(package: Package) -> Path:
        found = next((path for path in held.get(package.name, ()) if known_hash(path) in package.hashes), None)
        return found or next(_built_folder(package).glob("*.whl"), None) or _download(package, indexes)

    wanted = list(dict.fromkeys(packages))
    pool = ThreadPoolExecutor(DOWNLOADS_AT_ONCE)
    try:
        return dict(zip(wanted, pool.map(one, wanted), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)


def _download(package: Package, indexes: Sequence[str]) -> Path:
    pin = f"{package.name} {package.version}"
    try:
        files = index.find_release(package.name, package.version, indexes).files
    except InputError:
        raise HostError(f"the index no longer has {pin}; lock again with `pinmatrix lock --update`") from None
    # An index that lists no hashes shows which file is the locked one only when it is downloaded.
    candidates = [file for file in files if file.sha256 is None or file.sha256 in package.hashes]
    for file in sorted(candidates, key=lambda file: _preference(file.filename), reverse=True):
        is_wheel = file.filename.endswith(".whl")
        path = paths.cache("wheels" if is_wheel else "sdists", file.filename)
        log.info("downloading %s", file.filename)
        index.download(file, path, indexes)
        if known_hash(path) in package.hashes:
            return path if is_wheel else _build(package, path, indexes)
        path.unlink()
    raise HostError(
        f"no file of {pin} on the index has its locked hash; "
        "check the index set for pip or uv, or lock again with `pinmatrix lock --update`"
    )


def _preference(filename: str) -> tuple[bool, int, bool]:
    """Every locked wheel suits the platform. As an installer does, take the most specific."""
    glibc = max(map(int, re.findall(r"manylinux_2_(\d+)", filename)), default=int("linux" in filename))
    return filename.endswith(".whl"), glibc, not re.search("-(abi3|none)-", filename)


def _built_folder(package: Package) -> Path:
    return paths.cache("built", key_of(package.hashes))


def _build(package: Package, sdist: Path, indexes: Sequence[str]) -> Path:
    """An offline host has no build tools, so the checked sdist is built here, once."""
    pin, folder = f"{package.name} {package.version}", _built_folder(package)
    with exclusive(folder), tempfile.TemporaryDirectory() as scratch:
        if built := next(folder.glob("*.whl"), None):
            return built
        log.info("building a wheel of %s", pin)
        # The sdist's own code runs, and has no use for a model hub's token.
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        variables.setdefault("UV_CACHE_DIR", str(paths.cache("uv")))
        variables |= index.uv_environment(indexes) | {"SOURCE_DATE_EPOCH": ZIP_EPOCH}
        command = [find_uv_bin(), "build", "--wheel", "--no-config", "--color=never", "--python", sys.executable]
        try:
            subprocess.run(
                [*command, "--out-dir", scratch, str(sdist)],
                cwd=scratch,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=BUILD_SECONDS,
                check=True,
            )
        except subprocess.SubprocessError as error:
            said = error.stderr.strip()[-600:] if isinstance(error, subprocess.CalledProcessError) else "it timed out"
            raise HostError(f"cannot build a wheel of {pin}: {index.scrub(said, indexes)}") from None
        (wheel,) = Path(scratch).glob("*.whl")
        if not wheel.name.endswith("-none-any.whl"):
            raise InputError(
                f"{pin} has no wheel for the lock's platform, and holds compiled code, which may not run on another "
                "host; pin a release that has a wheel, or install it on the target and give --inventory"
            )
        place_copy(wheel, folder / wheel.name, known_hash(wheel))
        return folder / wheel.name
