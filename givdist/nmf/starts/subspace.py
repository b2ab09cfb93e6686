"""The data's leading subspace, by a few passes that cost little beside the solver's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from givdist.data.fences import Fences
from givdist.data.tiles import Tile, TiledBlock
from givdist.kernels import cells
from givdist.nmf.problem import Problem
from givdist.nmf.starts.random import RandomRows, column_means
from givdist.nmf.starts.stand_in import STRIP, gram_of, whitening_of
from givdist.runtime.passes import TiledGrid
from givdist.runtime.plan import cut
from givdist.runtime.sweeps import Rows, Sums

POWER_PASSES, FURTHER_POWER_PASSES = 2, 8
FIRST_DIRECTIONS = 24
# A direction stands clear of the noise, or of a later direction, with this many times its variance.
CLEAR = 2.0


class _Strip(NamedTuple):
    basis: np.ndarray
    means: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    held: bool

    def centred(self, tile: Tile) -> np.ndarray:
        cell_arrays = (tile.points, tile.kinds, tile.starts, tile.columns)
        centred = cells.centre(*cell_arrays, self.means, self.lower, self.upper, self.held)
        # Zeros that are not listed are centred by taking the means from every cell, afterwards.
        return centred + tile.by_cell(self.means) if tile.zeros else centred


@dataclass(frozen=True)
class _PowerSweep:
    """A step of subspace iteration on the centred data, with its gaps at zero."""

    row_width: int
    column_width: int
    means: np.ndarray
    fences: Fences
    # Whether a wild cell is held at its fence, or else is a gap.
    held: bool

    def prepare(self, column_state: np.ndarray, first_column: int) -> _Strip:
        strip = slice(first_column, first_column + len(column_state))
        by_column = (self.means, self.fences.lower, self.fences.upper)
        means, lower, upper = (own[strip].astype(column_state.dtype) for own in by_column)
        return _Strip(column_state, means, lower, upper, self.held)

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: _Strip) -> tuple[Sums, Sums]:
        sums = tile.row_sums(columns.centred(tile), columns.basis)
        return (sums - columns.means @ columns.basis if tile.zeros else sums,), ()

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        return Rows(sums[0], row_state[:, :0], ())

    def column_sums(self, block: TiledBlock, columns: _Strip) -> list[np.ndarray]:
        return [np.zeros_like(columns.basis)]

    def add_column_sums(
        self, sums: list[np.ndarray], tile: Tile, rows: Rows, columns: _Strip
    ) -> None:
        tile.add_column_sums(sums[0], columns.centred(tile), rows.state)
        if tile.zeros:
            sums[0] -= np.outer(columns.means, rows.state.sum(0))

    def update_columns(self, sums: Sums, columns: _Strip) -> tuple[np.ndarray, None]:
        return sums[0].astype(columns.basis.dtype), None


def leading_subspace(
    problem: Problem, tiles: TiledGrid, size: int, seed: int, is_plain: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`left` and `right`, with `left @ right.T` near the centred data, the strongest first."""
    (height, width), dtype, density = tiles.grid.shape, tiles.grid.dtype, problem.density
    # Under plain noise wild cells are few, and may be a source. Under others they would steer.
    sweep = _PowerSweep(size, size, column_means(problem), problem.fences, is_plain)
    source = RandomRows(width, np.zeros(size, dtype), 1.0, seed)
    right = np.concatenate([source[strip] for strip in cut(width, STRIP)])
    blank = RandomRows(height, np.zeros(size, dtype))
    # Gaps act as noise here, which the weaker directions take more passes to rise above.
    for _ in range(POWER_PASSES + round(FURTHER_POWER_PASSES * (1 - density) ** 3)):
        right = right @ whitening_of(right).astype(dtype)
        outcome = tiles.sweep(sweep, blank, right)
        left, right = outcome.rows[:], outcome.columns[:]
    # The data, projected on the span of `left`, is `left @ right.T` once `left` is orthonormal.
    whitening = whitening_of(left)
    turn = whitening @ np.linalg.eigh(whitening @ gram_of(right) @ whitening)[1][:, ::-1]
    return left @ turn, right @ (turn / density).astype(dtype)


def evident_rank(problem: Problem, tiles: TiledGrid, most: int) -> int | None:
    """How many directions come before the spectrum's steepest drop. None if it has no clear one."""
    (height, width), survey, size = problem.shape, problem.table.survey, FIRST_DIRECTIONS
    total = survey.observed @ (survey.variance / problem.scaling.scale**2)
    while True:
        size = min(size, most + 2, height - 1, width - 1)
        if size < 3 or not total:
            return None
        right = leading_subspace(problem, tiles, size, 0, is_plain=True)[1]
        squares = gram_of(right).diagonal() * problem.density**2
        noise = max(total - squares.sum(), 1e-6 * total) / ((height - size) * (width - size))
        edges = squares / (noise * noise_edge(height, width))
        if edges[-2] < CLEAR:
            drops = edges[:-1] / edges[1:].clip(1)
            # Sums of positive parts have one large direction, whatever their rank.
            drops[0] = min(drops[0], CLEAR)
            return int(drops.argmax()) + 1 if drops.max() >= CLEAR else None
        if size == min(most + 2, height - 1, width - 1):
            return None
        size *= 2


def noise_edge(height: int, width: int) -> float:
    """The largest squared singular value of a matrix of noise with a variance of 1."""
    return (height**0.5 + width**0.5) ** 2
