"""Run a list of `make` or `score` tasks.

Importing transformers takes longer than a task does, so it is imported once and each task runs in a fork.
"""

import argparse
import json
import multiprocessing
import multiprocessing.connection
import os
import traceback
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
import transformers

from pinmatrix.agent.children import AFTER_SERVERS, yield_cores
from pinmatrix.checks.miniature.cell.oracle.errors import UnsupportedError
from pinmatrix.checks.miniature.cell.oracle.make import make
from pinmatrix.checks.miniature.cell.oracle.score import score

ACTIONS = {"make": make, "score": score}
POLL = 0.2


def result_path(action: str, task: dict[str, Any]) -> Path:
    if action == "make":
        return Path(task["output"]) / "miniature.json"
    return Path(task["output"])


def write_result(path: Path, result: dict[str, Any]) -> None:
    """Write a result in one step, since another process may be waiting for the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(result, separators=(",", ":"), allow_nan=False) + "\n", encoding="utf-8")
    partial.replace(path)


def run_task(action: str, task: dict[str, Any]) -> None:
    """Run one task and write its result, whatever happens."""
    if action == "score":
        yield_cores()  # no GPU waits for a score
    try:
        result = {"status": "ok", "reason": "", **ACTIONS[action](task)}
    except UnsupportedError as error:
        result = {"status": "unsupported", "reason": str(error)}
    except Exception as error:
        traceback.print_exc()
        result = {"status": "error", "reason": f"{type(error).__name__}: {error}"}
    write_result(result_path(action, task), result)


def run_tasks(waiting: list[tuple[str, dict[str, Any]]], jobs: int, inbox: Path | None) -> None:
    """Run each action and task in a process of its own, `jobs` at a time. With an inbox, it never returns."""
    context = multiprocessing.get_context("fork")
    running: dict[int, tuple[BaseProcess, Path]] = {}
    while waiting or running or inbox:
        for file in sorted(inbox.glob("*.json")) if inbox else []:
            waiting.append(("score", json.loads(file.read_text(encoding="utf-8"))))
            file.unlink()
        while waiting and len(running) < jobs:
            action, task = waiting.pop(0)
            path = result_path(action, task)
            path.unlink(missing_ok=True)
            started = context.Process(target=run_task, args=(action, task))
            started.start()
            running[started.sentinel] = (started, path)
        ended = multiprocessing.connection.wait(list(running), POLL)
        for sentinel in set(running).intersection(ended):
            process, path = running.pop(sentinel)
            process.join()
            if not path.exists():
                write_result(path, {"status": "error", "reason": f"the oracle exited with {process.exitcode}"})


def main() -> None:
    parser = argparse.ArgumentParser(description="Make miniatures, or score an engine's answers.")
    parser.add_argument("action", choices=ACTIONS)
    parser.add_argument("tasks", type=Path, help="a JSON file with a list of tasks")
    parser.add_argument("--jobs", type=int, default=1, help="how many tasks run at once")
    parser.add_argument("--inbox", type=Path, help="stay, and score each task that is put in this folder as NAME.json")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # transformers imports lazily. Naming one model loads the code that all share, before the forks.
    transformers.LlamaForCausalLM  # noqa: B018
    os.nice(AFTER_SERVERS)
    tasks = json.loads(arguments.tasks.read_text(encoding="utf-8"))
    run_tasks([(arguments.action, task) for task in tasks], arguments.jobs, arguments.inbox)


if __name__ == "__main__":
    main()
