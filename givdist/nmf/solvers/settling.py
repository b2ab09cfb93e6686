"""Finding the factors of rows under fitted columns."""

from dataclasses import dataclass

import numpy as np

from givdist.data.tiles import Tile
from givdist.kernels.solves import multiplicity
from givdist.nmf.solvers.curvature import IN_A_RESULT
from givdist.nmf.solvers.newton_sweep import NewtonSweep, RowSums
from givdist.nmf.solvers.visit import Columns, Visit
from givdist.nmf.state import RowState
from givdist.runtime.sweeps import Rows, Sums, sweep_rows

# In judging whether a row is noisier than the rest, their noise counts as this many of its cells.
USUAL_NOISE_WEIGHT = 8.0
MOST_STEPS = 60


@dataclass(frozen=True)
class SettleSweep(NewtonSweep):
    """Newton steps on the rows alone, until each stops. No row's path depends on another's.

    A row's state is a `RowState`. Bare factors start at `pace`.
    """

    pace: float = 1.0
    rounding = IN_A_RESULT

    @property
    def row_width(self) -> int:
        return RowState.size(self.spec)

    def settle(self, tile: Tile, state: np.ndarray, columns: Columns) -> np.ndarray:
        """The settled state of a tile that holds all its rows' cells."""
        for _ in range(MOST_STEPS):
            (state, _, (moving,)), _ = sweep_rows(self, tile, state, columns)
            if not moving:
                break
        return state

    def _row_sums(self, tile: Tile, factors: np.ndarray, visit: Visit, columns: Columns) -> Sums:
        terms, precision = visit.terms, columns.precision.astype(factors.dtype)[:, None]
        squares = tile.row_sums(terms.residuals**2, precision)[:, 0]
        information = tile.row_sums(terms.information, np.ones_like(precision))[:, 0]
        return *super()._row_sums(tile, factors, visit, columns), squares, information

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        spec, (*usual, squares, information) = self.spec, sums
        own, bare = RowSums(*usual), row_state.shape[1] == spec.width
        state = RowState.at(row_state, spec, self.pace) if bare else RowState.of(row_state, spec)
        factors, last = np.ascontiguousarray(state.factors), state.last_step
        moved, covariance = self._row_step(own, factors).side
        step = moved - factors
        # A step that undoes most of the last one shows that the last one overshot.
        pace = np.where(
            np.vecdot(step, last) < -0.5 * np.vecdot(last, last), state.pace / 2, state.pace
        )
        taken = pace[:, None].astype(step.dtype) * step
        moving = np.vecdot(taken, taken) > np.finfo(step.dtype).eps * (
            np.vecdot(moved, moved) + 1e-6
        )
        widening = np.ones_like(pace)
        if spec.propagates:
            # The row's own factors used up some of its cells.
            used = (covariance * own.curvature) @ multiplicity(spec.width)
            spare = np.maximum(information - used, 0)
            widening = np.maximum((squares + USUAL_NOISE_WEIGHT) / (spare + USUAL_NOISE_WEIGHT), 1)
        state = RowState(factors + taken, covariance, widening, step, pace * moving)
        return Rows(state.packed(), covariance, (int(moving.sum()),))
