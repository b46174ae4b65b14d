"""All that a cell needs before it takes a GPU: its environment, kernels, model and data."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from packaging.version import Version

from pinmatrix.agent.children import LONGEST_COMPILE
from pinmatrix.building.kernels import KernelStore, module_id, triton_caches, wanted_modules
from pinmatrix.building.observed_kernels import learnt_modules
from pinmatrix.building.requirements import require_own_machine
from pinmatrix.core import paths, waiting
from pinmatrix.core.cells import Variant
from pinmatrix.core.checks import KernelModule
from pinmatrix.core.errors import HostError
from pinmatrix.core.files import key_of
from pinmatrix.core.named_files import words_in
from pinmatrix.core.pins import Asset
from pinmatrix.core.progress import log, step
from pinmatrix.core.records import Observation
from pinmatrix.jobs.compilers import turn_to_compile
from pinmatrix.jobs.folders import AGENT, job_folder
from pinmatrix.jobs.keys import specs_of
from pinmatrix.jobs.work import Work
from pinmatrix.packages.locks.assets import data_of
from pinmatrix.packages.locks.fetch import fetch_data, fetch_model, model_folder
from pinmatrix.packages.locks.vocabulary import fetch_vocabulary
from pinmatrix.runtimes import processes
from pinmatrix.runtimes.base import Built, Command, Invocation, Mount, Runtime
from pinmatrix.store.folder import read_attempts
from pinmatrix.upstream.datasets import VOCABULARY
from pinmatrix.upstream.knobs import translate
from pinmatrix.upstream.toolkits import MODEL_CLASSES_CACHED_FROM, isolating_variables
from pinmatrix.upstream.weights import weights_in

LONGEST_INSPECTION = 300.0
_READ_AT_START = ("template", "tokenizer", "model", "config", "config-path", "plugin")  # ends of flags and keys


@dataclass(frozen=True)
class Prepared:
    built: Built
    model: Path | None
    adapters: dict[str, Path]
    data: dict[str, Path]
    draft: Path | None = None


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


def _without_gpu(
    work: Work, runtime: Runtime, built: Built, folder: Path, args: list[str], *mounts: Mount, compilers: int = 1
) -> Command:
    """The command for the agent's module ``args[0]``, in a job folder, with the caches of the cell's jobs."""
    job, caches = Mount(folder, "/job", writable=True), cache_mount(work, runtime, built)
    env = cell_variables(work, f"{runtime.view(job)}/scratch", runtime.view(caches), compilers)
    argv = processes.kept(
        [built.python, "-m", f"{AGENT}.{args[0]}", *args[1:]], built.python, "pinmatrix/agent/keeper.py"
    )
    return runtime.command(built, Invocation(argv, [job, *mounts, caches], env))


def _compile(work: Work, runtime: Runtime, built: Built, store: KernelStore, modules: list[KernelModule]) -> None:
    store.folder.mkdir(exist_ok=True)
    title = f"compiling FlashInfer kernels of {work.cell.pair} for {work.cell.arch}"
    with turn_to_compile() as compilers, job_folder() as folder, step(title):
        (folder / "modules.json").write_text(json.dumps([{"id": module_id(m), **asdict(m)} for m in modules]))
        out = Mount(store.folder, "/kernels", writable=True)
        args = ["kernels", "modules.json", runtime.view(out), work.recipe.toolkit]
        command = _without_gpu(work, runtime, built, folder, args, out, compilers=compilers)
        finished = processes.run(command, LONGEST_COMPILE * len(modules), title)
    if finished.code:
        log.info("%s: kernels will be compiled on first use: %s", work.cell.id, finished.reason)


def _architectures(model: Path) -> list[str]:
    try:
        names = json.loads((model / "config.json").read_bytes())["architectures"]
        return [name for name in names if name.isidentifier()] if isinstance(names, list) else []
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # vLLM will refuse it in its own words
        return []


def _inspect_model(work: Work, runtime: Runtime, built: Built) -> None:
    """Tried once. If it fails, the server does the same work, and any fault in it is then the cell's result."""
    if not (work.model and work.cell.vllm and Version(work.cell.vllm.release) >= MODEL_CLASSES_CACHED_FROM):
        return
    if not (names := _architectures(model_folder(work.model))):
        return
    caches, title = cache_mount(work, runtime, built).source, f"inspecting {names[0]}"
    tried = caches.with_name(f"{caches.name}.inspected-{key_of(names)}")  # outside the folder that jobs write to
    with waiting.exclusive(tried):
        if tried.exists():
            return
        with suppress(HostError), job_folder() as folder, step(f"{title} in {work.cell.pair}"):
            command = _without_gpu(work, runtime, built, folder, ["architectures", *names])
            if (finished := processes.run(command, LONGEST_INSPECTION, title)).code:
                log.info("%s: %s is left to the server: %s", work.cell.id, title, finished.reason)
        tried.touch()


