"""Choosing the rank by the likelihood of held-out cells."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.block import Block
from givdist.data.scaling import EXACT, Working
from givdist.data.sparse import is_sparse
from givdist.kernels import sparse
from givdist.kernels.hashing import uniform
from givdist.kernels.moments import HALF_LOG_TWO_PI, truncated_moments
from givdist.kernels.solves import second_moments
from givdist.nmf.inference import tiled
from givdist.nmf.newton_sweep import variance_terms
from givdist.nmf.settings import Settings
from givdist.nmf.settling import SettleSweep
from givdist.nmf.spectral import fit_quickly
from givdist.nmf.units import Units, units_for
from givdist.runtime.executor import Executor
from givdist.runtime.scratch import ScratchStore
from givdist.runtime.surveying import Sampling, Surveyed, survey_matrix

SAMPLE = Sampling(cells=2**22, rows=2**17, least_rows=256, least_per_column=64)
HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 50_000
MOST_AUTO_RANK = 64
CANDIDATE_TOL = 2e-3
# Candidates are not run to the end, so a gain of less than this for each cell means nothing.
SLACK = 0.005
# A share of cells is taken to have this many times the noise, so that no one cell decides.
WILD_SHARE, WILD_NOISE = 0.01, 5.0


@dataclass(frozen=True)
class RankSelection:
    """`scores` is indexed by rank.

    `score` is the mean log-likelihood of a held-out cell, and `std_error` is the standard error
    of its difference from the highest score. `best` is the smallest rank within that of it.
    """

    best: int
    scores: pd.DataFrame


@dataclass(frozen=True)
class _Trial:
    """A sample, split into the cells to fit and the cells to judge by."""

    train: xr.Dataset
    surveyed: Surveyed
    units: Units
    settings: Settings
    held: Block
    working: Working


def search_rank(
    surveyed: Surveyed, settings: Settings, ranks: Iterable[int] | None, executor: Executor
) -> RankSelection:
    """Score `ranks`, or else search for the best with as few fits as may be."""
    assert surveyed.sample is not None
    # Rank is judged under the default solver, whose spare components switch off.
    trial = _split(surveyed.sample, replace(settings, paper=False, prior=True))
    if trial is None:
        return RankSelection(min(ranks or [1]), _table({}, 0.0))
    # Among few cells, a gain of a nat or two in all is chance as well.
    slack = SLACK + 2 / len(trial.held.lo)
    found: dict[int, tuple[np.ndarray, int]] = {}

    def score(candidates: Iterable[int]) -> RankSelection:
        new = sorted(set(candidates) - set(found), reverse=True)
        executor.report("Choosing the rank", len(found), note=", ".join(map(str, new[::-1])))
        found.update(zip(new, executor.map(_score_rank, new, trial), strict=True))
        scores = _table({rank: found[rank][0] for rank in sorted(found)}, _to_data_units(trial))
        good = scores["score"] >= scores["score"].max() - scores["std_error"] - slack
        return RankSelection(int(good.idxmax()), scores)

    if ranks is not None:
        return score(ranks)
    # Past two thirds of the shorter side, a factorisation only restates the table.
    shorter = min(trial.train.sizes["row"], trial.train.sizes["column"])
    limit = max(1, min(MOST_AUTO_RANK, 2 * shorter // 3))
    selection = score({1, min(6, limit)})
    # Double the rank while a fit has use for all its components.
    while (top := max(found)) < limit and found[top][1] >= top and selection.best == top:
        selection = score([min(2 * top, limit)])
    hint = found[top][1]
    selection = score(rank for rank in (hint - 1, hint) if rank >= 1)
    # Close the gaps on both sides of the best, or on the side below if the fits above add nothing.
    while True:
        best = selection.best
        below = max((rank for rank in found if rank < best), default=0)
        if best - below <= 1:
            return selection
        selection = score(
            {below + (best - below) // 3 + 1, best - 1 - (best - below) // 3} - {below}
        )


def _table(likelihoods: dict[int, np.ndarray], shift: float) -> pd.DataFrame:
    top = max(likelihoods.values(), key=np.mean, default=np.zeros(1))
    rows = [
        (each.mean() + shift, (each - top).std() / np.sqrt(len(top)))
        for each in likelihoods.values()
    ]
    return pd.DataFrame(rows, pd.Index(list(likelihoods), name="rank"), ["score", "std_error"])


def _split(sample: xr.Dataset, settings: Settings) -> _Trial | None:
    """Hold cells out by a seeded rule on their positions. Only the mask is copied."""
    lo, hi, mask = (sample[name].values for name in ("lo", "hi", "mask"))
    height, width = sample.sizes["row"], sample.sizes["column"]
    if is_sparse(sample):
        rows, columns = sample["cell_row"].values, sample["cell_column"].values
    else:
        rows, columns = np.broadcast_arrays(np.arange(height)[:, None], np.arange(width))
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / max(int(mask.sum()), 1))
    out = mask & (uniform(settings.seed, rows, columns) < share) & ((lo > -np.inf) | (hi < np.inf))
    train = sample.assign(mask=(sample["mask"].dims, mask & ~out))
    surveyed = survey_matrix(train, Executor(), settings.log)
    if not out.any() or not surveyed.survey.observed.any():
        return None
    starts = np.searchsorted(rows[out], np.arange(height + 1))
    homes = columns[out].astype(np.int32)
    held = Block((height, width), (0, 0), lo[out], hi[out], mask[out], starts, homes)
    units = units_for(surveyed.survey, settings)
    return _Trial(
        train,
        replace(surveyed, signatures=None),
        units,
        settings,
        held,
        units.scaling.to_working(held),
    )


def _to_data_units(trial: _Trial) -> float:
    scaling, exact = trial.units.scaling, trial.working.kinds == EXACT
    stretch = np.log(scaling.scale[trial.held.columns][exact]).sum()
    return -float(stretch + (np.log(trial.held.lo[exact]).sum() if scaling.log else 0)) / len(exact)


def _score_rank(trial: _Trial, rank: int) -> tuple[np.ndarray, int]:
    """Each held-out cell's log-likelihood, and how many of the fit's directions were of use."""
    form, executor = trial.settings.form(rank), Executor()
    tiles = tiled(
        trial.train, trial.units.scaling, form, trial.surveyed, executor, ScratchStore(executor)
    )
    fit = fit_quickly(
        tiles, trial.surveyed.survey, trial.units, form, trial.settings.seed, CANDIDATE_TOL
    )
    assert fit.row_prior is not None
    settled = tiles.sweep(
        SettleSweep(form, fit.precision, fit.row_prior, pace=0.0), fit.rows, fit.columns
    )
    rows, columns = form.split(settled.rows[:]), form.split(fit.columns)
    starts, homes = np.array(trial.held.starts), np.array(trial.held.columns, np.uint32)
    spread = sparse.sampled_product(starts, homes, second_moments(*rows), variance_terms(*columns))
    std = np.sqrt(1 / fit.precision[homes] + np.maximum(spread, 0))
    mean = sparse.sampled_product(starts, homes, rows[0], columns[0])

    def likelihood(mean: np.ndarray) -> np.ndarray:
        usual, wild = (
            _log_likelihood(trial.working, mean, times * std) for times in (1, WILD_NOISE)
        )
        return np.logaddexp(usual + np.log1p(-WILD_SHARE), wild + np.log(WILD_SHARE))

    # Take the fit's principal directions away, the weakest first, until one is missed.
    whole = likelihood(mean)
    left, right = _principal_directions(rows[0][:, :rank], columns[0][:, :rank], form.intercept)
    where, useful = trial.held.positions(), rank
    while useful > 1:
        mean = mean - left[where[0], useful - 1] * right[where[1], useful - 1]
        loss = whole - likelihood(mean)
        if loss.mean() > SLACK + loss.std() / np.sqrt(len(loss)):
            break
        useful -= 1
    return whole, useful


def _principal_directions(
    rows: np.ndarray, columns: np.ndarray, centre: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The same product with orthogonal terms, the largest first."""
    rows, (right, square) = rows - centre * rows.mean(0), np.linalg.qr(columns.astype(np.float64))
    rows = rows @ square.T
    turn = np.linalg.eigh(rows.T @ rows)[1][:, ::-1]
    spare = ((0, 0), (0, columns.shape[1] - len(turn)))
    return np.pad(rows @ turn, spare), np.pad(right @ turn, spare)


def _log_likelihood(cells: Working, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    out = -(((cells.points - mean) / std) ** 2) / 2 - np.log(std) - HALF_LOG_TWO_PI
    wide = cells.kinds > EXACT
    out[wide] = truncated_moments(mean[wide], std[wide], cells.lo[wide], cells.hi[wide])[2]
    return out
