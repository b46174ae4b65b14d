"""Stand-in repositories, patches and a server of per-commit wheels."""

import difflib
import functools
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from support.local_index import build_wheel

# Like FlashInfer's, it reads version.txt and ships a submodule's headers. Its output differs from build to build.
BACKEND = """
import pathlib, uuid, zipfile

def build_wheel(out, config_settings=None, metadata_directory=None):
    version = pathlib.Path("version.txt").read_text().strip()
    name, info = f"flashinfer_python-{version}-py3-none-any.whl", f"flashinfer_python-{version}.dist-info"
    with zipfile.ZipFile(pathlib.Path(out, name), "w", zipfile.ZIP_DEFLATED) as wheel:
        for path in pathlib.Path("flashinfer").rglob("*.py"):
            wheel.write(path)
        for path in pathlib.Path("3rdparty").rglob("*.h"):
            wheel.write(path, "flashinfer/data/" + str(path.relative_to("3rdparty")))
        metadata = f"Metadata-Version: 2.1\\nName: flashinfer-python\\nVersion: {version}\\nRequires-Dist: torch\\n"
        wheel.writestr(f"{info}/METADATA", metadata)
        about = f"Wheel-Version: 1.0\\nGenerator: {uuid.uuid4()}\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
        wheel.writestr(f"{info}/WHEEL", about)
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def buildable(version, code):
    return {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "version.txt": version, "flashinfer/__init__.py": code}


def git(folder, *args):
    settings = ("user.name=test", "user.email=test@example.com", "protocol.file.allow=always")
    command = ["git", *(word for setting in settings for word in ("-c", setting)), "-C", folder, *map(str, args)]
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(command, check=True, capture_output=True, text=True, env=env).stdout.strip()


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    write_files(folder, files)
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=change")
    return git(folder, "rev-parse", "HEAD")


def flashinfer_repository(folder, code):
    """Returns its one commit. The submodule has moved on since."""
    cutlass = folder.with_name("cutlass")
    commit(cutlass, {"tile.h": "first"})
    commit(folder, buildable("0.6.13", code))
    git(folder, "submodule", "add", cutlass, "3rdparty/cutlass")
    commit(cutlass, {"tile.h": "second"})
    return commit(folder, {})


def diff(path, old, new):
    names = ("/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}")
    return "".join(difflib.unified_diff((old or "").splitlines(True), (new or "").splitlines(True), *names))


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class CommitWheels:
    """Laid out as vLLM's: the files at /COMMIT/, and pages with relative links and no hashes."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url

    def add(self, commit, version, *, cuda=None, **content):
        (self.folder / commit).mkdir(exist_ok=True)
        names = []
        for machine in ("aarch64", "x86_64"):
            name, wheel = build_wheel("vllm", version, tag=f"cp38-abi3-manylinux_2_28_{machine}", **content)
            (self.folder / commit / name).write_bytes(wheel)
            names.append(name)
        up = "../" * (3 if cuda else 2)
        page = "".join(f'<a href="{up}{commit}/{quote(name)}">{name}</a><br/>' for name in names)
        write_files(self.folder, {f"{top}/{cuda or '.'}/vllm/index.html": page for top in (commit, "nightly")})
        return self.folder / commit / names[-1]


@contextmanager
def commit_wheels(folder, monkeypatch):
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        wheels = CommitWheels(folder, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("PINMATRIX_VLLM_WHEELS", wheels.url)
        yield wheels
        server.shutdown()
