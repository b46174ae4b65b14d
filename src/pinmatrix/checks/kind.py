"""What a kind of check provides. Planning, jobs, judging and reports know the kinds only through this."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Generic

from pinmatrix.agent.protocol import Engines
from pinmatrix.checks.history import History, Seen
from pinmatrix.core.cells import Cell, Variant
from pinmatrix.core.checks import Needs, Settings
from pinmatrix.core.errors import HostError
from pinmatrix.core.files import key_of, sha256_of
from pinmatrix.core.hashes import known_hash
from pinmatrix.core.local_paths import as_local, resolve
from pinmatrix.core.named_files import files_in, joint_digest
from pinmatrix.core.records import Cause
from pinmatrix.core.suggestions import suggest
from pinmatrix.core.toml.document import Document
from pinmatrix.core.toml.lines import Location
from pinmatrix.core.toml.values import Table
from pinmatrix.core.verdicts import CheckVerdict, Cover

LARGEST_COPY = 64 << 20  # bytes; a larger file is mounted for a job, and not copied


@dataclass(frozen=True)
class Pinned:
    """What a check's key may draw on, beside the check itself."""

    cell: Cell
    data: dict[str, str]  # the digest of each data set
    tools: dict[str, str]  # the digest of each tool's lock


@dataclass(frozen=True)
class LookUps:
    """What a kind may read while a matrix is planned."""

    matrix: Path
    # From a hub id and a revision to the path of its pin, relative to the matrix, and the config if it can be had.
    hub_config: Callable[[str, str | None], tuple[str, bytes | None]]


@dataclass(frozen=True)
class JobFiles:
    """Puts a check's files where its job can read them. Paths are answered as the job sees them."""

    matrix: Path
    folder: Path  # for the job's inputs, on the host
    seen_as: str  # the same folder in the job
    mount: Callable[[Path], str]  # shows the job a file where it lies, read-only
    data: dict[str, str]  # the folder of each data set
    engines: Engines | None = None  # if a check of the job starts engines
    gpu_memory: float = 0.0  # GiB that the job has on each GPU
    tools: dict[str, str] = field(default_factory=dict)  # the digest of each tool's lock

    def copy(self, check: str, file: Path, digest: str, digest_of: Callable[[Path], str] = sha256_of) -> str:
        """Copy a file in. A cell may wait for hours, and an edited file must not run under the key of the old one."""
        (self.folder / check).mkdir(parents=True, exist_ok=True)
        if digest_of(shutil.copyfile(file, self.folder / check / file.name)) != digest:
            raise HostError(f"{file.name} changed while the job was queued; run again")
        return f"{self.seen_as}/{check}/{file.name}"

    def place(self, source: Path, target: str, digest: str) -> str:
        """Put a file or folder at this path among the inputs, with just the files that its digest covers."""
        hashes = {}
        if os.path.exists(source):
            (self.folder / target).parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                (self.folder / target).mkdir()
            for name, file in files_in(source, source.name).items():
                copy = self.folder / target / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                if file.stat().st_size > LARGEST_COPY:
                    copy.symlink_to(self.mount(file.resolve()))
                    hashes[name] = known_hash(file)
                else:
                    hashes[name] = sha256_of(Path(shutil.copy(file, copy)))
        if joint_digest(hashes) != digest:
            raise HostError(f"{source.name} changed while the job was queued; run again")
        return f"{self.seen_as}/{target}"

    def named(self, owner: str, digests: dict[str, str]) -> dict[str, str]:
        """Place the files that ``core.named_files`` found for a check or the variant, by path as written."""
        seen_as = {}
        for number, (written, digest) in enumerate(digests.items()):
            source = resolve(self.matrix, written)
            name = os.path.basename(os.path.abspath(source))
            seen_as[written] = self.place(source, f".named/{owner}/{number}/{name}", digest)
        return seen_as


@dataclass(frozen=True)
class Workshop:
    """A job folder in which a kind may run its tools with no GPU."""

    files: JobFiles
    run: Callable[[str, str, Sequence[str]], None]  # takes a title, a tool, and the arguments of the tool's Python


