"""A disk, an engine, an index and a hub that fail during a run: `error` with the mend, and the next run recovers."""

import os
import select
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest
from support.agent_cell import eventually
from support.fault_probes import SERVING, SHARING, TOKEN, causes, checks_run, outcomes, processes_with, started
from support.local_hub import MODEL, LocalHub
from support.stand_in_host import ADDS, missing

FILLS = """
import os
with open("large", "wb", buffering=0) as file:
    while os.statvfs(".").f_blocks < 2**15:  # only on the small disk
        file.write(bytes(2**20))
"""


@pytest.fixture
def small_disk():
    """Mounts a file system that really fills up, and gives a function that makes it large."""
    mounted = []

    def mount(folder, size):
        folder.mkdir(parents=True)
        if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]).returncode:
            missing("needs the right to mount a tmpfs")
        mounted.append(folder)
        return lambda: subprocess.run(["mount", "-o", "remount,size=1g", folder], check=True)

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with suppress(OSError), (folder / "filler").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def only_cell(project):
    (cell,) = project.cells().values()
    return cell


def test_a_disk_that_fills_during_a_job_blames_no_release(anywhere, small_disk, tmp_path):
    enlarge = small_disk(tmp_path / "cache/jobs", "8m")
    anywhere.write(adds=ADDS, fills=FILLS)
    assert "free some disk space" in anywhere("run", code=3).stdout
    enlarge()
    anywhere("run", "--strict")
    assert checks_run(anywhere).count("adds") == 1


def test_a_disk_that_is_full_at_the_install_is_an_error(project, small_disk, tmp_path):
    enlarge = small_disk(tmp_path / "cache/envs", "16k")
    project.write(adds=ADDS)
    assert "free some disk space" in project("run", code=3).stdout
    enlarge()
    project("run", "--strict")


def test_what_a_full_results_disk_cannot_take_is_stored_by_the_next_run(project, small_disk, gate):
    results = project.folder / "pinmatrix-results"
    enlarge = small_disk(results, "1m")
    project.write(adds=ADDS, waits=gate.script)
    with started(project, "run") as run:
        gate.reached()
        fill(results)
        gate.open()
    assert run.returncode == 3
    assert "cannot store results: No space left on device" in run.said.read_text()
    assert not list(results.rglob("*.part"))
    enlarge()
    assert "running" not in project("run", "--strict").stderr
    assert checks_run(project) == ["install", "adds", "waits"]


@contextmanager
def engine_behind_a_switch(path):
    """A socket that passes everything on to the real engine, until the event that it gives is set."""
    scheme, _, engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").partition("://")
    if scheme != "unix":
        missing("needs a Docker engine on a local socket")
    dead = threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as far, suppress(OSError):
                far.connect(engine)
                ends = {self.request: far, far: self.request}
                while far in ends and not dead.is_set():
                    for end in select.select(ends, [], [], 0.05)[0]:
                        if data := end.recv(1 << 20):
                            ends[end].sendall(data)
                        else:
                            ends.pop(end).shutdown(socket.SHUT_WR)

    with socketserver.ThreadingUnixStreamServer(str(path), Relay) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield dead
        finally:
            dead.set()
            server.shutdown()


def test_an_engine_that_dies_under_a_job_is_an_error(in_docker, gate, monkeypatch, tmp_path_factory, tmp_path):
    in_docker.write(adds=ADDS, waits=gate.script)
    in_docker("build")
    switch = tmp_path_factory.mktemp("engine") / "s"
    with engine_behind_a_switch(switch) as dead, monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{switch}")
        with started(in_docker, "run") as run:
            gate.reached()
            dead.set()
    assert run.returncode == 3
    assert "Docker engine" in causes(only_cell(in_docker))
    listing = ["docker", "ps", "--all", "--no-trunc", "--filter=label=pinmatrix.job", "--format={{.Mounts}}"]
    eventually(lambda: bytes(tmp_path) not in subprocess.check_output(listing))
    in_docker.write(adds=ADDS, waits="pass\n")
    in_docker("run", "--strict")
    assert checks_run(in_docker).count("adds") == 1


def test_an_index_that_fails_at_the_install_holds_back_only_its_cell(anywhere, fresh, index, monkeypatch):
    anywhere.write(fresh.replace("[{", '["0.6.14", {'), imports=SHARING + "import flashinfer\n")
    anywhere("lock")
    shutil.rmtree(os.environ["UV_CACHE_DIR"], ignore_errors=True)
    index.fail("flashinfer_python-0.6.13", 429)
    done = anywhere("run", code=3)
    assert "the index is limiting requests; wait" in done.stdout
    assert done.stdout.endswith("1 cell proven, 1 not proven: 1 error\n")
    assert TOKEN not in done.stdout + done.stderr + "".join(path.read_text() for path in anywhere.attempts())

    index.faults.clear()
    index.fail("flashinfer_python-0.6.13", 429, times=1)
    monkeypatch.setenv("UV_HTTP_RETRIES", "2")
    anywhere("run", "--strict")
    assert index.faults[0].times == 0


def test_an_index_that_times_out_and_a_yanked_release_are_errors_in_the_table(project, index, monkeypatch):
    index.add("flashinfer-python", "0.6.12", requires=["torch"], files={"flashinfer/__init__.py": ""}, yanked=True)
    project.write('flashinfer = ["0.6.12", "0.6.14"]\narch = ["hopper"]', adds=ADDS)
    project("lock", code=3)
    shutil.rmtree(os.environ["UV_CACHE_DIR"], ignore_errors=True)
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "2")
    index.fail("flashinfer_python-0.6.14", "hang")
    said = project("run", code=3).stdout
    assert "yanked" in said
    assert "raise UV_HTTP_TIMEOUT" in said
    assert said.endswith("2 not proven: 2 error\n")


def test_a_gated_model_holds_back_only_its_cell(project, monkeypatch, tmp_path):
    variants = f'[variants.script]\n[variants.served]\nmodel = "{MODEL}"\nchecks = {{ serve = true }}\n'
    project.write(SERVING, variants, adds=ADDS)
    with LocalHub() as hub:
        hub.push({"config.json": b"{}", "model.safetensors": b"weights"})
        hub.token = "hf_0123456789abcdef"
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_TOKEN", hub.token)
        project("lock")
        monkeypatch.delenv("HF_TOKEN")
        said = project("run", code=3).stdout
        assert "is gated; accept its terms on the hub and set HF_TOKEN" in said
        assert said.endswith("1 cell proven, 1 not proven: 1 error\n")
        monkeypatch.setenv("HF_TOKEN", hub.token)
        project("run", "--strict")
    written = [path for folder in (project.folder, tmp_path / "cache") for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in written if hub.token.encode() in path.read_bytes()]


def test_a_script_that_the_host_ends_is_tried_again(project, tmp_path):
    once = f"import os, signal\nif not os.path.exists({str(tmp_path / 'once')!r}):\n"
    project.write(ended=once + f"    os.mkdir({str(tmp_path / 'once')!r})\n    signal.raise_signal(signal.SIGTERM)\n")
    project("run", "--strict")
    assert checks_run(project).count("ended") == 2
    assert outcomes(only_cell(project))["ended"] == ("pass", None)
    assert not processes_with(str(tmp_path / "cache"), "cmdline")
