import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinmatrix.advisories.families import FAMILIES
from pinmatrix.advisories.matching import Deployment, matches
from pinmatrix.advisories.models import FEATURES, model_of_config, model_of_family
from pinmatrix.advisories.schema import Releases, shipped_advisories
from pinmatrix.advisories.settings import DEFAULTS, settings_of
from pinmatrix.checks.miniature.families import ALL
from pinmatrix.core.cells import Knobs, Variant
from pinmatrix.upstream.releases import FLASHINFER_RELEASES, VLLM_RELEASES, pinned_flashinfer

YARN = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16384}
MSCALE = {**YARN, "mscale": 1.0, "mscale_all_dim": 1.0}


def reaches(vllm, model=None, arch="sm90", flashinfer=None, variant=None):
    if isinstance(model, str):
        model = model_of_family(model)
    known = settings_of(variant) if variant else {}
    deployment = Deployment(vllm, flashinfer or pinned_flashinfer(vllm), arch, model, known)
    return {each.advisory.id: each.reach for each in matches(shipped_advisories(), deployment)}


@pytest.mark.parametrize(
    ("config", "features"),
    [
        ({"model_type": "llama", "rope_scaling": None}, ""),
        ({"model_type": "llama", "rope_parameters": MSCALE}, "yarn-mscale"),
        ({"model_type": "new", "rope_scaling": {**MSCALE, "rope_type": "yarn", "type": "yarn"}}, "yarn-mscale"),
        ({"model_type": "new", "rope_parameters": {"full_attention": MSCALE, "sliding_attention": {}}}, "yarn-mscale"),
        ({"model_type": "qwen3", "rope_scaling": YARN}, ""),
        ({"model_type": "qwen3", "rope_scaling": {**YARN, "attention_factor": 1.0}}, "yarn-attention-factor"),
        ({"model_type": "qwen3", "rope_scaling": {**YARN, "attention_factor": 1.2772588722239782}}, ""),
        ({"model_type": "ministral3"}, "yarn-mscale llama4-scaling-in-rope"),
        ({"model_type": "ministral3", "rope_parameters": {"rope_type": "default"}}, ""),
        ({"model_type": "ministral3", "rope_parameters": {**MSCALE, "apply_yarn_scaling": False}}, ""),
        ({"model_type": "mistral3", "text_config": {"rope_parameters": MSCALE}}, "yarn-mscale"),
        ({"model_type": "qwen2", "sliding_window": 4096, "use_sliding_window": False}, "biases"),
        ({"model_type": "new", "mamba_n_heads": 48, "layer_types": ["mamba", "attention"]}, "mamba2"),
        ({"model_type": "granitemoehybrid", "num_local_experts": 0, "layer_types": ["attention"]}, ""),
        ({"model_type": "new", "linear_num_value_heads": 32, "num_experts": 512}, "delta-net moe"),
        ({"model_type": "gpt_oss"}, "moe window sinks biases yarn-untruncated"),
        ({"model_type": "gpt_oss", "rope_scaling": YARN}, "moe window sinks biases"),
        ({"model_type": "qwen3", "rope_scaling": {**YARN, "truncate": False}}, "yarn-untruncated"),
        ({"kv_lora_rank": 512, "quantization_config": {"quant_algo": "NVFP4"}}, "mla quantized nvfp4"),
        ({"quantization_config": {"quant_method": "compressed-tensors", "format": "float-quantized"}}, "quantized fp8"),
    ],
)
def test_features_come_from_the_config_and_then_from_the_family(config, features):
    assert model_of_config(config).features == set(features.split())


