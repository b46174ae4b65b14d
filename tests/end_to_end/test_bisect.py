"""``pinmatrix bisect`` on the stand-in host."""

import json
import shlex
import shutil

import pytest
from support.api_sources import publish, vllm_files
from support.local_index import LocalIndex
from support.loopback_slurm import ON_SLURM
from support.own_sources import commit_wheels
from support.stand_in_host import ADDS, FLASHINFER, VLLM_SERVER, publish_vllm

from pinmatrix.bundling import tool
from pinmatrix.cli import main
from pinmatrix.executors.local import LocalExecutor

TWO = 'flashinfer = ["0.6.6", "0.6.14"]\narch = ["hopper"]'


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """In this process, which saves an interpreter's start for each call."""
    (tmp_path / "project").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "project")

    def command(*arguments, code):
        assert main(list(map(str, arguments))) == code
        said = capsys.readouterr().out
        return json.loads(said) if {"--json", "json"} & set(arguments) else said

    return command


def add_flashinfer(index, version, bias=0, requires=()):
    files = {"flashinfer/__init__.py": FLASHINFER.format(version=version, bias=bias, parameters="mode, cache=None")}
    index.add("flashinfer-python", version, files=files, requires=["torch", "ninja", *requires])


def add_vllm(index, version, answer="The answer is"):
    """Its server really makes the call that FlashInfer 0.6.6 refuses."""
    files = {
        "vllm/__init__.py": "from vllm.model_executor.warmup.kernel_warmup import kernel_warmup\nkernel_warmup()\n",
        "vllm/cli.py": VLLM_SERVER.replace("The answer is", answer),
    }
    publish_vllm(index, version, files, pins=())


def ends(result):
    return [(change["kind"], change["before"], change["after"]) for change in result["changes"]]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_fix_is_found_from_stored_results_across_an_interruption(project, index, command, monkeypatch):
    index.add("helper", "1.0")
    for version, bias, requires in (("0.6.7", 1, []), ("0.6.8", 0, ["helper"]), ("0.6.9", 0, [])):
        add_flashinfer(index, version, bias, requires)
    project.write(TWO, adds=ADDS, other="pass\n")
    command("run", code=1)
    own = files_in(project.folder / "pinmatrix-results/small")
    bisect = ("bisect", "--flashinfer", "0.6.1..0.6.14", "--check", "adds", "--json")

    def interrupt_at_one_version(self, work, execute=LocalExecutor.execute):
        if any(item.cell.flashinfer.label == "0.6.7" for item in work):
            raise KeyboardInterrupt
        execute(self, work)

    with monkeypatch.context() as patch:
        patch.setattr(LocalExecutor, "execute", interrupt_at_one_version)
        command(*bisect[:-1], code=130)
    result = command(*bisect, code=1)
    assert (result["status"], ends(result), result["runs"]) == ("found", [("fix", "0.6.7", "0.6.8")], 1)
    assert result["changes"][0]["differences"] == ["flashinfer-python 0.6.7 -> 0.6.8", "helper none -> 1.0"]
    assert [(each["version"], each["status"]) for each in result["tested"]] == [
        ("0.6.1", "unresolvable"),
        ("0.6.6", "fail"),
        ("0.6.7", "fail"),
        ("0.6.8", "pass"),
        ("0.6.14", "pass"),
    ]
    assert files_in(project.folder / "pinmatrix-results/small") == own

    command("run", code=1)
    cells = command("report", "pinmatrix-results", "--format", "json", code=1)["cells"]
    assert [cell["matrix"] for cell in cells] == ["small"] * 2 + ["small-bisect-adds"] * 5
    (rerun,) = (cell["rerun"] for cell in cells if cell["flashinfer"] == "0.6.7")
    assert "1 of 1 version tested, in 1 new run." in command(*shlex.split(rerun)[1:], code=1)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "Fixed in FlashInfer 0.6.8; 0.6.7 fails." in command(*bisect[:-1], code=1)


