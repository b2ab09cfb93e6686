"""First estimates of the intervals, so that no column is learned from its exact cells alone."""

import numpy as np

from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.factors import most_components, pca_sweeps
from givdist.impute.lowrank import improved
from givdist.impute.prediction import Marginal, estimate_intervals
from givdist.runtime.executor import Executor

RANK, ROUNDS, SWEEPS = 8, 12, 4


def start_intervals(cells: RowBounds, pool: Executor) -> RowValues:
    """They come from each column by itself, and then from a low-rank model of all of them."""
    if not cells.intervals.any():
        return cells.exact_rows()
    return pool.map(_start, [cells], None, "Estimating intervals")[0]


def _start(_: None, cells: RowBounds) -> RowValues:
    width = cells.lo.shape[1]
    rows = estimate_intervals(Marginal(np.zeros(width), np.ones(width)), cells)[0]
    for _round in range(ROUNDS):
        rows = estimate_intervals(Marginal.of(rows), cells)[0]
    factors = next(pca_sweeps(rows, most_components(cells.lo.shape, RANK), 0))
    for _round in range(ROUNDS):
        factors = improved(rows, factors, SWEEPS)
        rows = estimate_intervals(factors, cells)[0]
    return rows
