"""The rows that an imputer learns from in memory."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from dask.task_spec import TaskRef

from givdist.data.block import Block
from givdist.data.holdout import hidden
from givdist.data.matrix import shape_of
from givdist.data.survey import Survey
from givdist.runtime.executor import Executor
from givdist.runtime.graph import Graph
from givdist.runtime.grid import Grid
from givdist.runtime.plan import Cost
from givdist.runtime.surveying import check_observed, survey_matrix

SAMPLE_CELLS = 2**19
# A wide table keeps this many rows in its sample, if they have no more cells than this.
LEAST_SAMPLE_ROWS, MOST_CELLS = 500, 2**22
# A rarely measured column brings its own rows into the sample, up to this many.
RARE_ROWS = 1000


@dataclass(frozen=True)
class TrainingSample:
    """Some rows of a table and their `positions` in it, and a survey of all `height` rows."""

    block: Block
    positions: np.ndarray
    survey: Survey
    height: int

    @classmethod
    def of(cls, data: xr.Dataset, most_rows: int, log: bool, seed: int, pool: Executor) -> Self:
        survey, (height, width) = survey_matrix(data, pool, log).survey, shape_of(data)
        check_observed(survey)
        rows, counts = min(most_rows, most_sample_rows(width)), survey.observed.clip(1)
        rare = (counts * rows < RARE_ROWS * height) & (2 * counts < height)
        # Together the rare columns may double the sample, but no more.
        own_rows = min(RARE_ROWS, rows / max(rare.sum(), 1))
        shares = np.maximum(rows / height, np.where(rare, own_rows / counts, 0))
        grid = Grid(data, pool, Cost(whole_rows=True))

        def build(graph: Graph) -> list[TaskRef]:
            shared = graph.constant((seed, rows / height, shares))
            return [graph.add(_pick, shared, grid.block(*place)) for place in grid.places]

        positions, pieces = zip(*grid.run(build, "Sampling"), strict=True)
        return cls(_stacked(pieces), np.concatenate(positions), survey, height)

    @property
    def is_whole(self) -> bool:
        return len(self.positions) == self.height


def most_sample_rows(width: int) -> int:
    """Sparse rows are made dense, so it is the width that counts and not the records."""
    return max(SAMPLE_CELLS // width, min(LEAST_SAMPLE_ROWS, MOST_CELLS // width), 8)


def _pick(shared: tuple[int, float, np.ndarray], block: Block) -> tuple[np.ndarray, Block]:
    seed, usual, by_column = shared
    shares = np.full(block.shape[0], usual)
    if (by_column > usual).any():
        rows, columns = block.positions()
        rare = block.mask & (by_column > usual)[columns]
        np.maximum.at(shares, rows[rare], by_column[columns[rare]])
    picked = np.flatnonzero(hidden(seed, block.origin[0] + np.arange(len(shares)), -1, shares))
    return block.origin[0] + picked, block.take_rows(picked)


def _stacked(blocks: tuple[Block, ...]) -> Block:
    first, counts = blocks[0], np.concatenate([[0], *(np.diff(b.starts) for b in blocks)])
    names = [*first.fields, *["columns"] * (first.columns is not None)]
    arrays: dict[str, Any] = {n: np.concatenate([getattr(b, n) for b in blocks]) for n in names}
    return replace(first, shape=(len(counts) - 1, first.shape[1]), starts=counts.cumsum(), **arrays)
