"""Sums of the other side's moments, weighted by the cells' curvatures.

A factor `x` needs `G = Σ w (y yᵀ + C)` for its step, and is pulled toward zero by `D x`, where
`D = Σ w C`. Summing `D` costs as much as summing `G`. But `D x = G x - Σ w x̂ y`, which costs next
to nothing, and so it is derived wherever that difference is not lost to rounding.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from givdist.data.tiles import Tile
from givdist.kernels.solves import outer_products, packed_times, second_moments, triangle, unpacking
from givdist.nmf.priors import Prior
from givdist.nmf.spec import Spec
from givdist.nmf.state import Side

# Under this width, summing `D` costs less than working out `w x̂`.
DERIVED_FROM = 8
# The rounding, as a share of the noise's variance, that may enter a step, which the next corrects;
# and that may enter a result, such as the objective.
IN_A_STEP, IN_A_RESULT = 1e-3, 1e-7


class Weights(NamedTuple):
    """A tile's curvatures: what every cell has in `common`, and what is `listed` besides."""

    common: float
    listed: np.ndarray | None


@dataclass(frozen=True)
class ColumnMoments:
    """What a strip's columns add to the rows' sums."""

    spec: Spec
    side: Side
    precision: np.ndarray
    row_prior: Prior

    @cached_property
    def rounding(self) -> float:
        """How much of it a derived `D x` would have. Infinite if there is nothing to gain."""
        spec, factors = self.spec, self.side.factors
        if not spec.propagates or spec.width < DERIVED_FROM:
            return np.inf
        level = factors @ spec.typical_row(self.row_prior.mean, factors.dtype)
        squares = (
            level**2 + np.square(factors[:, : spec.rank]) @ self.row_prior.covariance.diagonal()
        )
        return float(np.finfo(factors.dtype).eps * (self.precision * squares).max())

    def by_row(
        self, tile: Tile, rows: np.ndarray, weights: Weights, derives: bool
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """`G`, and `D x`. If it `derives` that, the listed `Σ w x̂ y` is still to come off."""
        gram, pull = None, 0.0
        if weights.listed is not None and self.spec.propagates and not derives:
            gram, spread = _halves(tile.row_sums(weights.listed, self._gram_and_spread))
            pull = packed_times(spread, rows)
        elif weights.listed is not None:
            gram = tile.row_sums(weights.listed, self._gram)
            pull = packed_times(gram, rows) if derives else 0.0
        if weights.common and self.spec.propagates:
            pull += rows @ (weights.common * self._total_spread[unpacking(self.spec.width)])
        if gram is None:
            return np.broadcast_to(
                weights.common * self._total_gram, (len(rows), self.spec.packed)
            ), pull
        if weights.common:
            gram += weights.common * self._total_gram
        return gram, pull

    @cached_property
    def _gram(self) -> np.ndarray:
        moments = _moments(self.side, self.spec)
        moments *= self._weight[:, None]
        return moments

    @cached_property
    def _gram_and_spread(self) -> np.ndarray:
        return np.hstack([self._gram, self._weight[:, None] * self.side.covariance])

    @cached_property
    def _total_gram(self) -> np.ndarray:
        factors = self.side.factors
        gram = ((self._weight * factors.T) @ factors)[triangle(self.spec.width)]
        return gram + self._total_spread if self.spec.propagates else gram

    @cached_property
    def _total_spread(self) -> np.ndarray:
        return self._weight @ self.side.covariance

    @cached_property
    def _weight(self) -> np.ndarray:
        return self.precision.astype(self.side.factors.dtype)


class RowMoments(NamedTuple):
    """What the rows add to a strip's columns. These add up over tiles and blocks."""

    # `G`, with `D` beside it if that is summed. One product reads the weights once for both.
    listed: np.ndarray
    # `Σ w x̂ x`, if `D` is derived.
    along: np.ndarray
    # What every column has besides, from cells that all have one weight.
    common_gram: np.ndarray
    common_spread: np.ndarray

    @classmethod
    def zeros(cls, columns: ColumnMoments) -> Self:
        spec, (count, width) = columns.spec, columns.side.factors.shape
        derives = columns.rounding < IN_A_RESULT
        listed = spec.packed * (2 if spec.propagates and not derives else 1)
        shapes = (count, listed), (count, width * derives), spec.packed, spec.packed
        return cls(*(np.zeros(shape, columns.side.factors.dtype) for shape in shapes))

    def add(
        self, tile: Tile, rows: Side, weights: Weights, weighted_fitted: Any, spec: Spec
    ) -> None:
        """`weighted_fitted` is given if `D` is derived."""
        if weights.listed is not None:
            moments = _moments(rows, spec)
            if weighted_fitted is not None:
                tile.add_column_sums(self.along, weighted_fitted, rows.factors)
            elif spec.propagates:
                moments = np.concatenate([moments, rows.covariance], 1)
            tile.add_column_sums(self.listed, weights.listed, moments)
        if weights.common:
            each = np.full(len(rows.factors), weights.common, rows.factors.dtype)
            spread = each @ rows.covariance if spec.propagates else 0
            gram = ((each * rows.factors.T) @ rows.factors)[triangle(spec.width)]
            self.common_gram[:] += gram + spread
            self.common_spread[:] += spread

    def of_columns(self, columns: ColumnMoments) -> tuple[np.ndarray, np.ndarray]:
        """`G`, and `D y`."""
        factors = columns.side.factors.astype(np.float64)
        gram, pull = self.listed, np.zeros_like(factors)
        if columns.rounding < IN_A_RESULT:
            pull = packed_times(gram, factors) - self.along
        elif columns.spec.propagates:
            gram, spread = _halves(self.listed)
            pull = packed_times(spread, factors)
        if not self.common_gram.any():
            return gram, pull
        pull += factors @ self.common_spread[unpacking(columns.spec.width)]
        return gram + self.common_gram, pull


def _halves(both: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half = both.shape[1] // 2
    return both[:, :half].copy(), both[:, half:].copy()


def _moments(side: Side, spec: Spec) -> np.ndarray:
    return second_moments(*side) if spec.propagates else outer_products(side.factors)
