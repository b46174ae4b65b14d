"""The cell's own ``vllm serve``: start it, prove that it is ours, and watch it while checks use it."""

import random
import re
import secrets
import socket
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pinmatrix.agent import frozen_imports
from pinmatrix.agent.children import Child
from pinmatrix.agent.client import HOST, RequestFailed, fetch, fetch_json
from pinmatrix.agent.faults import Fault, diagnose, failure, find_host_fault, host_fault
from pinmatrix.agent.modules import loaded_modules
from pinmatrix.agent.output import Log
from pinmatrix.agent.protocol import LONGEST_SILENCE, ServerJob
from pinmatrix.agent.tracebacks import root_cause
from pinmatrix.agent.workplace import SCRIPTS, Collected, Workplace

Item = TypeVar("Item")
Answer = TypeVar("Answer")

VLLM = SCRIPTS / "vllm"
# Below the ports that outgoing connections are given, which could take ours while vLLM is still importing.
PORTS = range(10000, 16000)
LOOKS_IN_A_SILENCE = 5  # so that a hung server keeps its GPU for little longer than the limit
TOKEN_COUNTER = re.compile(r"^vllm:(?:prompt|generation)_tokens_total\S*.* (\S+)$", re.M)


def claim_port() -> tuple[int, socket.socket]:
    """A free port, and an abstract socket that keeps other agents off it for as long as it is open."""
    for port in random.sample(PORTS, 200):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0pinmatrix-port-{port}")
            with socket.socket() as trial:
                trial.bind((HOST, port))
        except OSError:
            claim.close()
        else:
            return port, claim
    raise host_fault(f"no free port on {HOST}; check that the loopback interface is up", retry=True)


def serve_command(job: ServerJob, port: int, name: str) -> list[str]:
    ours = ["--host", HOST, "--port", str(port), "--served-model-name", name]  # last, so that they win
    return [str(VLLM), "serve", job["model"], *job["args"], *ours]


class Server:
    def __init__(self, job: ServerJob, place: Workplace) -> None:
        if not VLLM.exists():
            raise host_fault(f"there is no vllm command in {SCRIPTS}")
        self.job = job
        self.name = f"pinmatrix-{secrets.token_hex(8)}"
        self.port, self._claim = claim_port()
        self.url = f"http://{HOST}:{self.port}"
        self.context = 0  # the longest sequence that it takes, in tokens
        self.modules: set[str] | None = None  # FlashInfer's, as far as seen
        self.up = False
        self._started = time.monotonic()
        self._silence = min(job["timeout"], LONGEST_SILENCE)
        command = serve_command(job, self.port, self.name)
        env = place.env | job["env"]
        if env.get("VLLM_WORKER_MULTIPROC_METHOD") == "fork":
            command = [sys.executable, frozen_imports.__file__, *command]
        self._folder = place.folder("server")
        self._child = Child(command, env, self._folder, Log(place.file("server", ".log")))
        self._child.log.save()

    def stop(self) -> None:
        self.up = False
        self._child.stop()
        self._claim.close()

    def ask(self, route: str, **body: Any) -> Any:
        return fetch_json(self.port, route, {"model": self.name, **body})

    def await_start(self) -> Collected:
        """Return once it has answered a real request."""
        if not self._child.wait(self.job["timeout"], unless=self._listening):
            if root_cause(self._child.log.text(), only_fatal=True):
                raise self._death("start-up")
            raise failure("hang", f"the server was not up after {self.job['timeout']:g} s")
        if self._child.ended():
            raise self._death("start-up")
        self._identify()
        seconds = time.monotonic() - self._started
        self.up = True
        (self._folder / frozen_imports.UP).touch()
        (text,) = self.map(self._first_answer, ["The capital of France is"], 1)
        self.confirm_alive()
        if isinstance(text, RequestFailed):
            self.up = False
            raise find_host_fault(str(text)) or failure("start-up", f"its first request failed: {text}")
        return Collected({"seconds_to_start": round(seconds, 1), "text": text, "context": self.context})

    def _listening(self) -> bool:
        time.sleep(0.1)
        try:
            fetch(self.port, "/health", timeout=min(self._silence, 10))
        except RequestFailed as error:
            return error.status is not None
        return True

    def _identify(self) -> None:
        try:
            cards = fetch_json(self.port, "/v1/models", timeout=self._silence)["data"]
            self.context = next(int(card["max_model_len"]) for card in cards if card["id"] == self.name)
        except (RequestFailed, LookupError, TypeError, StopIteration) as error:
            if isinstance(error, RequestFailed) and error.status == 401:
                raise host_fault("the server wants a key; take --api-key out of the variant's args") from error
            if isinstance(error, RequestFailed) and error.status not in (200, 404):
                self.confirm_alive()
                raise failure("start-up", f"the server does not list its model: {error}") from error
            raise host_fault(f"another server answers on port {self.port}", retry=True) from error

    def _first_answer(self, prompt: str) -> str | RequestFailed:
        try:
            return str(self.ask("/v1/completions", prompt=prompt, max_tokens=8, temperature=0)["choices"][0]["text"])
        except RequestFailed as error:
            return error

    def _death(self, default: str) -> Fault:
        self.stop()
        return diagnose(self._child.log.text(), self._child.code, default)

    def _tokens_handled(self) -> list[str] | None:
        try:
            return TOKEN_COUNTER.findall(fetch(self.port, "/metrics", timeout=min(self._silence, 30)))
        except RequestFailed:
            return None

    def watch(self, done: Callable[[], bool], progress: Callable[[], int]) -> None:
        """Wait for a client. A server hangs when neither the client nor its own token counters move."""
        steps, tokens = progress(), self._tokens_handled()
        silent_looks = 0
        while not self._child.wait(self._silence / LOOKS_IN_A_SILENCE, unless=done):
            steps_before, tokens_before = steps, tokens
            steps, tokens = progress(), self._tokens_handled()
            silent_looks = silent_looks + 1 if steps == steps_before and tokens in (None, tokens_before) else 0
            if silent_looks == LOOKS_IN_A_SILENCE:
                if root_cause(self._child.log.text(), only_fatal=True):
                    raise self._death("crash")
                self.stop()
                raise failure("hang", f"the server answered nothing for {self._silence:g} s")
        if self._child.ended():
            raise self._death("crash")

    def map(self, ask: Callable[[Item], Answer], items: Sequence[Item], concurrency: int) -> list[Answer]:
        pool = ThreadPoolExecutor(concurrency)
        try:
            futures = [pool.submit(ask, item) for item in items]
            self.watch(lambda: all(each.done() for each in futures), lambda: sum(each.done() for each in futures))
            return [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def confirm_alive(self) -> None:
        """After a check. When its engine dies, the server answers with errors for some seconds before it exits."""
        self._child.log.save()
        if processes := self._child.processes():
            self.modules = loaded_modules(processes) | (self.modules or set())
        try:
            fetch(self.port, "/health", timeout=self._silence)
        except RequestFailed as error:
            if self._child.wait(min(self._silence, 20)) or root_cause(self._child.log.text(), only_fatal=True):
                raise self._death("crash") from error
            self.stop()
            raise failure("crash" if error.status else "hang", f"the server's health check fails: {error}") from error


def all_requests_failed(status: int | None, message: str) -> Fault:
    """A server that is alive refuses what is badly asked with a 4xx status; anything else is its own fault."""
    if status and 400 <= status < 500:
        return host_fault(f"the server refused every request, so check the settings: {message}")
    return find_host_fault(message) or failure("crash", f"every request failed: {message}")
