"""Trimmed scores regression (Folch-Fortuny, Arteaga and Ferrer)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from givdist.impute.cells import Rows
from givdist.impute.factors import LEAST_NOISE, principal_axes
from givdist.impute.prediction import Normals
from givdist.kernels.solves import inverses
from givdist.runtime.plan import cut

# It keeps the covariance of every pair of columns.
MOST_COLUMNS = 2048
BATCH_CELLS = 2**19


@dataclass(frozen=True)
class TrimmedScores:
    """Regression on the scores that a row's known cells alone would give it."""

    mean: np.ndarray
    covariance: np.ndarray
    axes: np.ndarray

    def predict(self, rows: Rows, wanted: np.ndarray, withheld: bool) -> Normals:
        mean, variance = np.empty((2, *wanted.shape))
        width, rank = self.axes.shape
        for part in cut(len(rows), max(1, BATCH_CELLS // self.axes.size)):
            known = rows.known[part]
            # Lᵀ for each row, with zeros for its gaps and for components beyond its known cells.
            trimmed = self.axes.T * known[:, None, :]
            trimmed[np.arange(rank) >= known.sum(1, keepdims=True)] = 0
            cross = (trimmed.reshape(-1, width) @ self.covariance).reshape(trimmed.shape)
            # The slight ridge stands in for a pseudo-inverse, which costs ten times as much.
            among = cross @ trimmed.transpose(0, 2, 1) + LEAST_NOISE * np.eye(rank)
            slopes = inverses(among) @ cross
            scores = np.einsum("nkj,nj->nk", trimmed, rows.values[part] - self.mean)
            mean[part] = self.mean + np.einsum("nk,nkj->nj", scores, slopes)
            variance[part] = np.diag(self.covariance) - np.einsum("nkj,nkj->nj", slopes, cross)
        return mean, variance


def tsr_sweeps(rows: Rows, rank: int, tolerance: float) -> Iterator[TrimmedScores]:
    """Refill the gaps from the covariance and the principal axes of the filled table."""
    filled, some = rows.values.copy(), np.flatnonzero(~rows.known.all(1))
    incomplete, gaps = rows[some], ~rows.known
    while True:
        mean = filled.mean(0)
        centred = filled - mean
        covariance = centred.T @ centred / len(rows) + np.diag(rows.spread.mean(0))
        model = TrimmedScores(mean, covariance, principal_axes(centred, rank)[0])
        yield model
        last = filled[gaps]
        filled[gaps] = model.predict(incomplete, gaps[some], withheld=False)[0][gaps[some]]
        if ((filled[gaps] - last) ** 2).sum() <= tolerance * len(last):
            return
