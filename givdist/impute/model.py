"""A fitted imputer: how it is trained from a table, applied to blocks, and saved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from givdist.data.block import Block
from givdist.data.estimates import Estimates, estimate_cells, estimate_names
from givdist.data.matrix import shape_of
from givdist.data.scaling import Scaling
from givdist.data.survey import Survey
from givdist.impute.baselines import last_of
from givdist.impute.cells import RowBounds, RowValues, as_block, standardising
from givdist.impute.factors import most_components, vbpca_sweeps
from givdist.impute.prediction import Fitted, Marginal, estimate_intervals, predict_cells
from givdist.impute.saving import pack, unpack
from givdist.runtime.executor import Executor
from givdist.runtime.lazy import LazyGrid
from givdist.runtime.plan import Cost, cut
from givdist.runtime.surveying import Sampling, check_observed, survey_matrix
from givdist.store.arrays import CHUNK_CELLS

SAMPLE_CELLS = 2**19
# A wide table keeps this many rows in its sample, if they have no more cells than this.
LEAST_ROWS, MOST_CELLS = 500, 2**22
# Rows are predicted and estimated in batches of about these sizes, which bounds temporary arrays.
BATCH_ROWS, BATCH_CELLS = 2048, 2**17
# Rows are shared out in several tasks to a thread, if each task has this much work.
TASKS_PER_THREAD, TASK_WORK = 6, 2**23
# The model that gives intervals their first estimates.
STARTING_RANK, STARTING_ROUNDS, STARTING_SWEEPS = 8, 12, 4

Trainer = Callable[[RowBounds, RowValues, Executor], Fitted]


@dataclass(frozen=True)
class ImputerModel:
    """`predictor` works on the `columns` that vary. The others are taken at their means.

    `row_work` is about how many cells could be read in the time that a row takes to predict.
    """

    scaling: Scaling
    columns: np.ndarray
    predictor: Any
    row_work: int

    def for_columns(self, positions: np.ndarray) -> Self:
        """For data whose columns were at those `positions` in the fit, and that may lack some."""
        absent = np.setdiff1d(np.arange(len(self.scaling.scale)), positions)
        order = np.append(positions, absent)
        return replace(self, scaling=self.scaling[order], columns=np.argsort(order)[self.columns])

    def estimates(self, data: xr.Dataset, level: float, pool: Executor) -> dict[str, Any]:
        """Lazy arrays of the estimates and their ranges."""
        height, width = shape_of(data)
        cost = Cost(per_row=2 * width, per_cell=2, whole_rows=True)
        share = max(-(-height // (TASKS_PER_THREAD * pool.threads)), TASK_WORK // self.row_work)
        lazy = LazyGrid(data, pool, cost, most_rows=max(1, min(CHUNK_CELLS // width, share)))
        normals = lazy.map_rows(_predict_block, self, 2 * width)
        names = estimate_names(self.scaling.log)
        return lazy.map_cells(_estimate_block, (self.scaling, level), names, normals)

    def to_dataset(self) -> xr.Dataset:
        arrays: dict[str, Any] = {}
        layout = pack((self.columns, self.predictor, self.row_work), "model", arrays)
        attrs = {"layout": layout, "log": self.scaling.log}
        return xr.Dataset(self.scaling.to_variables() | arrays, attrs=attrs)

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self:
        scaling = Scaling.from_variables(saved, saved.attrs["log"])
        return cls(scaling, *unpack(saved.attrs["layout"], saved.encoding["stored"]))


@dataclass(frozen=True)
class TrainingSample:
    """A bounded sample of a table's rows, and a survey of all of them."""

    block: Block
    survey: Survey

    @classmethod
    def of(cls, data: xr.Dataset, most_rows: int, log: bool, seed: int, pool: Executor) -> Self:
        # Sparse rows are made dense, so it is the width that counts and not the records.
        width = shape_of(data)[1]
        rows = min(most_rows, max(SAMPLE_CELLS // width, min(LEAST_ROWS, MOST_CELLS // width)))
        surveyed = survey_matrix(data, pool, log, sampling=Sampling(2**62, rows, seed))
        check_observed(surveyed.survey)
        assert surveyed.sample is not None
        return cls(as_block(surveyed.sample), surveyed.survey)


def train_on(
    sample: TrainingSample, trainer: Trainer, log: bool, floor: str | None, pool: Executor
) -> tuple[Scaling, np.ndarray, Fitted]:
    """The scaling, the columns that vary, and the method that was trained on those."""
    scaling, varies = standardising(sample.block, sample.survey, log, floor)
    columns = np.flatnonzero(varies)
    if not len(columns):
        return scaling, columns, Fitted(Marginal(np.zeros(0), np.zeros(0)), {})
    cells = RowBounds.of(sample.block, scaling, columns)
    cells = cells[np.flatnonzero(~cells.gaps.all(1))]
    rows = cells.exact_rows()
    if cells.intervals.any():
        (rows,) = pool.map(_start_intervals, [cells], None, "Estimating intervals")
    if len(columns) == 1 or len(rows) == 1:
        return scaling, columns, Fitted(Marginal.of(rows), {})
    return scaling, columns, trainer(cells, rows, pool)


def _start_intervals(_: None, cells: RowBounds) -> RowValues:
    """Estimates of the intervals to train on, so that no column is learned from its exact cells
    alone. They come from each column by itself, and then from a low-rank model of all of them.
    """
    width = cells.lo.shape[1]
    rows = estimate_intervals(Marginal(np.zeros(width), np.ones(width)), cells)[0]
    for _round in range(STARTING_ROUNDS):
        rows = estimate_intervals(Marginal.of(rows), cells)[0]
    rank = most_components(cells.lo.shape, STARTING_RANK)
    for _round in range(STARTING_ROUNDS):
        sweeps = vbpca_sweeps(rows, rank, 1e-3, noise_by_column=True)
        rows = estimate_intervals(last_of(sweeps, STARTING_SWEEPS)[1], cells)[0]
    return rows


def _predict_block(model: ImputerModel, block: Block) -> np.ndarray:
    """For each row, the means of its cells and then their standard deviations."""
    height, width = block.shape
    mean, std = np.zeros((height, width)), np.ones((height, width))
    fitted_width, listed = len(model.scaling.scale), model.columns < width
    for part in cut(height, max(1, min(BATCH_ROWS, BATCH_CELLS // fitted_width))):
        if not listed.any():
            break
        band = block.band(part)
        # A sparse block need not have every column of the fit. Those that it lacks are gaps.
        band = replace(band, shape=(band.shape[0], fitted_width))
        normals = predict_cells(model.predictor, RowBounds.of(band, model.scaling, model.columns))[
            1
        ]
        mean[part, model.columns[listed]] = normals[0][:, listed]
        std[part, model.columns[listed]] = np.sqrt(normals[1][:, listed])
    return np.hstack([mean, std])


def _estimate_block(
    shared: tuple[Scaling, float], block: Block, normals: np.ndarray, _: None
) -> Estimates:
    columns = slice(block.origin[1], block.origin[1] + block.shape[1])
    mean, std = (half[:, columns] for half in np.hsplit(normals, 2))
    return estimate_cells(block, mean, std, *shared)
