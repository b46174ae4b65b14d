"""Settle the releases, the arch and the driver of a move: from the options, the deployment, or this host."""

import re
from dataclasses import dataclass, replace

from pinmatrix.core import paths
from pinmatrix.core.arch import arch_title, normalise_arch
from pinmatrix.core.errors import HostError, InputError
from pinmatrix.core.version_specs import LATEST, exact
from pinmatrix.deployments.deployment import Deployment
from pinmatrix.deployments.matrix_text import DEFAULT_ARCH
from pinmatrix.matrix.versions import Versions
from pinmatrix.runtimes.gpus import find_gpus
from pinmatrix.upgrading.move import Move


@dataclass(frozen=True)
class Choices:
    """What the command line says. Each wins over the deployment."""

    to: str = LATEST
    old: str | None = None
    arch: str | None = None
    driver: str | None = None
    with_weights: bool = True


def choose_move(deployment: Deployment, choices: Choices) -> Move:
    notes = list(deployment.notes)
    versions = Versions(paths.offline(), confirm=True)
    new = _release(choices.to, "--to", versions)
    if versions.guessed:
        notes.append(f"offline, so assumed that {new} is the latest vLLM")
    old = _release(choices.old, "--from", versions) if choices.old else deployment.vllm
    if deployment.vllm not in (None, old):
        notes.append(f"took vLLM {old} from --from, in place of the deployment's {deployment.vllm} and its packages")
        deployment = replace(deployment, flashinfer=None, packages={})
    flashinfer = deployment.flashinfer
    if old is None or (flashinfer and flashinfer == versions.pin(old)):
        flashinfer = None
    stays = old == new and flashinfer is None
    if stays:
        notes.append(f"the deployment runs vLLM {new} already, so that release is checked alone")
        old = None
    arch, driver = _host(deployment, choices, notes)
    return Move(deployment, old, flashinfer, new, arch, driver, choices.with_weights, tuple(notes), stays)


def _release(written: str, flag: str, versions: Versions) -> str:
    spec = LATEST if written.strip().lower() == LATEST else exact(written.strip())
    if spec is None or "+" in spec:
        raise InputError(f'{flag} "{written}" is no release; write one such as 0.26.0, or latest')
    return versions.releases("vllm", spec)[0]


def _host(deployment: Deployment, choices: Choices, notes: list[str]) -> tuple[str, str | None]:
    """Return the arch and the driver."""
    if choices.driver and not re.fullmatch(r"\d{3}(\.\d+){0,2}", choices.driver):
        raise InputError(f'--driver "{choices.driver}" is no driver version; write it as nvidia-smi does: 580.65.06')
    arch = normalise_arch(choices.arch) if choices.arch else deployment.arch
    driver = choices.driver or deployment.driver
    try:
        gpu = next((gpu for gpu in find_gpus() if arch in (None, gpu.arch)), None)
    except HostError:  # the run meets the same fault, and reports it
        gpu = None
    if arch is None:
        arch = gpu.arch if gpu else DEFAULT_ARCH
        notes.append(f"assumed {f'the {gpu.name} of this host' if gpu else arch_title(arch)}; --arch names another GPU")
    if driver is None and gpu:
        driver = gpu.driver
        notes.append(f"assumed this host's driver, {driver}; --driver names another")
    return arch, driver
