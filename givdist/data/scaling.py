"""Between the data's units and the working units of a fit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from givdist.data.block import Block
from givdist.data.bounds import Bounds
from givdist.data.survey import Survey, to_logs
from givdist.kernels import cells

# The kinds of cell in `Working.kinds`. Any higher kind is an interval.
GAP, EXACT = 0, 1
_BY_COLUMN = ("floor", "offset", "scale", "observed", "ceiling")


@dataclass(frozen=True)
class Working:
    """A block's cells in working units. `points` has a number for each, and 0 in the gaps."""

    points: np.ndarray
    kinds: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    # The points as a likelihood compares them. It may also have moved `lo` and `hi` to that scale.
    targets: np.ndarray
    # How many times as precise as its column's typical cell each is, in standard deviations.
    sharpness: np.ndarray | None = None
    # The part of the cells' negative log-likelihood that no factor or precision changes.
    constant: float = 0.0


@dataclass(frozen=True)
class Scaling:
    """A working value is `(x - offset) / scale`, of `log x` on the log scale.

    `floor` and `ceiling` are the least and the most that a column's cells can be (or their logs).
    `observed` is whether the column had any cell to learn from.
    """

    log: bool
    floor: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    observed: np.ndarray
    ceiling: np.ndarray

    @classmethod
    def of(cls, survey: Survey, log: bool, floor: str | None, offset: Any, scale: Any) -> Self:
        floored = survey.never_negative & (floor == "auto" and not log)
        zeros = np.zeros(len(floored))
        least = np.where(floored, 0, -np.inf)
        return cls(log, least, zeros + offset, zeros + scale, survey.observed > 0, zeros + np.inf)

    def within(self, bounds: Bounds) -> Self:
        lower, upper = bounds
        if self.log:
            with np.errstate(divide="ignore"):
                lower, upper = np.log(np.maximum(lower, 0)), np.log(np.maximum(upper, 0))
        # A bound that is given takes the place of the floor at zero.
        return replace(self, floor=np.where(np.isinf(lower), self.floor, lower), ceiling=upper)

    def __getitem__(self, columns: Any) -> Self:
        return type(self)(self.log, *(getattr(self, name)[columns] for name in _BY_COLUMN))

    def for_block(self, block: Block) -> Self:
        return self[block.origin[1] : block.origin[1] + block.shape[1]]

    def to_working(self, block: Block) -> Working:
        own, dtype = self.for_block(block), block.lo.dtype
        block = to_logs(block) if self.log else block
        points, lo, hi = (np.empty(len(block.lo), dtype) for _ in range(3))
        kinds = np.empty(len(points), np.uint8)
        by_column = (array.astype(dtype) for array in (own.floor, own.offset, 1 / own.scale))
        cells.rescale(*block.arrays, *by_column, points, kinds, lo, hi)
        return Working(points, kinds, lo, hi, points)

    def to_data(self, working: Any) -> Any:
        """Estimates in the data's units, finite and within bounds. Columns run last."""
        fitted = np.clip(working * self.scale + self.offset, self.floor, self.ceiling)
        return finite_exp(fitted) if self.log else fitted

    def log_jacobian(self, survey: Survey) -> float:
        """What a negative log-likelihood gains in going from working units to the data's."""
        return float(survey.exact @ np.log(self.scale) + self.log * survey.exact_sum.sum())

    def to_variables(self) -> dict[str, Any]:
        return {name: ("column", getattr(self, name)) for name in _BY_COLUMN}

    @classmethod
    def from_variables(cls, saved: xr.Dataset, log: bool) -> Self:
        stored = saved.encoding["stored"]
        arrays = {name: stored[name][...] for name in _BY_COLUMN if name in stored}
        # Format version 1 has no ceiling.
        return cls(log, **{"ceiling": np.full(len(arrays["floor"]), np.inf)} | arrays)


def finite_exp(logs: Any) -> Any:
    return np.exp(np.minimum(logs, 709.0))
