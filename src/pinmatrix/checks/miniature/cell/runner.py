"""The agent's side of the miniatures: run them all together, and hand each over as it finishes."""

import json
import shutil
from collections.abc import Sequence
from typing import Any, TypedDict

from pinmatrix.agent.faults import host_fault
from pinmatrix.agent.output import Log, write_rows
from pinmatrix.agent.protocol import Engines
from pinmatrix.agent.runner import Runner
from pinmatrix.agent.workplace import Collected, Workplace
from pinmatrix.checks.miniature.cell.batch import Batch, Outcome, run_batch


class MiniatureJob(TypedDict):
    name: str
    task: dict[str, Any]  # for the oracle
    made: str | None  # the model's folder, if it was made ahead
    engines: Engines  # the same in all of a job's miniatures


class MiniatureRunner(Runner):
    own_log = True

    def __init__(self, checks: list[MiniatureJob], place: Workplace) -> None:
        super().__init__(checks, place)
        if "oracle" not in place.tools:
            raise host_fault("the job has no environment for the oracle")
        folder = place.folder("miniatures")
        batch = Batch(
            miniatures={check["name"]: check["task"] for check in checks},
            made={check["name"]: check["made"] for check in checks if check["made"]},
            engines=checks[0]["engines"],
            oracle_python=place.tools["oracle"],
        )
        self._outcomes = run_batch(batch, folder, place.env, place.tool_environment(folder), place.done_with_gpu)
        self._finished: dict[str, Outcome] = {}
        self._fault: Exception | None = None

    def choose_next(self, names: Sequence[str]) -> str:
        if not self._finished:
            self._await_one()
        return next(iter(self._finished))

    def _await_one(self) -> None:
        if self._fault:
            raise self._fault
        try:
            outcome = next(self._outcomes)
        except Exception as error:  # such as a full disk; it is the result of every miniature that is left
            self._fault = error
            raise
        self._finished[outcome.name] = outcome

    def run(self, check: MiniatureJob) -> Collected:
        name = check["name"]
        while name not in self._finished:
            self._await_one()
        outcome = self._finished.pop(name)
        if outcome.run.log.exists():
            log = Log(self.place.file(name, ".log"))
            log.add(outcome.run.log.read_bytes())
            log.save()
        try:
            if outcome.fault:
                raise outcome.fault
            report = {**outcome.engine, "engine_seconds": outcome.seconds}
            figures = json.loads(outcome.run.figures.read_text())
            figures["llm_arguments"] = report.pop("llm_arguments")
            data = self.place.file(name, ".jsonl.gz")
            write_rows(data, [figures])
            return Collected(report, data)
        finally:
            if not check["made"]:
                for weights in outcome.run.model.glob("*.safetensors"):
                    weights.unlink()
                shutil.rmtree(outcome.run.model / "adapter", ignore_errors=True)

    def stop(self) -> None:
        self._outcomes.close()
