"""A second, compressed copy of each skewed column that has too many zeros for a logarithm.

Savings of 0 and of 1,000 differ in kind, but on the linear scale they are as good as equal. The
copies are only predictors.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from givdist.impute.cells import FARTHEST, LEAST_ROWS, RowBounds
from givdist.impute.scales import Scales

# A copy that follows its column more closely than this would add nothing.
MOST_CORRELATION = 0.85


@dataclass(frozen=True)
class Compressed:
    """A copy is the standardised `asinh((x - zero) / unit)` of the working column `parents`."""

    parents: np.ndarray
    zero: np.ndarray
    unit: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, cells: RowBounds, scales: Scales, room: int) -> Self | None:
        """`scales` are those of the cells' columns."""
        found = []
        for j in np.flatnonzero(~scales.logged & (scales.floor == 0)):
            zero = -scales.offset[j] / scales.scale[j]
            amounts = cells.lo[cells.lo[:, j] == cells.hi[:, j], j] - zero
            positive = amounts[amounts > 1e-9]
            if min(len(positive), len(amounts) - len(positive)) < LEAST_ROWS:
                continue
            # A power of two, so that it gives no cell away.
            unit = 2 ** np.floor(np.log2(np.quantile(positive, 0.1)) - 1 + 1e-6)
            copy = np.arcsinh(amounts / unit)
            if np.corrcoef(amounts, copy)[0, 1] < MOST_CORRELATION:
                found.append((j, zero, unit, copy.mean(), copy.std()))
        return cls(*map(np.array, zip(*found[:room], strict=True))) if found and room > 0 else None

    def copies(self, cells: RowBounds) -> np.ndarray:
        """NaN where the column is not exact."""
        lo, hi = cells.lo[:, self.parents], cells.hi[:, self.parents]
        amounts = np.where(lo == hi, lo.clip(-FARTHEST, FARTHEST), np.nan) - self.zero
        return (np.arcsinh(amounts / self.unit) - self.mean) / self.std
