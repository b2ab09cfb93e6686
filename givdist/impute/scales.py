"""Between the data's units and working units, with each column on the linear or the log scale."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from givdist.data.block import Block
from givdist.data.estimates import Estimates, estimate_cells, estimate_names
from givdist.data.scaling import GAP, Scaling, finite_exp

# In standard deviations. In a column of logs, a zero is taken as a reading under this point.
ZERO_UNDER = -3.0
# A cell's `sigma` counts where it is over this many times its column's usual one, and is not
# slight beside the column's standard deviation.
UNUSUAL_SIGMA, SLIGHT_SIGMA = 2.0, 0.05


@dataclass(frozen=True)
class Scales:
    """By column: a `Scaling`'s arrays, on the log scale where it is `logged`.

    `sigma` is the usual uncertainty of a cell, in working units. The noise that a method learns
    includes that much.
    """

    logged: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    observed: np.ndarray
    sigma: np.ndarray

    @classmethod
    def of(cls, own: Scaling) -> Self:
        logged, sigma = np.full(len(own.scale), own.log), np.full(len(own.scale), np.inf)
        return cls(logged, own.offset, own.scale, own.floor, own.ceiling, own.observed, sigma)

    def __getitem__(self, columns: Any) -> Self:
        return type(self)(**{name: array[columns] for name, array in vars(self).items()})

    def scaling(self, log: bool) -> Scaling:
        """For columns that are all on that scale."""
        names = ("offset", "scale", "floor", "ceiling", "observed")
        return Scaling(log=log, **{name: getattr(self, name) for name in names})

    def where(self, columns: np.ndarray, other: Self) -> Self:
        """These scales in those columns, and the `other` ones elsewhere."""
        pairs = {name: (array, getattr(other, name)) for name, array in vars(self).items()}
        return type(self)(**{name: np.where(columns, *pair) for name, pair in pairs.items()})

    @property
    def ends(self) -> np.ndarray:
        """The floors and the ceilings, in the data's units."""
        ends = np.array([self.floor, self.ceiling])
        return np.exp(ends, out=ends, where=self.logged)

    def to_data(self, working: np.ndarray) -> np.ndarray:
        """Values in the data's units, within bounds. Columns run last."""
        own = np.clip(working * self.scale + self.offset, self.floor, self.ceiling)
        return np.where(self.logged, finite_exp(own), own)

    def to_working(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Dense bounds, with `(-inf, inf)` for a gap. A cell's repeats count as their average."""
        lo, hi = np.empty((2, *block.shape))
        for columns, part, scaling in self._parts(block):
            own = self[columns]
            part = replace(part, lo=part.lo.astype(float), hi=part.hi.astype(float))
            part = own._with_logs(part) if scaling.log else part
            working = scaling.to_working(part)
            ends = own._widened(part, working.lo, working.hi)
            lo[:, columns], hi[:, columns] = _dense(part, working.kinds != GAP, *ends)
        top = (self.ceiling - self.offset) / self.scale
        return lo, np.where((lo > -np.inf) & (lo < hi) & (lo < top), np.minimum(hi, top), hi)

    def estimates(self, block: Block, mean: np.ndarray, std: np.ndarray, level: float) -> Estimates:
        """As `estimate_cells`, and with a `mean` on either scale."""
        out = {name: np.empty(block.shape, block.lo.dtype) for name in estimate_names(skewed=True)}
        for columns, part, scaling in self._parts(block):
            if scaling.log:
                # An interval that has no logarithm is taken at its top.
                part = replace(part, lo=np.where(part.hi <= 0, part.hi, part.lo))
            found = estimate_cells(part, mean[:, columns], std[:, columns], scaling, level)
            for name, values in out.items():
                values[:, columns] = found.get(name, found["value"])
        return out

    def _parts(self, block: Block) -> Iterator[tuple[Any, Block, Scaling]]:
        block = replace(block, origin=(block.origin[0], 0))
        for log in (False, True):
            columns = np.flatnonzero(self.logged == log)
            if len(columns) == len(self.logged):
                yield slice(None), block, self.scaling(log)
            elif len(columns):
                yield columns, block.take_columns(columns), self[columns].scaling(log)

    def _with_logs(self, block: Block) -> Block:
        """A negative cell becomes so small that it is an outlier, and a zero a low interval."""
        if not (logless := block.hi <= 0).any():
            return block
        low = finite_exp(self.offset + ZERO_UNDER * self.scale)[block.positions()[1]]
        tiny, zero = np.finfo(float).tiny, block.hi == 0
        lo = np.where(logless, np.where(zero, 0, tiny), block.lo)
        return replace(block, lo=lo, hi=np.where(logless, np.where(zero, low, tiny), block.hi))

    def _widened(self, block: Block, lo: np.ndarray, hi: np.ndarray) -> tuple[np.ndarray, ...]:
        """A cell that is much less certain than most is an interval, of the variance it adds."""
        if block.sigma is None:
            return lo, hi
        usual = UNUSUAL_SIGMA * self.sigma[block.positions()[1]]
        excess = np.sqrt((self.working_sigma(block) ** 2 - usual**2).clip(0))
        reach = np.where(excess > SLIGHT_SIGMA, np.sqrt(3) * excess, 0)
        return lo - reach, hi + reach

    def working_sigma(self, block: Block) -> np.ndarray:
        """Each exact cell's uncertainty, and 0 where there is none."""
        assert block.sigma is not None
        columns = block.positions()[1]
        size = self.scale[columns] * np.where(self.logged[columns], block.hi, 1)
        known = block.mask & (block.lo == block.hi) & (block.sigma > 0) & (size > 1e-300)
        return np.where(known, block.sigma, 0).clip(max=1e100) / np.where(known, size, 1)


def _dense(block: Block, listed: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> list[np.ndarray]:
    ends = ((lo, -np.inf), (hi, np.inf))
    if block.columns is None:
        return [np.where(listed, end, absent).reshape(block.shape) for end, absent in ends]
    where = np.ravel_multi_index([index[listed] for index in block.positions()], block.shape)
    counts = np.bincount(where, minlength=block.shape[0] * block.shape[1])
    means = [(np.bincount(where, end[listed], len(counts)) / counts.clip(1), a) for end, a in ends]
    return [np.where(counts > 0, mean, absent).reshape(block.shape) for mean, absent in means]
