import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.local_index import LocalIndex, build_wheel
from uv import find_uv_bin

from pinmatrix.apicheck.stage import check_api
from pinmatrix.bundling import inventory, tool
from pinmatrix.bundling.unpack import open_bundle
from pinmatrix.checks.repro.settings import Repro
from pinmatrix.cli import main
from pinmatrix.core import paths
from pinmatrix.locking import lock_cells
from pinmatrix.matrix.plan import load_plan
from pinmatrix.packages.installed import Inventory
from pinmatrix.packages.locks.fetch import fetch_model

PYTHON = "{}.{}".format(*sys.version_info)
TOKEN = "a-token-for-this-index"
KERNELS = f"""
schema = 1
[axes]
flashinfer = ["0.6.0", "0.6.1"]
arch = "hopper"
[environment]
python = "{PYTHON}"
[checks]
repros = ["../scripts/mine.py"]
"""
SERVING = """
schema = 1
[axes]
vllm = "0.26.0"
flashinfer = "0.6.1"
arch = "hopper"
[variants.one]
model = "weights"
[variants.two]
model = "./other"
[checks]
serve = true
"""
BACKEND = """
import pathlib
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    pathlib.Path(wheel_directory, {0!r}).write_bytes({1!r})
    return {0!r}
"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("PINMATRIX_CACHE", str(tmp_path / "here"))
    monkeypatch.setattr(tool, "dependencies", lambda python, platform: [])  # test_install.py packs the real ones
    for name, text in {"m/kernels.toml": KERNELS, "m/serving.toml": SERVING, "scripts/mine.py": "pass\n"}.items():
        (tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "work" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "work" / "m")
    with LocalIndex(token=TOKEN) as index:
        index.use(monkeypatch)
        index.add("torch", "2.11.0")
        index.add("ninja", "1.13.0")
        index.add("flashinfer-python", "0.6.0", requires=["torch"])
        index.add("flashinfer-python", "0.6.1", requires=["torch"], files={"flashinfer/__init__.py": ""})
        index.add("vllm", "0.26.0", requires=["torch", "flashinfer-python==0.6.1"])
        yield index


@pytest.fixture
def arrive(tmp_path, monkeypatch):
    """Open the bundle as another host would: with no sources, no network and an empty cache."""

    def arrive():
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(tmp_path / "work")
        monkeypatch.setenv("PINMATRIX_CACHE", str(tmp_path / "there"))
        monkeypatch.setenv("PINMATRIX_OFFLINE", "1")
        return open_bundle(tmp_path / "out")

    return arrive


def pack(*arguments):
    return main(["bundle", *arguments, "--output", "../../out"])


def wheels(bundle):
    return sorted(wheel.name.removesuffix("-py3-none-any.whl") for wheel in bundle.supply.wheels.iterdir())


def add_source_only(index, tag):
    index.add("flashinfer-python", "0.6.1", requires=["torch", "old"])
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    backend = BACKEND.format(*build_wheel("old", "1.0", tag=tag))
    index.add_source("old", "1.0", files={"pyproject.toml": system, "backend.py": backend})


def add_models(tmp_path):
    for name in ("weights", "other"):
        (tmp_path / "work" / "m" / name).mkdir()
        (tmp_path / "work" / "m" / name / "config.json").write_text("{}")
        (tmp_path / "work" / "m" / name / "model.safetensors").write_text(name)


def test_the_chosen_cells_load_lock_and_fetch_on_an_offline_host(index, arrive, tmp_path):
    add_models(tmp_path)
    assert pack("kernels.toml", "serving.toml", "--only", "fi0.6.0-*", "--only", "*-one") == 0
    bundle = arrive()
    assert bundle.cells == {"kernels": ("fi0.6.0-sm90-default",), "serving": ("vllm0.26.0-fi0.6.1-sm90-one",)}
    kernels, serving = (load_plan(bundle.matrices[name]) for name in ("kernels", "serving"))
    assert kernels.cells[0].variant.checks.of(Repro)[0].file(kernels.path).read_text() == "pass\n"
    locked = lock_cells(serving, serving.cells[:1])
    assert not locked.errors | locked.unreachable
    assert [seen.state for seen in check_api(serving.cells[:1]).values()] == ["ok"]
    assert (fetch_model(serving, locked.models["./weights", None]) / "model.safetensors").read_text() == "weights"
    assert len(list(paths.cache("models").iterdir())) == 1
    assert {"vllm-0.26.0", "torch-2.11.0", "flashinfer_python-0.6.0"} <= set(wheels(bundle))


@pytest.mark.parametrize("name", ["fi-0.6.0", "fi-0.6.0.toml"])
def test_a_matrix_with_dots_in_its_name_is_found_in_a_bundle(index, arrive, name):
    shutil.copy("kernels.toml", "fi-0.6.0.toml")
    assert pack("fi-0.6.0.toml", "kernels.toml") == 0
    arrive()
    assert main(["run", name, "--bundle", "out", "--runtime", "venv"]) == 0
    assert [folder.name for folder in Path("pinmatrix-results").iterdir()] == ["fi-0.6.0"]


def test_a_bundle_holds_no_token_index_address_or_local_path(index, arrive, tmp_path):
    assert pack("kernels.toml") == 0
    arrive()
    files = [path for folder in ("out", "there") for path in (tmp_path / folder).rglob("*") if path.is_file()]
    everything = b"".join(path.read_bytes() for path in files)
    assert [text for text in (TOKEN, "127.0.0.1", str(tmp_path)) if text.encode() in everything] == []


def test_packing_again_downloads_nothing_and_gives_the_same_bundle(index, tmp_path):
    pack("kernels.toml")
    first = open_bundle(tmp_path / "out")
    index.requests.clear()
    assert pack("kernels.toml") == 0
    assert not [path for path, _ in index.requests if path.startswith("/files/")]
    assert open_bundle(tmp_path / "out") == first


def test_what_the_target_has_is_left_out(index, arrive, tmp_path):
    target = Inventory("/opt/bin/python3", f"{PYTHON}.3", {"torch": "2.11.0+cu130", "ninja": "1.11.0"})
    (tmp_path / "inventory.json").write_text(target.to_json())
    assert pack("kernels.toml", "--only", "fi0.6.1-*", "--inventory", str(tmp_path / "inventory.json")) == 0
    bundle = arrive()
    assert (bundle.supply.host_python, bundle.supply.from_host) == ("/opt/bin/python3", {"torch==2.11.0"})
    assert wheels(bundle) == ["flashinfer_python-0.6.1", "ninja-1.13.0"]


@pytest.mark.parametrize(
    ("held", "locked", "expected"),
    [
        ("2.11.0+cu130", "2.11.0", True),
        ("2.11.0+cu130", "2.11.0+cu130", True),
        ("2.11.0+cu130", "2.11.0+cu128", False),
        ("2.11.0", "2.11.0+cu130", False),
        ("2.11.0+cpu", "2.11.0", False),
        ("2.11.0.post1", "2.11.0", False),
    ],
)
def test_local_versions(held, locked, expected):
    assert Inventory("python", "3.12.3", {"torch": held}).has("torch", locked) is expected


def test_the_inventory_script_stands_alone_and_agrees_with_the_command(tmp_path, capsys):
    script = shutil.copy(inventory.__file__, tmp_path)
    bare = json.loads(subprocess.check_output([sys.executable, "-I", "-S", script]))
    assert (bare["schema"], bare["packages"]) == (1, {})
    assert main(["bundle", "--print-inventory"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["python"], printed["packages"]["pytest"]) == (sys.executable, pytest.__version__)


def test_an_sdist_becomes_a_wheel_that_installs_by_hash(index, arrive, tmp_path):
    add_source_only(index, "py3-none-any")
    assert pack("kernels.toml") == 0
    bundle = arrive()
    (tmp_path / "old.txt").write_text(f"old==1.0 --hash=sha256:{bundle.supply.built['old==1.0']}")
    options = ["--no-index", "--no-cache", "--require-hashes", "--find-links", bundle.supply.wheels, "--target", "site"]
    subprocess.run([find_uv_bin(), "pip", "install", "--python", sys.executable, *options, "-r", "old.txt"], check=True)
    assert (tmp_path / "site" / "old" / "__init__.py").exists()


def test_an_sdist_with_compiled_code_is_refused(index, capsys):
    add_source_only(index, "py3-none-linux_x86_64")
    assert pack("kernels.toml") == 2
    assert "old 1.0 has no wheel" in capsys.readouterr().err


def test_a_wheel_that_is_not_the_locked_one_is_never_packed(index, tmp_path, capsys):
    assert main(["lock", "kernels.toml"]) == 0
    index.add("torch", "2.11.0", files={"torch/__init__.py": "changed"})
    assert pack("kernels.toml") == 3
    assert "no file of torch 2.11.0 on the index has its locked hash" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_cell_whose_model_is_at_fault_is_left_out_and_the_rest_packed(index, arrive, tmp_path, capsys):
    add_models(tmp_path)
    assert main(["lock", "serving.toml"]) == 0
    (tmp_path / "work" / "m" / "other" / "model.safetensors").write_text("retrained")
    assert pack("serving.toml") == 3
    assert "left out serving: vllm0.26.0-fi0.6.1-sm90-two: model ./other has changed" in capsys.readouterr().err
    assert arrive().cells == {"serving": ("vllm0.26.0-fi0.6.1-sm90-one",)}


def test_bad_input_is_refused_before_any_download(index, tmp_path, capsys):
    def refusal(*arguments):
        assert pack("kernels.toml", *arguments) == 2
        return capsys.readouterr().err

    (tmp_path / "old.json").write_text(Inventory("python", "3.9.1", {}).to_json())
    assert "the inventory is of Python 3.9.1" in refusal("--inventory", str(tmp_path / "old.json"))
    assert "is not an inventory" in refusal("--inventory", "kernels.toml")
    assert "is not a bundle" in refusal("--since", ".")
    assert "no cell of" in refusal("--only", "nothing")

    script = tmp_path / "work" / "scripts" / "mine.py"
    script.write_text(f"pass\ntoken = 'hf_{'x' * 34}'\n")
    message = refusal()
    assert "mine.py:2 holds a hub token" in message
    assert "xxxx" not in message

    (tmp_path / "work" / "m" / "kernels.toml").write_text(KERNELS.replace("../scripts/mine.py", str(script)))
    assert "write it relative to the matrix" in refusal()
    assert not [path for path, _ in index.requests if path.startswith("/files/")]


@pytest.mark.parametrize("size", ["58", "0", "big", "-1GiB"])
def test_a_part_size_that_makes_no_sense_is_refused(size, capsys):
    with pytest.raises(SystemExit, match="2"):
        pack(f"--part-size={size}")
    assert "is not a size" in capsys.readouterr().err
