"""From a table to a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.bounds import Bounds
from givdist.impute.blending import cells_where, is_under_limit
from givdist.impute.branch import Branch
from givdist.impute.categories import Categories
from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.compressed import Compressed
from givdist.impute.ensemble_training import (
    WIDEST_MIXTURES,
    EnsembleSettings,
    train_ensemble,
)
from givdist.impute.every_row import EveryRow
from givdist.impute.hiding import Hiding
from givdist.impute.judging import LeftOut, choose_shares, judged_categories, likeliest, scores
from givdist.impute.limits import UnderLimits
from givdist.impute.model import ImputerModel
from givdist.impute.posterior import NormalSamples
from givdist.impute.prediction import Fitted, Marginal
from givdist.impute.sample import TrainingSample, most_sample_rows
from givdist.impute.screen import Screen
from givdist.impute.standardising import Standardised, default_scales, plain_scales
from givdist.impute.starts import start_intervals
from givdist.runtime.executor import Executor

# The ensemble alone learns from a table of up to this many rows. Beside a deep network, it needs
# only the second number.
SHORT_ROWS, SAMPLE_ROWS = 8_000, 6_000
# The deep network solves for each row's gaps, at a cost that grows with their cube.
WIDEST_DEEP, MOST_DEEP_GAPS = 256, 64
# Categories bring a table up to this width before they give up their rarer levels.
USUAL_WIDTH = 64

Trainer = Callable[[RowBounds, RowValues, Executor], Fitted]


@dataclass(frozen=True)
class Trained:
    model: ImputerModel
    facts: dict[str, Any]
    scores: pd.DataFrame
    rows: int


def default_sample_rows(data: xr.Dataset) -> int:
    return SAMPLE_ROWS if _is_long(data) else SHORT_ROWS


def _is_long(data: xr.Dataset) -> bool:
    width = data.sizes["column"]
    return width <= WIDEST_DEEP and data.sizes["row"] > min(SHORT_ROWS, most_sample_rows(width))


def train_plain(
    sample: TrainingSample,
    trainer: Trainer,
    scale: str,
    floor: str | None,
    bounds: Bounds,
    row_work: int,
    pool: Executor,
) -> Trained:
    """A method as it was published: on the numbers alone, and on one scale."""
    found = plain_scales(sample, scale == "log", floor, bounds)
    branch, codes = _untrained(found), np.empty((len(sample.positions), 0), np.int8)
    cells = branch.cells(sample.block, Categories().to_working(codes))
    used = np.flatnonzero(~cells.gaps.all(1))
    rows = start_intervals(cells[used], pool)
    fitted = _marginal(rows) if min(rows.values.shape) < 2 else trainer(cells[used], rows, pool)
    branch = replace(branch, predictor=fitted.predictor)
    model = _model(sample, scale, [branch], Categories(), row_work)
    judged = [LeftOut.of(branch, cells, used, fitted.left_out)]
    return Trained(model, fitted.facts, scores(model, judged, [], codes), len(sample.positions))


def train_default(
    data: xr.Dataset,
    sample: TrainingSample,
    settings: EnsembleSettings,
    scale: str,
    floor: str | None,
    bounds: Bounds,
    pool: Executor,
) -> Trained:
    width = data.sizes["column"]
    deep = _is_long(data) and width - sample.survey.cells / sample.height <= MOST_DEEP_GAPS
    factorised = not deep and not sample.is_whole
    found = default_scales(sample, scale, floor, bounds, deep, one_scale=factorised)
    room = max(USUAL_WIDTH - width, 0) if width < WIDEST_MIXTURES else USUAL_WIDTH
    categories = Categories.of(data, sample.positions, room)
    codes = categories.codes(data)[sample.positions]
    indicators, row_work = categories.to_working(codes), 10_000 * len(found)
    model = _model(sample, scale, [_untrained(each) for each in found], categories, row_work)
    # Beside a branch that is all logs, the linear one gets a small share, and so little time.
    minor = found[-1].scales.logged[found[-1].varies].all()
    branches, judged, numbers = [], [], []
    for untrained, standardised in zip(model.branches, found, strict=True):
        settings = replace(settings, alike=standardised.alike)
        spare = room - len(categories.owners) if sample.is_whole else 0
        branch = _screened(untrained, sample, spare)
        cells = branch.cells(sample.block, indicators)
        used = np.flatnonzero(~cells.gaps.all(1))
        own, hiding = cells[used], Hiding.of(cells[used], branch.variables(categories.owners))
        if len(used) < 2 or not own.lo.size:
            fitted = _marginal(start_intervals(own, pool))
        else:
            light = not sample.is_whole or (minor and untrained is not model.branches[-1])
            fitted, rows = train_ensemble(own, hiding, replace(settings, light=light), pool)
        # Rounded up, so that it gives no cell away.
        highest = np.ceil(2 * np.clip(0, cells.lo, cells.hi).max(0, initial=0)) / 2
        branch = replace(branch, posterior=fitted.posterior, highest=highest[: len(branch.columns)])
        if fitted.facts and not sample.is_whole and len(branch.columns):
            where = sample.positions[used]
            rest = EveryRow(data, sample, branch, hiding, fitted, rows, where, settings.seed)
            fitted = rest.with_network(model, own, pool) if deep else rest.with_factorisation()
        branches.append(replace(branch, predictor=fitted.predictor))
        judged.append(LeftOut.of(branch, cells, used, fitted.left_out))
        numbers.append(cells)
    best, limits = likeliest(judged), _under_limits(sample, branches, numbers, settings.seed, pool)
    # Only the branch that draws needs its posterior.
    kept = tuple(
        own if n == best else replace(own, posterior=None) for n, own in enumerate(branches)
    )
    exact = branches[-1].exact_numbers(numbers[-1])
    categories, chances = judged_categories(categories, judged, exact, codes)
    model = replace(
        model,
        categories=categories,
        branches=kept,
        shares=choose_shares(judged),
        likeliest=best,
        under_limits=limits,
    )
    trained_on = sample.height if {"deep_units", "rank"} & set(fitted.facts) else len(codes)
    return Trained(model, fitted.facts, scores(model, judged, chances, codes), trained_on)


def _screened(branch: Branch, sample: TrainingSample, room: int) -> Branch:
    """With its screen, and as many compressed copies as it needs and has `room` for."""
    if not len(branch.columns):
        return branch
    numbers = branch.numbers(sample.block)
    screen = Screen.of(numbers)
    believed = numbers.without(screen.severity(numbers) > 1)
    compressed = Compressed.of(believed, branch.scales[branch.columns], room)
    return replace(branch, screen=screen, compressed=compressed)


def _under_limits(
    sample: TrainingSample,
    branches: list[Branch],
    cells: list[RowBounds],
    seed: int,
    pool: Executor,
) -> UnderLimits:
    columns, parts = np.intersect1d(branches[0].columns, branches[-1].columns), []
    for branch, own in zip(branches, cells, strict=True):
        at = np.searchsorted(branch.columns, columns)
        parts.append((branch.scales[columns], RowBounds(own.lo[:, at], own.hi[:, at], own.keys)))
    under = cells_where(sample.block, is_under_limit(sample.block))
    above = cells_where(sample.block, sample.block.mask) & ~under
    return UnderLimits.tested(parts, under[:, columns], seed, pool).by_column(above.sum(0))


def _untrained(found: Standardised) -> Branch:
    return Branch(found.scales, np.flatnonzero(found.varies), None)


def _marginal(rows: RowValues) -> Fitted:
    own, unjudged = Marginal.of(rows), np.full(rows.values.shape, np.nan)
    posterior = NormalSamples(own.mean[None], np.diag(own.variance)[None])
    return Fitted(own, {}, (unjudged, unjudged), posterior)


def _model(
    sample: TrainingSample, scale: str, branches: list[Branch], categories: Categories, work: int
) -> ImputerModel:
    block, own = sample.block, branches[0].scales
    width, columns = block.shape[1], block.positions()[1]

    def any_cell(which: np.ndarray) -> np.ndarray:
        return np.bincount(columns[which & block.mask], minlength=width) > 0

    # What lies under a detection limit is a fraction, however the values above it are rounded.
    whole = sample.survey.levels.whole & ~any_cell(is_under_limit(block))
    ends = own.ends[:, columns]
    piled = any_cell((block.lo == block.hi) & np.isclose(block.lo, ends, 1e-9, 0).any(0))
    model = ImputerModel(scale, tuple(branches), categories, np.zeros(width), 0, whole, piled, work)
    return replace(model, positions=np.arange(width))
