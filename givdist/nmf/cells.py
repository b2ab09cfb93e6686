"""What a task works out for each cell of a rectangle, once its rows are placed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from givdist.data.block import Block
from givdist.data.estimates import Estimates, Predict, draw_block, estimate_block
from givdist.data.predictive import Predictive
from givdist.data.scaling import GAP
from givdist.data.survey import to_logs
from givdist.data.tiles import make_tile
from givdist.kernels.hashing import uniform
from givdist.nmf.leaving_out import without_own
from givdist.nmf.model import Model
from givdist.nmf.posterior import drawn, fitted_variance, normal_draws
from givdist.nmf.ranges import depth_doubt
from givdist.nmf.solvers.newton_sweep import NewtonSweep
from givdist.nmf.state import RowState, Side

# A column's noise is known at least as well as from this many cells, by way of the others'.
LEAST_FREEDOM = 4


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

    def predict(
        self, fitted: Any, variance: Any, precision: Any, doubt: Any, shift: Any = 0.0
    ) -> Predict:
        """Each array has a row for each of the block's, but `precision` and `doubt`."""

        def band(rows: slice) -> Predictive:
            widening, own = self.widening[rows, None].astype(np.float64), self.model
            spread, moved = (each[rows] if np.ndim(each) else each for each in (variance, shift))
            noise = spread * widening, precision / widening
            return own.spec.likelihood.predictive(fitted[rows], *noise, own.scaling, doubt, moved)

        return band

    def unlinked(self) -> np.ndarray | float:
        """The variance that `ranges.unlinked_variance` adds, in the gaps."""
        if self.model.unlinked is None:
            return 0.0
        extra = np.tile(self.model.unlinked, (self.block.shape[0], 1))
        extra[tuple(where[self.block.mask] for where in self.block.positions())] = 0
        return extra

    def doubt(self, with_shape: bool = True) -> np.ndarray | None:
        return None if self.model.exact is None else depth_doubt(self.model.exact, with_shape)


def apply(
    shared: tuple[Callable[[Rectangle], Estimates], Model], block: Block, rows: Any, columns: Any
) -> Estimates:
    """The model comes without its columns' factors, of which each task is given its own."""
    (function, model), (top, left) = shared, block.origin
    model = model[left : left + block.shape[1]]
    model = replace(model, fit=replace(model.fit, columns=columns))
    state, block = RowState.of(rows, model.spec), replace(block, origin=(top, 0))
    sides = Side(state.factors, state.covariance), Side.of(columns, model.spec)
    return function(Rectangle(model, block, (top, left), *sides, state.widening))


def estimate(own: Rectangle, level: float) -> Estimates:
    variance = fitted_variance(own.rows, own.columns) + own.unlinked()
    predict = own.predict(own.fitted, variance, own.model.fit.precision, own.doubt())
    return estimate_block(own.block, predict, level)


def estimate_left_out(own: Rectangle, level: float) -> Estimates:
    """Each observed cell as a gap."""
    model, block, fit = own.model, own.block, own.model.fit
    tile = make_tile(block, model.spec.likelihood.to_working(model.scaling, block))
    sweep = NewtonSweep(model.spec, fit.precision, fit.leverage, model.row_prior)
    found = without_own(tile, own.rows, sweep.prepare(np.array(fit.columns), 0))
    seen, (mean, variance) = tile.kinds != GAP, np.full((2, *block.shape), np.nan)
    where = tuple(each[seen] for each in block.positions())
    mean[where], variance[where] = found[0][seen], found[1][seen]
    predict = own.predict(np.nan_to_num(mean), np.nan_to_num(variance), fit.precision, None)
    out = estimate_block(replace(block, mask=np.zeros_like(block.mask)), predict, level)
    return {name: np.where(np.isnan(mean), np.nan, values) for name, values in out.items()}


def draw(own: Rectangle, seed: int, number: int) -> Estimates:
    """First the columns' factors and noise, then the rows' factors, and then each cell."""
    model, (height, width), (top, left) = own.model, own.block.shape, own.origin
    rows, columns = np.arange(top, top + height), np.arange(left, left + width)
    names = ("columns", "noise", "depth", "links", "rows", "cells")
    seeds = dict(zip(names, (uniform(seed, number, np.arange(6)) * 2**52).astype(int), strict=True))
    precision, doubt, fitted = model.fit.precision, own.doubt(with_shape=False), own.fitted
    if model.exact is not None:
        freedom = model.exact + LEAST_FREEDOM
        precision = precision * special.chdtri(freedom, uniform(seeds["noise"], columns)) / freedom
        doubt = doubt * normal_draws(seeds["depth"], columns)
    sides = drawn(own.rows, rows, seeds["rows"]), drawn(own.columns, columns, seeds["columns"])
    shift = sides[0] @ sides[1].T - fitted
    predict = own.predict(fitted, own.unlinked(), precision, doubt, shift)
    return {
        "value": draw_block(own.block, predict, uniform(seeds["cells"], rows[:, None], columns))
    }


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
