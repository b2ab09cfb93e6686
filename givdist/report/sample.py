"""A bounded sample of a matrix's observed cells, which is all that the data plots hold."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.block import Block
from givdist.data.matrix import from_bounds, naming_cells, shape_of
from givdist.data.sparse import LAYOUT_COORDS, from_records
from givdist.data.survey import Survey
from givdist.errors import InputError
from givdist.matching import column_positions
from givdist.report.fitted import learned_columns
from givdist.runtime.executor import Executor, current_executor
from givdist.runtime.grid import Grid
from givdist.runtime.surveying import Sampling, survey_matrix

SAMPLE = Sampling(cells=2**19, rows=2**17, least_rows=256)
MOST_DENSE_CELLS = 2**21


@dataclass(frozen=True)
class Observations:
    """Cells in the data's units. `row` is a position in the data, and `column` in the model."""

    row: np.ndarray
    column: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    sigma: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: np.ndarray) -> Self:
        return replace(self, **{k: v[which] for k, v in vars(self).items() if v is not None})

    def matrix(self, labels: pd.Index) -> tuple[xr.Dataset, tuple[np.ndarray, np.ndarray]]:
        """These cells for a model of the columns `labels`, and where each is in that matrix."""
        rows, row = np.unique(self.row, return_inverse=True)
        columns, column = np.unique(self.column, return_inverse=True)
        is_full = 4 * len(self) >= len(rows) * len(labels)
        if is_full or not labels.is_unique:
            columns, column = np.arange(len(labels)), self.column
        if is_full:
            lo, hi, sigma = np.full((3, len(rows), len(labels)), np.nan, self.lo.dtype)
            lo[row, column], hi[row, column], sigma[row, column] = self.lo, self.hi, self.sigma
            # The dense layout is the faster, but it cannot hold a repeated cell.
            if np.count_nonzero(~np.isnan(lo)) == len(self):
                dense = from_bounds(lo, hi, sigma=None if self.sigma is None else sigma)
                return dense.assign_coords(column=labels), (row, column)
        names = pd.RangeIndex(len(rows)), labels[columns]
        return from_records(row, column, self.lo, self.hi, *names, self.sigma), (row, column)

    def in_few_rows(self) -> Self:
        """Those of so few rows that a dense result for them is small."""
        cells = self
        while len(rows := np.unique(cells.row)) > 1:
            if len(rows) * len(np.unique(cells.column)) <= MOST_DENSE_CELLS:
                break
            cells = cells[np.isin(cells.row, rows[::2])]
        return cells


@dataclass(frozen=True)
class Sample:
    cells: Observations
    # Of the whole matrix, whose columns are at `positions` in the model.
    survey: Survey
    positions: np.ndarray
    height: int
    is_whole: bool

    @property
    def is_complete(self) -> bool:
        """Whether every cell of the whole matrix is exact."""
        return bool((self.survey.exact == self.height).all())


class SomeRows(NamedTuple):
    """Whole rows with their labels; which of their cells are exact; and intervals by column."""

    data: xr.Dataset
    exact: pd.DataFrame
    censored: pd.Series


def draw_sample(model: Any, data: xr.Dataset) -> Sample:
    """`data` has been through the model's `read`."""
    positions = column_positions(model.columns_, data, type(model).__name__)
    survey, drawn = _surveyed(data, SAMPLE)
    cells, is_whole = _observations(drawn), shape_of(drawn) == shape_of(data)
    row, column = cells.row, cells.column
    if not is_whole:
        row, column = drawn["row"].values[row], drawn["column"].values[column]
    cells = replace(cells, row=row, column=positions[column])
    cells = cells[learned_columns(model)[cells.column]]
    if not len(cells):
        raise InputError("The data has no observed cell to compare the model with.")
    return Sample(cells, survey, positions, data.sizes["row"], is_whole)


def some_rows(data: xr.Dataset) -> SomeRows:
    columns = data.get_index("column")
    survey, drawn = _surveyed(data, Sampling(SAMPLE.cells, 1 + SAMPLE.cells // len(columns)))
    if drawn is not data:
        labels = data.coords.to_dataset().drop_vars(LAYOUT_COORDS, errors="ignore")
        drawn = drawn.assign_coords(labels.isel(row=drawn["row"].values).coords)
        drawn.attrs["table"] = data.attrs.get("table", {})
    cells, exact = _observations(drawn), np.zeros(shape_of(drawn), bool)
    cells = cells[cells.lo == cells.hi]
    exact[cells.row, cells.column] = True
    censored = pd.Series(survey.observed - survey.exact, columns)
    return SomeRows(drawn, pd.DataFrame(exact, columns=columns), censored)


def is_informative(block: Block) -> np.ndarray:
    return block.mask & ((block.lo > -np.inf) | (block.hi < np.inf))


def spaced_sample(count: int, most: int) -> np.ndarray:
    """At most `most` positions out of `count`, in order. They are the same on every call."""
    if count <= most:
        return np.arange(count)
    # A fixed stride would keep meeting the same columns of a matrix laid out by rows.
    edges = np.linspace(0, count, most + 1).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _surveyed(data: xr.Dataset, sampling: Sampling) -> tuple[Survey, xr.Dataset]:
    with current_executor() as executor, naming_cells(data):
        surveyed = survey_matrix(data, executor, False, sampling=sampling)
    assert surveyed.sample is not None
    return surveyed.survey, surveyed.sample


def _observations(data: xr.Dataset) -> Observations:
    pieces = Grid(data, Executor()).sum(_of_block, None)
    return Observations(*map(np.concatenate, zip(*pieces, strict=True)))


def _of_block(_: Any, block: Block) -> list[list[np.ndarray]]:
    row, column = block.positions()
    arrays = (row + block.origin[0], column + block.origin[1], block.lo, block.hi, block.sigma)
    seen = is_informative(block)
    return [[array[seen] for array in arrays if array is not None]]
