"""From a predictive normal for each cell to an estimate and a range that respect the cell."""

import numpy as np
from scipy import special

from givdist.data.block import Block
from givdist.data.scaling import Scaling, finite_exp
from givdist.errors import InputError
from givdist.kernels.moments import quantiles, truncated_moments

Estimates = dict[str, np.ndarray]
# Few enough that the temporary arrays stay in cache.
BAND_CELLS = 2**15


def estimate_names(log: bool) -> tuple[str, ...]:
    return ("value", "std", "lower", "upper", *(["mean"] if log else []))


def check_level(level: float) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"level must be a share between 0 and 1, like 0.9, not {level!r}.")


def estimate_cells(
    block: Block, mean: np.ndarray, std: np.ndarray, scaling: Scaling, level: float
) -> Estimates:
    """Dense estimates for a block, in the data's units and float type.

    `mean` and `std` give each cell's predictive normal, in working units. An exact cell keeps its
    value, and an interval cell gets the normal truncated to its interval.
    """
    own, (height, width) = scaling.for_block(block), block.shape
    out = {name: np.empty(block.shape, block.lo.dtype) for name in estimate_names(own.log)}
    largest, step = np.finfo(block.lo.dtype).max, max(1, BAND_CELLS // width)
    for first in range(0, height, step):
        rows = slice(first, first + step)
        normals = (
            np.ascontiguousarray(mean[rows] * own.scale + own.offset),
            np.ascontiguousarray(std[rows] * own.scale),
        )
        for name, values in _band(block.band(rows), *normals, own, level).items():
            np.minimum(values, largest, out=out[name][rows])
    return out


def _band(block: Block, mean: np.ndarray, std: np.ndarray, own: Scaling, level: float) -> Estimates:
    out = _gaps(mean, std, own, level)
    where = listed = np.flatnonzero(block.mask & ((block.lo > -np.inf) | (block.hi < np.inf)))
    if block.columns is not None:
        where = np.ravel_multi_index(block.positions(), block.shape)[listed]
    lo, hi = block.lo[listed].astype(np.float64), block.hi[listed].astype(np.float64)
    known = {name: np.zeros_like(lo) if name == "std" else lo.copy() for name in out}
    wide = np.flatnonzero(lo < hi)
    cells = where[wide]
    homes = own[cells % block.shape[1]]
    if block.sigma is not None:
        _add_uncertainty(known, block.sigma[listed], own[where % block.shape[1]], level)
    found = _intervals(mean.take(cells), std.take(cells), lo[wide], hi[wide], homes, level)
    for name in known:
        known[name][wide] = found[name]
    if block.columns is not None:
        where, known = _join_repeats(where, known, own.log)
    for name in out:
        out[name].reshape(-1, copy=False)[where] = known[name]
    return out


def _add_uncertainty(known: Estimates, sigma: np.ndarray, own: Scaling, level: float) -> None:
    """An exact cell keeps its value, and has the range of its measurement."""
    value, sigma = known["value"], np.where(np.isfinite(sigma), sigma, 0)
    floor, ceiling = (np.exp(end) if own.log else end for end in (own.floor, own.ceiling))
    reach = special.ndtri((1 + level) / 2) * sigma
    known["std"][:] = sigma
    known["lower"][:] = np.maximum(value - reach, np.minimum(floor, value))
    known["upper"][:] = np.minimum(value + reach, np.maximum(ceiling, value))


def _gaps(mean: np.ndarray, std: np.ndarray, own: Scaling, level: float) -> Estimates:
    mean = mean + np.where(own.observed, 0, np.nan)
    std = std + 0 * mean
    reach = special.ndtri((1 + level) / 2) * std
    out = {"value": mean, "lower": mean - reach, "upper": mean + reach}
    out = {name: np.clip(values, own.floor, own.ceiling) for name, values in out.items()}
    if own.log:
        return _from_logs(out, np.clip(mean + std**2 / 2, own.floor, own.ceiling), std**2)
    return out | {"std": std}


def _intervals(
    mean: np.ndarray,
    std: np.ndarray,
    lo: np.ndarray,
    hi: np.ndarray,
    own: Scaling,
    level: float,
) -> Estimates:
    low, high, log = lo, hi, own.log
    if log:
        with np.errstate(divide="ignore"):
            low, high = np.log(np.maximum(lo, 0)), np.log(hi)
    low = np.where(own.floor < high, np.maximum(low, own.floor), low)
    high = np.where(own.ceiling > low, np.minimum(high, own.ceiling), high)
    value, variance, log_mass = truncated_moments(mean, std, low, high)
    ends = (low - mean) / std, (high - mean) / std
    lower, upper = (quantiles(*ends, log_mass, (1 + side * level) / 2) for side in (-1, 1))
    out = {
        "value": value,
        "lower": np.clip(mean + std * lower, low, value),
        "upper": np.clip(mean + std * upper, value, high),
    }
    if log:
        # Weighting a normal by exp(k x) moves its mean by k variances.
        once, twice = (truncated_moments(mean + k * std**2, std, low, high)[2] for k in (1, 2))
        # Those masses cancel when the spread is slight, and there it is as good as normal.
        slight = variance < 1e-4
        out = _from_logs(
            out,
            np.where(slight, value + variance / 2, mean + std**2 / 2 + once - log_mass),
            np.where(slight, variance, std**2 + twice - 2 * once + log_mass),
        )
    else:
        out["std"] = np.sqrt(variance)
    return {name: v if name == "std" else np.clip(v, lo, hi) for name, v in out.items()}


def _from_logs(logs: Estimates, log_mean: np.ndarray, log_excess: np.ndarray) -> Estimates:
    """`log_excess` is the log of the mean square over the squared mean."""
    out = {name: finite_exp(values) for name, values in logs.items()}
    with np.errstate(divide="ignore"):
        log_variation = np.log(np.expm1(np.clip(log_excess, 0, 700))) / 2
    return out | {"mean": finite_exp(log_mean), "std": finite_exp(log_mean + log_variation)}


def _join_repeats(where: np.ndarray, known: Estimates, log: bool) -> tuple[np.ndarray, Estimates]:
    """One estimate for each cell: the mean of its observations', on the fitted scale.

    Its range spans theirs and its `std` includes their scatter, so both show a disagreement.
    """
    order = np.argsort(where, kind="stable")
    cells, firsts, counts = np.unique(where[order], return_index=True, return_counts=True)
    if len(cells) == len(where):
        return where, known
    known = {name: values[order] for name, values in known.items()}

    def average(values: np.ndarray, geometric: bool = False) -> np.ndarray:
        with np.errstate(divide="ignore"):
            mean = np.add.reduceat(np.log(values) if geometric else values, firsts) / counts
        # The bounds keep a lone or unanimous exact value to its last bit.
        bounds = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
        return np.clip(np.exp(mean) if geometric else mean, *bounds)

    out = {
        "value": average(known["value"], geometric=log),
        "lower": np.minimum.reduceat(known["lower"], firsts),
        "upper": np.maximum.reduceat(known["upper"], firsts),
    }
    centre = "mean" if log else "value"
    out[centre] = average(known[centre])
    scatter = known[centre] - np.repeat(out[centre], counts)
    # hypot adds squares without overflowing.
    out["std"] = np.hypot.reduceat(np.hypot(known["std"], scatter), firsts) / np.sqrt(counts)
    return cells, out
