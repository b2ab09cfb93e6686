"""One more look at the cells under a fit: those that it set aside, and Q."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.scaling import EXACT, Scaling, finite_exp
from givdist.data.tiles import Tile
from givdist.likelihoods.normal import Normal
from givdist.likelihoods.tails import SET_ASIDE
from givdist.nmf.solvers.newton_sweep import NewtonSweep
from givdist.nmf.solvers.visit import Columns, linearise
from givdist.nmf.spec import Spec
from givdist.nmf.state import Factors
from givdist.runtime.passes import TiledGrid
from givdist.runtime.sweeps import Rows, Sums

_FAR = -np.log(SET_ASIDE)


@dataclass(frozen=True)
class Diagnosis:
    # `row`, `column`, `value` and `expected`, the worst first.
    outliers: pd.DataFrame
    # The sum of squared residuals over their uncertainties, if any is known.
    q: float | None


@dataclass(frozen=True)
class _LookSweep(NewtonSweep):
    """Its totals are the tiles' cells that have little weight, and Q; and the rows of those."""

    @property
    def row_width(self) -> int:
        return 0

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: Columns) -> tuple[Sums, Sums]:
        rows, spec = np.ascontiguousarray(row_state[:, : self.spec.width]), columns.spec
        fitted = tile.product(rows, columns.side.factors)
        logs = linearise(tile, fitted.copy(), columns)[1]
        found, q = [], 0.0
        if logs is not None and len(far := np.flatnonzero(logs > _FAR)):
            row = np.searchsorted(tile.starts, far, "right") - 1
            column = far - tile.starts[row] if tile.columns is None else tile.columns[far]
            places = tile.first_row + row, columns.first + column.astype(np.intp)
            found = [(logs[far], *places, tile.points[far], fitted[far])]
        if tile.sharpness is not None and isinstance(spec.likelihood, Normal):
            assert spec.likelihood.sigma is not None
            weights = np.nan_to_num(spec.likelihood.sigma**-2.0)
            weights = weights if spec.importance is None else weights * spec.importance
            squares = np.square((tile.points - fitted) * tile.sharpness, dtype=np.float64)
            q = squares @ (tile.by_cell(weights) * (tile.kinds == EXACT))
        set_aside = 0 * tile.observed if logs is None else tile.by_row(logs)
        positions = (tile.first_row + np.arange(len(rows))) * (columns.first == 0)
        return (positions, set_aside, tile.observed), (found, q)

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        suspect = tuple(each[sums[1] > _FAR / 2] for each in sums)
        return Rows(row_state[:, :0], row_state[:, :0], ([suspect],))


def diagnose(
    tiles: TiledGrid, spec: Spec, fit: Factors, scaling: Scaling, data: xr.Dataset
) -> Diagnosis:
    assert fit.row_prior is not None
    sweep = _LookSweep(spec, fit.precision, fit.leverage, fit.row_prior)
    outcome = tiles.sweep(sweep, fit.rows, fit.columns)
    (found, q), (suspect,) = outcome.cell_totals, outcome.row_totals
    rows, set_aside, cells = map(np.concatenate, zip(*suspect, strict=True))
    for number, part in enumerate(found):
        # An episode is noisy all along its row. An outlier stands out from the rest of its own.
        logs, at = part[0], np.searchsorted(rows, part[1]).clip(0, len(rows) - 1)
        others = (set_aside[at] - logs) / np.maximum(cells[at] - 1, 1)
        found[number] = tuple(each[logs > _FAR + 2 * others] for each in part)
    return Diagnosis(outlier_table(found, scaling, data), float(q) if "sigma" in data else None)


def outlier_table(found: list[Any], scaling: Scaling, data: xr.Dataset) -> pd.DataFrame:
    nothing = tuple(np.zeros(0, kind) for kind in (float, np.intp, np.intp, float, float))
    logs, row, column, point, fitted = map(np.concatenate, zip(nothing, *found, strict=True))
    order = np.lexsort((column, row, -logs))
    row, column, point, fitted = (each[order] for each in (row, column, point, fitted))
    own = scaling[column]
    value = point * own.scale + own.offset
    # The way back from working units has rounded the last digits.
    digits = np.finfo(data["lo"].dtype).precision - (3 if data["lo"].dtype == np.float64 else 0)
    value = [float(f"{each:.{digits}g}") for each in (finite_exp(value) if own.log else value)]
    table = {"row": data.get_index("row")[row], "column": data.get_index("column")[column]}
    table |= {"value": np.array(value), "expected": own.to_data(fitted)}
    return pd.DataFrame(table, copy=False)
