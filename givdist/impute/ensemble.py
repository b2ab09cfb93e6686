"""The default method: leave-one-out networks whose training is shared between rows.

Rows fall into folds by their keys, and each fold has a member that never saw its rows. A member
fills a row from its first stage, which gives a few opinions of each gap. A network for each column
then corrects the linear opinion, and the opinions are blended by their left-out errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, optimize

from givdist.impute.baselines import last_of
from givdist.impute.cells import RowValues
from givdist.impute.factors import FactorModel, most_components, principal_axes, vbpca_sweeps
from givdist.impute.mixtures import Mixtures, fit_mixtures, mixture_sizes
from givdist.impute.network import Network, train
from givdist.impute.prediction import Calibrated, Fitted, Normals, widening
from givdist.kernels.hashing import uniform
from givdist.runtime.executor import Executor

FOLDS = 5
# A wider table has a low-rank first stage in place of the mixtures.
WIDEST_MIXTURES = 48
LOW_RANK, LOW_RANK_STARTS, LOW_RANK_SWEEPS = 40, 10, 4
# Known cells are hidden from their rows in at most this many turns.
HIDING_TURNS = 16
# A network's inputs are the filled row, compressed to at most this many principal axes.
MOST_AXES = 10
MOST_NETWORKS, MOST_CASES, MOST_STEPS = 64, 2000, 15
# A network has about one weight to this many cases, within these numbers of hidden units.
CASES_PER_WEIGHT, UNITS = 8, (2, 8)
# In choosing a column's blend, all the columns together count as this many of its cells.
POOLED_WEIGHT = 100
# Draws a blend toward equal shares.
BLEND_RIDGE = 0.03


@dataclass(frozen=True)
class LowRank:
    """The first stage of a wide table, which has one opinion."""

    factors: FactorModel

    @classmethod
    def of(cls, rows: RowValues) -> "LowRank":
        """VBPCA, started afresh from each better fill.

        A rough fill looks like noise, and components that are lost under it never come back.
        """
        rank, filled = most_components(rows.values.shape, LOW_RANK), rows.values
        for _ in range(LOW_RANK_STARTS):
            sweeps = vbpca_sweeps(rows, rank, 1e-3, noise_by_column=True, filled=filled)
            stage = cls(last_of(sweeps, LOW_RANK_SWEEPS)[1])
            filled = np.where(rows.known, rows.values, stage.opinions(rows)[0][0])
        return stage

    def opinions(self, rows: RowValues) -> Normals:
        mean, variance = self.factors.predict(rows, ~rows.known, withheld=False)
        return mean[None], variance[None]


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
        folds = _folds(rows, self.seed)
        for fold, member in enumerate(self.members):
            some = np.flatnonzero(folds == fold) if withheld else np.arange(len(rows))
            at, columns = np.nonzero(wanted[some])
            views = _Opinions.of(member.stage, rows[some], self.axes, at, columns)
            corrections = np.zeros(len(at))
            for j in np.intersect1d(columns, np.flatnonzero(self.blend[-1])):
                own = columns == j
                corrections[own] = _correction(member.weights[j], self.units, views.inputs(own))
            found = views.blended(corrections, self.blend[:, columns])
            share = 1 if withheld else 1 / len(self.members)
            mean[some[at], columns] += share * found[0]
            variance[some[at], columns] += share * found[1]
        return mean, variance


@dataclass(frozen=True)
class _Opinions:
    """What a first stage makes of some unknown cells, which run along the last axis."""

    means: np.ndarray
    variances: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(
        cls, stage: Any, rows: RowValues, axes: np.ndarray, at: np.ndarray, columns: np.ndarray
    ) -> "_Opinions":
        means, variances = stage.opinions(rows)
        scores = np.where(rows.known, rows.values, means.mean(0)) @ axes
        return cls(means[:, at, columns], variances[:, at, columns], scores[at].T)

    @classmethod
    def joined(cls, parts: Sequence["_Opinions"]) -> "_Opinions":
        return cls(*(np.hstack([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    def inputs(self, cells: np.ndarray) -> np.ndarray:
        return np.vstack([self.scores[:, cells], self.means[0, cells]])

    def opinions(self, corrections: np.ndarray) -> np.ndarray:
        return np.vstack([self.means, self.means[0] + corrections])

    def blended(self, corrections: np.ndarray, blend: np.ndarray) -> Normals:
        means = self.opinions(corrections)
        variances = np.vstack([self.variances, self.variances.mean(0)])
        mean = (blend * means).sum(0)
        return mean, (blend * (variances + (means - mean) ** 2)).sum(0)


@dataclass(frozen=True)
class _Job:
    rows: RowValues
    axes: np.ndarray
    units: int
    regularization: str
    seed: int


def train_ensemble(
    rows: RowValues, units: int | None, regularization: str, seed: int, pool: Executor
) -> Fitted:
    width = rows.values.shape[1]
    axes = _input_axes(rows)
    if units is None:
        cases = min(rows.known.sum() / width * (1 - 1 / FOLDS), MOST_CASES)
        units = int(np.clip(cases / CASES_PER_WEIGHT / (axes.shape[1] + 3), *UNITS))
    job = _Job(rows, axes, units, regularization, seed)
    stages = _first_stages(job, pool)
    halves = [(stage, fold, half) for fold, stage in enumerate(stages) for half in range(2)]
    places, parts = zip(*pool.map(_left_out, halves, job, "Trying the first stage"), strict=True)
    at, columns = np.hstack(places)
    views = _Opinions.joined(parts)
    targets, folds = rows.values[at, columns], _folds(rows, seed)[at]
    by_column = np.split(np.argsort(columns, kind="stable"), np.cumsum(rows.known.sum(0))[:-1])

    # Networks go to the columns that the linear opinion leaves the most to learn in.
    missed = np.bincount(columns, (targets - views.means[0]) ** 2, width)
    chosen = np.argsort(-missed / rows.known.sum(0).clip(1), kind="stable")[:MOST_NETWORKS]
    cases_of = [by_column[j] for j in chosen]
    tasks = [
        (int(j), views.inputs(own), targets[own] - views.means[0, own], folds[own])
        for j, own in zip(chosen, cases_of, strict=True)
    ]
    trained = pool.map(_train_column, tasks, replace(job, rows=rows[:0]), "Training the networks")
    weights, corrections = np.zeros((FOLDS, width, trained[0][0].shape[1])), np.zeros(len(at))
    for j, own, (found, left_out) in zip(chosen, cases_of, trained, strict=True):
        weights[:, j], corrections[own] = found, left_out

    errors = views.opinions(corrections) - targets
    blend = _choose_blend([errors[:, own] for own in by_column])
    mean, variance = np.zeros((2, *rows.values.shape))
    mean[at, columns], variance[at, columns] = views.blended(corrections, blend[:, columns])
    members = tuple(Member(*pair) for pair in zip(stages, weights, strict=True))
    method = Ensemble(members, axes, units, blend, seed)
    facts = {"hidden_units": units, "n_iter": 1}
    return Fitted(Calibrated(method, widening(rows, (mean, variance), rows.known)), facts)


def _folds(rows: RowValues, seed: int) -> np.ndarray:
    return (uniform(seed, rows.keys, -1) * FOLDS).astype(int)


def _input_axes(rows: RowValues) -> np.ndarray:
    if rows.values.shape[1] <= MOST_AXES:
        return np.eye(rows.values.shape[1])
    axes, variances = principal_axes(rows.values, MOST_AXES)
    return axes / np.sqrt(max(variances[: axes.shape[1]].mean(), 1e-6))


def _first_stages(job: _Job, pool: Executor) -> list[Any]:
    """One for each fold, fitted without it."""
    shape, stage = job.rows.values.shape, "Training the first stage"
    if shape[1] > WIDEST_MIXTURES:
        return pool.map(_first_stage, [(fold, ()) for fold in range(FOLDS)], job, stage)
    tasks = [(fold, sizes) for sizes in mixture_sizes(*shape) for fold in range(FOLDS)]
    sets = pool.map(_first_stage, tasks, job, stage)
    return [Mixtures.joined(sets[fold::FOLDS]) for fold in range(FOLDS)]


def _first_stage(job: _Job, task: tuple[int, tuple[int, ...]]) -> Any:
    fold, sizes = task
    inside = _folds(job.rows, job.seed) == fold
    rest = job.rows[~inside | inside.all()]
    if not sizes:
        return LowRank.of(rest)
    return fit_mixtures(rest, sizes, np.random.default_rng([job.seed, fold, *sizes]))


def _left_out(job: _Job, task: tuple[Any, int, int]) -> tuple[np.ndarray, _Opinions]:
    """For half of a fold's rows, each known cell as predicted from the rest of its row."""
    stage, fold, half = task
    some = np.flatnonzero(_folds(job.rows, job.seed) == fold)[half::2]
    own, width = job.rows[some], job.rows.values.shape[1]
    places, parts = [], []
    for turn in range(min(HIDING_TURNS, width)):
        hidden = own.known & (np.arange(width) % HIDING_TURNS == turn)
        at, columns = np.nonzero(hidden)
        parts.append(_Opinions.of(stage, own.without(hidden), job.axes, at, columns))
        places.append([some[at], columns])
    return np.hstack(places), _Opinions.joined(parts)


