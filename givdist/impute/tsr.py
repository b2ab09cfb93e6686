"""Trimmed scores regression (Folch-Fortuny, Arteaga and Ferrer)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from givdist.impute.cells import RowValues
from givdist.impute.factors import LEAST_NOISE, principal_axes
from givdist.impute.prediction import Normals
from givdist.kernels.solves import inverses
from givdist.runtime.plan import cut

# It keeps the covariance of every pair of columns.
MOST_COLUMNS = 2048
BATCH_CELLS, LEAST_BATCH_ROWS = 2**15, 16


@dataclass(frozen=True)
class TrimmedScores:
    """Regression on the scores that a row's known cells alone would give it."""

    mean: np.ndarray
    covariance: np.ndarray
    axes: np.ndarray

    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        mean, variance = np.empty((2, *wanted.shape))
        for part, fill, cross, inverse in self._regressions(rows):
            mean[part] = fill
            variance[part] = np.diag(self.covariance) - (inverse @ cross * cross).sum(1)
        return mean, variance

    def means(self, rows: RowValues) -> np.ndarray:
        return np.vstack([fill for _, fill, _, _ in self._regressions(rows)])

    def _regressions(self, rows: RowValues) -> Iterator[tuple[slice, Any, Any, Any]]:
        """For some rows at a time: their fill, `Lᵀ S`, and the inverse of `Lᵀ S L`."""
        width, rank = self.axes.shape
        axes = np.ascontiguousarray(self.axes.T)
        for part in cut(len(rows), max(LEAST_BATCH_ROWS, BATCH_CELLS // axes.size)):
            known = rows.known[part].astype(float)
            # Lᵀ for each row, with zeros for its gaps and for components beyond its known cells.
            trimmed = axes * known[:, None, :]
            trimmed[np.arange(rank) >= known.sum(1, keepdims=True)] = 0
            cross = (trimmed.reshape(-1, width) @ self.covariance).reshape(trimmed.shape)
            # The slight ridge stands in for a pseudo-inverse, which costs ten times as much.
            inverse = inverses(cross @ trimmed.transpose(0, 2, 1) + LEAST_NOISE * np.eye(rank))
            scores = inverse @ (trimmed @ (rows.values[part] - self.mean)[:, :, None])
            yield part, self.mean + (scores.transpose(0, 2, 1) @ cross)[:, 0], cross, inverse


def tsr_sweeps(rows: RowValues, rank: int, tolerance: float) -> Iterator[TrimmedScores]:
    """Refill the gaps from the covariance and the principal axes of the filled table."""
    filled, some = rows.values.copy(), np.flatnonzero(~rows.known.all(1))
    incomplete, gaps = rows[some], ~rows.known
    while True:
        mean = filled.mean(0)
        centred = filled - mean
        covariance = centred.T @ centred / len(rows) + np.diag(rows.variance.mean(0))
        model = TrimmedScores(mean, covariance, principal_axes(centred, rank)[0])
        yield model
        if not len(some):
            return
        last, filled[gaps] = filled[gaps], model.means(incomplete)[~incomplete.known]
        if ((filled[gaps] - last) ** 2).sum() <= tolerance * len(last):
            return
