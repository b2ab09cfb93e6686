"""The paper's solver: multiplicative updates with one precision (Eq. 6 to 10)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from givdist.data.block import Block
from givdist.data.survey import Survey
from givdist.data.tiles import Tile, TiledBlock
from givdist.kernels import cells
from givdist.kernels.moments import HALF_LOG_TWO_PI
from givdist.nmf.solver import Factors, State, least_variance
from givdist.runtime.passes import TiledGrid
from givdist.runtime.sweeps import Rows, Sums

# Its progress is slow and steady, so it is judged over this many iterations.
WINDOW = 10


def refuse_negative(block: Block) -> None:
    block.refuse(
        np.where(block.lo == -np.inf, block.hi <= 0, block.lo < 0),
        '{cell} is negative, which the paper\'s solver "mu" cannot fit. Use the default solver.',
    )


@dataclass(frozen=True)
class MultiplicativeSweep:
    precision: float
    row_width: int
    column_width: int

    def prepare(self, column_state: np.ndarray, first_column: int) -> np.ndarray:
        return column_state

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: Any) -> tuple[Sums, Sums]:
        targets, fitted, _, misfit = self._expect(tile, row_state, columns)
        return (tile.row_sums(targets, columns), tile.row_sums(fitted, columns)), (misfit,)

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        return Rows(_multiply(row_state, *sums), row_state[:, :0], ())  # Eq. 6

    def column_sums(self, block: TiledBlock, columns: Any) -> list[np.ndarray]:
        return [np.zeros_like(columns), np.zeros_like(columns), np.zeros(1)]

    def add_column_sums(self, sums: list[np.ndarray], tile: Tile, rows: Rows, columns: Any) -> None:
        targets, fitted, squares, _ = self._expect(tile, rows.state, columns)
        tile.add_column_sums(sums[0], targets, rows.state)
        tile.add_column_sums(sums[1], fitted, rows.state)
        sums[2] += squares

    def update_columns(self, sums: Sums, columns: Any) -> tuple[np.ndarray, float]:
        return _multiply(columns, sums[0], sums[1]), float(sums[2][0])  # Eq. 7

    def _expect(self, tile: Tile, rows: np.ndarray, columns: np.ndarray) -> tuple[Any, ...]:
        """`ȳ` and `x̂` on the observed cells, the sum in Eq. 8, and the objective's varying part."""
        fitted = tile.product(rows, columns)
        targets = np.empty_like(fitted)
        squares = cells.to_targets(fitted, tile.points, tile.kinds, targets)
        misfit = self.precision * squares / 2
        if intervals := tile.intervals:
            mean = cells.take(fitted, intervals.cells)
            root = fitted.dtype.type(math.sqrt(self.precision))
            moments = intervals.moments(mean, np.full_like(mean, root))  # Eq. 9 and 10
            expected, log_mass = cells.put_targets(
                intervals.cells, mean, intervals.lo, 1 / root, moments, targets
            )
            squares, misfit = squares + expected / self.precision, misfit - log_mass
        return targets, fitted, squares, misfit


def _multiply(factors: np.ndarray, above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """A factor that meets no observed cell stays as it is."""
    out = factors.copy()
    return np.divide(factors * np.maximum(above, 0), below, out=out, where=below > 0)


@dataclass(frozen=True)
class MultiplicativeSolver:
    tiles: TiledGrid
    survey: Survey

    def begin(self, start: Factors) -> State:
        precision = float(start.precision.mean())
        return {
            "rows": start.rows,
            "columns": start.columns,
            "precision": precision,
            "objectives": [],
        }

    def step(self, state: State) -> State:
        rank = state["rows"].shape[1]
        sweep = MultiplicativeSweep(state["precision"], rank, rank)
        outcome = self.tiles.sweep(sweep, state["rows"], state["columns"])
        variance = sum(outcome.reports) / self.survey.cells  # Eq. 8
        return {
            "rows": outcome.rows,
            "columns": outcome.columns,
            "precision": 1 / max(variance, least_variance(self.tiles.grid.dtype)),
            # A pass sees the objective of the state that it starts from.
            "objectives": [*state["objectives"], self._objective(state, *outcome.cell_totals)],
        }

    def remaining_gain(self, state: State) -> float:
        objectives = state["objectives"]
        return objectives[-WINDOW - 1] - objectives[-1] if len(objectives) > WINDOW else math.inf

    def end(self, state: State) -> tuple[Factors, list[float]]:
        rows, columns, precision = state["rows"], state["columns"], state["precision"]
        last = self.tiles.sweep(MultiplicativeSweep(precision, rows.shape[1], 0), rows, columns)
        objectives = [*state["objectives"], self._objective(state, *last.cell_totals)]
        return Factors(rows, columns, np.full(columns.shape[0], precision)), objectives[1:]

    def _objective(self, state: State, misfit: float) -> float:
        each = HALF_LOG_TWO_PI - math.log(state["precision"]) / 2
        return float(misfit + self.survey.exact.sum() * each)  # Eq. 5
