import json
from dataclasses import replace

import pytest
from support.report_samples import BROKEN, CLEAN, shared_cell, verdicts_in, write_kernels
from support.stored import make_cell, make_plan, repro, run, seen, stored

from pinmatrix.advice.stage import Advisor, advise
from pinmatrix.advice.topics import topics
from pinmatrix.advice.words import difference_caption
from pinmatrix.advisories.schema import shipped_advisories
from pinmatrix.checks.evals.settings import Eval
from pinmatrix.checks.miniature.settings import Miniature
from pinmatrix.checks.repro.settings import ReproHeader
from pinmatrix.checks.throughput.kind import Throughput
from pinmatrix.core.cells import Knobs, Origin, Source
from pinmatrix.core.checks import Checks
from pinmatrix.core.records import Cause, Observed
from pinmatrix.core.verdicts import CellVerdict, CheckVerdict, Cover, Difference
from pinmatrix.judging.verdicts import judge
from pinmatrix.reports.findings import outcome
from pinmatrix.reports.formats import render
from pinmatrix.reports.marks import PASSED
from pinmatrix.reports.site.front import WORKAROUND, option_entry
from pinmatrix.reports.site.page import render_html
from pinmatrix.reports.terminal import print_tables
from pinmatrix.upstream.releases import pinned_flashinfer

PIN = "0.6.14"  # of vLLM 0.26.0


def checked(flashinfer, static=CLEAN, vllm="0.26.0", arch="sm90"):
    cell = make_cell(vllm=vllm, flashinfer=flashinfer, arch=arch, matrix="static")
    return judge([stored(cell, static=static)])[0]


def ran(check, status="pass", answers="compared", backend="FLASHINFER", purpose="compatibility", **fields):
    """A cell in which one check ran on a GPU."""
    fields.setdefault("flashinfer", pinned_flashinfer(fields.get("vllm", "0.26.0")))
    cell = replace(make_cell(backend or "default", checks=Checks((check,)), **fields), purpose=purpose)
    cover = Cover("", answers, "example/model") if status == "pass" else None
    cause = None if status == "pass" else Cause("wrong-result" if status == "fail" else "undecided", "by 2 points")
    backends = {"attention_backend": backend} if backend else {}
    observed = Observed("venv", gpu="Test GPU", python="3.12.3", backends=backends)
    checks = (CheckVerdict(check.name, status, "ran", cause=cause, cover=cover),)
    return CellVerdict(make_plan(cell), status, checks, observed, "2026-01-02T03:04:05Z")


def gsm8k(flashinfer=PIN, status="pass", **fields):
    return ran(Eval("gsm8k", "gsm8k"), status, flashinfer=flashinfer, **fields)


def timed(flashinfer=PIN, **fields):
    return ran(Throughput(), answers="unjudged", flashinfer=flashinfer, **fields)


def script(name, status, packages, **fields):
    return ran(repro(name, header=ReproHeader(packages=packages)), status, "unjudged", backend=None, **fields)


def miniature(family, status="pass", **fields):
    return ran(Miniature(f"miniature:{family}", family), status, backend=None, **fields)


def advice_from(*verdicts, advisories=None):
    (advice,) = advise(verdicts, shipped_advisories() if advisories is None else advisories)
    return advice


def text_of(advice):
    return " ".join([advice.headline, *(note.text for note in (*advice.reasons, *advice.warnings))])


@pytest.mark.parametrize(
    ("cells", "choice", "standing"),
    [
        ([checked("0.6.13"), checked(PIN), checked("0.7.0")], PIN, "checked"),
        ([checked(PIN), gsm8k("0.7.0")], "0.7.0", "proven"),
        ([gsm8k(), gsm8k("0.7.0")], PIN, "proven"),
        ([gsm8k(backend="TRITON_ATTN"), gsm8k("0.7.0")], "0.7.0", "proven"),
        ([checked(PIN), gsm8k("0.7.0", backend="TRITON_ATTN")], PIN, "checked"),
        ([gsm8k(backend="TRITON_ATTN"), gsm8k(status="fail", backend="FLASH_ATTN")], PIN, "served"),
        ([gsm8k(backend="TRITON_ATTN"), gsm8k(status="fail"), checked("0.6.13")], "0.6.13", "checked"),
        ([checked(PIN), gsm8k(status="fail"), checked("0.6.15"), checked("0.7.0")], "0.6.15", "checked"),
        ([checked(PIN, BROKEN), gsm8k()], PIN, "proven"),
        ([checked("0.6.6", BROKEN), checked(PIN, BROKEN)], None, None),
        ([checked("0.6.6", BROKEN)], PIN, None),
    ],
)
def test_the_choice_follows_the_best_evidence_and_then_the_pin(cells, choice, standing):
    advice = advice_from(*cells, advisories=())
    assert (advice.choice, advice.chosen and advice.chosen.standing) == (choice, standing)


