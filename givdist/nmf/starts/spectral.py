"""The default start: factorise a small stand-in for the matrix, from its leading subspace."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from givdist.data.fences import Fences
from givdist.data.tiles import Tile, TiledBlock
from givdist.kernels import cells
from givdist.kernels.factors import descend
from givdist.nmf.known import with_known
from givdist.nmf.priors import Prior
from givdist.nmf.problem import Problem
from givdist.nmf.solvers.newton import BROAD
from givdist.nmf.spec import Spec
from givdist.nmf.starts.random import RandomRows, column_means, first_precision
from givdist.nmf.state import Factors
from givdist.runtime.graph import add_up
from givdist.runtime.passes import TiledGrid
from givdist.runtime.plan import cut
from givdist.runtime.sweeps import Rows, Sums

# Directions beyond the rank, and passes, in the search for the data's leading subspace.
SPARE_DIRECTIONS = 4
POWER_PASSES, FURTHER_POWER_PASSES = 2, 8
HALS_ROUNDS, HALS_TOL = 100, 0.005
# The share of the data's variance that is first taken to be noise.
NOISE_SHARE = 0.05
MOST_STAND_IN_COLUMNS = 2**15
# The share of a component's mean that is added to it, if the factors must stay above zero.
LIFT = 0.1


class _Strip(NamedTuple):
    basis: np.ndarray
    means: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def centred(self, tile: Tile) -> np.ndarray:
        cell_arrays = (tile.points, tile.kinds, tile.starts, tile.columns)
        centred = cells.centre(*cell_arrays, self.means, self.lower, self.upper)
        # Zeros that are not listed are centred by taking the means from every cell, afterwards.
        return centred + tile.by_cell(self.means) if tile.zeros else centred


@dataclass(frozen=True)
class _PowerSweep:
    """A step of subspace iteration on the centred data, with its gaps and wild cells at zero."""

    row_width: int
    column_width: int
    means: np.ndarray
    fences: Fences

    def prepare(self, column_state: np.ndarray, first_column: int) -> _Strip:
        strip = slice(first_column, first_column + len(column_state))
        by_column = (self.means, self.fences.lower, self.fences.upper)
        return _Strip(column_state, *(own[strip].astype(column_state.dtype) for own in by_column))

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


def spectral_start(problem: Problem, tiles: TiledGrid, spec: Spec, seed: int) -> Factors:
    """Find the data's leading subspace, and factorise that small stand-in for it."""
    (height, width), dtype, means = tiles.grid.shape, tiles.grid.dtype, column_means(problem)
    size = min(spec.rank + max(SPARE_DIRECTIONS, spec.rank // 2), height, width)
    density = min(problem.cells / (height * width), 1.0)
    sweep = _PowerSweep(size, size, means, problem.fences)
    left, right = _leading_subspace(tiles, sweep, density, seed)
    if not spec.intercept:
        left = np.column_stack([np.ones(height), left])
        right = np.column_stack([means.astype(dtype), right])
    # Some of a very wide matrix's columns are enough to find the rows, and the rows give the rest.
    step = -(-width // MOST_STAND_IN_COLUMNS)
    rows, some = _factorise(left, right[::step].astype(np.float64), spec, seed)
    columns = np.empty((width, spec.width), dtype)
    columns[::step, : spec.rank] = some
    for strip in cut(width, MOST_STAND_IN_COLUMNS) if step > 1 else ():
        own = np.zeros((spec.rank, strip.stop - strip.start))
        descend(own, (rows.T @ left) @ right[strip].T, rows.T @ rows, 0.0, HALS_ROUNDS)
        columns[strip, : spec.rank] = own.T
    if spec.intercept:
        rows, columns[:, -1] = np.column_stack([rows, np.ones(height)]), means
    if spec.likelihood.factor_priors[0] == "gamma":
        rows, columns = (side + LIFT * side.mean(0) + 1e-6 for side in (rows, columns))
    precision = first_precision(problem, spec, NOISE_SHARE)
    prior = Prior.around(rows[:, : spec.rank], BROAD)
    return with_known(Factors(rows.astype(dtype, order="C"), columns, precision, prior), spec)


def _leading_subspace(
    tiles: TiledGrid, sweep: _PowerSweep, density: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """`left` and `right`, with `left @ right.T` near the centred data, the strongest first."""
    (height, width), dtype, size = tiles.grid.shape, tiles.grid.dtype, sweep.row_width
    source = RandomRows(width, np.zeros(size, dtype), 1.0, seed)
    right = np.concatenate([source[strip] for strip in cut(width, MOST_STAND_IN_COLUMNS)])
    blank = RandomRows(height, np.zeros(size, dtype))
    # Gaps act as noise here, which the weaker directions take more passes to rise above.
    for _ in range(POWER_PASSES + round(FURTHER_POWER_PASSES * (1 - density) ** 3)):
        right = right @ _whitening(right).astype(dtype)
        outcome = tiles.sweep(sweep, blank, right)
        left, right = outcome.rows[:], outcome.columns[:]
    # The data, projected on the span of `left`, is `left @ right.T` once `left` is orthonormal.
    whitening = _whitening(left)
    turn = whitening @ np.linalg.eigh(whitening @ _gram(right) @ whitening)[1][:, ::-1]
    return left @ turn, right @ (turn / density).astype(dtype)


def _gram(matrix: np.ndarray) -> np.ndarray:
    parts = (matrix[part].astype(np.float64) for part in cut(len(matrix), MOST_STAND_IN_COLUMNS))
    return add_up([part.T @ part for part in parts])


def _whitening(matrix: np.ndarray) -> np.ndarray:
    """The symmetric matrix that makes the columns orthonormal. Empty directions stay empty."""
    values, vectors = np.linalg.eigh(_gram(matrix))
    kept = values > max(values[-1] * 1e-11, 1e-20)
    return vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T


def _factorise(left: np.ndarray, right: np.ndarray, spec: Spec, seed: int) -> tuple[Any, Any]:
    """Non-negative factors of `left @ right.T`, by alternating coordinate descent."""
    columns = RandomRows(len(right), np.ones(spec.rank), 1.0, seed + 1)[:].T.copy()
    rows = np.zeros((spec.rank, len(left)))
    if spec.intercept:
        # Free rows leave the components free to mix, so start each from one column of its own.
        leading = right[:, : spec.rank]
        anchors = linalg.qr(leading.T, mode="r", pivoting=True)[1][: leading.shape[1]]
        own = np.maximum(leading @ np.linalg.pinv(leading[anchors], 1e-6), 0).T
        columns[: len(own)] = own + 1e-2 * columns[: len(own)]
    else:
        size = np.sqrt(np.vdot(left.T @ left, right.T @ right) / (len(left) * len(right))) or 1.0
        rows = RandomRows(len(left), np.ones(spec.rank), 1.0, seed)[:].T.copy() * size / spec.rank
    rows, columns = _alternate(rows, columns, left, right, spec.row_bounds[0])
    sizes = [np.sqrt((side**2).mean(1, keepdims=True)) + 1e-3 for side in (rows, columns)]
    balance = np.sqrt(sizes[1] / sizes[0])
    return (rows * balance).T, (columns / balance).T


def _alternate(
    rows: np.ndarray,
    columns: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    row_bound: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each side in turn is fitted to the other, taken a little past its last step."""
    whole, errors = np.vdot(left.T @ left, right.T @ right), [np.inf]
    columns_ahead, momentum = columns, 0.0
    for _ in range(HALS_ROUNDS):
        last_rows, last_columns, rows, columns = rows, columns, rows.copy(), columns.copy()
        pull, gram = (columns_ahead @ right) @ left.T, columns_ahead @ columns_ahead.T
        descend(rows, pull, gram, row_bound, 2)
        ahead = np.maximum(rows + momentum * (rows - last_rows), row_bound)
        pull, gram = (ahead @ left) @ right.T, ahead @ ahead.T
        descend(columns, pull, gram, 0.0, 2)
        errors.append(whole + np.vdot(gram, columns @ columns.T) - 2 * np.vdot(pull, columns))
        # The whole range, since momentum can bring the error back to where it was.
        if max(errors[-8:]) - min(errors[-8:]) <= HALS_TOL * errors[-1] + 1e-9 * whole:
            break
        momentum = min(momentum + 0.1, 0.9) if errors[-1] < errors[-2] else 0.0
        columns_ahead = np.maximum(columns + momentum * (columns - last_columns), 0)
    return ahead, columns
