"""A stand-in for the ``vllm`` command, on the standard library alone: ``serve`` and ``bench serve``.

Its routes and fields are those of vLLM 0.26. Environment variables steer it:

STAND_IN_ANSWERS    a GSM8K-style .jsonl file; it answers the questions in it, and says "42" to all else
STAND_IN_ACCURACY   the share of those that it gets right (1); a lower share loses a subset of the same questions
STAND_IN_TEXT       say this to everything
STAND_IN_DRIFT      how far log-probabilities are moved (0), or "nan"
STAND_IN_BACKEND    the attention backend in its log, whatever --attention-backend says
STAND_IN_FAULT      at start: exit, hang-at-start, impostor; once STAND_IN_AFTER (0) completions have been
                    answered: crash, engine-dead, hang, errors, some-errors
STAND_IN_LOG        a file to print before the "exit" fault, in place of a short traceback
STAND_IN_KERNELS    files to map into memory, separated by ":"
STAND_IN_DELAY      seconds that each completion takes (0)
STAND_IN_REQUESTS   a file to which every request, and the command line, is added as a JSON line
"""

from __future__ import annotations

import argparse
import itertools
import json
import mmap
import os
import random
import re
import sys
import threading
import time
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

ENGINE = "(EngineCore pid=1) {} 01-01 00:00:00 [core.py:1] {}"
WORD = re.compile(r"\s*\S+|\s+")


class Refused(Exception):
    pass


def setting(name: str, default: str = "") -> str:
    return os.environ.get(f"STAND_IN_{name}", default)


def chance(*key: object) -> float:
    return random.Random(repr(key)).random()


def record(entry: dict[str, Any]) -> None:
    if setting("REQUESTS"):
        with open(setting("REQUESTS"), "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")


def log_fatal(announcement: str, exception: str) -> None:
    for line in (announcement, "Traceback (most recent call last):", '  File "core.py", line 1, in step', exception):
        print(ENGINE.format("ERROR", line), flush=True)


def token_ids(text: str) -> list[int]:
    return [zlib.crc32(word.encode()) % 40000 for word in WORD.findall(text)]


def prompt_of(body: dict[str, Any]) -> str | list[int]:
    return "\n".join(turn["content"] for turn in body["messages"]) if "messages" in body else body["prompt"]


def logprob(token: object, position: int) -> float:
    drift = float(setting("DRIFT", "0"))
    return -0.1 - 0.5 * chance(token, position) - drift * chance(token, position, drift)


class Model:
    def __init__(self, options: argparse.Namespace) -> None:
        self.names = [*(options.served_model_name or [options.model]), *[m.split("=")[0] for m in options.lora_modules]]
        self.context = options.max_model_len
        self.completions = itertools.count()
        self.tokens = 0
        self.dead = False
        lines = Path(setting("ANSWERS")).read_text().split("\n") if setting("ANSWERS") else []
        rows = [json.loads(line) for line in lines if line]
        self.answers = {row["question"].strip(): row["answer"].rpartition("#### ")[2] for row in rows}

    def reply(self, prompt: str | list[int], body: dict[str, Any]) -> str:
        if "STAND_IN_TEXT" in os.environ:
            return setting("TEXT")
        question = str(prompt).rpartition("Question:")[2].rpartition("Answer:")[0].strip()
        draw = chance(question, body.get("seed") if body.get("temperature") else None)
        answer = self.answers.get(question, "42") if draw < float(setting("ACCURACY", "1")) else "987654"
        return f" The answer is {answer}.\n#### {answer}"

    def misbehave(self) -> None:
        number, fault = next(self.completions), setting("FAULT")
        time.sleep(float(setting("DELAY", "0")))
        if number < int(setting("AFTER", "0")):
            return
        if fault in ("crash", "engine-dead") and not self.dead:
            self.dead = True
            log_fatal("EngineCore encountered a fatal error.", "RuntimeError: CUDA error: an illegal memory access")
            threading.Timer(0.5 if fault == "engine-dead" else 0, os._exit, [0]).start()
        if fault in ("hang", "crash"):
            threading.Event().wait()
        if self.dead or fault == "errors" or (fault == "some-errors" and number % 4 == 3):
            raise Refused(500, "the stand-in was told to fail")

    def complete(self, body: dict[str, Any]) -> dict[str, Any]:
        self.misbehave()
        prompt, most = prompt_of(body), body.get("max_tokens") or 16
        ids = token_ids(prompt) if isinstance(prompt, str) else prompt
        if len(ids) + most > self.context:
            raise Refused(400, f"This model's maximum context length is {self.context} tokens.")
        words = WORD.findall(self.reply(prompt, body))
        words = (words + [f" w{n}" for n in range(most if body.get("ignore_eos") else 0)])[:most]
        self.tokens += len(words)
        text = "".join(words)
        scored = [*map(str, ids), *words] if body.get("echo") else words
        values = [logprob(token, n) for n, token in enumerate(scored)] if body.get("logprobs") else []
        tops = [{t: v, **{f"<{n}>": v - n for n in range(1, 5)}} for t, v in zip(scored, values, strict=False)]
        choice: dict[str, Any] = {"index": 0, "finish_reason": "stop", "logprobs": None}
        if "messages" in body:
            choice["message"] = {"role": "assistant", "content": text}
            steps = [[{"token": token, "logprob": value} for token, value in top.items()] for top in tops]
            choice["logprobs"] = {"content": [{**step[0], "top_logprobs": step} for step in steps]} if steps else None
        else:
            choice["text"] = text
            if body.get("logprobs"):
                blank = [None] if body.get("echo") else []
                values_and_tops = {"token_logprobs": values, "top_logprobs": tops}
                choice["logprobs"] = {name: blank + each[len(blank) :] for name, each in values_and_tops.items()}
                choice["logprobs"]["tokens"] = scored
        return {"choices": [choice], "usage": {"prompt_tokens": len(ids), "completion_tokens": len(words)}}


