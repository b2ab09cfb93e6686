import numpy as np

import givdist


def planted(rows, columns, seed=0):
    """Three sources and plain noise: the truth, and the table with 15% of it removed."""
    rng = np.random.default_rng(seed)
    values = rng.gamma(2, 1, (rows, 3)) @ rng.gamma(2, 1, (3, columns)) + 2
    values += rng.normal(0, 0.5, values.shape)
    return values, np.where(rng.random(values.shape) < 0.15, np.nan, values)


def log_normal(rows, columns, seed=0, spread=0.5):
    rng = np.random.default_rng(seed)
    logs = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, columns))
    return np.exp(spread * (logs + 0.8 * rng.normal(size=logs.shape)))


def censored(values, share, columns):
    """The matrix with that share of those columns under a limit, and which cells are."""
    limits = np.quantile(values, share, axis=0)
    under = (values < limits) & np.isin(np.arange(values.shape[1]), columns)
    lo, hi = np.where(under, -np.inf, values), np.where(under, limits, values)
    return givdist.from_bounds(lo, hi), under


def rmse(found, values, where):
    return np.sqrt(np.mean((np.asarray(found) - values)[where] ** 2))
