"""One model's state while a wave of completions is decoded."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ..adapters import Substitutes, substituted
from ..network import Network
from ..packing import Integers, pack
from .wave_cache import KvCache

# Tokens of prompt in one forward pass.
PREFILL = 4096
# Under these names transformers' models return their state, and take it back.
STATE_NAMES = ("cache", "past_key_values", "cache_params")


class Decoder(Protocol):
    def prefill(self) -> Tensor:
        """The logits of each row's first token."""

    def advance(self, tokens: Integers) -> Tensor:
        """The logits that follow one more token in each row."""

    def keep(self, rows: list[int]) -> None:
        """Drops the other rows. A row that stays either keeps its place or takes that of one that goes."""


class PackedDecoder:
    """Computes each prompt once, however many rows it has."""

    def __init__(self, network: Network, substitutes: Substitutes, prompts: list[list[int]], room: int) -> None:
        self._network, self._substitutes, self._prompts = network, substitutes, prompts
        self._positions = np.array([len(prompt) for prompt in prompts])
        like = torch.empty(0, dtype=network.runtime.dtype, device=network.runtime.device)
        self._cache = KvCache(network.cache_shape(), self._positions, room, like)

    def _logits(self, hidden: Tensor) -> Tensor:
        head: nn.Module = self._network.model.get_output_embeddings()
        logits: Tensor = head(hidden)
        return logits

    def prefill(self) -> Tensor:
        firsts, room = [], 0
        for row, prompt in enumerate(self._prompts):
            if row == 0 or prompt is not self._prompts[row - 1]:
                if len(prompt) > room:
                    firsts.append(row)
                    room = PREFILL
                room -= len(prompt)
        with substituted(self._substitutes):
            spans = zip(firsts, [*firsts[1:], len(self._prompts)], strict=True)
            return self._logits(torch.cat([self._prefill_rows(first, end) for first, end in spans]))

    def _prefill_rows(self, first: int, end: int) -> Tensor:
        prompts, longest = self._prompts[first:end], int(self._positions.max())
        packing = pack(prompts, [longest] * len(prompts))
        columns = np.zeros((len(prompts), longest), np.int64)
        for of_prompt, rows in zip(columns, packing.rows, strict=True):
            of_prompt[longest - len(rows) :] = rows
        upload = self._network.runtime.upload
        tokens, among_prompts = upload(columns), self._network.attention_over(packing)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            self._cache.write_prompts(layer, first, tokens, k, v)
            return among_prompts(layer, q, k, v, scale, window)

        return self._network.hidden(upload(packing.tokens[None]), upload(packing.positions[None]), attend)[
            tokens[:, -1]
        ]

    def advance(self, tokens: Integers) -> Tensor:
        self._cache.open_column()
        inputs = [self._network.runtime.upload(each[:, None]) for each in (tokens, self._positions)]
        self._positions = self._positions + 1
        with substituted(self._substitutes):
            return self._logits(self._network.hidden(inputs[0], inputs[1], self._cache))

    def keep(self, rows: list[int]) -> None:
        for target, source in enumerate(rows):
            if source != target:
                self._cache.move(source, target)
        self._positions = self._positions[rows]


class PlainDecoder:
    """For a model that cannot be packed, and keeps its own cache. The prompts must be of one length, and finished rows
    stay in the batch."""

    def __init__(self, network: Network, substitutes: Substitutes, prompts: list[list[int]], room: int) -> None:
        self._network, self._substitutes = network, substitutes
        self._unread = np.array(prompts)
        self._live = np.arange(len(prompts))
        self._state: dict[str, Any] = {}

    def prefill(self) -> Tensor:
        tokens = self._network.runtime.upload(self._unread)
        with substituted(self._substitutes):
            output = self._network.model(input_ids=tokens, use_cache=True, logits_to_keep=1, **self._state)
        self._state = {name: output[name] for name in STATE_NAMES if name in output}
        if self._state:
            self._unread = self._unread[:, :0]
        logits: Tensor = output.logits[self._network.runtime.upload(self._live), -1]
        return logits

    def advance(self, tokens: Integers) -> Tensor:
        column = np.zeros((len(self._unread), 1), np.int64)
        column[self._live, 0] = tokens
        self._unread = np.hstack([self._unread, column])
        return self.prefill()

    def keep(self, rows: list[int]) -> None:
        self._live = self._live[rows]
