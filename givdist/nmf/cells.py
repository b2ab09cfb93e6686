"""What a task works out for each cell of a rectangle, once its rows are placed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from givdist.data.block import Block
from givdist.data.estimates import Estimates, Predict, estimate_block
from givdist.data.predictive import Predictive
from givdist.data.scaling import GAP
from givdist.data.survey import to_logs
from givdist.data.tiles import make_tile
from givdist.nmf.leaving_out import without_own
from givdist.nmf.model import Model
from givdist.nmf.posterior import fitted_variance
from givdist.nmf.solvers.newton_sweep import NewtonSweep
from givdist.nmf.state import RowState, Side
from givdist.runtime.plan import cut

# A chunk is worked through in bands of about this many cells, which bounds a task's memory.
BAND_CELLS, LEAST_ROWS = 2**17, 64


@dataclass(frozen=True)
class Rectangle:
    """A block, with the model of its columns alone. Its origin is that of the model."""

    model: Model
    block: Block
    origin: tuple[int, int]
    rows: Side
    columns: Side
    widening: np.ndarray

    @property
    def fitted(self) -> np.ndarray:
        return self.rows.factors @ self.columns.factors.T

    def predict(self, fitted: Any, variance: Any, doubt: Any) -> Predict:
        """`fitted` has a row for each of the block's, and so may `variance`."""

        def band(rows: slice) -> Predictive:
            widening, own = self.widening[rows, None].astype(np.float64), self.model
            spread = variance[rows] if np.ndim(variance) else variance
            noise = spread * widening, own.fit.precision / widening
            return own.spec.likelihood.predictive(fitted[rows], *noise, own.scaling, doubt, 0.0)

        return band

    def unlinked(self) -> np.ndarray | float:
        """The variance that `ranges.unlinked_variance` adds, in the gaps."""
        support = self.model.support
        if support is None or support.unlinked is None:
            return 0.0
        seen = self.block.observed()
        return seen @ support.unlinked.T * (1 - seen)


def apply(
    shared: tuple[Callable[[Rectangle], Estimates], Model], block: Block, rows: Any, columns: Any
) -> Estimates:
    """The model comes without its columns' factors, of which each task is given its own."""
    (function, model), (top, left), (height, width) = shared, block.origin, block.shape
    model = model[left : left + width]
    model = replace(model, fit=replace(model.fit, columns=columns))
    block, side, out = replace(block, origin=(top, 0)), Side.of(columns, model.spec), Estimates()
    for band in cut(height, max(BAND_CELLS // width, LEAST_ROWS)):
        state, where = RowState.of(rows[band], model.spec), (top + band.start, left)
        placed = Side(state.factors, state.covariance)
        own = Rectangle(model, block.band(band), where, placed, side, state.widening)
        for name, values in function(own).items():
            if name not in out:
                out[name] = np.empty(block.shape, values.dtype)
            out[name][band] = values
    return out


def estimate(own: Rectangle, level: float) -> Estimates:
    fitted, variance = own.fitted, fitted_variance(own.rows, own.columns) + own.unlinked()
    block, support = own.block, own.model.support
    if support and (wide := block.mask & (block.lo < block.hi)).any():
        # An interval has already pulled its fitted value just inside, and narrowed its variance.
        # What the other cells say, cut to the interval, is much nearer the truth.
        where, mean, spread = _left_out(own, wide)
        fitted[where], variance[where] = mean, spread  # type: ignore[index]
    predict = own.predict(fitted, variance, support and support.depth_doubt)
    return estimate_block(block, predict, level)


def estimate_left_out(own: Rectangle, level: float) -> Estimates:
    """Each observed cell as a gap."""
    block, (mean, variance) = own.block, np.full((2, *own.block.shape), np.nan)
    where, found, spread = _left_out(own, block.mask)
    mean[where], variance[where] = found, spread
    predict = own.predict(np.nan_to_num(mean), np.nan_to_num(variance), None)
    out = estimate_block(replace(block, mask=np.zeros_like(block.mask)), predict, level)
    return {name: np.where(np.isnan(mean), np.nan, values) for name, values in out.items()}


def _left_out(own: Rectangle, wanted: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """Where the wanted cells are; and each one's fitted value and its variance, without it."""
    model, block, fit = own.model, own.block, own.model.fit
    tile = make_tile(block, model.spec.likelihood.to_working(model.scaling, block))
    sweep = NewtonSweep(model.spec, fit.precision, fit.leverage, model.row_prior)
    mean, variance, _ = without_own(tile, own.rows, sweep.prepare(np.array(fit.columns), 0))
    at = np.flatnonzero(wanted & (tile.kinds != GAP))
    return tuple(each[at] for each in block.positions()), mean[at], variance[at]


def residuals(own: Rectangle) -> Estimates:
    """Of exact cells, on the fitted scale, over their uncertainty or else the model's noise."""
    model, scaling, fitted = own.model, own.model.scaling, own.fitted
    block = to_logs(own.block) if scaling.log else own.block
    exact, plain = block.mask & (block.lo == block.hi), replace(scaling, log=False)
    where = tuple(each[exact] for each in block.positions())
    noise = model.spec.likelihood.predictive(fitted, 0.0, model.fit.precision, plain, None, 0.0)
    sigma = noise.gaps(0.5)["std"][where]
    if block.sigma is not None:
        sigma = np.where(np.isnan(block.sigma[exact]), sigma, block.sigma[exact])
    out = np.full(block.shape, np.nan, block.lo.dtype)
    out[where] = (block.lo[exact] - (fitted * scaling.scale + scaling.offset)[where]) / sigma
    return {"value": out}
