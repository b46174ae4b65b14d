"""What the fault tests look at: outcomes, and what a run leaves behind."""

import json
import uuid
from contextlib import suppress
from pathlib import Path

SERVING = 'vllm = ["0.26.0"]\nflashinfer = ["pinned"]\narch = ["hopper"]'
KERNEL = '# /// pinmatrix\n# kernels = [{ generator = "gen_sampling_module", args = [] }]\n# ///\n'


def outcomes(cell):
    """For each check of a reported cell, its status and the kind of its cause."""
    return {check["name"]: (check["status"], check["cause"] and check["cause"]["kind"]) for check in cell["checks"]}


def causes(cell):
    return " ".join(check["cause"]["message"] for check in cell["checks"] if check["cause"])


def checks_run(project):
    return [seen["name"] for path in project.attempts() for seen in json.loads(path.read_text())["observations"]]


def processes_with(text, part="environ"):
    """The command lines of the processes that have this text in their environment, or another part of /proc."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if text.encode() in (folder / part).read_bytes():
                found.append((folder / "cmdline").read_bytes())
    return found


def add_flashinfer(index, version, jit=None, **options):
    """A release that no cache has seen, with the source of its ``flashinfer.jit``."""
    files = {"flashinfer/__init__.py": f"# {uuid.uuid4()}\n"} | ({"flashinfer/jit.py": jit} if jit else {})
    return index.add("flashinfer-python", version, files=files, requires=["torch", "ninja"], **options)
