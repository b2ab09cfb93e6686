"""Which cells to hide together, so that a method is judged on gaps like those it will meet."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from givdist.data.holdout import hidden
from givdist.impute.cells import RowBounds, RowValues

# Known cells are hidden from their rows in at most this many turns.
TURNS = 16
# Past this width, no one column gives another away, and the pairs would take too much room.
WIDEST_PAIRED = 256
LEAST_GAPS = 3
# The share of its variance that a column must explain of another to give it away.
TWINS = 0.98


@dataclass(frozen=True)
class Hiding:
    """Columns of one `variable`, as a category's indicators are, are always hidden together.

    `companions[j, k]` says that `k` gives `j` away and is a gap where it is, as metres do feet.
    """

    variable: np.ndarray
    companions: np.ndarray | None

    @classmethod
    def of(cls, cells: RowBounds, variable: np.ndarray) -> Self:
        if len(variable) > WIDEST_PAIRED:
            return cls(variable, None)
        gaps, unknown = cells.gaps.astype(float), cells.lo < cells.hi
        among_unknown = unknown.T @ gaps / unknown.sum(0).clip(1)[:, None]
        among_known = ~unknown.T @ gaps / (~unknown).sum(0).clip(1)[:, None]
        companions = (among_unknown - among_known > 0.5) & (unknown.T @ gaps >= LEAST_GAPS)
        values, exact = cells.exact_rows().values, (~unknown).astype(float)
        squares = values.T**2 @ exact
        companions &= (values.T @ values) ** 2 > TWINS * squares * squares.T
        companions &= variable[:, None] != variable
        # A twin's compressed copy must go with it.
        companions = companions @ (variable[:, None] == variable)
        return cls(variable, companions.astype(np.float32) if companions.any() else None)

    def with_companions(self, wanted: np.ndarray, some_rows: np.ndarray) -> np.ndarray:
        """New rows may have a gap alone, so only some rows lose the companions too."""
        if self.companions is None:
            return wanted
        return wanted | (wanted @ self.companions > 0) & some_rows[:, None]

    def turns(self, rows: RowValues) -> Iterator[tuple[RowValues, np.ndarray]]:
        """The rest of the rows and the cells that are wanted, until every known cell has been."""
        # An interval's estimate has learned from the hidden cell. A draw would have too, but only
        # as much as the true value could tell.
        rows = replace(rows, values=rows.drawn(0))
        for turn in range(min(TURNS, self.variable.max() + 1)):
            wanted = rows.known & (self.variable % TURNS == turn)
            yield rows.without(self.with_companions(wanted, _half(rows))), wanted

    def like_real_gaps(self, rows: RowValues) -> np.ndarray:
        """The known cells that `turns` hides together with any companions that they have."""
        if self.companions is None:
            return rows.known
        return rows.known & (_half(rows)[:, None] | ~self.companions.any(1))


def _half(rows: RowValues) -> np.ndarray:
    return hidden(0, rows.keys, -2, 0.5)
