"""A recipe is all that a runtime needs to make a cell's environment."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinmatrix.building.bases import Base, choose_base, toolkit_for
from pinmatrix.core.cells import Cell, Plan
from pinmatrix.core.files import key_of
from pinmatrix.core.pins import Lock, Locked, Package
from pinmatrix.upstream.companions import COMPANIONS, FOLLOWERS, VLLM
from pinmatrix.upstream.toolkits import WRITTEN_AT_RUN_TIME, arch_variables

CELL = "cell"  # the virtual environment of vLLM and FlashInfer


@dataclass(frozen=True)
class Supply:
    """Where packages come from: the index, or a bundle's wheels and the host's own packages."""

    wheels: Path | None = None
    host_python: str | None = None
    from_host: frozenset[str] = frozenset()  # name==version
    built: dict[str, str] = field(default_factory=dict)  # by name==version: hashes of wheels built from locked sdists
    registry: str | None = None  # a repository from which pushed images are pulled instead of built

    def is_on_host(self, package: Package) -> bool:
        """Tell whether the host supplies a package. A source's wheel is no release, whatever its version."""
        return package.pin in self.from_host and not package.sourced

    def as_supplied(self, package: Package) -> Package:
        # Earlier bundles give the name alone.
        built = None if package.sourced else self.built.get(package.pin) or self.built.get(package.name)
        return replace(package, hashes=(built,)) if built else package


@dataclass(frozen=True)
class Layer:
    name: str
    venv: str
    packages: tuple[Package, ...]

    @property
    def requirements(self) -> str:
        return "".join(f"{package.requirement}\n" for package in self.packages)


@dataclass(frozen=True)
class Recipe:
    lock: Lock
    tools: dict[str, Lock]
    arch: str
    toolkit: str
    base: Base
    indexes: tuple[str, ...] = ()
    supply: Supply = field(default_factory=Supply)

    @property
    def variables(self) -> dict[str, str]:
        return arch_variables(self.arch, self.lock.versions["flashinfer-python"])

    @property
    def locks(self) -> dict[str, Lock]:
        return {CELL: self.lock, **self.tools}

    @property
    def digest_by_tool(self) -> dict[str, str]:
        return {name: tool.digest for name, tool in self.tools.items()}

    @property
    def tool_digests(self) -> list[str | None]:
        """For the key of an image. With no tool it is one None, as in the keys of images that exist."""
        return [*self.digest_by_tool.values()] or [None]

    @property
    def kernels_folder(self) -> str:
        """Where FlashInfer looks for prebuilt kernels, below the cell's virtual environment."""
        return f"lib/python{self.lock.python}/site-packages/flashinfer/data/aot"

    @property
    def scratch_folders(self) -> tuple[str, ...]:
        """The folders below the cell's virtual environment that its packages write to."""
        site = f"lib/python{self.lock.python}/site-packages"
        return tuple(f"{site}/{folder}" for name, folder in WRITTEN_AT_RUN_TIME.items() if name in self.lock.packages)

    def from_host(self, venv: str) -> tuple[str, ...]:
        return tuple(p.pin for _, p in sorted(self.locks[venv].packages.items()) if self.supply.is_on_host(p))

    def key(self, venv: str = CELL) -> str:
        """Name one virtual environment's packages, and so the caches that it may keep. It starts with the lock's."""
        return f"{self.locks[venv].digest}-{key_of(self.from_host(venv), self.arch if venv == CELL else None)}"

    @property
    def layers(self) -> list[Layer]:
        """What is to be installed, split so that cells share torch, and cells of one vLLM all but FlashInfer."""
        torch = self.lock.closure(["torch"])
        flashinfer = {name for name in self.lock.packages if name.startswith("flashinfer")}
        vllm = {name for name, package in self.lock.packages.items() if package.sourced} - flashinfer
        rest = self.lock.packages.keys() - torch.keys() - flashinfer - vllm
        # What an off-pin FlashInfer adds, drops or replaces must stay out of vLLM's large layer.
        steady = self.lock.closure([VLLM], without={*flashinfer, *COMPANIONS, *FOLLOWERS}).keys()
        layers = [self._layer("torch", CELL, torch)]
        for name, tool in self.tools.items():
            layers.append(self._layer(name, name, tool.packages))
        layers += [
            self._layer("packages", CELL, rest & steady),
            self._layer("vllm", CELL, vllm),
            self._layer("companions", CELL, rest - steady),
            self._layer("flashinfer", CELL, flashinfer),
        ]
        return [layer for layer in layers if layer.packages]

    def _layer(self, name: str, venv: str, names: Iterable[str]) -> Layer:
        packages = [self.locks[venv].packages[n] for n in sorted(names)]
        return Layer(name, venv, tuple(self.supply.as_supplied(p) for p in packages if not self.supply.is_on_host(p)))


def make_recipe(plan: Plan, cell: Cell, locked: Locked, supply: Supply, base_image: str | None = None) -> Recipe:
    lock = locked.pairs[cell.pair]
    toolkit = toolkit_for(lock.versions, cell.arch)
    base = choose_base(plan.locks, toolkit, base_image or plan.environment.base_image)
    tools = {name: locked.tools[name] for name in cell.variant.checks.tools}
    return Recipe(lock, tools, cell.arch, toolkit, base, plan.environment.indexes, supply)
