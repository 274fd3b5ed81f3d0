"""The GPU's kernels on a CPU: Triton's in its interpreter, and flash attention as its documentation defines it."""

import json
import tempfile

import torch
from torch.nn.functional import scaled_dot_product_attention

from gpu_check.kernels import kernel_gaps
from temper_torch.attention import FlashAttention, PaddedAttention
from temper_torch.packing import pack, with_filler
from temper_torch.runtime import Runtime


def flash_attention(query, key, value, query_edges, key_edges, most_queries, most_keys, _dropout, is_causal, _, **more):
    assert is_causal and (most_queries, most_keys) == (query_edges.diff().max(), key_edges.diff().max())
    queries = query.split(query_edges.diff().tolist())
    keys, values = (each.split(key_edges.diff().tolist()) for each in (key, value))
    outputs = []
    for sequence in zip(queries, keys, values, strict=True):
        q, k, v = (each.transpose(0, 1) for each in sequence)
        behind = torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - torch.arange(k.shape[1])
        mask = (behind >= 0) & (behind <= more.get("window_size_left", torch.inf))
        outputs.append(scaled_dot_product_attention(q, k, v, mask, scale=more["scale"], enable_gqa=True))
    return [torch.cat(outputs, 1).transpose(0, 1)]


def flash_gap(window):
    """Two groups, one answer that is all prompt, and the filler."""
    settings = {"device": "cpu", "devices": 1, "threads": 1, "deterministic": True, "scratch": tempfile.gettempdir()}
    runtime = Runtime(settings)
    packing = with_filler(pack([[1, 2, 3, 4, 5, 6], [1, 2, 3, 7], [1, 2, 3], [8, 9, 1], [8, 9, 2, 3]], [3, 3, 3, 2, 2]))
    inputs = [torch.randn(1, len(packing.tokens), heads, 8) for heads in (4, 2, 2)]
    found, expected = (kind(packing, runtime)(0, *inputs, 0.3, window) for kind in (FlashAttention, PaddedAttention))
    return float((found - expected).abs().max())


gaps = list(kernel_gaps(torch.device("cpu"), torch.float32))
torch.ops.aten._flash_attention_forward = flash_attention
print(json.dumps([*gaps, *((f"flash attention, window {window}", flash_gap(window), 1e-5) for window in (None, 3))]))
