"""Summaries of some rows that merge into those of more rows: moments, and a digest for quantiles.

Each summarises many series side by side, such as every column of every draw.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

# A merge holds several copies of its points, so more than this are taken a draw at a time.
MERGED_AT_ONCE = 2**18


@dataclass(frozen=True)
class CentralMoments:
    """The mean, and the sums of the second, third and fourth powers of departures from it."""

    count: int
    mean: np.ndarray
    squares: np.ndarray
    cubes: np.ndarray
    fourths: np.ndarray

    @classmethod
    def of(cls, series: np.ndarray) -> Self:
        mean = series.mean(-1)
        departures = series - mean[..., None]
        squares = departures**2
        higher = (np.vecdot(squares, other) for other in (departures, squares))
        return cls(series.shape[-1], mean, squares.sum(-1), *higher)

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        count = sum(part.count for part in parts)
        mean = parts[0].mean + sum(p.count * (p.mean - parts[0].mean) for p in parts) / count
        squares, cubes, fourths = np.zeros((3, *mean.shape))
        for part in parts:
            shift, n = part.mean - mean, part.count
            squares += part.squares + n * shift**2
            cubes += part.cubes + 3 * shift * part.squares + n * shift**3
            fourths += part.fourths + 4 * shift * part.cubes + 6 * shift**2 * part.squares
            fourths += n * shift**4
        return cls(count, mean, squares, cubes, fourths)

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        names = [field.name for field in fields(cls)[1:]]
        return cls(parts[0].count, *(np.stack([getattr(p, name) for p in parts]) for name in names))

    @property
    def variance(self) -> np.ndarray:
        return self.squares / (self.count - 1 or np.nan)


@dataclass(frozen=True)
class Digest:
    """Each series in order along the last axis. A point is the mean of `weights` values.

    While there are few values, each is a point, and quantiles are exact. Past that it is a
    t-digest (Dunning and Ertl), whose points stand for fewer values toward the tails.
    """

    points: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, series: np.ndarray, most: int) -> Self:
        return cls._shrunk(np.sort(series), np.ones(series.shape[-1]), most)

    @classmethod
    def merged(cls, parts: list[Self], most: int) -> Self:
        if len(parts) == 1:
            return parts[0]
        if parts[0].points.ndim > 2 and sum(part.points.size for part in parts) > MERGED_AT_ONCE:
            slabs = zip(*([cls(own, p.weights) for own in p.points] for p in parts), strict=True)
            return cls.stacked([cls.merged(list(same), most) for same in slabs])
        points = np.concatenate([part.points for part in parts], -1)
        weights = np.concatenate([part.weights for part in parts])
        if (weights == 1).all():
            return cls.of(points, most)
        order = np.argsort(points, kind="stable")
        return cls._shrunk(np.take_along_axis(points, order, -1), weights[order], most)

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        return cls(np.stack([part.points for part in parts]), parts[0].weights)

    def at_rank(self, rank: float) -> np.ndarray:
        """The value at a rank from 1 to the count. Between ranks it is linear."""
        ranks = np.cumsum(self.weights) - (self.weights - 1) / 2
        place = np.interp(rank, ranks, np.arange(len(ranks)))
        below, above = (self.points[..., int(end(place))] for end in (np.floor, np.ceil))
        return below + place % 1 * (above - below)

    @classmethod
    def _shrunk(cls, points: np.ndarray, weights: np.ndarray, most: int) -> Self:
        """`weights` has one number for each point of a series, or of all of them alike."""
        if points.shape[-1] <= most:
            return cls(points, weights)
        shape, points = points.shape[:-1], points.reshape(-1, points.shape[-1])
        weights = weights.reshape(-1, points.shape[-1])
        reached = np.cumsum(weights, 1)
        edges = np.rint(reached[0, -1]) * np.sin(np.linspace(0, np.pi / 2, most + 1)) ** 2
        # The point in which each edge falls, and the sum of all that lies under the edge.
        at = np.stack([np.searchsorted(own[:-1], edges) for own in reached])
        straddling = np.take_along_axis(points, at, 1)
        sums = np.take_along_axis(np.cumsum(points * weights, 1), at, 1)
        sums -= straddling * (np.take_along_axis(reached, at, 1) - edges)
        # The clip keeps a run of ties at their value, whatever the rounding.
        means = np.clip(np.diff(sums) / np.diff(edges), straddling[:, :-1], straddling[:, 1:])
        return cls(means.reshape(*shape, most), np.diff(edges))
