"""What only the Docker runtime has to do."""

import json
import subprocess

from support.stand_in_host import ADDS

SERVING = 'vllm = ["0.26.0"]\nflashinfer = ["pinned"]\narch = ["hopper"]'
CONFINED = """
import os, pathlib, socket
status = pathlib.Path("/proc/self/status").read_text()
assert "CapEff:\\t0000000000000000" in status and "NoNewPrivs:\\t1" in status
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
assert not os.path.exists("/var/run/docker.sock")
assert os.statvfs("/model").f_flag & os.ST_RDONLY
"""


def layers(image):
    return json.loads(subprocess.check_output(["docker", "image", "inspect", image]))[0]["RootFS"]["Layers"]


def test_a_container_is_confined_and_gets_only_the_driver_the_model_and_its_folders(in_docker):
    in_docker.add_model()
    in_docker.write(SERVING, 'serve = true\n[defaults]\nmodel = "./model"\n', confined=CONFINED)
    in_docker("run", "--strict")
    others = [path for path in in_docker.mounts() if not path.startswith("/usr/local/nvidia/lib64/lib")]
    assert others == ["/job", "/job-cache", "/model"]
    (cell,) = in_docker.cells().values()
    assert cell["observed"]["image"].startswith("sha256:")


def test_cells_share_the_layers_up_to_flashinfer(in_docker):
    in_docker.write('flashinfer = ["0.6.6", "0.6.14"]\narch = ["hopper"]', adds=ADDS)
    first, second = (layers(line.split()[1]) for line in in_docker("build", "--jobs", "1").stdout.splitlines())
    # FlashInfer's list, its install and the kernels come last.
    assert first[:-3] == second[:-3]
    assert first[-2] != second[-2]


def test_a_dead_engine_is_an_error_that_is_not_kept(in_docker, monkeypatch):
    in_docker.write(adds=ADDS)
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{in_docker.folder}/no-engine")
        assert "the Docker engine cannot be reached; start it" in in_docker("run", code=3).stdout
    in_docker("run", "--strict")
