"""All that a cell needs before it takes a GPU: its environment, kernels, model and data."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from pinmatrix import agent, paths
from pinmatrix.agent.children import LONGEST_COMPILE
from pinmatrix.building.kernels import KernelStore, module_id, wanted_modules
from pinmatrix.building.learning import learnt_modules
from pinmatrix.errors import HostError
from pinmatrix.jobs.compilers import turn_to_compile
from pinmatrix.jobs.tickets import salvage, ticket_path
from pinmatrix.jobs.work import Work
from pinmatrix.locking.assets import data_of
from pinmatrix.locking.fetch import fetch_data, fetch_model, model_folder
from pinmatrix.locking.model import Asset
from pinmatrix.matrix.model import KernelModule
from pinmatrix.progress import log, step
from pinmatrix.runtimes import processes
from pinmatrix.runtimes.base import Built, Invocation, Mount, Runtime
from pinmatrix.store.folder import read_attempts
from pinmatrix.store.records import Observation
from pinmatrix.upstream.knobs import asked_backends, translate

AGENT = "pinmatrix_agent"
WEIGHTS = ("*.safetensors", "*.bin")  # a model may hold both, and only one is loaded


@dataclass(frozen=True)
class Prepared:
    built: Built
    model: Path | None
    adapters: dict[str, Path]
    data: dict[str, Path]


def remove_dead_jobs() -> None:
    """Store what the jobs of a killed run had finished, and remove their folders."""
    root = paths.cache("jobs")
    if not any(root.glob("*")):
        return
    with processes.exclusive(root):
        for left in root.iterdir():
            with suppress(HostError, OSError), (left / ".held").open("a") as file:
                if processes.try_lock(file):
                    salvage(left)
                    shutil.rmtree(left, ignore_errors=True)


@contextmanager
def job_folder() -> Iterator[Path]:
    """A fresh folder with the agent in it."""
    remove_dead_jobs()
    root = paths.cache("jobs")
    with processes.exclusive(root):
        root.mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=root))
        held = (folder / ".held").open("w")
        processes.try_lock(held)
    try:
        shutil.copytree(Path(agent.__file__).parent, folder / AGENT, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("out", "scratch"):
            (folder / name).mkdir()
        with processes.using_cache():
            yield folder
    finally:
        with held, processes.exclusive(root, interruptible=False):
            if not ticket_path(folder).exists():  # else its results are not stored yet, and a later run does that
                shutil.rmtree(folder, ignore_errors=True)


def cell_variables(work: Work, home: str, caches: str, compilers: int) -> dict[str, str]:
    """The variables of every process in a cell, given where it sees its scratch and cache folders."""
    variables = work.recipe.variables | {
        "HOME": home,
        "USER": "pinmatrix",  # torch asks for a user name, which a container's passwd lacks
        "PYTHONNOUSERSITE": "1",
        "PYTHONUNBUFFERED": "1",
        "MAX_JOBS": str(compilers),
        "FLASHINFER_WORKSPACE_BASE": caches,
        "XDG_CACHE_HOME": caches,
        "TRITON_CACHE_DIR": f"{caches}/triton",
        "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
        "TVM_FFI_CACHE_DIR": f"{caches}/tvm-ffi",
        "CUDA_CACHE_PATH": f"{caches}/cuda",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    if work.plan.environment.cubins != "download":
        # vLLM picks other kernels when NVIDIA's server answers, so the same lock would differ online and offline.
        variables["FLASHINFER_CUBINS_REPOSITORY"] = "none"
    return variables


def cache_mount(work: Work, runtime: Runtime, built: Built) -> Mount:
    """Compile caches, kept for one environment and arch."""
    folder = paths.cache("jit", work.recipe.key(), f"{runtime.name}-{built.identity}")
    folder.mkdir(parents=True, exist_ok=True)
    return Mount(folder, "/job-cache", writable=True)


def _compile(work: Work, runtime: Runtime, built: Built, store: KernelStore, modules: list[KernelModule]) -> None:
    store.folder.mkdir(exist_ok=True)
    title = f"compiling FlashInfer kernels of {work.cell.pair} for {work.cell.arch}"
    with turn_to_compile() as compilers, job_folder() as folder, step(title):
        (folder / "modules.json").write_text(json.dumps([{"id": module_id(m), **asdict(m)} for m in modules]))
        job, out = Mount(folder, "/job", writable=True), Mount(store.folder, "/kernels", writable=True)
        caches = cache_mount(work, runtime, built)
        argv = [built.python, "-m", f"{AGENT}.kernels", "modules.json", runtime.view(out), work.recipe.toolkit]
        env = cell_variables(work, f"{runtime.view(job)}/scratch", runtime.view(caches), compilers)
        argv = processes.kept(argv, built.python, f"{AGENT}/keeper.py")
        command = runtime.command(built, Invocation(argv, [job, out, caches], env))
        finished = processes.run(command, LONGEST_COMPILE * len(modules), title)
    if finished.code:
        log.info("%s: kernels will be compiled on first use: %s", work.cell.id, finished.reason)


def _modules(work: Work) -> list[KernelModule]:
    # vLLM's own choice is FlashInfer from Blackwell on.
    default = "FLASHINFER" if work.cell.arch.startswith("sm10") else ""
    backend = asked_backends(work.cell.variant).get("attention_backend", default)
    model = model_folder(work.model) if work.model else None
    try:
        return wanted_modules(work.cell, model, work.compile_attention and backend == "FLASHINFER")
    except (ValueError, TypeError, AttributeError):  # a config.json that vLLM will refuse in its own words
        return wanted_modules(work.cell, model, False)


def _store(work: Work) -> KernelStore:
    return KernelStore.of(work.recipe.lock, work.recipe.toolkit, work.recipe.arch)


def compiled(work: Work) -> Observation | None:
    """The ``compile`` check, if all that the cell needs has been compiled on this host or came in a bundle."""
    if not work.compile_attention or (work.model and not model_folder(work.model).is_dir()):
        return None
    return _store(work).observation(_modules(work))


def _model(work: Work, asset: Asset) -> Path:
    return processes.abandonable(partial(fetch_model, work.plan, asset))


@processes.using_cache()
def build_environment(work: Work, runtime: Runtime, *, kernels: bool = True) -> Built:
    """Install the lock, and put into it the kernels that are compiled or can be."""
    store = _store(work)
    if kernels and runtime.takes_kernels:
        if work.model:
            _model(work, work.model)  # its config says which modules are needed
        # Learnt modules are no part of the compile check, which must not depend on what has run.
        learnt = learnt_modules(work.cell, work.specs, read_attempts(work.folder))
        modules = list(dict.fromkeys([*_modules(work), *learnt]))
        if store.missing(modules):
            built = runtime.build(work.recipe, store.libraries())
            with processes.exclusive(store.folder):
                if missing := store.missing(modules):
                    _compile(work, runtime, built, store, missing)
    return runtime.build(work.recipe, store.libraries())


def weights_in(model: Path) -> float:
    """In GiB."""
    return max(sum(file.stat().st_size for file in model.glob(form)) for form in WEIGHTS) / 2**30


def check_launch(work: Work) -> None:
    """Raises InputError if the model does not fit the variant's ``gpu_memory``, which takes its files to know."""
    if work.model and work.cell.vllm and work.cell.variant.gpu_memory:
        translate(work.cell.variant, work.cell.vllm.release, weights=weights_in(_model(work, work.model)))


def prepare(work: Work, runtime: Runtime, *, kernels: bool = True) -> Prepared:
    check_launch(work)
    folders = {name: folder for name, folder in data_of(work.cell) if folder}
    data = {
        name: processes.abandonable(partial(fetch_data, work.plan, asset, folders.get(name)))
        for name, asset in work.data.items()
    }
    model = _model(work, work.model) if work.model else None
    adapters = {name: _model(work, asset) for name, asset in work.adapters.items()}
    return Prepared(build_environment(work, runtime, kernels=kernels), model, adapters, data)
