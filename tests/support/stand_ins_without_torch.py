"""Stand-in packages for whole runs of miniatures, sweeps and GSM8K, which start in a fraction of a second.

Importing torch, transformers or lm-eval takes seconds in every process. Here pinmatrix's own engine and sweep code runs
on the stand-in engine and server, and only the arithmetic is left out. The miniature ``gemma2`` and the sweep
``softmax`` are wrong, and the oracle cannot make ``t5``.
"""

from pathlib import Path

import numpy
from support.stand_in_host import FLASHINFER, publish_vllm

from pinmatrix.locking import TOOL_REQUESTS

TORCH = """
import sys
from unittest.mock import MagicMock
torch = sys.modules["torch"] = MagicMock(__path__=[], __spec__=None)
torch.cuda.is_initialized.return_value = False
"""
ENGINE = (Path(__file__).parents[1] / "checks/miniature/stand_in_engine.py").read_text()
# Each engine notes in the folder STAND_IN_LOGS its settings, and whether it finds the compile caches filled.
ENGINE_WITHOUT_MODEL = """
import json, os, pathlib

def start(parsed, usage):
    kernel = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "kernel")
    switches = {name: value for name, value in os.environ.items() if name.startswith(("VLLM_", "OMP_"))}
    note = {"caches": str(kernel.parent), "warm": kernel.exists(), "switches": [parsed.attention_backend, switches]}
    with open(os.environ["STAND_IN_LOGS"] + "/engines.jsonl", "a") as file:
        file.write(json.dumps(note) + "\\n")
    kernel.parent.mkdir(parents=True, exist_ok=True)
    kernel.touch()
    return LLMEngine(parsed, usage)

def step(self):
    if not self.waiting:
        return []
    name, _, sampling = self.waiting.pop(0)
    answer = SimpleNamespace(token_ids=[1] * sampling.max_tokens, logprobs=[])
    return [SimpleNamespace(request_id=name, finished=True, outputs=[answer], num_cached_tokens=0)]

LLMEngine.step = step
sys.modules["vllm.v1.engine.llm_engine"].LLMEngine.from_engine_args = start
"""
CASES_WITHOUT_TENSORS = """
from pinmatrix.checks.sweep.cell.ops import common

def run_case(check, case):
    if check.__module__.endswith("softmax") and case.temperature < 1e-5:
        raise common.Wrong("it is off")
    return 0.5

common.DEVICE, common.run_case = "cpu", run_case
"""
# The oracle starts by importing transformers, so this stands in for the whole of it.
ORACLE = """
import json, os, pathlib, sys, time

def make(task):
    if "STAND_IN_LOGS" in os.environ:  # a variant's variables reach only its jobs
        pathlib.Path(os.environ["STAND_IN_LOGS"], "made-in-a-job").touch()
    if task["source"] == "t5":
        return {"status": "unsupported", "reason": "it has an encoder"}
    made = {"status": "ok", "model_type": task["source"], "hybrid": task["source"] == "mamba2", "seed": task["seed"]}
    made |= {"checkpoint": "none", "vocab_size": 256, "max_model_len": 80, "edges": {}, "features": []}
    return made | {"moe": False, "mla": False, "adapter": None, "router_margin": True}

def score(task):
    assert os.path.exists(task["engine"])
    while os.path.exists(os.environ["STAND_IN_LOGS"] + "/hold-scores"):
        time.sleep(0.05)
    made = json.loads(pathlib.Path(task["model"], "miniature.json").read_text())
    errors = {"engine": [0.1 if made["model_type"] == "gemma2" else 0.01] * 12, "yardstick": [0.01] * 12}
    requests = [{"name": f"r{n}", "prompt_length": n + 1, "adapter": False, **errors} for n in range(9)]
    return {"status": "ok", "miniature": made, "requests": requests, "removals": [], "changes": []}

def run(action, task):
    output = pathlib.Path(task["output"])
    result, path = (make(task), output / "miniature.json") if action == "make" else (score(task), output)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("config.json").touch()
    path.with_name("model.safetensors").touch()
    path.with_suffix(".partial").write_text(json.dumps(result))
    path.with_suffix(".partial").replace(path)

for task in json.loads(pathlib.Path(sys.argv[2]).read_text()):
    run(sys.argv[1], task)
while sys.argv[-1].startswith("--inbox="):
    time.sleep(0.05)
    for file in pathlib.Path(sys.argv[-1].partition("=")[2]).glob("*.json"):
        run("score", json.loads(file.read_text()))
        file.unlink()
os._exit(0)
"""
LM_EVAL = """
import json, os, pathlib, sys, time, urllib.request

def ask_all(url, model, test_file):
    for number, line in enumerate(pathlib.Path(test_file).read_text().splitlines()):
        row = json.loads(line)
        body = json.dumps({"model": model, "prompt": f"Question: {row['question']} Answer:"}).encode()
        text = json.load(urllib.request.urlopen(url, body))["choices"][0]["text"]
        answer, target = text.split()[-1], row["answer"].split()[-1]
        yield {"doc_id": number, "prompt_hash": str(number), "target": target}, text, answer, float(answer == target)

def command():
    given = dict(zip(sys.argv, sys.argv[1:]))
    model = dict(pair.split("=") for pair in given["--model_args"].split(","))
    test_file = json.loads(pathlib.Path(given["--tasks"]).read_text())["dataset_kwargs"]["data_files"]["test"]
    with open(given["--output_path"] + "/samples_gsm8k.jsonl", "w") as file:
        for row, text, answer, score in ask_all(model["base_url"], model["model"], test_file):
            row |= {"filter": "flexible-extract", "resps": [text], "filtered_resps": [answer], "exact_match": score}
            print(json.dumps(row), file=file)
    print("Requesting API: 100% [00:01<00:00]")

def harness():
    from pinmatrix.agent.output import write_rows
    pathlib.Path("prepared").touch()
    while not os.path.exists("server.json"):
        time.sleep(0.05)
    check, server = (json.loads(pathlib.Path(name).read_text()) for name in ("eval.json", "server.json"))
    asked = ask_all(f"http://127.0.0.1:{server['port']}/v1/completions", server["model"], check["data"] + "/test.jsonl")
    rows = [row | {"texts": [text], "answers": [answer], "scores": [score]} for row, text, answer, score in asked]
    write_rows(pathlib.Path(sys.argv[1]), rows)
    summary = {"questions": len(rows), "repeats": 1, "failed_requests": 0, "first_error": None}
    pathlib.Path("summary.json").write_text(json.dumps(summary))
    os._exit(0)
"""
HARNESS = "import lm_eval\nlm_eval.harness()\n"  # pinmatrix's harness imports aiohttp first


