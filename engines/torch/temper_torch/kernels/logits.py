"""From logits to tokens, logprobs and gradients, in Triton. A program reads one row, and makes no fp32 copy of it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import Draws

# Logits that a program holds at once. `_floor` compares each logit with 16 candidates, so its block is smaller.
BLOCK, SEARCH_BLOCK = 8192, 1024


@triton.jit
def _statistics(
    row: tl.tensor, vocabulary: tl.tensor, inverse_t: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The best logit, the sum of exp((logit - best) x inverse_t), and the entropy. inverse_t is 1 / temperature."""
    best = tl.load(row).to(tl.float32)
    total, moment = tl.zeros([], tl.float32), tl.zeros([], tl.float32)
    for start in range(0, vocabulary, BLOCK):
        i = start + tl.arange(0, BLOCK)
        logits = tl.load(row + i, mask=i < vocabulary, other=float("-inf")).to(tl.float32)
        new_best = tl.maximum(best, tl.max(logits, 0))
        exponents, shift = (logits - new_best) * inverse_t, (best - new_best) * inverse_t
        masses = tl.exp(exponents)
        moment = (moment + shift * total) * tl.exp(shift) + tl.sum(masses * tl.where(i < vocabulary, exponents, 0.0), 0)
        total = total * tl.exp(shift) + tl.sum(masses, 0)
        best = new_best
    return best, total, tl.log(total) - moment / total


@triton.jit
def _rank(logits: tl.tensor) -> tl.tensor:
    """Maps floats to int32 "ranks" that sort in the same order, so that a cut-off can be searched for bit by bit."""
    bits = logits.to(tl.int32, bitcast=True)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def _kept_masses(
    row: tl.tensor, i: tl.tensor, vocabulary: tl.tensor, best: tl.tensor, inverse_t: tl.tensor, floor: tl.tensor
) -> tl.tensor:
    logits = tl.load(row + i, mask=i < vocabulary, other=float("-inf")).to(tl.float32)
    return tl.where(_rank(logits) >= floor, tl.exp((logits - best) * inverse_t), 0.0)


