"""Work that a job would do while its GPU waits, done beforehand. What fails here is left to the job."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.version import Version

from pinmatrix.checks.kind import JobFiles, Workshop
from pinmatrix.checks.registry import kind_of
from pinmatrix.core import waiting
from pinmatrix.core.errors import HostError
from pinmatrix.core.files import key_of
from pinmatrix.core.progress import log, step
from pinmatrix.jobs.caches import cache_mount, job_mount, triton_mount, without_gpu
from pinmatrix.jobs.folders import AGENT, job_folder
from pinmatrix.jobs.work import Work
from pinmatrix.packages.locks.fetch import model_folder
from pinmatrix.runtimes import processes
from pinmatrix.runtimes.base import Built, Mount, Runtime
from pinmatrix.upstream.toolkits import MODEL_CLASSES_CACHED_FROM, SLOW_SAMPLER_KERNELS_FROM

LONGEST_IMPORT_AND_COMPILE = 300.0
LONGEST_MAKING = 3600.0


class Ahead:
    def __init__(self, work: Work, runtime: Runtime, built: Built) -> None:
        self.work, self.runtime, self.built = work, runtime, built

    def do_all(self) -> None:
        if self.work.model and self.work.cell.vllm:
            release, config = Version(self.work.cell.vllm.release), _config(model_folder(self.work.model))
            if release >= MODEL_CLASSES_CACHED_FROM:
                self._inspect_model(config)
            if release >= SLOW_SAMPLER_KERNELS_FROM:
                self._compile_sampler(config)
        self._make_inputs()

    def _run(self, title: str, folder: Path, argv: list[str], limit: float, *mounts: Mount) -> None:
        command = without_gpu(self.work, self.runtime, self.built, folder, argv, *mounts)
        with step(f"{title} for {self.work.cell.pair}"):
            finished = processes.run(command, limit, title)
        if finished.code:
            log.info("%s: %s is left to the job: %s", self.work.cell.id, title, finished.reason)

    def _once(self, title: str, cache: Mount, key: str, args: list[str], *mounts: Mount) -> None:
        """Run the agent's module ``args[0]``, unless that was tried for this cache and key."""
        tried = cache.source.with_name(f"{cache.source.name}.{key}")  # outside the folder that jobs write to
        with waiting.exclusive(tried):
            if tried.exists():
                return
            argv = [self.built.python, "-m", f"{AGENT}.{args[0]}", *args[1:]]
            with suppress(HostError), job_folder() as folder:
                self._run(title, folder, argv, LONGEST_IMPORT_AND_COMPILE, *mounts)
            tried.touch()

    def _inspect_model(self, config: dict[str, Any]) -> None:
        names = config.get("architectures")
        if isinstance(names, list) and (names := [n for n in names if isinstance(n, str) and n.isidentifier()]):
            caches = cache_mount(self.work, self.runtime, self.built)
            self._once(f"inspecting {names[0]}", caches, f"inspected-{key_of(names)}", ["architectures", *names])

    def _compile_sampler(self, config: dict[str, Any]) -> None:
        vocabulary, triton = config.get("vocab_size"), triton_mount(self.work, self.runtime, self.built)
        if triton and isinstance(vocabulary, int):
            key = key_of(self.work.recipe.lock.packages["vllm"].identity, vocabulary)
            args = ["sampler_kernels", self.work.cell.arch, str(vocabulary), self.runtime.view(triton)]
            self._once("compiling the sampler's Triton kernels", triton, f"sampler-{key}", args, triton)

    def _make_inputs(self) -> None:
        checks = [check for check in self.work.cell.variant.checks if check.needs.made_ahead]
        for kind in dict.fromkeys(map(kind_of, checks)):
            with suppress(HostError), job_folder() as folder:
                kind.make_ahead([check for check in checks if kind_of(check) is kind], self._workshop(folder))

    def _workshop(self, folder: Path) -> Workshop:
        def run(title: str, tool: str, args: Sequence[str]) -> None:
            self._run(title, folder, [self.built.tools[tool], *args], LONGEST_MAKING)

        home = self.runtime.view(job_mount(folder))
        tools = self.work.recipe.digest_by_tool
        files = JobFiles(self.work.plan.path, folder / "inputs", f"{home}/inputs", str, data={}, tools=tools)
        return Workshop(files, run)


def _config(model: Path) -> dict[str, Any]:
    try:
        config = json.loads((model / "config.json").read_bytes())
        return {**config.get("text_config", {}), **config}
    except (OSError, ValueError, TypeError, AttributeError):  # vLLM will refuse it in its own words
        return {}
