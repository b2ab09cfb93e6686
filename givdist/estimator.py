"""What every estimator shares: reading a table as its own was read, drawing, and saving."""

import json
import numbers
import textwrap
from collections.abc import Collection
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn import exceptions
from sklearn.base import BaseEstimator, TransformerMixin

from givdist.data.block import Block
from givdist.data.matrix import DIMS, is_lazy, naming_cells
from givdist.data.notes import Text
from givdist.data.sparse import LAYOUT_ATTRS, LAYOUT_COORDS, is_sparse
from givdist.data.units import UNIT, in_units, units_of
from givdist.errors import GivdistError, InputError, option
from givdist.inputs import as_matrix
from givdist.matching import column_positions, with_ids_as_labels
from givdist.parsing.frames import as_pandas
from givdist.parsing.remembered import MEANINGS, Reading
from givdist.parsing.sources import is_table
from givdist.runtime.executor import Executor, current_executor
from givdist.runtime.footprint import Footprint
from givdist.runtime.lazy import LazyGrid
from givdist.runtime.plan import Cost
from givdist.runtime.writing import write_dataset
from givdist.serial import decode, encode
from givdist.store.location import Location, is_location
from givdist.version import __version__

MOST_DRAWS = 1000


class NotFittedError(GivdistError, exceptions.NotFittedError):
    pass


