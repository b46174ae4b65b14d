import json
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support.agent_cell import alive, eventually, outcome, server
from support.recorded import RECORDED

from pinmatrix.agent import frozen_imports
from pinmatrix.agent import server as server_module
from pinmatrix.agent.faults import Fault
from pinmatrix.agent.output import Log
from pinmatrix.upstream.options import quiet_options

BENCH = {"input_len": 16, "output_len": 4, "prompts": 6, "repeats": 2}
ASKS_SERVER = """
import json, os, urllib.request
cards = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/models"))["data"]
assert cards[0]["id"] == os.environ["PINMATRIX_MODEL"]
assert os.environ["OPENAI_BASE_URL"].startswith(os.environ["PINMATRIX_SERVER_URL"])
"""


def prompts(cell, count=8):
    (cell.folder / "own.txt").write_text("".join(f"prompt number {n}\n" for n in range(count)))
    return [{"name": "own", "path": str(cell.folder / "own.txt"), "chat": False, "max_tokens": 4}]


def server_pid(cell):
    return next(each["pid"] for each in cell.requests("command") if each["arguments"][0] == "serve")


def test_a_healthy_job_runs_its_checks_in_order(cell):
    kernels = [cell.folder / name for name in ("aot/prefill/prefill.so", "cached_ops/topk/topk.so", "lib/x/x.so")]
    for kernel in kernels:
        kernel.parent.mkdir(parents=True)
        kernel.write_bytes(b"0")
    seen = cell.run(
        server=server("--attention-backend", "FLASHINFER", "--port", "1"),
        repros=[cell.repro("served", ASKS_SERVER, needs_server=True), cell.repro("alone", "pass")],
        prompts=prompts(cell),
        throughput=BENCH,
        env={"STAND_IN_KERNELS": ":".join(map(str, kernels)), "STAND_IN_TEXT": " Paris"},
    )
    assert list(seen) == ["install", "alone", "server", "own", "served", "throughput"]
    assert {outcome(each) for each in seen.values()} == {("ok", None)}
    assert seen["server"]["figures"]["text"] == " Paris"
    assert cell.result()["observed"]["kernels_loaded"] == ["prefill", "topk"]
    assert set(cell.result()["phases"]) == {"install", "repro", "server", "prompts", "throughput"}
    assert (cell.out / seen["server"]["log"]).read_text().endswith("Using AttentionBackendEnum.FLASHINFER backend.\n")
    (serve,) = [each for each in cell.requests("command") if each["arguments"][0] == "serve"]
    imports, *benches = [each for each in cell.requests("command") if each["pid"] != serve["pid"]]
    assert imports["arguments"] == ["--version"]
    assert {bench["pid"] for bench in benches} == {imports["pid"]}
    assert serve["arguments"][-6:-4] == ["--host", "127.0.0.1"]
    assert "VLLM_NO_USAGE_STATS" in serve["env"]
    assert not alive(serve["pid"])
    assert [rate > 0 for rate in seen["throughput"]["figures"]["tokens_per_second"]] == [True, True]
    assert len({bench["arguments"][bench["arguments"].index("--seed") + 1] for bench in benches}) == 2
    loads = [tuple(each["prompt"]) for each in cell.requests("/v1/completions") if each.get("ignore_eos")]
    assert len(set(loads)) == len(loads) == 3 * BENCH["prompts"]


NOTES_THE_COLLECTOR = """
import gc, json, sys
def note(event, arguments):
    if event == "socket.bind":
        seen = {"frozen": gc.get_freeze_count(), "collects": gc.isenabled(), "path": sys.path[0], "argv": sys.argv[:2]}
        print("COLLECTOR", json.dumps(seen), flush=True)
sys.addaudithook(note)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_only_a_server_that_forks_its_engine_has_its_imports_frozen(cell, method):
    (cell.folder / "sitecustomize.py").write_text(NOTES_THE_COLLECTOR)
    seen = cell.run(server=server(), env={"VLLM_WORKER_MULTIPROC_METHOD": method, "PYTHONPATH": str(cell.folder)})
    assert outcome(seen["server"]) == ("ok", None)
    log = (cell.out / seen["server"]["log"]).read_text()
    noted = json.loads(log.partition("COLLECTOR ")[2].splitlines()[0])
    assert (noted["frozen"] > 1000) == (method == "fork")
    vllm = cell.environment / "venv/bin/vllm"
    assert (noted["collects"], noted["path"], noted["argv"]) == (True, str(vllm.parent), [str(vllm), "serve"])


def test_a_server_collects_its_garbage_as_usual_once_it_is_up(tmp_path):
    (tmp_path / "vllm").write_text(f"""
import gc, pathlib
for _ in range(2):
    objects = [[] for _ in range({frozen_imports.OBJECTS_BETWEEN_COLLECTIONS * 2})]
    print(gc.get_threshold()[0])
    pathlib.Path({frozen_imports.UP!r}).touch()
