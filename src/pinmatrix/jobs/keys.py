"""The keys of a cell's checks: specs, run keys, and the common keys under which cells share a run."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from pinmatrix.building.recipe import Recipe
from pinmatrix.checks.kind import Pinned
from pinmatrix.checks.registry import kind_of, with_follow_ups
from pinmatrix.core.cells import Variant
from pinmatrix.core.errors import HostError
from pinmatrix.core.files import key_of
from pinmatrix.core.named_files import words_in
from pinmatrix.jobs.work import Work
from pinmatrix.runtimes.base import Runtime
from pinmatrix.runtimes.gpus import Gpu


def specs_of(work: Work) -> dict[str, str]:
    """For each check, a key of all that the matrix and its locks decide. Policy, such as a margin, is left out."""
    cell, variant, lock, cubins = work.cell, work.cell.variant, work.recipe.lock, work.plan.environment.cubins
    install = key_of(lock.digest, cell.arch, cubins)
    adapters = {name: asset.digest for name, asset in work.adapters.items()}
    settings = (replace(variant.knobs, lora={}), variant.args, variant.env, variant.gpus, variant.gpu_memory)
    server = key_of(install, work.model and work.model.digest, adapters, settings)
    server = _with_files(server, variant.files | ({"draft": work.draft.digest} if work.draft else {}))
    specs = {"install": install}
    if variant.checks.needs_server:
        specs["server"] = server
    data = {name: asset.digest for name, asset in work.data.items()}
    pinned = Pinned(cell, data, work.recipe.digest_by_tool)
    for check in with_follow_ups(variant.checks):
        kind, needs = kind_of(check), check.needs
        base: tuple[object, ...] = (server if needs.server else install,)
        if needs.engine_memory:
            knobs = replace(variant.knobs, lora={}, max_model_len=None)
            base = install, knobs, variant.args, variant.env, variant.gpus, variant.files
        elif needs.packages and not needs.server:
            base = [package.identity for package in lock.closure(needs.packages).values()], cell.arch, cubins
        spec = key_of(*base, *kind.key_parts(check, pinned))
        if not needs.server:
            spec = _with_files(spec, files_in_env(variant))
        specs[check.name] = spec if kind.version == 1 else key_of(spec, kind.version)  # as first released
    return specs


def files_in_env(variant: Variant) -> dict[str, str]:
    """Pick the variant's files that reach a check with no server."""
    return {word: variant.files[word] for _, word in words_in(variant.env) if word in variant.files}


def _with_files(key: str, digests: dict[str, str]) -> str:
    return key_of(key, digests) if digests else key


def _host_facts(gpu: Gpu, recipe: Recipe) -> tuple[str, ...]:
    """An nvcc of the lock's own release, with nothing else to steer the compilers, adds nothing."""
    if gpu.nvcc in ("", recipe.toolkit) and not gpu.toolchain:
        return gpu.name, gpu.driver
    return gpu.name, gpu.driver, gpu.nvcc, gpu.toolchain


def run_keys(work: Work, runtime: Runtime, gpu: Gpu) -> dict[str, str]:
    """For each check, its spec with all that this host adds."""
    host = (runtime.name, runtime.identity(work.recipe), *_host_facts(gpu, work.recipe))
    return {name: key_of(spec, host) for name, spec in specs_of(work).items()}


def narrowed(recipe: Recipe, packages: Iterable[str]) -> Recipe:
    """The recipe of an environment that holds only these packages and what they use."""
    lock = recipe.lock
    # FlashInfer takes kernels from its companion packages, though it does not require them.
    needed = lock.closure([*packages, *(name for name in lock.packages if name.startswith("flashinfer"))])
    return replace(recipe, lock=replace(lock, name="common", packages=needed), tools={})


def _identity(recipe: Recipe, runtime: Runtime) -> str:
    if recipe.supply.registry and recipe.base.pinned:  # images are pulled whole, so the base may not be here to ask
        return key_of(recipe.key(), recipe.base.reference)
    return key_of(runtime.identity(recipe), recipe.toolkit)


def surroundings(work: Work, runtime: Runtime) -> dict[str, str]:
    """For each check that declares its packages and needs no server, a key of all but the GPU."""
    declared = {}
    for check in work.cell.variant.checks:
        if check.needs.packages and not check.needs.server and check.needs.applies_to(work.cell.arch):
            declared[check.name] = check.needs.packages
    if declared:
        with suppress(HostError, OSError):  # the cell's own job will meet the fault, and store it
            places = {names: _identity(narrowed(work.recipe, names), runtime) for names in set(declared.values())}
            specs = specs_of(work)
            return {name: key_of(specs[name], runtime.name, places[names]) for name, names in declared.items()}
    return {}


def on_gpu(surrounding: str, gpu: Gpu, recipe: Recipe) -> str:
    return key_of(surrounding, *_host_facts(gpu, recipe))


def common_keys(work: Work, runtime: Runtime, gpu: Gpu) -> dict[str, str]:
    """The run keys of those checks, with the environment narrowed to what each declares."""
    return {name: on_gpu(key, gpu, work.recipe) for name, key in surroundings(work, runtime).items()}
