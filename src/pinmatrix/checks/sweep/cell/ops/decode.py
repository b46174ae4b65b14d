"""Decode attention over a paged cache, with or without tensor cores."""

import inspect

import flashinfer
import torch

from pinmatrix.checks.sweep.cell.ops.attention import (
    ATTENTION_FIELDS,
    DTYPE,
    HEAD_FIELDS,
    HEAD_SIZE,
    Batch,
    cache_scales,
    lengths,
    workspace,
)
from pinmatrix.checks.sweep.cell.ops.common import Case, Fields, Output, launch, strided

FIELDS: Fields = {
    **ATTENTION_FIELDS,
    **HEAD_FIELDS,
    "tensor_cores": (True,),
    "q_len": (1, 1, 1, 1, 1, 2, 4),
    "batch": (1, 1, 2, 3, 5, 8, 17, 40, 133),
    "reuse": ("no", "no", "no", "replan", "replan", "graph"),
}


def outside(case: Case) -> str | None:
    if case.empty == "no_keys":
        return "a paged request has no page"
    if case.q_len > case.kv_len:
        return "a causal request has more queries than keys"
    return None


def check(case: Case) -> None:
    batch = Batch(case, *lengths(case, uniform_queries=True))
    pages = batch.pages()
    cache = pages.kv_cache(batch.k, batch.v)
    q = strided(batch.q, case.strided)
    out, lse = Output(q.shape, DTYPE), Output(q.shape[:2], torch.float32)

    wrapper_class = flashinfer.BatchDecodeWithPagedKVCacheWrapper
    options = {"use_tensor_cores": case.tensor_cores, "backend": "fa2"}  # left to choose, 0.6.0 takes fa3
    if case.reuse == "graph":
        buffers = ("paged_kv_indptr_buffer", "paged_kv_indices_buffer", "paged_kv_last_page_len_buffer")
        options |= dict(zip(buffers, pages.table(), strict=True), use_cuda_graph=True)
    plan_options = {"window_left": case.window, "q_data_type": DTYPE, "kv_data_type": batch.k.dtype}
    run_options = {"return_lse": True, **cache_scales(case)}
    if case.q_len > 1:
        # The argument moved from run() to plan(), which later took its options as keywords.
        in_plan = {"q_len_per_req", "kwargs"} & set(inspect.signature(wrapper_class.plan).parameters)
        (plan_options if in_plan else run_options)["q_len_per_req"] = case.q_len

    def plan(order: slice, scale: float) -> None:
        shape = (batch.heads, case.kv_heads, HEAD_SIZE, case.page_size)
        wrapper.plan(*pages.table(order), *shape, sm_scale=scale / case.cache_scale, **plan_options)

    with launch():
        wrapper = wrapper_class(workspace(), case.layout, **options)
        if case.reuse != "no":
            # A graph keeps the scale that it was captured with.
            plan(slice(None, None, -1), batch.scale if case.reuse == "graph" else batch.scale / 2)
            wrapper.run(q, cache, **run_options)
        if case.reuse == "graph":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                wrapper.run(q, cache, out=out.tensor, lse=lse.tensor, **run_options)
            plan(slice(None), batch.scale)
            graph.replay()
        else:
            plan(slice(None), batch.scale)
            wrapper.run(q, cache, out=out.tensor, lse=lse.tensor, **run_options)
    batch.verify(batch.masks(causal=True), out.read() * case.cache_scale, lse.read())