class Estimator(TransformerMixin, BaseEstimator):
    """A subclass calls `_remember_columns` when it is fitted, and later takes data by `read`."""

    columns_: pd.Index
    units_: pd.Series | None
    feature_names_in_: np.ndarray
    _facts: dict[str, Any]

    def check_settings(self) -> None:
        """Raise `InputError` for a parameter that `fit` would refuse, without any work."""
        raise NotImplementedError

    def summary(self) -> str:
        """The cells of each kind, how the fit ended, and what was left out and why."""
        self._check_fitted()
        return Text("\n".join(self._facts["summary"]))

    @property
    def table_options_(self) -> dict[str, Any]:
        """The options of `read_table` that the fitted table was read with."""
        self._check_fitted()
        return self._reading.options | self._reading.companions

    def read(self, source: Any, **table_options: Any) -> xr.Dataset:
        """Any data as an interval matrix. A table is read as the fitted one was, into its units.

        Every method reads its data this way. `table_options` are those of `read_table`. Each
        replaces the model's own, and None cancels it.
        """
        self._check_fitted()
        source = as_pandas(source)
        is_path = is_location(source)
        if isinstance(source, pd.DataFrame) or (is_path and is_table(source)):
            data = self._read_table(source, table_options)
        else:
            data = as_matrix(source, **table_options)
            if not is_path and not isinstance(source, xr.Dataset | xr.DataArray):
                data = self._read_array(data)
        data = with_ids_as_labels(self.columns_, data)
        if self.units_ is None or units_of(data) is None:
            return data
        units = self.units_.iloc[self._column_positions(data)]
        converted = in_units(data, dict(zip(data.get_index("column"), units, strict=True)))
        converted.encoding = data.encoding
        return converted

    def draw(
        self, data: Any, n: int = 20, random_state: Any = None, *, lazy: bool = False
    ) -> xr.DataArray:
        """`n` plausible complete tables, over `draw`, `row` and `column`: multiple imputation.

        Exact cells are the same in all, and an interval's draws lie inside it. Compute a statistic
        on each table, and combine the results with `givdist.pool`. The draws are numbered from 1.
        They are lazy for lazy or sparse data, or with `lazy=True`.
        """
        import dask.array as da

        check_count("The number of draws", n, MOST_DRAWS)
        data, seed, n = self.read(data), seed_from(random_state), int(n)
        with current_executor() as executor, naming_cells(data):
            tables = da.stack(self._draw_tables(data, n, seed, executor))
            if not (lazy or is_lazy(data) or is_sparse(data)):
                (tables,) = executor.compute(tables, stage="Drawing")
        coords, attrs = _labels_of(data)
        if "draw" in coords:  # a label column of that name
            coords["draw (label)"] = coords.pop("draw")
        coords["draw"] = np.arange(1, n + 1)
        for name, labels in self._drawn_labels(data, n, seed).items():
            coords[name] = (("draw", "row"), labels)
        return _from_source(data, xr.DataArray(tables, coords, ("draw", *DIMS), "value", attrs))

    def fit_and_save(self, X: Any, path: Location, overwrite: bool = False) -> Self:
        """Fit and save, having first checked that `path` can be written."""
        with Footprint([X], stores=[path], overwrite=overwrite).claim():
            self.fit(X).save(path, overwrite)
        return self

    def save(self, path: Location, overwrite: bool = False) -> None:
        """Write the fitted model as a Zarr group, which `givdist.load_model` opens."""
        self._check_fitted()
        saved = _with_label_types(self._to_dataset().assign_coords(column=self.columns_))
        if self.units_ is not None:
            saved = saved.assign_coords({UNIT: ("column", self.units_.to_numpy(object))})
        saved.attrs |= {
            "estimator": type(self).__name__,
            "settings": {name: encode(_plain(value)) for name, value in self.get_params().items()},
            "reading": encode(asdict(self._reading)),
            "by": __version__,
        }
        write_dataset(saved, path, "model", overwrite)

    @classmethod
    def _load(cls, saved: xr.Dataset) -> Self:
        model = cls(**{name: decode(value) for name, value in saved.attrs["settings"].items()})
        saved = _with_typed_labels(saved)
        model._remember_columns(saved)
        model._reading = Reading(**decode(saved.attrs.get("reading")) or {})
        model._from_dataset(saved)
        return model

    def _draw_tables(self, data: xr.Dataset, n: int, seed: int, executor: Executor) -> list[Any]:
        """`n` lazy arrays like `data`, chunked alike. A draw depends on seed and position alone."""
        raise InputError(
            f"A {type(self).__name__} gives estimates, but no draws. "
            "Use IntervalNMF or the default NeuralImputer."
        )

    def _drawn_labels(self, data: xr.Dataset, n: int, seed: int) -> dict[str, Any]:
        """For each label column that is drawn too, its levels by draw and row."""
        return {}

    def _to_dataset(self) -> xr.Dataset:
        """The fitted state: arrays, and attributes that JSON can hold."""
        raise NotImplementedError

    def _from_dataset(self, saved: xr.Dataset) -> None:
        """Restore the fitted state. `saved.encoding["stored"][name][...]` reads a variable here."""
        raise NotImplementedError

    def _remember_columns(self, data: xr.Dataset) -> None:
        self.columns_ = data.get_index("column")
        units = units_of(data)
        self.units_ = None if units is None else pd.Series(units, self.columns_, name=UNIT)
        self._reading = Reading.of(data.attrs.get("table", {}))
        self.n_features_in_ = len(self.columns_)
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if self.columns_.inferred_type == "string":
            self.feature_names_in_ = self.columns_.to_numpy(object)

    def _check_fitted(self) -> None:
        if not hasattr(self, "columns_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _column_positions(self, data: xr.Dataset) -> np.ndarray:
        """Where each column of `data`, which has been through `read`, was at `fit`."""
        self._check_fitted()
        return column_positions(self.columns_, data, type(self).__name__)

    def _read_table(self, source: Any, given: dict[str, Any]) -> xr.Dataset:
        if not self.table_options_:
            return as_matrix(source, **given)
        options = self._reading.for_table(source, self.columns_, given)
        # A span of columns says more than the list that stands for it.
        shown = options | {k: v for k, v in self._reading.options.items() if k == "columns"}
        flags = (option(name, shown[name]) for name in options if name not in given)
        recalled = ", ".join(textwrap.shorten(flag, 200, placeholder=" ...") for flag in flags)
        note = f"The table was read as the model's was: {recalled}." if recalled else ""
        try:
            data = as_matrix(source, **{k: v for k, v in options.items() if v is not None})
        except InputError as error:
            raise InputError(f"{error}\n{note}".strip()) from None
        data.encoding["recalled"] = note
        return data

    def _read_array(self, data: xr.Dataset) -> xr.Dataset:
        """An array has no layout to remember, but its -9999 means what the table's did."""
        meanings = {name: v for name, v in self._reading.options.items() if name in MEANINGS}
        if meanings and not is_lazy(data) and data.sizes["column"] == len(self.columns_):
            frame = pd.DataFrame(data["lo"].values, columns=self.columns_.rename(None))
            read = as_matrix(frame, **Reading(meanings).for_table(frame, self.columns_, {}))
            data = data.copy(data={name: read[name].values for name in data.data_vars})
        return data.assign_attrs(from_array=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def completion(
    data: xr.Dataset, arrays: dict[str, Any], level: float, executor: Executor
) -> xr.Dataset:
    """Lazy estimates under the labels of `data`. They are computed if it is dense and in memory."""
    if "sigma" in data and "std" in arrays:
        # Elsewhere a `std` of 0 tells a measured cell from an estimated one.
        marks = LazyGrid(data, executor, Cost()).map_cells(_mark_measured, None, ["measured"])
        arrays = arrays | {"measured": marks["measured"].astype(bool)}
    if not is_lazy(data) and not is_sparse(data):
        arrays = dict(
            zip(arrays, executor.compute(*arrays.values(), stage="Completing"), strict=True)
        )
    coords, attrs = _labels_of(data)
    variables = {name: (DIMS, array) for name, array in arrays.items()}
    return _from_source(data, xr.Dataset(variables, coords, attrs | {"level": float(level)}))


def check_model(model: Any) -> Estimator:
    if not isinstance(model, Estimator):
        raise InputError(
            f"Expected a fitted model, not a {type(model).__name__}. load_model opens a saved one."
        )
    model._check_fitted()
    return model


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: Any, most: float = np.inf, *, or_else: Any = ...) -> None:
    """Refuse anything but a whole number from 1 to `most`, or the value `or_else`."""
    if isinstance(value, type(or_else)) and value == or_else:
        return
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not 1 <= int(value) <= most
    ):
        span = "of 1 or more" if most == np.inf else f"from 1 to {most}"
        other = "" if or_else is ... else f", or {or_else!r}"
        raise InputError(f"{name} must be a whole number {span}{other}, not {value!r}.")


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


