"""Run a function in a forked process, so that it starts with all that its parent has imported."""

import contextlib
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from pinmatrix.agent.children import COMPILERS, LONGEST_COMPILE
from pinmatrix.agent.keeper import descendants

POLL = 0.1
LOOK_EVERY = 2.0
_claims: set[socket.socket] = set()


def claim_core() -> socket.socket | None:
    """Claim one of this process's cores, if one is free, until the socket is closed.

    A claim is an abstract socket, so the cells that share a host share its cores, and a killed one leaves none taken.
    """
    for core in sorted(os.sched_getaffinity(0)):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0pinmatrix-core-{core}")
        except OSError:
            claim.close()
        else:
            return claim
    return None


class Fork:
    """``function`` runs with its output in ``log``. Time that it spends in a compiler does not count to ``limit``."""

    def __init__(self, function: Callable[[], None], log: Path, limit: float, core: socket.socket | None) -> None:
        self.code: int | None = None  # once it has ended: the exit status, or minus the signal
        self.timed_out = False
        self._limit = limit
        self._core = core
        self._started = self._looked = time.monotonic()
        self._waited = 0.0
        if core:
            _claims.add(core)
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid = os.fork()
        if self._pid == 0:
            _run_and_exit(function, log)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def ended(self) -> bool:
        """Whether it has ended. Past its limit it is killed, and counts as ended even if the GPU's driver holds it."""
        pid, status = os.waitpid(self._pid, os.WNOHANG)
        if pid:
            self.code = os.waitstatus_to_exitcode(status)
        elif self._is_overdue():
            self.code, self.timed_out = -signal.SIGKILL, True
        else:
            return False
        with contextlib.suppress(OSError):
            os.killpg(self._pid, signal.SIGKILL)
        self.release_core()
        return True

    def release_core(self) -> None:
        if self._core:
            _claims.discard(self._core)
            self._core.close()
            self._core = None

    def _is_overdue(self) -> bool:
        elapsed = time.monotonic() - self._looked
        if elapsed >= min(LOOK_EVERY, self._limit / 4):
            self._looked += elapsed
            if COMPILERS.isdisjoint(descendants(self._pid).values()):
                self._waited += elapsed
        return self._waited > self._limit or self.seconds > self._limit + LONGEST_COMPILE


def _run_and_exit(function: Callable[[], None], log: Path) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        for claim in _claims:
            claim.close()
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o644)
        os.dup2(output, 1)
        os.dup2(output, 2)
        function()
        code = 0
    except SystemExit as end:  # how argparse refuses an argument, which it has explained
        code = end.code if isinstance(end.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)
