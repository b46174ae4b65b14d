"""A stand-in for FlashInfer in plain torch, written apart from the sweeps' references: a request at a time."""

import math
from types import SimpleNamespace

import torch
import torch.nn.functional as F


def attend(q, k, v, scale, causal, window=-1, mask=None):
    """Attention of one request, as [token, head, dimension]."""
    group = q.shape[1] // k.shape[1]
    k, v = (x.float().repeat_interleave(group, 1).transpose(0, 1) for x in (k, v))
    seen = torch.ones(len(q), k.shape[1], dtype=torch.bool) if mask is None else mask.view(len(q), k.shape[1])
    offset = k.shape[1] - len(q)
    if causal:
        seen = seen.tril(offset)
    if window >= 0:
        seen = seen.triu(offset - window)
    logits = (q.float().transpose(0, 1) @ k.mT * scale).masked_fill(~seen, -math.inf)
    return (logits.softmax(-1).nan_to_num() @ v).transpose(0, 1), logits.logsumexp(-1).T * math.log2(math.e)


def tokens_of(cache, table, request):
    indptr, indices, last = table
    pages = cache[indices[indptr[request] : indptr[request + 1]].long()].float()
    return pages.flatten(0, 1)[: max(len(pages) - 1, 0) * cache.shape[1] + last[request]]


def dequantize(k, v, k_scale, v_scale):
    return k.float() * k_scale, v.float() * v_scale


def by_slot(cache, layout):
    return (cache if layout == "NHD" else cache.transpose(2, 3)).unbind(1)


def deliver(states, q, out, lse, return_lse):
    output, sums = (torch.cat(parts) for parts in zip(*states, strict=True))
    out = output.to(q.dtype) if out is None else out.copy_(output)
    return (out, sums if lse is None else lse.copy_(sums)) if return_lse else out


class Paged:
    def __init__(self, workspace, layout="NHD", **options):
        self.layout = layout

    def plan(self, queries, indptr, indices, last, *shape, sm_scale, causal=False, window_left=-1, **options):
        self.queries, self.table = queries, (indptr, indices, last)
        self.settings, self.mask = (sm_scale, causal, window_left), options.get("custom_mask")

    def keys_and_values(self, request, cache):
        return [tokens_of(part, self.table, request) for part in by_slot(cache, self.layout)]

    def run(self, q, *kv, out=None, lse=None, return_lse=False, k_scale=1.0, v_scale=1.0):
        states, mask = [], self.mask
        for request, own in enumerate(q.split(self.queries.diff().tolist())):
            k, v = dequantize(*self.keys_and_values(request, *kv), k_scale, v_scale)
            own_mask = None
            if mask is not None:
                own_mask, mask = mask[: len(own) * len(k)], mask[len(own) * len(k) :]
            states.append(attend(own, k, v, *self.settings, own_mask))
        return deliver(states, q, out, lse, return_lse)


class Ragged(Paged):
    def plan(self, queries, indptr, *shape, **options):
        super().plan(queries, indptr, None, None, **options)

    def keys_and_values(self, request, k, v):
        start, end = self.table[0][request : request + 2]
        return [(x if self.layout == "NHD" else x.transpose(0, 1))[start:end] for x in (k, v)]


class Decode(Paged):
    def __init__(self, *arguments, backend, **options):  # left open, it is fa3 on some releases, which is not built
        super().__init__(*arguments, **options)

    def plan(self, indptr, *rest, q_len_per_req=1, **options):
        super().plan(torch.arange(len(indptr)) * q_len_per_req, indptr, *rest, causal=True, **options)


class Mla:
    def __init__(self, workspace, backend):
        pass

    def plan(self, queries, indptr, indices, lengths, heads, latent, rope, page_size, causal, scale, *dtypes):
        self.queries, self.table = queries, (indptr, indices, (lengths - 1) % page_size + 1)
        self.settings = scale, causal

    def run(self, q_nope, q_pe, ckv, kpe, out=None, lse=None, return_lse=False):
        states = []
        for request, q in enumerate(torch.cat([q_nope, q_pe], -1).split(self.queries.diff().tolist())):
            v, rope = (tokens_of(cache, self.table, request)[:, None] for cache in (ckv, kpe))
            states.append(attend(q, torch.cat([v, rope], -1), v, *self.settings))
        return deliver(states, q_nope, out, lse, return_lse)