def _labels_of(data: xr.Dataset) -> tuple[dict[Any, Any], dict[str, Any]]:
    """The coordinates and attributes that a dense result takes over."""
    coords = {
        name: coord.variable for name, coord in data.coords.items() if name not in LAYOUT_COORDS
    }
    return coords, {name: value for name, value in data.attrs.items() if name not in LAYOUT_ATTRS}


def _from_source(data: xr.Dataset, result: Any) -> Any:
    """A result knows the files that it came from, so that it is never written over them."""
    result.encoding |= {k: v for k, v in data.encoding.items() if k in ("source", "companions")}
    return result


def _mark_measured(_: None, block: Block, *unused: None) -> dict[str, np.ndarray]:
    row, column = block.positions()
    measured, exact = np.zeros(block.shape, block.lo.dtype), block.mask & (block.lo == block.hi)
    measured[row[exact], column[exact]] = 1
    return {"measured": measured}


def _with_label_types(saved: xr.Dataset) -> xr.Dataset:
    """Zarr keeps labels that are all numbers, all times or all text. Others go beside as JSON."""
    for dim in set(DIMS) & set(saved.indexes):
        labels = saved.get_index(dim)
        is_plain = isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "biufMm"
        if not is_plain and (labels.inferred_type != "string" or labels.hasnans):
            texts = np.array([json.dumps(encode(label)) for label in labels], object)
            saved = saved.assign({f"typed_{dim}_labels": (dim, texts)})
            saved = saved.assign_coords({dim: np.array(list(map(str, labels)), object)})
    return saved


def _with_typed_labels(saved: xr.Dataset) -> xr.Dataset:
    for dim in DIMS:
        if texts := saved.encoding["stored"].get(f"typed_{dim}_labels"):
            labels = [decode(json.loads(text)) for text in texts[...]]
            saved = saved.assign_coords({dim: (dim, pd.Index(labels, tupleize_cols=False))})
    return saved


def _plain(setting: Any) -> Any:
    return None if isinstance(setting, np.random.RandomState | np.random.Generator) else setting
