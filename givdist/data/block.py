"""A rectangle of an interval matrix in memory, and whether its cells are valid."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from givdist.data.fields import FIELDS
from givdist.errors import InputError


class CellError(InputError):
    """A bad cell, by position. Tasks do not know the labels; `labelled` adds them."""

    def __init__(self, row: int, column: int, problem: str) -> None:
        super().__init__(row, column, problem)

    def __str__(self) -> str:
        return "row {}, column {}: {}".format(*self.args)

    def labelled(self, rows: pd.Index, columns: pd.Index, source: str | None) -> InputError:
        row, column, problem = self.args
        (row,), (column,) = rows[[row]].tolist(), columns[[column]].tolist()
        prefix = f"{source}: " if source else ""
        return InputError(f"{prefix}row {row!r}, column {column!r}: {problem}")


@dataclass(frozen=True)
class Block:
    """Cells in row order, as flat arrays.

    A dense block lists every cell. A sparse one lists observations: those of row `i` are
    `starts[i]:starts[i + 1]`, in the block's `columns`, and a cell may occur more than once.
    """

    shape: tuple[int, int]
    origin: tuple[int, int]
    lo: np.ndarray
    hi: np.ndarray
    mask: np.ndarray
    starts: np.ndarray
    columns: np.ndarray | None = None
    sigma: np.ndarray | None = None
    # Whether a cell that is not listed is an exact zero. Only surveys and tiles take such a block.
    zeros: bool = False

    @classmethod
    def dense(
        cls,
        lo: np.ndarray,
        hi: np.ndarray,
        mask: np.ndarray,
        origin: tuple[int, int] = (0, 0),
        sigma: np.ndarray | None = None,
    ) -> Self:
        height, width = lo.shape
        starts = np.arange(height + 1) * width
        sigma = None if sigma is None else sigma.ravel()
        return cls(lo.shape, origin, lo.ravel(), hi.ravel(), mask.ravel(), starts, None, sigma)

    @property
    def fields(self) -> dict[str, np.ndarray]:
        """The cell variables that the block has, by name."""
        return {name: own for name in FIELDS if (own := getattr(self, name)) is not None}

    @property
    def arrays(self) -> tuple[np.ndarray | None, ...]:
        """What the kernels take first. Always read-only, so that each is compiled only once."""
        arrays = (self.lo, self.hi, self.mask, self.starts, self.columns)
        return tuple(None if array is None else _read_only(array) for array in arrays)

    def __sizeof__(self) -> int:
        """Dask places and spills results by their size."""
        return sum(array.nbytes for array in (*self.arrays, self.sigma) if array is not None)

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and column, within the block, of each listed cell."""
        height, width = self.shape
        rows = np.repeat(np.arange(height), np.diff(self.starts))
        return rows, np.tile(np.arange(width), height) if self.columns is None else self.columns

    def observed(self) -> np.ndarray:
        """A dense array, with 1 for each cell that is observed and 0 for each that is not."""
        if self.columns is None:
            return self.mask.reshape(self.shape).astype(np.float32)
        seen = np.zeros(self.shape, np.float32)
        seen[tuple(where[self.mask] for where in self.positions())] = 1
        return seen

    def band(self, rows: slice) -> Self:
        """A view of consecutive rows."""
        starts = self.starts[rows.start : rows.stop + 1]
        cells = slice(starts[0], starts[-1])
        columns = None if self.columns is None else self.columns[cells]
        block = self._with_cells(
            cells, (len(starts) - 1, self.shape[1]), starts - starts[0], columns
        )
        return replace(block, origin=(self.origin[0] + rows.start, self.origin[1]))

    def strip(self, columns: slice) -> Self:
        """Consecutive columns."""
        if columns.stop - columns.start == self.shape[1]:
            return self
        block = self.take_columns(np.arange(columns.start, columns.stop))
        return replace(block, origin=(self.origin[0], self.origin[1] + columns.start))

    def with_zeros(self) -> Self:
        """A sparse block as a dense one, in which a cell that is not listed is an exact zero."""
        unlisted, where, dense = {"mask": True, "sigma": np.nan}, self.positions(), {}
        for name, listed in self.fields.items():
            dense[name] = np.full(self.shape, unlisted.get(name, 0), listed.dtype)
            dense[name][where] = listed
        return self.dense(origin=self.origin, **dense)

    def take_rows(self, rows: np.ndarray) -> Self:
        """A block of those rows alone."""
        counts = np.diff(self.starts)[rows]
        starts = np.concatenate([[0], np.cumsum(counts)])
        cells = np.repeat(self.starts[rows] - starts[:-1], counts) + np.arange(starts[-1])
        columns = None if self.columns is None else self.columns[cells]
        return self._with_cells(cells, (len(rows), self.shape[1]), starts, columns)

    def take_columns(self, columns: np.ndarray) -> Self:
        """A block of those columns alone, in that order."""
        height, width = self.shape
        shape = (height, len(columns))
        if self.columns is None:
            cells = (self.starts[:-1, None] + columns).ravel()
            return self._with_cells(cells, shape, np.arange(height + 1) * len(columns), None)
        new_position = np.full(width, -1, np.int32)
        new_position[columns] = np.arange(len(columns))
        moved = new_position[self.columns]
        cells = np.flatnonzero(moved >= 0)
        return self._with_cells(cells, shape, np.searchsorted(cells, self.starts), moved[cells])

    def _with_cells(
        self,
        cells: np.ndarray | slice,
        shape: tuple[int, int],
        starts: np.ndarray,
        columns: np.ndarray | None,
    ) -> Self:
        fields = {name: values[cells] for name, values in self.fields.items()}
        return type(self)(
            shape, self.origin, starts=starts, columns=columns, zeros=self.zeros, **fields
        )

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raise for the first observed cell that is `bad`. `{cell}` stands for its text."""
        bad = bad & self.mask
        if not bad.any():
            return
        cell = int(bad.argmax())
        row = int(np.searchsorted(self.starts, cell, side="right")) - 1
        column = cell - self.starts[row] if self.columns is None else self.columns[cell]
        lo, hi = self.lo[cell], self.hi[cell]
        text = f"{lo:g}" if lo == hi else f"<{hi:g}" if lo == -np.inf else f"[{lo:g}, {hi:g}]"
        raise CellError(
            self.origin[0] + row, self.origin[1] + int(column), problem.format(cell=text)
        )

    def check(self) -> Self:
        """Refuse the first observed cell that is neither a number nor an interval."""
        lo, hi = self.lo, self.hi
        if self.sigma is not None:
            self.refuse(
                self.sigma <= 0,
                "the uncertainty of {cell} is zero or negative. Give a positive one, or a blank "
                "if it is unknown.",
            )
        if (((lo <= hi) & (lo < np.inf) & (hi > -np.inf)) >= self.mask).all():
            return self
        self.refuse(
            np.isnan(lo) | np.isnan(hi),
            "an observed cell has NaN for a bound: {cell}. "
            "Set its mask to False for a gap, or use -inf or inf for an open end.",
        )
        self.refuse(lo > hi, "the lower bound is above the upper one: {cell}. Swap or mend them.")
        self.refuse(
            np.isinf(lo) & (lo == hi),
            "an exact value is infinite: {cell}. Give it a finite bound, or make it a gap.",
        )
        return self


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
