"""The paper's solver: multiplicative updates with one precision (Eq. 6 to 10)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from givdist.data.block import Block
from givdist.data.survey import Survey
from givdist.data.tiles import Tile, TiledBlock
from givdist.likelihoods.base import Likelihood, Ratio
from givdist.nmf.solvers.base import State, least_variance
from givdist.nmf.state import Factors
from givdist.runtime.passes import TiledGrid
from givdist.runtime.sweeps import Rows, Sums

# Its progress is slow and steady, so it is judged over this many iterations.
WINDOW = 10


def refuse_negative(block: Block) -> None:
    block.refuse(
        np.where(block.lo == -np.inf, block.hi <= 0, block.lo < 0),
        '{cell} is negative, which the paper\'s solver "mu" cannot fit. Use the default solver.',
    )


class _Strip(NamedTuple):
    factors: np.ndarray
    likelihood: Likelihood


@dataclass(frozen=True)
class MultiplicativeSweep:
    likelihood: Likelihood
    precision: float
    row_width: int
    column_width: int

    def prepare(self, column_state: np.ndarray, first_column: int) -> _Strip:
        strip = slice(first_column, first_column + len(column_state))
        return _Strip(column_state, self.likelihood[strip])

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: _Strip) -> tuple[Sums, Sums]:
        ratio = self._ratio(tile, row_state, columns)
        sums = tuple(tile.row_sums(each, columns.factors) for each in (ratio.above, ratio.below))
        return sums, (ratio.misfit + tile.constant,)

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        return Rows(_multiply(row_state, *sums), row_state[:, :0], ())  # Eq. 6

    def column_sums(self, block: TiledBlock, columns: _Strip) -> list[np.ndarray]:
        return [np.zeros_like(columns.factors), np.zeros_like(columns.factors), np.zeros(1)]

    def add_column_sums(
        self, sums: list[np.ndarray], tile: Tile, rows: Rows, columns: _Strip
    ) -> None:
        (above, below, squares), ratio = sums, self._ratio(tile, rows.state, columns)
        tile.add_column_sums(above, ratio.above, rows.state)
        tile.add_column_sums(below, ratio.below, rows.state)
        squares += ratio.squares

    def update_columns(self, sums: Sums, columns: _Strip) -> tuple[np.ndarray, float]:
        above, below, squares = sums
        return _multiply(columns.factors, above, below), squares.item()  # Eq. 7

    def _ratio(self, tile: Tile, rows: np.ndarray, columns: _Strip) -> Ratio:
        return columns.likelihood.ratio(tile, tile.product(rows, columns.factors), self.precision)


def _multiply(factors: np.ndarray, above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """A factor that meets no observed cell stays as it is."""
    out = factors.copy()
    return np.divide(factors * np.maximum(above, 0), below, out=out, where=below > 0)


@dataclass(frozen=True)
class MultiplicativeSolver:
    tiles: TiledGrid
    likelihood: Likelihood
    survey: Survey

    def begin(self, start: Factors) -> State:
        precision = self.likelihood.fixed_precision or float(start.precision.mean())
        return {
            "rows": start.rows,
            "columns": start.columns,
            "precision": precision,
            "objectives": [],
        }

    def step(self, state: State) -> State:
        rank = state["rows"].shape[1]
        sweep = MultiplicativeSweep(self.likelihood, state["precision"], rank, rank)
        outcome = self.tiles.sweep(sweep, state["rows"], state["columns"])
        variance = sum(outcome.reports) / self.survey.cells  # Eq. 8
        learned = 1 / max(variance, least_variance(self.tiles.grid.dtype))
        return {
            "rows": outcome.rows,
            "columns": outcome.columns,
            "precision": self.likelihood.fixed_precision or learned,
            # A pass sees the objective of the state that it starts from.
            "objectives": [*state["objectives"], self._objective(state, *outcome.cell_totals)],
        }

    def remaining_gain(self, state: State) -> float:
        objectives = state["objectives"]
        return objectives[-WINDOW - 1] - objectives[-1] if len(objectives) > WINDOW else math.inf

    def end(self, state: State) -> tuple[Factors, list[float]]:
        rows, columns, precision = state["rows"], state["columns"], state["precision"]
        sweep = MultiplicativeSweep(self.likelihood, precision, rows.shape[1], 0)
        last = self.tiles.sweep(sweep, rows, columns)
        objectives = [*state["objectives"], self._objective(state, *last.cell_totals)]
        return Factors(rows, columns, np.full(columns.shape[0], precision)), objectives[1:]

    def _objective(self, state: State, misfit: float) -> float:
        each = self.likelihood.constants(np.array(state["precision"]))
        return float(misfit + self.survey.exact.sum() * each)  # Eq. 5
