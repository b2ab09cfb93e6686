"""What every estimator shares: settings, matching columns by name, completing and saving."""

import difflib
import numbers
from collections.abc import Collection
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn import exceptions
from sklearn.base import BaseEstimator, TransformerMixin

from givdist.data.matrix import DIMS, is_lazy
from givdist.data.sparse import LAYOUT_ATTRS, LAYOUT_COORDS, is_sparse
from givdist.errors import GivdistError, InputError, name_some
from givdist.runtime.executor import Executor
from givdist.runtime.writing import write_dataset
from givdist.store.location import Location
from givdist.store.staging import check_output
from givdist.version import __version__


class NotFittedError(GivdistError, exceptions.NotFittedError):
    pass


class Estimator(TransformerMixin, BaseEstimator):
    """A subclass sets `columns_` through `_remember_columns` when it is fitted."""

    columns_: pd.Index
    feature_names_in_: np.ndarray

    def check_settings(self) -> None:
        """Raise `InputError` for a parameter that `fit` would refuse, without any work."""
        raise NotImplementedError

    def summary(self) -> str:
        """The cells of each kind, how the fit ended, and what was left out and why."""
        raise NotImplementedError

    def fit_and_save(self, X: Any, path: Location, overwrite: bool = False) -> Self:
        """Fit and save, having first checked that `path` can be written."""
        check_output(path, overwrite, group=True)
        self.fit(X).save(path, overwrite)
        return self

    def save(self, path: Location, overwrite: bool = False) -> None:
        """Write the fitted model as a Zarr group, which `givdist.load_model` opens."""
        self._check_fitted()
        saved = self._to_dataset().assign_coords(column=self.columns_)
        settings = {name: _plain(value) for name, value in self.get_params().items()}
        saved.attrs |= {"estimator": type(self).__name__, "settings": settings, "by": __version__}
        write_dataset(saved, path, "model", overwrite)

    @classmethod
    def _load(cls, saved: xr.Dataset) -> Self:
        model = cls(**saved.attrs["settings"])
        model._remember_columns(saved)
        model._from_dataset(saved)
        return model

    def _to_dataset(self) -> xr.Dataset:
        """The fitted state: arrays, and attributes that JSON can hold."""
        raise NotImplementedError

    def _from_dataset(self, saved: xr.Dataset) -> None:
        """Restore the fitted state. `saved.encoding["stored"][name][...]` reads a variable here."""
        raise NotImplementedError

    def _remember_columns(self, data: xr.Dataset) -> None:
        self.columns_ = data.get_index("column")
        self.n_features_in_ = len(self.columns_)
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if self.columns_.inferred_type == "string":
            self.feature_names_in_ = self.columns_.to_numpy(object)

    def _check_fitted(self) -> None:
        if not hasattr(self, "columns_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _column_positions(self, data: xr.Dataset) -> np.ndarray:
        """Where each column of `data` was at `fit`: by name if both have names."""
        self._check_fitted()
        fitted, given = self.columns_, data.get_index("column")
        unnamed = [labels.equals(pd.RangeIndex(len(labels))) for labels in (fitted, given)]
        if given.equals(fitted) or (
            any(unnamed) and len(given) == len(fitted) and not _reordered(fitted, given)
        ):
            return np.arange(len(fitted))
        # A sparse matrix need not mention every column.
        if (
            any(unnamed)
            and len(given) != len(fitted)
            and not (is_sparse(data) and all(unnamed) and len(given) < len(fitted))
        ):
            raise InputError(
                f"X has {len(given)} features, but {type(self).__name__} is expecting "
                f"{len(fitted)} features as input."
            )
        if not fitted.is_unique or not given.is_unique:
            raise InputError("Some columns share a name, so all must be in their order at fit.")
        positions = fitted.get_indexer(given)
        unknown, missing = given[positions < 0], fitted.difference(given, sort=False)
        if len(unknown):
            close = difflib.get_close_matches(str(unknown[0]), list(map(str, missing)), 1)
            hint = f"Did you mean {close[0]!r}?" if close else "Choose the columns as for the fit."
            raise InputError(
                f"The model was not fitted on the columns {name_some(unknown)}. {hint}"
            )
        if len(missing) and not is_sparse(data):
            raise InputError(
                f"The data lacks the columns {name_some(missing)}. Add them, blank if need be."
            )
        return positions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def completion(
    data: xr.Dataset, arrays: dict[str, Any], level: float, executor: Executor
) -> xr.Dataset:
    """Lazy estimates under the labels of `data`. They are computed if it is dense and in memory."""
    if not is_lazy(data) and not is_sparse(data):
        arrays = dict(
            zip(arrays, executor.compute(*arrays.values(), stage="Completing"), strict=True)
        )
    coords = {
        name: coord.variable for name, coord in data.coords.items() if name not in LAYOUT_COORDS
    }
    attrs = {name: value for name, value in data.attrs.items() if name not in LAYOUT_ATTRS}
    variables = {name: (DIMS, array) for name, array in arrays.items()}
    return xr.Dataset(variables, coords, attrs | {"level": float(level)})


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: Any, most: float = np.inf, *, or_else: Any) -> None:
    """Refuse anything but a whole number from 1 to `most`, or the value `or_else`."""
    if isinstance(value, type(or_else)) and value == or_else:
        return
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not 1 <= int(value) <= most
    ):
        span = "of 1 or more" if most == np.inf else f"from 1 to {most}"
        raise InputError(f"{name} must be a whole number {span}, or {or_else!r}, not {value!r}.")


def seed_from(random_state: Any, default: int | None = None) -> int:
    """An integer seed. With `random_state=None` it is `default`, or else fresh."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31)) if default is None else default
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int(random_state.random() * 2**31)
    if not isinstance(random_state, numbers.Integral) or not 0 <= int(random_state) < 2**62:
        raise InputError(
            f"random_state must be an integer from 0, a generator or None, not {random_state!r}."
        )
    return int(random_state)


def _reordered(fitted: pd.Index, given: pd.Index) -> bool:
    """Whether the labels are the same integers in another order, and so are names after all."""
    return fitted.dtype.kind == given.dtype.kind == "i" and bool(given.isin(fitted).all())


def _plain(setting: Any) -> Any:
    return None if isinstance(setting, np.random.RandomState | np.random.Generator) else setting
