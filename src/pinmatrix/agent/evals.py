"""Run one eval in the lm-eval environment. ``harness`` is the other end."""

from __future__ import annotations

import json
from pathlib import Path

from .children import Child
from .faults import describe_exit, host_fault, last_line
from .output import Log, write_whole
from .protocol import EvalJob
from .server import Server, all_requests_failed
from .tracebacks import root_cause
from .workplace import Collected, Workplace

PACKAGE = "pinmatrix_harness"
PREPARE_LIMIT = 3600.0  # it may download a data set


class Evaluation:
    """Starts at once, so that lm-eval imports and builds its prompts while the server is busy with other things."""

    def __init__(self, check: EvalJob, python: str, place: Workplace) -> None:
        self._folder = place.folder(check["name"])
        self._data = place.file(check["name"], ".jsonl.gz")
        for stale in ("prepared", "server.json", "summary.json", PACKAGE):
            (self._folder / stale).unlink(missing_ok=True)
        (self._folder / "eval.json").write_text(json.dumps(check))
        # A link, because the folder that holds this package may be the site-packages of another Python.
        (self._folder / PACKAGE).symlink_to(Path(__file__).resolve().parent)
        env = {name: value for name, value in place.env.items() if name not in ("PYTHONPATH", "PYTHONSAFEPATH")}
        env |= {"TQDM_DISABLE": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENAI_API_KEY": "none"}
        if check["data"]:
            env |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(self._folder / "hub")}
        self._log_file = place.file(check["name"], ".log")
        command = [python, "-m", f"{PACKAGE}.harness", str(self._data)]
        self._child = Child(command, env, self._folder, Log())

    def stop(self) -> None:
        self._child.stop()

    def run(self, server: Server) -> Collected:
        child = self._child
        child.log.path = self._log_file
        with child:
            if not child.wait(PREPARE_LIMIT, unless=(self._folder / "prepared").exists):
                raise host_fault(f"lm-eval had not loaded the task after {PREPARE_LIMIT:g} s", retry=True)
            address = {"port": server.port, "model": server.name, "context": server.context}
            write_whole(self._folder / "server.json", json.dumps(address).encode())
            server.watch(child.ended, lambda: child.stdout.size)
        if child.code:
            raised = root_cause(child.log.text())
            cause = raised.summary if raised else last_line(child.log.text()) or describe_exit(child.code)
            raise host_fault(f"lm-eval: {cause}", retry=child.code < 0 or "Connection" in cause or "Timeout" in cause)
        figures = json.loads((self._folder / "summary.json").read_text())
        first_error = figures.pop("first_error")
        if figures["failed_requests"] == figures["questions"] * figures["repeats"]:
            raise all_requests_failed(*first_error)
        return Collected(figures, self._data)
