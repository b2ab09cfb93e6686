"""Tiny uses of the public interface, which between them call every kernel in every way."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import givdist

MEASURED = [{}, {"solver": "mu"}, {"noise": "shared"}, {"noise": "column", "scale": "log"}]
WITH_SIGMA = [{}, {"likelihood": "normal"}, {"scale": "log"}]
COUNTED = [{}, {"likelihood": "normal"}, {"likelihood": "poisson"}]
COUNTED += [{"likelihood": "poisson", "solver": "mu"}]


def tables(dtype: type) -> list[xr.Dataset]:
    """Dense and sparse tables, with every kind of cell, with exact ones alone, and with sigma."""
    random = np.random.default_rng(0)
    values = random.gamma(2, size=(60, 2)) @ random.gamma(2, size=(2, 12))
    values = (values * random.lognormal(0, 0.05, values.shape)).astype(dtype)
    kind = random.integers(10, size=values.shape)
    lo = np.select([kind == 0, kind == 1, kind == 2], [np.nan, -np.inf, values * 0.8], values)
    hi = np.select([kind == 0, kind == 3], [np.nan, np.inf], values)
    seen = np.nonzero(kind)
    return [
        givdist.from_bounds(lo, hi),
        givdist.from_bounds(values, values),
        givdist.from_triplets(*seen, lo[seen], hi[seen]),
        givdist.from_triplets(*seen, values[seen]),
        givdist.from_bounds(lo, hi, sigma=values / 20),
        givdist.from_triplets(*seen, lo[seen], hi[seen], sigma=values[seen] / 20),
    ]


def counts(dtype: type) -> list[xr.Dataset]:
    """Dense with gaps and intervals, sparse with gaps, and sparse with zeros."""
    random = np.random.default_rng(0)
    rates = random.gamma(1, size=(60, 2)) @ random.gamma(1, size=(2, 12))
    values, kind = random.poisson(rates).astype(dtype), random.integers(10, size=rates.shape)
    lo = np.where(kind == 0, np.nan, values)
    hi, seen = lo + (kind == 1), np.nonzero(kind)
    return [
        givdist.from_bounds(lo, hi),
        givdist.from_triplets(*seen, lo[seen], hi[seen]),
        givdist.from_sparse(sparse.csr_array(values), absent="zero"),
    ]


def use(model: givdist.IntervalNMF, data: xr.Dataset | Path) -> None:
    model.complete(data).compute()
    model.draw(data, 1, random_state=0).compute()
    model.outliers(data)
    model.score(data)


def factorise(data: xr.Dataset, store: Path, each_of: list[dict[str, str]]) -> None:
    models = [givdist.IntervalNMF(2, max_iter=3, random_state=0, **own) for own in each_of]
    for model in models:
        use(model.fit(data), data)
    givdist.select_rank(data, [1, 2], max_iter=3, random_state=0)
    # As on a cluster: read from a store, in several blocks.
    givdist.write_store(data, store, overwrite=True)
    with dask.config.set({"givdist.block-shape": (32, 8)}):
        for model in models:
            model.set_params(max_iter=2).fit(store)
        use(models[0], store)


def impute(dtype: type) -> None:
    """A table with intervals, one with a category, and one with more columns than rows."""
    data = tables(dtype)[0]
    numbers = pd.DataFrame(data["lo"].where(data["lo"] == data["hi"]).values).add_prefix("c")
    mixed = numbers.assign(kind=np.resize(np.array(["a", "b", None]), len(numbers)))
    for table in (data, mixed, numbers.to_numpy().T):
        imputer = givdist.NeuralImputer(random_state=0).fit(table)
        imputer.complete(table).compute()
        imputer.draw(table, 1, random_state=0).compute()


def exercise() -> None:
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for dtype in (np.float32, np.float64):
            cases = [(data, WITH_SIGMA if "sigma" in data else MEASURED) for data in tables(dtype)]
            for data, settings in cases + [(data, COUNTED) for data in counts(dtype)]:
                factorise(data, Path(folder, "table.zarr"), settings)
            impute(dtype)
        # Long enough for the network that learns from every row.
        x, y = np.random.default_rng(0).normal(size=(2, 8_500))
        givdist.NeuralImputer().fit_transform(np.c_[x, y, np.where(x < 1, x * y, np.nan)])


if __name__ == "__main__":
    exercise()
