"""``python keeper.py FD COMMAND...``: run a command, and leave none of its processes behind.

FD is a pipe from the agent. It closes when the agent wants the command ended, and also when the agent is killed.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import select
import signal
import subprocess
import sys
import time

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
GRACE = 3.0
CANNOT_START = 127


def descendants(root: int) -> dict[int, str]:
    """The name of every process below ``root``. A zombie has none."""
    children: dict[int, dict[int, str]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{entry}/stat", errors="replace") as stat:
                name, _, rest = stat.read().partition("(")[2].rpartition(")")
            state, parent, *_ = rest.split()
            children.setdefault(int(parent), {})[int(entry)] = "" if state == "Z" else name
        except (OSError, ValueError):
            continue
    found: dict[int, str] = {}
    parents = [root]
    while parents:
        below = children.pop(parents.pop(), {})
        found.update(below)
        parents.extend(below)
    return found


def kill_descendants(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    while True:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        for pid in descendants(os.getpid()):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def main(lifeline: int, command: list[str]) -> int:
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a process that forks twice still stays below this one
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signalled: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signalled.append(number))
    try:
        child = subprocess.Popen(
            command, start_new_session=True, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        )
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_START
    while child.poll() is None and not signalled and not select.select([lifeline], [], [], 0.05)[0]:
        pass
    child.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(GRACE)
    kill_descendants(child.pid)
    return -signal.SIGKILL if child.returncode is None else child.returncode


if __name__ == "__main__":
    code = main(int(sys.argv[1]), sys.argv[2:])
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)
