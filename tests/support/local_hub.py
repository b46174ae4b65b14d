"""A model hub on loopback, which answers the requests that huggingface_hub makes. It also serves plain files."""

from __future__ import annotations

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

MODEL = "owner/model"


class LocalHub:
    def __init__(self) -> None:
        self.commits: dict[str, dict[str, bytes]] = {}  # of MODEL; the last is its main branch
        self.plain: dict[str, bytes] = {}  # served as /plain/NAME
        self.token: str | None = None  # with one, MODEL is gated
        self.statuses: list[int] = []  # answers to the next requests for plain files or for a model's description
        self.requests: list[str] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> LocalHub:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def use(self, monkeypatch: pytest.MonkeyPatch, home: str) -> None:
        """Make this the only hub, and hide the user's token and hub cache."""
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, self.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", home)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", f"{home}/token")
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.delenv("HF_TOKEN", raising=False)

    def push(self, files: dict[str, bytes]) -> str:
        commit = f"{len(self.commits) + 1:040x}"
        self.commits[commit] = dict(files)
        return commit


class _Handler(BaseHTTPRequestHandler):
    hub: LocalHub

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        hub, path = self.hub, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        if hub.statuses and path.startswith(("/plain/", "/api/models/")):
            return self._send(hub.statuses.pop(0))
        if path.startswith("/plain/"):
            return self._send(200, hub.plain[path.removeprefix("/plain/")])
        if MODEL not in path:
            return self._send(401, headers={"X-Error-Code": "RepoNotFound"})
        action, asked, *file = (path.partition(MODEL)[2] or "/revision/main").strip("/").split("/", 2)
        commit = list(hub.commits)[-1] if asked == "main" else asked
        if commit not in hub.commits:
            return self._send(404, headers={"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            return self._send(200, json.dumps({"id": MODEL, "sha": commit}).encode())
        if action == "tree":
            return self._send(200, json.dumps([_listed(*item) for item in hub.commits[commit].items()]).encode())
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self._send(401, headers={"X-Error-Code": "GatedRepo"})
        content = hub.commits[commit][file[0]]
        return self._send(200, content, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()})

    do_HEAD = do_GET

    def _send(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def _listed(name: str, content: bytes) -> dict[str, object]:
    entry: dict[str, object] = {"type": "file", "path": name, "size": len(content), "oid": "0" * 40}
    if name.endswith((".safetensors", ".bin")):
        entry["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return entry