class Cascade:
    def __init__(self, levels, workspace, layout):
        self.levels = [Paged(workspace, layout) for _ in range(levels)]

    def plan(self, *tables_and_shape, causal, sm_scale, **options):
        for index, level in enumerate(self.levels):
            tables = [table[index] for table in tables_and_shape[:4]]
            level.plan(*tables, sm_scale=sm_scale, causal=causal and level is self.levels[-1])

    def run(self, q, cache):
        shared, own = (level.run(q, cache, return_lse=True) for level in self.levels)
        return merge_state(*shared, *own)[0]


def cudnn_prefill(q, k_cache, v_cache, scale, workspace, *, out=None, **options):
    states = []
    for request, own in enumerate(q.split(options["actual_seq_lens_q"].flatten().tolist())):
        pages, length = options["block_tables"][request].long(), options["actual_seq_lens_kv"].flatten()[request]
        k, v = (cache[pages].transpose(1, 2).flatten(0, 1)[:length] for cache in (k_cache, v_cache))
        states.append(attend(own, k, v, scale, options["causal"]))
    return deliver(states, q, out, None, False), None


def trtllm_attend(q, q_lens, cache, table, kv_lens, scale, window_left, sinks, out):
    states = []
    for own, pages, length in zip(q.split(q_lens), table, kv_lens, strict=True):
        k, v = (part[pages.long()].flatten(0, 1)[:length] for part in by_slot(cache, "HND"))
        output, lse = attend(own, k, v, scale, True, window_left)
        if sinks is not None:
            output, lse = merge_state(output, lse, torch.zeros_like(output), sinks.expand_as(lse) / math.log(2))
        states.append((output, lse))
    return deliver(states, q, out, None, False)


def trtllm_decode(q, cache, workspace, table, kv_lens, longest, scale, v_scale, q_len_per_req, **options):
    return trtllm_attend(q, q_len_per_req, cache, table, kv_lens, scale, **options)


def trtllm_prefill(q, cache, workspace, table, kv_lens, max_q, max_kv, scale, v_scale, batch, starts, pages, **options):
    return trtllm_attend(q, starts.diff().tolist(), cache, table, kv_lens, scale, **options)


def merge_states(v, s):
    natural = s.double() * math.log(2)
    output = torch.einsum("tsh,tshd->thd", natural.softmax(1).nan_to_num(), v.double())
    return output.to(v.dtype), (natural.logsumexp(1) / math.log(2)).float()


def merge_state(v_a, s_a, v_b, s_b):
    return merge_states(torch.stack([v_a, v_b], 1), torch.stack([s_a, s_b], 1))


def merge_state_in_place(v, s, v_other, s_other, mask):
    v[mask], s[mask] = (part[mask] for part in merge_state(v, s, v_other, s_other))


def append_mla(first, second, requests, positions, first_cache, second_cache, indices, indptr, last):
    size = first_cache.shape[1]
    pages = indices[indptr[requests] + positions // size]
    for cache, tokens in ((first_cache, first), (second_cache, second)):
        cache.view(torch.uint8)[pages, positions % size] = tokens.view(torch.uint8)


def append(k, v, requests, positions, cache, indices, indptr, last, layout):
    append_mla(k, v, requests, positions, *by_slot(cache, layout), indices, indptr, last)


def rotate(x, turns, interleaved):
    width = 2 * turns.shape[-1]
    part = x[..., :width].float()
    pairs = part.unflatten(-1, (-1, 2)) if interleaved else part.unflatten(-1, (2, -1)).mT
    pairs = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * turns[:, None])
    return torch.cat([(pairs if interleaved else pairs.mT).flatten(-2).to(x.dtype), x[..., width:]], -1)


def rope_table(positions, q, k, head_size, table, neox):
    turns = torch.complex(*table[positions].chunk(2, -1))
    return [rotate(x.unflatten(1, (-1, head_size)), turns, not neox).flatten(1) for x in (q, k)]


def rope_table_in_place(positions, q, k, *rest):
    q[:], k[:] = rope_table(positions, q, k, *rest)


