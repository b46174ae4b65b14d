"""Child processes, each under a keeper, and the time limit that they run against."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from pinmatrix.agent import keeper
from pinmatrix.agent.faults import host_fault
from pinmatrix.agent.modules import compile_lock_held
from pinmatrix.agent.output import Log

COMPILERS = frozenset({"nvcc", "cicc", "ptxas", "cudafe++", "fatbinary", "nvlink", "cc1plus", "ninja"})
LONGEST_COMPILE = 2 * 3600.0
# For processes that run side by side. Each would keep a thread spinning on every core.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
POLL = 0.05
LOW_PRIORITY = 19  # the niceness of work that no GPU waits for
# The niceness of work that fills many cores. A server starts on one, and would otherwise hold the GPU the longest.
AFTER_SERVERS = 10
HOST_GIB_EACH = 3  # of the host's memory, for a process that uses torch and a GPU

_lifelines: set[IO[bytes]] = set()


def processes_that_fit(most: int) -> int:
    """How many processes with torch this host's cores and free memory allow at once."""
    free_gib = 0.0
    for line in Path("/proc/meminfo").read_text().splitlines():
        if line.startswith("MemAvailable:"):
            free_gib = int(line.split()[1]) / 2**20
    return max(1, min(most, len(os.sched_getaffinity(0)), int(free_gib / HOST_GIB_EACH)))


def yield_cores() -> None:
    """Let other processes go first. Call it in a fork of a Child's command.

    Linux can share the cores between sessions before it looks at a process's priority, and each Child has a session.
    """
    os.nice(LOW_PRIORITY)
    if os.getsid(0) == os.getppid():  # any other session may be the user's own
        with contextlib.suppress(OSError):  # the kernel may not group sessions
            Path("/proc/self/autogroup").write_text(str(LOW_PRIORITY))


class Child:
    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], cwd: Path, log: Log, stdout: Log | None = None
    ) -> None:
        self.env = env
        self.log = log
        self.stdout = stdout or Log()
        theirs, ours = os.pipe()
        self._lifeline = open(ours, "wb", buffering=0)  # noqa: SIM115 - stop() closes it
        _lifelines.add(self._lifeline)
        try:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, str(theirs), *command],
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                pass_fds=[theirs],
                start_new_session=True,
            )
        finally:
            os.close(theirs)
        streams = ((self._keeper.stdout, log, self.stdout), (self._keeper.stderr, log))
        self._readers = [threading.Thread(target=_copy, args=stream, daemon=True) for stream in streams]
        for reader in self._readers:
            reader.start()

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def ended(self) -> bool:
        return self._keeper.poll() is not None

    @property
    def code(self) -> int:
        """Once it has ended: the exit status, or minus the signal."""
        return self._keeper.returncode

    def processes(self) -> dict[int, str]:
        return {} if self.ended() else keeper.descendants(self._keeper.pid)

    def compiling(self) -> bool:
        return not COMPILERS.isdisjoint(self.processes().values()) or compile_lock_held(self.env)

    def wait(self, limit: float, unless: Callable[[], bool] = lambda: False) -> bool:
        """Wait for its end. False if ``limit`` seconds pass first; time spent on a compile does not count."""
        waited = compiled = 0.0
        looked = time.monotonic()
        while not (self.ended() or unless()):
            if waited > limit:
                return False
            if compiled > LONGEST_COMPILE:
                raise host_fault(f"still compiling after {compiled:.0f} s; build the kernels first, or raise MAX_JOBS")
            time.sleep(POLL)
            elapsed = time.monotonic() - looked
            if elapsed >= min(2.0, limit / 4):
                looked += elapsed
                self.log.save()
                if self.compiling():
                    compiled += elapsed
                else:
                    waited += elapsed
        return True

    def stop(self) -> None:
        self._lifeline.close()
        _lifelines.discard(self._lifeline)
        # A process that is stuck in the GPU's driver cannot be killed. Its keeper goes on trying.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(60)
        for reader in self._readers:
            reader.join(5)
        self.log.save()


def _copy(stream: IO[bytes], *logs: Log) -> None:
    """Pass on whole lines where possible, so that standard output and standard error do not mix within one."""
    rest = b""
    with stream:
        while True:
            chunk = stream.read(1 << 16)
            rest += chunk
            end = rest.rfind(b"\n") + 1 if chunk and len(rest) < 1 << 16 else len(rest)
            for log in logs:
                log.add(rest[:end])
            rest = rest[end:]
            if not chunk:
                return


def end_everything(number: int, _frame: object) -> None:
    """The signal handler. It never returns, so no check can take its child's death for a result."""
    for lifeline in list(_lifelines):
        lifeline.close()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(128 + number)


def end_with_parent() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, end_everything)

    def watch_pipe() -> None:
        with contextlib.suppress(OSError):
            while os.read(0, 4096):
                pass
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop("PINMATRIX_PARENT_PIPE", None) == "1":
        threading.Thread(target=watch_pipe, daemon=True).start()
