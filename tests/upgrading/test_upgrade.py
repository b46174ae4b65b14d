"""``pinmatrix upgrade``, with real locks and real judging. What a GPU would observe is made up."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import stored

from pinmatrix.advisories import matching
from pinmatrix.advisories.models import model_of_config, model_of_family
from pinmatrix.advisories.schema import Advisory, shipped_advisories
from pinmatrix.agent.output import write_rows
from pinmatrix.building.kernels import KernelStore
from pinmatrix.cli import main, upgrade
from pinmatrix.core.records import Attempt, Cause, Observed
from pinmatrix.deployments.deployment import deployment_of
from pinmatrix.deployments.reading import read_deployment
from pinmatrix.jobs.keys import specs_of
from pinmatrix.matrix.plan import load_plan
from pinmatrix.packages.locks.lockfile import read_lock
from pinmatrix.store.folder import write_attempt
from pinmatrix.upgrading.changes import Changes, package_changes, sort_advisories
from pinmatrix.upgrading.choices import Choices, choose_move
from pinmatrix.upgrading.decision import Reason, decide, reasons_without_gpu
from pinmatrix.upgrading.move import write_matrix

OLD, NEW = "0.98.0", "0.99.0"
CASES = Path(__file__).parents[1] / "deployments" / "files"


class StandInGpu:
    """An executor that stores what a GPU would have seen, by variant and release."""

    def __init__(self):
        self.wrong, self.ran, self.absent = set(), [], False

    def refusal(self, cell):
        return Cause("no-gpu", "this host has no such GPU") if self.absent else None

    def gpu(self, arch):
        return None

    def execute(self, work):
        for item in work:
            which = item.cell.variant.name, item.cell.vllm.release
            self.ran.append(which)
            specs, (check,) = specs_of(item), item.cell.variant.checks
            data = Path("rows.jsonl.gz")
            if item.model:
                write_rows(data, stored.questions(stored.flips(1319, lost=200 * (which in self.wrong))[1]))
                seen = [stored.seen("server"), stored.seen(check.name, kind="eval", data=data.name)]
            else:
                write_rows(data, [errors_of_a_miniature(0.2 if which in self.wrong else 0.01)])
                engine = {"implementation": "vllm", "model_class": "Llama", "has_attention": True, "counters": {}}
                seen = [stored.seen(check.name, kind="miniature", data=data.name, figures=engine)]
            observations = tuple(replace(each, spec=specs[each.name]) for each in seen)
            attempt = Attempt(item.cell.id, "2026-01-01T00:00:00Z", Observed("venv"), observations)
            write_attempt(item.folder, attempt, [data])


def errors_of_a_miniature(error):
    request = {"prompt_length": 5, "adapter": False, "engine": [error] * 12, "yardstick": [0.01] * 12}
    described = {"model_type": "llama", "router_margin": True, "features": [], "moe": False, "mla": False}
    requests = [{"name": f"r{number}", **request} for number in range(20)]
    figures = {"miniature": described, "requests": requests, "removals": [], "changes": []}
    return {"status": "ok", "reason": "", **figures}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so that each move is locked once."""
    return tmp_path_factory.mktemp("upgrade")


