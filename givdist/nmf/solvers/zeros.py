"""A sparse matrix's zeros in a pass, without visiting them.

Every cell of the tile is first taken to be a zero, whose sums follow from the factors' own. Each
listed cell then adds its terms less a zero's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from givdist.data.tiles import Tile
from givdist.likelihoods.base import Terms
from givdist.nmf.solvers.curvature import Weights
from givdist.nmf.spec import Spec


@dataclass(frozen=True)
class Zeros:
    tile: Tile
    rows: np.ndarray
    columns: np.ndarray
    # As in `ZeroLoss`.
    linear: np.ndarray
    quadratic: bool
    # At the listed cells.
    fitted: np.ndarray

    @classmethod
    def of(cls, tile: Tile, rows: Any, columns: Any, fitted: np.ndarray, spec: Spec) -> Self | None:
        """None if the tile lists every cell that counts."""
        if not tile.zeros:
            return None
        assert spec.zero_loss is not None
        linear, quadratic = spec.zero_loss
        return cls(tile, rows, columns, linear.astype(rows.dtype), quadratic, fitted)

    def taken_from(self, terms: Terms) -> tuple[np.ndarray, Weights]:
        """The listed cells' slopes less a zero's, and the curvatures."""
        listed = terms.curvature
        if self.quadratic and listed is not None:
            listed = listed - 1
        return terms.slope + self._slope, Weights(float(self.quadratic), listed)

    def pull_by_row(self, weighted: np.ndarray) -> np.ndarray:
        """Toward zero. `weighted` is the columns' factors times their precision."""
        return self.rows @ (self.columns.T @ weighted) if self.quadratic else self.linear @ weighted

    def add_by_column(self, gradient: np.ndarray, squares: np.ndarray) -> None:
        """A zero's squared residual is twice its loss."""
        if self.quadratic:
            pull, times = self.columns @ (self.rows.T @ self.rows), 1
        else:
            pull, times = np.outer(self.linear, self.rows.sum(0)), 2
        gradient -= pull
        listed = np.zeros(len(squares))
        self.tile.add_by_column(listed, self._slope * self.fitted)
        squares += times * (np.vecdot(pull, self.columns) - listed)

    @cached_property
    def _slope(self) -> np.ndarray:
        """Of a zero's loss, at the listed cells."""
        return self.fitted if self.quadratic else self.tile.by_cell(self.linear)
