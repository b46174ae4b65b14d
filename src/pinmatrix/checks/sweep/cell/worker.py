"""Run cases in a process of their own, because a bad memory access ends a process's use of the GPU."""

from __future__ import annotations

import gc
import importlib
import multiprocessing
import os
import re
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

from pinmatrix.agent.children import COMPILERS
from pinmatrix.agent.faults import find_host_fault, shorten
from pinmatrix.agent.keeper import descendants
from pinmatrix.agent.modules import compile_lock_held
from pinmatrix.checks.sweep.cell.cases import Case
from pinmatrix.checks.sweep.cell.hangs import Gpu

OPS = "pinmatrix.checks.sweep.cell.ops"
CASE_TIMEOUT = 120.0  # seconds, without the time spent compiling
KEPT_MEMORY = 2 * 2**30
SPARES = 3  # crashes come in runs, and a process takes seconds to start


@dataclass(frozen=True)
class Result:
    outcome: str  # pass, refused, wrong, crash or hang
    message: str = ""
    ratio: float = 0.0  # of a pass: its largest error over its limit


class Broken(Exception):
    """The sweep cannot go on, and no case is to blame. The message is the worker's traceback."""


def _run(module: str, case: Case) -> Result:
    common = importlib.import_module(f"{OPS}.common")
    check = importlib.import_module(f"{OPS}.{module}").check
    try:
        return Result("pass", ratio=common.run_case(check, SimpleNamespace(**case)))
    except common.Wrong as error:
        return Result("wrong", str(error))
    except common.Refused as error:
        if find_host_fault(str(error)):
            raise
        return Result("refused", shorten(re.sub(r"/\S*/", "", str(error)), 200))


def _serve(pipe: Connection) -> None:
    """Send what the GPU is, then a result for each case that arrives. Send a traceback if anything else goes wrong."""
    try:
        gc.disable()  # importing makes little garbage
        torch = importlib.import_module("torch")
        importlib.import_module("flashinfer")
        gc.freeze()
        gc.enable()
        on_gpu = importlib.import_module(f"{OPS}.common").DEVICE == "cuda"
        gpu = Gpu(multiprocessors=132, shared_memory=2**30)  # nothing can hang without one
        if on_gpu:
            device = torch.cuda.get_device_properties(0)
            gpu = Gpu(device.multi_processor_count, getattr(device, "shared_memory_per_block_optin", 48 * 1024))
        pipe.send(gpu)
        while True:
            result = _run(*pipe.recv())
            if on_gpu and torch.cuda.memory_reserved() > KEPT_MEMORY:
                torch.cuda.empty_cache()
            pipe.send(result)
    except Exception as error:
        if "CUDA error" in str(error) and not find_host_fault(str(error)):
            pipe.send(Result("crash", str(error).splitlines()[0]))
        else:
            pipe.send(traceback.format_exc())


class Worker:
    """A process that runs cases, and is replaced after a crash."""

    def __init__(self, start_method: str = "forkserver") -> None:
        # A new process need not import torch again. Importing FlashInfer starts CUDA, which survives no fork.
        self._context: Any = multiprocessing.get_context(start_method)
        multiprocessing.set_forkserver_preload(["torch"])
        self._process: Any = None
        self._spares: list[tuple[Any, Connection]] = []  # started ahead, once a case has crashed
        self.gpu = self._start()

    def _launch(self) -> tuple[Any, Connection]:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        theirs.close()
        return process, ours

    def _start(self) -> Gpu:
        self._process, self._pipe = self._spares.pop(0) if self._spares else self._launch()
        answer = self._receive()
        if not isinstance(answer, Gpu):
            raise Broken(getattr(answer, "message", answer))
        return answer

    def _receive(self) -> Any:
        deadline = time.monotonic() + CASE_TIMEOUT
        while not self._pipe.poll(min(2.0, CASE_TIMEOUT)):
            if not COMPILERS.isdisjoint(descendants(self._process.pid).values()) or compile_lock_held(os.environ):
                deadline = time.monotonic() + CASE_TIMEOUT
            if time.monotonic() > deadline:
                return Result("hang", f"no result within {CASE_TIMEOUT:.0f} s")
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(10)
            return Result("crash", f"the process ended with the status {self._process.exitcode}")

    def run(self, module: str, case: Case) -> Result:
        if self._process is None:
            self._start()
        self._pipe.send((module, case))
        answer = self._receive()
        if not isinstance(answer, Result):
            raise Broken(answer)
        if answer.outcome == "hang":
            self.stop()
        elif answer.outcome == "crash":
            self._spares += [self._launch() for _ in range(SPARES - len(self._spares))]
            _end(self._process, self._pipe)
            self._process = None
        return answer

    def stop(self) -> None:
        if self._process is not None:
            _end(self._process, self._pipe)
            self._process = None
        while self._spares:
            _end(*self._spares.pop())


def _end(process: Any, pipe: Connection) -> None:
    process.kill()
    process.join(10)
    pipe.close()
