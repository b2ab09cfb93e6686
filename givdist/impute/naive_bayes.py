"""What each level of a category with many looks like, one column at a time: weighted naive Bayes.

Such a level is often a site or a subject, and is given away by a value that it alone has. A
regression on indicators cannot see that.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, special

from givdist.impute.cells import FARTHEST, LEAST_ROWS

# A level's numbers follow a Student t with this many degrees of freedom. Its variance is drawn
# toward that within all the levels, and its shares toward the table's, as if by this many rows.
FREEDOM, POOLED_ROWS = 4, 2
# In a column's variances, for one that is constant within levels.
LEAST_VARIANCE = 1e-6
# A column counts if its evidence is this many standard errors from none. Only the best few do.
LEAST_SCORE, MOST_COLUMNS = 2.5, 12
FOLDS, MOST_JUDGED = 10, 1000


@dataclass(frozen=True)
class NumberFeature:
    """Working column `column`, with its mean and spread in each level."""

    column: int
    mean: np.ndarray
    std: np.ndarray
    weight: float = 1.0

    @classmethod
    def of(cls, column: int, values: np.ndarray, codes: np.ndarray, levels: int) -> Self:
        values, codes = values[~np.isnan(values)], codes[~np.isnan(values)]
        counts = np.bincount(codes, minlength=levels)
        mean = np.bincount(codes, values, levels) / counts.clip(1)
        squares = np.bincount(codes, (values - mean[codes]) ** 2, levels)
        within = squares.sum() / max((counts - 1).clip(0).sum(), 1) + LEAST_VARIANCE
        variance = (squares + POOLED_ROWS * within) / (counts + POOLED_ROWS - 1)
        std, ample = np.sqrt(variance * (1 + 1 / counts.clip(1))), counts >= LEAST_ROWS
        return cls(column, np.where(ample, mean, 0), np.where(ample, std, 1))

    def evidence(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """The log-likelihood by row and level, and 0 where the cell is not known."""
        scores = (numbers[:, [self.column]].clip(-FARTHEST, FARTHEST) - self.mean) / self.std
        return np.nan_to_num(-(FREEDOM + 1) / 2 * np.log1p(scores**2 / FREEDOM) - np.log(self.std))


@dataclass(frozen=True)
class CategoryFeature:
    """Category `column`, with the logs of its levels' shares (rows) within each level (columns)."""

    column: int
    log_shares: np.ndarray
    weight: float = 1.0

    @classmethod
    def of(cls, column: int, other: np.ndarray, codes: np.ndarray, shape: tuple[int, int]) -> Self:
        counts = np.zeros(shape)
        np.add.at(counts, (other[other >= 0], codes[other >= 0]), 1)
        usual = (counts.sum(1, keepdims=True) + 1) / (counts.sum() + len(counts))
        counts = counts * (counts.sum(0) >= LEAST_ROWS) + POOLED_ROWS * usual
        return cls(column, np.log(counts / counts.sum(0)))

    def evidence(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self.log_shares[codes[:, self.column]] * (codes[:, [self.column]] >= 0)


@dataclass(frozen=True)
class NaiveBayes:
    """What the rest of the model predicts of the levels counts too, to the `power` given."""

    features: tuple[NumberFeature | CategoryFeature, ...]
    power: float

    def probabilities(
        self, predicted: np.ndarray, shares: np.ndarray, numbers: np.ndarray, codes: np.ndarray
    ) -> np.ndarray:
        """`numbers` are in working units, with NaN for what is not exact."""
        evidence = sum(own.weight * own.evidence(numbers, codes) for own in self.features)
        logits = np.log(shares) + self.power * np.log(predicted / shares) + evidence
        return special.softmax(logits, axis=1)


def fit_naive_bayes(
    category: int,
    sizes: list[int],
    shares: np.ndarray,
    predicted: np.ndarray,
    numbers: np.ndarray,
    codes: np.ndarray,
) -> tuple[NaiveBayes | None, np.ndarray]:
    """A classifier for one of the categories, which have those `sizes`, unless it is no help.

    `predicted` are its left-out probabilities so far, or NaN. Also returns the new ones.
    """
    truth, levels = codes[:, category].astype(np.intp), len(shares)
    known = np.flatnonzero((truth >= 0) & ~np.isnan(predicted[:, 0]))
    known = np.random.default_rng(0).permutation(known)
    judged, folds = known[:MOST_JUDGED], np.arange(len(known)) % FOLDS

    def feature(j: int, rows: np.ndarray) -> NumberFeature | CategoryFeature:
        """The categories come after the numbers."""
        if (n := j - numbers.shape[1]) < 0:
            return NumberFeature.of(j, numbers[rows, j], truth[rows], levels)
        return CategoryFeature.of(n, codes[rows, n], truth[rows], (sizes[n], levels))

    def left_out(j: int) -> np.ndarray:
        found = np.empty((len(judged), levels))
        for fold in range(FOLDS):
            rows = judged[fold::FOLDS]
            found[fold::FOLDS] = feature(j, known[folds != fold]).evidence(
                numbers[rows], codes[rows]
            )
        return found

    if len(judged) < FOLDS:
        return None, predicted
    misses, scores = np.eye(levels)[truth[judged]] - predicted[judged], {}
    for j in {*range(numbers.shape[1] + len(sizes))} - {numbers.shape[1] + category}:
        slopes = (misses * left_out(j)).sum(1)
        scores[j] = slopes.sum() / (np.linalg.norm(slopes) + 1e-6)
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:MOST_COLUMNS]
    if not (chosen := [j for j in best if scores[j] > LEAST_SCORE]):
        return None, predicted
    evidence = np.array([np.log(predicted[judged] / shares), *map(left_out, chosen)])
    weights, found = _weigh(evidence, np.log(shares), truth[judged])
    features = (
        replace(feature(j, known), weight=float(weight))
        for j, weight in zip(chosen, weights[1:], strict=True)
    )
    probabilities = np.full(predicted.shape, np.nan)
    probabilities[judged] = found
    return NaiveBayes(tuple(features), float(weights[0])), probabilities


def _weigh(
    evidence: np.ndarray, prior: np.ndarray, truth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest weights of the `evidence`, from 0 to 1, and the probabilities they give."""
    hits = np.eye(len(prior))[truth]

    def logs(weights: np.ndarray) -> np.ndarray:
        return special.log_softmax(prior + np.tensordot(weights, evidence, 1), axis=1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        found = logs(weights)
        return -np.vdot(hits, found), np.tensordot(evidence, np.exp(found) - hits, 2)

    start = np.full(len(evidence), 0.5)
    weights = optimize.minimize(loss, start, jac=True, bounds=[(0, 1)] * len(start)).x
    return weights, np.exp(logs(weights))