def test_a_throughput_run_proves_nothing_and_hides_no_inconclusive_eval():
    advice = advice_from(timed(), gsm8k(status="inconclusive"))
    assert advice.chosen.standing == "checked"
    assert "no answer was shown to be right" in text_of(advice)
    assert "gsm8k was inconclusive: by 2 points" in text_of(advice)


def test_a_speed_up_is_not_captioned_as_accuracy():
    def caption(verdict):
        return difference_caption(verdict, replace(verdict.checks[0], difference=Difference(15.8, 9, 22, 5)))

    assert caption(timed()).startswith("Throughput against the baseline: +15.8%")
    assert caption(gsm8k()).startswith("Accuracy against the baseline: +15.8 points")


@pytest.mark.parametrize(
    ("name", "sentence"),
    [("decode_negative_logits", "fails on this release."), ("mine", f"fails on FlashInfer {PIN}.")],
)
def test_a_repro_that_failed_beside_vllm_is_said_to_fail_on_that_release(name, sentence):
    earlier = script(name, "fail", ("flashinfer-python",), vllm=None, flashinfer="0.6.11")
    here = script(name, "fail", ("flashinfer-python",), purpose="benchmark")
    text = text_of(advice_from(earlier, here, checked(PIN)))
    assert f"{name} {sentence}" in text and "earlier" not in text


def test_a_release_with_no_run_gets_the_kernel_faults_of_the_nearest_earlier_one(tmp_path):
    write_kernels(tmp_path)
    advice = advice_from(*verdicts_in(tmp_path), checked(PIN), advisories=())
    assert [note.text for note in advice.warnings] == [
        "negative_logits fails on the earlier FlashInfer 0.6.11, and has no result on 0.6.14. It passes on 0.7.0."
    ]


@pytest.mark.parametrize(
    ("vllm", "name", "packages", "words"),
    [
        ("0.10.2", "mla_prefill_lse_layout", ("vllm", "flashinfer-python"), "until vLLM 0.11.0"),
        ("0.11.0", "mla_prefill_lse_base", ("vllm", "flashinfer-python"), "until vLLM 0.29.0"),
        ("0.13.0", "moe_lora_rows", ("vllm",), "until vLLM 0.14.0"),
        ("0.14.0", "attention_padding_nan", ("vllm",), "attention_padding_nan fails on this release"),
        ("0.14.0", "mine", ("vllm",), "mine fails in demo"),
    ],
)
def test_a_fault_of_vllm_changes_no_flashinfer(vllm, name, packages, words):
    pin = pinned_flashinfer(vllm)
    others = checked(pin, vllm=vllm), checked("0.3.1.post1", vllm=vllm)
    advice = advice_from(script(name, "fail", packages, vllm=vllm), *others)
    assert (advice.choice, advice.chosen.standing) == (pin, "checked")
    assert words in text_of(advice)


def test_a_wrong_miniature_does_not_rule_out_its_flashinfer():
    advice = advice_from(miniature("olmo3", "fail"), checked(PIN), checked("0.7.0"))
    assert advice.choice == PIN and "miniature:olmo3 fails" in text_of(advice)


def test_of_two_proven_releases_the_one_with_fewer_faults_wins():
    advice = advice_from(gsm8k(), gsm8k("0.7.0"))
    assert advice.choice == "0.7.0" and "attention-negative-logits" in advice.reasons[-1].text


def test_a_broken_pin_is_replaced_by_the_equal_release_with_the_fewest_faults():
    cells = [checked(PIN, BROKEN), *map(checked, ["0.6.15", "0.7.2", "0.7.3"])]
    assert advice_from(*cells).choice == "0.7.2"


def test_an_unproven_pin_is_left_only_for_a_fault_that_is_met_by_default():
    def advice(arch):
        return advice_from(*(checked(release, vllm="0.24.0", arch=arch) for release in ("0.6.12", "0.6.14")))

    assert (advice("sm90").choice, advice("sm120").choice) == ("0.6.12", "0.6.14")
    assert "FlashInfer 0.6.14 is free of tinygemm2-hang" in text_of(advice("sm90"))


def test_the_pin_is_not_left_on_a_run_that_judged_no_answer():
    assert advice_from(checked(PIN), timed("0.7.0")).choice == PIN
    assert advice_from(timed("0.7.0")).choice == PIN


def answer(vllm, arch, key, *verdicts):
    topic = next(topic for topic in topics(verdicts) if topic.key == key)
    return Advisor(verdicts, shipped_advisories()).answers(vllm, arch).answer(topic)