@triton.jit
def _floor(
    row: tl.tensor,
    vocabulary: tl.tensor,
    best: tl.tensor,
    inverse_t: tl.tensor,
    needed: tl.tensor,
    BY_MASS: tl.constexpr,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The cut-off for top-k or top-p: the highest rank such that the logits at or above it reach the needed count, or
    with BY_MASS the needed mass. Each pass over the row fixes four more bits of it."""
    floor = tl.full([], -(2**31), tl.int32)
    digits = tl.arange(0, 16)
    for known in range(0, BITS, 4):
        candidates = floor + (digits << (28 - known))
        reached = tl.zeros([16, BLOCK], tl.float32)
        for start in range(0, vocabulary, BLOCK):
            i = start + tl.arange(0, BLOCK)
            logits = tl.load(row + i, mask=i < vocabulary, other=float("-inf")).to(tl.float32)
            worth = tl.exp((logits - best) * inverse_t) if BY_MASS else (i < vocabulary).to(tl.float32)
            reached += tl.where(_rank(logits)[None, :] >= candidates[:, None], worth[None, :], 0.0)
        floor = tl.max(tl.where(tl.sum(reached, 1) >= needed, candidates, floor), 0)
    return floor


@triton.jit
def _kept_total(
    row: tl.tensor, vocabulary: tl.tensor, best: tl.tensor, inverse_t: tl.tensor, floor: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    total = tl.zeros([], tl.float32)
    for start in range(0, vocabulary, BLOCK):
        total += tl.sum(_kept_masses(row, start + tl.arange(0, BLOCK), vocabulary, best, inverse_t, floor), 0)
    return total


@triton.jit
def _draw(
    logits: tl.tensor,
    temperatures: tl.tensor,
    top_ks: tl.tensor,
    top_ps: tl.tensor,
    uniforms: tl.tensor,
    tokens: tl.tensor,
    logprobs: tl.tensor,
    entropies: tl.tensor,
    stride: tl.tensor,
    vocabulary: tl.tensor,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
    SEARCH_BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0)
    row = logits + index.to(tl.int64) * stride
    temperature, top_k, top_p = tl.load(temperatures + index), tl.load(top_ks + index), tl.load(top_ps + index)
    inverse_t = 1.0 / tl.where(temperature == 0, 1.0, temperature)
    best, total, entropy = _statistics(row, vocabulary, inverse_t, BLOCK)

    # Tokens that rank below the floor are left out. Greedy decoding takes the first of those that tie for the best.
    floor, kept = tl.full([], -(2**31), tl.int32), total
    if temperature == 0:
        floor, kept = _rank(best), tl.zeros([], tl.float32)
    else:
        if (top_k > 0) & (top_k < vocabulary):
            floor = _floor(row, vocabulary, best, inverse_t, top_k.to(tl.float32), False, BITS, SEARCH_BLOCK)
            kept = _kept_total(row, vocabulary, best, inverse_t, floor, BLOCK)
        if top_p < 1:
            nucleus = _floor(row, vocabulary, best, inverse_t, top_p * kept, True, BITS, SEARCH_BLOCK)
            floor = tl.maximum(floor, nucleus)
            kept = _kept_total(row, vocabulary, best, inverse_t, floor, BLOCK)

    # Inverse CDF: the last block with mass that begins at or below the wanted mass, and then likewise a token in it.
    # So however the sums are rounded, the token is one that was kept.
    wanted = tl.load(uniforms + index) * kept
    below, rest, first = tl.zeros([], tl.float32), wanted, tl.zeros([], tl.int32)
    for start in range(0, vocabulary, BLOCK):
        mass = tl.sum(_kept_masses(row, start + tl.arange(0, BLOCK), vocabulary, best, inverse_t, floor), 0)
        holds = (mass > 0) & (below <= wanted)
        first, rest = tl.where(holds, start, first), tl.where(holds, wanted - below, rest)
        below += mass
    i = first + tl.arange(0, BLOCK)
    masses = _kept_masses(row, i, vocabulary, best, inverse_t, floor)
    token = tl.max(tl.where((masses > 0) & (tl.cumsum(masses, 0) - masses <= rest), i, 0), 0)

    tl.store(tokens + index, token)
    tl.store(logprobs + index, (tl.load(row + token).to(tl.float32) - best) * inverse_t - tl.log(total))
    tl.store(entropies + index, entropy)


@triton.jit
def _normalise(
    logits: tl.tensor,
    temperatures: tl.tensor,
    logsumexps: tl.tensor,
    entropies: tl.tensor,
    vocabulary: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0)
    inverse_t = 1.0 / tl.load(temperatures + index)
    best, total, entropy = _statistics(logits + index.to(tl.int64) * vocabulary, vocabulary, inverse_t, BLOCK)
    tl.store(logsumexps + index, best * inverse_t + tl.log(total))
    tl.store(entropies + index, entropy)


@triton.jit
def _scaled_probs(
    logits: tl.tensor,
    temperatures: tl.tensor,
    logsumexps: tl.tensor,
    scales: tl.tensor,
    vocabulary: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    index, i = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    cells = logits + index.to(tl.int64) * vocabulary + i
    tempered = tl.load(cells, mask=i < vocabulary, other=float("-inf")).to(tl.float32) / tl.load(temperatures + index)
    tl.store(cells, tl.exp(tempered - tl.load(logsumexps + index)) * tl.load(scales + index), mask=i < vocabulary)


def _block(vocabulary: int, most: int) -> int:
    return min(most, int(triton.next_power_of_2(vocabulary)))


def draw(logits: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
    rows, vocabulary = logits.shape
    tokens = logits.new_empty(rows, dtype=torch.int64)
    logprobs, entropies = (logits.new_empty(rows, dtype=torch.float32) for _ in range(2))
    _draw[(rows,)](
        *(logits, draws.temperatures, draws.top_k, draws.top_p, draws.uniforms, tokens, logprobs, entropies),
        *(logits.stride(0), vocabulary),
        BITS=16 if logits.dtype == torch.bfloat16 else 32,
        BLOCK=_block(vocabulary, BLOCK),
        SEARCH_BLOCK=_block(vocabulary, SEARCH_BLOCK),
        num_warps=16,
    )
    return tokens, logprobs, entropies


def normalise(logits: Tensor, temperatures: Tensor) -> tuple[Tensor, Tensor]:
    rows, vocabulary = logits.shape
    logsumexps, entropies = (logits.new_empty(rows, dtype=torch.float32) for _ in range(2))
    block = _block(vocabulary, BLOCK)
    _normalise[(rows,)](logits.contiguous(), temperatures, logsumexps, entropies, vocabulary, block, num_warps=8)
    return logsumexps, entropies


def scaled_probs(logits: Tensor, temperatures: Tensor, logsumexps: Tensor, scales: Tensor) -> Tensor:
    (rows, vocabulary), logits = logits.shape, logits.contiguous()
    block = _block(vocabulary, BLOCK)
    grid = (rows, triton.cdiv(vocabulary, block))
    _scaled_probs[grid](logits, temperatures, logsumexps, scales, vocabulary, block, num_warps=8)
    return logits
