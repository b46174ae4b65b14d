import json

import pytest

from pinmatrix.advisories.export import export_files
from pinmatrix.advisories.schema import read_advisories, shipped_advisories
from pinmatrix.agent.versions import release_of
from pinmatrix.checks.sweep.cell.hangs import NEVER_FIXED
from pinmatrix.checks.sweep.cell.known import FAULTS
from pinmatrix.core.errors import InputError
from pinmatrix.upstream.releases import FLASHINFER_RELEASES, VLLM_RELEASES

SAMPLE = """schema = 1
id = "sample"
title = "A fault"
effect = "wrong-answer"
modified = 2026-01-02
links = ["https://example.com/1"]
details = "Its cause."

[flashinfer]
introduced = "0.6.0"
fixed = "0.6.5"

[[when]]
features = ["mla"]
settings.lora = true

[evidence]
read = "The source."
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('id = "sample"', 'id = "other"', ':2: the id must be the name of the file, "sample"'),
        ('"mla"', '"mlaa"', ':14: .*did you mean "mla"'),
        ("settings.lora", "settings.loras", 'did you mean "lora"'),
        ('fixed = "0.6.5"', 'fixed = "0.5.0"', ":11: .*not later than 0.6.0"),
        ('fixed = "0.6.5"', 'fixed = "soon"', ":11: .*Invalid version"),
        ('[flashinfer]\nintroduced = "0.6.0"\nfixed = "0.6.5"', "", r"add a \[vllm\] or \[flashinfer\] table"),
        ('read = "The source."', 'read = ""\nbad = ["kernels/cell"]', "name the checks"),
        ("schema = 1", "schema = 2", ":1: schema"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "sample.toml").write_text(SAMPLE.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_advisories(tmp_path)


def test_every_range_ends_at_a_real_release():
    real = {"vllm": VLLM_RELEASES, "flashinfer": FLASHINFER_RELEASES}
    for advisory in shipped_advisories():
        for package, releases in advisory.packages.items():
            assert {releases.introduced, releases.fixed} <= {None, *real[package]}, advisory.id


def test_each_fault_that_the_sweeps_know_has_an_advisory_with_the_same_fix():
    fixes = {each.evidence.sweep_fault: each.flashinfer.fixed for each in shipped_advisories() if each.flashinfer}
    for fault in FAULTS:
        fixed = fixes[fault.name]
        assert (release_of(fixed) if fixed else NEVER_FIXED) == fault.fixed, fault.name


def test_an_advisory_is_exported_whole_and_in_osvs_format(tmp_path):
    (tmp_path / "sample.toml").write_text(SAMPLE)
    files = {path: json.loads(text) for path, text in export_files(read_advisories(tmp_path)).items()}
    (own,) = files["advisories.json"]["advisories"]
    assert own["flashinfer"] == {"introduced": "0.6.0", "fixed": "0.6.5"}
    assert (own["fix"], own["measured"]) == ("FlashInfer 0.6.5", False)
    assert own["trigger"] == "a model with MLA (such as DeepSeek V2, DeepSeek V3/R1, DeepSeek V3.2), LoRA"
    osv = files["osv/x_PINMATRIX-sample.json"]
    assert (osv["id"], osv["modified"]) == ("x_PINMATRIX-sample", "2026-01-02T00:00:00Z")
    assert osv["affected"] == [
        {
            "package": {"ecosystem": "PyPI", "name": "flashinfer-python", "purl": "pkg:pypi/flashinfer-python"},
            "ranges": [{"type": "ECOSYSTEM", "events": [{"introduced": "0.6.0"}, {"fixed": "0.6.5"}]}],
        }
    ]


def test_a_fault_of_a_pair_is_left_out_of_osv(tmp_path):
    (tmp_path / "sample.toml").write_text(SAMPLE.replace("[[when]]", '[vllm]\nfixed = "0.22.0"\n[[when]]'))
    assert list(export_files(read_advisories(tmp_path))) == ["advisories.json"]
