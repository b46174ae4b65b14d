"""job.json and result.json. Paths in a job are absolute, as seen from inside the cell."""

from __future__ import annotations

from typing import Any, TypedDict


class ReproJob(TypedDict):
    name: str
    path: str
    pytest: bool
    node: str | None
    args: list[str]
    timeout: float
    needs_server: bool
    expect_stdout: str | None


class ServerJob(TypedDict):
    model: str  # a folder
    args: list[str]  # for "vllm serve MODEL"; the agent adds the host, the port and the served name
    timeout: float  # for start-up


class EvalJob(TypedDict):
    name: str
    task: str
    chat: bool
    limit: int | None
    fewshot: int | None
    filter: str | None
    add_bos_token: bool | None
    sampling: dict[str, Any]
    max_tokens: int | None
    repeats: int
    concurrency: int
    adapter: str | None
    data: str | None  # a folder of the task's files; None lets lm-eval fetch them


class PromptsJob(TypedDict):
    name: str
    path: str
    chat: bool
    max_tokens: int


class DriftJob(TypedDict):
    questions: int
    max_tokens: int
    data: str  # a folder with GSM8K's test.jsonl and train.jsonl


class ThroughputJob(TypedDict):
    input_len: int
    output_len: int
    prompts: int
    repeats: int


class Job(TypedDict):
    out: str  # result.json, logs and data go here
    scratch: str  # for files that are not kept
    arch: str
    packages: dict[str, str]  # the lock
    env: dict[str, str]  # for every process that the agent starts
    eval_python: str | None
    repros: list[ReproJob]
    server: ServerJob | None
    evals: list[EvalJob]
    prompts: list[PromptsJob]
    drift: DriftJob | None
    throughput: ThroughputJob | None


class Result(TypedDict):
    """Written again after every check, so that a killed job keeps what it had finished."""

    observed: dict[str, Any]  # gpu, arch, driver, python, nvcc, packages, kernels_loaded, kernels_compiled
    observations: list[dict[str, Any]]  # the fields of store.records.Observation, less spec and key
    phases: dict[str, float]
    finished: bool


class Question(TypedDict):
    """A line of an eval's NAME.jsonl.gz. The lists have one item for each repeat."""

    doc_id: int
    prompt_hash: str
    target: str
    scores: list[float | None]  # None where the request failed
    answers: list[str | None]  # as extracted; None where there was no valid answer
    texts: list[str]


class Trace(TypedDict):
    """A line of the drift check's or a prompts check's NAME.jsonl.gz. None stands for NaN."""

    doc_id: int
    prompt_hash: str
    failed: bool
    prefill: list[float | None]  # log-probability of each token of a fixed text, from its second token on
    tokens: list[str]  # generated greedily
    decode: list[float | None]  # log-probability of each generated token
    top: list[dict[str, float]]  # at each generated token, the likeliest tokens with their log-probabilities
    text: str