def _modules(work: Work) -> list[KernelModule]:
    model = model_folder(work.model) if work.model else None
    return wanted_modules(work.cell, model if work.compile_attention else None)


def _store(work: Work) -> KernelStore:
    return KernelStore.of(work.recipe.lock, work.recipe.toolkit, work.recipe.arch)


def compiled(work: Work) -> Observation | None:
    """The ``compile`` check, if all that the cell needs has been compiled on this host or came in a bundle."""
    if not work.compile_attention or (work.model and not model_folder(work.model).is_dir()):
        return None
    return _store(work).observation(_modules(work))


def _model(work: Work, asset: Asset) -> Path:
    return waiting.abandonable(partial(fetch_model, work.plan, asset))


@waiting.using_cache()
def build_environment(work: Work, runtime: Runtime, *, kernels: bool = True) -> Built:
    """Install the lock and the kernels that are compiled or can be, and have vLLM inspect the model's class."""
    store = _store(work)
    if runtime.takes_kernels:  # else the environment is the user's, and nothing is installed
        require_own_machine(work.recipe.lock)
    if kernels and runtime.takes_kernels:
        if work.model:
            _model(work, work.model)  # its config says which modules are needed
        # Learnt modules are no part of the compile check, which must not depend on what has run.
        learnt = learnt_modules(work.cell, specs_of(work), read_attempts(work.folder))
        modules = list(dict.fromkeys([*_modules(work), *learnt]))
        if store.missing(modules):
            built = runtime.build(work.recipe, store.libraries())
            with waiting.exclusive(store.folder):
                if missing := store.missing(modules):
                    _compile(work, runtime, built, store, missing)
    built = runtime.build(work.recipe, store.libraries())
    if kernels and runtime.takes_kernels:
        _inspect_model(work, runtime, built)
    return built


def check_launch(work: Work) -> None:
    """Raises InputError if the model does not fit the variant's ``gpu_memory``, which takes its files to know."""
    if work.model and work.cell.vllm and work.cell.variant.gpu_memory:
        translate(work.cell.variant, work.cell.vllm.release, weights=weights_in(_model(work, work.model)))


def _require_files(variant: Variant) -> None:
    """Refuse to start a server that would fail for want of a file beside the matrix."""
    for key, word in words_in([variant.args, variant.knobs.speculative]):
        is_read = key.replace("_", "-").endswith(_READ_AT_START)
        if is_read and word.startswith(("./", "../")) and word not in variant.files:
            raise HostError(f'"{word}" does not exist; paths are relative to the matrix file')


def prepare(work: Work, runtime: Runtime, *, kernels: bool = True) -> Prepared:
    if work.model:
        _require_files(work.cell.variant)
    check_launch(work)
    folders = {name: folder for name, folder in data_of(work.cell) if folder}
    data = {
        name: waiting.abandonable(partial(fetch_data, work.plan, asset, folders.get(name)))
        for name, asset in work.data.items()
    }
    model = _model(work, work.model) if work.model else None
    if model:
        vocabulary = waiting.abandonable(partial(fetch_vocabulary, work.plan, work.cell, work.recipe.lock, model))
        if vocabulary:
            data[VOCABULARY] = vocabulary
    adapters = {name: _model(work, asset) for name, asset in work.adapters.items()}
    draft = _model(work, work.draft) if work.draft else None
    return Prepared(build_environment(work, runtime, kernels=kernels), model, adapters, data, draft)
