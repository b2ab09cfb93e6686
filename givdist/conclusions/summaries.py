"""`describe`: each column's statistics by group, with intervals that allow for the imputation."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from givdist.conclusions.accumulators import CentralMoments, Digest
from givdist.conclusions.groups import Groups
from givdist.conclusions.pooling import Pooled
from givdist.conclusions.reduction import reduce_draws
from givdist.data.estimates import check_level
from givdist.data.notes import MOSTLY_BEYOND
from givdist.data.units import units_of
from givdist.errors import InputError, option
from givdist.estimator import Estimator, check_model
from givdist.matching import locate
from givdist.parsing.options import suggest

QUANTILES = {"p05": 0.05, "median": 0.5, "p95": 0.95}
STATISTICS = ("mean", "geometric_mean", "std", *QUANTILES, "share_over")
# Up to this many cells, every value is kept, and quantiles are exact.
EXACT_CELLS = 2**20
# Past it, the digests of one draw share this many points, within these bounds for each.
POINTS, POINTS_IN_A_DIGEST = 2**17, (128, 2048)


class Interval(NamedTuple):
    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    missing_information: np.ndarray


def describe(
    model: Estimator,
    data: Any,
    by: Any = None,
    over: Mapping[Any, float] | None = None,
    level: float = 0.9,
    *,
    n: int = 20,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Each column's statistics, with intervals that include both sampling and imputation.

    The lines are indexed by group, `column` and `statistic`: `mean`, `geometric_mean`, `std`,
    `p05`, `median`, `p95`, and `share_over` for each column that `over` maps to a threshold. `by`
    is the name of a column of labels, a list of names, or a label for each row.

    Beside `estimate`, `lower` and `upper`, a line has its group's `rows`, the share of their cells
    that was `measured`, its `missing_information` as in `pool`, and `rests_on_model`, which marks
    a figure that the measurements hardly fix. It takes `n` draws, a chunk at a time.
    """
    check_level(level)
    data = check_model(model).read(data)
    groups, thresholds = Groups.of(data, by), _thresholds(data, over)
    tables = lazy_draws(model, data, n, random_state)
    most = int(np.clip(POINTS // len(groups.keys) // tables.chunksize[2], *POINTS_IN_A_DIGEST))
    most = EXACT_CELLS if tables[0].size <= EXACT_CELLS else most
    strips = reduce_draws(
        tables,
        _summarise,
        lambda rows, columns: (groups.codes[rows], thresholds[columns], most),
        _stack,
        _merge,
        partial(_intervals, level),
    )
    return _table(data, groups, thresholds, np.concatenate(strips, axis=1))


def lazy_draws(model: Estimator, data: xr.Dataset, n: int, random_state: Any) -> Any:
    if n == 1:
        raise InputError("An interval needs two draws or more. Twenty are usual.")
    return model.draw(data, n, random_state, lazy=True).data


def rests_on_model(measured: np.ndarray, missing_information: np.ndarray) -> np.ndarray:
    """Where the draws matter, and either the cells or the figure are nine tenths unknown."""
    return (missing_information > 0) & (
        np.maximum(1 - measured, missing_information) >= MOSTLY_BEYOND
    )


@dataclass(frozen=True)
class _Summary:
    """Of one group's rows. The arrays run over the columns, or over the draws and the columns."""

    moments: CentralMoments
    log_moments: CentralMoments
    digest: Digest
    over: np.ndarray
    most_points: int

    @classmethod
    def of(cls, series: np.ndarray, thresholds: np.ndarray, most: int) -> Self:
        logs = np.log(np.where(series > 0, series, np.nan))
        over = (series > thresholds[:, None]).sum(1)
        return cls(
            CentralMoments.of(series), CentralMoments.of(logs), Digest.of(series, most), over, most
        )

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        return cls(
            CentralMoments.stacked([part.moments for part in parts]),
            CentralMoments.stacked([part.log_moments for part in parts]),
            Digest.stacked([part.digest for part in parts]),
            np.stack([part.over for part in parts]),
            parts[0].most_points,
        )

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            CentralMoments.merged([part.moments for part in parts]),
            CentralMoments.merged([part.log_moments for part in parts]),
            Digest.merged([part.digest for part in parts], parts[0].most_points),
            np.sum([part.over for part in parts], axis=0),
            parts[0].most_points,
        )

    def __sizeof__(self) -> int:
        """Dask places and spills results by their size."""
        return self.digest.points.nbytes + 9 * self.over.nbytes


def _summarise(
    series: np.ndarray, about: tuple[np.ndarray, np.ndarray, int]
) -> dict[int, _Summary]:
    codes, thresholds, most = about
    order = np.argsort(codes, kind="stable")
    present, firsts = np.unique(codes[order], return_index=True)
    return {
        group: _Summary.of(series.take(rows, axis=1), thresholds, most)
        for group, rows in zip(present.tolist(), np.split(order, firsts[1:]), strict=True)
    }


def _stack(draws: list[dict[int, _Summary]]) -> dict[int, _Summary]:
    return {group: _Summary.stacked([draw[group] for draw in draws]) for group in draws[0]}


def _merge(parts: list[dict[int, _Summary]]) -> dict[int, _Summary]:
    return {
        group: _Summary.merged([part[group] for part in parts if group in part])
        for group in set().union(*parts)
    }


def _intervals(level: float, summaries: dict[int, _Summary]) -> np.ndarray:
    """By group, column, statistic and field of `Interval`."""
    found = []
    least = np.min([summary.digest.at_rank(1).min(0) for summary in summaries.values()], axis=0)
    for _, summary in sorted(summaries.items()):
        mean, logs = _mean(summary.moments, level), _mean(summary.log_moments, level)
        # Draws that disagree widely would take a concentration's interval under zero.
        floored = (least >= 0) & (mean.missing_information > 0)
        intervals = [
            mean._replace(lower=np.where(floored, np.maximum(mean.lower, 0), mean.lower)),
            (*np.exp([logs.estimate, logs.lower, logs.upper]), logs.missing_information),
            _std(summary.moments, level),
            *(_quantile(summary, share, level) for share in QUANTILES.values()),
            _share(summary, level),
        ]
        found.append(np.array(intervals).transpose(2, 0, 1))
    return np.array(found)


def _mean(moments: CentralMoments, level: float) -> Interval:
    pooled = Pooled.of(moments.mean, moments.variance / moments.count, level, moments.count - 1)
    return Interval(pooled.estimate, pooled.lower, pooled.upper, pooled.missing_information)


def _std(moments: CentralMoments, level: float) -> Interval:
    """The interval is symmetric in the logarithm, and its width follows the kurtosis."""
    n, variance = moments.count, moments.variance
    kurtosis = np.where(variance > 0, n * moments.fourths / moments.squares**2, 1)
    error = variance * (kurtosis - (n - 3) / n) / (4 * (n - 1))
    pooled = Pooled.of(np.sqrt(variance), error, level, n - 1)
    factor = np.exp(np.where(pooled.std == 0, 0, pooled.critical * pooled.std / pooled.estimate))
    value = pooled.estimate
    return Interval(value, value / factor, value * factor, pooled.missing_information)


def _quantile(summary: _Summary, share: float, level: float) -> Interval:
    """Each end is pooled by itself, from the order statistics that bound it in each draw.

    A positive column is pooled in logarithms, so that its interval stays above zero.
    """
    values = summary.digest.at_rank(1 + share * (summary.moments.count - 1))
    bounds = [_bound(summary, share, (1 + side * level) / 2) for side in (-1, 1)]
    in_logs, first = np.isfinite(summary.log_moments.mean).all(0), values[0]
    values, *bounds = (np.where(in_logs, np.log(x / first), x - first) for x in (values, *bounds))
    critical = special.ndtri((1 + level) / 2)
    below, above = (Pooled.of(values, ((end - values) / critical) ** 2, level) for end in bounds)
    found = np.array([below.estimate, below.lower, above.upper])
    estimate, lower, upper = np.where(in_logs, first * np.exp(found), first + found)
    return Interval(
        estimate, lower, upper, (below.missing_information + above.missing_information) / 2
    )


def _bound(summary: _Summary, share: float, chance: float) -> np.ndarray:
    """The value that lies above the true quantile with that chance."""
    n = summary.moments.count
    if (1 - share) ** n <= chance <= 1 - share**n:
        return summary.digest.at_rank(special.bdtrik(chance, n, share) + 1)
    # Too few rows for any to be that far out, so it is the (log-)normal tolerance limit.
    reach = special.nctdtrit(n - 1, special.ndtri(share) * np.sqrt(n), chance) / np.sqrt(n)
    plain, logs = (
        m.mean + reach * np.sqrt(m.variance) for m in (summary.moments, summary.log_moments)
    )
    limit = np.where(np.isnan(logs), plain, np.exp(logs))
    if chance > 0.5:
        return np.maximum(limit, summary.digest.at_rank(n))
    return np.minimum(limit, summary.digest.at_rank(1))


def _share(summary: _Summary, level: float) -> Interval:
    """Wilson's interval, on as many rows as would carry the same information."""
    n = summary.moments.count
    shares = np.where(np.isnan(summary.moments.mean), np.nan, summary.over / n)
    pooled = Pooled.of(shares, shares * (1 - shares) / n, level)
    share = pooled.estimate
    rows = np.where(pooled.std > 0, share * (1 - share) / pooled.std**2, n)
    pull = pooled.critical**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    lower, upper = np.clip(centre - reach, 0, share), np.clip(centre + reach, share, 1)
    return Interval(share, lower, upper, pooled.missing_information)


def _thresholds(data: xr.Dataset, over: Any) -> np.ndarray:
    columns = data.get_index("column")
    thresholds = np.full(len(columns), np.nan)
    if over is not None and not isinstance(over, Mapping | pd.Series):
        raise InputError(f"over maps columns to thresholds, such as {{'As': 10}}, not {over!r}.")
    for name, threshold in ({} if over is None else over).items():
        (at,) = locate(columns, [name])
        if at < 0:
            raise InputError(
                f"The table has no data column {name!r}, which {option('over')} names."
                + suggest(name, columns)
            )
        if not isinstance(threshold, Real) or not np.isfinite(float(threshold)):
            raise InputError(f"The threshold for {name!r} must be a number, not {threshold!r}.")
        # In the cells' own type, or a float32 0.1 would be over a threshold of 0.1.
        thresholds[at] = data["lo"].dtype.type(threshold)
    return thresholds


def _table(
    data: xr.Dataset, groups: Groups, thresholds: np.ndarray, found: np.ndarray
) -> pd.DataFrame:
    wanted = np.ones(found.shape[:3], bool)
    wanted[:, np.isnan(thresholds), STATISTICS.index("share_over")] = False
    group, column, statistic = np.nonzero(wanted)
    is_share = statistic == STATISTICS.index("share_over")
    # With codes in the order of the lines, pandas takes the index as sorted and looks up freely.
    keys = {name: labels.array[group] for name, labels in groups.keys.items()}
    codes, names = data.get_index("column").factorize()
    index = pd.MultiIndex(
        [*(key.categories for key in keys.values()), names, STATISTICS],
        [*(key.codes for key in keys.values()), codes[column], statistic],
        names=[*keys, "column", "statistic"],
    )
    table = pd.DataFrame(found[wanted], index, list(Interval._fields))
    if (units := units_of(data)) is not None:
        table.insert(3, "unit", np.where(is_share, "", np.array(units)[column]))
    missing = table.pop("missing_information").to_numpy()
    measured = groups.measured(data, thresholds)[is_share.astype(int), group, column]
    return table.assign(
        rows=groups.sizes[group],
        measured=measured,
        missing_information=missing,
        rests_on_model=rests_on_model(measured, missing),
    )
