"""Read the features of a model that advisories are triggered by, from its config or from its family."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pinmatrix.advisories.families import ALIASES, FAMILIES

# Each follows "a model with".
FEATURES = {
    "yarn-mscale": "YaRN with mscale and mscale_all_dim",
    "yarn-attention-factor": "YaRN with its own attention_factor",
    "yarn-untruncated": "YaRN with truncate set to false",
    "llama4-scaling-in-rope": "llama_4_scaling_beta among its RoPE parameters",
    "window": "a sliding window",
    "sinks": "attention sinks",
    "biases": "biases in its linear layers",
    "mla": "MLA",
    "sparse-mla": "sparse MLA",
    "moe": "experts",
    "mamba2": "Mamba2 layers",
    "delta-net": "Gated DeltaNet layers",
    "quantized": "quantized weights",
    "fp8": "FP8 weights",
    "mxfp4": "MXFP4 weights",
    "nvfp4": "NVFP4 weights",
}
Config = Mapping[str, Any]
Found = dict[str, bool]  # the features that a config decides, either way

_TEXT_CONFIGS = ("text_config", "llm_config", "language_config", "thinker_config")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_BIASES = ("attention_bias", "qkv_bias", "use_qkv_bias", "mlp_bias", "use_bias", "enable_bias", "bias")


@dataclass(frozen=True)
class Model:
    model_type: str  # of the text model
    features: frozenset[str] = frozenset()


def model_of_family(model_type: str) -> Model:
    """Describe a family's usual model. A family that is not known has no features."""
    model_type = ALIASES.get(model_type, model_type)
    family = FAMILIES.get(model_type)
    return Model(model_type, frozenset(family.features if family else ()))


def model_of_miniature(check: str) -> Model:
    """Describe the model of a check such as ``miniature:qwen3:fp8``. Its weights are plain unless it says otherwise."""
    _, model_type, *options = check.split(":")
    formats = [option for option in options if option.startswith(("fp8", "mxfp4", "nvfp4"))]
    quantization = {"quant_method": formats[0]} if formats else None
    return model_of_config({"model_type": model_type, "quantization_config": quantization})


def model_of_config(config: Config, overrides: Config | None = None) -> Model:
    """Describe the model of a ``config.json``. Where the config is silent, its family's default holds.

    ``overrides`` are those of ``--hf-overrides``.
    """
    config = _overridden(config, overrides or {})
    text = _text_config(config)
    usual = model_of_family(str(text.get("model_type") or config.get("model_type") or ""))
    found = dict.fromkeys(usual.features, True)
    found |= _rope_features(text) | _layer_features(text) | _recurrent_features(text)
    found |= _weight_features(config.get("quantization_config") or text.get("quantization_config"))
    return Model(usual.model_type, frozenset(feature for feature, present in found.items() if present))


def _overridden(config: Config, overrides: Config) -> Config:
    """An override replaces a key whole, unless that holds the config of a part of the model."""
    changed = dict(config)
    if "rope_parameters" in overrides:
        changed.pop("rope_scaling", None)  # its older name
    for key, value in overrides.items():
        if key in _TEXT_CONFIGS and isinstance(value, dict) and isinstance(config.get(key), dict):
            changed[key] = _overridden(config[key], value)
        else:
            changed[key] = value
    return changed


def _text_config(config: Config) -> Config:
    for key in _TEXT_CONFIGS:
        if isinstance(config.get(key), dict):
            return _text_config(config[key])
    return config


def _rope_features(config: Config) -> Found:
    if "rope_scaling" not in config and "rope_parameters" not in config:
        return {}
    rope = config.get("rope_scaling") or config.get("rope_parameters")
    sections = []
    if isinstance(rope, dict):  # it may hold a section for each kind of layer
        sections = [rope, *(section for section in rope.values() if isinstance(section, dict))]

    found = dict.fromkeys(("yarn-mscale", "yarn-attention-factor", "yarn-untruncated", "llama4-scaling-in-rope"), False)
    for section in sections:
        # A config that also has vLLM's own key for a setting gets the right scale.
        if section.get("llama_4_scaling_beta") and not config.get("llama_4_scaling"):
            found["llama4-scaling-in-rope"] = True
        if section.get("rope_type", section.get("type")) != "yarn" or section.get("apply_yarn_scaling") is False:
            continue
        if section.get("truncate") is False:
            found["yarn-untruncated"] = True
        if section.get("attention_factor") is not None:
            if not _is_default_factor(section["attention_factor"], section.get("factor")):
                found["yarn-attention-factor"] = True
        elif section.get("mscale") and section.get("mscale_all_dim") and section.get("factor") != 1:
            found["yarn-mscale"] = True
    return found


def _is_default_factor(attention_factor: object, factor: object) -> bool:
    if not isinstance(attention_factor, int | float) or not isinstance(factor, int | float):
        return False
    return math.isclose(attention_factor, 1 + 0.1 * math.log(max(factor, 1)), rel_tol=1e-3)


def _layer_features(config: Config) -> Found:
    found = {}
    if "sliding_window" in config:
        found["window"] = bool(config["sliding_window"]) and config.get("use_sliding_window") is not False
    for feature, key in (("mla", "kv_lora_rank"), ("sparse-mla", "index_topk")):
        if key in config:
            found[feature] = bool(config[key])
    if experts := [config[key] for key in _EXPERTS if key in config]:
        found["moe"] = any(count not in (None, 0, 1) for count in experts)
    if biases := [config[key] for key in _BIASES if key in config]:
        found["biases"] = any(biases)
    return found


def _recurrent_features(config: Config) -> Found:
    layers = config.get("layer_types")
    if isinstance(layers, list) and layers and all(layer in ("attention", "full_attention") for layer in layers):
        return {"mamba2": False, "delta-net": False}
    if config.get("mamba_n_heads") or config.get("mamba_num_heads"):
        return {"mamba2": True}
    if config.get("linear_num_value_heads") or config.get("linear_attn_config"):
        return {"delta-net": True}
    return {}


def _weight_features(quantization: object) -> Found:
    """A config with no ``quantization_config`` has plain weights, whatever is usual in its family."""
    if not isinstance(quantization, dict):
        return dict.fromkeys(("quantized", "fp8", "mxfp4", "nvfp4"), False)
    names = f"{quantization.get('quant_method')} {quantization.get('quant_algo')} {quantization.get('format')}".lower()
    return {
        "quantized": True,
        "fp8": "fp8" in names or "float-quantized" in names,  # compressed-tensors' name for it
        "mxfp4": "mxfp4" in names,
        "nvfp4": "nvfp4" in names,
    }
