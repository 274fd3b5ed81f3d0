"""`uniformAt` of core/random.ts, for arrays."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def _mix(x: NDArray[np.uint32]) -> NDArray[np.uint32]:
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    x ^= x >> 16
    return x


def uniforms_at(seeds: ArrayLike, positions: ArrayLike) -> NDArray[np.float64]:
    whole = np.atleast_1d(np.asarray(seeds, dtype=np.uint64))
    low, high = whole.astype(np.uint32), (whole >> np.uint64(32)).astype(np.uint32)
    counters = np.atleast_1d(np.asarray(positions, dtype=np.uint32)) + np.uint32(0x9E3779B9)
    return (_mix(_mix(_mix(counters) ^ low) + high).astype(np.float64) + 0.5) / 2**32
