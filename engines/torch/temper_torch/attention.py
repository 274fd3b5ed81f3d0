"""Attention over packed sequences and over the KV cache, plugged into transformers' models."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from .packing import Packing, pad

IMPLEMENTATION = "temper"
# Padded attention scores that a bucket may hold: a share of the real ones, and what one more kernel would cost.
PADDING_SHARE, FREE_PADDING = 1.3, 2**16

# layer, query, key, value, scale, window -> output. Tensors are [batch, tokens, heads, head width].
Attend = Callable[[int, Tensor, Tensor, Tensor, float | None, int | None], Tensor]


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, attend: Attend, **options: Any
) -> tuple[Tensor, None]:
    layer = module.layer_idx
    assert isinstance(layer, int)
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    return attend(layer, query, key, value, options.get("scaling"), options.get("sliding_window")), None


AttentionInterface.register(IMPLEMENTATION, _attention)


def _buckets(packing: Packing) -> list[list[int]]:
    """Sequences of like length, longest first."""
    lengths = [len(rows) for rows in packing.rows]
    buckets: list[list[int]] = []
    area = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if packing.shared[index] == lengths[index]:
            continue
        area += lengths[index] ** 2
        if buckets and (len(buckets[-1]) + 1) * lengths[buckets[-1][0]] ** 2 <= PADDING_SHARE * area + FREE_PADDING:
            buckets[-1].append(index)
        else:
            buckets.append([index])
            area = lengths[index] ** 2
    return buckets


class PackedAttention:
    """Spreads the flat tokens into whole sequences for attention alone, which then needs no mask."""

    def __init__(self, packing: Packing, device: torch.device) -> None:
        self._buckets: list[Tensor] = []
        places = np.zeros(len(packing.tokens), np.int64)
        offset = 0
        for bucket in _buckets(packing):
            rows = pad([packing.rows[index] for index in bucket])
            for index in bucket:
                own, start = packing.rows[index], packing.shared[index]
                places[own[start:]] = offset + np.arange(start, len(own))
                offset += rows.shape[1]
            self._buckets.append(torch.from_numpy(rows).to(device))
        self._places = torch.from_numpy(places).to(device)

    def __call__(
        self, _layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        outputs = []
        for rows in self._buckets:
            spread = (each[0].index_select(0, rows.flatten()).unflatten(0, rows.shape) for each in (query, key, value))
            q, k, v = (each.transpose(1, 2) for each in spread)
            outputs.append(_causal(q, k, v, scale, window).transpose(1, 2).flatten(0, 1))
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).index_select(0, self._places)[None]


def _causal(query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None) -> Tensor:
    length, groups = query.shape[2], query.shape[1] // key.shape[1]
    mask = None
    if window is not None and window < length:
        mask = torch.ones(length, length, dtype=torch.bool, device=query.device).tril().triu(1 - window)
    # Of CUDA's fused kernels only flash attention is sure to take grouped heads, and it takes no mask and no fp32.
    if query.is_cuda and groups > 1 and (mask is not None or query.dtype == torch.float32):
        key, value, groups = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1), 1
    return scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=groups > 1
    )
