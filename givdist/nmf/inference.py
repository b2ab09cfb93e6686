"""Using a fitted model on data: its rows' factors, its cells' estimates, and its likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.block import Block
from givdist.data.estimates import estimate_names
from givdist.data.survey import row_signatures
from givdist.data.tiles import make_tiles
from givdist.nmf import cells, drawing
from givdist.nmf.diagnosis import diagnose
from givdist.nmf.model import Model
from givdist.nmf.priors import Prior
from givdist.nmf.problem import tiled
from givdist.nmf.solvers.newton import join_reports
from givdist.nmf.solvers.newton_sweep import NewtonSweep, RowTotals
from givdist.nmf.solvers.settling import MOST_STEPS, SettleSweep
from givdist.nmf.starts.random import RandomRows
from givdist.nmf.state import RowState
from givdist.runtime.executor import Executor
from givdist.runtime.lazy import LazyGrid
from givdist.runtime.passes import TiledGrid
from givdist.runtime.plan import cut
from givdist.runtime.scratch import ScratchStore, as_array
from givdist.runtime.surveying import MatrixSurvey, check_observed, survey_matrix


@dataclass(frozen=True)
class _Placed:
    """The rows of some data under a model's columns, as a lazy array of `RowState`s."""

    model: Model
    lazy: LazyGrid
    states: Any

    @classmethod
    def of(cls, model: Model, data: xr.Dataset, executor: Executor, for_cells: bool) -> Self:
        spec, sweep = model.spec, _settling(model)
        cost = replace(spec.cost, per_row=3 * spec.width + 2 * spec.covariance_size, per_cell=12)
        lazy, rows = LazyGrid(data, executor, cost, for_cells), model.fit.rows
        if not lazy.whole_rows:
            return cls(model, lazy, _settle_by_passes(model, sweep, data, executor)[0])
        same_height = rows is not None and rows.shape[0] == data.sizes["row"]
        fitted = (rows, model.signatures) if same_height else (None, None)
        shared = model.without_rows(), sweep
        return cls(model, lazy, lazy.map_rows(_settle_block, shared, sweep.row_width, *fitted))

    def map_cells(self, function: Callable[..., Any], names: Sequence[str]) -> dict[str, Any]:
        """`function` takes a `cells.Rectangle`."""
        model = self.model.without_rows()
        shared = function, replace(model, fit=replace(model.fit, columns=np.empty((0, 0))))
        return self.lazy.map_cells(cells.apply, shared, names, self.states, model.fit.columns)


def _settling(model: Model) -> SettleSweep:
    fit = model.fit
    return SettleSweep(model.spec, fit.precision, fit.leverage, model.row_prior)


def _typical_row(model: Model) -> np.ndarray:
    return model.spec.typical_row(model.row_prior.mean, model.fit.columns.dtype)


def _settle_block(
    shared: tuple[Model, SettleSweep], block: Block, fitted: Any, signatures: Any
) -> np.ndarray:
    (model, sweep), moving = shared, np.ones(block.shape[0], bool)
    factors = np.tile(_typical_row(model), (block.shape[0], 1))
    if fitted is not None:
        # A row that the model was fitted on keeps the factors that it was given then.
        moving = row_signatures(block) != signatures
        factors[~moving] = fitted[~moving]
    state = RowState.at(factors, model.spec, moving).packed()
    columns = sweep.prepare(np.array(model.fit.columns), 0)
    for tile in make_tiles(block, partial(model.spec.likelihood.to_working, model.scaling)).tiles:
        state[tile.rows] = sweep.settle(tile, state[tile.rows], columns)
    return state


def _settle_by_passes(
    model: Model, sweep: SettleSweep, data: xr.Dataset, executor: Executor
) -> tuple[Any, TiledGrid, MatrixSurvey]:
    scratch = ScratchStore(executor)
    stats = survey_matrix(data, executor, model.scaling.log, scratch)
    intervals = stats.survey.cells - int(stats.survey.exact.sum())
    tiles = tiled(data, model.scaling, model.spec, intervals, executor, scratch)
    rows = RandomRows(tiles.grid.shape[0], _typical_row(model))
    if stats.fingerprint == model.fingerprint:
        sweep, rows = replace(sweep, pace=0.0), model.fit.rows
    for number in range(MOST_STEPS):
        executor.report("Placing rows", number)
        outcome = tiles.sweep(sweep, rows, model.fit.columns)
        rows, (moving,) = outcome.rows, outcome.row_totals
        if not moving:
            break
    return rows, tiles, stats


def row_factors(model: Model, data: xr.Dataset, executor: Executor) -> Any:
    """The factors of the rows of `data`, lazily."""
    # With an intercept, 0 is only where the lowest fitted row is. A new row may lie under that.
    placed = _Placed.of(
        model if model.spec.intercept else model.without_rows(), data, executor, for_cells=False
    )
    return as_array(placed.states)[:, : model.spec.rank]


def estimates(
    model: Model, data: xr.Dataset, level: float, executor: Executor, left_out: bool = False
) -> dict[str, Any]:
    names = estimate_names(model.scaling.log or model.spec.likelihood.is_skewed)
    placed = _Placed.of(model.with_covariances() if left_out else model, data, executor, True)
    function = cells.estimate_left_out if left_out else cells.estimate
    return placed.map_cells(partial(function, level=level), names)


def draws(model: Model, data: xr.Dataset, count: int, seed: int, executor: Executor) -> list[Any]:
    placed = _Placed.of(model.with_covariances(), data, executor, for_cells=True)
    tables: dict[str, Any] = {}
    for part in cut(count, drawing.AT_ONCE):
        numbers = range(part.start, part.stop)
        function = partial(drawing.draw, seed=seed, numbers=numbers)
        tables |= placed.map_cells(function, list(map(str, numbers)))
    return list(tables.values())


def residuals(model: Model, data: xr.Dataset, executor: Executor) -> Any:
    placed = _Placed.of(model, data, executor, for_cells=True)
    return placed.map_cells(cells.residuals, ["value"])["value"]


def outliers(model: Model, data: xr.Dataset, executor: Executor) -> pd.DataFrame:
    rows, tiles, _ = _settle_by_passes(model, _settling(model), data, executor)
    return diagnose(tiles, model.spec, replace(model.fit, rows=rows), model.scaling, data).outliers


def mean_log_likelihood(model: Model, data: xr.Dataset, executor: Executor) -> float:
    """With a prior, the rows' factors are integrated out, so a higher rank does not always win."""
    spec, fit = model.spec, model.fit
    rows, tiles, stats = _settle_by_passes(model, _settling(model), data, executor)
    check_observed(stats.survey)
    # A full pass reports the misfit. The columns that it proposes are not used.
    flat = Prior(np.eye(spec.width + 1, spec.width))
    sweep = NewtonSweep(spec, fit.precision, fit.leverage, model.row_prior, flat, moves_rows=False)
    outcome = tiles.sweep(sweep, rows, fit.columns)
    total = join_reports(outcome).misfit + RowTotals(*outcome.row_totals).divergence
    jacobian = 0 if spec.likelihood.discrete else model.scaling.log_jacobian(stats.survey)
    return -float(total + jacobian) / stats.survey.cells
