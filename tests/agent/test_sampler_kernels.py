"""What is compiled ahead is what a server asks Triton for, by the real source of vLLM's sampler and the real Triton."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from pinmatrix.packages import index
from pinmatrix.packages.archives import read_members
from pinmatrix.upstream.toolkits import SLOW_SAMPLER_KERNELS_FROM

pytestmark = [pytest.mark.network, pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")]

SOURCE = "vllm/v1/sample/ops/topk_topp_triton.py"
# Prints the name and the key of each kernel that Triton would compile: ahead, and then for a server's batch.
AHEAD_AND_SERVING = """
import sys, types, torch, triton, triton.language
from unittest.mock import Mock
from pinmatrix.agent import sampler_kernels

sys.modules["vllm.platforms"] = Mock(**{"current_platform.is_rocm.return_value": False})
sys.modules["vllm.triton_utils"] = types.SimpleNamespace(HAS_TRITON=True, tl=triton.language, triton=triton)
sys.modules["vllm.model_executor.warmup.jit_warmup_triton_helper"] = Mock()

def print_and_skip(*, key, fn, **_):
    print(fn.name, key)
    return True

triton.knobs.runtime.jit_cache_hook = print_and_skip
vocabulary = sys.argv[1]
sampler_kernels.main("sm90", vocabulary, "cache")

from vllm.v1.sample.ops import topk_topp_triton as sampler
sampler.num_sms, sampler.capacity = lambda device: 108, lambda *_: 108
torch.Tensor.is_cuda = True
sampler.apply_top_k_top_p_triton(torch.empty(48, int(vocabulary)), torch.full((48,), 50), None)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    files = index.find_release("vllm", str(SLOW_SAMPLER_KERNELS_FROM)).files
    wheel = next(file for file in files if file.filename.endswith("x86_64.whl"))
    with index.session() as session:
        ((_, content),) = read_members(session, wheel.url, SOURCE.__eq__)
    (folder / SOURCE).parent.mkdir(parents=True)
    (folder / SOURCE).write_bytes(content)
    return folder


@pytest.mark.parametrize("vocabulary", [49152, 50257])
def test_a_server_asks_for_the_kernels_that_were_compiled_ahead(site, vocabulary):
    command = [sys.executable, "-c", AHEAD_AND_SERVING, str(vocabulary)]
    keys = subprocess.check_output(command, text=True, cwd=site).splitlines()
    assert [key.split()[0] for key in keys[:2]] == ["_levels_kernel", "_filter_kernel"]
    assert keys[2:] == keys[:2]
