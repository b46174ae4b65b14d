"""Write one miniature as a model folder, outside any matrix."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from pinmatrix.building.bases import Base
from pinmatrix.building.recipe import Recipe
from pinmatrix.checks.miniature.cell.files import DESCRIPTION, ORACLE_MODULE
from pinmatrix.checks.miniature.settings import Miniature, config_path, model_type_in
from pinmatrix.core import paths
from pinmatrix.core.cells import Environment, Plan
from pinmatrix.core.errors import HostError, InputError
from pinmatrix.core.files import key_of, replacing
from pinmatrix.core.local_paths import is_local
from pinmatrix.core.pins import ORACLE
from pinmatrix.core.progress import step
from pinmatrix.jobs.folders import job_folder
from pinmatrix.locking import TOOL_REQUESTS, lock_tool
from pinmatrix.packages.locks.hub import fetch_config
from pinmatrix.runtimes.base import Command
from pinmatrix.runtimes.processes import must
from pinmatrix.runtimes.venv import INHERITED, ensure_venv


def write_miniature(miniature: Miniature, output: Path) -> dict[str, Any]:
    """Have the oracle make the model in ``output``, whole or not at all, and return its description."""
    if os.path.lexists(output) and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} is not an empty folder; name a new one with --output")
    with job_folder() as folder, replacing(output.resolve()) as partial:
        task = miniature.oracle_task(_source(miniature, folder))
        (folder / "tasks.json").write_text(json.dumps([{**task, "output": str(partial)}]))
        argv = [_oracle_python(), "-m", ORACLE_MODULE, "make", "tasks.json"]
        env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        env |= {"HOME": str(folder / "scratch"), "USER": "pinmatrix", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
        with step(f"making a miniature of {miniature.source}"):
            must(Command(argv, env, folder), "the oracle")
        description: dict[str, Any] = json.loads((partial / DESCRIPTION).read_text())
        if description["status"] == "unsupported":
            raise InputError(f"no miniature can be made of {miniature.source}: {description['reason']}")
        if description["status"] != "ok":
            raise HostError(f"the oracle could not make the miniature: {description['reason']}")
    return description


def _source(miniature: Miniature, folder: Path) -> str:
    """A model type, or the path of a config. A bad config is refused before the oracle is installed."""
    if miniature.on_hub:
        config = folder / "config.json"
        config.write_bytes(fetch_config(miniature.source, miniature.revision))
    elif is_local(miniature.source):
        config = Path(config_path(miniature.source)).expanduser().absolute()
    else:
        return miniature.source
    try:
        model_type_in(config.read_bytes(), miniature.source)
    except OSError as error:
        raise InputError(f'cannot read "{config_path(miniature.source)}": {error.strerror}') from None
    return str(config)


def _oracle_python() -> str:
    """Install the oracle. Its lock is kept in the cache."""
    environment = Environment(python="{}.{}".format(*sys.version_info))  # the one Python that is sure to be here
    name = key_of(TOOL_REQUESTS[ORACLE].requirements, environment.python)
    plan = Plan(name, paths.cache("oracle", "none.toml"), environment, cells=())
    lock = lock_tool(plan, ORACLE)
    recipe = Recipe(lock, {ORACLE: lock}, arch="", toolkit="", base=Base("", plan.locks))
    return str(ensure_venv(recipe, ORACLE, checked=set()) / "bin" / "python")
