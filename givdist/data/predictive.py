"""What a model believes about some cells, in the data's units."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from scipy import special

from givdist.data.scaling import Scaling, finite_exp
from givdist.kernels.moments import quantiles, truncated_moments

Estimates = dict[str, np.ndarray]
# A bound that is this many standard deviations away moves no estimate.
OUT_OF_REACH = 5.0


class Predictive(Protocol):
    """A distribution for each cell of a band. Anything by column runs along the last axis."""

    @property
    def scaling(self) -> Scaling: ...

    def take(self, cells: np.ndarray) -> Self:
        """Those cells of the band, as a flat list. The last two methods need such a list."""

    def gaps(self, level: float) -> Estimates:
        """`value`, `std`, `lower` and `upper`; and `mean`, if `value` is not that."""

    def intervals(self, lo: np.ndarray, hi: np.ndarray, level: float) -> Estimates:
        """The same, for cells that are known to lie between those bounds."""

    def quantile(self, lo: np.ndarray, hi: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """`shares` has a row for each of several draws, and so may the cells' parameters."""


@dataclass(frozen=True)
class Normals:
    """Cells that are normal as they are, as logs, or as `asinh((x - offset) / knee)`."""

    mean: np.ndarray
    std: np.ndarray
    scaling: Scaling
    knee: np.ndarray | None = None
    # Nothing shows how far past a limit the cells lie, so the depth that a normal gives them is
    # in doubt. By column: the standard deviation of its log, or in a draw, what is added to that.
    doubt: np.ndarray | None = None
    # Under heavy tails a gap's range is this many times as wide as the normal's.
    tail_factor: float = 1.0

    @classmethod
    def of(cls, mean: Any, std: Any, scaling: Scaling) -> Self:
        """From working units."""
        return cls(mean * scaling.scale + scaling.offset, std * scaling.scale, scaling)

    def take(self, cells: np.ndarray) -> Self:
        columns = cells % self.mean.shape[-1]
        knee, doubt = (None if own is None else own[columns] for own in (self.knee, self.doubt))
        mean, std = self.mean.take(cells), np.broadcast_to(self.std, self.mean.shape).take(cells)
        return type(self)(mean, std, self.scaling[columns], knee, doubt, self.tail_factor)

    def gaps(self, level: float) -> Estimates:
        mean = self.mean + np.where(self.scaling.observed, 0, np.nan)
        std, (floor, ceiling) = self.std * self.tail_factor + 0 * mean, self._bounds()
        reach = special.ndtri((1 + level) / 2) * std
        ends = {"value": mean, "lower": mean - reach, "upper": mean + reach}
        out = {name: self._to_data(np.clip(end, floor, ceiling)) for name, end in ends.items()}
        out |= self._moments(mean, std**2)
        if self.knee is not None:
            # A reading with relative noise is never just 0, so its floor cuts the normal short.
            near = np.flatnonzero(mean - OUT_OF_REACH * std < floor)
            anywhere = np.full(len(near), np.inf)
            wide = replace(self, std=self.std * self.tail_factor, doubt=None)
            cut = wide.take(near).intervals(-anywhere, anywhere, level)
            for name, values in cut.items():
                np.put(out[name], near, values)
        return out

    def intervals(self, lo: np.ndarray, hi: np.ndarray, level: float) -> Estimates:
        mean, std, (low, high) = self.mean, self.std, self._ends(lo, hi)
        value, variance, log_mass = truncated_moments(mean, std, low, high)
        lower, upper = (
            _quantile(mean, std, low, high, np.full(len(lo), (1 + side * level) / 2))
            for side in (-1, 1)
        )
        lower, upper = np.clip(lower, low, value), np.clip(upper, value, high)
        if self.doubt is not None:
            limit, stretch = self._limit(lo, hi, low, high), special.ndtri((1 + level) / 2)
            lower, upper = (
                _doubted(end, value, limit, stretch * self.doubt).clip(low, high)
                for end in (lower, upper)
            )
            variance = variance + np.nan_to_num(self.doubt * (value - limit)) ** 2
        ends = {"value": value, "lower": lower, "upper": upper}
        out = {name: self._to_data(end) for name, end in ends.items()}
        if self.scaling.log:
            # Weighting a normal by exp(k x) moves its mean by k variances.
            once, twice = (truncated_moments(mean + k * std**2, std, low, high)[2] for k in (1, 2))
            # Those masses cancel when the spread is slight, and there it is as good as normal.
            slight = variance < 1e-4
            out |= _log_normal(
                np.where(slight, value + variance / 2, mean + std**2 / 2 + once - log_mass),
                np.where(slight, variance, std**2 + twice - 2 * once + log_mass),
            )
        else:
            out |= self._moments(value, variance, bounded=False)
        if self.doubt is not None and self.knee is not None:
            out["value"] = self._hedged(out, lo, hi, high)
        return {name: v if name == "std" else np.clip(v, lo, hi) for name, v in out.items()}

    def quantile(self, lo: np.ndarray, hi: np.ndarray, shares: np.ndarray) -> np.ndarray:
        mean, std, (low, high) = self.mean, self.std, self._ends(lo, hi)
        if self.doubt is not None:
            limit = self._limit(lo, hi, low, high)
            more = np.expm1(self.doubt) * ~np.isnan(limit)
            mean, std = mean + more * (mean - np.where(np.isnan(limit), 0, limit)), std + more * std
        found = _quantile(mean, std, low, high, shares)
        if self.knee is not None or self.scaling.log:
            found, low, high = self._to_data(found.clip(low, high)), lo, hi
        known = self.scaling.observed | np.isfinite(lo) | np.isfinite(hi)
        return np.minimum(np.maximum(found, np.where(known, low, np.nan)), np.minimum(high, hi))

    def _hedged(self, out: Estimates, lo: np.ndarray, hi: np.ndarray, high: Any) -> np.ndarray:
        """Nothing shows the shape of the tail under a limit. So the further into it that a cell
        lies, the more its value leans on a plain normal with the same mean and variance."""
        own, value = self.scaling, out["value"].copy()
        at = np.flatnonzero((lo <= 0) & (hi < np.inf) & (value > 0) & (own.floor == 0))
        whole = self.take(at)._moments(self.mean[at], self.std[at] ** 2)
        plain = truncated_moments(whole["mean"], whole["std"], 0, hi[at])[0]
        share = np.sqrt(special.ndtr((self.mean[at] - high[at]) / self.std[at]))
        hedged = value[at] ** (1 - share) * plain**share
        value[at] = np.where(plain > 0, hedged, value[at]).clip(out["lower"][at], out["upper"][at])
        return value

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The floor and the ceiling, on the normal's scale."""
        own = self.scaling
        if self.knee is None:
            return own.floor, own.ceiling
        return self._from_data(own.floor), self._from_data(own.ceiling)

    def _ends(self, lo: np.ndarray, hi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Intervals on the normal's scale, cut to the bounds unless that would leave nothing."""
        low, high, (floor, ceiling) = self._from_data(lo), self._from_data(hi), self._bounds()
        low = np.where(floor < high, np.maximum(low, floor), low)
        high = np.where(ceiling > low, np.minimum(high, ceiling), high)
        # A skewed scale may round a narrow interval's ends together.
        np.nextafter(low, np.inf, out=high, where=high <= low)
        return low, high

    def _limit(self, lo: Any, hi: Any, low: Any, high: Any) -> np.ndarray:
        """The end that a cell is known to lie beyond, on the normal's scale. NaN if it has two."""
        under = (self._from_data(lo) <= self._bounds()[0]) & (hi < np.inf)
        return np.where(under, high, np.where((hi == np.inf) & (lo > -np.inf), low, np.nan))

    def _from_data(self, values: np.ndarray) -> np.ndarray:
        if self.knee is not None:
            return np.arcsinh((values - self.scaling.offset) / self.knee)
        if not self.scaling.log:
            return values
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0))

    def _to_data(self, values: np.ndarray) -> np.ndarray:
        own = self.scaling
        if self.knee is None:
            return finite_exp(values) if own.log else values
        found = own.offset + self.knee * np.sinh(values.clip(-300, 300))
        # Rounding must not carry a value on a bound past it.
        floor, ceiling = self._bounds()
        found = np.where(values >= floor, np.maximum(found, own.floor), found)
        return np.where(values <= ceiling, np.minimum(found, own.ceiling), found)

    def _moments(self, mean: np.ndarray, variance: np.ndarray, bounded: bool = True) -> Estimates:
        """`std` in the data's units, and `mean` if it is not the value, as for a whole normal."""
        own = self.scaling
        if own.log:
            return _log_normal(np.clip(mean + variance / 2, own.floor, own.ceiling), variance)
        if self.knee is None:
            return {"std": np.sqrt(variance)}
        mean, variance = mean.clip(-100, 100), np.minimum(variance, 100)
        square = np.expm1(variance) * (np.exp(variance) * np.cosh(2 * mean) + 1) / 2
        centre = own.offset + self.knee * np.sinh(mean) * np.exp(variance / 2)
        centre = np.clip(centre, own.floor, own.ceiling) if bounded else centre
        return {"mean": centre, "std": self.knee * np.sqrt(square)}


def _quantile(mean: Any, std: Any, low: Any, high: Any, shares: np.ndarray) -> np.ndarray:
    ends = (((end - mean) / std).ravel() for end in (low, high))
    return mean + std * quantiles(*ends, shares.ravel()).reshape(shares.shape)


def _log_normal(log_mean: np.ndarray, log_excess: np.ndarray) -> Estimates:
    """`log_excess` is the log of the mean square over the squared mean."""
    with np.errstate(divide="ignore"):
        log_variation = np.log(np.expm1(np.clip(log_excess, 0, 700))) / 2
    return {"mean": finite_exp(log_mean), "std": finite_exp(log_mean + log_variation)}


def _doubted(end: Any, value: Any, limit: Any, reach: Any) -> np.ndarray:
    """A range's end, when the log of the depth past the limit may also be off by `reach`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        apart = np.log((end - limit) / (value - limit))
        moved = limit + (value - limit) * np.exp(np.sign(apart) * np.hypot(apart, reach))
    return np.where(np.isfinite(moved), moved, end)
