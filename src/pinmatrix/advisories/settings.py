"""Read the server settings that advisories are triggered by, in whichever way a variant spells them."""

from collections.abc import Mapping
from contextlib import suppress

from pinmatrix.core.cells import Variant
from pinmatrix.core.errors import InputError
from pinmatrix.upstream.knobs import BACKEND_KNOBS, asked_backends
from pinmatrix.upstream.options import as_compilation_option, json_settings, parse_options

Settings = Mapping[str, str]
AUTO, ON, OFF = "auto", "true", "false"  # "auto" leaves the choice to vLLM

# What each setting is when nothing sets it.
DEFAULTS = {
    **dict.fromkeys((*BACKEND_KNOBS, "kv_cache_dtype", "quantization", "flashinfer_sampler"), AUTO),
    "lora": OFF,
    "speculative": OFF,
    "full_cuda_graphs": ON,
    "data_parallel": OFF,
    "async_scheduling": ON,
}
SETTING_NAMES = {
    "attention_backend": "the attention backend",
    "trtllm_attention": "TRT-LLM attention",
    "mla_prefill_backend": "the MLA prefill backend",
    "moe_backend": "the MoE backend",
    "kv_cache_dtype": "--kv-cache-dtype",
    "quantization": "--quantization",
    "flashinfer_sampler": "FlashInfer's sampler",
    "lora": "LoRA",
    "speculative": "speculative decoding",
    "full_cuda_graphs": "full CUDA graphs",
    "data_parallel": "data parallelism",
    "async_scheduling": "async scheduling",
}


def describe_setting(name: str, values: list[str]) -> str:
    """Word a setting with the values that trigger a fault, as in "the attention backend FLASHINFER"."""
    named = [value for value in values if value != AUTO]
    if not named:
        return ""
    if named in ([ON], [OFF]):
        words = SETTING_NAMES[name] if named == [ON] else f"no {SETTING_NAMES[name]}"
    else:
        words = f"{SETTING_NAMES[name]} {' or '.join(named)}"
    return f"{words} (the default)" if DEFAULTS[name] in values else words


def _switch(on: object) -> str:
    return ON if on else OFF


def settings_of(variant: Variant) -> dict[str, str]:
    """Give every setting of a variant. Its arguments win over its knobs."""
    knobs, options = variant.knobs, parse_options(variant.args)
    flags = {option.flag: "".join(option.values[:1]) for option in options}
    cache = (flags.get("--kv-cache-dtype") or knobs.kv_cache_dtype or AUTO).lower()
    graphs = knobs.cudagraph_mode or "FULL"
    with suppress(InputError):  # it is for vLLM to refuse a flag that is not JSON
        compilation = json_settings([as_compilation_option(option) for option in options], "--compilation-config")
        graphs = compilation.get("cudagraph_mode") or graphs
    eager = knobs.eager or "--enforce-eager" in flags
    settings = DEFAULTS | asked_backends(variant)
    settings |= {
        "kv_cache_dtype": "fp8" if cache.startswith("fp8") else cache,
        "quantization": (flags.get("--quantization") or knobs.quantization or AUTO).lower(),
        "lora": _switch(knobs.lora or "--enable-lora" in flags),
        "speculative": _switch(knobs.speculative or "--speculative-config" in flags),
        "full_cuda_graphs": _switch(not eager and str(graphs).upper().startswith("FULL")),
        "data_parallel": _switch(flags.get("--data-parallel-size", str(knobs.data_parallel)) != "1"),
        "async_scheduling": _switch("--no-async-scheduling" not in flags),
    }
    if sampler := variant.env.get("VLLM_USE_FLASHINFER_SAMPLER"):
        settings["flashinfer_sampler"] = _switch(sampler != "0")
    return settings
