"""Make, serve and score a cell's miniatures. The three stages overlap, each in processes of its own."""

import json
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from pinmatrix.agent.children import ONE_THREAD, Child, processes_that_fit
from pinmatrix.agent.faults import Fault, describe_exit, diagnose, failure, host_fault, last_line
from pinmatrix.agent.output import Log, write_whole
from pinmatrix.agent.protocol import Engines
from pinmatrix.checks.miniature.cell.files import ORACLE_MODULE, Run

ENGINES_MODULE = "pinmatrix.checks.miniature.cell.engines"
POLL = 0.2
LOADED = "Model loading took"  # in vLLM's log
ENGINE_VARIABLES = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    # Log-probabilities are read before the sampler, whose top-p can hang on a vocabulary this small.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_DEEP_GEMM_WARMUP": "skip",
    "HF_HUB_OFFLINE": "1",
    "TQDM_DISABLE": "1",
}


class Batch(TypedDict):
    miniatures: dict[str, dict[str, Any]]  # by the check's name: the oracle's task, less its output
    made: dict[str, str]  # the folders of those that were made ahead
    engines: Engines
    oracle_python: str


@dataclass(frozen=True)
class Outcome:
    name: str
    run: Run
    fault: Fault | None = None
    engine: dict[str, Any] = field(default_factory=dict)  # its report
    seconds: float = 0.0


def run_batch(
    batch: Batch,
    folder: Path,
    engine_env: Mapping[str, str],
    oracle_env: Mapping[str, str],
    done_with_gpu: Callable[[], None],
) -> Generator[Outcome, None, None]:
    """Yield each miniature's outcome as soon as it is known. Both Pythons start in ``folder``.

    ``done_with_gpu`` is called while only scoring is left, and so after every failed engine's outcome was taken.
    """
    with ExitStack() as children:
        stages = _Stages(batch, folder, engine_env, oracle_env, children)
        pending = dict(stages.runs)
        while pending:
            time.sleep(POLL)
            for name, run in list(pending.items()):
                outcome = stages.outcome(name, run)
                if outcome:
                    del pending[name]
                    yield outcome
            if pending and stages.answered.issuperset(pending.values()):
                stages.stop_engines()
                done_with_gpu()


class _Stages:
    def __init__(
        self,
        batch: Batch,
        folder: Path,
        engine_env: Mapping[str, str],
        oracle_env: Mapping[str, str],
        children: ExitStack,
    ) -> None:
        self._batch, self._folder, self._children = batch, folder, children
        self._at_once = processes_that_fit(batch["engines"]["at_once"])
        self._inbox = folder / "to-score"
        self.answered: set[Run] = set()  # and so given to the oracle to score
        self.runs: dict[str, Run] = {}
        tasks = []
        for index, (name, task) in enumerate(batch["miniatures"].items()):
            run = self.runs[name] = Run(folder / str(index))
            run.folder.mkdir(parents=True)
            if name in batch["made"]:
                run.model.symlink_to(batch["made"][name])
            else:
                tasks.append({**task, "output": str(run.model)})
        offline = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
        self._oracle = self._start_oracle(tasks, {**oracle_env, **ONE_THREAD, **offline})
        self._engines = self._start_engines({**ONE_THREAD, **engine_env, **batch["engines"]["env"], **ENGINE_VARIABLES})

    def _start(self, name: str, command: list[str], given: object, env: Mapping[str, str], *options: str) -> Child:
        file = self._folder / f"{name}.json"
        file.write_text(json.dumps(given))
        return self._children.enter_context(Child([*command, str(file), *options], env, self._folder, Log()))

    def _start_oracle(self, tasks: Sequence[Mapping[str, Any]], env: Mapping[str, str]) -> Child:
        self._inbox.mkdir()
        command = [self._batch["oracle_python"], "-m", ORACLE_MODULE, "make"]
        return self._start("make", command, tasks, env, f"--jobs={self._at_once}", f"--inbox={self._inbox}")

    def _start_engines(self, env: Mapping[str, str]) -> Child:
        plan = {
            **self._batch["engines"],
            "at_once": self._at_once,
            "runs": [str(run.folder) for run in self.runs.values()],
        }
        return self._start("engines", [sys.executable, "-m", ENGINES_MODULE], plan, env)

    def stop_engines(self) -> None:
        self._engines.stop()

    def outcome(self, name: str, run: Run) -> Outcome | None:
        """None while the miniature is still on its way."""
        ending: dict[str, Any] = {}
        report: dict[str, Any] = {}
        try:
            made = _await_oracle(run.description, self._oracle, "make it")
            if not made:
                return None
            if made["status"] == "unsupported":
                raise unsupported(made["reason"])
            ending = _await_file(run.ending, self._engines, "the process that starts the engines") or {}
            if not ending:
                return None
            report = self._engine_report(run, ending)
            if run not in self.answered:
                write_whole(self._inbox / f"{run.folder.name}.json", json.dumps(score_task(run, report)).encode())
                self.answered.add(run)
            if not _await_oracle(run.figures, self._oracle, "score it"):
                return None
        except Fault as fault:
            if not run.description.exists():  # or the engines would wait for it
                run.model.mkdir(exist_ok=True)
                write_whole(run.description, json.dumps({"status": "error", "reason": fault.message}).encode())
            return Outcome(name, run, fault, report, ending.get("seconds", 0.0))
        return Outcome(name, run, None, report, ending["seconds"])

    def _engine_report(self, run: Run, ending: Mapping[str, Any]) -> dict[str, Any]:
        if ending["timed_out"]:
            doing = "answered" if run.started.exists() else "started"
            raise failure("hang", f"the engine had not {doing} after {self._batch['engines']['timeout']:g} s")
        if not run.report.exists():
            log = run.log.read_text(errors="replace")
            fault = diagnose(log, ending["code"], "crash" if run.started.exists() else "start-up")
            if "Traceback" in log and LOADED not in log and not run.started.exists():
                fault.figures["loaded"] = False
            raise fault
        report: dict[str, Any] = json.loads(run.report.read_text())
        if "unsupported" in report:
            raise unsupported(report["unsupported"])
        return report


def unsupported(reason: str) -> Fault:
    return Fault("skipped", "skipped", reason)


def _await_file(path: Path, writer: Child, who: str) -> dict[str, Any] | None:
    """The file's JSON, or None while its writer may still write it."""
    ended = writer.ended()  # asked first, because it may write the file and end between the two questions
    if path.exists():
        content: dict[str, Any] = json.loads(path.read_text())
        return content
    if ended:
        writer.stop()
        raise host_fault(f"{who} ended with {describe_exit(writer.code)}: {last_line(writer.log.text())}")
    return None


def _await_oracle(path: Path, oracle: Child, job: str) -> dict[str, Any] | None:
    """The oracle's result, once there is one. An error in the oracle is no fault of the engine."""
    done = _await_file(path, oracle, "the oracle")
    if done and done["status"] == "error":
        raise host_fault(f"the oracle could not {job}: {done['reason']}")
    return done


def score_task(run: Run, report: Mapping[str, Any]) -> dict[str, Any]:
    """The yardstick has to lose the precision that the engine's settings lose."""
    quantized_on_load = json.loads(run.description.read_text())["checkpoint"] == "none"
    return {
        "model": str(run.model),
        "engine": str(run.answers),
        "output": str(run.figures),
        "capability": report["capability"],
        "dtype": report["dtype"],
        "kv_cache_dtype": report["kv_cache_dtype"],
        "quantization": report["quantization"] if quantized_on_load else None,
    }
