"""What all methods share: how an interval is estimated, and how ranges are calibrated."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy import special

from givdist.impute.cells import FARTHEST, RowBounds, RowValues
from givdist.kernels.moments import truncated_moments

# A row's intervals take turns to be missing, in at most this many groups, so its cost is bounded.
TURNS = 4
LEAST_VARIANCE = 1e-18
CALIBRATED_LEVEL = 0.9
# In calibrating a column, the other columns together count as this many of its cells.
POOLED_WEIGHT = 40
# Cells that their rows give away, as metres do feet, must not shrink the ranges of all the others.
LEAST_WIDENING = 0.85
# Of the prior on the slope of a column that cannot be predicted at all.
SLOPE_STD = 0.5
# A column's centre and spread use up two of its cells. With this many more, it is as likely as not
# that what was learned about it is more than chance, before its left-out cells are seen.
EVEN_ODDS_CELLS = 10
POWERS = (1.0, 0.85, 0.7, 0.55, 0.4)
# A variance counts in its column's average as at most this many times the ninth decile.
WILD_VARIANCE = 10

# The mean and the variance of each cell.
Normals = tuple[np.ndarray, np.ndarray]


class Predictor(Protocol):
    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        """Normals for the `wanted` cells, none of which is known. Other entries mean nothing.

        `withheld` says that those cells may have been training targets, so that whatever was
        trained on a row should not be asked about it.
        """


@dataclass(frozen=True)
class Marginal:
    """Each column on its own."""

    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, rows: RowValues) -> Marginal:
        counts = rows.known.sum(0)
        mean = rows.values.sum(0) / counts.clip(1)
        return cls(mean, ((rows.squared_errors(mean) * rows.known).sum(0) + 1) / (counts + 1))

    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        zeros = np.zeros(wanted.shape)
        return zeros + self.mean, zeros + self.variance


@dataclass(frozen=True)
class Calibrated:
    """A method, with each column's standard deviations multiplied by its `widening`.

    They are first raised to a `power`, which is under 1 if they differ more than the errors do.
    Each column's means are multiplied by its `slope`, which is under 1 if they are partly noise.
    They count only by its `trust`. The rest goes to the column's centre, with variance `marginal`.
    """

    method: Any
    widening: np.ndarray
    power: float = 1.0
    slope: Any = 1.0
    trust: Any = 1.0
    marginal: Any = 0.0

    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        mean, variance = self.method.predict(rows, wanted, withheld)
        return self.doubted(mean * self.slope, self.variance(variance))

    def doubted(self, mean: np.ndarray, variance: np.ndarray) -> Normals:
        return self.trust * mean, self.trust * variance + (1 - self.trust) * self.marginal

    def variance(self, own: np.ndarray) -> np.ndarray:
        return own.clip(0) ** self.power * self.widening**2


@dataclass(frozen=True)
class Fitted:
    """What training gives: a predictor, and what it chose, in types that JSON can hold.

    `left_out` has a normal for each training cell that was predicted without being seen, and NaN
    elsewhere. A method that can draw has a `posterior`.
    """

    predictor: Any
    facts: dict[str, Any]
    left_out: Normals
    posterior: Any = None


def estimate_intervals(predictor: Predictor, cells: RowBounds) -> tuple[RowValues, Normals]:
    """The rows with each interval at its estimate, and the normals that those were cut from.

    An interval is predicted as if it were missing, and its estimate is the mean of that normal
    within it. The estimate is then an input for the row's other intervals, in two rounds.
    """
    rows, intervals = cells.exact_rows(), cells.intervals
    mean, variance = rows.values.copy(), np.ones(intervals.shape)
    turns = (np.cumsum(intervals, axis=1) - 1) % TURNS
    for pending in (intervals, intervals & (intervals.sum(1, keepdims=True) > 1)):
        for turn in range(TURNS):
            now = pending & (turns == turn)
            if not len(some := np.flatnonzero(now.any(1))):
                break
            found = predictor.predict(rows[some].without(now[some]), now[some], withheld=True)
            mean[now], variance[now] = found[0][now[some]], found[1][now[some]].clip(LEAST_VARIANCE)
            estimate, rows.variance[now], _ = truncated_moments(
                mean[now], np.sqrt(variance[now]), cells.lo[now], cells.hi[now]
            )
            rows.values[now], rows.known[now] = estimate.clip(-FARTHEST, FARTHEST), True
    return rows, (mean, variance)


def predict_cells(predictor: Predictor, cells: RowBounds) -> tuple[RowValues, Normals]:
    """As `estimate_intervals`, and with a normal for every gap too."""
    rows, (mean, variance) = estimate_intervals(predictor, cells)
    gaps = ~rows.known
    if len(some := np.flatnonzero(gaps.any(1))):
        found = predictor.predict(rows[some], gaps[some], withheld=False)
        mean[gaps], variance[gaps] = found[0][gaps[some]], found[1][gaps[some]].clip(LEAST_VARIANCE)
    return rows, (mean, variance)


def calibrated(
    method: Any,
    facts: dict[str, Any],
    rows: RowValues,
    predicted: Normals,
    judged: np.ndarray,
    flexible: bool = False,
) -> Fitted:
    """The method, with 90% ranges that hold 90% of the `judged` cells.

    Those must have been `predicted` without being seen. A `flexible` method gives each row
    variances of its own, which are tempered.
    """
    mean, variance = (np.where(judged, each, np.nan) for each in predicted)
    slope = _slopes(rows, mean) if flexible else 1.0
    mean *= slope
    misses, variance = np.abs(rows.drawn(0) - mean), variance.clip(LEAST_VARIANCE)
    counts = judged.sum(0).clip(1)
    # A row that is unlike any other may get a vast variance, which must not widen all the rest.
    ninth_decile = np.take_along_axis(np.sort(variance, axis=0), (counts[None] - 1) * 9 // 10, 0)
    tamed = np.minimum(variance, WILD_VARIANCE * ninth_decile)
    typical = np.where(judged.any(0), np.nansum(tamed, 0) / counts, 1)

    def loss(power: float) -> float:
        """That of a Laplace distribution, which a few large misses do not decide."""
        std = (variance / typical) ** (power / 2)
        return np.nansum(np.log(std)) + counts @ np.log(np.nansum(misses / std, 0) + 1e-300)

    power = min(POWERS, key=loss) if flexible else 1.0
    std = np.sqrt(typical * (variance / typical) ** power)
    factor = _widening(misses / std, judged, LEAST_WIDENING if flexible else 1e-3)
    own = Calibrated(method, factor * typical ** ((1 - power) / 2), power, slope)
    return Fitted(own, facts, (mean, own.variance(variance)))


def doubting_rare_columns(fitted: Fitted, rows: RowValues) -> Fitted:
    """A calibrated method, trusted in each column by the chance that it beats the centre there."""
    mean = fitted.left_out[0]
    judged, cells = ~np.isnan(mean), rows.known.sum(0).clip(1)
    centre, own = (np.sum(rows.squared_errors(each), 0, where=judged) for each in (0 * mean, mean))
    # The ratio of the likelihoods, each at its best variance. One cell's worth settles both.
    gain = np.log((centre + 1) / (own + 1)).clip(0) * (judged.sum(0) - 2).clip(0) / 2
    odds = (cells - 2).clip(0) / EVEN_ODDS_CELLS
    trust = odds / (odds + np.exp(-gain))
    # As wide as Student's range for a new cell, since the spread too rests on those few.
    tail = (1 + CALIBRATED_LEVEL) / 2
    marginal = (1 + 1 / cells) * (special.stdtrit(cells, tail) / special.ndtri(tail)) ** 2
    predictor = replace(fitted.predictor, trust=trust, marginal=marginal)
    return replace(fitted, predictor=predictor, left_out=predictor.doubted(*fitted.left_out))


def _slopes(rows: RowValues, mean: np.ndarray) -> np.ndarray:
    """Those of the left-out cells on their predictions, up to 1."""
    judged, misfit = ~np.isnan(mean), np.nansum(rows.squared_errors(mean), 0) + 1e-100
    # The better a column is predicted, the less of its prediction can be noise.
    unexplained = (misfit / (np.sum(rows.values**2, 0, where=judged) + 1)).clip(1e-6, 1)
    # White's estimate, since under heavy tails the largest misses come with the largest means.
    noise = np.nansum(mean**2 * rows.squared_errors(mean), 0) / (np.nansum(mean**2, 0) + 1e-100)
    prior = np.maximum(noise, misfit / judged.sum(0).clip(1)) / (SLOPE_STD * unexplained) ** 2
    slopes = (np.nansum(mean * rows.values, 0) + prior) / (np.nansum(mean**2, 0) + prior)
    return slopes.clip(0, 1)


def _widening(scores: np.ndarray, judged: np.ndarray, least: float) -> np.ndarray:
    """By column, the factor on standard deviations."""
    if not judged.any():
        return np.ones(judged.shape[1])
    misses = scores / special.ndtri((1 + CALIBRATED_LEVEL) / 2)

    def log_factor(some: np.ndarray) -> float:
        return np.log(max(np.quantile(some, CALIBRATED_LEVEL, method="weibull"), least))

    # A handful of cells says little, so the pooled factor is itself drawn toward 1.
    pooled = log_factor(misses[judged]) * judged.sum() / (judged.sum() + 2)
    counts = judged.sum(0)
    own = [log_factor(misses[judged[:, j], j]) if n else 0 for j, n in enumerate(counts)]
    return np.exp((counts * own + POOLED_WEIGHT * pooled) / (counts + POOLED_WEIGHT))
