"""Picks the runtime."""

from __future__ import annotations

from pinmatrix.errors import HostError
from pinmatrix.progress import log
from pinmatrix.runtimes.base import Runtime
from pinmatrix.runtimes.docker import DockerRuntime, engine_info
from pinmatrix.runtimes.venv import VenvRuntime

RUNTIMES: dict[str, type[Runtime]] = {"docker": DockerRuntime, "venv": VenvRuntime}


def choose_runtime(name: str = "auto") -> Runtime:
    if name != "auto":
        return RUNTIMES[name]()
    try:
        engine_info()
    except HostError as error:
        log.info("no containers (%s): cells use uv environments", error)
        return VenvRuntime()
    return DockerRuntime()
