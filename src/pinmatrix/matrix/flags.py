"""What planning must know of the options and variables of ``vllm serve``."""

from __future__ import annotations

import re
from collections.abc import Sequence

_SERVER = "pinmatrix chooses the server's address and name"
_SECRET = "a matrix is stored with its results, so it holds no secrets; a hub token is read from your own environment"
_MANAGED = {
    "--host": _SERVER,
    "--port": _SERVER,
    "--uds": _SERVER,
    "--served-model-name": _SERVER,
    "--model": "the model has a key of its own, model",
    "--api-key": _SECRET,
    "--hf-token": _SECRET,
}
_SHORT = {
    "-tp": "--tensor-parallel-size",
    "-dp": "--data-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-q": "--quantization",
}


def long_option(word: str) -> str:
    """The option in a word such as ``-tp`` or ``--max_model_len=8``, in its usual spelling."""
    name = word.partition("=")[0]
    return _SHORT.get(name, name.replace("_", "-"))


def why_not_passed(word: str) -> str | None:
    return _MANAGED.get(long_option(word))


def why_not_set(variable: str) -> str | None:
    if variable in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        return "pinmatrix gives each cell its GPUs; set gpus to their number"
    if re.search(r"(API_KEY|SECRET|ACCESS_KEY|PASSWORD|(HF|HUB|ACCESS|AUTH|API|GITHUB)_TOKEN)(_|$)", variable.upper()):
        return _SECRET
    return None


def size_in(args: Sequence[str], option: str) -> int | None:
    """The last value that raw arguments give to an option such as ``--tensor-parallel-size``."""
    size = None
    for word, following in zip(args, [*args[1:], ""], strict=False):
        value = word.partition("=")[2] or following
        if long_option(word) == option and re.fullmatch(r"[1-9]\d{0,5}", value):
            size = int(value)
    return size
