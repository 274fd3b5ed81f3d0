"""Sequences as one flat list of tokens, without padding, and with each shared prefix once."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
# See with_filler.
LEAST_PADDED, FILLER_LENGTH = 1024, 256


class Sequence(TypedDict):
    """As in core/interfaces/engine.ts."""

    tokens: list[int]
    positions: list[int]
    targets: list[int]
    temperature: float | list[float]
    sharedPrefix: int


# A dummy sequence for a rank without work, which must still take part in the collectives of a backward pass.
FILLER: Sequence = {"tokens": [0], "positions": [1], "targets": [0], "temperature": 1, "sharedPrefix": 0}


@dataclass
class Packing:
    tokens: Integers
    positions: Integers
    # For each sequence: the index in `tokens` of each of its tokens, and the length of the prefix that it shares with
    # the sequence before it.
    rows: list[Integers]
    shared: list[int]


def pack(sequences: list[list[int]], may_share: list[int]) -> Packing:
    """Each sequence shares up to `may_share` leading tokens with the one before it. The tokens are compared, so a wrong
    `may_share` costs time and never changes a result."""
    tokens: list[Integers] = []
    rows: list[Integers] = []
    shared: list[int] = []
    previous = previous_rows = np.zeros(0, np.int64)
    count = 0
    for sequence, most in zip(sequences, may_share, strict=True):
        current = np.asarray(sequence, np.int64)
        limit = min(most, len(current), len(previous))
        differing = np.flatnonzero(current[:limit] != previous[:limit])
        start = int(differing[0]) if len(differing) else limit
        previous, previous_rows = (
            current,
            np.concatenate([previous_rows[:start], count + np.arange(len(current) - start)]),
        )
        tokens.append(current[start:])
        rows.append(previous_rows)
        shared.append(start)
        count += len(current) - start
    positions = [np.arange(start, len(of_sequence)) for of_sequence, start in zip(rows, shared, strict=True)]
    return Packing(np.concatenate(tokens), np.concatenate(positions), rows, shared)


def with_filler(packing: Packing, least: int = 0) -> Packing:
    """Pads with dummy sequences to at least `least` tokens, and then up to one of a few sizes: the multiples of 1,024
    up to 8,192, and from there on four sizes for each doubling.

    Blocks are compiled for each size. With dynamic shapes, their kernels would be tuned to the first size that a
    process met, and a resumed run would round differently.
    """
    count = len(packing.tokens)
    wanted = max(count, least)
    step = max(LEAST_PADDED, (1 << (wanted - 1).bit_length()) // 8)
    size = -(-wanted // step) * step
    filler = [np.arange(start, min(size, start + FILLER_LENGTH)) for start in range(count, size, FILLER_LENGTH)]
    tokens, positions = (np.pad(each, (0, size - count)) for each in (packing.tokens, packing.positions))
    return Packing(tokens, positions, [*packing.rows, *filler], [*packing.shared, *[0] * len(filler)])


def pad(sequences: list[Integers]) -> Integers:
    """Pads on the right, where a causal model needs no mask to ignore the padding."""
    padded = np.zeros((len(sequences), max(map(len, sequences))), np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return padded
