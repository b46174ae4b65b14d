"""Runs one job on its GPUs and stores the attempt."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from pydantic import TypeAdapter

from pinmatrix.agent.protocol import Result
from pinmatrix.building.recipe import CELL
from pinmatrix.errors import HostError
from pinmatrix.files import key_of
from pinmatrix.jobs.common_keys import common_keys
from pinmatrix.jobs.describe import applies, describe
from pinmatrix.jobs.mends import with_mend
from pinmatrix.jobs.prepare import AGENT, Prepared, job_folder
from pinmatrix.jobs.privacy import redactor
from pinmatrix.jobs.work import Work
from pinmatrix.matrix.model import Checks
from pinmatrix.runtimes import processes
from pinmatrix.runtimes.base import Invocation, Runtime
from pinmatrix.runtimes.gpus import Gpu
from pinmatrix.store.folder import write_attempt
from pinmatrix.store.records import Attempt, Cause, Observation, Observed, StoredAttempt
from pinmatrix.upstream.logs import read_backends, unknown_variables

OBSERVATIONS, OBSERVED = TypeAdapter(list[Observation]), TypeAdapter(Observed)


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def run_keys(work: Work, runtime: Runtime, gpu: Gpu) -> dict[str, str]:
    """For each check, its spec with all that this host adds."""
    host = (runtime.name, runtime.identity(work.recipe), gpu.name, gpu.driver)
    return {name: key_of(spec, host) for name, spec in work.specs.items()}


def record_error(work: Work, runtime: str, message: str) -> None:
    """Store that the host kept a cell from running."""
    cause = Cause("host", redactor()(with_mend(message)))
    error = Observation("install", "install", "error", cause=cause, spec=work.specs["install"])
    write_attempt(work.folder, Attempt(work.cell.id, now(), Observed(runtime), (error,)))


def _not_applying(work: Work, checks: Checks) -> list[Observation]:
    cause = Cause("skipped", f"its header does not list {work.cell.arch}")
    return [
        Observation(r.name, "repro", "skipped", "static", cause) for r in checks.repros if not applies(r, work.cell)
    ]


def _read_result(out: Path, redact: Callable[[str], str]) -> Result | None:
    try:
        result: Result = json.loads(redact((out / "result.json").read_text()))
    except (FileNotFoundError, ValueError):
        return None
    return result


def _kept_files(out: Path, observations: Sequence[Observation], redact: Callable[[str], str]) -> list[Path]:
    names = {name for seen in observations for name in (seen.log, seen.data) if name}
    files = [file for file in sorted(out.iterdir()) if file.name in names and not file.is_symlink()]
    for log in (file for file in files if file.suffix == ".log"):
        log.write_text(redact(log.read_text(errors="replace")))
    return files


def perform(
    work: Work,
    checks: Checks,
    prepared: Prepared,
    runtime: Runtime,
    gpus: Sequence[Gpu],
    phases: dict[str, float],
    at_once: int,
) -> StoredAttempt:
    """Checks that had finished are stored even if the job is interrupted or dies."""
    started, clock = now(), time.monotonic()
    keys, specs, built = run_keys(work, runtime, gpus[0]), work.specs, prepared.built
    common = common_keys(work, runtime, gpus[0])
    with job_folder() as folder:
        described = describe(work, checks, prepared, runtime, folder, gpus, at_once)
        (folder / "job.json").write_text(json.dumps(described.job))
        argv = [built.python, "-m", AGENT, "job.json"]
        invocation = Invocation(argv, described.mounts, {"PINMATRIX_PARENT_PIPE": "1"}, gpus, described.network)
        command = runtime.command(built, invocation)
        try:
            reason = processes.run(command).reason
        except processes.Stopped:
            reason = "interrupted"
        redact = redactor(described.mounts, [built.python, built.eval_python, work.recipe.supply.host_python])
        result = _read_result(folder / "out", redact)
        if result is None:
            if processes.stopping.is_set():
                raise processes.Stopped
            raise HostError(f"the job did not start: {redact(reason)}")
        found = OBSERVATIONS.validate_python(result["observations"]) + _not_applying(work, checks)
        observations = [replace(o, spec=specs[o.name], key=keys[o.name], common=common.get(o.name, "")) for o in found]
        files = _kept_files(folder / "out", observations, redact)
        log = "".join(file.read_text() for file in files if file.name == "server.log")
        observed = replace(
            OBSERVED.validate_python({"runtime": runtime.name, **result["observed"]}),
            from_host=work.recipe.from_host(CELL),
            image=built.image,
            base=built.base,
            mounts=command.mounts,
            cubins=work.plan.environment.cubins,
            model_revision=work.model.revision if work.model else None,
            backends=read_backends(log),
            ignored_variables=tuple(sorted({*described.ignored_variables, *unknown_variables(log)})),
        )
        phases = phases | result["phases"] | {"gpu_held": time.monotonic() - clock}
        phases = {name: round(seconds, 1) for name, seconds in phases.items()}
        attempt = Attempt(work.cell.id, started, observed, tuple(observations), phases)
        stored = write_attempt(work.folder, attempt, files)
    if processes.stopping.is_set():
        raise processes.Stopped
    if not result["finished"]:
        raise HostError(f"the job was cut short: {redact(reason)}")
    return stored
