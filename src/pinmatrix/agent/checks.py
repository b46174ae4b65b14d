"""A job's checks in order, with result.json written again after each."""

from __future__ import annotations

import json
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from .evals import Evaluation
from .faults import Fault, find_host_fault, host_fault
from .install import check_install
from .modules import built_modules
from .output import write_whole
from .protocol import EvalJob, Job, ReproJob, Result, ServerJob
from .repros import run_repro
from .server import Server
from .throughput import Throughput
from .traces import run_drift, run_prompts
from .workplace import Collected, prepare


def _say(text: str) -> None:
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)


class Run:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.place = prepare(job)
        self.result = Result(observed={}, observations=[], phases={}, finished=False)
        self._built_before = built_modules(self.place.env)
        self._server: Server | None = None
        self._evaluations: dict[str, Evaluation] = {}
        self._throughput: Throughput | None = None
        self._running = ExitStack()

    def run(self) -> None:
        job, place = self.job, self.place
        self._save()
        if self._observe("install", "install", partial(check_install, job, place, self.result["observed"])):
            for repro in job["repros"]:
                if not repro["needs_server"]:
                    self._observe(repro["name"], "repro", partial(run_repro, repro, place, {}))
            if job["server"]:
                with self._running:
                    if self._observe("server", "server", partial(self._start_server, job["server"])):
                        self._use_server()
        self.result["finished"] = True
        self._save()

    def _start_server(self, wanted: ServerJob) -> Collected:
        self._server = Server(wanted, self.place, self.result["observed"]["packages"].get("vllm", ""))
        self._running.callback(self._server.stop)
        self._prepare_next_eval()
        if self.job["throughput"]:
            self._throughput = Throughput(self.job["throughput"], self.place)
            self._running.callback(self._throughput.stop)
        return self._server.await_start()

    def _use_server(self) -> None:
        job, place = self.job, self.place
        if job["drift"]:
            self._observe_served("drift", "drift", partial(run_drift, job["drift"], place))
        for prompts in job["prompts"]:
            self._observe_served(prompts["name"], "prompts", partial(run_prompts, prompts, place))
        for check in job["evals"]:
            self._observe_served(check["name"], "eval", partial(self._evaluate, check))
        for repro in job["repros"]:
            if repro["needs_server"]:
                self._observe_served(repro["name"], "repro", partial(self._served_repro, repro))
        if self._throughput:
            self._observe_served("throughput", "throughput", self._throughput.run)

    def _served_repro(self, repro: ReproJob, server: Server) -> Collected:
        address = {
            "PINMATRIX_SERVER_URL": server.url,
            "PINMATRIX_MODEL": server.name,
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OPENAI_API_KEY": "none",
        }
        return run_repro(repro, self.place, address)

    def _prepare_next_eval(self) -> None:
        check = next((each for each in self.job["evals"] if each["name"] not in self._evaluations), None)
        if check and self.job["eval_python"]:
            self._evaluations[check["name"]] = Evaluation(check, self.job["eval_python"], self.place)
            self._running.callback(self._evaluations[check["name"]].stop)

    def _evaluate(self, check: EvalJob, server: Server) -> Collected:
        self._prepare_next_eval()
        if check["name"] not in self._evaluations:
            raise host_fault("the job has no lm-eval environment")
        return self._evaluations[check["name"]].run(server)

    def _observe_served(self, name: str, kind: str, check: Callable[[Server], Collected]) -> None:
        """A check after the server's death is not reached. One that the server did not survive has crashed."""
        server = self._server
        if not (server and server.up):
            return

        def check_and_confirm() -> Collected:
            try:
                return check(server)
            finally:
                if server.up:
                    server.confirm_alive()

        self._observe(name, kind, check_and_confirm)

    def _observe(self, name: str, kind: str, check: Callable[[], Collected]) -> bool:
        _say(f"{name}: started")
        start = time.monotonic()
        observation: dict[str, Any] = {"name": name, "kind": kind, "state": "ok", "evidence": "ran", "cause": None}
        try:
            collected = check()
        except Exception as error:  # one broken check must not cost the others their results
            fault = error if isinstance(error, Fault) else _unexpected(error)
            observation.update(state=fault.state, cause={"kind": fault.kind, "message": fault.message})
            collected = Collected(fault.figures)
        seconds = round(time.monotonic() - start, 2)
        log = self.place.file(name, ".log")
        if kind != "repro" and self._server and not (self._server.up and log.exists()):
            log = self.place.file("server", ".log")
        observation.update(
            seconds=seconds,
            log=log.name if log.exists() else None,
            data=collected.data.name if collected.data else None,
            figures=collected.figures,
        )
        self.result["observations"].append(observation)
        self.result["phases"][kind] = round(self.result["phases"].get(kind, 0.0) + seconds, 2)
        self._save()
        _say(f"{name}: {observation['state']} after {seconds:.0f} s")
        return bool(observation["state"] == "ok")

    def _save(self) -> None:
        observed = self.result["observed"]
        observed["kernels_compiled"] = sorted({name for name, _ in built_modules(self.place.env) - self._built_before})
        loaded = self._server.modules if self._server else None
        observed["kernels_loaded"] = None if loaded is None else sorted(loaded)
        write_whole(self.place.out / "result.json", json.dumps(self.result, indent=1).encode())


def _unexpected(error: Exception) -> Fault:
    if isinstance(error, OSError):
        return find_host_fault(str(error)) or host_fault(str(error))
    _say(traceback.format_exc())
    return host_fault(f"the agent failed: {type(error).__name__}: {error}")
