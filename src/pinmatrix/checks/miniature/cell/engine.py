"""Serve one miniature with vLLM in this process, and write down what it answered."""

import importlib
import json
import os
import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pinmatrix.agent.modules import loaded_modules
from pinmatrix.agent.output import write_whole
from pinmatrix.checks.miniature.cell.files import Run
from pinmatrix.checks.miniature.cell.hangs import refuse_hanging_kernels
from pinmatrix.checks.miniature.cell.settings import Unsupported, fit_to_miniature, llm_arguments, parse_serve_arguments
from pinmatrix.checks.miniature.cell.start_up import cache_folder, enter_model_folder, in_turn, skip_needless_work
from pinmatrix.checks.miniature.cell.stepping import Stepper
from pinmatrix.checks.miniature.cell.workload import Request, Shape, make_workload

TRANSFORMERS_BACKEND = "vllm.model_executor.models.transformers"
COUNTERS = {
    "vllm:num_preemptions": "preemptions",
    "vllm:spec_decode_num_draft_tokens": "draft_tokens",
    "vllm:spec_decode_num_accepted_tokens": "accepted_tokens",
}
# vLLM's refusals of a model or of a setting for it. Such a pair has no answers that could be wrong.
REFUSALS = (
    "are not supported for now",
    "is not supported anymore",
    "was supported in vLLM until",
    "does not support LoRA yet",
    "is not valid for this configuration",
    "does not support the deployment configuration",
)


def serve(run: Run, arguments: Sequence[str]) -> None:
    """Write the run's answers and then its report. Any exception is the engine's failure."""
    try:
        report = _serve(run, arguments)
    except Unsupported as reason:
        report = {"unsupported": str(reason)}
    except (ValueError, NotImplementedError, AssertionError) as error:
        refusal = _refusal(error)
        if not refusal:
            raise
        report = {"unsupported": f"vLLM refuses it: {refusal}"}
    write_whole(run.report, json.dumps(report).encode())


def _refusal(error: Exception) -> str | None:
    for line in str(error).splitlines():
        if any(words in line for words in REFUSALS):
            return line.partition("Supported architectures")[0].strip()
    return None


def _serve(run: Run, arguments: Sequence[str]) -> dict[str, Any]:
    started = time.monotonic()
    miniature = json.loads(run.description.read_text())
    refuse_hanging_kernels()
    skip_needless_work()
    model = enter_model_folder(run, arguments)
    parsed = parse_serve_arguments(model, arguments)
    fit_to_miniature(parsed, miniature)
    for_script = llm_arguments(parsed)  # before vLLM fills in what was left open
    # Another cell may start the same engine. The second finds the first's graphs whole.
    with in_turn(cache_folder(run, "engine-locks"), model):
        engine = _start_engine(parsed)
    run.started.touch()
    ready = time.monotonic()
    config = engine.vllm_config
    shape = Shape(
        vocab_size=miniature["vocab_size"],
        max_model_len=config.model_config.max_model_len,
        block_size=config.cache_config.block_size,
        step_tokens=config.scheduler_config.max_num_batched_tokens,
        edges=tuple(miniature["edges"].values()),
        adapter=bool(miniature["adapter"]),
        drafts=config.speculative_config is not None,
    )
    rounds = make_workload(shape, miniature["seed"])
    stepper = Stepper(engine, lambda request: _submit(engine, request, run.model, miniature))
    stepper.run(rounds)
    requests = [request for each in rounds for request in each.requests]
    _write_answers(run.answers, requests, stepper.answers, shape.vocab_size)
    in_one_process = config.parallel_config.world_size == 1
    return {
        **_describe(engine),
        "llm_arguments": for_script,
        "cache_blocks": stepper.cache_blocks,
        "counters": {"prefix_hits": stepper.prefix_hits, **_counters(engine)},
        "kernels_loaded": sorted(loaded_modules([os.getpid()])) if in_one_process else None,
        "seconds_to_start": round(ready - started, 1),
        "seconds_to_answer": round(time.monotonic() - ready, 1),
    }


def _start_engine(parsed: Namespace) -> Any:
    """vLLM's ``LLMEngine``, configured as ``vllm serve`` would configure it."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext
    from vllm.v1.engine.llm_engine import LLMEngine

    return LLMEngine.from_engine_args(AsyncEngineArgs.from_cli_args(parsed), UsageContext.OPENAI_API_SERVER)


def _submit(engine: Any, request: Request, model: Path, miniature: Mapping[str, Any]) -> None:
    from vllm import SamplingParams
    from vllm.lora.request import LoRARequest

    sampling = SamplingParams(
        temperature=1.0,
        seed=miniature["seed"] + sum(request.prompt),
        max_tokens=request.new_tokens,
        ignore_eos=True,
        detokenize=False,
        logprobs=miniature["vocab_size"],
        allowed_token_ids=request.allowed_tokens,
    )
    adapter = None
    if request.adapter:
        adapter = LoRARequest("adapter", 1, str(model / miniature["adapter"]))
    engine.add_request(request.name, {"prompt_token_ids": request.prompt}, sampling, lora_request=adapter)


def _write_answers(path: Path, requests: Sequence[Request], answers: Mapping[str, Any], vocab_size: int) -> None:
    numpy = importlib.import_module("numpy")
    described, rows = [], []
    for request in requests:
        answer = answers[request.name]
        tokens = [int(token) for token in answer.token_ids]
        if len(tokens) != request.new_tokens or not all(0 <= token < vocab_size for token in tokens):
            raise RuntimeError(f"request {request.name} asked for {request.new_tokens} tokens and got {tokens}")
        described.append({"name": request.name, "prompt": request.prompt, "tokens": tokens, "adapter": request.adapter})
        block = numpy.full((len(tokens), vocab_size), numpy.nan, dtype=numpy.float32)
        for row, position in zip(block, answer.logprobs, strict=False):
            for token, entry in position.items():
                if 0 <= token < vocab_size:
                    row[token] = entry.logprob
        rows.append(block)
    numpy.savez(path, requests=json.dumps(described), logprobs=numpy.concatenate(rows))


def _describe(engine: Any) -> dict[str, Any]:
    """What vLLM made of the settings, and which class served."""
    from vllm.model_executor.model_loader.utils import get_model_architecture
    from vllm.platforms import current_platform

    config = engine.vllm_config
    served_by, _ = get_model_architecture(config.model_config)
    shared = any(base.__module__.startswith(TRANSFORMERS_BACKEND) for base in served_by.__mro__)
    graphs = getattr(config.compilation_config, "cudagraph_mode", None)
    return {
        "model_class": f"{served_by.__module__}.{served_by.__name__}",
        "implementation": "transformers" if shared else "vllm",
        "capability": current_platform.get_device_capability().to_int(),
        "has_attention": not config.model_config.is_attention_free,
        "dtype": str(config.model_config.dtype).removeprefix("torch."),
        "kv_cache_dtype": config.cache_config.cache_dtype,
        "quantization": config.model_config.quantization,
        "cuda_graphs": getattr(graphs, "name", None),
        "block_size": config.cache_config.block_size,
        "step_tokens": config.scheduler_config.max_num_batched_tokens,
    }


def _counters(engine: Any) -> dict[str, int]:
    counts: dict[str, int] = {}
    for metric in engine.get_metrics():
        if metric.name in COUNTERS:
            counts[COUNTERS[metric.name]] = int(metric.value)
    return counts
