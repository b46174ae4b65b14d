"""All that a job reads is in its key, and nothing else is in its reach."""

import json
import shutil
import subprocess
import sys

import pytest
from support.stand_in_host import ADDS, VLLM_SERVER, publish_vllm

from pinmatrix.bundling import tool
from pinmatrix.cli import main

GOOD = "fi0.6.14-sm90-default"
SERVED = 'vllm = ["0.26.0"]\nflashinfer = ["0.6.14"]\narch = ["hopper"]'
MODEL = 'serve = true\n[defaults]\nmodel = "./model"\n'
BREAKS = """python -c "import flashinfer; open(flashinfer.__file__, 'a').write('def add(a, b): return 3')" """
READS_ITS_FILES = """
def main(serve=main):
    words = sys.argv
    if "--chat-template" in words:
        draft = json.loads(words[words.index("--speculative-config") + 1])["model"]
        paths = [words[words.index("--chat-template") + 1], f"{draft}/weights/a.bin", os.environ["TUNED"] + "/x.json"]
        if [open(path).read() for path in paths] != ["good"] * 3:
            raise ValueError("a file is bad")
    serve()
"""
READS_ITS_CONFIG = """
def main(serve=main):
    if "--config" in sys.argv:
        template = open(sys.argv[sys.argv.index("--config") + 1]).read().removeprefix("chat-template:").strip()
        if open(template).read() != "good":
            raise ValueError("the template is bad")
    serve()
"""
WITH_FILES = """
args = "--chat-template ./t.jinja"
env = { TUNED = "./tuned" }
speculative = { model = "./draft", num_speculative_tokens = 2 }
"""
USES_ITS_NEIGHBOURS = """
import os, sys, helper
assert [helper.WORD, open("data.txt").read(), open(sys.argv[1]).read()] == ["good"] * 3
assert sorted(set(os.listdir()) - {"__pycache__"}) == ["data.txt", "helper.py", "uses.py"]
"""


def put(project, files):
    for name, text in files.items():
        (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / name).write_text(text)


def edit_matrix(project, old, new):
    matrix = project.folder / "pinmatrix.toml"
    matrix.write_text(matrix.read_text().replace(old, new))


def serve_with_files(project, index):
    server = VLLM_SERVER.partition('if __name__ == "__main__"')[0] + READS_ITS_FILES
    publish_vllm(index, "0.27.0", {"vllm/cli.py": server})
    project.add_model()
    project.write(SERVED.replace("0.26.0", "0.27.0"), MODEL + WITH_FILES, uses=USES_ITS_NEIGHBOURS)
    edit_matrix(project, '"./uses.py"', '{ path = "./uses.py", args = ["cases/one.txt"] }')
    files = dict.fromkeys(["t.jinja", "draft/weights/a.bin", "tuned/x.json", "data.txt", "cases/one.txt"], "good")
    put(project, files | {"helper.py": "WORD = 'good'", "unread.txt": ""})


def install_flashinfer(venv):
    uv, python = [sys.executable, "-m", "uv", "-q"], venv / "bin/python"
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, "flashinfer-python==0.6.14"], check=True)
    (package,) = venv.glob("lib/*/site-packages/flashinfer")
    return python, package


def spoil(package):
    source = package / "__init__.py"
    source.write_text(source.read_text().replace("+ 0", "+ 10"))


def checks(project):
    (cell,) = project.cells().values()
    return {check["name"]: check["status"] for check in cell["checks"]}


@pytest.mark.parametrize("weights", ["model/model.safetensors", "lora/adapter_model.safetensors"])
def test_overwritten_weights_are_an_error(project, weights):
    project.add_model()
    put(project, {"lora/adapter_model.safetensors": "weights", "lora/adapter_config.json": "{}"})
    project.write(SERVED, MODEL + 'lora = { sql = "./lora" }')
    project("run", "--strict")
    original = (project.folder / weights).read_text()
    put(project, {weights: "others"})
    assert "has changed" in project("run", "--rerun", "--strict", code=3).stdout
    assert list(project.statuses().values()) == ["error"]
    put(project, {weights: original})
    project("run", "--strict")
    assert len(project.attempts()) == 1


