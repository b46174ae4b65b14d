"""Engines share Inductor's cache, with the real torch on the CPU."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")]

# As vLLM does, each engine names a cache of its own and then compiles. A matrix product needs no C++ compiler.
ENGINES = """
import os, pathlib, torch, torch._inductor
from torch._dynamo.utils import counters
from torch.fx.experimental.proxy_tensor import make_fx
from pinmatrix.checks.miniature.cell.inductor_cache import share_inductor_cache

torch._inductor.config.cpp.vec_isa_ok = False
for engine, (family, alpha) in enumerate([("llama", 1.0), ("llama", 1.0), ("gemma", 1.0), ("llama", 2.0)]):
    if os.fork() == 0:
        share_inductor_cache(pathlib.Path(family).absolute())
        own = os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath(f"{engine}/inductor_cache")
        os.makedirs(own)
        weights = torch.full((2, 2), float(engine))
        graph = make_fx(lambda w: (torch.addmm(w, w, w, alpha=alpha),))(weights)
        compiled = torch._inductor.standalone_compile(graph, [weights], dynamic_shapes="from_example_inputs")
        print(counters["aot_autograd"]["autograd_cache_hit"], compiled(weights)[0][0, 0].item(), flush=True)
        os._exit(0)
    os.wait()
"""


def test_only_the_same_graph_of_the_same_family_is_found_and_it_takes_the_new_weights(tmp_path):
    said = subprocess.check_output([sys.executable, "-c", ENGINES], text=True, cwd=tmp_path)
    assert said.splitlines() == ["0 0.0", "1 3.0", "0 10.0", "0 39.0"]
