"""A fork that yields its cores lowers its whole session, if that is a Child's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pinmatrix.agent.children import LOW_PRIORITY, Child
from pinmatrix.agent.output import Log

YIELDING = """
import os
from pinmatrix.agent.children import yield_cores
for _ in range({forks}):
    if os.fork():
        os.wait()
        os._exit(0)
yield_cores()
print(open("/proc/self/autogroup").read().split()[-1])
"""

pytestmark = pytest.mark.skipif(
    not Path("/proc/self/autogroup").exists() or os.geteuid() != 0,  # others may write it only ten times a second
    reason="it needs root, and a kernel that groups sessions",
)


def test_the_session_of_a_child_yields(tmp_path):
    with Child([sys.executable, "-c", YIELDING.format(forks=1)], os.environ, tmp_path, Log()) as child:
        child.wait(60)
    assert child.stdout.text().strip() == str(LOW_PRIORITY)


def test_the_session_that_started_the_command_does_not():
    command = [sys.executable, "-c", YIELDING.format(forks=2)]
    assert subprocess.check_output(command, text=True, start_new_session=True).strip() == "0"
