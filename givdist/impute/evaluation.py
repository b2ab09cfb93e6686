"""Comparing imputers on a user's own table, by hiding some of its exact cells."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone

from givdist.data.bounds import column_bounds
from givdist.data.matrix import from_bounds, naming_cells
from givdist.errors import InputError
from givdist.impute.base import Imputer
from givdist.impute.cells import RowBounds
from givdist.impute.limits import raised, to_hide
from givdist.impute.sample import TrainingSample
from givdist.impute.screen import beyond_fences
from givdist.impute.standardising import default_scales, raw_cells
from givdist.runtime.executor import current_executor

MOST_ROWS = 3_000


class Evaluation(NamedTuple):
    """Each has a line for each imputer, best first: its `error`, `coverage` and hidden `cells`.

    `gaps` is for a tenth of the exact cells. Its error is the RMSE in standard deviations of the
    columns, or of their logs where they are strongly skewed. `limits` is for raised limits, if the
    table has any of its own. Its error is the RMSE of the logs.
    """

    gaps: pd.DataFrame
    limits: pd.DataFrame | None


def evaluate(
    data: xr.Dataset, imputers: Mapping[str, Imputer], scale: str, seed: int
) -> Evaluation:
    """A large table is judged on a sample."""
    with current_executor() as pool, naming_cells(data):
        sample = TrainingSample.of(data, MOST_ROWS, scale == "log", seed, pool)
    columns = data.get_index("column")
    bounds = column_bounds(None, columns, sample.survey)
    found = default_scales(sample, scale, "auto", bounds, long=True)[-1]
    own, cells = found.scales, raw_cells(sample)
    coords = {
        name: ("row", labels.values[sample.positions])
        for name, labels in data.coords.items()
        if name in data.attrs.get("table", {}).get("carried", []) and labels.dims == ("row",)
    }

    def compare(
        rest: RowBounds,
        hidden: np.ndarray,
        simple: dict[str, np.ndarray],
        logged: np.ndarray,
        unit: np.ndarray,
    ) -> pd.DataFrame:
        matrix = from_bounds(rest.lo, rest.hi, ~rest.gaps).assign_coords(coords, column=columns)
        at, truth = np.nonzero(hidden)[1], cells.lo[hidden]
        # An estimate of zero has no logarithm, and counts as a miss by a factor of a hundred.
        least, logs = np.abs(truth) / 100, logged[at]

        def error(values: np.ndarray) -> float:
            misses = values - truth
            misses[logs] = np.log(np.maximum(values, least)[logs] / truth[logs])
            return float(np.sqrt(np.mean((misses / unit[at]) ** 2)))

        scores = {name: (error(values[hidden]), np.nan) for name, values in simple.items()}
        for name, imputer in imputers.items():
            done = clone(imputer).fit(matrix).complete(matrix)
            value, lower, upper = (
                done[each].values[hidden] for each in ("value", "lower", "upper")
            )
            scores[name] = (error(value), np.mean((lower <= truth) & (truth <= upper)))
        table = pd.DataFrame.from_dict(scores, orient="index", columns=["error", "coverage"])
        return table.assign(cells=len(truth)).sort_values("error")

    exact = (cells.lo == cells.hi) & ~beyond_fences(cells.points) & found.varies
    hidden = RowBounds.of(cells.lo, cells.hi).exact_rows().some_known(seed) & exact
    hidden &= (~cells.gaps & ~hidden).any(0) & ((cells.lo > 0) | ~own.logged)
    if not hidden.any():
        raise InputError("The table has too few exact cells to hide any, so nothing can be judged.")
    means = {"column means": own.to_data(np.zeros(hidden.shape))}
    gaps = compare(cells.without(hidden), hidden, means, own.logged, own.scale)

    under, ones = (cells.lo == -np.inf) & ~cells.gaps, np.ones(len(columns))
    hidden = to_hide(np.where(exact & (cells.hi > 0).all(0), cells.lo, np.nan), under)
    if not under.any() or not hidden.any():
        return Evaluation(gaps, None)
    rest = RowBounds(*raised(cells.lo, cells.hi, hidden, -np.inf * ones), cells.keys)
    return Evaluation(gaps, compare(rest, hidden, {"half the limit": rest.hi / 2}, ones > 0, ones))
