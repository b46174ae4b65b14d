"""What only the Slurm executor has to do."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest
from support.agent_cell import eventually
from support.loopback_slurm import ON_SLURM
from support.stand_in_host import ADDS

GOOD = "fi0.6.14-sm90-default"
RUN = ("run", *ON_SLURM)


class Gate:
    """A script that says when it has started, and passes once the gate is open."""

    def __init__(self, folder):
        self.starts, self.key = folder / "starts", folder / "open"
        self.starts.touch()
        self.script = f"""import os, time
with open('{self.starts}', 'a') as file:
    file.write('.')
while not os.path.exists('{self.key}'):
    time.sleep(0.05)
"""

    def reached(self, times):
        eventually(lambda: len(self.starts.read_text()) >= times)

    def open(self):
        self.key.touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@contextmanager
def running(project, *args):
    with project.start(*RUN, *args) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


def causes(project):
    return " ".join(c["cause"]["message"] for cell in project.cells().values() for c in cell["checks"] if c["cause"])


def test_an_array_waits_for_its_build_and_an_unchanged_matrix_queues_nothing(in_apptainer, slurm, tmp_path):
    project = in_apptainer
    project.write(rest="[variants.one]\n[variants.two]\n", adds=ADDS)
    (project.folder / "slurm.toml").write_text(
        '[build]\npartition = "cpu"\nsbatch = { hold = "true" }\n[arch.H100]\nconstraint = "hopper"\nminutes = 30\n'
    )
    with running(project, "--runtime", "auto") as process:
        eventually(lambda: len(slurm.live()) == 3)
        (build,), cells = slurm.jobs(partition="cpu"), slurm.jobs(partition="gpu", state="PENDING")
        assert build["gres"] == "N/A"
        assert sorted(job["id"].partition("_")[2] for job in cells) == ["0", "1"]
        assert all(job["gres"].endswith("gpu:h100:1") and f"afterok:{build['id']}" in job["after"] for job in cells)
        shown = slurm("scontrol", "show", "job", cells[0]["id"])
        assert "Features=hopper" in shown and "TimeLimit=00:30:00" in shown
        slurm("scontrol", "release", build["id"])
    assert process.returncode == 0
    assert [(c["status"], c["observed"]["runtime"]) for c in project.cells().values()] == [("pass", "apptainer")] * 2
    logs = [path.read_text() for path in tmp_path.glob("cache/slurm/pinmatrix-sm90-*/*.out")]
    assert len(logs) == 2 and not any("installing" in log for log in logs)

    project(*RUN, "--strict")
    assert len(slurm.jobs()) == 3


def test_after_a_node_restarts_its_driver_is_looked_at_again(project, slurm, tmp_path):
    project.write(adds=ADDS)
    project(*RUN, "--strict")
    (sighting,) = tmp_path.glob("cache/slurm/gpus/*/node.json")
    sighting.write_text(json.dumps(json.loads(sighting.read_text()) | {"started": "1"}))
    (tmp_path / "gpu/nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-0a, 9.0, 81559, 470.1, Stand-in H100'\n")
    project(*RUN, code=3)
    assert "driver 470.1 is too old" in causes(project)


def test_a_job_is_requeued_after_pre_emption_and_before_its_time_is_up(project, slurm, gate):
    project.write(adds=ADDS, waits=gate.script)
    with running(project, "--strict") as process:
        gate.reached(1)
        (job,) = slurm.live(partition="gpu")
        slurm("sbatch", "--partition=urgent", "--gres=gpu:2", "--mem=1G", "--output=/dev/null", "--wrap=true")
        gate.reached(2)
        slurm("scancel", "--batch", "--signal=USR2", job["id"])  # what Slurm sends a minute before the limit
        gate.reached(3)
        gate.open()
    assert process.returncode == 0
    assert "Restarts=2" in slurm("scontrol", "show", "job", job["id"])
    seen = [item for path in project.attempts() for item in json.loads(path.read_text())["observations"]]
    assert [item["name"] for item in seen].count("adds") == 1
    assert "failed" not in {item["state"] for item in seen}


def test_a_second_run_reattaches_to_the_jobs_of_one_that_died(project, slurm, gate):
    project.write(rest="[variants.one]\n[variants.two]\n", waits=gate.script)
    with running(project, "--jobs", "1") as first:
        gate.reached(1)
        first.send_signal(signal.SIGHUP)
    argv = project.argv(*RUN, "--strict")
    with subprocess.Popen(argv, cwd=project.folder, stderr=subprocess.PIPE, text=True) as second:
        said = next((line for line in second.stderr if "reattaching" in line or "builds" in line), "")
        gate.open()
        second.communicate()
    assert "reattaching to the Slurm jobs of 2 cells" in said
    assert second.returncode == 0
    assert len(slurm.jobs()) == 3
    assert gate.starts.read_text() == ".."


def test_ctrl_c_cancels_jobs_that_have_not_started(project, slurm):
    project.write(rest="[variants.one]\n[variants.two]\n", adds=ADDS)
    with running(project, "--slurm", "build.sbatch.hold=true") as process:
        eventually(lambda: len(slurm.live()) == 3)
        process.send_signal(signal.SIGINT)
    assert {job["state"] for job in slurm.jobs()} == {"CANCELLED"}
    assert set(project.statuses().values()) == {"not-run"}


def test_a_job_that_dies_with_no_result_is_an_error_until_it_runs_again(project, slurm, gate, tmp_path):
    project.write(waits=gate.script)
    gate.open()
    project(*RUN, "--strict")
    gate.key.unlink()
    with running(project, "--rerun") as process:
        gate.reached(2)
        slurm("scancel", "--full", "--signal=KILL", slurm.live(partition="gpu")[0]["id"])
    assert process.returncode == 3
    assert project.statuses() == {GOOD: "error"}
    assert "with no result" in causes(project) and str(tmp_path) not in causes(project)
    gate.open()
    project(*RUN, "--strict")


def test_a_build_that_dies_takes_no_gpu(project, slurm, tmp_path):
    project.write(adds=ADDS)
    with running(project, "--slurm", "build.sbatch.hold=true") as process:
        eventually(lambda: len(slurm.live()) == 2)
        slurm("scancel", slurm.live(partition="cpu")[0]["id"])
    assert process.returncode == 3
    assert "its build job ended as CANCELLED" in causes(project)
    assert not list(tmp_path.glob("cache/slurm/*/*.out"))


def test_a_script_that_is_edited_in_the_queue_does_not_run_under_its_old_key(project, slurm):
    project.write(adds="assert False\n")
    with running(project, "--slurm", "build.sbatch.hold=true") as process:
        eventually(lambda: len(slurm.live()) == 2)
        project.write(adds=ADDS)
        slurm("scontrol", "release", slurm.live(partition="cpu")[0]["id"])
    assert process.returncode == 3
    assert "adds.py changed while the job was queued" in causes(project)


def test_wrong_settings_are_errors_that_name_the_mend(project, slurm):
    project.write('flashinfer = ["0.6.14"]\narch = ["hopper", "blackwell"]', adds=ADDS)
    project(*RUN, "--slurm", "arch.hopper.partition=nowhere", "--slurm", "arch.blackwell.gpu=h100", code=3)
    assert set(project.statuses().values()) == {"error"}
    assert "Slurm refused the job: invalid partition specified: nowhere" in causes(project)
    assert "no Blackwell (sm100) GPU; check the Slurm settings for sm100" in causes(project)
    assert not slurm.live()
