"""The first stage of a wide or mostly empty table: VBPCA in which the columns inform each other.

The prior on a column's loadings and mean is learned from all the columns, and so is that on its
noise. A column with three cells then behaves like a typical one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from givdist.impute.cells import RowValues
from givdist.impute.factors import (
    LEAST_NOISE,
    FactorModel,
    normal_posterior,
    outer,
    pca_sweeps,
    summed,
    supported_components,
)
from givdist.impute.prediction import Normals

LEAST_RANK, MOST_RANK = 8, 48
MOST_STARTS, SWEEPS, LAST_SWEEPS = 8, 3, 4
# Another start is worth it while the last one lowered the noise to this share or less.
SETTLED = 0.9
# The prior on a column's noise counts as this many of its cells.
NOISE_WEIGHTS = (1.0, 50.0)


@dataclass(frozen=True)
class LowRank:
    factors: FactorModel

    @classmethod
    def of(cls, rows: RowValues) -> Self:
        """It is started afresh from each better fill.

        A rough fill looks like noise, and components that are lost under it never come back.
        """
        # The learned prior shrinks the components that few cells cannot support.
        least, filled = min(LEAST_RANK, min(rows.known.shape) // 3), rows.values
        rank = max(supported_components(rows.known, MOST_RANK), least)
        # Few columns cannot show how the loadings of many components go together.
        noise, shrinkage = np.inf, rank / (rank + rows.known.shape[1])
        for _ in range(MOST_STARTS):
            start = next(pca_sweeps(replace(rows, values=filled), rank, 0))
            factors = improved(rows, start, SWEEPS, shrinkage)
            last, noise = noise, np.median(factors.noise)
            if noise > SETTLED * last:
                break
            filled = np.where(rows.known, rows.values, cls(factors).opinions(rows)[0][0])
        return cls(improved(rows, factors, LAST_SWEEPS, shrinkage))

    def opinions(self, rows: RowValues) -> Normals:
        mean, variance = self.factors.predict(rows, ~rows.known, withheld=False)
        return mean[None], variance[None]


def improved(
    rows: RowValues, factors: FactorModel, sweeps: int, shrinkage: float = 0.0
) -> FactorModel:
    """Variational updates. A last score that is always 1 makes the mean one of the loadings.

    The covariance of the loadings' prior is drawn toward its diagonal by the share `shrinkage`.
    """
    known, counts, rank = rows.known.astype(float), rows.known.sum(0), factors.loadings.shape[1]
    loadings, noise = np.column_stack([factors.loadings, factors.mean]), factors.noise
    covariance = np.zeros((len(noise), rank + 1, rank + 1))
    centre, precision = np.zeros(rank + 1), np.eye(rank + 1)
    for _ in range(sweeps):
        sums = summed(known / noise, outer(loadings) + covariance)
        pull = (rows.values / noise) @ loadings[:, :-1] - sums[:, :-1, -1]
        scores, own = normal_posterior(sums[:, :-1, :-1].copy(), pull, 1.0)
        scores = np.column_stack([scores, np.ones(len(scores))])
        moments = outer(scores)
        moments[:, :-1, :-1] += own
        # Moving to centred, white scores changes no fitted value, and saves hundreds of sweeps.
        back = np.linalg.cholesky(moments.mean(0)[::-1, ::-1])[::-1, ::-1]
        turn = np.linalg.inv(back)
        sums, cross = turn @ summed(known.T, moments) @ turn.T, rows.values.T @ scores @ turn.T
        if covariance.any():
            loadings, centre = loadings @ back, loadings.mean(0) @ back
            scatter = np.cov(loadings.T, bias=True) + back.T @ covariance.mean(0) @ back
            scatter += shrinkage * (np.diag(np.diag(scatter)) - scatter)
            precision = np.linalg.inv(scatter + LEAST_NOISE * np.eye(rank + 1))
        loadings, covariance = normal_posterior(
            sums / noise[:, None, None] + precision,
            cross / noise[:, None] + precision @ centre,
            0.0,
        )
        misfit = (rows.values**2 + rows.variance).sum(0) - 2 * (loadings * cross).sum(1)
        misfit += (sums * (outer(loadings) + covariance)).sum((1, 2))
        noise = _noise(misfit.clip(0), counts)
    variances = np.einsum("jkk->jk", covariance)
    return FactorModel(
        loadings[:, -1].copy(),
        loadings[:, :-1].copy(),
        variances[:, :-1].copy(),
        noise + variances[:, -1],
    )


def _noise(misfit: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each column's, drawn toward the typical one as far as their scatter looks like chance."""
    logs = np.log(misfit / counts.clip(1) + LEAST_NOISE)
    weights = counts + 1e-9
    typical = np.average(logs, weights=weights)
    scatter = np.average((logs - typical) ** 2 - 2 / counts.clip(1), weights=weights)
    weight = np.clip(2 / max(scatter, 1e-9), *NOISE_WEIGHTS)
    return (misfit + weight * np.exp(typical)) / (counts + weight) + LEAST_NOISE
