"""A factorisation's predictions by label: for given cells, and a row's highest columns."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.sparse import from_records, is_sparse, row_starts
from givdist.errors import InputError
from givdist.estimator import Estimator, check_count
from givdist.matching import locate

# `top` ranks by the estimate less this many of its standard deviations.
CAUTION = 1.645


class LabelledPredictions(Estimator):
    """The methods of `IntervalNMF` that take labels. They use only what is public in it."""

    scale: str
    rows_: pd.Index
    row_factors_: Any
    typical_factors_: np.ndarray
    empty_columns_: pd.Index
    predict_cells: Any
    inverse_transform: Any
    complete: Any

    def predict_labels(self, rows: Any, columns: Any) -> np.ndarray:
        """The fitted values of the cells with those labels, in the data's units.

        A row that the fit did not see gets the typical factors, and such a column the row's mean
        over the fitted columns. A single label goes with every label on the other side.
        """
        self._check_fitted()
        row, column = _positions(self.rows_, rows), _positions(self.columns_, columns)
        try:
            row, column = np.broadcast_arrays(row, column)
        except ValueError:
            raise InputError(
                f"rows and columns differ in shape: {row.shape} and {column.shape}."
            ) from None
        values = np.empty(row.shape)
        seen, new_column = (row >= 0) & (column >= 0), column < 0
        values[seen] = self.predict_cells(row[seen], column[seen])
        if (row < 0).any():
            (typical,) = self.inverse_transform(self.typical_factors_[None])
            values[row < 0] = typical[column[row < 0]]
        if new_column.any():
            values[new_column] = self._row_means(row[new_column])
        return values

    def top(self, row: Any, n: int = 10, data: Any = None) -> pd.Series:
        """The estimates of a row's `n` highest columns, without those that `data` has for it.

        The order is by a cautious estimate, so that rarely seen columns do not crowd the list. A
        row that the fit did not see is placed by its cells in `data`, or else is a typical one.
        """
        self._check_fitted()
        check_count("n", n)
        own = self._cells_of(row, data)
        if (at := locate(self.rows_, [row])[0]) >= 0:
            value, std = self.predict_cells(at, np.arange(len(self.columns_)), return_std=True)
        else:
            completed = self.complete(own).compute()
            value, std = completed["value"].values[0], completed["std"].values[0]
        offered = ~self.columns_.isin(self.empty_columns_)
        offered[own["cell_column"].values[own["mask"].values]] = False
        columns = np.flatnonzero(offered)
        best = columns[np.argsort((CAUTION * std - value)[columns], kind="stable")[:n]]
        return pd.Series(value[best], self.columns_[best], name=row)

    def _cells_of(self, row: Any, source: Any) -> xr.Dataset:
        """What the data has under that label, as one sparse row over the model's columns."""
        parts = [(np.array([0]), np.array([np.nan]), np.array([np.nan]))]
        if source is not None:
            data = self.read(source)
            positions, labels = self._column_positions(data), data.get_index("row")
            distinct = labels.unique()
            found = locate(distinct, [row])
            for at in np.flatnonzero(labels.isin(distinct[found[found >= 0]])):
                if is_sparse(data):
                    cells = data[["lo", "hi", "mask", "cell_column"]]
                    cells = cells.isel(cell=slice(*row_starts(data)[at : at + 2])).compute()
                    column = positions[cells["cell_column"].values]
                else:
                    cells, column = data.isel(row=at).compute(), positions
                seen = cells["mask"].values
                parts.append((column[seen], cells["lo"].values[seen], cells["hi"].values[seen]))
        column, lo, hi = map(np.concatenate, zip(*parts, strict=True))
        return from_records(np.zeros_like(column), column, lo, hi, pd.RangeIndex(1), self.columns_)

    def _row_means(self, row: np.ndarray) -> np.ndarray:
        """Each row's mean on the fitted scale. The position -1 is the typical row."""
        from scipy.stats import gmean

        distinct, inverse = np.unique(row, return_inverse=True)
        factors = np.array(self.row_factors_[distinct.clip(0)])
        factors[distinct < 0] = self.typical_factors_
        learned = ~self.columns_.isin(self.empty_columns_)
        bands = np.array_split(factors, 1 + len(factors) * len(learned) // 2**20)
        mean = gmean if self.scale == "log" else np.mean
        means = [mean(self.inverse_transform(band)[:, learned], axis=1) for band in bands]
        return np.concatenate(means)[inverse]


def _positions(known: pd.Index, labels: Any) -> np.ndarray:
    if not pd.api.types.is_list_like(labels) or (isinstance(labels, tuple) and labels in known):
        return locate(known, [labels]).reshape(())
    if isinstance(labels, np.ndarray | xr.DataArray):
        return locate(known, np.ravel(labels)).reshape(labels.shape)
    return locate(known, labels if isinstance(labels, pd.Series | pd.Index) else list(labels))
