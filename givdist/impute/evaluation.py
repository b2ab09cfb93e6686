"""Comparing imputers on a user's own table, by hiding some of its exact cells."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.matrix import from_bounds, naming_cells
from givdist.errors import InputError
from givdist.impute.base import Imputer
from givdist.impute.cells import RowBounds, standardising
from givdist.impute.model import TrainingSample
from givdist.runtime.executor import current_executor

MOST_ROWS = 3_000


def evaluate(
    data: xr.Dataset, imputers: Mapping[str, Imputer], log: bool, seed: int
) -> pd.DataFrame:
    """Each imputer's `error` on the hidden cells, and the `coverage` of its 90% ranges, best first.

    The error is the RMSE in standard deviations of the columns, or of their logs. A large table is
    judged on a sample. The imputers are given standardised cells, so each should be on the linear
    scale and have no floor.
    """
    with current_executor() as pool, naming_cells(data):
        sample = TrainingSample.of(data, MOST_ROWS, log, seed, pool)
    scaling, varies = standardising(sample.block, sample.survey, log, None)
    too_few = InputError("The table has too few exact cells to hide any, so nothing can be judged.")
    if not varies.any():
        raise too_few
    cells = RowBounds.of(sample.block, scaling, np.flatnonzero(varies))
    hidden = cells.exact_rows().some_known(seed)
    hidden &= (~cells.gaps & ~hidden).any(0)
    if not hidden.any():
        raise too_few
    rest, truth = from_bounds(cells.lo, cells.hi, ~cells.gaps & ~hidden), cells.lo[hidden]
    scores = {"column means": (np.sqrt(np.mean(truth**2)), np.nan)}
    for name, imputer in imputers.items():
        done = imputer.fit(rest).complete(rest)
        value, lower, upper = (done[each].values[hidden] for each in ("value", "lower", "upper"))
        inside = (lower <= truth) & (truth <= upper)
        scores[name] = (np.sqrt(np.mean((value - truth) ** 2)), inside.mean())
    table = pd.DataFrame.from_dict(scores, orient="index", columns=["error", "coverage"])
    return table.assign(cells=len(truth)).sort_values("error")