@pytest.mark.parametrize(
    ("vllm", "arch", "topic", "verdict", "advisory", "words"),
    [
        ("0.10.2", "sm100", "deepseek_v3", "wrong", "mla-prefill-lse-layout", "DeepSeek"),
        ("0.13.0", "sm90", "gpt_oss", "untested", "mxfp4-moe-lora-rows", "gpt-oss"),
        ("0.13.0", "sm90", "lora", "some", "mxfp4-moe-lora-rows", "LoRA"),
        ("0.18.0", "sm100", "fp8-cache", "some", "sparse-mla-fp8-scales", "--kv-cache-dtype fp8"),
    ],
)
def test_users_are_warned_of_the_incidents(vllm, arch, topic, verdict, advisory, words):
    found = answer(vllm, arch, topic)
    assert found.verdict == verdict
    assert advisory in [each.advisory.id for each in (*found.applying, *found.others)]
    warnings = advice_from(checked(pinned_flashinfer(vllm), vllm=vllm, arch=arch)).warnings
    assert words in next(note.text for note in warnings if note.advisory == advisory)


def test_a_family_is_right_wrong_until_a_release_or_untested():
    runs = miniature("llama"), miniature("olmo3", "fail"), miniature("qwen3", knobs=Knobs(kv_cache_dtype="fp8"))
    found = {
        key: answer("0.26.0", "sm90", key, *runs) for key in ("llama", "olmo3", "qwen3", "qwen3_next", "fp8-cache")
    }
    assert [each.verdict for each in found.values()] == ["right", "wrong", "untested", "wrong", "right"]
    assert found["qwen3_next"].until == "vLLM 0.31.0"
    assert answer("0.26.0", "sm90", "qwen3", miniature("qwen3:nvfp4", "fail")).verdict == "untested"
    assert answer("0.26.0", "sm90", "ministral3").headline.startswith("Wrong answers, until vLLM 0.30.0; after that")
    assert found["olmo3"].failed[0].models == ["a miniature of olmo3"]
    (basis,) = found["llama"].passed
    assert (basis.models, basis.date, basis.python) == (["example/model"], "2026-01-02", "3.12")
    assert answer("0.26.0", "sm100", "llama", *runs).verdict == "untested"


def test_a_failure_that_an_advisory_explains_is_wrong_until_its_fix():
    knobs = Knobs(attention_backend="TRITON_ATTN", kv_cache_dtype="fp8")
    found = answer("0.20.2", "sm90", "fp8-cache", miniature("qwen3:fp8", "fail", vllm="0.20.2", knobs=knobs))
    assert (found.verdict, found.until) == ("some", "vLLM 0.22.0")


def test_a_floor_or_an_inconclusive_eval_is_not_right():
    for cell, word in ((gsm8k(answers="floor"), "Not compared"), (gsm8k(status="inconclusive"), "Undecided")):
        found = answer("0.26.0", "sm90", "flashinfer-attention", cell)
        assert found.verdict == "untested" and found.headline.startswith(word)


@pytest.mark.parametrize("purpose", ["self-test", "benchmark", "bisect"])
def test_self_tests_benchmarks_and_bisects_stay_out_of_advice_and_counts(purpose):
    apart = [gsm8k("0.7.0", purpose=purpose), gsm8k(status="fail", purpose=purpose)]
    assert advice_from(checked(PIN), *apart) == advice_from(checked(PIN))
    assert outcome([gsm8k(), *apart]).startswith("1 cell proven, 0 not proven; not counted: 2 cells")
    assert outcome(apart) == "1 cell proven, 1 not proven: 1 fail"


def test_a_shared_pass_is_only_a_hint_and_a_patched_release_says_nothing():
    assert "No run has shown" in text_of(advice_from(*judge([shared_cell()])))
    patched = replace(make_cell(), flashinfer=Source("fixed", PIN, Origin("release")))
    assert advise(judge([stored(patched, run(seen("script")))]), ()) == []


def test_every_format_gives_the_same_advice(capsys):
    verdicts = [timed(), gsm8k(status="inconclusive")]
    advice = advice_from(*verdicts)
    print_tables(verdicts)
    for text in (capsys.readouterr().out, render(verdicts, "md"), render(verdicts, "json")):
        for words in (advice.headline, *(note.text for note in advice.reasons)):
            assert words in text
        assert advice.warnings and all(note.advisory in text and note.link in text for note in advice.warnings)
    (stated,) = json.loads(render(verdicts, "json"))["advice"]
    assert (stated["flashinfer"], stated["answers"]["qwen3_next"]["until"]) == (PIN, "vLLM 0.31.0")


def test_a_pass_that_avoids_a_fault_of_the_backend_says_so_and_is_not_green():
    def served(vllm, *args):
        return gsm8k(pinned_flashinfer(vllm), vllm=vllm, args=args, knobs=Knobs(attention_backend="FLASHINFER"))

    sync = served("0.33.0", "--no-async-scheduling")
    advice = advice_from(sync)
    assert "That run's settings avoid flashinfer-plan-race." in text_of(advice)
    assert option_entry(advice.chosen).mark == WORKAROUND
    assert "this run's settings avoid flashinfer-plan-race" in render_html([sync])
    assert option_entry(advice_from(sync, served("0.33.0")).chosen).mark == PASSED
    assert option_entry(advice_from(served("0.35.0", "--no-async-scheduling")).chosen).mark == PASSED
