"""The linear imputers, which the neural one is compared with."""

from typing import Any

import numpy as np
import xarray as xr

from givdist.errors import InputError
from givdist.estimator import check_count
from givdist.impute import tsr
from givdist.impute.base import Imputer
from givdist.impute.baselines import RANKS, Sweeps, train_baseline
from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.factors import MOST_MATRIX_CELLS, pca_sweeps, vbpca_sweeps
from givdist.impute.model import ImputerModel
from givdist.impute.prediction import Fitted
from givdist.runtime.executor import Executor

MOST_COMPONENTS = 64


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

    def _most_rows(self, data: xr.Dataset) -> int:
        return MOST_MATRIX_CELLS // 2 // max(self._rank or 0, RANKS[-2]) ** 2

    def _adopt(self, model: ImputerModel, facts: dict[str, Any]) -> None:
        super()._adopt(model, facts)
        self.n_components_ = facts.get("n_components", 0)


class PCAImputer(_LinearImputer):
    """Iterative PCA, with its singular values shrunk by the noise.

    `n_components="auto"` chooses by the error on hidden cells, and `n_components_` has the choice.
    `scale` is "linear" or "log". `floor` and `random_state` are as for `NeuralImputer`.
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
