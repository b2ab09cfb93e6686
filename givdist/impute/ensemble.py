"""The default method: leave-one-out networks whose training is shared between rows.

Rows fall into folds by their keys, and each fold has a member that never saw its rows. A member
fills a row from its first stage, which gives a few opinions of each gap. A network for each column
then corrects the linear opinion, and the opinions are blended by their left-out errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from givdist.impute.cells import RowValues
from givdist.impute.network import Network
from givdist.impute.prediction import Normals
from givdist.kernels.hashing import uniform

FOLDS = 5


@dataclass(frozen=True)
class Stages:
    """First stages side by side."""

    stages: tuple[Any, ...]

    def opinions(self, rows: RowValues) -> Normals:
        means, variances = zip(*(stage.opinions(rows) for stage in self.stages), strict=True)
        return np.vstack(means), np.vstack(variances)


@dataclass(frozen=True)
class Member:
    """A first stage, and by column a network's weights: zeros, if the column has none."""

    stage: Any
    weights: np.ndarray


@dataclass(frozen=True)
class Ensemble:
    """`blend` is by opinion and column, with the networks' last."""

    members: tuple[Member, ...]
    axes: np.ndarray
    units: int
    blend: np.ndarray
    seed: int

    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        mean, variance = np.zeros((2, *wanted.shape))
        folds = folds_of(rows.keys, self.seed)
        for fold, member in enumerate(self.members):
            some = np.flatnonzero(folds == fold) if withheld else np.arange(len(rows))
            at, columns = np.nonzero(wanted[some])
            opinions = Opinions.of(member.stage, rows[some], self.axes, at, columns)
            corrections = np.zeros(len(at))
            for j in np.intersect1d(columns, np.flatnonzero(self.blend[-1])):
                own = columns == j
                corrections[own] = correction(member.weights[j], self.units, opinions.inputs(own))
            found = opinions.blended(corrections, self.blend[:, columns])
            share = 1 if withheld else 1 / len(self.members)
            mean[some[at], columns] += share * found[0]
            variance[some[at], columns] += share * found[1]
        return mean, variance


@dataclass(frozen=True)
class Opinions:
    """What a first stage makes of some unknown cells, which run along the last axis."""

    means: np.ndarray
    variances: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(
        cls, stage: Any, rows: RowValues, axes: np.ndarray, at: np.ndarray, columns: np.ndarray
    ) -> Opinions:
        means, variances = stage.opinions(rows)
        scores = np.where(rows.known, rows.values, means.mean(0)) @ axes
        return cls(means[:, at, columns], variances[:, at, columns], scores[at].T)

    @classmethod
    def joined(cls, parts: Sequence[Opinions]) -> Opinions:
        return cls(*(np.hstack([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    def inputs(self, cells: np.ndarray) -> np.ndarray:
        return np.vstack([self.scores[:, cells], self.means[0, cells]])

    def with_network(self, corrections: np.ndarray) -> np.ndarray:
        return np.vstack([self.means, self.means[0] + corrections])

    def blended(self, corrections: np.ndarray, blend: np.ndarray) -> Normals:
        means = self.with_network(corrections)
        variances = np.vstack([self.variances, self.variances.mean(0)])
        mean = (blend * means).sum(0)
        return mean, (blend * (variances + (means - mean) ** 2)).sum(0)


def folds_of(keys: np.ndarray, seed: int) -> np.ndarray:
    return (uniform(seed, keys, -1) * FOLDS).astype(int)


def correction(weights: np.ndarray, units: int, inputs: np.ndarray) -> np.ndarray:
    return Network(len(inputs), units, 1).forward(weights, inputs)[0][0]
