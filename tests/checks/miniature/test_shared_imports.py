"""What engines share is imported once, in a process that must not start CUDA."""

import os
import signal
import subprocess
import sys
from argparse import Namespace

import pytest

from pinmatrix.checks.miniature.cell import shared_imports

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def test_imports_stop_before_the_module_that_starts_cuda(monkeypatch, tmp_path):
    monkeypatch.setattr(shared_imports, "cuda_has_started", iter([False, False, True]).__next__)
    assert shared_imports.import_shared(["json", "no_such_module", "os", "sys"], tmp_path / "log") == 2


def test_the_compilers_are_hashed_once_for_every_fork(monkeypatch, tmp_path):
    hashed = []
    monkeypatch.setitem(sys.modules, "compiler", Namespace(key=lambda: hashed.append(os.getpid())))
    monkeypatch.setattr(shared_imports, "COMPILER_HASHES", ["no_such_module:key", "compiler:key"])
    shared_imports.import_shared(["json"], tmp_path / "log")
    assert hashed == [os.getpid()]


@pytest.mark.parametrize(
    ("modules", "next_try"),
    [(["json", "os", "flashinfer", "sys"], 2), (["json", "os", "sys"], 1), (["json"], 0), ([], 0)],
)
def test_fewer_modules_are_shared_if_a_fork_cannot_use_the_gpu(monkeypatch, tmp_path, modules, next_try):
    assert shared_imports.import_shared(modules, tmp_path / "log") == len(modules)
    monkeypatch.setattr(shared_imports, "use_gpu", lambda: os.kill(os.getpid(), signal.SIGKILL))
    assert shared_imports.import_shared(modules, tmp_path / "log") == next_try


def test_an_engine_collects_its_own_garbage_and_never_walks_the_imports():
    program = """
import gc
from pinmatrix.checks.miniature.cell import shared_imports
gc.disable()
imported = []
shared_imports.keep_imports_from_collection()
gc.unfreeze()
cycle = []
cycle.append(cycle)
del cycle
print(gc.isenabled(), gc.collect() > 0, any(each is imported for each in gc.get_objects()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["True", "True", "False"]


@pytest.mark.parametrize(("owner", "name"), shared_imports.ASK_FOR_THE_ARCH)
def test_a_module_that_asks_for_the_arch_is_answered_without_cuda(monkeypatch, tmp_path, owner, name):
    def ask_cuda(device):
        return "from CUDA"

    platforms = Namespace(current_platform=Namespace(get_device_capability=lambda: [9, 0]))
    monkeypatch.setitem(sys.modules, "vllm.platforms", platforms)
    monkeypatch.setitem(sys.modules, owner, Namespace(**{name: ask_cuda}))
    monkeypatch.setattr(shared_imports, "cuda_has_started", iter([False, True]).__next__)
    (tmp_path / "asks.py").write_text(f"import sys\nask = sys.modules[{owner!r}].{name}\nARCH = ask(0)")
    monkeypatch.syspath_prepend(tmp_path)
    shared_imports.import_asking_nvml("asks")
    asks = sys.modules.pop("asks")
    assert (asks.ARCH, asks.ask(0), getattr(sys.modules[owner], name)) == ((9, 0), "from CUDA", ask_cuda)


def test_without_nvml_vllm_asks_cuda_and_flashinfer_is_left_to_each_engine(monkeypatch, tmp_path):
    asked = []
    cuda = Namespace(get_device_capability=lambda: asked.append("cuda") or (9, 0))
    platform = Namespace(get_device_capability=lambda: cuda.get_device_capability())
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    monkeypatch.setitem(sys.modules, "vllm.platforms", Namespace(current_platform=platform))
    monkeypatch.setattr(shared_imports, "cuda_has_started", lambda: bool(asked))
    assert shared_imports.import_shared(["json", "flashinfer"], tmp_path / "log") == 1


@pytest.mark.parametrize(("version", "shared"), [("0.6.18.post1", False), ("0.7.0", False), ("0.7.2.post1", True)])
def test_a_flashinfer_whose_import_needs_cuda_is_left_to_each_engine(monkeypatch, version, shared):
    monkeypatch.setattr(shared_imports.importlib.metadata, "version", lambda _: version)
    assert ("flashinfer" in shared_imports.shared_modules()) == shared
