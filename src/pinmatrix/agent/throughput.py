"""Output tokens per second, from ``vllm bench serve`` against the job's own server."""

from __future__ import annotations

import json
import random
from pathlib import Path

from .children import Child
from .client import RequestFailed
from .faults import diagnose, failure, host_fault
from .output import Log
from .protocol import ThroughputJob
from .server import VLLM, Server, all_requests_failed
from .workplace import Collected, Workplace

WARM_UP_TOKENS = range(100, 1000)  # ids that any vocabulary has
WARM_UP_PROMPTS = 256


def run_throughput(check: ThroughputJob, place: Workplace, server: Server) -> Collected:
    if check["input_len"] + check["output_len"] > server.context:
        raise host_fault(
            f"input_len and output_len add up to more than the server's context of {server.context} tokens"
        )
    _warm_up(check, server)
    folder, log = place.folder("throughput"), Log(place.file("throughput", ".log"))
    rates = []
    for seed in range(1, check["repeats"] + 1):  # new prompts each time, or the prefix cache would hold them
        result = folder / f"repeat-{seed}.json"
        with Child(
            bench_command(check, server, seed, result), place.env | {"HF_HUB_OFFLINE": "1"}, folder, log
        ) as bench:
            server.watch(bench.ended, lambda: log.size)
        if bench.code or not result.exists():
            raise diagnose(log.text(), bench.code, "crash")
        measured = json.loads(result.read_text())
        if measured["completed"] < check["prompts"]:
            raise failure("crash", f"{check['prompts'] - measured['completed']} of {check['prompts']} requests failed")
        rates.append(round(measured["output_throughput"], 2))
    return Collected({"tokens_per_second": rates})


def _warm_up(check: ThroughputJob, server: Server) -> None:
    """The benchmark's load, sent from here: another run of the command would spend longer importing than asking."""

    def ask(seed: int) -> RequestFailed | None:
        prompt = random.Random(seed).choices(WARM_UP_TOKENS, k=check["input_len"])
        try:
            server.ask("/v1/completions", prompt=prompt, max_tokens=check["output_len"], ignore_eos=True, temperature=0)
        except RequestFailed as error:
            return error
        return None

    count = min(check["prompts"], WARM_UP_PROMPTS)
    errors = [error for error in server.map(ask, range(count), count) if error]
    if len(errors) == count:
        raise all_requests_failed(errors[0].status, str(errors[0]))


def bench_command(check: ThroughputJob, server: Server, seed: int, result: Path) -> list[str]:
    options = {
        "--base-url": server.url,
        "--model": server.name,
        "--tokenizer": server.job["model"],
        "--dataset-name": "random",
        "--random-input-len": check["input_len"],
        "--random-output-len": check["output_len"],
        "--num-prompts": check["prompts"],
        "--seed": seed,
        "--temperature": 0,
        "--result-dir": result.parent,
        "--result-filename": result.name,
    }
    switches = ["--ignore-eos", "--save-result", "--disable-tqdm"]
    if "--trust-remote-code" in server.job["args"]:
        switches.append("--trust-remote-code")
    return [str(VLLM), "bench", "serve", *[str(word) for option in options.items() for word in option], *switches]
