"""The first pass over a matrix: check every cell, describe the columns, and draw a sample."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import List, TaskRef

from givdist.data.block import Block
from givdist.data.matrix import from_bounds, is_lazy, shape_of
from givdist.data.sparse import cell_count, from_records
from givdist.data.survey import Survey, row_signatures
from givdist.errors import InputError
from givdist.kernels.hashing import uniform
from givdist.runtime.executor import Executor
from givdist.runtime.graph import Graph, add_up
from givdist.runtime.grid import Grid
from givdist.runtime.scratch import ScratchStore, assemble, put_part


@dataclass(frozen=True)
class Sampling:
    """About how large a sample to draw. Which rows it has depends on their positions alone."""

    cells: int
    rows: int
    seed: int = 0
    # Columns are sampled too if that is the only way to keep this many rows. 0: never.
    least_rows: int = 0
    # A sparse matrix's sample grows, to at most four times `cells`, to give a column this many.
    least_per_column: int = 0

    def shares(self, data: xr.Dataset) -> tuple[float, float]:
        """The share of the rows that it draws, and of the columns."""
        (height, width), cells = shape_of(data), max(cell_count(data), 1)
        rows = min(1.0, self.rows / height, max(self.cells / cells, self.least_rows / height))
        # A few rows at the least, however long they are.
        rows = max(rows, min(1.0, 32 / height))
        needed = min(self.least_per_column * width, 4 * self.cells)
        if cells < height * width and rows * cells < min(needed, cells):
            return min(1.0, needed / cells), 1.0
        return rows, min(1.0, 1.01 * self.cells / (cells * rows)) if self.least_rows else 1.0


@dataclass(frozen=True)
class MatrixSurvey:
    survey: Survey
    signatures: Any
    # Equal for equal cells, however they are chunked or stored.
    fingerprint: str
    # An interval matrix in memory, labelled by position in the whole; or the whole itself.
    sample: xr.Dataset | None
    # The positions of the sample's rows and columns.
    rows: np.ndarray
    columns: np.ndarray


class _Look(NamedTuple):
    # A row is known by its cells alone. The matrix is known by their uncertainties too.
    signatures: np.ndarray
    content: np.ndarray
    piece: Block | None


def survey_matrix(
    data: xr.Dataset,
    executor: Executor,
    log: bool,
    scratch: ScratchStore | None = None,
    sampling: Sampling | None = None,
    check: Callable[[Block], None] | None = None,
) -> MatrixSurvey:
    """Raises `CellError` for a cell that is invalid, has no log, or is refused by `check`."""
    # On the log scale a zero is refused, and must be listed to be named.
    grid = Grid(data, executor, keep_sparse=not log)
    plan = grid.plan
    shares = sampling.shares(data) if sampling else (0.0, 0.0)
    whole = shares == (1, 1) and not is_lazy(data)
    draw = None if whole or not sampling else (sampling.seed, shares)
    home = (scratch or ScratchStore(executor)).place(
        grid.shape[:1], np.dtype(np.uint32), plan.unit[0]
    )

    def build(graph: Graph) -> list[TaskRef]:
        looks = {p: graph.add(_look, grid.block(*p), log, check, draw) for p in grid.places}
        bands, strips = range(len(plan.bands)), range(len(plan.strips))
        by_strip = [
            graph.reduce(add_up, [graph.item(looks[i, j], 0) for i in bands]) for j in strips
        ]
        by_band = [
            graph.add(_join_band, List(*(graph.item(looks[i, j], 1) for j in strips)), home, band)
            for i, band in enumerate(plan.bands)
        ]
        return by_strip + by_band

    results = grid.run(build, "Reading")
    survey = Survey.side_by_side(results[: len(plan.strips)])
    signatures, hashes, pieces = zip(*results[len(plan.strips) :], strict=True)
    digest = hashlib.sha256(repr((grid.shape, grid.dtype.name, sum(hashes) % 2**64)).encode())
    sample, chosen = data if whole else None, [np.arange(size * whole) for size in grid.shape]
    if draw:
        chosen = _chosen(grid.shape, (0, 0), *draw)
        sample = as_sample(pieces, *chosen)
    fingerprint = digest.hexdigest()[:16]
    return MatrixSurvey(survey, assemble(home, list(signatures)), fingerprint, sample, *chosen)


def check_observed(survey: Survey) -> None:
    if not survey.observed.any():
        raise InputError("The matrix is empty: every cell is a gap, so there is nothing to fit.")


def _chosen(
    shape: tuple[int, int], origin: tuple[int, int], seed: int, shares: Any
) -> list[np.ndarray]:
    chosen = []
    for axis, (size, start) in enumerate(zip(shape, origin, strict=True)):
        # In steps, since the driver asks about every row of the matrix.
        steps = (np.arange(at, min(at + 2**20, size)) for at in range(0, size, 2**20))
        picks = [step[uniform(seed, step + start, -1 - axis) < shares[axis]] for step in steps]
        chosen.append(np.concatenate(picks))
    return chosen


def _look(block: Block, log: bool, check: Any, draw: Any) -> tuple[Survey, Any]:
    block.check()
    if check:
        check(block)
    piece = None
    if draw:
        rows, columns = _chosen(block.shape, block.origin, *draw)
        piece = block.take_rows(rows)
        piece = piece if len(columns) == block.shape[1] else piece.take_columns(columns)
    signatures = content = row_signatures(block)
    if block.sigma is not None:
        uncertainties = replace(block, lo=block.sigma, hi=block.sigma)
        content = signatures + row_signatures(uncertainties, unlisted=np.nan)
    return Survey.of(block, log), _Look(signatures, content, piece)


def _join_band(strips: list[_Look], home: Any, band: slice) -> tuple[Any, int, list[Any]]:
    content = add_up([look.content for look in strips])
    mixed = uniform(0, np.arange(band.start, band.stop), content) * 2.0**53
    signatures = put_part(home, band, add_up([look.signatures for look in strips]))
    return signatures, int(mixed.astype(np.uint64).sum()), [look.piece for look in strips]


def as_sample(pieces: Any, rows: np.ndarray, columns: np.ndarray) -> xr.Dataset:
    """One matrix in memory, from blocks that are listed by band and then by strip."""
    names = list(pieces[0][0].fields)
    if pieces[0][0].columns is None:
        fields = {
            name: np.block([[p.fields[name].reshape(p.shape) for p in band] for band in pieces])
            for name in names
        }
        return from_bounds(**fields).assign_coords(row=rows, column=columns)
    names.remove("mask")
    records, top, zeros = [], 0, pieces[0][0].zeros
    for band in pieces:
        left = 0
        for piece in band:
            row, column = piece.positions()
            values = (np.where(piece.mask, piece.fields[name], np.nan) for name in names)
            # Among zeros, a gap needs its record.
            kept = piece.mask | zeros
            records.append([array[kept] for array in (row + top, column + left, *values)])
            left += piece.shape[1]
        top += band[0].shape[0]
    row, column, lo, hi, *sigma = (np.concatenate(same) for same in zip(*records, strict=True))
    sample = from_records(row, column, lo, hi, pd.Index(rows), pd.Index(columns), *sigma)
    return sample.assign_attrs(absent="zero") if zeros else sample