class Kind(ABC, Generic[Settings]):
    name: str  # in observations
    key: str  # under [checks] in a matrix, and in plan.json
    table: Any  # the pydantic type of that key's value in a matrix
    settings: type[Settings]
    runner: str  # "MODULE:CLASS" of its ``agent.runner.Runner``, in the kind's cell/ folder
    version = 1  # in every key; raise it with a change to the in-cell code or a default that could alter a result
    single = False  # a cell has at most one, which has the kind's name
    policy: tuple[str, ...] = ()  # settings that only judging reads: they are in no key, and a report may change them
    suffixed = False  # a name that is taken gets a suffix, and is not refused
    turn = 5  # a job runs the kinds with lower turns first
    lists_figures = True  # reports list its summary and notes even when it passes

    @abstractmethod
    def read(self, value: Any, document: Document, at: Location) -> Sequence[Settings]:
        """Turn the validated value of ``key`` into checks. Faults are raised with ``document.error``."""

    @abstractmethod
    def judge(self, check: Settings, history: History, seen: Seen) -> CheckVerdict:
        """Judge one attempt at the check."""

    def cover(self, check: Settings, cell: Cell) -> Cover:
        """What a pass of the check shows. Every report says it. The model, if left out, is the one that was served."""
        return Cover("ran to its end")

    def identity(self, check: Settings) -> str:
        """A check that a list holds twice is run once. This is the same for both."""
        return key_of(check)

    def fit(self, checks: Sequence[Settings], variant: Variant, look_ups: LookUps) -> Sequence[Settings]:
        """Complete checks that depend on their variant. An InputError is reported at the kind's key."""
        return checks

    def key_parts(self, check: Settings, pinned: Pinned) -> tuple[Any, ...]:
        """What decides the result, beside the lock, the arch and the server."""
        names = [each.name for each in fields(check)]  # type: ignore[arg-type]
        settings = {name: getattr(check, name) for name in names if name not in self.policy}
        return self.name, settings

    def follow_up(self, check: Settings) -> Settings | None:
        """A second check, which the cell and its baseline run only if the verdict on this one calls for it.

        It has a key and observations of its own, and no verdict: ``judge`` reads it as a part of this check.
        """
        return None

    def calls_for_follow_up(self, verdict: CheckVerdict) -> bool:
        return False

    def make_ahead(self, checks: Sequence[Settings], workshop: Workshop) -> None:
        """Make and keep inputs for the checks whose needs say ``made_ahead``. The runner makes any that are missing."""

    def job(self, check: Settings, files: JobFiles) -> dict[str, Any]:
        """What the runner is given, as JSON values. ``pinmatrix shell`` shows a "command" among them."""
        return asdict(check)  # type: ignore[call-overload, no-any-return]

    def refusal(self, check: Settings, variant: Variant) -> str | None:
        """Why a matrix cannot have this check in this variant."""
        return None

    def warning(self, check: Settings) -> str | None:
        """What ``plan`` should say of the check, in a cell that has a baseline."""
        return None

    def link(self, check: Settings) -> str | None:
        """The address of the fault that the check shows."""
        return None

    def summarise(self, data: Path) -> None:
        """Write beside a data file, as it is stored, whatever makes it quicker to judge."""


@dataclass(frozen=True)
class Unknown:
    """A stored check of a kind that a later pinmatrix added."""

    name: str
    key: str
    needs = Needs()


class UnknownKind(Kind[Unknown]):
    settings = Unknown

    def read(self, value: Any, document: Document, at: Location) -> list[Unknown]:
        return []

    def judge(self, check: Unknown, history: History, seen: Seen) -> CheckVerdict:
        cause = Cause("not-reached", f'this pinmatrix cannot judge "{check.key}"; upgrade pinmatrix')
        return CheckVerdict(check.name, "not-run", "static", cause=cause)


def file_digest(file: Path, written: str, what: str, document: Document, at: Location) -> str:
    """Hash a file that a matrix names."""
    if not os.path.isfile(file):
        beside = os.listdir(file.parent) if os.access(file.parent, os.R_OK) and file.parent.is_dir() else []
        hint = suggest(file.name, beside, "paths are relative to the matrix file")
        raise document.error(at, f'the {what} "{written}" does not exist; {hint}')
    try:
        return sha256_of(file)
    except OSError as error:
        raise document.error(at, f'cannot read "{written}": {error.strerror}') from None


def with_local_data(table: Table) -> dict[str, Any]:
    return {key: as_local(value) if key == "data" else value for key, value in table.given().items()}