def fill_index(index, folder):
    """Publish vLLM 0.26.0 and all that it and the tools need. The engine gets the real numpy, through ``folder``."""
    folder.mkdir()
    for package in Path(numpy.__file__).parents[1].glob("numpy*"):
        if package.suffix != ".dist-info":
            (folder / package.name).symlink_to(package)
    index.add("torch", "2.11.0", files={"torch.py": TORCH}, requires=["nvidia-cuda-runtime"])
    index.add("nvidia-cuda-runtime", "13.0.96")
    index.add("ninja", "1.13.0")
    flashinfer = FLASHINFER.format(version="0.6.14", bias=0, parameters="mode, cache=None") + CASES_WITHOUT_TENSORS
    index.add("flashinfer-python", "0.6.14", files={"flashinfer/__init__.py": flashinfer}, requires=["torch", "ninja"])
    engine = {"vllm/__init__.py": ENGINE + ENGINE_WITHOUT_MODEL, "numpy.pth": str(folder)}
    engine["transformers.py"] = "from unittest.mock import Mock\nAutoConfig = AutoModelForCausalLM = Mock()\n"
    publish_vllm(index, "0.26.0", engine)
    pins = dict(requirement.split("==") for requirement in TOOL_REQUESTS["oracle"].requirements)
    index.add("transformers", pins["transformers"], files={"transformers/__init__.py": ORACLE})
    index.add("safetensors", pins["safetensors"])
    files = {"lm_eval/__init__.py": LM_EVAL, "lm_eval/tasks/gsm8k/gsm8k.yaml": "", "aiohttp.py": HARNESS}
    index.add("lm-eval", "0.4.13", files=files, scripts={"lm_eval": "lm_eval:command"})
