"""From each cell's predictive distribution to estimates, ranges and draws that respect the cell."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from givdist.data.block import Block
from givdist.data.predictive import Estimates as Estimates
from givdist.data.predictive import Normals, Predictive
from givdist.data.scaling import Scaling
from givdist.errors import InputError

# Few enough that the temporary arrays stay in cache.
BAND_CELLS = 2**15
# The distributions of the cells in some rows of a block.
Predict = Callable[[slice], Predictive]
# For some cells of some rows, numbered from the first of those rows: their distributions, and
# their uniform numbers. Both have a row for each draw.
PredictAt = Callable[[slice, np.ndarray], Predictive]
SharesAt = Callable[[slice, np.ndarray], np.ndarray]


def estimate_names(skewed: bool) -> tuple[str, ...]:
    return ("value", "std", "lower", "upper", *(["mean"] if skewed else []))


def check_level(level: float) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"level must be a share between 0 and 1, like 0.9, not {level!r}.")


def estimate_cells(
    block: Block, mean: np.ndarray, std: np.ndarray, scaling: Scaling, level: float
) -> Estimates:
    """`estimate_block`, for cells that are normal with `mean` and `std` in working units."""
    own = scaling.for_block(block)
    return estimate_block(block, lambda rows: Normals.of(mean[rows], std[rows], own), level)


def estimate_block(block: Block, predict: Predict, level: float) -> Estimates:
    """Dense estimates for a block, in the data's units and float type.

    An exact cell keeps its value, and an interval cell gets its distribution within its interval.
    """
    out: Estimates = {}
    largest = np.finfo(block.lo.dtype).max
    for rows in _bands(block):
        for name, values in _band(block.band(rows), predict(rows), level).items():
            if name not in out:
                out[name] = np.empty(block.shape, block.lo.dtype)
            np.minimum(values, largest, out=out[name][rows])
    return out


def draw_block(block: Block, predict: PredictAt, shares: SharesAt, count: int) -> np.ndarray:
    """`count` plausible values for every cell: the quantiles at its uniform numbers.

    Of a cell's repeats, one stands for it, chosen by that number too.
    """
    out, largest = np.empty((count, *block.shape), block.lo.dtype), np.finfo(block.lo.dtype).max
    for rows in _bands(block, count):
        band = block.band(rows)
        listed, where = _informative(band)
        if band.columns is not None:
            order = np.argsort(where, kind="stable")
            listed, where = listed[order], where[order]
        lo, hi = (np.full(math.prod(band.shape), end) for end in (-np.inf, np.inf))
        lo[where], hi[where] = band.lo[listed], band.hi[listed]
        repeats = np.bincount(where, minlength=len(lo))
        cells = np.flatnonzero((lo < hi) | (repeats > 1))
        tables = out[:, rows].reshape(count, -1)
        tables[:], lo, hi, own = lo.astype(out.dtype), lo[cells], hi[cells], shares(rows, cells)
        if repeats.max(initial=0) > 1:
            choices, own = divmod(own * repeats[cells].clip(1), 1)
            chosen = listed.take(np.searchsorted(where, cells) + choices.astype(int), mode="clip")
            lo = np.where(repeats[cells], band.lo[chosen], lo)
            hi, own = np.where(repeats[cells], band.hi[chosen], hi), own.clip(1e-16)
        drawn = np.minimum(predict(rows, cells).quantile(lo, hi, own), largest).astype(out.dtype)
        for table, values in zip(tables, drawn, strict=True):
            table[cells] = values
    return out


def _bands(block: Block, tables: int = 1) -> Iterator[slice]:
    step = max(1, BAND_CELLS * min(tables, 2) // (tables * block.shape[1]))
    return (slice(first, first + step) for first in range(0, block.shape[0], step))


def _informative(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The listed cells that say something, and where each is in the dense block."""
    listed = np.flatnonzero(block.mask & ((block.lo > -np.inf) | (block.hi < np.inf)))
    if block.columns is None:
        return listed, listed
    return listed, np.ravel_multi_index(block.positions(), block.shape)[listed]


def _band(block: Block, predictive: Predictive, level: float) -> Estimates:
    out, own = predictive.gaps(level), predictive.scaling
    listed, where = _informative(block)
    lo, hi = block.lo[listed].astype(np.float64), block.hi[listed].astype(np.float64)
    known = {name: np.zeros_like(lo) if name == "std" else lo.copy() for name in out}
    if block.sigma is not None:
        _add_uncertainty(known, block.sigma[listed], own[where % block.shape[1]], level)
    wide = np.flatnonzero(lo < hi)
    found = predictive.take(where[wide]).intervals(lo[wide], hi[wide], level)
    for name in known:
        known[name][wide] = found[name]
    if block.columns is not None:
        where, known = _join_repeats(where, known, own.log)
    for name in out:
        out[name] = np.ascontiguousarray(out[name])
        out[name].reshape(-1)[where] = known[name]
    return out


def _add_uncertainty(known: Estimates, sigma: np.ndarray, own: Scaling, level: float) -> None:
    """An exact cell keeps its value, and has the range of its measurement."""
    value, sigma = known["value"], np.where(np.isfinite(sigma), sigma, 0)
    floor, ceiling = (np.exp(end) if own.log else end for end in (own.floor, own.ceiling))
    reach = special.ndtri((1 + level) / 2) * sigma
    known["std"][:] = sigma
    known["lower"][:] = np.maximum(value - reach, np.minimum(floor, value))
    known["upper"][:] = np.minimum(value + reach, np.maximum(ceiling, value))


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
    centre = "mean" if "mean" in known else "value"
    out[centre] = average(known[centre])
    scatter = known[centre] - np.repeat(out[centre], counts)
    # hypot adds squares without overflowing.
    out["std"] = np.hypot.reduceat(np.hypot(known["std"], scatter), firsts) / np.sqrt(counts)
    return cells, out
