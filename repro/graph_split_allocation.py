# /// pinmatrix
# link = "https://github.com/vllm-project/vllm/pull/36595"
# unconfirmed = true
# timeout = 300
# gpu_memory = 1
# packages = ["vllm", "torch"]
# ///
"""An allocation between two splitting ops must stay in a piece that a CUDA graph captures.

From commit e5ff14021 until ca5fb4bbd, in no release, vLLM moved it into the eager piece before it. The buffer's address
then changes on each step, while the next CUDA graph replays the old one. The script runs on the CPU.
"""

import json

import torch
from vllm.compilation.backends import split_graph

SIZE = 8


def model() -> torch.fx.GraphModule:
    """DeepSeek V3.2 in small: sin stands for its indexer, and copy_ for the attention that fills a fresh buffer."""
    graph = torch.fx.Graph()
    hidden = graph.call_function(torch.mul, (graph.placeholder("x"), 2))
    indexed = graph.call_function(torch.ops.aten.sin.default, (hidden,))
    buffer = graph.call_function(torch.empty, ((SIZE,),))
    attended = graph.call_function(torch.ops.aten.copy_.default, (buffer, indexed))
    graph.output((graph.call_function(torch.add, (attended, 1)),))
    return torch.fx.GraphModule(torch.nn.Module(), graph)


def main() -> None:
    torch.manual_seed(0)
    x = torch.randn(SIZE)
    whole, pieces = split_graph(model(), ["aten::sin", "aten::copy_"])
    eager = [piece.graph.graph for piece in pieces if piece.is_splitting_graph]
    allocations = sum(node.target is torch.empty for graph in eager for node in graph.nodes)

    print(json.dumps({"eager_pieces": len(eager), "eager_allocations": allocations}))
    assert eager, "vLLM did not split the graph, which is another fault"
    assert torch.equal(whole(x)[0], torch.sin(x * 2) + 1), "the pieces compute something else, which is another fault"
    assert allocations == 0, "the allocation is in a piece that runs outside the CUDA graphs"


if __name__ == "__main__":
    main()
