"""What every imputer does around its own method: fit, transform, complete and save."""

import os
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import OneToOneFeatureMixin

from givdist.data.bounds import Bounds, check_bounds, column_bounds
from givdist.data.estimates import check_level
from givdist.data.matrix import naming_cells
from givdist.estimator import Estimator, check_choice, completion, seed_from
from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.model import ImputerModel
from givdist.impute.prediction import Fitted
from givdist.impute.sample import TrainingSample
from givdist.impute.summary import summarise
from givdist.impute.training import Trained, train_plain
from givdist.inputs import as_matrix
from givdist.runtime.executor import Executor, current_executor
from givdist.serial import decode, encode


class Imputer(OneToOneFeatureMixin, Estimator):
    """A subclass has the parameters `scale`, `floor` and `random_state`, and gives `_train`."""

    scale: str
    floor: str | None
    random_state: Any
    _scales: ClassVar[tuple[str, ...]] = ("linear", "log")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to an interval matrix, a store's path or URL, a DataFrame or an array."""
        self.check_settings()
        data, seed = as_matrix(X), seed_from(self.random_state, 0)
        self._check_data(data)
        with current_executor() as pool, naming_cells(data):
            sample = TrainingSample.of(data, self._most_rows(data), self.scale == "log", seed, pool)
            given, columns = self.get_params().get("bounds"), data.get_index("column")
            bounds = column_bounds(given, columns, sample.survey, evident=self.floor == "auto")
            trained = self._fit(data, sample, bounds, seed, pool)
            how = self._describe(trained.facts) if trained.facts else "Each column on its own"
            summary = summarise(data, sample, trained, how)
        self._remember_columns(data)
        scores = encode(trained.scores.to_dict("list"))
        self._adopt(trained.model, trained.facts | {"summary": summary, "scores": scores})
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and fill `X` as `transform` does."""
        data = as_matrix(X)
        return self.fit(data)._filled(X, data)

    def transform(self, X: Any) -> Any:
        """`X` with an estimate in each gap and interval, and its columns in their order at `fit`.

        An array gives an array and a DataFrame a DataFrame. An interval matrix, a table's path or a
        store gives a DataArray, which is lazy if the data is.
        """
        self._check_fitted()
        return self._filled(X, self.read(X))

    def complete(self, X: Any, level: float = 0.9) -> xr.Dataset:
        """A Dataset of `value`, `std`, `lower` and `upper`, and `mean` unless the scale is linear.

        Known cells are unchanged. The range from `lower` to `upper` is meant to hold the true value
        with the probability `level`, and lies inside the cell's interval if it has one.
        """
        check_level(level)
        self._check_fitted()
        return self._complete(self.read(X), level)

    def check_settings(self) -> None:
        check_choice("scale", self.scale, self._scales)
        check_choice("floor", self.floor, ("auto", None))
        check_bounds(self.get_params().get("bounds"))
        if not isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            seed_from(self.random_state, 0)

    def _fit(
        self, data: xr.Dataset, sample: TrainingSample, bounds: Bounds, seed: int, pool: Executor
    ) -> Trained:
        def trainer(cells: RowBounds, rows: RowValues, pool: Executor) -> Fitted:
            return self._train(cells, rows, seed, pool)

        return train_plain(sample, trainer, self.scale, self.floor, bounds, self._row_work(), pool)

    def _train(self, cells: RowBounds, rows: RowValues, seed: int, pool: Executor) -> Fitted:
        """`rows` are the `cells` with a first estimate in each interval."""
        raise NotImplementedError

    def _describe(self, facts: dict[str, Any]) -> str:
        raise NotImplementedError

    def _most_rows(self, data: xr.Dataset) -> int:
        """About how many rows to hold in memory."""
        raise NotImplementedError

    def _row_work(self) -> int:
        return 2_000

    def _check_data(self, data: xr.Dataset) -> None:
        """Refuse a table that this method cannot take."""

    def _adopt(self, model: ImputerModel, facts: dict[str, Any]) -> None:
        self._model, self._facts = model, facts
        self.n_iter_ = facts.get("n_iter", 0)
        self.empty_columns_ = self.columns_[~model.branches[0].scales.observed]
        self.scores_ = None
        if "scores" in facts:
            names = [*self.columns_, *(own.name for own in model.categories.each)]
            index = pd.Index(names, name="column", tupleize_cols=False)
            self.scores_ = pd.DataFrame(decode(facts["scores"]), index)

    def _model_for(self, data: xr.Dataset) -> ImputerModel:
        return replace(self._model, positions=self._column_positions(data))

    def _complete(self, data: xr.Dataset, level: float, only: str | None = None) -> xr.Dataset:
        model = self._model_for(data)
        with current_executor() as pool, naming_cells(data):
            arrays = model.estimates(data, level, pool)
            return completion(data, {only: arrays[only]} if only else arrays, level, pool)

    def _filled(self, given: Any, data: xr.Dataset) -> Any:
        filled = self._complete(data, 0.9, only="value")["value"]
        order = np.argsort(self._column_positions(data))
        if (np.diff(order) < 0).any():
            filled = filled.isel(column=order)
        if isinstance(given, pd.DataFrame):
            # The frame's own labels, which may have names and levels.
            columns = given.columns[order] if given.shape[1] == len(order) else None
            columns = filled.get_index("column").rename(None) if columns is None else columns
            return pd.DataFrame(filled.values, given.index, columns)
        return (
            filled
            if isinstance(given, xr.Dataset | xr.DataArray | str | os.PathLike)
            else filled.data
        )

    def _to_dataset(self) -> xr.Dataset:
        return self._model.to_dataset().assign_attrs(facts=self._facts)

    def _from_dataset(self, saved: xr.Dataset) -> None:
        self._adopt(ImputerModel.from_dataset(saved), saved.attrs["facts"])
