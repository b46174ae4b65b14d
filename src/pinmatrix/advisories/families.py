"""The model families, by transformers' model type, with the features of their usual published models."""

from typing import NamedTuple


class Family(NamedTuple):
    title: str
    features: tuple[str, ...] = ()


_FP8 = ("quantized", "fp8")
_DEEPSEEK = ("mla", "moe", "yarn-mscale")

FAMILIES = {
    "afmoe": Family("AFMoE", ("moe", "window")),
    "apertus": Family("Apertus"),
    "arcee": Family("Arcee"),
    "bamba": Family("Bamba", ("mamba2",)),
    "bloom": Family("BLOOM", ("biases",)),
    "cohere": Family("Cohere"),
    "cohere2": Family("Cohere 2", ("window",)),
    "cohere2_moe": Family("Cohere 2 MoE", ("moe", "window")),
    "deepseek_v2": Family("DeepSeek V2", _DEEPSEEK),
    "deepseek_v3": Family("DeepSeek V3/R1", (*_DEEPSEEK, *_FP8)),
    "deepseek_v32": Family("DeepSeek V3.2", (*_DEEPSEEK, "sparse-mla", *_FP8)),
    "ernie4_5": Family("ERNIE 4.5"),
    "ernie4_5_moe": Family("ERNIE 4.5 MoE", ("moe",)),
    "exaone4": Family("EXAONE 4", ("window",)),
    "exaone_moe": Family("EXAONE MoE", ("moe", "window")),
    "falcon": Family("Falcon"),
    "falcon_h1": Family("Falcon-H1", ("mamba2",)),
    "gemma": Family("Gemma"),
    "gemma2": Family("Gemma 2", ("window",)),
    "gemma3_text": Family("Gemma 3", ("window",)),
    "gemma4_text": Family("Gemma 4", ("window",)),
    "glm": Family("GLM", ("biases",)),
    "glm4": Family("GLM-4", ("biases",)),
    "glm4_moe": Family("GLM-4 MoE", ("moe", "biases")),
    "glm4_moe_lite": Family("GLM-4 MoE Lite", ("mla", "moe")),
    "glm_moe_dsa": Family("GLM MoE DSA", ("mla", "sparse-mla", "moe")),
    "gpt2": Family("GPT-2", ("biases",)),
    "gpt_neox": Family("GPT-NeoX", ("biases",)),
    "gpt_oss": Family("gpt-oss", ("moe", "window", "sinks", "biases", "yarn-untruncated", "quantized", "mxfp4")),
    "granite": Family("Granite"),
    "granite_swa": Family("Granite SWA", ("window",)),
    "granitemoe": Family("Granite MoE", ("moe",)),
    "granitemoehybrid": Family("Granite hybrid", ("mamba2", "moe")),
    "granitemoeshared": Family("Granite MoE Shared", ("moe",)),
    "hunyuan_v1_dense": Family("Hunyuan"),
    "hy_v3": Family("HY V3", ("moe",)),
    "hyperclovax": Family("HyperCLOVA X"),
    "kimi_linear": Family("Kimi Linear", ("delta-net", "mla", "moe")),
    "lfm2": Family("LFM2"),
    "lfm2_moe": Family("LFM2 MoE", ("moe",)),
    "llama": Family("Llama"),
    "llama4_text": Family("Llama 4", ("moe",)),
    "mamba2": Family("Mamba2", ("mamba2",)),
    "minicpm3": Family("MiniCPM3", ("mla",)),
    "minimax_m2": Family("MiniMax M2", ("moe",)),
    "ministral3": Family("Ministral 3", ("yarn-mscale", "llama4-scaling-in-rope")),
    "mistral": Family("Mistral", ("window",)),
    "mixtral": Family("Mixtral", ("moe",)),
    "nemotron": Family("Nemotron"),
    "nemotron_h": Family("Nemotron-H", ("mamba2",)),
    "olmo2": Family("OLMo 2"),
    "olmo3": Family("OLMo 3", ("window",)),
    "olmo_hybrid": Family("OLMo hybrid", ("delta-net",)),
    "olmoe": Family("OLMoE", ("moe",)),
    "opt": Family("OPT", ("biases",)),
    "phi": Family("Phi", ("biases",)),
    "phi3": Family("Phi-3"),
    "qwen2": Family("Qwen2", ("biases",)),
    "qwen2_moe": Family("Qwen2 MoE", ("moe", "biases")),
    "qwen3": Family("Qwen3"),
    "qwen3_5_moe_text": Family("Qwen3.5 MoE", ("delta-net", "moe")),
    "qwen3_5_text": Family("Qwen3.5", ("delta-net",)),
    "qwen3_moe": Family("Qwen3 MoE", ("moe",)),
    "qwen3_next": Family("Qwen3-Next", ("delta-net", "moe")),
    "seed_oss": Family("Seed-OSS", ("biases",)),
    "smollm3": Family("SmolLM3"),
    "stablelm": Family("StableLM"),
    "starcoder2": Family("StarCoder2", ("biases",)),
    "zamba2": Family("Zamba2", ("mamba2",)),
}

# The types of multimodal models, and of text models that are another family's under a new name.
ALIASES = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "llama4": "llama4_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    **dict.fromkeys(("qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"), "qwen2"),
}
