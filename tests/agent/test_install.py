import shutil
import subprocess

import pytest
from support.agent_cell import outcome, server

from pinmatrix.agent.install import differences, same_version

DRIVER = r"""
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return *getenv("CUDA_VISIBLE_DEVICES") ? 0 : 100; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int length, int device) { strncpy(name, "Stand-in H100", length); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 9 : 0; return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, unsigned length) { strncpy(version, "580.65.06", length); return 0; }
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("no C compiler to build a stand-in driver with")
    folder = tmp_path_factory.mktemp("driver")
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER.encode(), check=True)
    shutil.copy(folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0"}


def test_what_is_there_is_recorded(cell, driver):
    nvcc = cell.folder / "cuda/bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.9, V12.9.86'\n")
    nvcc.chmod(0o755)
    env = driver | {"CUDA_HOME": str(cell.folder / "cuda")}
    assert outcome(cell.run(arch="sm90", packages={"some.package": "1.2"}, env=env)["install"]) == ("ok", None)
    expected = {"gpu": "Stand-in H100", "arch": "sm90", "driver": "580.65.06", "nvcc": "12.9", "kernels_loaded": None}
    assert cell.result()["observed"].items() >= expected.items()
    assert cell.result()["observed"]["packages"] == {"some-package": "1.2.0"}


@pytest.mark.parametrize(("arch", "visible", "words"), [("sm100", "0", "H100 (sm90)"), ("sm90", "", "no GPU")])
def test_another_gpu_or_none_is_an_error(cell, driver, arch, visible, words):
    install = cell.run(arch=arch, env=driver | {"CUDA_VISIBLE_DEVICES": visible})["install"]
    assert outcome(install) == ("error", "host")
    assert words in install["cause"]["message"]


def test_nothing_runs_on_other_versions(cell):
    seen = cell.run(packages={"some-package": "1.3", "absent": "1"}, repros=[cell.repro("a", "")], server=server())
    assert list(seen) == ["install"]
    assert outcome(seen["install"]) == ("error", "host")
    assert "some-package is 1.2.0, not 1.3; absent 1 is missing" in seen["install"]["cause"]["message"]


@pytest.mark.parametrize(
    ("locked", "installed", "same"),
    [
        ("2.11.0", "2.11.0+cu130", True),
        ("2.11.0+cu129", "2.11.0+cu130", False),
        ("2.11.0+cu129", "2.11.0", False),
        ("13.0", "13.0.0", True),
        ("2026.1.4", "2026.01.04", True),
        ("1.0rc1", "1.0.0-rc1", True),
        ("0.6.1", "0.6.10", False),
        ("0.6.11", "0.6.11.post2", False),
        ("1.0.5", "1.5", False),
    ],
)
def test_versions_compare_as_in_a_requirement(locked, installed, same):
    assert same_version(locked, installed) is same


def test_only_a_stray_flashinfer_package_is_a_difference():
    installed = {"flashinfer-python": "0.7.0", "pip": "25.0", "flashinfer-cubin": "0.6.6"}
    assert differences({"flashinfer-python": "0.7.0"}, installed) == ["flashinfer-cubin 0.6.6 is not in the lock"]
