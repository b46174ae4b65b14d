"""A check as every stage sees it: a name, and what it needs. The rest is known only to its kind."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

# The checks that pinmatrix adds by itself. A matrix cannot give these names to its own.
BUILT_IN = ("api", "environment", "lock", "compile", "install", "server", "backend")
MOST_ENGINES = 16


@dataclass(frozen=True)
class KernelModule:
    """A call to one of FlashInfer's module generators. A string such as ``torch.float16`` is that dtype."""

    generator: str
    args: tuple[str | bool | int, ...] = ()


@dataclass(frozen=True)
class Needs:
    """What must be locked, built, bundled and leased for one check."""

    server: bool = False  # the cell's `vllm serve`
    engine_memory: float = 0.0  # GiB of GPU memory, if it starts a vLLM engine of its own with the variant's settings
    baseline: bool = False  # it is compared with the baseline cell, if there is one
    references: bool = False  # its limit comes from the cells that are declared healthy
    gpus: int = 1
    gpu_memory: float | None = 0.0  # GiB beside the server's; None takes whole GPUs
    side_by_side: bool = False  # several such checks run at once, if the job has ``gpu_memory`` for each
    archs: tuple[str, ...] = ()  # empty means any
    packages: tuple[str, ...] = ()  # all that the result depends on; empty means the whole lock
    pytest: bool = False  # in the cell's lock
    tools: tuple[str, ...] = ()  # locked environments beside the cell's, such as "lm-eval"
    kernels: tuple[KernelModule, ...] = ()  # for `build` to compile
    made_ahead: bool = False  # its kind makes inputs for it before a GPU is taken
    files: tuple[str, ...] = ()  # as the matrix names them
    data: tuple[tuple[str, str | None], ...] = ()  # data sets, each with the local folder given for it
    hub_configs: tuple[tuple[str, str | None], ...] = ()  # models of which only the config is read, with the revision
    network: bool = False
    seconds: float = 0.0  # on the GPU, roughly

    @property
    def vllm(self) -> bool:
        return self.server or not self.packages or "vllm" in self.packages

    def applies_to(self, arch: str) -> bool:
        return not self.archs or arch in self.archs


class Check(Protocol):
    """The settings of one check, as a frozen dataclass."""

    @property
    def name(self) -> str: ...  # unique in a cell

    @property
    def needs(self) -> Needs: ...


Settings = TypeVar("Settings", bound=Check)


@dataclass(frozen=True)
class Checks:
    """A variant's checks. It is false if it asks for nothing."""

    items: tuple[Check, ...] = ()
    serve: bool = False  # start the server and send one request, even with nothing else to ask it

    def __iter__(self) -> Iterator[Check]:
        return iter(self.items)

    def __bool__(self) -> bool:
        return bool(self.items) or self.serve

    def of(self, settings: type[Settings]) -> tuple[Settings, ...]:
        return tuple(check for check in self if isinstance(check, settings))

    @property
    def names(self) -> list[str]:
        return [check.name for check in self]

    @property
    def served_names(self) -> list[str]:
        """The names of those that ask the server."""
        return [check.name for check in self if check.needs.server]

    @property
    def needs_server(self) -> bool:
        return self.serve or any(check.needs.server for check in self)

    @property
    def needs_baseline(self) -> bool:
        return any(check.needs.baseline for check in self)

    @property
    def needs_references(self) -> bool:
        return any(check.needs.references for check in self)

    @property
    def starts_vllm(self) -> bool:
        """Whether the variant's settings are given to a server or an engine."""
        return self.needs_server or self.engine_memory > 0

    @property
    def engine_memory(self) -> float:
        """The GiB that the largest of their engines takes."""
        return max((check.needs.engine_memory for check in self), default=0.0)

    @property
    def most_engines(self) -> int:
        """How many of their engines may run at once, on a host with room for them."""
        return min(sum(1 for check in self if check.needs.engine_memory), MOST_ENGINES)

    @property
    def tools(self) -> list[str]:
        return sorted({tool for check in self for tool in check.needs.tools})
