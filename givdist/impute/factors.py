"""Low-rank models: iterative PCA, and variational Bayesian PCA (Ilin and Raiko, 2010)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from givdist.impute.cells import RowValues
from givdist.impute.prediction import Normals
from givdist.kernels.solves import inverses

LEAST_NOISE = 1e-12
# Each row and each column has a matrix of rank by rank. This bounds their numbers, together.
MOST_MATRIX_CELLS = 2**23
# VBPCA learns its prior only after this many sweeps, or it would drop weak components too soon.
BROAD_SWEEPS = 5


@dataclass(frozen=True)
class FactorModel:
    """A row is `mean + loadings @ scores + noise`, where the scores are standard normal.

    `noise` is the variance of each column about its fitted value.
    """

    mean: np.ndarray
    loadings: np.ndarray
    loading_variance: np.ndarray
    noise: np.ndarray

    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        scores, covariance = self.scores(rows)
        variance = self.noise + _flat(covariance) @ _flat(self._moments()).T
        return self.mean + scores @ self.loadings.T, variance + scores**2 @ self.loading_variance.T

    def scores(self, rows: RowValues) -> Normals:
        """The mean and the covariance of each row's scores."""
        weights = rows.known / self.noise
        pull = (weights * (rows.values - self.mean)) @ self.loadings
        return normal_posterior(summed(weights, self._moments()), pull, 1.0)

    def _moments(self) -> np.ndarray:
        identity = np.eye(self.loadings.shape[1])
        return outer(self.loadings) + self.loading_variance[:, :, None] * identity


def supported_components(known: np.ndarray, limit: int) -> int:
    """The highest rank that leaves at least a third of the known cells to tell the noise by."""
    (height, width), cells = known.shape, known.sum()
    ranks = np.arange(1, most_components(known.shape, limit) + 1)
    return max(1, int((ranks * (height + width - ranks) <= (cells - width) * 2 / 3).sum()))


def most_components(shape: tuple[int, ...], limit: int) -> int:
    """The highest rank worth trying on a table of that shape."""
    return max(1, min(limit, min(shape) - 1, int(np.sqrt(MOST_MATRIX_CELLS / sum(shape)))))


def principal_axes(centred: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `rank` leading axes, as columns, and the variances along all axes."""
    height, width = centred.shape
    squares, axes = np.linalg.eigh(centred.T @ centred if height >= width else centred @ centred.T)
    squares, axes = squares[::-1].clip(0), axes[:, ::-1][:, :rank]
    if height < width:
        axes = np.linalg.qr(centred.T @ axes)[0]
    return axes, squares / height


def pca_sweeps(rows: RowValues, rank: int, tolerance: float) -> Iterator[FactorModel]:
    """Refill the gaps from the SVD, with each singular value `s` shrunk to `(s² - σ²) / s`."""
    filled, gaps = rows.values, ~rows.known
    while True:
        mean = filled.mean(0)
        axes, variances = principal_axes(filled - mean, rank)
        kept, rest = np.split(variances, [axes.shape[1]])
        noise = max((rest.mean() if len(rest) else 0) + rows.variance.mean(), LEAST_NOISE)
        signal = (kept - noise).clip(0)
        # For a single row, the refilling converges to what this model predicts.
        yield FactorModel(mean, axes * np.sqrt(signal), 0 * axes, np.full(len(mean), noise))
        fitted = mean + ((filled - mean) @ axes * (signal / (signal + noise))) @ axes.T
        last, filled = filled, np.where(gaps, fitted, filled)
        if ((filled - last) ** 2).sum() <= tolerance * gaps.sum():
            return


def vbpca_sweeps(rows: RowValues, rank: int, tolerance: float) -> Iterator[FactorModel]:
    """Update the posteriors of the scores, the means and the loadings, and then the variances."""
    start = next(pca_sweeps(rows, rank, tolerance))
    mean, loadings, noise = start.mean, start.loadings, start.noise
    values, known, counts = rows.values, rows.known.astype(float), rows.known.sum(0)
    moments, prior, last = outer(loadings), np.full(loadings.shape[1], 1e3), 0.0
    for sweep in count():
        weights = known / noise
        scores, score_covariance = normal_posterior(
            summed(weights, moments), (weights * (values - mean)) @ loadings, 1.0
        )
        # Moving to centred, white scores changes no fitted value, and saves hundreds of sweeps.
        shift = scores.mean(0)
        mean, scores = mean + loadings @ shift, scores - shift
        turn = _whitening(
            scores.T @ scores / len(scores) + score_covariance.mean(0), moments.mean(0)
        )
        back = np.linalg.inv(turn)
        # From here on, the scores' moments are needed only as sums for each column.
        scores, score_covariance = (
            scores @ turn.T,
            turn @ summed(known.T, score_covariance) @ turn.T,
        )
        squares = summed(known.T, outer(scores))
        if sweep >= BROAD_SWEEPS:
            prior = np.diag(back.T @ moments.mean(0) @ back) + LEAST_NOISE
        mean_variance = noise / (counts + noise)
        mean = (known * (values - scores @ (loadings @ back).T)).sum(0) / (counts + noise)
        loadings, covariance = normal_posterior(
            (squares + score_covariance) / noise[:, None, None],
            (weights * (values - mean)).T @ scores,
            1 / prior,
        )
        moments, fitted = outer(loadings) + covariance, mean + scores @ loadings.T
        unsure = (score_covariance * moments + squares * covariance).sum(
            (1, 2)
        ) + counts * mean_variance
        misfit = (known * rows.squared_errors(fitted)).sum(0) + unsure
        pooled = max(misfit.sum() / max(counts.sum(), 1), LEAST_NOISE)
        noise = np.full(len(mean), pooled)
        yield FactorModel(mean, loadings, np.einsum("jkk->jk", covariance).copy(), noise)
        # Against the noise, since spectra are fitted to a ten-thousandth of their spread.
        if sweep > BROAD_SWEEPS and ((fitted - last) ** 2).mean() <= tolerance * pooled:
            return
        last = fitted


def normal_posterior(
    precision: np.ndarray, pull: np.ndarray, prior_precision: np.ndarray | float
) -> Normals:
    """The means and covariances of one side's factors, from its sums. `precision` is used up."""
    np.einsum("nkk->nk", precision)[:] += prior_precision
    covariance = inverses(precision)
    return np.einsum("nij,nj->ni", covariance, pull), covariance


def summed(weights: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return (weights @ _flat(matrices)).reshape(-1, *matrices.shape[1:])


def _whitening(score_moment: np.ndarray, loading_moment: np.ndarray) -> np.ndarray:
    """The map of the scores that gives them unit covariance, and the loadings a diagonal one."""
    root = np.linalg.cholesky(score_moment)
    axes = np.linalg.eigh(root.T @ loading_moment @ root)[1][:, ::-1]
    return axes.T @ np.linalg.inv(root)


def outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]


def _flat(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(len(matrices), matrices.shape[1] * matrices.shape[2])