def test_the_files_of_a_variant_and_a_repro_are_mounted_and_hashed(anywhere, index):
    serve_with_files(anywhere, index)
    anywhere("run", "--strict")
    put(anywhere, {"unread.txt": "changed"})
    anywhere("run", "--strict")
    assert len(anywhere.attempts()) == 1
    put(anywhere, {"t.jinja": "bad", "helper.py": "WORD = 'bad'"})
    anywhere("report", "pinmatrix-results", "--matrix", "pinmatrix.toml", "--strict", code=3)
    anywhere("run", code=1)
    assert "pass" not in (checks(anywhere)["server"], checks(anywhere)["uses"])
    for stored in anywhere.folder.glob("pinmatrix-results/**/*.*"):
        assert stored.is_dir() or str(anywhere.folder.parent).encode() not in stored.read_bytes()


def test_a_file_that_the_servers_yaml_names_is_mounted_and_hashed(project, index):
    server = VLLM_SERVER.partition('if __name__ == "__main__"')[0] + READS_ITS_CONFIG
    publish_vllm(index, "0.27.0", {"vllm/cli.py": server})
    project.add_model()
    project.write(SERVED.replace("0.26.0", "0.27.0"), MODEL + 'args = "--config ./serve.yaml"')
    put(project, {"serve.yaml": "chat-template: ./t.jinja\n", "t.jinja": "good"})
    project("run", "--strict")
    put(project, {"t.jinja": "bad"})
    project("run", code=1)
    put(project, {"serve.yaml": "chat-template: ["})
    assert 'cannot read "./serve.yaml" as YAML' in project("plan", code=2).stderr


def test_a_large_file_is_mounted_where_it_lies(anywhere):
    with (anywhere.folder / "large.bin").open("wb") as file:
        file.truncate(65 << 20)
    anywhere.write(reads="import os\nassert os.path.islink('large.bin') and open('large.bin').read(1) == '\\0'\n")
    anywhere("run", "--strict")


def test_a_missing_template_is_an_error_and_no_fault_of_the_release(project):
    project.add_model()
    project.write(SERVED, MODEL + 'args = "--chat-template ./t.jinja"')
    assert '"./t.jinja" does not exist' in project("run", code=3).stdout