""")
    printed = subprocess.check_output([sys.executable, frozen_imports.__file__, "vllm"], cwd=tmp_path, text=True)
    usual = subprocess.check_output([sys.executable, "-c", "import gc; print(gc.get_threshold()[0])"], text=True)
    assert printed.split() == [str(frozen_imports.OBJECTS_BETWEEN_COLLECTIONS), usual.strip()]


def test_a_server_that_dies_at_start_gives_its_true_cause(cell):
    env = {"STAND_IN_FAULT": "exit", "STAND_IN_LOG": str(RECORDED / "api-mismatch.log")}
    seen = cell.run(server=server(), prompts=prompts(cell), env=env)
    assert list(seen) == ["install", "server"]
    assert outcome(seen["server"]) == ("failed", "api")
    assert "autotune()" in seen["server"]["cause"]["message"]
    assert cell.result()["observed"]["kernels_loaded"] is None


@pytest.mark.parametrize(
    ("fault", "timeout", "expected"),
    [
        ("hang-at-start", 0.5, ("failed", "hang")),
        ("errors", 60, ("failed", "start-up")),
        ("crash", 60, ("failed", "crash")),
        ("impostor", 60, ("error", "host")),
    ],
)
def test_a_server_is_ok_only_once_it_has_answered(cell, fault, timeout, expected):
    seen = cell.run(server=server(timeout=timeout), prompts=prompts(cell), env={"STAND_IN_FAULT": fault})
    assert list(seen) == ["install", "server"]
    assert outcome(seen["server"]) == expected
    assert seen["server"]["figures"] == ({"retry": True} if fault == "impostor" else {})
    assert not any(alive(command["pid"]) for command in cell.requests("command"))


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [("crash", "crash", "illegal memory"), ("engine-dead", "crash", "illegal memory"), ("hang", "hang", "nothing")],
)
def test_a_server_lost_during_a_check_fails_it_and_ends_the_job(cell, fault, kind, words):
    env = {"STAND_IN_FAULT": fault, "STAND_IN_AFTER": "1"}
    seen = cell.run(server=server(timeout=4), prompts=prompts(cell), throughput=BENCH, env=env)
    assert list(seen) == ["install", "server", "own"]
    assert (*outcome(seen["own"]), seen["own"]["log"]) == ("failed", kind, "server.log")
    assert words in seen["own"]["cause"]["message"]
    assert not alive(server_pid(cell))


@pytest.mark.parametrize("fault", ["errors", "some-errors"])
def test_failed_requests_give_no_throughput(cell, fault):
    seen = cell.run(server=server(), throughput=BENCH, env={"STAND_IN_FAULT": fault, "STAND_IN_AFTER": "1"})
    assert outcome(seen["throughput"]) == ("failed", "crash")


def test_a_load_beyond_the_context_is_the_matrixs_error(cell):
    seen = cell.run(server=server("--max-model-len", "19"), throughput=BENCH)
    assert outcome(seen["throughput"]) == ("error", "host")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL, "parent gone"])
def test_nothing_outlives_the_agent_and_finished_checks_are_kept(cell, how):
    note = cell.folder / "pids"
    stubborn = (
        "import os, pathlib, subprocess, time\n"
        "away = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        f"pathlib.Path('{note}').write_text(f'{{os.getpid()}} {{away.pid}}')\n"
        "time.sleep(600)"
    )
    with cell.start(server=server(), repros=[cell.repro("stays", stubborn, needs_server=True)]) as agent:
        eventually(lambda: note.exists() and note.read_text())
        if how == "parent gone":
            agent.stdin.close()
        else:
            agent.send_signal(how)
        assert agent.wait(60) != 0
    pids = [server_pid(cell), *map(int, note.read_text().split())]
    if how == signal.SIGKILL:
        eventually(lambda: not any(map(alive, pids)))
    assert not any(map(alive, pids))
    assert [each["name"] for each in cell.result()["observations"]] == ["install", "server"]
    assert not cell.result()["finished"]


def test_a_hang_is_called_soon_after_the_limit_counted_from_the_last_token():
    waited = []
    hung = object.__new__(server_module.Server)
    hung._silence = 300
    hung._child = SimpleNamespace(wait=lambda limit, unless: waited.append(limit), log=Log())
    hung._tokens_handled = lambda: ["7"] if waited else ["0"]
    hung.stop = lambda: None
    with pytest.raises(Fault, match="answered nothing for 300 s"):
        hung.watch(lambda: False, lambda: 0)
    assert 300 <= sum(waited) <= 360


def test_a_port_that_is_claimed_or_in_use_is_not_given_out(monkeypatch):
    (claimed, claim), (used, second), (free, third) = (server_module.claim_port() for _ in range(3))
    second.close()
    third.close()
    monkeypatch.setattr(server_module.random, "sample", lambda *_: [claimed, used, free])
    with claim, socket.create_server(("127.0.0.1", used)):
        port, last = server_module.claim_port()
        last.close()
    assert port == free


@pytest.mark.parametrize(("version", "told"), [("0.10.0", True), ("0.10.1", False), ("0.26.0", False)])
def test_only_the_release_that_logs_prompts_is_told_not_to(version, told):
    assert ("--disable-log-requests" in quiet_options(version)) is told
