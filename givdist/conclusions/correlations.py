"""`correlate`: the correlations between columns, pooled over draws."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from givdist.conclusions.groups import Groups
from givdist.conclusions.pooling import Pooled
from givdist.conclusions.reduction import reduce_draws
from givdist.conclusions.summaries import lazy_draws, rests_on_model
from givdist.data.estimates import check_level
from givdist.errors import InputError
from givdist.estimator import Estimator, check_model

# A chunk's summary has a matrix of columns by columns for each draw.
MOST_COLUMNS = 1000


def correlate(
    model: Estimator,
    data: Any,
    log: bool = False,
    *,
    intervals: bool = False,
    level: float = 0.9,
    n: int = 20,
    random_state: Any = 0,
) -> pd.DataFrame:
    """The correlations between the columns, or with `log` between their logarithms.

    They are Pearson's, pooled over `n` draws on Fisher's scale. With `log`, a column that has a
    zero or a negative value is blank. With `intervals`, the result has a line for each pair, laid
    out as `describe` does, where `measured` is that of the less measured column.
    """
    check_level(level)
    data = check_model(model).read(data)
    columns = data.get_index("column")
    if len(columns) > MOST_COLUMNS:
        raise InputError(
            f"{len(columns):,} columns is past the limit of {MOST_COLUMNS:,} for correlations."
        )
    (pooled,) = reduce_draws(
        lazy_draws(model, data, n, random_state).rechunk({2: -1}),
        _Scatter.of,
        lambda rows, columns: bool(log),
        _Scatter.stacked,
        _Scatter.merged,
        partial(_Scatter.pooled, level=level),
    )
    if not intervals:
        return pd.DataFrame(np.tanh(pooled.estimate), columns, columns.rename(None))
    pairs = first, second = np.triu_indices(len(columns), 1)
    exact = Groups.of(data, None).measured(data, np.full(len(columns), np.nan))[0, 0]
    measured, missing = np.minimum(exact[first], exact[second]), pooled.missing_information[pairs]
    table = {name: np.tanh(getattr(pooled, name)[pairs]) for name in ("estimate", "lower", "upper")}
    codes, names = columns.factorize()
    index = pd.MultiIndex([names, names], [codes[first], codes[second]], names=["column", "with"])
    return pd.DataFrame(table, index).assign(
        rows=data.sizes["row"],
        measured=measured,
        missing_information=missing,
        rests_on_model=rests_on_model(measured, missing),
    )


@dataclass(frozen=True)
class _Scatter:
    """The columns' means, and the sums of products of departures from them."""

    count: int
    mean: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, series: np.ndarray, log: bool) -> Self:
        if log:
            series = np.log(np.where(series > 0, series, np.nan))
        # About the first row, so that a constant column has no spread at all.
        first, series = series[:, 0], series - series[:, :1]
        departures = series - series.mean(1, keepdims=True)
        return cls(series.shape[1], first + series.mean(1), departures @ departures.T)

    @classmethod
    def stacked(cls, draws: list[Self]) -> Self:
        means, products = zip(*((draw.mean, draw.products) for draw in draws), strict=True)
        return cls(draws[0].count, np.stack(means), np.stack(products))

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        count = sum(part.count for part in parts)
        mean = parts[0].mean + sum(p.count * (p.mean - parts[0].mean) for p in parts) / count
        products = np.zeros_like(parts[0].products)
        for part in parts:
            shift = part.mean - mean
            products += part.products + part.count * shift[:, :, None] * shift[:, None, :]
        return cls(count, mean, products)

    def pooled(self, level: float) -> Pooled:
        """On Fisher's scale, where the variance is the same for any correlation."""
        size = np.sqrt(np.diagonal(self.products, axis1=1, axis2=2))
        correlations = self.products / size[:, :, None] / size[:, None, :]
        correlations[:, *np.diag_indices(size.shape[1])] = size / size
        # tanh(20) rounds to 1, and unlike infinity it can be averaged.
        fisher = np.arctanh(correlations.clip(-1, 1)).clip(-20, 20)
        return Pooled.of(fisher, 1 / (self.count - 3) if self.count > 3 else np.nan, level)

    def __sizeof__(self) -> int:
        return self.products.nbytes
