"""A pass whose cost for each cell is linear in the rank, for the long middle of a high-rank fit.

No cell adds to a matrix. A row takes conjugate-gradient steps, and a column's curvature is the
table's own, made exact in the two directions where censoring bends it most. The slopes of the cells
are exact, but the covariances are not, so Newton passes end the fit.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg

from givdist.data.tiles import Tile, TiledBlock
from givdist.kernels.factors import factor_moments
from givdist.kernels.solves import outer_products, triangle, unpacking
from givdist.nmf.solvers.newton_sweep import (
    ColumnReport,
    NewtonSweep,
    RowTotals,
    split_sums,
    suspect_rows,
)
from givdist.nmf.solvers.visit import Columns, Visit
from givdist.runtime.sweeps import Rows, Sums

# A row settles which of its factors are at zero this many times, with this many steps after each.
ROUNDS, STEPS = 2, 3
# A direction is no use if so little of it is left once the one before is taken out.
NEW_SHARE = 1e-3


class Pooled(NamedTuple):
    """A typical row's curvature. A row's own is taken to be `size` times it, plus the prior's."""

    # By column: what a cell's weight adds to its row's `size`.
    sizes: np.ndarray
    # The part of that curvature that comes of not knowing the columns.
    spread: np.ndarray
    # In this basis the prior's precision is 1, and the typical curvature is `strengths`.
    basis: np.ndarray
    strengths: np.ndarray
    prior_precision: np.ndarray
    # The inverse of the rows' second moment, and the column whose fitted values are all near 1.
    row_metric: np.ndarray
    level: np.ndarray


