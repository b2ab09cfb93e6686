"""Training the default method's members on a sample, and judging each on the rows it left out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, optimize

from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.chains import run_chains
from givdist.impute.ensemble import FOLDS, Ensemble, Member, Opinions, Stages, correction, folds_of
from givdist.impute.factors import principal_axes
from givdist.impute.hiding import Hiding
from givdist.impute.lowrank import LowRank
from givdist.impute.mixtures import COARSE, Mixtures, fit_mixtures, mixture_sizes
from givdist.impute.network import Network, train
from givdist.impute.posterior import FactorPosterior
from givdist.impute.prediction import Fitted, Normals, calibrated, doubting_rare_columns
from givdist.impute.starts import start_intervals
from givdist.runtime.executor import Executor

# A full covariance is fitted up to this width, and given this many cells a column for each column.
WIDEST_MIXTURES, LEAST_FOR_MIXTURES = 128, 2
# With fewer than this many, a low-rank model gives its opinion too, if there are columns to pool.
AMPLE_FOR_MIXTURES, NARROWEST_LOW_RANK = 8, 6
# A network's inputs are the filled row, compressed to at most this many principal axes.
MOST_AXES = 10
MOST_NETWORKS, MOST_CASES, MOST_STEPS = 64, 2000, 10
# A network has about one weight to this many cases, within these numbers of hidden units.
CASES_PER_WEIGHT, UNITS = 8, (2, 8)
# In choosing a column's blend, all the columns together count as this many of its cells.
POOLED_WEIGHT = 100
# Draws a blend toward equal shares.
BLEND_RIDGE = 0.03


@dataclass(frozen=True)
class EnsembleSettings:
    """A `light` ensemble has coarse mixtures and no networks, for a minor part.

    Columns that are `alike` measure one thing, so that the others vouch for a rare one.
    """

    units: int | None
    regularization: str
    seed: int
    light: bool = False
    alike: bool = False


@dataclass(frozen=True)
class _Job:
    rows: RowValues
    axes: np.ndarray
    units: int
    hiding: Hiding
    settings: EnsembleSettings


def train_ensemble(
    cells: RowBounds, hiding: Hiding, settings: EnsembleSettings, pool: Executor
) -> tuple[Fitted, RowValues]:
    """Also returns the rows that it learned from, with an estimate in each interval."""
    width, seed = cells.lo.shape[1], settings.seed
    rows, stages, posterior = _first_stages(cells, settings, pool)
    axes, units = _input_axes(rows), settings.units
    if units is None:
        cases = min(rows.known.sum() / width * (1 - 1 / FOLDS), MOST_CASES)
        units = int(np.clip(cases / CASES_PER_WEIGHT / (axes.shape[1] + 3), *UNITS))
    job = _Job(rows, axes, units, hiding, settings)
    halves = [(stage, fold, half) for fold, stage in enumerate(stages) for half in range(2)]
    places, parts = zip(*pool.map(_left_out, halves, job, "Trying the first stage"), strict=True)
    at, columns = np.hstack(places)
    opinions = Opinions.joined(parts)
    targets, folds = rows.values[at, columns], folds_of(rows.keys, seed)[at]
    by_column = np.split(np.argsort(columns, kind="stable"), np.cumsum(rows.known.sum(0))[:-1])

    # Networks go to the columns that the linear opinion leaves the most to learn in.
    missed = np.bincount(columns, (targets - opinions.means[0]) ** 2, width)
    ranking = np.argsort(-missed / rows.known.sum(0).clip(1), kind="stable")
    ample = rows.known.sum(0) >= CASES_PER_WEIGHT * (axes.shape[1] + 3) / 2
    chosen = ranking[ample[ranking]][: 0 if settings.light else MOST_NETWORKS]
    cases_of = [by_column[j] for j in chosen]
    tasks = [
        (int(j), opinions.inputs(own), targets[own] - opinions.means[0, own], folds[own])
        for j, own in zip(chosen, cases_of, strict=True)
    ]
    trained = pool.map(_train_column, tasks, replace(job, rows=rows[:0]), "Training the networks")
    weights = np.zeros((FOLDS, width, Network(axes.shape[1] + 1, units, 1).size))
    corrections = np.zeros(len(at))
    for j, own, (found, left_out) in zip(chosen, cases_of, trained, strict=True):
        weights[:, j], corrections[own] = found, left_out

    errors = opinions.with_network(corrections) - targets
    blend = choose_blend([errors[:, own] for own in by_column])
    without = np.setdiff1d(np.arange(width), chosen)
    blend[0, without], blend[-1, without] = blend[0, without] + blend[-1, without], 0
    mean, variance = np.zeros((2, *rows.values.shape))
    mean[at, columns], variance[at, columns] = opinions.blended(corrections, blend[:, columns])
    members = tuple(Member(*pair) for pair in zip(stages, weights, strict=True))
    method, facts = (
        Ensemble(members, axes, units, blend, seed),
        {"hidden_units": units, "n_iter": 1},
    )
    fitted = calibrated(
        method, facts, rows, (mean, variance), hiding.like_real_gaps(rows), flexible=True
    )
    if not settings.alike:
        fitted = doubting_rare_columns(fitted, rows)
    return replace(fitted, posterior=posterior), rows


def _input_axes(rows: RowValues) -> np.ndarray:
    if rows.values.shape[1] <= MOST_AXES:
        return np.eye(rows.values.shape[1])
    axes, variances = principal_axes(rows.values, MOST_AXES)
    return axes / np.sqrt(max(variances[: axes.shape[1]].mean(), 1e-6))


def _first_stages(
    cells: RowBounds, settings: EnsembleSettings, pool: Executor
) -> tuple[RowValues, list[Any], Any]:
    """The rows to learn from, a first stage for each fold, and the posterior for draws."""
    (height, width), stage = cells.lo.shape, "Training the first stage"
    training = folds_of(cells.keys, settings.seed) != np.arange(FOLDS)[:, None]
    training |= ~training.any(1, keepdims=True)
    # How many rows a typical pair of columns shares, for each column.
    support = ((~cells.gaps).sum(1) ** 2).sum() / width**3
    if width > WIDEST_MIXTURES or (width > NARROWEST_LOW_RANK and support < LEAST_FOR_MIXTURES):
        rows = start_intervals(cells, pool)
        *stages, whole = pool.map(_low_rank, [*training, training.any(0)], rows, stage)
        return rows, stages, FactorPosterior(whole.factors, rows.known.sum(0))
    (chained,) = pool.map(_chains, [cells], (training, settings.seed), "Fitting a normal model")
    rows, normals = chained.rows, list(zip(chained.means, chained.covariances, strict=True))
    all_sizes = [COARSE] if settings.light else mixture_sizes(height, width)
    tasks = [(f, training[f], sizes, normals[f]) for sizes in all_sizes for f in range(FOLDS)]
    sets = pool.map(_mixtures, tasks, (rows, settings.seed), stage)
    stages = [Mixtures.joined(sets[fold::FOLDS]) for fold in range(FOLDS)]
    if width > NARROWEST_LOW_RANK and support < AMPLE_FOR_MIXTURES:
        pairs = zip(pool.map(_low_rank, training, rows, stage), stages, strict=True)
        stages = [Stages(pair) for pair in pairs]
    return rows, stages, chained.posterior


def _chains(shared: tuple[np.ndarray, int], cells: RowBounds) -> Any:
    return run_chains(cells, *shared)


def _low_rank(rows: RowValues, training: np.ndarray) -> LowRank:
    return LowRank.of(rows[training])


def _mixtures(
    shared: tuple[RowValues, int], task: tuple[int, np.ndarray, tuple[int, ...], Normals]
) -> Mixtures:
    (rows, seed), (fold, training, sizes, normal) = shared, task
    return fit_mixtures(rows[training], sizes, normal, np.random.default_rng([seed, fold, *sizes]))


def _left_out(job: _Job, task: tuple[Any, int, int]) -> tuple[np.ndarray, Opinions]:
    """For half of a fold's rows, each known cell as predicted from the rest of its row."""
    stage, fold, half = task
    some = np.flatnonzero(folds_of(job.rows.keys, job.settings.seed) == fold)[half::2]
    places, parts = [], []
    for rest, wanted in job.hiding.turns(job.rows[some]):
        at, columns = np.nonzero(wanted)
        parts.append(Opinions.of(stage, rest, job.axes, at, columns))
        places.append([some[at], columns])
    return np.hstack(places), Opinions.joined(parts)


