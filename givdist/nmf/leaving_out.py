"""Each observed cell as a fit would have predicted it, had it been a gap.

No fit is repeated: one Newton step takes the cell's pull out of its row's factors and its column's.
So every cell judges the fit, and no seed chooses which.
"""

from dataclasses import dataclass

import numpy as np

from givdist.data.block import Block
from givdist.data.scaling import EXACT, GAP, Scaling
from givdist.data.tiles import Tile, make_tile
from givdist.likelihoods.base import LeftOutCells
from givdist.nmf.posterior import variance_by_side
from givdist.nmf.solvers.newton_sweep import NewtonSweep
from givdist.nmf.solvers.visit import Columns, linearise
from givdist.nmf.spec import Spec
from givdist.nmf.state import Factors, Side
from givdist.runtime.sweeps import sweep_rows

# A cell is taken to leave at least this share of what is known of its row, or of its column.
LEAST_KEPT = 1e-4


def without_own(tile: Tile, rows: Side, columns: Columns) -> tuple[np.ndarray, ...]:
    """By cell: the mean and variance of its fitted value without it, and its curvature."""
    fitted = tile.product(rows.factors, columns.side.factors)
    terms, _, _ = linearise(tile, fitted.copy(), columns)
    precision = tile.by_cell(columns.precision).astype(np.float64)
    curvature = precision * (1 if terms.curvature is None else terms.curvature)
    slope, width = precision * terms.slope, len(columns.precision)
    homes = tile.columns if tile.columns is not None else np.arange(len(slope)) % width
    if tile.columns is not None:
        # The repeats of a cell are left out together.
        places = np.repeat(np.arange(len(rows.factors)), np.diff(tile.starts)) * width + homes
        same = np.unique(places, return_inverse=True)[1]
        slope, curvature = (np.bincount(same, each)[same] for each in (slope, curvature))
    of_column, of_row = variance_by_side(tile, rows, columns.side)
    column_kept, row_kept = (np.maximum(1 - curvature * F, LEAST_KEPT) for F in (of_column, of_row))
    of_column, of_row = of_column / column_kept, of_row / row_kept
    variance = of_column + of_row + curvature * of_column * of_row
    mean, variance = columns.spec.likelihood[homes].moved(
        fitted.astype(float), -slope * variance, variance
    )
    return mean if columns.spec.intercept else mean.clip(0), variance, curvature


@dataclass(frozen=True)
class Judge:
    """Some whole rows of a matrix, on which its fits are judged."""

    rows: np.ndarray
    block: Block
    scaling: Scaling
    # Whether a number stands for all that round to it, and so has a probability, as a count has.
    rounded: bool

    def left_out(self, spec: Spec, fit: Factors) -> tuple[LeftOutCells, np.ndarray]:
        """The observed cells, and the curvature of each."""
        assert fit.row_prior is not None
        block, likelihood = self.block, spec.likelihood
        tile = make_tile(block, likelihood.to_working(self.scaling, block))
        sweep = NewtonSweep(spec, fit.precision, fit.leverage, fit.row_prior, moves_rows=False)
        columns = sweep.prepare(np.array(fit.columns), 0)
        rows, _ = sweep_rows(sweep, tile, np.array(fit.rows[self.rows, :]), columns)
        found = without_own(tile, Side(rows.state, rows.covariance), columns)

        plain = self.scaling.to_working(block)
        seen = np.flatnonzero(plain.kinds != GAP)
        homes, (mean, variance, curvature) = block.positions()[1][seen], (f[seen] for f in found)
        lo, hi = (end[seen].astype(np.float64) for end in (plain.lo, plain.hi))
        if self.rounded:
            half = 0.5 / self.scaling.scale[homes]
            lo, hi = np.where(block.lo[seen] > 0, lo - half, -np.inf), hi + half
        sharpness = np.ones(len(seen)) if tile.sharpness is None else tile.sharpness[seen]
        noise = likelihood.typical_noise(fit.precision)
        return LeftOutCells(homes, lo, hi, sharpness, mean, variance, noise), curvature

    def cell_rows(self) -> np.ndarray:
        """The matrix's row of each observed cell."""
        return self.rows[
            self.block.positions()[0][self.scaling.to_working(self.block).kinds != GAP]
        ]

    def to_data_units(self) -> float:
        """What a cell's mean log-likelihood gains in going from working units to the data's."""
        kinds, scaling = self.scaling.to_working(self.block).kinds, self.scaling
        exact = (kinds == EXACT) & (not self.rounded)
        stretch = np.log(scaling.scale[self.block.positions()[1][exact]]).sum()
        logs = np.log(self.block.lo[exact]).sum(dtype=np.float64) if scaling.log else 0
        return -float(stretch + logs) / max(int(np.count_nonzero(kinds)), 1)
