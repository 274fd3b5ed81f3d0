"""Samples completions in waves that fit the KV cache's budget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypedDict

import numpy as np
import torch

from .decoders import Decoder, PackedDecoder, PlainDecoder, cache_shape, decoding_layers
from .draw import Draws, draw
from .model import Model
from .uniforms import uniforms_at

# Decode steps that repay copying the weights.
WORTH_COPYING = 8


class Prompt(TypedDict):
    prefix: list[int]
    limit: int
    temperature: float | list[float]
    topK: int
    topP: float
    stopTokens: list[int]


@dataclass
class Use:
    model: Model
    adapter: bool
    weight: float


@dataclass
class Row:
    prompt: Prompt
    seed: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)

    def has_stopped(self) -> bool:
        return bool(self.tokens) and self.tokens[-1] in self.prompt["stopTokens"]

    def is_live(self) -> bool:
        return len(self.tokens) < self.prompt["limit"] and not self.has_stopped()

    def temperature(self) -> float:
        given = self.prompt["temperature"]
        return given[len(self.tokens)] if isinstance(given, list) else given

    def completion(self) -> dict[str, Any]:
        stop = "stop" if self.has_stopped() else "length"
        return {"tokens": self.tokens, "logprobs": self.logprobs, "entropies": self.entropies, "stop": stop}


def _token_bytes(model: Model) -> int:
    """For a family that keeps its own cache, as much as full attention in every block would take."""
    network = model.network
    size = math.prod(cache_shape(network)) if network.is_packed else len(network.blocks) * network.width
    return 2 * size * network.runtime.dtype.itemsize


def _waves(rows: list[Row], uses: list[Use], cache_bytes: int) -> list[list[Row]]:
    """A wave has at least one row, whatever the budget."""
    cells = cache_bytes // max(1, sum(_token_bytes(use.model) for use in uses))
    may_differ = all(use.model.network.is_packed for use in uses)
    waves: list[list[Row]] = []
    longest = most = 0
    for row in rows if may_differ else sorted(rows, key=lambda row: len(row.prompt["prefix"])):
        length, limit = len(row.prompt["prefix"]), row.prompt["limit"]
        fits = bool(waves) and (len(waves[-1]) + 1) * (max(longest, length) + max(most, limit)) <= cells
        if not fits or (length != longest and not may_differ):
            waves.append([])
            longest = most = 0
        waves[-1].append(row)
        longest, most = max(longest, length), max(most, limit)
    return waves


def _extend(live: list[Row], logits: torch.Tensor) -> None:
    draws = Draws(
        np.array([row.temperature() for row in live], np.float64),
        [row.prompt["topK"] for row in live],
        [row.prompt["topP"] for row in live],
        uniforms_at([row.seed for row in live], len(live[0].tokens)),
    )
    for row, token, logprob, entropy in zip(live, *(each.tolist() for each in draw(logits, draws)), strict=True):
        row.tokens.append(token)
        row.logprobs.append(logprob)
        row.entropies.append(entropy)


def _staying(live: list[Row]) -> list[int]:
    """The last live rows take the places of the finished, so that few are moved."""
    staying = [index for index, row in enumerate(live) if row.is_live()]
    count = len(staying)
    return [index if live[index].is_live() else staying.pop() for index in range(count)]


def _decode(live: list[Row], decoders: list[Decoder], uses: list[Use]) -> Iterator[None]:
    # Models with one tokenizer may pad their vocabularies differently.
    vocabulary = min(use.model.network.vocabulary for use in uses)
    logits = [decoder.prefill() for decoder in decoders]
    while True:
        terms = ((own[:, :vocabulary].float(), use.weight) for own, use in zip(logits, uses, strict=True))
        _extend(live, reduce(torch.add, (term if weight == 1 else term * weight for term, weight in terms)))
        staying = _staying(live)
        if not staying:
            return
        if len(staying) < len(live):
            live = [live[index] for index in staying]
            for decoder in decoders:
                decoder.keep(staying)
        yield
        tokens = np.array([row.tokens[-1] for row in live])
        logits = [decoder.advance(tokens) for decoder in decoders]


def sample(rows: list[Row], uses: list[Use], cache_bytes: int) -> Iterator[None]:
    """Fills the rows in, and yields between decode steps. It must be advanced with gradients off."""
    waves = _waves([row for row in rows if row.is_live()], uses, cache_bytes)
    if any(row.prompt["limit"] >= WORTH_COPYING for row in rows):
        layers = [decoding_layers(use.model, use.adapter, len(waves[0])) for use in uses]
    else:
        layers = [[] if use.adapter else use.model.without_adapter for use in uses]
    for wave in waves:
        prompts, room = [row.prompt["prefix"] for row in wave], max(row.prompt["limit"] for row in wave)
        decoders: list[Decoder] = [
            (PackedDecoder if use.model.network.is_packed else PlainDecoder)(use.model.network, own, prompts, room)
            for use, own in zip(uses, layers, strict=True)
        ]
        yield from _decode(wave, decoders, uses)
        # The next wave's cache must not be allocated beside this one.
        del decoders
