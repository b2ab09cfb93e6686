"""What every imputer does around its own method: fit, transform, complete and save."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import OneToOneFeatureMixin

from givdist.data.estimates import check_level
from givdist.data.matrix import naming_cells
from givdist.data.notes import cell_counts, data_notes
from givdist.estimator import Estimator, check_choice, completion, seed_from
from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.model import ImputerModel, TrainingSample, train_on
from givdist.impute.prediction import Fitted
from givdist.inputs import as_matrix
from givdist.runtime.executor import Executor, current_executor


class Imputer(OneToOneFeatureMixin, Estimator):
    """A subclass has the parameters `scale`, `floor` and `random_state`, and gives `_train`."""

    scale: str
    floor: str | None
    random_state: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to an interval matrix, a store's path or URL, a DataFrame or an array."""
        self.check_settings()
        data, log, seed = as_matrix(X), self.scale == "log", seed_from(self.random_state, 0)
        self._check_data(data)

        def trainer(cells: RowBounds, rows: RowValues, pool: Executor) -> Fitted:
            return self._train(cells, rows, seed, pool)

        with current_executor() as pool, naming_cells(data):
            sample = TrainingSample.of(data, self._most_rows(), log, seed, pool)
            scaling, columns, fitted = train_on(sample, trainer, log, self.floor, pool)
        rows = sample.block.shape[0]
        on = f"a sample of {rows:,} rows" if rows < data.sizes["row"] else "every row"
        how = self._describe(fitted.facts) if fitted.facts else "Each column on its own"
        summary = [
            cell_counts(data, sample.survey),
            f"{how}, trained on {on}.",
            *data_notes(data, sample.survey, scaling),
        ]
        self._remember_columns(data)
        model = ImputerModel(scaling, columns, fitted.predictor, self._row_work())
        self._adopt(model, fitted.facts | {"summary": summary})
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
        """The Dataset of `value`, `std`, `lower` and `upper`, and on the log scale `mean`.

        Known cells are unchanged. The range from `lower` to `upper` is meant to hold the true value
        with the probability `level`, and lies inside the cell's interval if it has one.
        """
        check_level(level)
        self._check_fitted()
        return self._complete(self.read(X), level)

    def check_settings(self) -> None:
        check_choice("scale", self.scale, ("linear", "log"))
        check_choice("floor", self.floor, ("auto", None))
        if not isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            seed_from(self.random_state, 0)

    def _train(self, cells: RowBounds, rows: RowValues, seed: int, pool: Executor) -> Fitted:
        """`rows` are the `cells` with a first estimate in each interval."""
        raise NotImplementedError

    def _describe(self, facts: dict[str, Any]) -> str:
        raise NotImplementedError

    def _most_rows(self) -> int:
        """About how many rows to train on."""
        raise NotImplementedError

    def _row_work(self) -> int:
        return 2_000

    def _check_data(self, data: xr.Dataset) -> None:
        """Refuse a table that this method cannot take."""

    def _adopt(self, model: ImputerModel, facts: dict[str, Any]) -> None:
        self._model, self._facts = model, facts
        self.n_iter_ = facts.get("n_iter", 0)
        self.empty_columns_ = self.columns_[~model.scaling.observed]

    def _complete(self, data: xr.Dataset, level: float, only: str | None = None) -> xr.Dataset:
        model = self._model.for_columns(self._column_positions(data))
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