def test_with_no_gpu_it_stops_after_the_ends(project, index, command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    add_flashinfer(index, "0.6.7")
    project.write(TWO, adds=ADDS)
    said = command("bisect", "--flashinfer", "0.6.6..0.6.14", code=0)
    assert "Stopped: this host has no Hopper (sm90) GPU.\n\n2 of 3 versions tested" in said
    assert said.endswith("\n0 cells proven, 2 not proven: 2 not-run\n")
    command("bisect", "--strict", code=3)


def test_the_server_is_started_even_where_the_api_check_fails(project, index, command):
    add_vllm(index, "0.27.0")
    project.add_model()
    project.write(f'vllm = "0.27.0"\n{TWO}', '[defaults]\nmodel = "./model"\n')
    result = command("bisect", "--check", "server", "--json", code=1)
    assert (ends(result), result["runs"]) == ([("fix", "0.6.6", "0.6.14")], 2)
    assert "unexpected keyword argument 'cache'" in result["tested"][0]["reason"]


def test_over_vllm_the_baseline_runs_once_even_with_rerun(project, index, command):
    add_vllm(index, "0.27.0", answer="An answer is")
    project.add_model()
    (project.folder / "mine.txt").write_text("One and two make\n")
    axes = 'vllm = "0.26.0"\nflashinfer = "0.6.14"\narch = "hopper"'
    project.write(axes, 'prompts = ["mine.txt"]\n[defaults]\nmodel = "./model"\n')
    result = command("bisect", "--vllm", "0.26.0..latest", "--rerun", "--json", code=1)
    assert (result["over"], result["baseline"], ends(result)) == ("vllm", "0.26.0", [("break", "0.26.0", "0.27.0")])
    assert len(project.attempts()) == 2


def test_from_a_bundle_a_version_that_does_not_install_is_stepped_over(project, index, command, tmp_path, monkeypatch):
    add_flashinfer(index, "0.6.7")
    project.write('flashinfer = ">=0.6.6"\narch = "hopper"', adds=ADDS)
    monkeypatch.setattr(tool, "dependencies", lambda python, platform: [])  # the test index has none of them
    command("lock", code=0)
    command("bundle", "--only", "fi0.6.6-*", "--only", "fi0.6.14-*", "--output", tmp_path / "bundle", code=0)
    for folder in (*project.folder.iterdir(), tmp_path / "cache", tmp_path / "uv-cache"):
        shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
    index.fail("", 500)
    result = json.loads(project("bisect", "--bundle", tmp_path / "bundle", "--only", "*", "--json", code=1).stdout)
    assert (result["status"], ends(result)) == ("range", [("fix", "0.6.6", "0.6.14")])
    assert [each["status"] for each in result["tested"]] == ["fail", "error", "pass"]


def test_a_version_is_tested_on_slurm(project, slurm, command):
    project.write(adds=ADDS)
    result = command("bisect", *ON_SLURM, "--scan", "--json", code=0)
    assert [(each["outcome"], each["ran"]) for each in result["tested"]] == [("pass", True)]
    assert slurm.jobs(partition="gpu")


@pytest.fixture
def releases(tmp_path, monkeypatch):
    monkeypatch.setenv("PINMATRIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with LocalIndex() as index:
        publish(index)
        index.use(monkeypatch)
        yield


def test_the_api_check_needs_no_matrix_and_no_gpu(releases, command, tmp_path):
    bisect = ("bisect", "--vllm", "0.26.0", "--flashinfer", "0.6.6..latest", "--json")
    assert command(*bisect, code=1)["status"] == "no-change"
    result = command(*bisect, "--scan", code=1)
    assert ends(result) == [("fix", "0.6.6", "0.6.7"), ("break", "0.6.14", "0.7.0")]
    assert result["changes"][0]["differences"] == ["flashinfer-python 0.6.6 -> 0.6.7"]
    assert {cell["status"] for cell in result["cells"]} == {"fail", "not-run"}
    assert not (tmp_path / "cache/envs").exists()


def test_over_commits_one_with_no_wheel_is_stepped_over(releases, command, tmp_path, monkeypatch):
    commits = [digit * 40 for digit in "e1c3a"]
    with commit_wheels(tmp_path / "wheels", monkeypatch) as wheels:
        for number, arguments in ((0, ""), (1, "cache=1"), (3, "cache=1"), (4, "cache=1")):
            version = f"0.24.1.dev{number}+g{commits[number][:9]}"
            wheels.add(commits[number], version, files=vllm_files(arguments))
        result = command("bisect", "--vllm", "\n".join(commits), "--flashinfer", "0.6.6", "--json", code=1)
        assert (result["status"], ends(result)) == ("found", [("break", "geeeeeeeee", "g111111111")])
        assert result["changes"][0]["differences"] == ["vllm 0.24.1.dev0+geeeeeeeee -> 0.24.1.dev1+g111111111"]
        assert [each["status"] for each in result["tested"]] == ["pass", "fail", "error", "fail"]
        (rerun,) = (cell["rerun"] for cell in result["cells"] if cell["vllm"] == "g111111111")
        assert "with vLLM g111111111" in command(*shlex.split(rerun)[1:], code=1)
