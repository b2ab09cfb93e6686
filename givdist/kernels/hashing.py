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
def _uniform(seeds: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    out = np.empty((len(seeds), len(first)))
    step = np.uint64(0x9E3779B97F4A7C15)
    for which in range(len(seeds)):
        start, own = scramble(np.uint64(seeds[which]) + step), out[which]
        for n in range(len(first)):
            bits = scramble(start + np.uint64(first[n]) * step) + np.uint64(second[n]) * step
            own[n] = (np.int64(scramble(bits) >> np.uint64(12)) + 0.5) * 2.0**-52
    return out


def uniform(seed: Any, first: Any, second: Any = 0) -> np.ndarray:
    """A number in (0, 1) for each pair of integers, broadcast together.

    With a list of seeds, the result has one more axis in front, for those.
    """
    pairs = np.empty((2, *np.broadcast(first, second).shape), np.int64)
    pairs[0], pairs[1], seeds = first, second, np.array(seed, np.int64)
    return _uniform(seeds.ravel(), *pairs.reshape(2, -1)).reshape(seeds.shape + pairs.shape[1:])
