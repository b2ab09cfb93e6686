"""Random numbers that depend on a position alone, so that chunks and workers cannot alter them."""

from typing import Any

import numpy as np

from givdist.kernels.jit import inlined, kernel


@inlined
def scramble(bits: Any) -> Any:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _uniform(seed: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    out = np.empty(len(first))
    step = np.uint64(0x9E3779B97F4A7C15)
    start = scramble(np.uint64(seed) + step)
    for n in range(len(first)):
        bits = scramble(scramble(start + np.uint64(first[n]) * step) + np.uint64(second[n]) * step)
        out[n] = (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52
    return out


def uniform(seed: int, first: Any, second: Any = 0) -> np.ndarray:
    """A number in (0, 1) for each pair of integers, broadcast together."""
    first, second = np.broadcast_arrays(first, second)
    flat = (np.array(index, np.int64).ravel() for index in (first, second))
    return _uniform(int(seed), *flat).reshape(first.shape)
