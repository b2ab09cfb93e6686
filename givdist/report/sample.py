"""A bounded sample of a matrix's observed cells, which is all that the data plots hold."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.block import Block
from givdist.data.matrix import from_bounds, naming_cells, shape_of
from givdist.data.sparse import from_records
from givdist.data.survey import Survey
from givdist.errors import InputError
from givdist.nmf.estimator import IntervalNMF
from givdist.report.fitted import learned_columns
from givdist.runtime.executor import Executor, current_executor
from givdist.runtime.grid import Grid
from givdist.runtime.surveying import Sampling, survey_matrix

SAMPLE = Sampling(cells=2**19, rows=2**17, least_rows=256)


@dataclass(frozen=True)
class Cells:
    """Observations in the data's units. `row` is a position in the data, `column` in the model."""

    row: np.ndarray
    column: np.ndarray
    lo: np.ndarray
    hi: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(self.row[which], self.column[which], self.lo[which], self.hi[which])

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> xr.Dataset:
        """An interval matrix of those rows and columns, which are sorted and hold every cell."""
        row, column = np.searchsorted(rows, self.row), np.searchsorted(columns, self.column)
        shape = (len(rows), len(columns))
        if 4 * len(self) >= shape[0] * shape[1]:
            lo, hi = np.full((2, *shape), np.nan, self.lo.dtype)
            lo[row, column], hi[row, column] = self.lo, self.hi
            # The dense layout is the faster, but it cannot hold a repeated cell.
            if np.count_nonzero(~np.isnan(lo)) == len(self):
                return from_bounds(lo, hi)
        return from_records(row, column, self.lo, self.hi, *map(pd.RangeIndex, shape))


@dataclass(frozen=True)
class Sample:
    cells: Cells
    # Of the whole matrix.
    survey: Survey
    height: int
    is_whole: bool
    # Whether the matrix is, cell for cell, the one that the model was fitted on.
    was_fitted: bool


def draw_sample(model: IntervalNMF, data: xr.Dataset) -> Sample:
    data, matched = model._matched(data)
    with current_executor() as executor, naming_cells(data):
        surveyed = survey_matrix(data, executor, matched.scaling.log, sampling=SAMPLE)
    drawn = surveyed.sample
    assert drawn is not None
    pieces = Grid(drawn, Executor()).sum(_observations, None)
    row, column, lo, hi = map(np.concatenate, zip(*pieces, strict=True))
    is_whole = shape_of(drawn) == shape_of(data)
    if not is_whole:
        row, column = drawn["row"].values[row], drawn["column"].values[column]
    column = model._column_positions(data)[column]
    cells = Cells(row, column, lo, hi)[learned_columns(model)[column]]
    if not len(cells):
        raise InputError("The data has no observed cell to compare the model with.")
    was_fitted = surveyed.fingerprint == matched.fingerprint
    return Sample(cells, surveyed.survey, data.sizes["row"], is_whole, was_fitted)


def says_something(block: Block) -> np.ndarray:
    return block.mask & ((block.lo > -np.inf) | (block.hi < np.inf))


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` positions out of `count`, in order. They are the same on every call."""
    if count <= most:
        return np.arange(count)
    # A fixed stride would keep meeting the same columns of a matrix laid out by rows.
    edges = np.linspace(0, count, most + 1).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _observations(_: Any, block: Block) -> list[list[np.ndarray]]:
    row, column = block.positions()
    arrays = (row + block.origin[0], column + block.origin[1], block.lo, block.hi)
    seen = says_something(block)
    return [[array[seen] for array in arrays]]