def test_those_files_travel_in_a_bundle(project, index, tmp_path, monkeypatch):
    serve_with_files(project, index)
    monkeypatch.setattr(tool, "dependencies", lambda python, platform: [])  # the test index has none of them
    monkeypatch.chdir(tmp_path)
    assert main(["bundle", "project/pinmatrix.toml", "--output", "bundle"]) == 0
    for folder in (project.folder, tmp_path / "cache"):
        shutil.rmtree(folder)
    project.folder.mkdir()
    monkeypatch.delenv("UV_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    project("run", "--bundle", tmp_path / "bundle", "--strict")
    assert not list(tmp_path.glob("cache/**/unread.txt"))
    assert not (tmp_path / "home/uv").exists()


def test_an_edit_to_a_package_taken_from_the_host_is_noticed(project, tmp_path, monkeypatch):
    python, package = install_flashinfer(tmp_path / "mine")
    project.write(adds=ADDS)
    packages = {"flashinfer-python": "0.6.14"}
    inventory = {"schema": 1, "python": str(python), "python_version": f"{project.python}.0", "packages": packages}
    (tmp_path / "inventory.json").write_text(json.dumps(inventory))
    monkeypatch.setattr(tool, "dependencies", lambda python, platform: [])
    monkeypatch.chdir(tmp_path)
    assert main(["bundle", "project/pinmatrix.toml", "--inventory", "inventory.json", "--output", "bundle"]) == 0
    project("run", "--bundle", tmp_path / "bundle", "--strict")
    spoil(package)
    project("run", "--bundle", tmp_path / "bundle", code=1)


def test_a_file_named_by_an_absolute_path_is_hashed_too(project, tmp_path):
    project.write(reads="import sys\nassert open(sys.argv[1]).read() == 'good'\n")
    edit_matrix(project, '"./reads.py"', f'{{ path = "./reads.py", args = ["{tmp_path}/data.txt"] }}')
    (tmp_path / "data.txt").write_text("good")
    project("run", "--strict")
    (tmp_path / "data.txt").write_text("bad")
    project("run", code=1)


@pytest.mark.parametrize("editable", [False, True])
def test_an_edit_in_the_users_environment_is_noticed(project, tmp_path, editable):
    python, package = install_flashinfer(tmp_path / "mine")
    if editable:
        (tmp_path / "checkout").mkdir()
        (package.parent / "checkout.pth").write_text(str(tmp_path / "checkout"))
        package = package.rename(tmp_path / "checkout/flashinfer")
    project.write(adds='# /// pinmatrix\n# packages = ["flashinfer-python"]\n# ///\n' + ADDS)
    project("run", "--env", python, "--strict")
    project("run", "--env", python, "--strict")
    assert len(project.attempts()) == 1
    spoil(package)
    project("run", "--env", python, code=1)


def test_environments_share_the_bytecode_of_the_packages_that_they_share(project, tmp_path):
    project.add_model()
    for flashinfer in ("0.6.6", "0.6.14"):
        project.write(SERVED.replace("0.6.14", flashinfer), MODEL)
        project("build", "--confirm")

    def copies(module):
        files = list(tmp_path.glob(f"cache/envs/*/lib/*/site-packages/{module}/__pycache__/__init__.*.pyc"))
        assert len(files) == 2
        return len({file.stat().st_ino for file in files})

    assert (copies("vllm"), copies("flashinfer")) == (1, 2)


def test_a_shell_alters_nothing_that_later_runs_use(project, tmp_path):
    project.add_model()
    project.write(SERVED.replace("0.6.14", "0.6.6"), MODEL, adds=ADDS)
    cell = "vllm0.26.0-fi0.6.6-sm90-default"
    said = project("shell", cell, "-c", "true").stderr

    def kept():
        folders = ("cache/envs", "cache/models", "cache/jit", "uv-cache/archive-v0", "project/model")
        files = [file for folder in folders for file in (tmp_path / folder).rglob("*") if file.is_file()]
        return {file: file.read_bytes() for file in files if file.suffix not in (".pyc", ".lock")}

    before = kept()
    assert "to serve" in said
    edits = 'for m in $(find "$PWD" -name config.json); do echo x >> $m; echo x > $(dirname $m)/more.json; done'
    line = f'{BREAKS} && {edits}; touch "$XDG_CACHE_HOME/kernel.so" && python inputs/adds/adds.py'
    line += " && head -3 $(which ninja)"
    assert "/cache/envs/" not in project("shell", cell, "-c", line).stdout
    assert kept() == before
    project("run", "--confirm", code=1)
    assert checks(project)["adds"] == "fail"


def test_an_edit_to_the_cached_environment_is_undone(project, index, tmp_path):
    index.caching = "max-age=600"  # as a real index, so that uv installs from its cache, by hard links
    project.add_model()
    project.write(SERVED.replace("0.6.14", "0.6.6"), MODEL, adds=ADDS)
    project("build", "--confirm", code=None)
    (source,) = tmp_path.glob("cache/envs/*/lib/*/site-packages/flashinfer/__init__.py")
    assert source.stat().st_nlink > 1
    source.write_text(source.read_text() + "def add(a, b): return 3\n")
    (model,) = tmp_path.glob("cache/models/*/")
    (model / "generation_config.json").write_text("{}")
    project("run", "--confirm", code=1)
    assert checks(project)["adds"] == "fail"
    assert not (model / "generation_config.json").exists()


def test_a_start_up_that_timed_out_runs_again_under_a_higher_limit(project, index, monkeypatch):
    publish_vllm(index, "0.27.0", {"vllm/__init__.py": "import sys, time\ntime.sleep(1.5 * ('serve' in sys.argv))"})
    project.add_model()
    project.write(SERVED.replace("0.26.0", "0.27.0"), MODEL)
    monkeypatch.setenv("PINMATRIX_START_UP_SECONDS", "1")
    project("run", code=1)
    project("run", code=1)
    assert len(project.attempts()) == 1
    monkeypatch.setenv("PINMATRIX_START_UP_SECONDS", "120")
    project("run", "--strict")
    (cell,) = project.cells().values()
    assert not any(check["flaky"] for check in cell["checks"])


def test_the_rerun_command_of_an_unresolvable_cell_resolves_again(project, index):
    project.write('flashinfer = ["0.6.1"]\narch = ["hopper"]', adds=ADDS)
    project("run")
    (cell,) = project.cells().values()
    assert cell["status"] == "unresolvable"
    index.add("torch", "3.0.0", requires=["nvidia-cuda-runtime"])
    project("run")
    assert list(project.statuses().values()) == ["unresolvable"]
    project(*cell["rerun"].split()[1:], "--strict")
    assert json.loads(project.attempts()[0].read_text())["observed"]["packages"]["torch"] == "3.0.0"
