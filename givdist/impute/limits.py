"""Nothing in a table shows what lies under its detection limits, but raising them comes close.

Columns with exact values to spare are censored on purpose, and the joint normal model estimates
what that hid. The outcome sets the blend of the scales under a limit, and the reach of the ranges.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from givdist.impute.cells import RowBounds
from givdist.impute.chains import run_chains
from givdist.impute.scales import Scales
from givdist.runtime.executor import Executor

LEAST_EXACT, MOST_ROWS, MOST_COLUMNS = 30, 1000, 24
# A raised limit hides as much as the table's own limits do, within these shares.
HIDDEN_SHARES = (0.3, 0.8)
# Real concentrations are nearer to log-normal than to normal, but reach lower than either fit
# expects. That belief counts as this many tested columns.
USUAL_SHARE, USUAL_STRETCH, USUAL_WEIGHT = 0.7, 1.5, 2
# Always some, since a prediction takes the estimates of its row's other intervals as exact.
STRETCHES, FEW_DETECTIONS = (1.3, 4.0), 3
# The 5% point of a normal under a limit is 1.64 to 2 of its standard deviations below its mean.
LOWER_REACH = 1.8


@dataclass(frozen=True)
class UnderLimits:
    """The log branch's `share` under a limit, and the `stretch` of a range's lower side."""

    share: float = 1.0
    stretch: Any = 1.0

    def by_column(self, detections: np.ndarray) -> Self:
        """With a stretch for each column.

        A spread that rests on a few detections is more often much too small than much too large.
        """
        return type(self)(self.share, self.stretch * (1 + FEW_DETECTIONS / (detections + 1)))

    @classmethod
    def tested(
        cls, branches: list[tuple[Scales, RowBounds]], under: np.ndarray, seed: int, pool: Executor
    ) -> Self:
        """Each branch's cells are in the same columns. `under` marks those below a limit."""
        (_, first), usual = branches[0], cls(USUAL_SHARE, USUAL_STRETCH)
        if not under.any() or len(first) < LEAST_EXACT:
            return usual
        exact = np.all([cells.lo == cells.hi for _, cells in branches], 0)
        columns = np.sort(np.argsort(-(exact | under).sum(0), kind="stable")[:MOST_COLUMNS])
        rows = np.sort(np.random.default_rng(seed).permutation(len(exact))[:MOST_ROWS])
        part = np.ix_(rows, columns)
        hidden = to_hide(np.where(exact, first.lo, np.nan)[part], under[part])
        if not hidden.any():
            return usual
        tasks = [(own[columns], cells.lo[part], cells.hi[part]) for own, cells in branches]
        found = pool.map(_estimate_hidden, tasks, (hidden, seed), "Raising the limits")
        tested, (one, _), (other, misses) = hidden.any(0).sum(), found[0], found[-1]
        share = USUAL_SHARE
        if apart := np.sum((one - other) ** 2):
            share = np.clip(one @ (one - other) / apart, 0, 1)
        stretch = np.clip(np.quantile(misses, 0.95) / LOWER_REACH, *STRETCHES)
        trust = tested / (tested + USUAL_WEIGHT)
        return cls(
            float(USUAL_SHARE + trust * (share - USUAL_SHARE)),
            float(USUAL_STRETCH + trust * (stretch - USUAL_STRETCH)),
        )


def to_hide(exact: np.ndarray, under: np.ndarray) -> np.ndarray:
    """The lowest `exact` values, of up to half the columns: those that have the fewest `under`."""
    counts, censored = (~np.isnan(exact)).sum(0), under.sum(0)
    shares = censored / (counts + censored).clip(1)
    share = np.clip(np.median(shares[censored > 0]) if under.any() else 0, *HIDDEN_SHARES)
    hidden = np.zeros(exact.shape, bool)
    for j in np.argsort(shares, kind="stable"):
        if counts[j] < LEAST_EXACT or hidden.any(0).sum() >= max(len(counts) // 2, 1):
            continue
        # A rating or a yes/no is not measured against a limit.
        if len(np.unique(exact[:, j])) > LEAST_EXACT / 2:
            hidden[:, j] = exact[:, j] < np.nanquantile(exact[:, j], share, method="higher")
    return hidden


def raised(
    lo: np.ndarray, hi: np.ndarray, hidden: np.ndarray, floor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds, with each column's limit at the lowest exact value that is not `hidden`."""
    limits = np.min(hi, 0, where=(lo == hi) & ~hidden, initial=np.inf)
    lower = hidden.any(0) & (hi < limits)
    return np.where(lower, np.where(floor < limits, floor, -np.inf), lo), np.where(
        lower, limits, hi
    )


def _estimate_hidden(
    shared: tuple[np.ndarray, int], task: tuple[Scales, np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The errors of the hidden values' logs, and the errors in standard deviations."""
    (hidden, seed), (own, lo, hi) = shared, task
    cells = RowBounds(
        *raised(lo, hi, hidden, (own.floor - own.offset) / own.scale), np.arange(len(lo))
    )
    rows = run_chains(cells, np.ones((2, len(lo)), bool), seed).rows
    found, truth = (own.to_data(values)[hidden] for values in (rows.values, lo))
    ratio = np.divide(found, truth, out=np.ones(len(truth)), where=(found > 0) & (truth > 0))
    return np.log(ratio), (rows.values - lo)[hidden] / np.sqrt(rows.variance[hidden] + 1e-12)
