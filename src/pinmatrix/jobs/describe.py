"""Writes the agent's job, and says what has to be mounted for it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import yaml

from pinmatrix.agent import protocol
from pinmatrix.checks.kind import JobFiles
from pinmatrix.checks.registry import kind_of
from pinmatrix.core.cells import Variant
from pinmatrix.core.checks import Check, Checks
from pinmatrix.core.errors import InputError
from pinmatrix.core.named_files import with_paths
from pinmatrix.core.serve_config import config_word, read_serve_config
from pinmatrix.jobs.caches import cache_mount, cell_variables, job_mount, triton_mount
from pinmatrix.jobs.compilers import compilers_each
from pinmatrix.jobs.prepare import Prepared
from pinmatrix.jobs.work import Work
from pinmatrix.runtimes.base import Mount, Runtime
from pinmatrix.runtimes.gpus import USABLE, Gpu
from pinmatrix.upstream.datasets import VOCABULARY, VOCABULARY_VARIABLE
from pinmatrix.upstream.knobs import translate
from pinmatrix.upstream.options import quiet_options
from pinmatrix.upstream.weights import weights_in

START_UP_SECONDS = 1200


@dataclass(frozen=True)
class Described:
    job: protocol.Job
    mounts: list[Mount]
    network: bool
    ignored_variables: tuple[str, ...]


def start_up_seconds() -> int:
    given = os.environ.get("PINMATRIX_START_UP_SECONDS", "").strip() or str(START_UP_SECONDS)
    if not given.isdecimal() or int(given) < 1:
        raise InputError(f"PINMATRIX_START_UP_SECONDS is {given!r}; give whole seconds, such as {START_UP_SECONDS}")
    return int(given)


def describe(
    work: Work,
    checks: Checks,
    prepared: Prepared,
    runtime: Runtime,
    folder: Path,
    gpus: Sequence[Gpu],
    at_once: int = 1,
    caches: Mount | None = None,
) -> Described:
    """``at_once`` is how many jobs, this one among them, may be running on the host.

    ``caches`` takes the place of the cell's compile caches.
    """
    cell = work.cell
    mounts: list[Mount] = []

    def mounted(mount: Mount) -> str:
        mounts.append(mount)
        return runtime.view(mount)

    home = mounted(job_mount(folder))
    own_caches = mounted(caches or cache_mount(work, runtime, prepared.built))
    env = cell_variables(work, f"{home}/scratch", own_caches, compilers_each(at_once))
    if not caches and (triton := triton_mount(work, runtime, prepared.built)):
        env["TRITON_CACHE_DIR"] = mounted(triton)
    files = JobFiles(
        work.plan.path,
        folder / "inputs",
        f"{home}/inputs",
        cache(lambda file: mounted(Mount(file, f"/files/{len(mounts)}/{file.name}"))),
        data={},
        tools=work.recipe.digest_by_tool,
        gpu_memory=gpus[0].leased if gpus else 0.0,
    )
    seen_as = files.named("variant", cell.variant.files)
    seen_as |= _rewrite_config(cell.variant, files, seen_as)
    if work.draft and prepared.draft and checks.needs_server:
        link = f".named/draft/{work.draft.name}"  # vLLM guesses the method from the name
        (files.folder / link).parent.mkdir(parents=True)
        (files.folder / link).symlink_to(mounted(Mount(prepared.draft, "/draft")))
        seen_as[work.draft.name] = f"{files.seen_as}/{link}"
    variant = _as_the_job_sees(cell.variant, seen_as)
    env |= variant.env
    server: protocol.ServerJob | None = None
    ignored: tuple[str, ...] = ()
    if checks.needs_server and prepared.model and cell.vllm:
        model, release = mounted(Mount(prepared.model, "/model")), cell.vllm.release
        adapters = {name: mounted(Mount(path, f"/adapters/{name}")) for name, path in prepared.adapters.items()}
        total = gpus[0].memory if gpus else None
        launch = translate(variant, release, adapters, gpu_total=total, weights=weights_in(prepared.model))
        args, ignored = [*launch.args, *quiet_options(release)], launch.ignored
        knobs = {name: value for name, value in launch.env.items() if variant.env.get(name) != value}
        server = {"model": model, "args": args, "env": knobs, "timeout": start_up_seconds()}
    if server or any(check.needs.data for check in checks):
        data = {name: mounted(Mount(path, f"/data/{path.name}")) for name, path in prepared.data.items()}
        files = replace(files, data=data)
        if VOCABULARY in data:
            env[VOCABULARY_VARIABLE] = data[VOCABULARY]
    if checks.engine_memory and cell.vllm:
        launch = translate(replace(variant, gpu_memory=None), cell.vllm.release)
        engines = protocol.Engines(
            args=list(launch.args), env=launch.env, at_once=_engines_at_once(checks, gpus), timeout=start_up_seconds()
        )
        files, ignored = replace(files, engines=engines), launch.ignored
    in_turn = sorted(checks, key=lambda check: kind_of(check).turn)
    job: protocol.Job = {
        "out": f"{home}/out",
        "scratch": f"{home}/scratch",
        "arch": cell.arch,
        "packages": work.recipe.lock.versions,
        "env": env,
        "tools": prepared.built.tools,
        "server": server,
        "checks": [check_job(check, files) for check in in_turn if check.needs.applies_to(cell.arch)],
    }
    network = work.plan.environment.cubins == "download" or any(check.needs.network for check in checks)
    return Described(job, mounts, network, ignored)


def _rewrite_config(variant: Variant, files: JobFiles, seen_as: dict[str, str]) -> dict[str, str]:
    """If the YAML of ``--config`` names files, give the job one that names their copies."""
    word, config = config_word(variant.args), read_serve_config(variant.args, files.matrix)
    in_job = with_paths(config, seen_as)
    if word is None or in_job == config:
        return {}
    (files.folder / ".named/config.yaml").write_text(yaml.safe_dump(in_job, sort_keys=False))
    return {word: f"{files.seen_as}/.named/config.yaml"}


def _as_the_job_sees(variant: Variant, seen_as: dict[str, str]) -> Variant:
    knobs = replace(variant.knobs, speculative=with_paths(variant.knobs.speculative, seen_as))
    return replace(variant, knobs=knobs, args=with_paths(variant.args, seen_as), env=with_paths(variant.env, seen_as))


def _engines_at_once(checks: Checks, gpus: Sequence[Gpu]) -> int:
    fitting = int(gpus[0].memory * USABLE / checks.engine_memory) if gpus else 1
    return max(1, min(checks.most_engines, fitting))


def check_job(check: Check, files: JobFiles) -> protocol.CheckJob:
    kind = kind_of(check)
    settings = kind.job(check, files)
    return protocol.CheckJob(
        name=check.name, kind=kind.name, runner=kind.runner, served=check.needs.server, settings=settings
    )
