"""Using a fitted model on data: its rows' factors, its cells' estimates, and its likelihood."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from givdist.data.block import Block
from givdist.data.estimates import Estimates, estimate_cells, estimate_names
from givdist.data.scaling import Scaling
from givdist.data.survey import row_signatures
from givdist.data.tiles import make_tiles
from givdist.kernels.solves import second_moments
from givdist.nmf.model import Model
from givdist.nmf.newton import join_reports
from givdist.nmf.newton_sweep import Form, NewtonSweep, variance_terms
from givdist.nmf.priors import Prior
from givdist.nmf.settling import SettleSweep
from givdist.nmf.start import RandomRows
from givdist.runtime.executor import Executor
from givdist.runtime.grid import Grid
from givdist.runtime.lazy import LazyGrid
from givdist.runtime.passes import TiledGrid
from givdist.runtime.scratch import ScratchStore, as_array
from givdist.runtime.surveying import Surveyed, check_observed, survey_matrix
from givdist.runtime.sweeps import sweep_rows

MOST_STEPS = 60


@dataclass(frozen=True)
class _Settling:
    """What a task needs to settle whole rows."""

    sweep: SettleSweep
    scaling: Scaling
    columns: np.ndarray
    mean_row: np.ndarray


def _settling(model: Model, non_negative: bool = False) -> _Settling:
    sweep = SettleSweep(model.form, model.precision, model.row_prior, non_negative=non_negative)
    mean = model.form.typical_row(model.row_prior, model.columns.dtype)
    return _Settling(sweep, model.scaling, model.columns, mean)


def _settle_block(job: _Settling, block: Block, fitted: Any, signatures: Any) -> np.ndarray:
    sweep, form = job.sweep, job.sweep.form
    state = sweep.begin(np.tile(job.mean_row, (block.shape[0], 1)))
    if fitted is not None:
        # A row that the model was fitted on keeps the factors that it was given then.
        known = row_signatures(block) == signatures
        state[known, : form.width], state[known, -1] = fitted[known], 0
    columns = sweep.prepare(np.array(job.columns), 0)
    for tile in make_tiles(block, job.scaling).tiles:
        for _ in range(MOST_STEPS):
            rows, _ = sweep_rows(sweep, tile, state[tile.rows], columns)
            state[tile.rows] = rows.state
            if not rows.totals[0]:
                break
    return state[:, : form.width + form.spread + 1].copy()


def _settle_by_passes(
    model: Model, job: _Settling, data: xr.Dataset, executor: Executor
) -> tuple[Any, TiledGrid, Surveyed]:
    scratch = ScratchStore(executor)
    surveyed = survey_matrix(data, executor, model.scaling.log, scratch)
    tiles = tiled(data, model.scaling, model.form, surveyed, executor, scratch)
    sweep, rows = job.sweep, RandomRows(tiles.grid.shape[0], job.mean_row)
    if surveyed.fingerprint == model.fingerprint:
        sweep, rows = replace(sweep, pace=0.0), model.rows
    for number in range(MOST_STEPS):
        executor.report("Placing rows", number)
        outcome = tiles.sweep(sweep, rows, model.columns)
        rows = outcome.rows
        if not outcome.row_totals[0]:
            break
    return rows, tiles, surveyed


def tiled(
    data: xr.Dataset,
    scaling: Scaling,
    form: Form,
    surveyed: Surveyed,
    executor: Executor,
    scratch: ScratchStore,
) -> TiledGrid:
    intervals = surveyed.survey.cells - int(surveyed.survey.exact.sum())
    grid = Grid(data, executor, form.cost)
    return TiledGrid(grid, partial(make_tiles, scaling=scaling), scratch, intervals)


def _row_states(
    model: Model, data: xr.Dataset, executor: Executor, for_cells: bool
) -> tuple[LazyGrid, Any]:
    """An array whose rows begin with each row's factors, their covariance and its widening."""
    form, job = model.form, _settling(model, non_negative=not for_cells)
    cost = replace(form.cost, per_row=3 * form.width + 2 * form.spread, per_cell=24)
    lazy = LazyGrid(data, executor, cost, for_cells)
    if not lazy.whole_rows:
        return lazy, _settle_by_passes(model, job, data, executor)[0]
    same_height = model.rows is not None and model.rows.shape[0] == data.sizes["row"]
    fitted = (model.rows, model.signatures) if same_height else (None, None)
    return lazy, lazy.map_rows(_settle_block, job, form.width + form.spread + 1, *fitted)


def row_factors(model: Model, data: xr.Dataset, executor: Executor) -> Any:
    """The non-negative factors of the rows of `data`, lazily."""
    _, states = _row_states(model.without_rows(), data, executor, for_cells=False)
    return as_array(states)[:, : model.form.rank]


def estimates(model: Model, data: xr.Dataset, level: float, executor: Executor) -> dict[str, Any]:
    lazy, states = _row_states(model, data, executor, for_cells=True)
    shared = (model.form, model.scaling, model.precision, level)
    names = estimate_names(model.scaling.log)
    return lazy.map_cells(_estimate_block, shared, names, states, model.columns)


def _estimate_block(
    shared: tuple[Form, Scaling, np.ndarray, float], block: Block, rows: Any, columns: Any
) -> Estimates:
    form, scaling, precision, level = shared
    widening = rows[:, form.width + form.spread, None]
    rows, columns = form.split(np.array(rows)), form.split(np.array(columns))
    variance = 1 / precision[None, block.origin[1] : block.origin[1] + block.shape[1]]
    if form.uncertain:
        variance = variance + np.maximum(second_moments(*rows) @ variance_terms(*columns).T, 0)
    std = np.sqrt(variance * widening)
    return estimate_cells(block, rows[0] @ columns[0].T, std, scaling, level)


def mean_log_likelihood(model: Model, data: xr.Dataset, executor: Executor) -> float:
    """With a prior, the rows' factors are integrated out, so a higher rank does not always win."""
    form = model.form
    rows, tiles, surveyed = _settle_by_passes(model, _settling(model), data, executor)
    check_observed(surveyed.survey)
    # A full pass reports the misfit. The columns that it proposes are not used.
    flat = Prior(np.eye(form.width + 1, form.width))
    sweep = NewtonSweep(form, model.precision, model.row_prior, flat, moves_rows=False)
    outcome = tiles.sweep(sweep, rows, model.columns)
    total = join_reports(outcome).misfit + model.scaling.log_jacobian(surveyed.survey)
    if form.uncertain:
        total += model.row_prior.divergence(*outcome.row_totals)
    return -total / surveyed.survey.cells
