"""Random starts, and rows placed under columns that are given."""

from dataclasses import dataclass, replace

import numpy as np

from givdist.kernels.hashing import uniform
from givdist.nmf.known import with_known
from givdist.nmf.priors import PRIORS, Prior
from givdist.nmf.problem import Problem
from givdist.nmf.solvers.newton import BROAD
from givdist.nmf.solvers.newton_sweep import NewtonSweep
from givdist.nmf.spec import Spec
from givdist.nmf.state import Factors, Side
from givdist.runtime.passes import TiledGrid

# With a curved loss a step takes a row only part of the way.
ROW_PASSES, CURVED_ROW_PASSES = 2, 4
# Until its row is placed, an outlier must lie this many of its column's standard deviations out.
WILD = 20.0


@dataclass(frozen=True)
class RandomRows:
    """Rows uniform on `centre ± reach`, made by the task that slices them."""

    count: int
    centre: np.ndarray
    reach: float = 0.0
    seed: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.count, len(self.centre)

    def __getitem__(self, rows: slice) -> np.ndarray:
        positions = np.arange(*rows.indices(self.count))
        if not self.reach:
            return np.tile(self.centre, (len(positions), 1))
        draws = uniform(self.seed, positions[:, None], np.arange(len(self.centre)))
        return (self.centre + self.reach * (2 * draws - 1)).astype(self.centre.dtype)


def column_means(problem: Problem) -> np.ndarray:
    survey, scaling = problem.table.survey, problem.scaling
    return np.where(survey.observed > 0, (survey.mean - scaling.offset) / scaling.scale, 0)


def first_precision(problem: Problem, spec: Spec, share: float) -> np.ndarray:
    """That of a noise which is this share of the data's variance."""
    survey, mean = problem.table.survey, column_means(problem)
    between = (mean - survey.pooled(mean)) ** 2
    variance = survey.pooled(survey.variance / problem.scaling.scale**2 + between) or 1.0
    usual = spec.likelihood.usual_noise(problem.table)
    usual = np.ones(len(mean)) if usual is None else usual / survey.pooled(usual)
    return 1 / (share * variance * usual)


def random_start(problem: Problem, spec: Spec, seed: int) -> Factors:
    """Uniform factors whose product has the data's mean."""
    (height, width), dtype = problem.shape, problem.data["lo"].dtype
    means = column_means(problem)
    mean = 1.0 if spec.intercept else max(problem.table.survey.pooled(means), 1e-3)
    size = np.full(spec.rank, np.sqrt(mean / spec.rank), dtype)
    # On few cells the paper's solver keeps its start's scatter: twice this gave 5 times the error.
    reach = size[0] / 2
    columns, rows = (
        RandomRows(width, size, reach, seed + 1)[:],
        RandomRows(height, size, reach, seed),
    )
    prior = Prior(np.vstack([np.diag(BROAD * size**2), size * (not spec.intercept)]).astype(float))
    if spec.intercept:
        columns = np.column_stack([columns, means.astype(dtype)])
        rows = RandomRows(height, np.append(0 * size, 1).astype(dtype))
    return with_known(Factors(rows, columns, first_precision(problem, spec, 1), prior), spec)


def start_from_columns(tiles: TiledGrid, spec: Spec, fitted: Factors) -> Factors:
    """Place new rows under fitted columns, so that the first full pass does not spoil those."""
    assert fitted.row_prior is not None
    prior = PRIORS[spec.likelihood.factor_priors[0]](fitted.row_prior.table)
    rows = RandomRows(tiles.grid.shape[0], spec.typical_row(prior.mean, tiles.grid.dtype))
    sweep = NewtonSweep(spec, fitted.precision, fitted.leverage, prior)
    factors, covariance = Side.of(fitted.columns, spec)
    sweeps = [sweep] * (ROW_PASSES if spec.likelihood.is_quadratic else CURVED_ROW_PASSES)
    if spec.likelihood.is_plain:
        # From the typical row every cell is far out, by the noise's measure.
        moving = factors[:, : spec.rank]
        spread = (fitted.precision * np.vecdot(moving @ prior.covariance, moving)).max()
        lenient = replace(spec.likelihood, tails=spec.likelihood.tails + WILD**2 * spread)
        sweeps[0] = replace(sweep, spec=replace(spec, likelihood=lenient))
    for each in sweeps:
        rows = tiles.sweep(each, rows, fitted.columns).rows
    # The columns will be known that much better from all the rows.
    share = 1.0 if fitted.rows is None else len(fitted.rows) / tiles.grid.shape[0]
    columns = Side(factors, share * covariance).packed()
    return replace(fitted, rows=rows, columns=columns, fitted=True)