def rope(q, k, positions, width, interleaved, rope_theta, factor=1):
    frequencies = []
    for pair in range(width // 2):
        frequency = rope_theta ** (-2 * pair / width)
        share = min(max((8192 / (2 * math.pi / frequency) - 1) / (4 - 1), 0), 1)
        frequencies.append((1 - share) * frequency / factor + share * frequency)
    turns = torch.exp(1j * positions[:, None] * torch.tensor(frequencies))
    return [rotate(x, turns, interleaved) for x in (q, k)]


def rmsnorm(x, weight, eps, out):
    if out.element_size() == 1:
        limit = torch.finfo(out.dtype).max
        return out.copy_(F.rms_norm(x.float(), weight.shape, weight.float(), eps).clamp(-limit, limit))
    return out.copy_(F.rms_norm(x.float(), weight.shape, weight.float(), eps))


def add_rmsnorm(x, residual, weight, eps, out=None):
    total = x.float() + residual
    residual.copy_(total)
    rmsnorm(total, weight, eps, x if out is None else out)


def gated(function):
    return lambda x, out: out.copy_(function(x.float().chunk(2, -1)[0]) * x.chunk(2, -1)[1])


FP4 = torch.tensor([sign * value for sign in (1, -1) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])


def scale_offsets(rows, blocks):
    """Where each block's scale lies, by the formula of FlashInfer's ``get_sf_out_offset_128x4``."""
    row, block = torch.arange(rows)[:, None], torch.arange(blocks)
    tile = row // 128 * math.ceil(blocks / 4) + block // 4
    return tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + block % 4


def to_fp4(x, global_scale):
    blocks = x.float().unflatten(-1, (-1, 16))
    scales = (blocks.abs().amax(-1) * global_scale / 6).clamp(max=448).to(torch.float8_e4m3fn).float()
    scaled = (blocks * global_scale / scales[..., None]).nan_to_num(0, 0, 0).flatten(-2)
    return (scaled[..., None] - FP4).abs().argmin(-1), scales


def from_fp4(codes, scales):
    return (FP4[codes].unflatten(-1, (-1, 16)) * scales[..., None]).flatten(-2)


def silu_to_fp4(x, counts, global_scales):
    experts, rows, width = len(x), x.shape[1], x.shape[2] // 2
    packed = torch.empty(experts, rows, width // 2, dtype=torch.uint8)
    tiles = torch.empty(experts, math.ceil(rows / 128), math.ceil(width / 64), 32, 4, 4)
    for expert, count in enumerate(counts.tolist()):
        gate, up = x[expert, :count].float().split(width, -1)
        codes, scales = to_fp4((F.silu(gate) * up).to(x.dtype), global_scales[expert])
        packed[expert, :count] = codes[:, 0::2] + 16 * codes[:, 1::2]
        tiles[expert].view(-1)[scale_offsets(count, width // 16)] = scales
    return packed.permute(1, 2, 0), tiles.to(torch.float8_e4m3fn).permute(3, 4, 1, 5, 2, 0)


def fp4_product(x, packed, global_scale, swizzled, alpha):
    pairs = packed.view(torch.uint8).long()
    codes = torch.stack([pairs % 16, pairs // 16], -1).flatten(1)
    scales = swizzled.view(torch.float8_e4m3fn).float().flatten()[scale_offsets(len(codes), codes.shape[1] // 16)]
    return (from_fp4(*to_fp4(x, global_scale)) @ from_fp4(codes, scales).T * alpha).to(x.dtype)


def fp4_moe(x, chosen, weights, first, second, dtype, scales, output, ep_size=1, ep_rank=0):
    output.zero_()
    for expert in range(len(first)):
        tokens, places = (chosen == expert + ep_rank * len(first)).nonzero(as_tuple=True)
        own = [scale[expert] for scale in scales]
        up, gate = fp4_product(x[tokens], first[expert], *own[:3]).float().chunk(2, -1)
        result = fp4_product((F.silu(gate) * up).to(dtype), second[expert], *own[3:])
        output[tokens] += (result * weights[tokens, places, None]).to(dtype)


def column(value):
    return torch.as_tensor(value).reshape(-1, 1)


def keep_top_k(x, k, dropped):
    return x.masked_fill(x.argsort(-1, descending=True).argsort(-1) >= column(k), dropped)


def keep_top_p(probs, p):
    ordered, order = probs.double().sort(-1, descending=True)
    return probs.masked_fill((ordered.cumsum(-1) - ordered >= column(p)).gather(-1, order.argsort(-1)), 0)


def renormalized(probs):
    return (probs.double() / probs.double().sum(-1, keepdim=True)).to(probs.dtype)


def sample(probs, generator=None, seed=None, offset=None):
    if isinstance(seed, int):
        generator = torch.Generator().manual_seed(seed)
    points = torch.rand(len(probs), generator=generator, dtype=torch.float64)
    if isinstance(seed, torch.Tensor):
        points = seed.double() / 2**62
    sums = probs.double().cumsum(-1)
    return torch.searchsorted(sums, points[:, None] * sums[:, -1:])[:, 0].int()


def sample_top_k_top_p(probs, k, p, filter_apply_order, **seeding):
    if filter_apply_order == "joint":
        return sample(keep_top_k(keep_top_p(probs, p), k, 0), **seeding)
    return sample(keep_top_p(renormalized(keep_top_k(probs, k, 0)), p), **seeding)


def contents():
    """Return the names of a fresh ``flashinfer`` module."""
    return dict(  # noqa: C408
        __version__="99.0.0",
        BatchPrefillWithPagedKVCacheWrapper=Paged,
        BatchPrefillWithRaggedKVCacheWrapper=Ragged,
        BatchDecodeWithPagedKVCacheWrapper=Decode,
        MultiLevelCascadeAttentionWrapper=Cascade,
        mla=SimpleNamespace(BatchMLAPagedAttentionWrapper=Mla),
        prefill=SimpleNamespace(
            cudnn_batch_prefill_with_kv_cache=cudnn_prefill, trtllm_batch_context_with_kv_cache=trtllm_prefill
        ),
        decode=SimpleNamespace(
            trtllm_batch_decode_with_kv_cache=trtllm_decode, get_trtllm_gen_fmha_module=lambda: None
        ),
        fused_moe=SimpleNamespace(cutlass_fused_moe=fp4_moe),
        silu_and_mul_scaled_nvfp4_experts_quantize=silu_to_fp4,
        merge_state=merge_state,
        merge_states=merge_states,
        merge_state_in_place=merge_state_in_place,
        append_paged_kv_cache=append,
        append_paged_mla_kv_cache=append_mla,
        top_k=lambda x, k, sorted: x.topk(k, sorted=sorted),
        rope=SimpleNamespace(
            apply_rope_with_cos_sin_cache=rope_table,
            apply_rope_with_cos_sin_cache_inplace=rope_table_in_place,
            apply_rope_pos_ids=rope,
            apply_llama31_rope_pos_ids=lambda *args, **options: rope(*args, **options, factor=8),
        ),
        norm=SimpleNamespace(
            rmsnorm=rmsnorm,
            gemma_rmsnorm=lambda x, weight, eps, out: rmsnorm(x, weight.float() + 1, eps, out),
            fused_add_rmsnorm=add_rmsnorm,
            gemma_fused_add_rmsnorm=lambda x, residual, weight, eps: add_rmsnorm(x, residual, weight.float() + 1, eps),
            rmsnorm_quant=lambda out, x, weight, scale, eps: rmsnorm(x, weight.float() / scale, eps, out),
            fused_add_rmsnorm_quant=lambda out, x, r, w, scale, eps: add_rmsnorm(x, r, w.float() / scale, eps, out),
        ),
        activation=SimpleNamespace(
            silu_and_mul=gated(lambda x: x * x.sigmoid()),
            gelu_and_mul=gated(lambda x: x * (1 + (x / 2**0.5).erf()) / 2),
            gelu_tanh_and_mul=gated(lambda x: x * (1 + (0.7978845608 * (x + 0.044715 * x**3)).tanh()) / 2),
        ),
        sampling=SimpleNamespace(
            softmax=lambda x, temperature: (x * (1 / column(temperature))).softmax(-1),
            top_k_mask_logits=lambda x, k: keep_top_k(x, k, -math.inf),
            top_k_renorm_probs=lambda x, k: renormalized(keep_top_k(x, k, 0)),
            top_p_renorm_probs=lambda x, p: renormalized(keep_top_p(x, p)),
            sampling_from_probs=sample,
            sampling_from_logits=lambda x, **seeding: sample(x.softmax(-1), **seeding),
            top_k_sampling_from_probs=lambda x, k, **seeding: sample(keep_top_k(x, k, 0), **seeding),
            top_p_sampling_from_probs=lambda x, p, **seeding: sample(keep_top_p(x, p), **seeding),
            min_p_sampling_from_probs=lambda x, p, **seeding: sample(
                x * (x >= x.amax(-1, keepdim=True) * column(p)), **seeding
            ),
            top_k_top_p_sampling_from_probs=sample_top_k_top_p,
            top_k_top_p_sampling_from_logits=lambda x, *a, **k: sample_top_k_top_p(x.softmax(-1), *a, **k),
        ),
    )
