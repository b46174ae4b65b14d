"""All that a cell needs before it takes a GPU: its environment, kernels, model and data."""

import json
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from pinmatrix.agent.children import LONGEST_COMPILE
from pinmatrix.building.kernels import KernelStore, module_id, wanted_modules
from pinmatrix.building.observed_kernels import learnt_modules
from pinmatrix.building.requirements import require_own_machine
from pinmatrix.core import waiting
from pinmatrix.core.cells import Variant
from pinmatrix.core.checks import KernelModule
from pinmatrix.core.errors import HostError
from pinmatrix.core.named_files import words_in
from pinmatrix.core.pins import Asset
from pinmatrix.core.progress import log, step
from pinmatrix.core.records import Observation
from pinmatrix.jobs.ahead import Ahead
from pinmatrix.jobs.caches import without_gpu
from pinmatrix.jobs.compilers import turn_to_compile
from pinmatrix.jobs.folders import AGENT, job_folder
from pinmatrix.jobs.keys import specs_of
from pinmatrix.jobs.work import Work
from pinmatrix.packages.locks.assets import data_of
from pinmatrix.packages.locks.fetch import fetch_data, fetch_model, model_folder
from pinmatrix.packages.locks.vocabulary import fetch_vocabulary
from pinmatrix.runtimes import processes
from pinmatrix.runtimes.base import Built, Mount, Runtime
from pinmatrix.store.folder import read_attempts
from pinmatrix.upstream.datasets import VOCABULARY
from pinmatrix.upstream.knobs import translate
from pinmatrix.upstream.weights import weights_in

_READ_AT_START = ("template", "tokenizer", "model", "config", "config-path", "plugin")  # ends of flags and keys


@dataclass(frozen=True)
class Prepared:
    built: Built
    model: Path | None
    adapters: dict[str, Path]
    data: dict[str, Path]
    draft: Path | None = None


def _compile(work: Work, runtime: Runtime, built: Built, store: KernelStore, modules: list[KernelModule]) -> None:
    store.folder.mkdir(exist_ok=True)
    title = f"compiling FlashInfer kernels of {work.cell.pair} for {work.cell.arch}"
    with turn_to_compile() as compilers, job_folder() as folder, step(title):
        (folder / "modules.json").write_text(json.dumps([{"id": module_id(m), **asdict(m)} for m in modules]))
        out = Mount(store.folder, "/kernels", writable=True)
        argv = [built.python, "-m", f"{AGENT}.kernels", "modules.json", runtime.view(out), work.recipe.toolkit]
        command = without_gpu(work, runtime, built, folder, argv, out, compilers=compilers)
        finished = processes.run(command, LONGEST_COMPILE * len(modules), title)
    if finished.code:
        log.info("%s: kernels will be compiled on first use: %s", work.cell.id, finished.reason)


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
    """Install the lock and the kernels that are compiled or can be, and do what else needs no GPU."""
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
        Ahead(work, runtime, built).do_all()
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
