"""Miniatures that are made before a job takes its GPU, and kept for every release that is served them."""

import json
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pinmatrix.agent.children import processes_that_fit
from pinmatrix.checks.kind import JobFiles, Workshop
from pinmatrix.checks.miniature.cell.files import DESCRIPTION, ORACLE_MODULE
from pinmatrix.checks.miniature.settings import Miniature
from pinmatrix.core import paths, waiting
from pinmatrix.core.files import key_of, remove, replacing, sha256_of
from pinmatrix.core.local_paths import resolve
from pinmatrix.core.named_files import digest_of
from pinmatrix.core.pins import ORACLE
from pinmatrix.core.progress import count

DIGEST = ".digest"  # in a kept model's folder, of its other files


def oracle_task(check: Miniature, files: JobFiles) -> dict[str, Any]:
    """The oracle's task, less its output. The files that it reads are copied into the job."""
    folder = key_of(check.name)  # a colon in a path would split a mount or a search path
    copies = [files.copy(folder, resolve(files.matrix, path), digest) for path, digest in check.files]
    return check.oracle_task(copies[0] if copies else check.source)


@cache
def _oracle_code() -> str:
    return key_of([sha256_of(file) for file in sorted(Path(__file__).parent.glob("cell/oracle/*.py"))])


def _kept(files: JobFiles) -> Path:
    return paths.cache("miniatures", f"{files.tools.get(ORACLE)}-{_oracle_code()}")


def _name(check: Miniature) -> str:
    sources = [(Path(path).name, digest) for path, digest in check.files]
    return key_of(sources or check.source, check.oracle_task(""))


def made_model(check: Miniature, files: JobFiles) -> str | None:
    """Where a job sees the model's folder, if that was made ahead."""
    kept = _kept(files)
    return f"{files.mount(kept)}/{_name(check)}" if (kept / _name(check)).exists() else None


def make_missing(checks: Sequence[Miniature], workshop: Workshop) -> None:
    files, kept = workshop.files, _kept(workshop.files)
    with waiting.exclusive(kept):
        missing = {_name(check): check for check in checks if not _is_intact(kept / _name(check))}
        if not missing:
            return
        for name in missing:
            remove(kept / name)
        tasks = [{**oracle_task(check, files), "output": f"{files.seen_as}/{name}"} for name, check in missing.items()]
        files.folder.mkdir(exist_ok=True)
        (files.folder / "tasks.json").write_text(json.dumps(tasks))
        args = ["-m", ORACLE_MODULE, "make", f"{files.seen_as}/tasks.json", f"--jobs={processes_that_fit(len(tasks))}"]
        workshop.run(f"making {count(len(tasks), 'miniature')}", ORACLE, args)
        for name in missing:
            _keep(files.folder / name, kept / name)


def _keep(model: Path, target: Path) -> None:
    """A failure may be the host's, so it is not kept: the job tries again, and reports it."""
    description = model / DESCRIPTION
    if description.exists() and json.loads(description.read_bytes())["status"] == "ok":
        (model / DIGEST).write_text(digest_of(model, model.name))
        with replacing(target, sole_writer=True) as partial:
            shutil.move(model, partial)


def _is_intact(model: Path) -> bool:
    """An engine would be blamed for failing to load a damaged model."""
    return (model / DIGEST).exists() and (model / DIGEST).read_bytes() == digest_of(model, model.name).encode()
