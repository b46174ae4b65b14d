"""What every executor has to do."""

import json
import os
import signal
import uuid

import pytest
from support.agent_cell import alive, eventually
from support.loopback_slurm import ON_SLURM
from support.stand_in_host import ADDS

GOOD = "fi0.6.14-sm90-default"


@pytest.fixture(params=["local", "slurm"])
def run(request):
    if request.param == "local":
        return ("run",)
    request.getfixturevalue("slurm")
    return ("run", *ON_SLURM)


def checks_run(project):
    return [seen["name"] for path in project.attempts() for seen in json.loads(path.read_text())["observations"]]


def test_each_cell_gets_its_own_status_and_runs_once(project, run, index, tmp_path):
    upload = index.add("flashinfer-python", "0.6.13", files={"flashinfer/__init__.py": f"# {uuid.uuid4()}\n"})
    project.write('flashinfer = ["0.6.6", "0.6.13", "0.6.14"]\narch = ["hopper", "blackwell"]', adds=ADDS)
    project("lock")
    upload.content = upload.content[:-2] + b"\x01\x00x"
    (tmp_path / "uv-cache").rename(tmp_path / "old-uv-cache")
    assert "the sum is wrong" in project(*run, code=1).stdout
    cells = project.cells()
    assert {name: cell["status"] for name, cell in cells.items()} == {
        "fi0.6.6-sm90-default": "fail",
        "fi0.6.13-sm90-default": "error",
        GOOD: "pass",
        **{f"fi{version}-sm100-default": "not-run" for version in ("0.6.6", "0.6.13", "0.6.14")},
    }
    assert cells[GOOD]["observed"]["gpu"] == "Stand-in H100"

    project(*run, "--only", "fi0.6.6-*", "--only", GOOD, code=1)
    assert checks_run(project).count("adds") == 2
    project(*run, "--only", GOOD, "--rerun")
    assert checks_run(project).count("adds") == 3


def test_an_interrupted_run_ends_its_jobs_and_resumes(project, run, tmp_path):
    pid = tmp_path / "pid"
    waits = f"import os, time\nwith open('{pid}', 'w') as file: file.write(str(os.getpid()))\ntime.sleep(600)\n"
    project.write(adds=ADDS, waits=waits)
    with project.start(*run) as process:
        try:
            eventually(lambda: pid.exists() and pid.read_text())
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    eventually(lambda: not alive(int(pid.read_text())) and project.attempts())
    assert project.statuses()[GOOD] in ("not-run", "error")

    project.write(adds=ADDS, waits="pass\n")
    project(*run, "--strict")
    assert checks_run(project).count("adds") == 1


def test_a_job_that_is_killed_is_an_error_and_runs_again(project, run, tmp_path):
    pid = tmp_path / "pid"
    waits = f"""import os, pathlib, time
if not os.path.exists('{pid}'):
    keeper = pathlib.Path(f"/proc/{{os.getppid()}}/stat").read_text()
    pathlib.Path('{pid}').write_text(keeper.rpartition(")")[2].split()[1])
    time.sleep(600)
"""
    project.write(waits=waits)
    with project.start(*run) as process:
        eventually(lambda: pid.exists() and pid.read_text())
        os.kill(int(pid.read_text()), signal.SIGKILL)  # the agent
    assert process.returncode == 3
    assert project.statuses() == {GOOD: "error"}
    project(*run, "--strict")