class PooledSums(NamedTuple):
    # By column: the curvature times its own factors, and times `level`.
    products: np.ndarray
    # By column: its share of `gram`, and of `variances`.
    shares: np.ndarray
    # Over all cells: the rows' outer products, and their variances along `basis`.
    gram: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class LinearSweep(NewtonSweep):
    """For dense tiles of whole rows. `Rows.covariance` holds variances along `pooled.basis`."""

    pooled: Pooled = field(kw_only=True)

    @classmethod
    def of(cls, sweep: NewtonSweep, column_state: np.ndarray, weights: np.ndarray) -> Self:
        """`weights` is the mean weight of each column's cells."""
        spec, prior = sweep.spec, sweep.row_prior
        factors, covariance = sweep.prepare(column_state, 0).side
        weights, free = weights * sweep.precision + 1e-30, slice(spec.rank)
        spread = (weights.astype(factors.dtype) @ covariance)[unpacking(spec.width)][free]
        moving, precision = factors[:, free].astype(np.float64), np.linalg.inv(prior.covariance)
        gram = (moving.T * weights) @ moving + spread[:, free]
        strengths, basis = linalg.eigh(gram, precision)
        strengths = strengths.clip(1e-12)
        leverage = (moving @ basis) ** 2 @ (1 / strengths) + 1e-30
        mean = np.append(prior.mean, [1] * spec.intercept)
        metric = np.linalg.inv(
            np.pad(prior.covariance, (0, int(spec.intercept))) + np.outer(mean, mean)
        )
        sizes = sweep.precision * leverage / (weights @ leverage)
        parts = sizes, spread, basis, strengths, precision, metric, metric @ mean
        return cls(**vars(sweep), pooled=Pooled(*(np.array(each, factors.dtype) for each in parts)))

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: Columns) -> tuple[Sums, Sums]:
        """The whole step, since it needs the cells again and again."""
        own, rank = self.pooled, self.spec.rank
        factors = np.array(row_state[:, : self.spec.width], order="C")
        visit = Visit.of(tile, factors, columns)
        weights, logs = _weights(tile, visit), visit.logs
        plain, weighted = (
            np.ascontiguousarray(each[:, :rank])
            for each in (columns.side.factors, columns.weighted_factors)
        )
        size = (weights @ own.sizes)[:, None]
        variances = 1 / (size * own.strengths + 1)

        def curvature(step: np.ndarray) -> np.ndarray:
            moved = step @ plain.T
            moved *= weights
            return (
                moved @ weighted + size * (step @ own.spread[:, :rank]) + step @ own.prior_precision
            )

        def precondition(slope: np.ndarray) -> np.ndarray:
            return (slope @ own.basis * variances) @ own.basis.T

        away = factors[:, :rank] - self.row_prior.mean.astype(factors.dtype)
        slope = tile.row_sums(visit.slope, weighted)
        slope -= size * (factors @ own.spread.T) + away @ own.prior_precision
        bound = float(self.spec.row_bounds[0])
        factors[:, :rank] = _minimise(factors[:, :rank], slope, bound, curvature, precondition)
        set_aside = 0 * tile.observed if logs is None else tile.by_row(logs)
        return (factors, self.covariance_scale * variances, set_aside, tile.observed), ()

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        (factors, variances, set_aside, cells), basis = sums, self.pooled.basis
        seen, none, rank = (cells > 0).astype(float), factors[:, :0].copy(), self.spec.rank
        moments = factor_moments(factors, none, seen, rank)
        moments[:, :rank, :rank] += basis * (seen @ variances) @ basis.T
        # In `basis` the prior's covariance is 1, so each variance adds its trace and its log.
        log_det = (variances - np.log(variances)).sum(1, float)
        log_det -= np.linalg.slogdet(self.row_prior.covariance)[1]
        divergence = seen @ self.row_prior.divergence(factors, none, log_det, 1.0)
        return Rows(factors, variances, RowTotals(moments, divergence, suspect_rows(set_aside)))

    def column_sums(self, block: TiledBlock, columns: Columns) -> list[np.ndarray]:
        count, width = columns.plain.shape
        pooled = PooledSums(
            products=np.zeros((2, count, width), columns.plain.dtype),
            shares=np.zeros((count, 2)),
            gram=np.zeros((width, width)),
            variances=np.zeros(self.spec.rank),
        )
        return [*self._column_sums(block, columns), *pooled]

    def add_column_sums(
        self, sums: list[np.ndarray], tile: Tile, rows: Rows, columns: Columns
    ) -> None:
        usual, (products, shares, gram, variances) = split_sums(sums, PooledSums)
        own, factors = self.pooled, rows.state
        visit = Visit.of(tile, factors, columns, weighs_fitted=True)
        weights, weighted = _weights(tile, visit), visit.weighted_fitted
        weighted = tile.product(factors, columns.side.factors) if weighted is None else weighted
        tile.add_column_sums(products[0], weighted, factors)
        tile.add_column_sums(products[1], weights, factors * (factors @ own.level)[:, None])
        sizes = np.vecdot(factors @ own.row_metric, factors), rows.covariance @ own.strengths
        tile.add_column_sums(shares, weights, np.column_stack(sizes))
        by_row = weights.sum(1)
        gram += (factors.T * by_row) @ factors
        variances += by_row @ rows.covariance
        usual.add(tile, factors, visit)

    def update_columns(self, sums: Sums, columns: Columns) -> tuple[np.ndarray, ColumnReport]:
        usual, own = split_sums(sums, PooledSums)
        return self._column_step(usual, *self._curvature(own, columns.side.factors), columns)

    def _curvature(self, sums: PooledSums, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What stands in for the columns' `G` and `D y`."""
        spec, basis, dtype = self.spec, self.pooled.basis, factors.dtype
        shares = sums.shares / (sums.shares.sum(0) + 1e-300)
        spread = np.pad(basis * sums.variances @ basis.T, (0, int(spec.intercept)))
        moments = np.array([each[triangle(spec.width)] for each in (sums.gram, spread)], dtype)
        gram = shares.astype(dtype) @ moments
        # A BFGS update: in the two directions, the column's own products replace the pooled ones.
        directions = np.array([factors, np.broadcast_to(self.pooled.level, factors.shape)], float)
        old, useful = _roots(directions, shares[:, :1] * (directions @ sums.gram))
        new, also = _roots(directions, sums.products)
        for roots, change in ((old, np.subtract), (new, np.add)):
            for root in (roots * useful * also).astype(dtype):
                change(gram, outer_products(root), out=gram)
        return gram, shares[:, 1:] * (factors @ spread)


def _weights(tile: Tile, visit: Visit) -> np.ndarray:
    weights = np.ones_like(tile.points) if visit.weights.listed is None else visit.weights.listed
    return weights.reshape(len(tile.observed), -1)


_dots = partial(np.vecdot, keepdims=True)


def _minimise(
    start: np.ndarray, slope: np.ndarray, bound: float, curvature: Any, precondition: Any
) -> np.ndarray:
    """For each row, a point above `bound` that is well down its quadratic. None goes uphill."""
    point = start.copy()
    for _ in range(ROUNDS):
        free, left = (point > bound) | (slope > 0), slope.copy()
        step, direction, last = np.zeros_like(point), 0.0, 1.0
        for _ in range(STEPS):
            wanted = free * precondition(free * left)
            size = _dots(wanted, left)
            direction, last = wanted + size / last * direction, size + 1e-30
            bent = curvature(direction)
            length = size / (_dots(direction, bent) + 1e-30)
            step += length * direction
            left -= length * bent
        step = np.maximum(step, bound - point)
        bent = curvature(step)
        length = (_dots(step, slope) / (_dots(step, bent) + 1e-30)).clip(0, 1)
        point, slope = np.maximum(point + length * step, bound), slope - length * bent
    return point


def _roots(directions: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two vectors whose outer products add up to a matrix's part in those two directions.

    `products` is the matrix times each. Also returns whether each vector is well determined.
    """
    first, both, second = (_dots(directions[i], products[j]) for i, j in ((0, 0), (0, 1), (1, 1)))
    along = both / (first + 1e-300)
    sizes = np.array([first, second - along * both])
    useful = np.array([first > 0, sizes[1] > NEW_SHARE * abs(second)])
    roots = np.array([products[0], products[1] - along * products[0]])
    return roots / np.sqrt(np.where(useful, sizes, 1)), useful
