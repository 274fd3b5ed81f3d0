"""Turns logits into tokens. Running sums are taken on the CPU in fp64, since CUDA's are not deterministic."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .packing import Integers

Floats = NDArray[np.float64]
FIRST_NUCLEUS_GUESS = 128


@dataclass
class Draws:
    """One entry per row. A temperature of zero is greedy, and a top-k of zero is no limit."""

    temperatures: Floats
    top_k: list[int]
    top_p: list[float]
    uniforms: Floats


def _host(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy().astype(np.float64)


def _floor(best: Floats, top_k: int, top_p: float, vocabulary: int) -> float | None:
    """The least probability that is kept, or None if the nucleus reaches beyond `best`. Top-k applies first."""
    limited = 0 < top_k < vocabulary
    candidates = best[:top_k] if limited else best
    if top_p < 1:
        sums = candidates.cumsum()
        last = int(sums.searchsorted(top_p * (sums[-1] if limited else 1)))
        if last < len(candidates):
            return float(candidates[last])
    return float(candidates[-1]) if limited or len(best) == vocabulary else None


def _truncate(probs: Tensor, draws: Draws) -> Tensor:
    """Zeroes what top-k and top-p exclude. Tokens that tie with the last one kept are kept too."""
    vocabulary = probs.shape[1]
    limits = zip(draws.top_k, draws.top_p, strict=True)
    needs = [k if 0 < k < vocabulary else FIRST_NUCLEUS_GUESS * (p < 1) for k, p in limits]
    floors: list[float | None] = [None if need else 0.0 for need in needs]
    count = max(needs)
    if count == 0:
        return probs
    while undecided := [row for row, floor in enumerate(floors) if floor is None]:
        for row, best in zip(undecided, _host(probs[undecided].topk(min(count, vocabulary)).values), strict=True):
            floors[row] = _floor(best, draws.top_k[row], draws.top_p[row], vocabulary)
        count *= 8
    return probs.masked_fill(probs < probs.new_tensor(floors)[:, None], 0)


def _locate(masses: Floats, shares: Floats) -> tuple[Integers, Floats]:
    """In each row, the entry in which a share of the mass falls, and the share of that entry that lies below it."""
    sums, rows = masses.cumsum(1), np.arange(len(masses))
    wanted = np.minimum(shares * sums[:, -1], np.nextafter(sums[:, -1], 0))
    found = (sums <= wanted[:, None]).sum(1)
    return found, np.clip(1 - (sums[rows, found] - wanted) / masses[rows, found], 0, 1)


def _invert(probs: Tensor, uniforms: Floats) -> Integers:
    """Inverse CDF in order of token id, in two steps: a block of the vocabulary, then a token within it."""
    rows, vocabulary = probs.shape
    root = math.isqrt(vocabulary)
    size = next((each for each in range(root, 2 * root) if vocabulary % each == 0), root)
    if vocabulary % size:
        probs = torch.nn.functional.pad(probs, (0, -vocabulary % size))
    blocks = probs.reshape(rows, -1, size)
    block, shares = _locate(_host(blocks.sum(2)), uniforms)
    return block * size + _locate(_host(blocks[torch.arange(rows), torch.from_numpy(block)]), shares)[0]


def draw(logits: Tensor, draws: Draws) -> tuple[Integers, Floats, Floats]:
    """A token for each row, with its logprob and the row's entropy."""
    greedy = draws.temperatures == 0
    divisors = np.where(greedy, 1, draws.temperatures)
    logprobs = (logits / logits.new_tensor(divisors)[:, None] if (divisors != 1).any() else logits).log_softmax(1)
    probs = logprobs.exp()
    entropies = _host(-(probs * logprobs).sum(1))
    if not np.isfinite(entropies).all():
        raise FloatingPointError(
            "The model gave logits that are not finite. If it was being trained, lower learningRate."
        )
    tokens = np.zeros(len(logits), np.int64) if greedy.all() else _invert(_truncate(probs, draws), draws.uniforms)
    if greedy.any():
        tokens = np.where(greedy, logits.argmax(1).cpu().numpy(), tokens)
    return tokens, _host(logprobs[torch.arange(len(logits)), torch.from_numpy(tokens)]), entropies
