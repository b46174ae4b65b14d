"""Work out release_time.py's figures, from pinmatrix's stored results and from the files of its steps."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from pinmatrix.checks.miniature.settings import Miniature
from pinmatrix.core.records import Attempt, Observation
from pinmatrix.judging.verdicts import judge
from pinmatrix.store.folder import read_cells

TIMED_STEPS = ("cold", "warm", "script")
CONDITIONS = ("gpu", "cores", "matrix_key", "prebuilt_kernels")  # the same in every timed step
NO_VERDICT = ("error", "not-run", None)


def gpu_seconds(attempts: Sequence[Attempt]) -> float:
    """The time from when the first job took the GPU until the last gave it back, with any gaps between jobs."""
    starts, ends = [], []
    for attempt in attempts:
        if "gpu_held" in attempt.phases:
            start = datetime.fromisoformat(attempt.started).timestamp()
            starts.append(start)
            ends.append(start + attempt.phases["gpu_held"])
    if not starts:
        sys.exit("pinmatrix ran no job on the GPU; see its messages above")
    return round(max(ends) - min(starts), 1)


def inference_seconds(seen: Observation) -> float | None:
    """How long a check took once its engine, process or server was up. None if it gave no answers."""
    if seen.kind == "miniature":
        return seen.figures.get("seconds_to_answer")
    if seen.kind == "sweep":
        return seen.figures.get("seconds")
    if seen.kind == "eval" and seen.state == "ok":
        return seen.seconds
    return None


def read_run(results: Path) -> dict[str, Any]:
    """The figures of one `pinmatrix run`, which has this results folder to itself."""
    stored = read_cells([results])
    cells: dict[str, Any] = {}
    all_attempts, answered = [], []
    compiled: set[str] = set()
    for each, judged in zip(stored, judge(stored), strict=True):
        cell = each.plan.cell
        attempts = [kept.attempt for kept in each.attempts]
        all_attempts += attempts
        inference = {}
        for attempt in attempts:
            compiled.update(attempt.observed.kernels_compiled)
            for seen in attempt.observations:
                seconds = inference_seconds(seen)
                if seconds is not None:
                    inference[seen.name] = seconds
        statuses = {check.name: check.status for check in judged.checks}
        verdicts = {
            check.name: statuses[check.name] for check in cell.variant.checks if check.needs.applies_to(cell.arch)
        }
        for miniature in cell.variant.checks.of(Miniature):
            if miniature.name in inference and verdicts[miniature.name] in ("pass", "fail"):
                answered.append(miniature.model_type)
        jobs = [{"started": attempt.started, "phases": attempt.phases} for attempt in attempts]
        cells[cell.id] = {"jobs": jobs, "inference_seconds": inference, "verdicts": verdicts}
    return {
        "seconds": gpu_seconds(all_attempts),
        "miniature_runs": len(answered),
        "miniature_model_types": sorted(set(answered)),
        "kernels_compiled": sorted(compiled),
        "cells": cells,
    }


def disagreements(steps: dict[str, Any]) -> dict[str, dict[str, str | None]]:
    """The checks whose verdicts differ between the steps. Two errors are no agreement."""
    by_check: dict[str, dict[str, str | None]] = {}
    for step in TIMED_STEPS:
        for name, cell in steps[step]["cells"].items():
            for check, status in cell["verdicts"].items():
                by_check.setdefault(f"{name} {check}", dict.fromkeys(TIMED_STEPS))[step] = status
    found = {}
    for check, statuses in by_check.items():
        if len(set(statuses.values())) > 1 or statuses["cold"] in NO_VERDICT:
            found[check] = statuses
    return found


def summary(steps: dict[str, Any]) -> dict[str, Any]:
    """The floor is the warm run's inference, spread evenly over the cores, and no less than its longest check."""
    cold, warm, script = steps["cold"], steps["warm"], steps["script"]
    for step in TIMED_STEPS:
        for condition in CONDITIONS:
            if steps[step][condition] != cold[condition]:
                sys.exit(f"the steps cold and {step} differ in {condition}; repeat one of them with --step")
    inference: list[float] = []
    for cell in warm["cells"].values():
        inference += cell["inference_seconds"].values()
    differing = disagreements(steps)
    return {
        "schema": 1,
        "miniature_runs": cold["miniature_runs"],
        "pinmatrix_seconds": cold["seconds"],
        "parallel_script_seconds": script["seconds"],
        "ratio": round(script["seconds"] / cold["seconds"], 2),
        "warm_seconds": warm["seconds"],
        "inference_seconds": round(sum(inference), 1),
        "inference_floor_seconds": round(max([sum(inference) / warm["cores"], *inference]), 1),
        "verdicts_agree": not differing,
        "disagreements": differing,
        "build": steps["build"] | {"ahead_cpu_seconds": cold["ahead_cpu_seconds"]},
        "pinmatrix": cold,
        "warm": warm,
        "parallel_script": script,
    }
