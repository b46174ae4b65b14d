"""A real registry on loopback, and the names that tests give to images in the Docker engine."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager

from support.agent_cell import eventually
from support.stand_in_host import missing


def docker(*args):
    return subprocess.run(["docker", *args], capture_output=True, text=True, check=True).stdout.strip()


@contextmanager
def registry(folder):
    """Gives its address. On leaving, the engine forgets every image's name in it."""
    if not shutil.which("docker-registry"):
        missing("needs Debian's docker-registry")
    folder.mkdir()
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder / "data")}}}
    (folder / "config.yml").write_text(json.dumps(config | {"http": {"addr": "127.0.0.1:0"}}))
    log = folder / "log"

    def listening():
        return re.search(r"listening on (127\.0\.0\.1:\d+)", log.read_text())

    command = ["docker-registry", "serve", folder / "config.yml"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            eventually(lambda: listening() or server.poll() is not None)
            assert listening(), log.read_text()
            yield listening()[1]
        finally:
            server.kill()
    forget(f"{listening()[1]}/")


def forget(prefix):
    """Remove the image names that start so, and the images that have no other."""
    for shape in ("{{.Repository}}:{{.Tag}}", "{{.Repository}}@{{.Digest}}"):
        listed = docker("images", "--digests", f"--format={shape}").split()
        if names := {name for name in listed if name.startswith(prefix) and "<none>" not in name}:
            docker("image", "rm", *names)