KEYS = st.sampled_from(
    [
        "model_type",
        "text_config",
        "rope_scaling",
        "rope_type",
        "factor",
        "attention_factor",
        "layer_types",
        "num_experts",
        "quantization_config",
        "sliding_window",
    ]
)
VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.just("yarn"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_json_object_is_read_as_a_config(config):
    assert model_of_config(config).features <= set(FEATURES)


def test_every_family_of_the_miniatures_is_known_with_known_features():
    assert {name.partition(":")[0] for name in ALL} <= set(FAMILIES)
    assert {feature for family in FAMILIES.values() for feature in family.features} <= set(FEATURES)


@pytest.mark.parametrize(
    ("variant", "changed"),
    [
        (Variant(), {}),
        (Variant(args=("--kv_cache_dtype=fp8_e4m3", "--enable-lora")), {"kv_cache_dtype": "fp8", "lora": "true"}),
        (Variant(knobs=Knobs(eager=True, quantization="fp8")), {"full_cuda_graphs": "false", "quantization": "fp8"}),
        (Variant(args=("-cc.cudagraph_mode=piecewise",)), {"full_cuda_graphs": "false"}),
        (Variant(env={"VLLM_ATTENTION_BACKEND": "TRITON_ATTN_VLLM_V1"}), {"attention_backend": "TRITON_ATTN"}),
        (Variant(args=("--no-async-scheduling",)), {"async_scheduling": "false"}),
        (Variant(env={"VLLM_USE_FLASHINFER_SAMPLER": "0"}), {"flashinfer_sampler": "false"}),
        (Variant(args=("--compilation-config", "3", "-cc", "{")), {}),
        (Variant(args=("-dp", "8")), {"data_parallel": "true"}),
    ],
)
def test_settings_are_read_in_any_spelling(variant, changed):
    assert settings_of(variant) == DEFAULTS | changed


@pytest.mark.parametrize(
    ("release", "bad"),
    [("0.11.2", False), ("0.12.0rc1", True), ("0.13.0+cu130", True), ("0.14.0.dev5", True), ("0.14.0", False)],
)
def test_a_pre_release_may_have_the_fault_and_lack_the_fix(release, bad):
    assert (release in Releases(introduced="0.12.0", fixed="0.14.0")) == bad


def test_a_fault_follows_the_feature_and_not_the_name():
    unheard_of = model_of_config({"model_type": "new", "rope_scaling": MSCALE})
    assert reaches("0.29.0", unheard_of)["yarn-mscale"] == "applies"
    assert "yarn-mscale" not in reaches("0.30.0", unheard_of)
    assert "yarn-mscale" not in reaches("0.29.0", "deepseek_v3")  # MLA has a YaRN of its own
    assert "yarn-mscale" not in reaches("0.29.0", "llama")
    assert reaches("0.29.0")["yarn-mscale"] == "possible"


def test_an_arch_that_is_not_given_rules_nothing_out():
    found = {
        arch: reaches("0.10.2", "deepseek_v3", arch).get("mla-prefill-lse-layout") for arch in ("sm90", "sm100", None)
    }
    assert found == {"sm90": None, "sm100": "applies", None: "possible"}


def test_a_setting_that_is_not_given_has_its_default():
    lora = Variant(args=("--enable-lora",))
    assert reaches("0.13.0", "gpt_oss")["mxfp4-moe-lora-rows"] == "settings"
    assert reaches("0.13.0", "gpt_oss", variant=lora)["mxfp4-moe-lora-rows"] == "applies"
    assert "mxfp4-moe-lora-rows" not in reaches("0.13.0", "gpt_oss", variant=Variant())
    marlin = Variant(args=lora.args, env={"VLLM_MXFP4_USE_MARLIN": "1"})
    assert "mxfp4-moe-lora-rows" not in reaches("0.13.0", "gpt_oss", variant=marlin)


def test_a_default_belongs_to_its_releases():
    found = [
        reaches(vllm, "deepseek_v3", "sm100").get("mla-prefill-lse-base") for vllm in ("0.17.1", "0.26.0", "0.29.0")
    ]
    assert found == ["applies", "settings", None]


@pytest.mark.parametrize(
    ("vllm", "flashinfer", "bad"), [("0.21.0", "0.6.10", True), ("0.21.0", "0.6.9", False), ("0.22.0", "0.6.10", False)]
)
def test_a_fault_of_a_pair_needs_both_releases(vllm, flashinfer, bad):
    variant = Variant(env={"VLLM_USE_FLASHINFER_MOE_MXFP4_BF16": "1"})
    assert ("mxfp4-moe-hopper-layout" in reaches(vllm, "gpt_oss", flashinfer=flashinfer, variant=variant)) == bad


def test_a_kernel_fault_applies_only_to_a_program_that_calls_flashinfer_itself():
    assert reaches("0.26.0", "llama")["softmax-low-temperature"] == "kernel"
    alone = reaches(None, flashinfer="0.6.14")
    assert alone["softmax-low-temperature"] == "applies" and "yarn-mscale" not in alone


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.sampled_from(VLLM_RELEASES),
    st.sampled_from(FLASHINFER_RELEASES),
    st.sampled_from(sorted(FAMILIES)),
    st.sampled_from(["sm90", "sm100", "sm120"]),
)
def test_knowing_more_never_brings_a_fault_that_knowing_less_had_ruled_out(vllm, flashinfer, family, arch):
    assert set(reaches(vllm, family, arch, flashinfer, Variant())) <= set(reaches(vllm, None, None, flashinfer))
