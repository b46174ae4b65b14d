"""Link this Python's own packages into a virtual environment: ``python adopt.py VENV LIST``.

LIST has one ``name==version`` a line. Files are linked one by one, so that bytecode is written
into the environment and the host's packages stay as they are.
"""

from __future__ import annotations

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path


def link_program(source: Path, venv: Path) -> None:
    target = venv / "bin" / source.name
    if os.path.lexists(target) or not source.is_file():
        return
    with source.open("rb") as file:
        first = file.readline(200)
        if first.startswith(b"#!") and b"python" in first:
            target.write_bytes(b"#!" + bytes(venv / "bin" / "python") + b"\n" + file.read())
            target.chmod(0o755)
        else:
            target.symlink_to(source)


def adopt(requirement: str, venv: Path, site: Path) -> None:
    name, _, wanted = requirement.partition("==")
    try:
        found = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        sys.exit(f"{sys.executable} has no {name}: make the bundle again with this host's inventory")
    if wanted not in (found.version, found.version.partition("+")[0]) or not found.files:
        sys.exit(f"{sys.executable} has {name} {found.version}, not {wanted}: make the bundle again with its inventory")
    for file in found.files:
        source = Path(os.path.normpath(str(found.locate_file(file))))
        if file.parts[0] == "..":
            if source.parent.name == "bin":
                link_program(source, venv)
        elif file.suffix != ".pyc" and not os.path.lexists(site / file):
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            (site / file).symlink_to(source)


def main(venv_dir: str, list_file: str) -> None:
    venv = Path(venv_dir)
    (site,) = venv.glob("lib/python*/site-packages")
    for requirement in Path(list_file).read_text().split():
        adopt(requirement, venv, site)
    # Some packages ship files that are not valid Python, so the exit code says nothing.
    subprocess.run([venv / "bin" / "python", "-W", "ignore", "-m", "compileall", "-qq", "-j0", site], check=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
