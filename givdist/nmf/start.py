"""Where the solvers start. Every start depends on positions and a seed, never on the blocks."""

from dataclasses import dataclass

import numpy as np

from givdist.data.scaling import Scaling
from givdist.data.survey import Survey
from givdist.kernels.hashing import uniform
from givdist.nmf.newton import BROAD
from givdist.nmf.newton_sweep import Form, NewtonSweep
from givdist.nmf.priors import Prior
from givdist.nmf.solver import Factors
from givdist.runtime.grid import Grid
from givdist.runtime.passes import TiledGrid

ROW_PASSES = 2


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


@dataclass(frozen=True)
class Summary:
    """The columns' means and variances in working units."""

    mean: np.ndarray
    variance: np.ndarray
    survey: Survey

    @classmethod
    def of(cls, survey: Survey, scaling: Scaling) -> "Summary":
        mean = np.where(survey.observed > 0, (survey.mean - scaling.offset) / scaling.scale, 0)
        return cls(mean, survey.variance / scaling.scale**2, survey)

    @property
    def total_variance(self) -> float:
        between = (self.mean - self.survey.pooled(self.mean)) ** 2
        return self.survey.pooled(self.variance + between) or 1.0


def random_start(summary: Summary, grid: Grid, form: Form, seed: int) -> Factors:
    """Uniform factors whose product has the data's mean."""
    rows, dtype = grid.shape[0], grid.dtype
    mean = 1.0 if form.intercept else max(summary.survey.pooled(summary.mean), 1e-3)
    size = np.full(form.rank, np.sqrt(mean / form.rank), dtype)
    # On few cells the paper's solver keeps its start's scatter: twice this gave 5 times the error.
    reach = size[0] / 2
    columns = RandomRows(len(summary.mean), size, reach, seed + 1)[:]
    precision = np.full(len(columns), 1 / summary.total_variance)
    prior = Prior(np.vstack([np.diag(BROAD * size**2), size * (not form.intercept)]).astype(float))
    if form.intercept:
        centre = np.append(0 * size, 1).astype(dtype)
        columns = np.column_stack([columns, summary.mean.astype(dtype)])
        return Factors(RandomRows(rows, centre), columns, precision, prior)
    return Factors(RandomRows(rows, size, reach, seed), columns, precision, prior)


def start_from_columns(tiles: TiledGrid, form: Form, fitted: Factors) -> Factors:
    """Place new rows under fitted columns, so that the first full pass does not spoil those."""
    prior = fitted.row_prior
    assert prior is not None
    rows = RandomRows(tiles.grid.shape[0], form.typical_row(prior, tiles.grid.dtype))
    for _ in range(ROW_PASSES):
        rows = tiles.sweep(NewtonSweep(form, fitted.precision, prior), rows, fitted.columns).rows
    return Factors(rows, form.split(fitted.columns)[0], fitted.precision, prior, fitted=True)
