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
from givdist.nmf.spec import Spec


@dataclass(frozen=True)
class Zeros:
    tile: Tile
    rows: np.ndarray
    columns: np.ndarray
    # As in `ZeroLoss`.
    linear: np.ndarray
    quadratic: float
    # At the listed cells.
    fitted: np.ndarray

    @classmethod
    def of(cls, tile: Tile, rows: Any, columns: Any, fitted: np.ndarray, spec: Spec) -> Self | None:
        """None if the tile lists every cell that counts."""
        if not tile.zeros:
            return None
        assert spec.zero_loss is not None
        linear, quadratic = spec.zero_loss
        return cls(tile, rows, columns, linear.astype(rows.dtype), quadratic, fitted.copy())

    def taken_from(self, terms: Terms) -> Terms:
        """The curvature is None if it is every cell's, listed or not."""
        assert terms.information is not None and terms.curvature is not None
        curvature = terms.curvature - self.quadratic
        return terms._replace(
            slope=terms.slope + self._linear_by_cell + self.quadratic * self.fitted,
            curvature=curvature if curvature.any() else None,
            information=terms.information - 1,
        )

    def pull_by_row(self, weighted: np.ndarray) -> np.ndarray:
        """Toward zero. `weighted` is the columns' factors times their precision."""
        return self.linear @ weighted + self.quadratic * self.rows @ (self.columns.T @ weighted)

    def add_by_column(self, gradient: Any, squares: Any, information: Any) -> None:
        tile, linear = self.tile, np.outer(self.linear, self.rows.sum(0))
        bent = self.columns @ (self.quadratic * self.rows.T @ self.rows)
        gradient -= linear + bent
        information += len(self.rows)
        squares += np.einsum("jk,jk->j", 2 * linear + bent, self.columns)
        listed = (2 * self._linear_by_cell + self.quadratic * self.fitted) * self.fitted
        tile.add_squares(np.zeros(len(squares)), listed, squares, -listed)

    @cached_property
    def _linear_by_cell(self) -> Any:
        return self.tile.by_cell(self.linear) if self.linear.any() else 0.0
