"""The variables and compile caches of a cell's processes, with a GPU or without."""

from pathlib import Path

from pinmatrix.building.kernels import triton_caches
from pinmatrix.core import paths
from pinmatrix.core.files import key_of
from pinmatrix.jobs.work import Work
from pinmatrix.runtimes import processes
from pinmatrix.runtimes.base import Built, Command, Invocation, Mount, Runtime
from pinmatrix.upstream.toolkits import isolating_variables


def cell_variables(work: Work, home: str, caches: str, compilers: int) -> dict[str, str]:
    """The variables of every process in a cell, given where it sees its scratch and cache folders."""
    downloads = work.plan.environment.cubins == "download"
    own = {"HOME": home, "PYTHONNOUSERSITE": "1", "PYTHONUNBUFFERED": "1", "MAX_JOBS": str(compilers)}
    return work.recipe.variables | own | isolating_variables(caches, cubin_downloads=downloads)


def cache_mount(work: Work, runtime: Runtime, built: Built) -> Mount:
    """Compile caches, kept for one environment and arch."""
    folder = paths.cache("jit", work.recipe.key(), f"{runtime.name}-{built.identity}")
    folder.mkdir(parents=True, exist_ok=True)
    return Mount(folder, "/job-cache", writable=True)


def triton_mount(work: Work, runtime: Runtime, built: Built) -> Mount | None:
    """Triton's cache, which releases share. Its key for a kernel covers the source, the options and the compiler."""
    if not (shared := triton_caches(work.recipe.lock, work.recipe.arch)):
        return None
    folder = shared / f"{runtime.name}-{key_of(built.base)}"  # it also holds libraries that link to the base's
    folder.mkdir(parents=True, exist_ok=True)
    return Mount(folder, "/triton-cache", writable=True)


def job_mount(folder: Path) -> Mount:
    return Mount(folder, "/job", writable=True)


def without_gpu(
    work: Work, runtime: Runtime, built: Built, folder: Path, argv: list[str], *mounts: Mount, compilers: int = 1
) -> Command:
    """The command that runs ``argv`` in a job folder, with the caches of the cell's jobs."""
    job, caches = job_mount(folder), cache_mount(work, runtime, built)
    env = cell_variables(work, f"{runtime.view(job)}/scratch", runtime.view(caches), compilers)
    env["HF_HUB_OFFLINE"] = "1"
    kept = processes.kept(argv, built.python, "pinmatrix/agent/keeper.py")
    return runtime.command(built, Invocation(kept, [job, *mounts, caches], env))
