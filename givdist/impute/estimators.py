"""The public imputers."""

from typing import Any

import numpy as np
import xarray as xr

from givdist.errors import InputError
from givdist.estimator import check_choice, check_count
from givdist.impute import tsr
from givdist.impute.base import Imputer
from givdist.impute.baselines import RANKS, Sweeps, train_baseline
from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.ensemble import train_ensemble
from givdist.impute.factors import MOST_MATRIX_CELLS, pca_sweeps, vbpca_sweeps
from givdist.impute.model import ImputerModel
from givdist.impute.network import REGULARIZATIONS
from givdist.impute.paper import train_paper
from givdist.impute.prediction import Fitted
from givdist.runtime.executor import Executor

MOST_UNITS, MOST_COMPONENTS = 64, 64


class NeuralImputer(Imputer):
    """Fill each row's gaps and intervals from small networks that were trained on other rows.

    Parameters
    ----------
    method : "auto" or "paper"
        "paper" trains a network for every incomplete row, as Mercier and Uysal do, and its model
        keeps the training rows. "auto" shares networks between rows, and keeps no row.
    regularization : "bayes", "early_stopping" or "both"
        What keeps a network from overfitting.
    hidden_units : int or "auto"
        The size of the hidden layer.
    scale : "linear" or "log"
        "log" works on the logarithms, which suits concentrations and titres.
    floor : "auto" or None
        With "auto", a column that has nothing negative gets no negative estimate.
    random_state : int, generator or None
        The seed for samples and starting weights. None is the same as 0.

    Attributes
    ----------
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

    def __init__(
        self,
        method: str = "auto",
        *,
        regularization: str = "bayes",
        hidden_units: int | str = "auto",
        scale: str = "linear",
        floor: str | None = "auto",
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.regularization = regularization
        self.hidden_units = hidden_units
        self.scale = scale
        self.floor = floor
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("method", self.method, ("auto", "paper"))
        check_choice("regularization", self.regularization, REGULARIZATIONS)
        check_count("hidden_units", self.hidden_units, MOST_UNITS, or_else="auto")

    def _train(self, cells: RowBounds, rows: RowValues, seed: int, pool: Executor) -> Fitted:
        units = None if self.hidden_units == "auto" else int(self.hidden_units)
        if self.method == "paper":
            return train_paper(cells, rows, units, self.regularization, seed, pool)
        return train_ensemble(rows, units, self.regularization, seed, pool)

    def _describe(self, facts: dict[str, Any]) -> str:
        units = f"{facts['hidden_units']} hidden units"
        if self.method == "paper":
            return f"A network of {units} for each row, in {facts['n_iter']} sweeps"
        return f"Shared networks of {units}"

    def _most_rows(self) -> int:
        return 2_000 if self.method == "paper" else 6_000

    def _row_work(self) -> int:
        return 2_000_000 if self.method == "paper" else 10_000

    def _adopt(self, model: ImputerModel, facts: dict[str, Any]) -> None:
        super()._adopt(model, facts)
        self.hidden_units_ = facts.get("hidden_units", 0)


class _LinearImputer(Imputer):
    _name: str
    _sweeps: Sweeps

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        scale: str = "linear",
        floor: str | None = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.floor = floor
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_count("n_components", self.n_components, MOST_COMPONENTS, or_else="auto")

    @property
    def _rank(self) -> int | None:
        return None if self.n_components == "auto" else int(self.n_components)

    def _train(self, cells: RowBounds, rows: RowValues, seed: int, pool: Executor) -> Fitted:
        early_stopping = bool(self.get_params().get("early_stopping"))
        return train_baseline(self._sweeps, rows, self._rank, early_stopping, seed, pool)

    def _describe(self, facts: dict[str, Any]) -> str:
        return f"{self._name} with {facts['n_components']} components, in {facts['n_iter']} sweeps"

    def _most_rows(self) -> int:
        return MOST_MATRIX_CELLS // 2 // max(self._rank or 0, RANKS[-2]) ** 2

    def _adopt(self, model: ImputerModel, facts: dict[str, Any]) -> None:
        super()._adopt(model, facts)
        self.n_components_ = facts.get("n_components", 0)


class PCAImputer(_LinearImputer):
    """Iterative PCA, with its singular values shrunk by the noise.

    `n_components="auto"` chooses by the error on hidden cells, and `n_components_` has the choice.
    `scale`, `floor` and `random_state` are as for `NeuralImputer`.
    """

    _name, _sweeps = "Iterative PCA", staticmethod(pca_sweeps)


class VBPCAImputer(_LinearImputer):
    """Variational Bayesian PCA. Its parameters are those of `PCAImputer`."""

    _name, _sweeps = "VBPCA", staticmethod(vbpca_sweeps)


class TSRImputer(_LinearImputer):
    """Trimmed scores regression, for up to 2,048 columns.

    With `early_stopping`, it sweeps only for as long as the error on hidden cells falls. The other
    parameters are those of `PCAImputer`.
    """

    _name, _sweeps = "TSR", staticmethod(tsr.tsr_sweeps)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        early_stopping: bool = False,
        scale: str = "linear",
        floor: str | None = "auto",
        random_state: Any = None,
    ) -> None:
        super().__init__(n_components, scale=scale, floor=floor, random_state=random_state)
        self.early_stopping = early_stopping

    def check_settings(self) -> None:
        super().check_settings()
        if not isinstance(self.early_stopping, bool | np.bool_):
            raise InputError(f"early_stopping must be True or False, not {self.early_stopping!r}.")

    def _check_data(self, data: xr.Dataset) -> None:
        if data.sizes["column"] > tsr.MOST_COLUMNS:
            raise InputError(
                f"TSR takes up to {tsr.MOST_COLUMNS:,} columns, and the table has "
                f"{data.sizes['column']:,}. Use another method."
            )
