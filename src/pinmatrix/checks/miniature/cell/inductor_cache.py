"""Let engines whose models differ only in their weights compile each Inductor graph once between them.

vLLM gives every model a cache of its own. Inductor keys a graph on its code and constants, so weights cannot leak.
"""

import contextlib
import importlib
import os
from pathlib import Path
from typing import Any

MODELS_OWN = "inductor_cache"  # vLLM's name for the folder


def share_inductor_cache(shared: Path) -> None:
    """Make the model's cache a link to ``shared``, once vLLM has chosen its place.

    vLLM's own passes are not all in Inductor's key, so only engines with one config and the same settings may share.
    """
    try:
        inductor: Any = importlib.import_module("torch._inductor")
        compile_graph = inductor.standalone_compile
    except (ImportError, AttributeError):
        return

    def link_and_compile(*args: Any, **kwargs: Any) -> Any:
        own = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", ""))
        if own.name == MODELS_OWN:
            shared.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # it is a link already, or has something in it
                own.rmdir()
                own.symlink_to(shared)
        return compile_graph(*args, **kwargs)

    inductor.standalone_compile = link_and_compile
