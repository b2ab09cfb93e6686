"""`IntervalNMF`: the public face of the factorisation."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from givdist.data.estimates import check_level
from givdist.data.matrix import naming_cells, shape_of
from givdist.errors import InputError
from givdist.estimator import completion
from givdist.inputs import matrix_to_fit
from givdist.nmf import fitting, inference
from givdist.nmf.labelled import LabelledPredictions
from givdist.nmf.model import Model
from givdist.nmf.posterior import paired
from givdist.nmf.settings import Settings
from givdist.nmf.sources import Sources
from givdist.nmf.starts.given import InitialFactors
from givdist.nmf.summary import q_expected, summarise
from givdist.runtime.checkpoint import Checkpoint
from givdist.runtime.executor import Executor, current_executor
from givdist.runtime.footprint import Footprint
from givdist.runtime.scratch import as_array, driver_limit
from givdist.store.location import Location, resolve


class IntervalNMF(ClassNamePrefixFeaturesOutMixin, Sources, LabelledPredictions):
    """Non-negative factorisation of a table of numbers, intervals and gaps.

    Parameters
    ----------
    n_components : int or "auto"
        The rank. "auto" chooses it by the likelihood of held-out cells.
    likelihood : "auto", "normal" or "poisson"
        "auto" learns the noise's form: constant or growing with the level, with heavy tails, or
        that of counts. With `solver="mu"`, `prior=None` or a `noise` that is given, it is "normal".
    solver : "auto" or "mu"
        "auto" takes Newton steps under a learned prior. "mu" is the paper's multiplicative
        updates exactly, with one precision and no prior.
    noise : "auto", "shared" or "column"
        Whether the columns share one precision. "auto" learns how far to pool them.
    prior : "auto" or None
        None gives plain maximum likelihood.
    scale : "linear" or "log"
        "log" factorises the logarithms, which suits concentrations and titres.
    floor : "auto" or None
        With "auto", a column that has nothing negative gets no negative estimate.
    bounds : dict or None
        The least and the most that some columns can be, like `{"age": (18, 100)}`. Yes/no columns
        and short rating scales get theirs unasked, unless `floor` is None.
    known : DataFrame or None
        Components by columns. A row with no blank is a known profile, up to its scale. In any
        other a 0 is held at 0, and a blank is free. They keep their names, and come first.
    weak : list of columns or None
        Columns whose cells count a ninth as much, as if their uncertainties were tripled.
    n_init : int or "auto"
        The number of starts, of which the best is kept. "auto" makes several where they are cheap.
    init : "auto", "random" or "custom"
        "auto" is deterministic. "custom" takes `fit(data, W=A, H=B.T, precision=tau)`.
    max_iter : int or None
        None is 500, or 2,000 for "mu".
    tol : float
        Stop when the last few iterations together gained less than this in log-likelihood for
        each observed cell. 0 runs exactly `max_iter` iterations.
    checkpoint : path, URL or None
        Where to keep the fit's state. The same fit, run again, resumes from it. It is removed
        on success.
    warm_start : bool
        Start each fit from the last one. The rows may be new.
    random_state : int, generator or None
        The seed for the starts and for samples.

    Attributes
    ----------
    row_factors_, components_, offset_
        `row_factors_ @ components_ + offset_` is the fitted matrix in the data's units, or its
        logarithm on the log scale. On the linear scale the offset is 0, except in columns that
        are all but constant or largely negative.
        Row factors of over 256 MiB are a Dask array over a store.
    precision_ : float or array
        One over the noise variance, in the data's units or those of their logs. Where the noise
        varies within a column, it is that at the column's typical level.
    likelihood_ : str
        The noise that was fitted: "normal", "relative" or "poisson".
    knee_ : array or None
        Under relative noise, the level in each column above which the noise grows.
    component_names_ : Index
        The names in `shares()` and `contributions()`.
    typical_factors_ : array
        The factors of a row of which nothing is known.
    q_, q_expected_ : float or None
        With uncertainties: the sum of the exact cells' squared residuals over them, as in PMF, and
        what it would be if the uncertainties were right.
    starts_ : DataFrame or None
        With several starts: each one's `objective`, `iterations`, and whether it `reached_best`.
    floor_, empty_columns_ : array, Index
        The least that each column's estimates can be, and the columns that had no observed cell.
    n_components_, n_iter_, converged_
        The rank, the number of iterations, and whether `tol` was met.
    history_ : DataFrame
        The `objective` after each iteration, and the `seconds` since the first began.
    rank_scores_ : DataFrame or None
        The scores of the ranks that were tried, if the rank was chosen.
    rows_, columns_ : Index
        The labels of the fitted matrix.

    Examples
    --------
    >>> table = pd.DataFrame({"lead": ["<2", 4, 6, 8], "zinc": [2, 8, 12, None]})
    >>> model = IntervalNMF(n_components=1).fit(table)
    >>> model.complete(table)["value"].values[[0, 3]].round()
    array([[ 1.,  2.],
           [ 8., 16.]])
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        likelihood: str = "auto",
        solver: str = "auto",
        noise: str = "auto",
        prior: str | None = "auto",
        scale: str = "linear",
        floor: str | None = "auto",
        bounds: dict[Any, Any] | None = None,
        known: pd.DataFrame | None = None,
        weak: Any = None,
        init: str = "auto",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-4,
        checkpoint: Location | None = None,
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.likelihood = likelihood
        self.solver = solver
        self.noise = noise
        self.prior = prior
        self.scale = scale
        self.floor = floor
        self.bounds = bounds
        self.known = known
        self.weak = weak
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.checkpoint = checkpoint
        self.warm_start = warm_start
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any = None, W: Any = None, H: Any = None, precision: Any = None
    ) -> Self:
        """Fit to an interval matrix, a store's path or URL, a DataFrame or an array."""
        with Footprint([X], checkpoint=self.checkpoint).claim():
            if checkpoint := self._fit(matrix_to_fit(X, self.likelihood), W, H, precision):
                checkpoint.remove()
        return self

    def fit_and_save(self, X: Any, path: Location, overwrite: bool = False) -> Self:
        """Fit and save. The checkpoint is kept until the model is written."""
        with Footprint([X], stores=[path], checkpoint=self.checkpoint, overwrite=overwrite).claim():
            checkpoint = self._fit(matrix_to_fit(X, self.likelihood))
            self.save(path, overwrite)
            if checkpoint:
                checkpoint.remove()
        return self

    def fit_transform(self, X: Any, y: Any = None, **start: Any) -> Any:
        """Fit, and return `row_factors_`."""
        return self._labelled(self.fit(X, y, **start).row_factors_.copy(), self.rows_)

    def transform(self, X: Any) -> Any:
        """The factors of any rows, with columns matched by name. Lazy if they are over 256 MiB."""
        data, model = self._matched(X)
        with current_executor() as executor, naming_cells(data):
            factors = inference.row_factors(model, data, executor)
            if factors.nbytes <= driver_limit():
                (factors,) = executor.compute(factors, stage="Placing rows")
        return self._labelled(factors, data.get_index("row"))

    def inverse_transform(self, X: Any) -> Any:
        """The matrix that row factors stand for, in the data's units."""
        self._check_fitted()
        factors = X if hasattr(X, "dask") else np.asarray(X)
        if factors.ndim != 2 or factors.shape[1] != self.n_components_:
            raise InputError(
                f"Expected rows of {self.n_components_} factors, not the shape {factors.shape}."
            )
        columns = self._model.column_factors
        working = factors @ columns[:, : self.n_components_].T + columns[
            :, self.n_components_ :
        ].sum(1)
        return self._model.scaling.to_data(working)

    def predict_cells(self, rows: Any, columns: Any, return_std: bool = False) -> Any:
        """The fitted values at those integer positions, in the data's units.

        With `return_std`, also the standard deviation that comes of not knowing each column.
        """
        self._check_fitted()
        model = self._model
        rows, columns = (
            _positions("row", rows, len(self.rows_)),
            _positions("column", columns, len(self.columns_)),
        )
        try:
            rows, columns = np.broadcast_arrays(rows, columns)
        except ValueError:
            raise InputError(
                f"rows and columns differ in shape: {rows.shape} and {columns.shape}."
            ) from None
        shape, rows, columns = rows.shape, rows.ravel(), columns.ravel()
        factors = model.fit.rows
        if not isinstance(factors, np.ndarray):
            wanted, rows = np.unique(rows, return_inverse=True)
            factors = factors[wanted, :]
        fitted, variance = paired(factors, rows, model.fit.columns, columns, model.spec, return_std)
        own = model.scaling[columns]
        values = own.to_data(fitted)
        if not return_std:
            return values.reshape(shape)
        std = np.sqrt(variance) * own.scale * (values if own.log else 1)
        return values.reshape(shape), std.reshape(shape)

    def complete(self, X: Any, level: float = 0.9) -> xr.Dataset:
        """Every cell's estimate: a Dataset of `value`, `std`, `lower` and `upper`.

        Exact cells come back unchanged, and an interval cell's estimate and range lie inside its
        interval. A column that had no observed cell stays NaN. On the log scale, and under
        relative noise, `value` is a typical value, and `mean` is for sums and averages. The result
        is lazy for lazy or sparse data.
        """
        check_level(level)
        data, model = self._matched(X)
        with current_executor() as executor, naming_cells(data):
            return completion(
                data, inference.estimates(model, data, level, executor), level, executor
            )

    def leave_one_out(self, X: Any, level: float = 0.9) -> xr.Dataset:
        """Like `complete`, but each observed cell is estimated as if it were a gap. Gaps are NaN.

        No fit is repeated, so it is a quick and close stand-in for cross-validation.
        """
        check_level(level)
        data, model = self._matched(X)
        with current_executor() as executor, naming_cells(data):
            arrays = inference.estimates(model, data, level, executor, left_out=True)
            return completion(data, arrays, level, executor)

    def residuals(self, X: Any) -> xr.DataArray:
        """Each exact cell less its fitted value, over its uncertainty or else the model's noise."""
        data, model = self._matched(X)
        with current_executor() as executor, naming_cells(data):
            arrays = {"residual": inference.residuals(model, data, executor)}
            return completion(data, arrays, 0.9, executor)["residual"]

    def outliers(self, X: Any) -> pd.DataFrame:
        """The cells that the fit gives under a tenth of their weight, the worst first.

        The columns are `row`, `column`, `value` and `expected`. `complete` leaves them unchanged.
        """
        data, model = self._matched(X)
        with current_executor() as executor, naming_cells(data):
            return inference.outliers(model, data, executor)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of an observed cell, in the data's units on either scale."""
        data, model = self._matched(X)
        with current_executor() as executor, naming_cells(data):
            return inference.mean_log_likelihood(model, data, executor)

    def check_settings(self) -> None:
        Settings.of(self.get_params())

    def _fit(
        self, data: xr.Dataset, W: Any = None, H: Any = None, precision: Any = None
    ) -> Checkpoint | None:
        settings = Settings.of(self.get_params())
        given = self._initial_factors(data, settings, W, H, precision)
        if given:
            settings = replace(settings, rank=len(given.H))
        url = None if self.checkpoint is None else resolve(self.checkpoint)
        with current_executor() as executor, naming_cells(data):
            fit = fitting.fit(data, settings, given, url, executor)
        self._remember_columns(data)
        facts = {
            "converged": fit.converged,
            "shared_noise": fit.problem.pattern(fit.model.spec.likelihood) is None,
            "rank_scores": fit.choice.rank_scores,
            "starts": fit.choice.starts,
            "known": [] if settings.known is None else list(map(str, settings.known.index)),
            "q": [fit.diagnosis.q, q_expected(fit)],
            "summary": summarise(fit),
        }
        self._adopt(fit.model, data.get_index("row"), fit.history, facts)
        return fit.checkpoint

    def _initial_factors(
        self, data: xr.Dataset, settings: Settings, W: Any, H: Any, precision: Any
    ) -> InitialFactors | None:
        passed = any(value is not None for value in (W, H, precision))
        if passed and settings.init != "custom":
            raise InputError('W, H and precision are used only with init="custom".')
        if passed or not (self.warm_start and hasattr(self, "columns_")):
            if settings.init != "custom":
                return None
            return InitialFactors.custom(W, H, precision, shape_of(data), settings.rank)
        model, at = self._model, self._column_positions(data)
        if settings.rank not in (None, model.spec.rank) or settings.log != model.scaling.log:
            raise InputError("warm_start needs the rank and the scale of the last fit.")
        return InitialFactors(
            self.row_factors_ if isinstance(self.row_factors_, np.ndarray) else None,
            self.components_[:, at],
            np.broadcast_to(self.precision_, len(self.columns_))[at],
            self.offset_[at],
            model.row_prior,
            model.fingerprint,
        )

    def _adopt(
        self, model: Model, rows: pd.Index, history: pd.DataFrame, facts: dict[str, Any]
    ) -> None:
        self._model, self._facts = model, facts
        rank, scaling, likelihood = model.spec.rank, model.scaling, model.spec.likelihood
        factors = model.column_factors.T
        self.rows_ = rows
        self.row_factors_ = as_array(model.fit.rows)[:, :rank]
        self.typical_factors_ = model.row_prior.mean.clip(0)
        self.components_ = factors[:rank] * scaling.scale.astype(factors.dtype)
        self.offset_ = scaling.offset + scaling.scale * factors[rank:].sum(0)
        self.floor_ = np.exp(scaling.floor) if scaling.log else scaling.floor
        self.empty_columns_ = self.columns_[~scaling.observed]
        precision = 1 / (likelihood.typical_noise(model.fit.precision) * scaling.scale**2)
        self.precision_ = float(precision[0]) if facts["shared_noise"] else precision
        self.likelihood_ = likelihood.name
        knee = likelihood.by_column.get("knee")
        self.knee_ = None if knee is None else knee * scaling.scale
        self.n_components_ = self._n_features_out = rank
        known = facts.get("known", [])
        free = (f"component_{number + 1}" for number in range(len(known), rank))
        self.component_names_ = pd.Index([*known, *free], name="component")
        self.history_, self.n_iter_, self.converged_ = history, len(history), facts["converged"]
        scores, starts = facts["rank_scores"], facts.get("starts")
        self.rank_scores_ = scores and pd.DataFrame.from_dict(scores, "tight")
        self.starts_ = starts and pd.DataFrame(starts).rename_axis("start")
        self.q_, self.q_expected_ = facts.get("q", (None, None))

    def _matched(self, X: Any) -> tuple[xr.Dataset, Model]:
        data = self.read(X)
        return data, self._model.for_data(self._column_positions(data), data["lo"].dtype)

    def _draw_tables(self, data: xr.Dataset, n: int, seed: int, executor: Executor) -> list[Any]:
        return inference.draws(self._matched(data)[1], data, n, seed, executor)

    def _labelled(self, factors: Any, rows: pd.Index) -> Any:
        """scikit-learn's `set_output` takes row labels only from a DataFrame, so give it one."""
        asked = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (asked or get_config()["transform_output"]) != "pandas":
            return factors
        return pd.DataFrame(np.asarray(factors), rows.rename(None))

    def _to_dataset(self) -> xr.Dataset:
        history = {name: ("iteration", values.to_numpy()) for name, values in self.history_.items()}
        saved = self._model.to_dataset().assign(history).assign_coords(row=self.rows_)
        return saved.assign_attrs(facts=self._facts)

    def _from_dataset(self, saved: xr.Dataset) -> None:
        stored = saved.encoding["stored"]
        history = fitting.history_frame(stored["objective"][...], stored["seconds"][...])
        self._adopt(
            Model.from_dataset(saved), saved.get_index("row"), history, saved.attrs["facts"]
        )


def _positions(name: str, given: Any, size: int) -> np.ndarray:
    positions = np.asarray(given)
    if positions.size and positions.dtype.kind not in "iu":
        raise InputError(f"{name}s must be integer positions. For labels, use predict_labels.")
    outside = (positions < 0) | (positions >= size)
    if outside.any():
        raise InputError(
            f"There is no {name} {positions[outside][0]}: they run from 0 to {size - 1}."
        )
    return positions.astype(np.intp)
