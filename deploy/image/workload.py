"""Tiny uses of the public interface, which between them call every kernel in every way."""

import itertools
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import numpy as np
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

import givdist


def tables(dtype: type) -> list[xr.Dataset]:
    """Dense and sparse tables, with every kind of cell and with exact cells alone."""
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
    ]


def factorise(data: xr.Dataset | Path) -> None:
    for settings in ({"solver": "mu"}, {"noise": "shared"}, {"noise": "column", "scale": "log"}):
        model = givdist.IntervalNMF(2, max_iter=3, random_state=0, **settings).fit(data)
        model.complete(data).compute()
        model.score(data)
    givdist.select_rank(data, [1, 2], max_iter=3, random_state=0)


def impute(data: xr.Dataset) -> None:
    givdist.NeuralImputer(random_state=0).fit(data).complete(data).compute()


def exercise() -> None:
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for number, data in enumerate(itertools.chain(tables(np.float32), tables(np.float64))):
            factorise(data)
            # As on a cluster: read from a store, in several blocks.
            store = Path(folder, f"{number}.zarr")
            givdist.write_store(data, store)
            with dask.config.set({"givdist.block-shape": (32, 8)}):
                factorise(store)
        for dtype in (np.float32, np.float64):
            impute(tables(dtype)[0])


if __name__ == "__main__":
    exercise()
