"""Resolve one pair of releases into a lock."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from packaging.requirements import Requirement

from pinmatrix import index
from pinmatrix.errors import HostError, InputError
from pinmatrix.locking.model import Lock
from pinmatrix.locking.overrides import Rewrite, rewrite_vllm
from pinmatrix.locking.resolver import Conflict, Request, resolve, resolve_versions
from pinmatrix.matrix.model import Environment
from pinmatrix.progress import log
from pinmatrix.upstream.companions import FLASHINFER, KERNEL_TOOLS, LOCKSTEP, VLLM


@dataclass(frozen=True)
class Pair:
    name: str
    vllm: str | None
    flashinfer: str
    pinned: bool
    pytest: bool

    @property
    def requirements(self) -> tuple[str, ...]:
        # FlashInfer is listed in its own right because vLLM did not require it before 0.11.1.
        beside = (f"{VLLM}=={self.vllm}",) if self.vllm else KERNEL_TOOLS
        return (*beside, f"{FLASHINFER}=={self.flashinfer}", *(("pytest",) if self.pytest else ()))


class PairResolver:
    """Holds what the pairs of one matrix share: the pins' versions, and which projects the index failed to list."""

    def __init__(self, environment: Environment, earlier: Mapping[str, str]) -> None:
        """``earlier`` are versions in the matrix's other locks, which the pins' dependencies keep."""
        self._environment = environment
        self._earlier = earlier
        self._pinned_versions: dict[str, str] | None = None
        self._faults: dict[str, HostError] = {}

    def resolve(self, pair: Pair, guide: Lock | None) -> Lock:
        """Versions are taken from ``guide`` where they fit."""
        environment = self._environment
        vllm = self._release(VLLM, pair.vllm, yanked_is_fine=False) if pair.vllm else None
        flashinfer = self._release(FLASHINFER, pair.flashinfer, yanked_is_fine=pair.pinned)
        pins = self._pins()
        rewrite = rewrite_vllm(vllm.version, flashinfer.version, environment, pinned=pair.pinned) if vllm else Rewrite()
        date = _last_day(vllm, flashinfer, rewrite.cubin)
        preferred = guide.versions if guide else {}
        if date is None:
            log.warning("%s: the index gives no upload dates, so the newest versions are locked", pair.name)
        elif guide and guide.packages and guide.versions.get(VLLM) == (vllm and vllm.version):
            date = max(date, guide.date)
        elif vllm and not pair.pinned and not preferred and date != _last_day(vllm):
            preferred = self._vllm_alone(vllm, pins)
        request = Request(
            (*pair.requirements, *environment.pins),
            date,
            exempt=frozenset(pins),
            preferred={**pins, **preferred, **rewrite.nearest},
            rewritten={(VLLM, vllm.version): tuple(rewrite.requirements)} if vllm and rewrite.notes else {},
        )
        today = datetime.now(timezone.utc).date().isoformat()
        lock = Lock(pair.name, environment.python, environment.platform, date or today, overrides=tuple(rewrite.notes))
        return self._first_that_resolves(lock, request, rewrite.loosened)

    def _first_that_resolves(self, lock: Lock, request: Request, loosened: list[str]) -> Lock:
        """Give up first on sharing the pins' dependencies with other locks, then on others' limits on companions."""
        shared = tuple(f"{name}=={version}" for name, version in self._pins().items())
        conflict = None
        for overrides in dict.fromkeys([(), tuple(loosened)]):
            for constraints in dict.fromkeys([shared, ()]):
                try:
                    packages = resolve(
                        replace(request, overrides=overrides, constraints=constraints), self._environment
                    )
                except Conflict as error:
                    conflict = str(error)
                    continue
                notes = (f"{line} for every package (another package also limits a companion)" for line in overrides)
                return replace(lock, packages=packages, overrides=(*lock.overrides, *notes))
        if loosened:  # uv would blame vLLM for requirements that were FlashInfer's
            conflict = f"{conflict} It is FlashInfer that needs {' and '.join(loosened)}."
        return replace(lock, conflict=conflict)

    def _release(self, project: str, version: str, *, yanked_is_fine: bool) -> index.Release:
        if project in self._faults:  # waiting out the same time limit for every pair could take hours
            raise self._faults[project]
        try:
            release = index.find_release(project, version, self._environment.indexes)
        except HostError as error:
            self._faults[project] = error
            raise
        if release.yanked and not yanked_is_fine:
            raise HostError(f"{project} {version} was yanked from the index; name another release in the matrix")
        return release

    def _pins(self) -> dict[str, str]:
        """The versions of the pins and all their dependencies, resolved once and with no date."""
        if self._pinned_versions is None:
            self._pinned_versions = self._resolve_pins() if self._environment.pins else {}
        return self._pinned_versions

    def _resolve_pins(self) -> dict[str, str]:
        environment = self._environment
        for pin in map(Requirement, environment.pins):
            for clause in pin.specifier:
                if clause.operator == "==" and not clause.version.endswith("*") and pin.marker is None:
                    published = index.releases(pin.name, environment.indexes)
                    # Not find_release alone: a local version, such as 2.11.0+cu130, also satisfies ==2.11.0.
                    if not any(clause.contains(release.version, prereleases=True) for release in published):
                        index.find_release(pin.name, clause.version, environment.indexes)  # raises, with the nearest
        request = Request(environment.pins, preferred=self._earlier)
        try:
            versions = resolve_versions(request, environment)
        except Conflict as conflict:
            raise InputError(f"the pins cannot be installed together; change them in the matrix. {conflict}") from None
        if partners := [partner for name in versions for partner in LOCKSTEP.get(name, ())]:
            with suppress(Conflict):
                wider = resolve_versions(Request((*environment.pins, *partners), preferred=self._earlier), environment)
                versions = {name: version for name, version in wider.items() if name in (*versions, *partners)}
        return versions

    def _vllm_alone(self, vllm: index.Release, pins: Mapping[str, str]) -> dict[str, str]:
        """What vLLM got on its own day. A later FlashInfer moves the date, which must not move all the rest."""
        requirements = (f"{VLLM}=={vllm.version}", *self._environment.pins)
        try:
            return resolve_versions(Request(requirements, _last_day(vllm), frozenset(pins), pins), self._environment)
        except Conflict:
            return {}


def _last_day(*releases: index.Release | None) -> str | None:
    uploads = [file.uploaded for release in releases if release for file in release.files]
    return max((upload[:10] for upload in uploads if upload), default=None)
