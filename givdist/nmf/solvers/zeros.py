"""A sparse matrix's zeros in a pass, without visiting them.

Every cell of the tile is first taken to be a zero, whose sums follow from the factors' own. Each
listed cell then adds its terms less a zero's.
"""

from dataclasses import dataclass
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
    def of(cls, tile: Tile, rows: np.ndarray, columns: np.ndarray, spec: Spec) -> Self:
        assert spec.zero_loss is not None
        linear, quadratic = spec.zero_loss
        fitted = tile.product(rows, columns)
        return cls(tile, rows, columns, linear.astype(rows.dtype), quadratic, fitted)

    def taken_from(self, terms: Terms) -> Terms:
        assert terms.information is not None and terms.curvature is not None
        return terms._replace(
            slope=terms.slope + self.tile.by_cell(self.linear) + self.quadratic * self.fitted,
            curvature=terms.curvature - self.quadratic,
            information=terms.information - 1,
        )

    def add_by_row(self, curvature: Any, gradient: Any, moments: Any, weighted: Any) -> None:
        """`moments` and `weighted` are the columns' second moments and factors, times precision."""
        gradient -= self.linear @ weighted
        if self.quadratic:
            gradient -= self.quadratic * self.rows @ (self.columns.T @ weighted)
            curvature += self.quadratic * moments.sum(0)

    def add_by_column(
        self, curvature: Any, gradient: Any, squares: Any, information: Any, moments: Any
    ) -> None:
        """`moments` are the rows' second moments."""
        tile, linear = self.tile, np.outer(self.linear, self.rows.sum(0))
        bent = self.quadratic * self.columns @ (self.rows.T @ self.rows)
        gradient -= linear + bent
        if self.quadratic:
            curvature += self.quadratic * moments.sum(0)
        information += len(self.rows)
        squares += np.einsum("jk,jk->j", 2 * linear + bent, self.columns)
        listed = (2 * tile.by_cell(self.linear) + self.quadratic * self.fitted) * self.fitted
        tile.add_squares(np.zeros(len(squares)), listed, squares, -listed)
