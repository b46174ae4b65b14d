"""Time and memory of `plan` and `report` at 1,000 and 10,000 cells: `python benchmarks/report_speed.py`.

The results are invented. Every cell has a server and two repros, and one in ten fails. A second set adds GSM8K to
every cell, 1,319 stored answers compared with a baseline's, to show what judging per question costs.
"""

from __future__ import annotations

import gzip
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pinmatrix.matrix.model import Cell
from pinmatrix.matrix.plan import load_plan
from pinmatrix.store import folder as store
from pinmatrix.store.records import Attempt, Cause, CellPlan, Observation, Observed
from pinmatrix.upstream.releases import FLASHINFER_RELEASES, VLLM_RELEASES

PACKAGES = {f"package-{number}": "1.0.0" for number in range(190)}  # as many as a vLLM lock has
REPROS = ("decode_negative_logits", "topk_mixed_k")
CELLS_PER_VARIANT = 200


def write_matrix(path: Path, cells: int, evals: bool) -> None:
    lines = [
        'schema = 1\nname = "speed"\n[axes]\narch = ["hopper", "blackwell"]',
        f"vllm = {json.dumps(VLLM_RELEASES[-10:])}\nflashinfer = {json.dumps(FLASHINFER_RELEASES[-10:])}",
        '[defaults]\nmodel = "example/model"\nattention_backend = "FLASHINFER"',
        f"[checks]\nserve = true\nrepros = {json.dumps(REPROS)}\nevals = {json.dumps(['gsm8k'] * evals)}",
        "[variants.v0]",
        *(f'[variants.v{number}]\nbaseline = "v0"' for number in range(1, cells // CELLS_PER_VARIANT)),
    ]
    path.write_text("\n".join(lines) + "\n")


def answers(seed: int) -> bytes:
    """About 60% right, with a few that differ from one seed to the next."""
    lines = []
    for number in range(1319):
        right = (number % 5 < 3) != (number % 97 == seed)
        text = f"She has {number} apples and gives some away, so we subtract them from the total. " * 3
        row = {"doc_id": number, "prompt_hash": f"{number:064x}", "target": "1", "scores": [float(right)]}
        lines.append(json.dumps({**row, "answers": [str(int(right))], "texts": [f"{text}#### {int(right)}"]}))
    return gzip.compress("\n".join(lines).encode())


def write_cell(root: Path, cell: Cell, fails: bool, files: list[Path]) -> None:
    cause = Cause("wrong-result", "the output differs from the reference") if fails else None
    observations = (
        Observation("server", "server", "ok", log="server.log"),
        Observation(REPROS[0], "repro", "failed" if fails else "ok", cause=cause),
        Observation(REPROS[1], "repro", "ok"),
        *(Observation(check.name, "eval", "ok", data="gsm8k.jsonl.gz") for check in cell.variant.checks.evals),
    )
    specs = {observation.name: "" for observation in observations}
    plan = CellPlan(cell, "speed.toml", specs, (Observation("api", "api", "ok", "static"),), packages=PACKAGES)
    observed = Observed("docker", "A GPU", cell.arch, packages=PACKAGES, backends={"attention_backend": "FLASHINFER"})
    store.write_plan(root, plan)
    attempt = Attempt(cell.id, "2026-01-01T00:00:00Z", observed, observations)
    store.write_attempt(store.cell_folder(root, plan), attempt, files)


def write_results(folder: Path, cells: int, evals: bool) -> None:
    write_matrix(folder / "speed.toml", cells, evals)
    log, data = folder / "server.log", folder / "gsm8k.jsonl.gz"
    log.write_text("INFO the server is starting\n" * 100)
    for number, cell in enumerate(load_plan(folder / "speed.toml").cells):
        if evals and number % 7 == 0:
            data.write_bytes(answers(number % 97))
        write_cell(folder / "results", cell, number % 10 == 0, [log, data] if evals else [log])


def measure(folder: Path, command: str, expected: int) -> dict[str, float]:
    """A whole process, with Python's start. On a busy machine the CPU seconds are the figure to trust."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        argv = [sys.executable, "-m", "pinmatrix", *command.split()]
        process = subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        if process.returncode != expected or "Traceback" in errors.read():
            errors.seek(0)
            sys.exit(f"pinmatrix {command} exited {process.returncode}:\n{errors.read()}")
    return {
        "seconds": round(time.perf_counter() - start, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_mib": round(usage.ru_maxrss / 1024),
        "load": round(os.getloadavg()[0], 1),
    }


def main() -> None:
    rows = []
    for cells, evals in ((1_000, False), (10_000, False), (1_000, True)):
        with tempfile.TemporaryDirectory() as name:
            with ProcessPoolExecutor(1) as writer:  # a command's peak memory would count this process's too
                writer.submit(write_results, Path(name), cells, evals).result()
            formats = () if evals else ("md", "json", "html")
            reports = ["report results", *(f"report results --format {format}" for format in formats)]
            for command, expected in (("plan speed.toml", 0), *((report, 1) for report in reports)):
                row = {"command": command, "cells": cells, "gsm8k": evals, **measure(Path(name), command, expected)}
                print(row, file=sys.stderr)
                rows.append(row)
    host = {"python": platform.python_version(), "machine": platform.machine(), "cores": os.cpu_count()}
    Path(__file__).with_suffix(".json").write_text(json.dumps({"schema": 1, **host, "runs": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
