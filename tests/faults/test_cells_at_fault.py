"""Servers and repros that misbehave, through whole runs in every runtime."""

import uuid

from support.fault_probes import SERVING, causes, checks_run, outcomes, processes_with

HEADER = "# /// pinmatrix\n# gpu_memory = 1\n# timeout = {}\n# ///\n"
PASS, NOT_REACHED = ("pass", None), ("not-run", "not-reached")
FORKS = """
import os, sys
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.execv(sys.executable, [sys.executable, "-c", "import time; time.sleep(600)", "{}"])
    os._exit(0)
os.wait()
"""
COMPILES = """
import shutil, subprocess
subprocess.run([shutil.copy(shutil.which("sleep"), "./nvcc"), "7"], check=True)
"""
FLOODS = """
import os
print("the first line", flush=True)
for _ in range(2 * 1024):
    os.write(1, b"x" * (2**20 - 1) + b"\\n")
print("the last line")
"""


def write_servers(project, faults, rest=""):
    """The first completion is the server check's own, so each fault comes among the prompts."""
    (project.folder / "questions.txt").write_text("".join(f"Question {number}\n" for number in range(6)))
    variants = "".join(
        f"[variants.{name}]\nenv = {{ STAND_IN_FAULT = '{name}', STAND_IN_AFTER = 1 }}\n" for name in faults
    )
    project.write(
        SERVING, f'prompts = "./questions.txt"\n[defaults]\nmodel = "./model"\ngpu_memory = 4\n{variants}{rest}'
    )


def by_variant(project):
    return {cell["variant"]: cell for cell in project.cells().values()}


def test_each_fault_has_its_status_and_the_other_cells_go_on(anywhere, monkeypatch):
    marker = uuid.uuid4().hex
    scripts = {
        "hangs": HEADER.format(1) + "import time\ntime.sleep(600)\n",
        "segfaults": HEADER.format(600) + "import ctypes\nctypes.string_at(0)\n",
        "forks": HEADER.format(600) + FORKS.format(marker),
        "floods": HEADER.format(600) + FLOODS,
        "compiles": HEADER.format(5) + COMPILES,
    }
    for name, source in scripts.items():
        (anywhere.folder / f"{name}.py").write_text(source)
    repros = f"[variants.repros]\nchecks = {{ prompts = [], repros = {[f'./{name}.py' for name in scripts]} }}\n"
    anywhere.add_model()
    write_servers(anywhere, ["none", "exit", "crash", "errors"], repros)
    anywhere("run", "--jobs", "5", code=1)

    cells = by_variant(anywhere)
    served = {name: (outcomes(cell).get("server"), outcomes(cell).get("questions")) for name, cell in cells.items()}
    assert served.pop("none")[0] == PASS
    assert cells["none"]["status"] != "fail"
    assert served == {
        "exit": (("fail", "api"), NOT_REACHED),
        "crash": (PASS, ("fail", "crash")),
        "errors": (PASS, ("fail", "crash")),
        "repros": (None, None),
    }
    assert "illegal memory access" in causes(cells["crash"])
    assert "every request failed" in causes(cells["errors"])
    ended = [outcomes(cells["repros"])[name] for name in scripts]
    assert ended == [("fail", "hang"), ("fail", "crash"), PASS, PASS, PASS]
    assert not processes_with(marker, "cmdline")
    (log,) = (path.read_text() for path in anywhere.folder.rglob("floods.log"))
    assert log.startswith("the first line") and log.endswith("the last line\n") and len(log) < 1.1 * 2**20

    # A limit this short is for servers that never answer: a busy host would make a sound one miss it.
    monkeypatch.setenv("PINMATRIX_START_UP_SECONDS", "1")
    write_servers(anywhere, ["none", "exit", "crash", "errors", "hang-at-start"], repros)
    before = checks_run(anywhere)
    anywhere("run", code=1)
    hung = by_variant(anywhere)["hang-at-start"]
    assert outcomes(hung)["server"] == ("fail", "hang")
    assert "not up after 1 s" in causes(hung)
    assert sorted(checks_run(anywhere)) == sorted([*before, "install", "server"])  # failures are results, and are kept


def test_a_server_that_hangs_in_a_check_gives_up_its_gpu(project, monkeypatch, tmp_path):
    monkeypatch.setenv("PINMATRIX_START_UP_SECONDS", "10")
    project.add_model()
    write_servers(project, ["hang"])
    project("run", code=1)
    (cell,) = project.cells().values()
    assert (outcomes(cell)["server"], outcomes(cell)["questions"]) == (PASS, ("fail", "hang"))
    assert not processes_with(str(tmp_path / "cache"), "cmdline")
