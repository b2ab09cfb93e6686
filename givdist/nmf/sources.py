"""The components as sources: how much of each column, and of each row, comes from each."""

from typing import Any

import numpy as np
import pandas as pd

from givdist.data.bounds import column_named
from givdist.errors import InputError
from givdist.estimator import Estimator
from givdist.nmf.model import Model


class Sources(Estimator):
    """Methods of `IntervalNMF`."""

    _model: Model
    row_factors_: Any
    components_: np.ndarray
    component_names_: pd.Index
    rows_: pd.Index

    def shares(self) -> pd.DataFrame:
        """Each component's share of each column's fitted total, as columns by components.

        A row adds up to 1. An offset is no component's, and is left out of the total.
        """
        self._check_fitted()
        check_additive(self._model)
        means = np.asarray(self.row_factors_.mean(0, dtype=np.float64))
        shares = shares_of(means[:, None] * self.components_)
        shares[:, ~self._model.scaling.observed] = np.nan
        return pd.DataFrame(shares.T, self.columns_, self.component_names_)

    def contributions(self, column: Any) -> pd.DataFrame:
        """What each component adds to that column in each row, in the column's units."""
        self._check_fitted()
        check_additive(self._model)
        profile = self.components_[:, column_named(column, self.columns_, "contributions")[0]]
        parts = np.asarray(self.row_factors_) * profile
        return pd.DataFrame(parts, self.rows_, self.component_names_)


def check_additive(model: Model) -> None:
    if model.scaling.log:
        raise InputError(
            "On the log scale the components multiply, so they are not sources with shares. "
            "Fit on the linear scale, which learns relative noise by itself."
        )


def shares_of(parts: np.ndarray) -> np.ndarray:
    """From each component's mean part in each column, which are the last two axes."""
    totals = parts.sum(-2, keepdims=True)
    return np.divide(parts, totals, out=np.zeros(parts.shape), where=totals > 0)
