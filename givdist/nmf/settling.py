"""Finding the factors of rows under fitted columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from givdist.data.tiles import Tile
from givdist.kernels.solves import multiplicity
from givdist.nmf.newton_sweep import Columns, NewtonSweep
from givdist.runtime.sweeps import Rows, Sums

# In judging whether a row is noisier than the rest, their noise counts as this many of its cells.
USUAL_NOISE_WEIGHT = 8.0


@dataclass(frozen=True)
class SettleSweep(NewtonSweep):
    """Newton steps on the rows alone, until each stops. No row's path depends on another's.

    A row's state is its factors, their covariance, how many times the usual variance its cells
    have, its last step, and its pace: the share of a full step that it takes, which is 0 once it
    has settled. Bare factors start at `pace`.
    """

    pace: float = 1.0
    non_negative: bool = False

    @property
    def row_width(self) -> int:
        return 2 * self.form.width + self.form.spread + 2

    def begin(self, factors: np.ndarray) -> np.ndarray:
        state = np.zeros((len(factors), self.row_width), factors.dtype)
        state[:, : self.form.width], state[:, -1] = factors, self.pace
        return state

    def _row_sums(self, tile: Tile, residuals: np.ndarray, weights: Any, columns: Columns) -> Sums:
        precision = columns.root_precision[:, None] ** 2
        misfit = (
            tile.row_sums(residuals**2, precision),
            tile.row_sums(weights, np.ones_like(precision)),
        )
        return *super()._row_sums(tile, residuals, weights, columns), np.hstack(misfit)

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        form = self.form
        state = self.begin(row_state) if row_state.shape[1] == form.width else row_state
        factors, last, pace = state[:, : form.width], state[:, -form.width - 1 : -1], state[:, -1]
        bounds = np.zeros(form.rank) if self.non_negative else form.row_bounds
        moved, covariance, _, _ = self._step(sums[0], sums[1], factors, bounds, self.row_prior)
        step = moved - factors
        # A step that undoes most of the last one shows that the last one overshot.
        pace = np.where(_dots(step, last) < -0.5 * _dots(last, last), pace / 2, pace)
        taken = pace[:, None] * step
        moving = _dots(taken, taken) > np.finfo(state.dtype).eps * (_dots(moved, moved) + 1e-6)
        widening = np.ones_like(pace)
        if form.uncertain:
            # The row's own factors used up some of its cells.
            used = (covariance * sums[0][:, : form.packed]) @ multiplicity(form.width)
            spare = np.maximum(sums[2][:, 1] - used, 0)
            ratio = (sums[2][:, 0] + USUAL_NOISE_WEIGHT) / (spare + USUAL_NOISE_WEIGHT)
            widening[:] = np.maximum(ratio, 1)
        state = np.column_stack([factors + taken, covariance, widening, step, pace * moving])
        return Rows(state, covariance, (int(moving.sum()),))


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", left, right)
