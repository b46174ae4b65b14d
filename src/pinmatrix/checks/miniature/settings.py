"""One miniature as a check, and the way it is written: ``SOURCE[:long][:FORMAT][:seedN]``."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pinmatrix.checks.miniature import families
from pinmatrix.core.checks import Needs
from pinmatrix.core.errors import InputError
from pinmatrix.core.local_paths import as_local, is_local
from pinmatrix.core.pins import ORACLE
from pinmatrix.core.suggestions import suggest
from pinmatrix.core.toml.values import safe_name

SETS = {"core": families.CORE, "all": families.ALL}
FORMATS = ("bf16", "fp8", "fp8-block", "mxfp4", "nvfp4")
ENGINE_GIB = 2.0  # of GPU memory
SECONDS = 1.5  # roughly what one more adds, when many start side by side


@dataclass(frozen=True)
class Miniature:
    name: str = ""
    source: str = ""  # a model type, a hub id or a local path; empty stands for the variant's own model
    revision: str | None = None  # of a hub id
    form: str = ""
    checkpoint: str | None = None  # one of FORMATS; None keeps the source's own
    seed: int = 0
    files: tuple[tuple[str, str], ...] = ()  # the config, then any remote code: each path with its SHA-256
    lora: bool = False
    kv_scales: bool = False
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    trust_remote_code: bool = False

    @property
    def on_hub(self) -> bool:
        return not is_local(self.source) and ("/" in self.source or bool(self.revision))

    @property
    def model_type(self) -> str:
        """As its name gives it: ``miniature:MODEL_TYPE...``."""
        return self.name.removeprefix("miniature:").partition(":")[0]

    @property
    def options(self) -> list[str]:
        """The words that follow the source where it is written."""
        seed = f"seed{self.seed}" if self.seed else ""
        return [word for word in (self.form, self.checkpoint, seed) if word]

    @property
    def needs(self) -> Needs:
        needs = Needs(engine_memory=ENGINE_GIB, tools=(ORACLE,), made_ahead=True, seconds=SECONDS)
        if self.on_hub:
            return replace(needs, hub_configs=((self.source, self.revision),))
        return replace(needs, files=tuple(path for path, _ in self.files))

    def oracle_task(self, source: str) -> dict[str, Any]:
        """What the oracle makes it from. ``source`` is the model type, or the config's path where the oracle runs."""
        return {
            "source": source,
            "form": self.form,
            "seed": self.seed,
            "checkpoint": "none" if self.checkpoint == "bf16" else self.checkpoint,
            "lora": self.lora,
            "kv_scales": self.kv_scales,
            "tensor_parallel": self.tensor_parallel,
            "pipeline_parallel": self.pipeline_parallel,
            "trust_remote_code": self.trust_remote_code,
        }


def parse_miniatures(written: str, beside: Path) -> list[Miniature]:
    """Read one entry. "core" and "all" give several miniatures. Relative paths start in the folder ``beside``."""
    source, *words = written.split(":")
    if source in SETS:
        return [parse_miniatures(":".join([name, *words]), beside)[0] for name in SETS[source]]
    miniature = Miniature(source=_source(source, beside))
    for word in words:
        if word == "long":
            miniature = replace(miniature, form=word)
        elif word in FORMATS:
            miniature = replace(miniature, checkpoint=word)
        elif re.fullmatch(r"seed[0-9]{1,9}", word):
            miniature = replace(miniature, seed=int(word.removeprefix("seed")))
        else:
            hint = suggest(word, ["long", *FORMATS, "seed1"])
            raise InputError(f'"{written}" has the unknown option "{word}"; {hint}')
    return [miniature]


def _source(written: str, beside: Path) -> str:
    if is_local(written) or written.endswith(".json") or ("/" in written and os.path.exists(beside / written)):
        return as_local(written)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", written, re.ASCII):
        raise InputError(f'"{written}" is no source of a miniature; write "llama", "./config.json" or "owner/name"')
    return written


def config_path(source: str) -> str:
    """The config that a local source names, which may be a model's folder."""
    return source if source.endswith(".json") else f"{source.rstrip('/')}/config.json"


def model_type_in(config: bytes, source: str) -> str:
    try:
        model_type = json.loads(config)["model_type"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f'the config of "{source}" is not a JSON object with a model_type') from None
    return safe_name(str(model_type))
