"""How a solver describes one pass, in terms of tiles: rows first, and then columns."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from givdist.data.tiles import Tile, TiledBlock

Sums = tuple[Any, ...]


class Rows(NamedTuple):
    """Updated rows. Both arrays have one row for each."""

    state: np.ndarray
    # The column sums need it, but it is used up within the pass. It may have no columns.
    covariance: np.ndarray
    totals: Sums


class Sweep(Protocol):
    @property
    def row_width(self) -> int:
        """The length of a row's new state."""

    @property
    def column_width(self) -> int:
        """The length of a column's new state. With 0, the pass updates the rows alone."""

    def prepare(self, column_state: np.ndarray, first_column: int) -> Any:
        """Whatever every tile of a strip needs to know about its columns."""

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: Any) -> tuple[Sums, Sums]:
        """Arrays with a row for each of the tile's, and totals over the tile."""

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows: ...

    def column_sums(self, block: TiledBlock, columns: Any) -> list[np.ndarray]:
        """Accumulators for one block."""

    def add_column_sums(
        self, sums: list[np.ndarray], tile: Tile, rows: Rows, columns: Any
    ) -> None: ...

    def update_columns(self, sums: Sums, columns: Any) -> tuple[np.ndarray, Any]:
        """A strip's new state, and something small for the driver."""


def sweep_rows(sweep: Sweep, tile: Tile, state: np.ndarray, columns: Any) -> tuple[Rows, Sums]:
    """Update the rows of a tile that holds all their cells."""
    sums, totals = sweep.row_sums(tile, state, columns)
    return sweep.update_rows(sums, state), totals
