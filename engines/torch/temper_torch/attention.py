"""Attention over packed sequences, and the way in which any attention of ours is plugged into transformers' models."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from .packing import Packing, pad
from .runtime import Runtime

IMPLEMENTATION = "temper"
# A bucket of sequences is padded to its longest. Its attention scores may then number PADDING_SHARE times the real
# ones, plus FREE_PADDING, which costs about as much as launching a kernel for another bucket.
PADDING_SHARE, FREE_PADDING = 1.3, 2**16
FLASH_HEAD_WIDTHS = range(8, 257, 8)

# layer, query, key, value, scale, window -> output. Tensors are [batch, tokens, heads, head width].
Attend = Callable[[int, Tensor, Tensor, Tensor, float, int | None], Tensor]


# The compiler fuses a block on either side of this. It never sees a layer's number or a sequence's length, so all the
# blocks share one compilation.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, attend: Attend, **options: Any
) -> tuple[Tensor, None]:
    layer, scale = module.layer_idx, options.get("scaling") or query.shape[-1] ** -0.5
    assert isinstance(layer, int)
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    return attend(layer, query, key, value, scale, options.get("sliding_window")), None


AttentionInterface.register(IMPLEMENTATION, _attention)


def packed_attention(packing: Packing, runtime: Runtime, head_width: int) -> Attend:
    """Flash attention takes no fp32, and no GPU before Ampere, which has no bf16 either."""
    has_flash = runtime.is_gpu and runtime.dtype == torch.bfloat16 and head_width in FLASH_HEAD_WIDTHS
    return (FlashAttention if has_flash else PaddedAttention)(packing, runtime)


class FlashAttention:
    """One call over sequences of any lengths. A shared prompt has its queries once, and its keys in every sequence.

    Where a sequence has fewer queries than keys, flash attention's causal mask aligns them at the end.
    """

    def __init__(self, packing: Packing, runtime: Runtime) -> None:
        counted = [(rows, len(rows) - shared) for rows, shared in zip(packing.rows, packing.shared, strict=True)]
        keys, queries = zip(*((rows, count) for rows, count in counted if count > 0), strict=True)
        lengths = np.array([(0, *queries), (0, *map(len, keys))])
        self._edges = [runtime.upload(each.cumsum().astype(np.int32)) for each in lengths]
        self._longest = lengths.max(1).tolist()
        self._keys = runtime.upload(np.concatenate(keys)) if any(packing.shared) else None

    def __call__(
        self, _layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        k, v = (each[0] if self._keys is None else each[0].index_select(0, self._keys) for each in (key, value))
        reach = {} if window is None else {"window_size_left": window - 1, "window_size_right": 0}
        dropout, is_causal, returns_mask = 0.0, True, False
        output: Tensor = torch.ops.aten._flash_attention_forward(
            query[0], k, v, *self._edges, *self._longest, dropout, is_causal, returns_mask, scale=scale, **reach
        )[0]
        return output[None]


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


class PaddedAttention:
    """Spreads the flat tokens into whole sequences for attention alone, which then needs no mask."""

    def __init__(self, packing: Packing, runtime: Runtime) -> None:
        self._buckets: list[Tensor] = []
        places = np.zeros(len(packing.tokens), np.int64)
        offset = 0
        for bucket in _buckets(packing):
            rows = pad([packing.rows[index] for index in bucket])
            for index in bucket:
                members, start = packing.rows[index], packing.shared[index]
                places[members[start:]] = offset + np.arange(start, len(members))
                offset += rows.shape[1]
            self._buckets.append(runtime.upload(rows))
        self._places = runtime.upload(places)

    def __call__(
        self, _layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        outputs = []
        for rows in self._buckets:
            spread = (each[0].index_select(0, rows.flatten()).unflatten(0, rows.shape) for each in (query, key, value))
            q, k, v = (each.transpose(1, 2) for each in spread)
            outputs.append(_causal(q, k, v, scale, window).transpose(1, 2).flatten(0, 1))
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).index_select(0, self._places)[None]


def _causal(query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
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
