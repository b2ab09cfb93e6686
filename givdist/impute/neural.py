"""`NeuralImputer`: the public face of the default method, and of the paper's."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.bounds import Bounds
from givdist.data.matrix import naming_cells
from givdist.errors import InputError, name_some
from givdist.estimator import check_choice, check_count
from givdist.impute import drawing, frames
from givdist.impute.base import Imputer
from givdist.impute.categories import blank_labels
from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.ensemble_training import EnsembleSettings
from givdist.impute.model import ImputerModel
from givdist.impute.network import REGULARIZATIONS
from givdist.impute.outliers import list_outliers
from givdist.impute.paper import train_paper
from givdist.impute.prediction import Fitted
from givdist.impute.sample import TrainingSample
from givdist.impute.training import Trained, default_sample_rows, train_default
from givdist.matching import locate
from givdist.parsing.frames import as_pandas
from givdist.runtime.executor import Executor, current_executor

MOST_UNITS = 64


class NeuralImputer(Imputer):
    """Fill each row's gaps and intervals from networks that were trained on other rows.

    Text columns with few levels are used as predictors, and `fill` fills them too.

    Parameters
    ----------
    method : "auto" or "paper"
        "paper" trains a network for every incomplete row, as Mercier and Uysal do, and its model
        keeps the training rows. "auto" shares networks between rows, and keeps no row.
    regularization : "bayes", "early_stopping" or "both"
        What keeps a column's or a row's network from overfitting.
    hidden_units : int or "auto"
        The size of that network's hidden layer.
    scale : "auto", "linear" or "log"
        "auto" gives each column the blend of the other two that suits it. With `method="paper"`
        or `floor=None`, it is linear.
    floor : "auto" or None
        With "auto", a column that has nothing negative gets no negative estimate, and yes/no
        columns and short rating scales stay on their scale.
    bounds : dict or None
        For some columns, the least and the most that an estimate, range or draw can be, as in
        `{"age": (18, 100)}`.
    random_state : int, generator or None
        The seed for samples and starting weights. None is the same as 0.

    Attributes
    ----------
    scores_ : DataFrame
        How well each column's left-out `cells` were predicted: the share of variance `explained`,
        the `error`, the `coverage` of 90% ranges, and the log scale's share, `log_share`.
    categories_ : dict
        The levels of each text column that is used.
    hidden_units_, n_iter_
        The size of the hidden layer, and the number of sweeps over the rows.
    columns_, empty_columns_ : Index
        The columns, and those that had no observed cell and so stay empty.

    Examples
    --------
    >>> table = np.arange(1.0, 41)[:, None] * [1, 10]
    >>> table[19, 1] = np.nan
    >>> NeuralImputer().fit_transform(table)[19].round()
    array([ 20., 200.])
    """

    _scales = ("auto", "linear", "log")

    def __init__(
        self,
        method: str = "auto",
        *,
        regularization: str = "bayes",
        hidden_units: int | str = "auto",
        scale: str = "auto",
        floor: str | None = "auto",
        bounds: dict[Any, tuple[float | None, float | None]] | None = None,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.regularization = regularization
        self.hidden_units = hidden_units
        self.scale = scale
        self.floor = floor
        self.bounds = bounds
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("method", self.method, ("auto", "paper"))
        check_choice("regularization", self.regularization, REGULARIZATIONS)
        check_count("hidden_units", self.hidden_units, MOST_UNITS, or_else="auto")

    def read(self, source: Any, **table_options: Any) -> xr.Dataset:
        data = super().read(source, **table_options)
        # In a few new rows, a text column may be all blank, and so look like one of numbers.
        names = [name for name in self.categories_ if name not in self.columns_]
        if strays := [name for name in names if name in data.get_index("column")]:
            labels = table_options.get("labels", self.table_options_.get("labels")) or []
            labels = [labels] if isinstance(labels, str) else list(labels)
            return super().read(source, **table_options | {"labels": [*labels, *strays]})
        return data

    def fill(self, table: Any) -> pd.DataFrame:
        """The whole table with nothing missing: a DataFrame with its columns, labels and types.

        A category gets its likeliest level, and a column of whole numbers gets whole numbers.
        Identifiers and free text come back as they are.
        """
        data, table = self.read(table), as_pandas(table)
        model = self._model_for(data)
        values = self._complete(data, 0.9, only="value")["value"].values
        numbers = frames.as_answers(model, data, values)
        return frames.filled_frame(table, data, numbers, self._likeliest_levels(data))

    def probabilities(self, table: Any, column: Any) -> pd.DataFrame:
        """For each row, the probability of each level of a category, a yes/no or a rating."""
        data, table = self.read(table), as_pandas(table)
        model, names = self._model_for(data), pd.Index(list(self.categories_))
        if (at := locate(names, pd.Index([column]))[0]) >= 0:
            found = self._probabilities(data)[at]
            chances = pd.DataFrame(found, columns=list(model.categories.each[at].levels))
        elif (at := locate(data.get_index("column"), pd.Index([column]))[0]) >= 0:
            done = self._complete(data, 0.9).isel(column=at)
            chances = frames.rating_probabilities(model, at, done, column)
        else:
            known = f"The categories are {name_some(names)}." if len(names) else "It has none."
            raise InputError(f"{column!r} is not a category that the model knows. {known}")
        return frames.labelled_probabilities(chances, table, data, column)

    def with_categories(self, data: Any, names: Any = None) -> xr.Dataset:
        """The interval matrix of `data`, with the likeliest level in each blank of its categories.

        `names` chooses among them. `complete` carries these labels through to its result.
        """
        data = self.read(data)
        if unknown := [name for name in names or () if name not in self.categories_]:
            raise InputError(
                f"{name_some(unknown)} cannot be filled as a category. That takes a text column "
                f"with few levels: {name_some(list(self.categories_)) or 'the table has none'}."
            )
        found = self._likeliest_levels(data).items()
        return data.assign_coords({n: ("row", own) for n, own in found if not names or n in names})

    def outliers(self, data: Any) -> pd.DataFrame:
        """The cells that are too far from what their rows predict to be believed, the worst first.

        It has their `row`, `column`, `value` and `expected` value. They are taken as gaps when the
        rest of the table is filled, but `complete` returns them unchanged.
        """
        data = self.read(data)
        with current_executor() as pool, naming_cells(data):
            return list_outliers(self._model_for(data), data, pool)

    def _probabilities(self, data: xr.Dataset) -> list[np.ndarray]:
        with current_executor() as pool, naming_cells(data):
            return self._model_for(data).probabilities(data, pool)

    def _likeliest_levels(self, data: xr.Dataset) -> dict[str, np.ndarray]:
        if not self._blanks(data):
            return {}
        return self._levels(data, [own.argmax(1) for own in self._probabilities(data)])

    def _blanks(self, data: xr.Dataset) -> dict[str, np.ndarray]:
        found = {name: blank_labels(data, name) for name in self.categories_ if name in data.coords}
        return {name: blank for name, blank in found.items() if blank.any()}

    def _levels(self, data: xr.Dataset, codes: Any) -> dict[str, np.ndarray]:
        """For each category that has blanks: its labels, with the levels of `codes` in those."""
        blanks = self._blanks(data)
        return {
            own.name: np.where(
                blanks[own.name], np.array(own.levels, object)[found], data[own.name].values
            )
            for own, found in zip(self._model.categories.each, codes, strict=True)
            if own.name in blanks
        }

    def _draw_tables(self, data: xr.Dataset, n: int, seed: int, executor: Executor) -> list[Any]:
        model = self._model_for(data)
        if model.branches[model.likeliest].posterior is None:
            raise InputError(
                "This model holds no measure of its own uncertainty, so it cannot draw. "
                "Fit a NeuralImputer with the default method."
            )
        return drawing.draw_tables(model, data, n, seed, executor)

    def _drawn_labels(self, data: xr.Dataset, n: int, seed: int) -> dict[str, Any]:
        if not self._blanks(data):
            return {}
        with current_executor() as pool, naming_cells(data):
            return self._levels(
                data, drawing.draw_codes(self._model_for(data), data, n, seed, pool)
            )

    @property
    def _units(self) -> int | None:
        return None if self.hidden_units == "auto" else int(self.hidden_units)

    def _fit(
        self, data: xr.Dataset, sample: TrainingSample, bounds: Bounds, seed: int, pool: Executor
    ) -> Trained:
        if self.method == "paper":
            return super()._fit(data, sample, bounds, seed, pool)
        settings = EnsembleSettings(self._units, self.regularization, seed)
        return train_default(data, sample, settings, self.scale, self.floor, bounds, pool)

    def _train(self, cells: RowBounds, rows: RowValues, seed: int, pool: Executor) -> Fitted:
        return train_paper(cells, rows, self._units, self.regularization, seed, pool)

    def _describe(self, facts: dict[str, Any]) -> str:
        units = f"{facts['hidden_units']} hidden units"
        if self.method == "paper":
            return f"A network of {units} for each row, in {facts['n_iter']} sweeps"
        if "deep_units" in facts:
            return f"A network of two layers of {facts['deep_units']} units"
        if "rank" in facts:
            return f"A factorisation of rank {facts['rank']}"
        return f"Shared networks of {units}"

    def _most_rows(self, data: xr.Dataset) -> int:
        return 2_000 if self.method == "paper" else default_sample_rows(data)

    def _row_work(self) -> int:
        return 2_000_000

    def _adopt(self, model: ImputerModel, facts: dict[str, Any]) -> None:
        super()._adopt(model, facts)
        self.hidden_units_ = facts.get("hidden_units", 0)
        self.categories_ = {own.name: list(own.levels) for own in model.categories.each}