def _train_column(
    job: _Job, task: tuple[int, np.ndarray, np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """A column's network for each fold, and each case's correction by the one that left it out."""
    column, inputs, residuals, folds = task
    network = Network(len(inputs), job.units, 1)
    weights, left_out = np.zeros((FOLDS, network.size)), np.zeros(len(folds))
    for fold in range(FOLDS):
        rng = np.random.default_rng([job.seed, fold, column])
        cases = rng.permutation(np.flatnonzero(folds != fold))[:MOST_CASES]
        if len(cases) < CASES_PER_WEIGHT or not (size := residuals[cases].std()):
            continue
        targets = residuals[None, cases] / size
        trained = train(inputs[:, cases], targets, job.units, job.regularization, MOST_STEPS, rng)
        weights[fold] = trained.weights
        network.layers(weights[fold])[1][:] *= size
        left_out[folds == fold] = _correction(weights[fold], job.units, inputs[:, folds == fold])
    return weights, left_out


def _correction(weights: np.ndarray, units: int, inputs: np.ndarray) -> np.ndarray:
    return Network(len(inputs), units, 1).forward(weights, inputs)[0][0]


def _choose_blend(errors: list[np.ndarray]) -> np.ndarray:
    """By column, the shares of the opinions that have the least left-out error."""
    products = np.array([each @ each.T for each in errors])
    size = products.shape[1]
    products /= np.einsum("jkk->j", products)[:, None, None] / size + 1e-300
    counts = np.array([each.shape[1] for each in errors])[:, None, None]
    products = (counts * products + POOLED_WEIGHT * products.mean(0)) / (counts + POOLED_WEIGHT)
    blend = []
    for root in np.linalg.cholesky(products + BLEND_RIDGE * np.eye(size)):
        shares = optimize.nnls(root.T, linalg.solve_triangular(root, np.ones(size), lower=True))[0]
        blend.append(shares / shares.sum())
    return np.array(blend).T