def _train_column(
    job: _Job, task: tuple[int, np.ndarray, np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """A column's network for each fold, and each case's correction by the one that left it out."""
    column, inputs, residuals, folds = task
    network = Network(len(inputs), job.units, 1)
    weights, left_out = np.zeros((FOLDS, network.size)), np.zeros(len(folds))
    for fold in range(FOLDS):
        rng = np.random.default_rng([job.settings.seed, fold, column])
        cases = rng.permutation(np.flatnonzero(folds != fold))[:MOST_CASES]
        if len(cases) < CASES_PER_WEIGHT or not (size := residuals[cases].std()):
            continue
        targets = residuals[None, cases] / size
        trained = train(
            inputs[:, cases], targets, job.units, job.settings.regularization, MOST_STEPS, rng
        )
        weights[fold] = trained.weights
        network.layers(weights[fold])[1][:] *= size
        left_out[folds == fold] = correction(weights[fold], job.units, inputs[:, folds == fold])
    return weights, left_out


def choose_blend(errors: list[np.ndarray], ridge: float = BLEND_RIDGE) -> np.ndarray:
    """By column, the shares of the opinions that have the least left-out error."""
    products = np.array([each @ each.T for each in errors])
    size = products.shape[1]
    products /= np.einsum("jkk->j", products)[:, None, None] / size + 1e-300
    counts = np.array([each.shape[1] for each in errors])[:, None, None]
    products = (counts * products + POOLED_WEIGHT * products.mean(0)) / (counts + POOLED_WEIGHT)
    blend = []
    for root in np.linalg.cholesky(products + ridge * np.eye(size)):
        shares = optimize.nnls(root.T, linalg.solve_triangular(root, np.ones(size), lower=True))[0]
        blend.append(shares / shares.sum())
    return np.array(blend).T