@pytest.fixture
def gpu(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PINMATRIX_RUNTIME", "venv")
    monkeypatch.setattr("pinmatrix.upgrading.choices.find_gpus", list)
    gpu = StandInGpu()
    monkeypatch.setattr(upgrade, "open_executor", lambda *_: gpu)
    return gpu


@pytest.fixture
def ask(gpu, tmp_path, capsys):
    def ask(*options, code):
        capsys.readouterr()
        argv = ["upgrade", "compose.yaml", "--output", "move.toml", "--results", str(tmp_path / "results"), *options]
        assert main(argv) == code
        out, err = capsys.readouterr()
        assert "SECRET" not in out + err + Path("move.toml").read_text()
        return json.loads(out) if "--json" in options else out

    return ask


def kinds(report, kind):
    return [reason["text"] for reason in report["reasons"] if reason["kind"] == kind]


def test_with_no_gpu_it_reports_the_changes_and_proves_nothing(deployment, folder, gpu, ask):
    deployment(folder)
    gpu.absent = True
    out = ask("--driver", "580.65.06", code=0)
    assert f"From vLLM {OLD} (FlashInfer 0.6.14) to vLLM {NEW} (FlashInfer 0.6.14)" in out  # the index's latest
    assert "left out HF_TOKEN" in out
    assert "1 changed, 1 added and 0 removed" in out
    assert "CUDA 13.0 needs driver 580 or later; 580.65.06 will do" in out
    assert out.endswith("not proven: nothing ran: this host has no such GPU\n\nVerdict: not proven\n")
    report = ask("--json", "--strict", code=3)
    assert report["packages"] == {"extra": {"from": None, "to": "1.0"}, "vllm": {"from": OLD, "to": NEW}}


def test_a_removed_flag_or_an_old_driver_is_a_stop_that_takes_no_gpu(deployment, folder, gpu, ask):
    deployment(folder, more="--swap-space 4")
    compose = Path("compose.yaml")
    compose.write_text(compose.read_text().replace("[HF_TOKEN", "[VLLM_METHOD=spawn, VLLM_NEVER=1, HF_TOKEN"))
    report = ask("--json", "--driver", "570.1", code=1)
    settings = {each["name"]: (each["refused"], each["already"]) for each in report["settings"]}
    assert settings == {"--swap-space": (True, False), "VLLM_METHOD": (False, False), "VLLM_NEVER": (False, True)}
    flag, driver = kinds(report, "stop")
    assert "--swap-space" in flag
    assert driver == f"vLLM {NEW} needs driver 580 or later, and the host has 570.1"
    assert (report["verdict"], gpu.ran) == ("stop", [])


@pytest.mark.slow
def test_the_miniature_runs_before_the_weights_and_a_fix_is_a_go(deployment, folder, gpu, ask):
    deployment(folder)
    gpu.wrong = {("miniature", OLD)}
    out = ask(code=0)
    assert gpu.ran == [("miniature", OLD), ("miniature", NEW), ("weights", OLD), ("weights", NEW)]
    assert "note: the move fixes miniature:llama:model, which fails on the old" in out
    assert "proven: gsm8k: accuracy is within 2 points of the baseline's" in out
    assert f"pinmatrix export vllm{NEW}-fi0.6.14-sm90-weights move.toml" in out
    assert out.endswith("Verdict: go\n")


@pytest.mark.slow
def test_an_export_has_the_cells_kernels_and_its_status_while_the_settings_stay(deployment, folder, ask, tmp_path):
    deployment(folder)
    ask(code=0)
    lock = read_lock(Path(f"locks/move/vllm{NEW}-fi0.6.14.txt"))
    library = KernelStore.of(lock, "13.0", "sm90").folder / "sampling" / "sampling.so"
    library.parent.mkdir(parents=True)
    library.write_bytes(b"kernel")

    def exported():
        base = ["--base-image", "example.com/cuda@sha256:" + "0" * 64]
        places = ["--results", str(tmp_path / "results"), "--output", str(tmp_path / "out"), "--force"]
        assert main(["export", f"vllm{NEW}-fi0.6.14-sm90-weights", "move.toml", *base, *places]) == 0
        return (tmp_path / "out/Dockerfile").read_text()

    try:
        assert 'pinmatrix.status="pass"' in exported()
        assert (tmp_path / "out/kernels/sampling/sampling.so").read_bytes() == b"kernel"
    finally:
        shutil.rmtree(library.parent)
    Path("move.toml").write_text(Path("move.toml").read_text().replace("half", "bfloat16"))
    assert 'pinmatrix.status="not-run"' in exported()
    Path("move.toml").unlink()


@pytest.mark.slow
def test_an_offline_host_runs_the_move_from_a_bundle_and_no_other(deployment, gpu, ask, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("pinmatrix.bundling.tool.dependencies", lambda python, platform: [])
    monkeypatch.chdir(tmp_path)
    deployment(tmp_path, weights=False)
    ask("--to", NEW, "--no-run", code=0)
    assert main(["bundle", "move.toml", "--output", "packed"]) == 0
    shutil.rmtree("locks")
    monkeypatch.setenv("PINMATRIX_CACHE", str(tmp_path / "there"))

    gpu.wrong = {("miniature", OLD)}
    report = ask("--to", NEW, "--bundle", "packed", "--json", code=0)
    assert (report["verdict"], gpu.ran) == ("go", [("miniature", OLD), ("miniature", NEW)])
    assert report["packages"]["extra"] == {"from": None, "to": "1.0"}
    assert "took the bundle's copies of the model and of the command's files" in report["notes"]

    deployment(tmp_path, weights=False, more="--max-model-len 64")
    assert main(["upgrade", "compose.yaml", "--to", NEW, "--bundle", "packed"]) == 2
    assert "the bundle has no matrix of this deployment's move" in capsys.readouterr().err


@pytest.mark.slow
def test_the_reverse_move_stops_before_the_weights(deployment, folder, gpu, ask):
    deployment(folder)
    gpu.wrong = {("miniature", OLD)}
    report = ask("--json", "--from", NEW, "--to", OLD, code=1)
    assert kinds(report, "stop")[0].startswith("miniature:llama:model fails on the new release and passes on the old")
    assert {variant for variant, _ in gpu.ran} == {"miniature"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "more", "options", "verdict", "said"),
    [
        ({("weights", NEW)}, "", [], "stop", "gsm8k fails on the new release"),
        ({("miniature", OLD), ("miniature", NEW)}, "", [], "not proven", "fails on both releases"),
        (set(), "", ["--no-weights"], "go", "real weights were not run"),
        (set(), "", ["--no-run"], "not proven", "nothing ran"),
        (set(), "", ["--from", NEW], "not proven", "name another release with --to"),
        (set(), "", ["--model", "./elsewhere", "--no-run"], "not proven", "not on this host"),
        (set(), """--old-config '{"password": "SECRET"}'""", [], "not proven", "left out --old-config"),
    ],
)
def test_only_compared_answers_with_nothing_left_open_are_a_go(
    deployment, folder, gpu, ask, wrong, more, options, verdict, said
):
    deployment(folder, more=more.replace(": ", ":"))
    gpu.wrong = wrong
    report = ask("--json", *options, code=1 if verdict == "stop" else 0)
    assert report["verdict"] == verdict
    assert said in str(report["reasons"])


def move_of(source, **choices):
    return choose_move(deployment_of(read_deployment(str(source), {}), Path()), Choices(**choices))


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PINMATRIX_OFFLINE", "1")
    monkeypatch.setattr("pinmatrix.upgrading.choices.find_gpus", list)


def test_the_old_cell_has_the_deployments_own_flashinfer(offline):
    move = move_of(CASES / "collect_env.txt", to="v0.35")
    write_matrix(move, Path(move.file_name), force=False)
    plan = load_plan(Path("upgrade-SmolLM2-360M-Instruct-0.26.0-to-0.35.0.toml"))
    baselines = {cell.id: cell.baseline for cell in plan.cells if cell.baseline}
    assert baselines == {"vllm0.35.0-fi0.7.6.post1-sm100-weights": "vllm0.26.0-fi0.6.12-sm100-weights"}
    assert (len(plan.cells), plan.environment.python, move.driver) == (4, "3.11", "580.65.06")


def test_a_matrix_is_replaced_only_while_it_is_unedited(offline, capsys):
    matrix = Path("m.toml")
    write_matrix(move_of(CASES / "compose.yaml"), matrix, force=False)
    write_matrix(move_of(CASES / "own.Dockerfile"), matrix, force=False)
    edited = matrix.read_text() + "# mine\n"
    matrix.write_text(edited)
    assert main(["upgrade", str(CASES / "compose.yaml"), "--output", "m.toml"]) == 2
    assert "has been edited" in capsys.readouterr().err
    assert matrix.read_text() == edited


@pytest.mark.parametrize("option", [["--to", "soon"], ["--to", "0.9.0"], ["--driver", "new"], ["--arch", "MI300X"]])
def test_bad_options_write_nothing(offline, option):
    assert main(["upgrade", str(CASES / "compose.yaml"), *option]) == 2
    assert not os.listdir()


def test_a_shipped_advisory_is_fixed_one_way_and_stops_the_other(offline):
    def found(vllm, flashinfer):
        where = matching.Deployment(vllm, flashinfer, "sm90", model_of_family("qwen3_next"))
        return [match for match in matching.matches(shipped_advisories(), where) if match.reach == "applies"]

    old, new = found("0.26.0", "0.6.14"), found("0.36.0", "0.7.6.post1")
    forward, back = sort_advisories(old, new), sort_advisories(new, old)
    assert forward["fixes"] == back["brings"] != []
    move = move_of(CASES / "compose.yaml")
    assert decide(reasons_without_gpu(move, Changes(advisories=back))) == "stop"
    assert decide([*reasons_without_gpu(move, Changes(advisories=forward)), Reason("proof", "")]) == "go"


def test_a_local_version_is_no_change():
    assert package_changes({"torch": "2.11.0+cu130", "a": "1"}, {"torch": "2.11.0"}) == {"a": ("1", None)}


def ship_an_advisory(monkeypatch, when):
    """The only advisory is then one that the new release brings, with this trigger."""
    fields = shipped_advisories()[0].model_dump(by_alias=True, exclude_none=True)
    fields |= {"vllm": {"introduced": NEW}, "flashinfer": None, "when": [when]}
    monkeypatch.setattr("pinmatrix.upgrading.changes.shipped_advisories", lambda: [Advisory.model_validate(fields)])


def test_a_variable_that_the_release_ignores_meets_no_advisory(deployment, folder, ask, monkeypatch):
    ship_an_advisory(monkeypatch, {"settings": {"attention_backend": ["FLASHINFER"]}})
    deployment(folder)
    compose = Path("compose.yaml")
    compose.write_text(compose.read_text().replace("[HF_TOKEN", "[VLLM_ATTENTION_BACKEND=FLASHINFER, HF_TOKEN"))
    assert ask("--json", "--no-run", code=0)["advisories"]["brings"] == []


def test_hf_overrides_change_the_model_that_advisories_are_for(deployment, folder, ask, monkeypatch):
    ship_an_advisory(monkeypatch, {"features": ["window"]})
    deployment(folder, more="--hf-overrides.sliding_window 128")
    assert len(ask("--json", "--no-run", code=1)["advisories"]["brings"]) == 1


def test_an_override_reaches_the_text_config_and_replaces_the_older_name_of_rope():
    config = {"text_config": {"model_type": "llama", "sliding_window": 8, "rope_scaling": {"rope_type": "llama3"}}}
    yarn = {"rope_type": "yarn", "factor": 4, "attention_factor": 1.0}
    model = model_of_config(config, {"text_config": {"rope_parameters": yarn}})
    assert (model.model_type, model.features) == ("llama", {"window", "yarn-attention-factor"})


def test_from_replaces_the_deployments_packages_too(offline):
    move = move_of(CASES / "collect_env.txt", old="0.30.0")
    assert (move.old, move.old_flashinfer, move.deployment.packages) == ("0.30.0", None, {})
    assert "in place of the deployment's 0.26.0" in str(move.notes)


def test_a_package_that_the_old_cell_does_not_run_is_said(deployment, folder, ask):
    deployment(folder)
    Path("compose.yaml").write_text(f"pip install vllm=={OLD} torch==1.2.3\nvllm serve ./model")
    assert "not the deployment's torch 1.2.3" in ask("--no-run", code=0)


def test_the_same_release_is_not_called_unknown(deployment, folder, ask):
    deployment(folder)
    out = ask("--to", OLD, "--no-run", code=0)
    assert out.startswith(f"Staying on vLLM {OLD}")
    assert f"not proven: the deployment runs vLLM {OLD} already; name another release with --to" in out


@pytest.mark.parametrize(
    "command", [["upgrade", "vllm serve a/b", "--output"], ["init"], ["export", "a-cell", "--output"]]
)
def test_an_output_that_cannot_be_written_is_named(offline, command, capsys):
    Path("taken").touch()
    assert main([*command, "taken/deeper/out"]) == 3
    assert "cannot write in taken: Not a directory" in capsys.readouterr().err


def test_the_output_may_be_a_new_folder_but_never_the_deployment(deployment, gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    deployment(tmp_path)
    before = Path("compose.yaml").read_text()
    assert main(["upgrade", "compose.yaml", "--output", "./compose.yaml", "--force"]) == 2
    assert Path("compose.yaml").read_text() == before
    assert main(["upgrade", "compose.yaml", "--output", "moves/", "--no-run"]) == 0
    assert Path(f"moves/upgrade-model-{OLD}-to-{NEW}.toml").is_file()
