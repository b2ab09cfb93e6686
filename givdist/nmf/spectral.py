"""The default start: factorise a small stand-in for the matrix, from its leading subspace."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from givdist.data.survey import Survey
from givdist.data.tiles import Tile, TiledBlock
from givdist.kernels.factors import descend
from givdist.nmf.newton import BROAD, NewtonSolver
from givdist.nmf.newton_sweep import Form
from givdist.nmf.priors import Prior
from givdist.nmf.solver import Factors, iterate
from givdist.nmf.start import RandomRows, Summary
from givdist.nmf.units import Units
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
QUICK_MAX_ITER = 100


@dataclass(frozen=True)
class _PowerSweep:
    """A step of subspace iteration on the centred data, with its gaps at zero."""

    row_width: int
    column_width: int

    def prepare(self, column_state: np.ndarray, first_column: int) -> Any:
        """A column's state is its part of the basis, and then its mean."""
        return column_state

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: Any) -> tuple[Sums, Sums]:
        basis = np.ascontiguousarray(columns[:, :-1])
        return (tile.row_sums(tile.centred(columns[:, -1]), basis),), ()

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        return Rows(sums[0], row_state[:, :0], ())

    def column_sums(self, block: TiledBlock, columns: Any) -> list[np.ndarray]:
        return [np.zeros((len(columns), self.column_width), columns.dtype)]

    def add_column_sums(self, sums: list[np.ndarray], tile: Tile, rows: Rows, columns: Any) -> None:
        tile.add_column_sums(sums[0], tile.centred(columns[:, -1]), rows.state)

    def update_columns(self, sums: Sums, columns: Any) -> tuple[np.ndarray, None]:
        return sums[0].astype(columns.dtype), None


def spectral_start(tiles: TiledGrid, summary: Summary, form: Form, seed: int) -> Factors:
    """Find the data's leading subspace, and factorise that small stand-in for it."""
    (height, width), dtype = tiles.grid.shape, tiles.grid.dtype
    size = min(form.rank + max(SPARE_DIRECTIONS, form.rank // 2), height, width)
    density = min(summary.survey.cells / (height * width), 1.0)
    left, right = _leading_subspace(tiles, summary, size, density, seed)
    if not form.intercept:
        left = np.column_stack([np.ones(height), left])
        right = np.column_stack([summary.mean.astype(dtype), right])
    # Some of a very wide matrix's columns are enough to find the rows, and the rows give the rest.
    step = -(-width // MOST_STAND_IN_COLUMNS)
    rows, some = _factorise(left, right[::step].astype(np.float64), form, seed)
    columns = np.empty((width, form.width), dtype)
    columns[::step, : form.rank] = some
    for strip in cut(width, MOST_STAND_IN_COLUMNS) if step > 1 else ():
        own = np.zeros((form.rank, strip.stop - strip.start))
        descend(own, (rows.T @ left) @ right[strip].T, rows.T @ rows, 0.0, HALS_ROUNDS)
        columns[strip, : form.rank] = own.T
    if form.intercept:
        rows, columns[:, -1] = np.column_stack([rows, np.ones(height)]), summary.mean
    precision = np.full(width, 1 / (NOISE_SHARE * summary.total_variance))
    prior = Prior.around(rows[:, : form.rank], BROAD)
    return Factors(rows.astype(dtype, order="C"), columns, precision, prior)


def _leading_subspace(
    tiles: TiledGrid, summary: Summary, size: int, density: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """`left` and `right`, with `left @ right.T` near the centred data, the strongest first."""
    (height, width), dtype = tiles.grid.shape, tiles.grid.dtype
    source = RandomRows(width, np.zeros(size, dtype), 1.0, seed)
    right = np.concatenate([source[strip] for strip in cut(width, MOST_STAND_IN_COLUMNS)])
    blank = RandomRows(height, np.zeros(size, dtype))
    # Gaps act as noise here, which the weaker directions take more passes to rise above.
    for _ in range(POWER_PASSES + round(FURTHER_POWER_PASSES * (1 - density) ** 3)):
        right = right @ _whitening(right).astype(dtype)
        right = np.column_stack([right, summary.mean.astype(dtype)])
        outcome = tiles.sweep(_PowerSweep(size, size), blank, right)
        left, right = outcome.rows[:], outcome.columns[:]
    # The data, projected on the span of `left`, is `left @ right.T` once `left` is orthonormal.
    whitening = _whitening(left)
    turn = whitening @ np.linalg.eigh(whitening @ _gram(right) @ whitening)[1][:, ::-1]
    return left @ turn, right @ (turn / density).astype(dtype)


def _gram(matrix: np.ndarray) -> np.ndarray:
    parts = (matrix[part].astype(np.float64) for part in cut(len(matrix), MOST_STAND_IN_COLUMNS))
    return add_up([part.T @ part for part in parts])


def fit_quickly(
    tiles: TiledGrid, survey: Survey, units: Units, form: Form, seed: int, tol: float
) -> Factors:
    """A fit of a sample by the default solver, to start a larger fit or to judge a rank."""
    solver = NewtonSolver(tiles, form, units.noise_pattern, survey.cells)
    state = solver.begin(spectral_start(tiles, Summary.of(survey, units.scaling), form, seed))
    state, _ = iterate(solver, state, QUICK_MAX_ITER, tol * survey.cells)
    return solver.end(state)[0]


def _whitening(matrix: np.ndarray) -> np.ndarray:
    """The symmetric matrix that makes the columns orthonormal. Empty directions stay empty."""
    values, vectors = np.linalg.eigh(_gram(matrix))
    kept = values > max(values[-1] * 1e-11, 1e-20)
    return vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T


def _factorise(left: np.ndarray, right: np.ndarray, form: Form, seed: int) -> tuple[Any, Any]:
    """Non-negative factors of `left @ right.T`, by alternating coordinate descent."""
    columns = RandomRows(len(right), np.ones(form.rank), 1.0, seed + 1)[:].T.copy()
    rows = np.zeros((form.rank, len(left)))
    if form.intercept:
        # Free rows leave the components free to mix, so start each from one column of its own.
        leading = right[:, : form.rank]
        anchors = linalg.qr(leading.T, mode="r", pivoting=True)[1][: leading.shape[1]]
        own = np.maximum(leading @ np.linalg.pinv(leading[anchors], 1e-6), 0).T
        columns[: len(own)] = own + 1e-2 * columns[: len(own)]
    else:
        size = np.sqrt(np.vdot(left.T @ left, right.T @ right) / (len(left) * len(right))) or 1.0
        rows = RandomRows(len(left), np.ones(form.rank), 1.0, seed)[:].T.copy() * size / form.rank
    rows, columns = _alternate(rows, columns, left, right, form.row_bounds[0])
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
