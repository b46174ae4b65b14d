"""The miniature kind."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BeforeValidator

from pinmatrix.checks.history import History, Seen
from pinmatrix.checks.kind import JobFiles, Kind, LookUps, Pinned, Workshop
from pinmatrix.checks.miniature.families import REVISIONS
from pinmatrix.checks.miniature.judge import judge_miniature, write_script
from pinmatrix.checks.miniature.made import made_model, make_missing, oracle_task
from pinmatrix.checks.miniature.settings import Miniature, config_path, model_type_in, parse_miniatures
from pinmatrix.core.cells import Cell, Variant
from pinmatrix.core.errors import InputError
from pinmatrix.core.files import key_of
from pinmatrix.core.local_paths import is_local, resolve
from pinmatrix.core.pins import ORACLE
from pinmatrix.core.toml.document import Document
from pinmatrix.core.toml.lines import Location
from pinmatrix.core.toml.values import Also, Many, Place, safe_name
from pinmatrix.core.verdicts import CheckVerdict, Cover
from pinmatrix.upstream.options import parse_options

OWN_MODEL = "<the variant's model>"  # what `true` is read as
# Values of vLLM's --quantization that name a checkpoint's format, where others quantize while loading.
CHECKPOINT_FORMATS = {"mxfp4": "mxfp4", "gpt_oss_mxfp4": "mxfp4", "modelopt_fp4": "nvfp4"}


def _read_switch(value: Any) -> Any:
    if isinstance(value, bool):
        return [OWN_MODEL] if value else []
    return value


class MiniatureKind(Kind[Miniature]):
    name, key, settings = "miniature", "miniatures", Miniature
    table = Annotated[Many[Place], BeforeValidator(_read_switch), Also(("boolean",))] | None
    runner = "pinmatrix.checks.miniature.cell.runner:MiniatureRunner"

    def read(self, value: Sequence[str], document: Document, at: Location) -> list[Miniature]:
        checks = []
        for position, written in enumerate(value):
            try:
                checks += [Miniature()] if written == OWN_MODEL else parse_miniatures(written, document.path.parent)
            except InputError as error:
                raise document.error((*at, position), str(error)) from None
        return [replace(check, name=key_of(check)) for check in checks]  # ``fit`` gives the names that are shown

    def fit(self, checks: Sequence[Miniature], variant: Variant, look_ups: LookUps) -> list[Miniature]:
        fitted: dict[str, Miniature] = {}
        for check in checks:
            check = _with_settings(_with_config(_with_source(check, variant), variant, look_ups), variant)
            if check.name.lower() in fitted:
                check = replace(check, name=f"{check.name}:{key_of(check)[:6]}")
            fitted[check.name.lower()] = check
        return list(fitted.values())

    def key_parts(self, check: Miniature, pinned: Pinned) -> tuple[Any, ...]:
        source = [digest for _, digest in check.files] or check.source
        parts = source, check.oracle_task(""), pinned.tools.get(ORACLE)
        revision = REVISIONS.get(check.model_type)
        return (*parts, revision) if revision else parts

    def make_ahead(self, checks: Sequence[Miniature], workshop: Workshop) -> None:
        make_missing(checks, workshop)

    def job(self, check: Miniature, files: JobFiles) -> dict[str, Any]:
        task, made = oracle_task(check, files), made_model(check, files)
        return {"name": check.name, "task": task, "made": made, "engines": files.engines}

    def summarise(self, data: Path) -> None:
        write_script(data)

    def cover(self, check: Miniature, cell: Cell) -> Cover:
        text = "log-probabilities match transformers', with seeded weights"
        return Cover(text, "compared", f"a miniature of {check.source}")

    def judge(self, check: Miniature, history: History, seen: Seen) -> CheckVerdict:
        return judge_miniature(history, seen)


def _with_source(check: Miniature, variant: Variant) -> Miniature:
    if check.source:
        return check
    if not variant.model:
        raise InputError(f'miniatures = true needs a model in variant "{variant.name}"; add one, or write "core"')
    # A revision also tells a hub id that has no owner from a model type.
    return replace(check, source=variant.model, revision=variant.revision or "main")


def _with_config(check: Miniature, variant: Variant, look_ups: LookUps) -> Miniature:
    """Read the source's config, if it has one, for the check's name and key."""
    if check.on_hub:
        path, config = look_ups.hub_config(check.source, check.revision)
        words = [PurePosixPath(check.source).name]
        if config is not None:  # else the lock stage says why the hub cannot be reached
            words.insert(0, model_type_in(config, check.source))
        files = [(path, hashlib.sha256(config or b"").hexdigest())]
    elif is_local(check.source):
        file = PurePosixPath(config_path(check.source))
        paths = [config_path(check.source)]
        if variant.knobs.trust_remote_code or "--trust-remote-code" in variant.args:
            code = sorted(resolve(look_ups.matrix, paths[0]).parent.glob("*.py"))
            paths += [paths[0].removesuffix(file.name) + each.name for each in code]
        contents = [_read(look_ups.matrix, path) for path in paths]
        words = [model_type_in(contents[0], check.source)]
        label = file.parent.name if file.name == "config.json" else file.stem
        if label.strip(".~"):
            words.append(safe_name(label))
        files = [(path, hashlib.sha256(content).hexdigest()) for path, content in zip(paths, contents, strict=True)]
    else:
        words, files = [check.source], []
    name = ":".join(["miniature", *dict.fromkeys(words), *check.options])
    return replace(check, name=name, files=tuple(files))


def _read(matrix: Path, path: str) -> bytes:
    try:
        return resolve(matrix, path).read_bytes()
    except OSError as error:
        raise InputError(f'cannot read "{path}": {error.strerror}; paths are relative to the matrix file') from None


def _with_settings(check: Miniature, variant: Variant) -> Miniature:
    """Have the model made so that the variant's settings have something to act on."""
    knobs = variant.knobs
    given = {option.flag: "".join(option.values[:1]) for option in parse_options(variant.args)}

    def size(flag: str, default: int) -> int:
        return int(given[flag]) if given.get(flag, "").isdecimal() else default

    quantization = given.get("--quantization") or knobs.quantization or ""
    return replace(
        check,
        checkpoint=check.checkpoint or CHECKPOINT_FORMATS.get(quantization),
        lora=bool(knobs.lora) or "--enable-lora" in given,
        kv_scales=(given.get("--kv-cache-dtype") or knobs.kv_cache_dtype or "").startswith("fp8"),
        tensor_parallel=size("--tensor-parallel-size", knobs.tensor_parallel),
        pipeline_parallel=size("--pipeline-parallel-size", size("-pp", 1)),
        trust_remote_code=knobs.trust_remote_code or "--trust-remote-code" in given,
    )
