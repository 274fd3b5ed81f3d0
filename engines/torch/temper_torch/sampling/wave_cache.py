"""Keys and values of a wave (answers of a fixed batch that are decoded together), written in place."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..packing import Integers


class KvCache:
    """Each row's prompt ends at the same column, so a step writes one column and attends to a slice."""

    def __init__(self, shape: tuple[int, int, int], lengths: Integers, room: int, like: Tensor) -> None:
        layers, heads, width = shape
        self._end = longest = int(lengths.max())
        self._cells = like.new_empty(layers, 2, len(lengths), heads, longest + room, width)
        self._mask: Tensor | None = None
        if lengths.min() < longest:
            # CUDA's kernel wants a mask's rows aligned, and would otherwise get a padded copy at every layer.
            columns = np.arange(-(-(longest + room) // 16) * 16)
            padding = torch.from_numpy(columns < (longest - lengths)[:, None]).to(like.device)
            self._mask = like.new_zeros(padding.shape).masked_fill_(padding, -torch.inf)[:, None, None]

    def write_prompts(self, layer: int, first: int, tokens: Tensor, key: Tensor, value: Tensor) -> None:
        """Copies the prompts' packed keys and values into the rows from `first` on. `tokens` is [rows, columns] of
        indices into the packed tokens. A padding column may hold any index, since it is masked."""
        for cells, packed in zip(self._cells[layer], (key, value), strict=True):
            cells[first : first + len(tokens), :, : self._end] = packed[0][tokens].transpose(1, 2)

    def move(self, source: int, target: int) -> None:
        self._cells[:, :, target, :, : self._end] = self._cells[:, :, source, :, : self._end]
        if self._mask is not None:
            self._mask[target] = self._mask[source]

    def open_column(self) -> None:
        self._end += 1

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        rows, _, heads, width = key.shape
        start = 0 if window is None else max(0, self._end - window)
        keys, values = self._cells[layer, :, :rows, :, start : self._end]
        keys[:, :, -1] = key[:, 0]
        values[:, :, -1] = value[:, 0]
        mask = None if self._mask is None else self._mask[:rows, :, :, start : self._end]
        if mask is not None and start > 0:
            mask = mask.clone(memory_format=torch.contiguous_format)
        # Query heads that share a key head are passed as that head's query positions, so no key is copied.
        grouped = query.reshape(rows, heads, -1, width)
        return scaled_dot_product_attention(grouped, keys, values, mask, scale=scale).reshape(query.shape)
