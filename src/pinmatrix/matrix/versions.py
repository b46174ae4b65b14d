"""What "latest", ranges and "pinned" mean: as frozen beside the locks, or else as the index says."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pinmatrix.errors import HostError, InputError
from pinmatrix.files import write_atomic
from pinmatrix.matrix.specs import LATEST, exact, is_range
from pinmatrix.upstream.releases import FLASHINFER_RELEASES, VLLM_RELEASES, pinned_flashinfer

SCHEMA = 1
_PROJECTS = {"vllm": "vllm", "flashinfer": "flashinfer-python"}
_BUILT_IN = {"vllm": VLLM_RELEASES, "flashinfer": FLASHINFER_RELEASES}
_OLDEST_VLLM = Version(VLLM_RELEASES[0])

# By "vllm" or "flashinfer", the releases that each spec means; by "pinned", each vLLM's FlashInfer.
Meanings = dict[str, dict[str, list[str]]]


def _nothing() -> Meanings:
    return {"vllm": {}, "flashinfer": {}, "pinned": {}}


def read_frozen(path: Path) -> Meanings:
    try:
        stored = json.loads(path.read_bytes())
        if stored["schema"] > SCHEMA:
            raise InputError(f"{path} has schema {stored['schema']}; upgrade pinmatrix")
        frozen = {part: dict(stored[part]) for part in _nothing()}
        if all(found and all(exact(r) == r for r in found) for part in frozen.values() for found in part.values()):
            return frozen
    except (FileNotFoundError, NotADirectoryError):
        return _nothing()
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise InputError(f"{path} is damaged; restore it, or delete it and run `pinmatrix lock`")


@dataclass
class Versions:
    """Answers for one matrix, and remembers them. Faults are InputErrors, to which the caller adds the line."""

    offline: bool
    frozen: Meanings = field(default_factory=_nothing)
    indexes: tuple[str, ...] = ()
    confirm: bool = False  # also ask the index whether each exact release exists
    guessed: list[str] = field(default_factory=list)  # specs answered from the built-in table
    _used: Meanings = field(default_factory=_nothing)

    def releases(self, axis: str, spec: str) -> list[str]:
        if found := self._used[axis].get(spec) or self.frozen[axis].get(spec):
            self._used[axis][spec] = found
            return found
        if spec != LATEST and not is_range(spec):
            return self._exact(axis, spec)
        found = self._published(axis)
        found = found[-1:] if spec == LATEST else list(SpecifierSet(spec).filter(found))
        if not found:
            raise InputError(f'no supported release of {_PROJECTS[axis]} matches "{spec}"; widen the range')
        if self.offline:
            self.guessed.append(f'{axis} "{spec}"')
        else:
            self._used[axis][spec] = found
        return found

    def known_pin(self, vllm: str) -> str | None:
        """The FlashInfer of this vLLM, if that is known with no network."""
        stored = self._used["pinned"].get(vllm) or self.frozen["pinned"].get(vllm)
        return stored[0] if stored else pinned_flashinfer(vllm)

    def pin(self, vllm: str) -> str:
        release = self.known_pin(vllm) or self._published_pin(vllm)
        self._used["pinned"][vllm] = [release]
        return release

    def save(self, path: Path) -> None:
        if self._used != self.frozen:
            write_atomic(path, json.dumps({"schema": SCHEMA, **self._used}, indent=1) + "\n")

    def _exact(self, axis: str, release: str) -> list[str]:
        if axis == "vllm" and Version(release) < _OLDEST_VLLM:
            raise InputError(f"vLLM {release} is too old; name {_OLDEST_VLLM} or later")
        if self.confirm and not self.offline:
            from pinmatrix import index

            try:
                index.find_release(_PROJECTS[axis], release, self.indexes)
                self._used[axis][release] = [release]
            except HostError:
                self.confirm = False  # locking reports a dead index cell by cell, and locked cells go on
        return [release]

    def _published(self, axis: str) -> list[str]:
        names = list(_BUILT_IN[axis])
        if not self.offline:
            from pinmatrix import index

            names = [release.version for release in index.releases(_PROJECTS[axis], self.indexes) if not release.yanked]
        versions = sorted({Version(release) for name in names if (release := exact(name))})
        final = (version for version in versions if not version.is_prerelease and not version.local)
        return [str(version) for version in final if axis != "vllm" or version >= _OLDEST_VLLM]

    def _published_pin(self, vllm: str) -> str:
        if self.offline:
            raise InputError(f"the FlashInfer of vLLM {vllm} is not known offline; run `pinmatrix lock` when online")
        from pinmatrix import index

        for requirement in index.requirements("vllm", vllm, self.indexes):
            if canonicalize_name(requirement.name) == _PROJECTS["flashinfer"]:
                for clause in requirement.specifier:
                    if clause.operator == "==" and (release := exact(clause.version)):
                        return release
        raise InputError(f'vLLM {vllm} pins no FlashInfer release; name one in place of "pinned"')
