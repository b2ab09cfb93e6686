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
from givdist.impute.deep import Blend, Encoder
from givdist.impute.deep_training import train_deep
from givdist.impute.ensemble_training import (
    WIDEST_MIXTURES,
    Settings,
    choose_blend,
    train_ensemble,
)
from givdist.impute.hiding import Hiding
from givdist.impute.judging import LeftOut, choose_shares, likeliest, scores
from givdist.impute.limits import UnderLimits
from givdist.impute.model import ImputerModel
from givdist.impute.posterior import NormalSamples
from givdist.impute.prediction import Fitted, Marginal, calibrated
from givdist.impute.sample import TrainingSample, most_sample_rows
from givdist.impute.screen import Screen
from givdist.impute.standardising import Standardised, default_scales, plain_scales
from givdist.impute.starts import start_intervals
from givdist.kernels.hashing import uniform
from givdist.runtime.executor import Executor

# The ensemble alone learns from a table of up to this many rows. Beside a deep network, it needs
# only the second number.
SHORT_ROWS, SAMPLE_ROWS = 8_000, 3_000
# The deep network solves for each row's gaps, at a cost that grows with their cube.
WIDEST_DEEP, MOST_DEEP_GAPS = 256, 64
# It leaves out this share of the rows, up to a number, and speaks only for columns with many cells.
HELD_OUT_SHARE, MOST_HELD_OUT, LEAST_DEEP_CELLS = 0.03, 2_000, 2_000
DEEP_RIDGE = 0.003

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
    return Trained(model, fitted.facts, scores(model, judged, codes), len(sample.positions))


def train_default(
    data: xr.Dataset,
    sample: TrainingSample,
    settings: Settings,
    scale: str,
    floor: str | None,
    bounds: Bounds,
    pool: Executor,
) -> Trained:
    width = data.sizes["column"]
    deep = _is_long(data) and width - sample.survey.cells / sample.height <= MOST_DEEP_GAPS
    found = default_scales(sample, scale, floor, bounds, deep)
    room = WIDEST_MIXTURES - width if width < WIDEST_MIXTURES else WIDEST_MIXTURES
    categories = Categories.of(data, sample.positions, room)
    codes = categories.codes(data)[sample.positions]
    indicators, row_work = categories.to_working(codes), 10_000 * len(found)
    model = _model(sample, scale, [_untrained(each) for each in found], categories, row_work)
    branches, judged, numbers = [], [], []
    for branch in model.branches:
        if len(branch.columns):
            own = branch.numbers(sample.block)
            screen, spare = Screen.of(own), 0 if deep else room - len(categories.owners)
            own = own.without(screen.severity(own) > 1)
            compressed = Compressed.of(own, branch.scales[branch.columns], spare)
            branch = replace(branch, screen=screen, compressed=compressed)
        cells = branch.cells(sample.block, indicators)
        used = np.flatnonzero(~cells.gaps.all(1))
        own, hiding = cells[used], Hiding.of(cells[used], branch.variables(categories.owners))
        if len(used) < 2 or not own.lo.size:
            fitted = _marginal(start_intervals(own, pool))
        else:
            fitted, rows = train_ensemble(own, hiding, replace(settings, light=deep), pool)
        # Rounded up, so that it gives no cell away.
        highest = np.ceil(2 * np.clip(0, cells.lo, cells.hi).max(0, initial=0)) / 2
        branch = replace(branch, posterior=fitted.posterior, highest=highest[: len(branch.columns)])
        if deep and fitted.facts and 1 < len(hiding.variable) <= WIDEST_DEEP:
            job = _DeepJob(data, model, branch, sample, hiding, settings.seed)
            fitted = job.added_to(fitted, own, rows, sample.positions[used], pool)
        branches.append(replace(branch, predictor=fitted.predictor))
        judged.append(LeftOut.of(branch, cells, used, fitted.left_out))
        numbers.append(cells)
    shares, best = choose_shares(judged), likeliest(judged)
    # Only the branch that draws needs its posterior.
    kept = (own if n == best else replace(own, posterior=None) for n, own in enumerate(branches))
    model = replace(model, branches=tuple(kept), shares=shares, likeliest=best)
    model = replace(
        model, under_limits=_under_limits(sample, branches, numbers, settings.seed, pool)
    )
    trained_on = sample.height if "deep_units" in fitted.facts else len(sample.positions)
    return Trained(model, fitted.facts, scores(model, judged, codes), trained_on)


@dataclass(frozen=True)
class _DeepJob:
    data: xr.Dataset
    model: ImputerModel
    branch: Branch
    sample: TrainingSample
    hiding: Hiding
    seed: int

    def added_to(
        self,
        fitted: Fitted,
        cells: RowBounds,
        rows: RowValues,
        positions: np.ndarray,
        pool: Executor,
    ) -> Fitted:
        """Train the deep network, and blend it with the ensemble on rows that both left out."""
        height, branch, seed = self.sample.height, self.branch, self.seed
        count = int(min(MOST_HELD_OUT, HELD_OUT_SHARE * height))
        held = np.sort(np.argsort(uniform(seed, positions, -4))[:count])
        encoder = Encoder.of(fitted.posterior.centre().draw(cells, seed, positions), height)
        network = train_deep(
            self.data, self.model, branch, encoder, self.hiding, positions[held], seed, pool
        )
        normals = np.zeros((2, *rows.known.shape))
        for rest, wanted in self.hiding.turns(rows[held]):
            normals[:, held] += np.where(wanted, network.predict(rest, wanted, withheld=True), 0)
        usable = self.hiding.like_real_gaps(rows)
        judged = usable & np.isin(np.arange(len(rows)), held)[:, None]
        errors = np.array([fitted.left_out[0], normals[0]]) - rows.values
        shares = choose_blend([errors[:, own, j] for j, own in enumerate(judged.T)], DEEP_RIDGE)[1]
        rare = np.flatnonzero(self.sample.survey.observed[branch.columns] < LEAST_DEEP_CELLS)
        shares[rare], judged[:, rare] = 0, usable[:, rare]
        blend = Blend(fitted.predictor, network, shares)
        facts = fitted.facts | {"deep_units": network.weights.embeddings.shape[1]}
        predicted = blend.blended(fitted.left_out, (normals[0], normals[1]))
        return replace(
            calibrated(blend, facts, rows, predicted, judged, flexible=True),
            posterior=fitted.posterior,
        )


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