class Listener(ThreadingHTTPServer):
    request_queue_size = 2048
    model: Model


class Handler(BaseHTTPRequestHandler):
    server: Listener

    def log_message(self, *_: Any) -> None:
        pass

    def send(self, status: int, text: str, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        model = self.server.model
        if self.path == "/health":
            self.send(503 if model.dead else 200, "")
        elif self.path == "/metrics":
            self.send(200, f'vllm:generation_tokens_total{{engine="0"}} {model.tokens}.0\n', "text/plain")
        elif self.path == "/v1/models":
            names = ["another-model"] if setting("FAULT") == "impostor" else model.names
            self.send(200, json.dumps({"data": [{"id": name, "max_model_len": model.context} for name in names]}))
        else:
            self.send(404, '{"detail": "Not Found"}')

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        record({"route": self.path, **body})
        try:
            answer = self.answer(body)
            if body.get("stream"):
                events = [json.dumps(answer), json.dumps({"choices": [], "usage": answer["usage"]}), "[DONE]"]
                self.send(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")
            else:
                self.send(200, json.dumps(answer, allow_nan=False))
        except (Refused, ValueError) as error:
            status, message = error.args if isinstance(error, Refused) else (400, str(error))
            self.send(status, json.dumps({"error": {"message": message, "code": status}}))

    def answer(self, body: dict[str, Any]) -> dict[str, Any]:
        model = self.server.model
        if body.get("model") not in model.names:
            raise Refused(404, f"The model `{body.get('model')}` does not exist.")
        if self.path == "/tokenize":
            ids = token_ids(str(prompt_of(body)))
            return {"count": len(ids), "max_model_len": model.context, "tokens": ids}
        if self.path == ("/v1/chat/completions" if "messages" in body else "/v1/completions"):
            return model.complete(body)
        raise Refused(404, "Not Found")


def serve(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vllm serve", allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--served-model-name", nargs="+")
    parser.add_argument("--lora-modules", nargs="+", default=[])
    parser.add_argument("--attention-backend")
    parser.add_argument("--max-model-len", type=int, default=8192)
    options, _ = parser.parse_known_args(arguments)
    if backend := setting("BACKEND") or options.attention_backend:
        chosen = f"Using AttentionBackendEnum.{backend} backend."
    else:
        chosen = "Using FLASH_ATTN attention backend out of potential backends: ['FLASH_ATTN', 'TRITON_ATTN']."
    print("\x1b[0;36m" + ENGINE.format("INFO", chosen) + "\x1b[0m", flush=True)
    if setting("FAULT") == "exit":
        if setting("LOG"):
            print(Path(setting("LOG")).read_text())
        else:
            log_fatal("EngineCore failed to start.", "TypeError: plan() got an unexpected keyword argument 'cache'")
        sys.exit(1)
    if setting("FAULT") == "hang-at-start":
        threading.Event().wait()
    mapped = []
    for kernel in filter(None, setting("KERNELS").split(":")):
        with open(kernel, "rb") as file:
            mapped.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    with Listener((options.host, options.port), Handler) as listener:
        listener.model = Model(options)
        listener.serve_forever()


def bench(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vllm bench serve", allow_abbrev=False)
    for name in ("--base-url", "--model", "--tokenizer", "--dataset-name", "--result-dir", "--result-filename"):
        parser.add_argument(name, required=True)
    for name in ("--random-input-len", "--random-output-len", "--num-prompts", "--seed"):
        parser.add_argument(name, type=int, required=True)
    options, _ = parser.parse_known_args(arguments)

    def ask(number: int) -> int | None:
        prompt = random.Random(f"{options.seed}-{number}").choices(range(1000), k=options.random_input_len)
        body = {"model": options.model, "prompt": prompt, "max_tokens": options.random_output_len, "ignore_eos": True}
        try:
            with urllib.request.urlopen(f"{options.base_url}/v1/completions", json.dumps(body).encode()) as response:
                return int(json.load(response)["usage"]["completion_tokens"])
        except OSError:
            return None

    start = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        counts = [count for count in pool.map(ask, range(options.num_prompts)) if count is not None]
    result = {"completed": len(counts), "output_throughput": sum(counts) / (time.monotonic() - start)}
    Path(options.result_dir, options.result_filename).write_text(json.dumps(result))


def main() -> None:
    arguments = sys.argv[1:]
    record({"route": "command", "arguments": arguments, "pid": os.getpid(), "env": sorted(os.environ)})
    if arguments[:1] == ["serve"]:
        serve(arguments[1:])
    elif arguments[:2] == ["bench", "serve"]:
        bench(arguments[2:])
    else:
        sys.exit("usage: vllm serve | vllm bench serve")


if __name__ == "__main__":
    main()
