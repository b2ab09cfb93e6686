"""A matrix, with all that is settled about it before a model is chosen."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from givdist.data.block import Block
from givdist.data.bounds import column_bounds
from givdist.data.fences import Fences, steadied
from givdist.data.matrix import shape_of
from givdist.data.scaling import GAP, Scaling
from givdist.data.sparse import as_block, has_zeros
from givdist.data.tiles import make_tiles
from givdist.likelihoods.base import ColumnStats, Likelihood
from givdist.nmf.known import importance_of, pinned_of
from givdist.nmf.priors import NoisePattern
from givdist.nmf.settings import Settings
from givdist.nmf.solvers.base import Solver
from givdist.nmf.solvers.multiplicative import MultiplicativeSolver
from givdist.nmf.solvers.newton import NewtonSolver
from givdist.nmf.spec import Spec
from givdist.nmf.units import has_mixed_units, is_constant, units_for
from givdist.runtime.executor import Executor
from givdist.runtime.grid import Grid
from givdist.runtime.passes import TiledGrid
from givdist.runtime.scratch import ScratchStore
from givdist.runtime.surveying import MatrixSurvey

# A table looks plain if a smaller share of its columns than this is steered by wild cells.
STEERED_SHARE = 0.05
# Among fewer cells than this, one often lies beyond the fences by chance.
LEAST_FOR_DECILES = 10


@dataclass(frozen=True)
class Problem:
    data: xr.Dataset
    settings: Settings
    table: ColumnStats
    # In working units.
    fences: Fences
    # None: one noise for all the columns.
    noise_pattern: NoisePattern | None
    pinned: np.ndarray | None
    importance: np.ndarray | None
    cells: int
    intervals: int
    # Whether it looks as planted tables do: columns of one size, and few with a wild cell.
    looks_plain: bool

    @classmethod
    def of(cls, data: xr.Dataset, stats: MatrixSurvey, settings: Settings) -> Self:
        survey, labels, log = stats.survey, data.get_index("column"), settings.log
        fences, steered = Fences.none(len(labels)), np.zeros(1, bool)
        if settings.adapts:
            assert stats.sample is not None
            survey, fences, steered = steadied(survey, as_block(stats.sample), stats.columns, log)
            steered &= survey.observed >= LEAST_FOR_DECILES
        scaling, pattern = units_for(survey, settings)
        evident = settings.floor is not None and settings.adapts and not settings.counts
        scaling = scaling.within(column_bounds(settings.bounds, labels, survey, evident))
        size = np.sqrt(survey.variance + (survey.mean - scaling.offset) ** 2) / scaling.scale
        lower, upper = (
            (end - scaling.offset) / scaling.scale for end in (fences.lower, fences.upper)
        )
        spared = np.where(fences.tied, (upper - lower) / 2, 0)
        return cls(
            data,
            settings,
            ColumnStats(survey, scaling, np.where(size > 0, size, 1), spared),
            Fences(lower, upper, fences.tied),
            pattern,
            pinned_of(settings.known, labels, scaling),
            importance_of(settings.weak, labels),
            survey.cells,
            survey.cells - int(survey.exact.sum()),
            not (steered.mean() >= STEERED_SHARE or (has_mixed_units(survey, log) and not log)),
        )

    def on_sample(self, sample: xr.Dataset, columns: np.ndarray) -> Self:
        """The same problem on some rows of those columns."""
        if sample is self.data:
            return self
        table, block = self.table[columns], as_block(sample)
        informs = block.mask & ((block.lo > -np.inf) | (block.hi < np.inf))
        pinned, importance = (
            None if own is None else own[columns] for own in (self.pinned, self.importance)
        )
        return replace(
            self,
            data=sample,
            table=table,
            fences=self.fences[columns],
            noise_pattern=self.noise_pattern and self.noise_pattern[columns],
            pinned=pinned,
            importance=importance,
            cells=int(informs.sum()),
            intervals=int((informs & (block.lo < block.hi)).sum()),
        )

    def with_levels(self, block: Block, columns: Any) -> Self:
        """With those columns' typical levels taken from a block of them: the geometric means."""
        working, homes = self.table.scaling[columns].to_working(block), block.positions()[1]
        above = (working.kinds != GAP) & (working.points > 0)
        homes, width = homes[above], block.shape[1]
        typical = self.table.typical.copy()
        # The column's own size counts as one cell, for a column that the block hardly has.
        logs = np.bincount(homes, np.log(working.points[above]), width) + np.log(typical[columns])
        typical[columns] = np.exp(logs / (np.bincount(homes, minlength=width) + 1))
        return replace(self, table=replace(self.table, typical=typical))

    @property
    def scaling(self) -> Scaling:
        return self.table.scaling

    @property
    def shape(self) -> tuple[int, int]:
        return shape_of(self.data)

    @property
    def listed(self) -> int:
        """The observed cells, less the zeros of a sparse matrix."""
        return self.data.sizes["cell"] if has_zeros(self.data) else self.cells

    @property
    def density(self) -> float:
        return min(self.cells / math.prod(self.shape), 1.0)

    @property
    def least_rank(self) -> int:
        return 1 if self.pinned is None else self.pinned.shape[1]

    def spec(self, rank: int, likelihood: Likelihood) -> Spec:
        settings, pinned = self.settings, self.pinned
        if pinned is not None:
            pinned = np.pad(pinned, ((0, 0), (0, rank - pinned.shape[1])), constant_values=np.nan)
        intercept, has_prior = (
            own and not settings.paper for own in (settings.log, settings.prior)
        )
        spec = Spec(rank, intercept, has_prior, likelihood, pinned, self.importance)
        return self.with_likelihood(spec, likelihood)

    def with_likelihood(self, spec: Spec, likelihood: Likelihood) -> Spec:
        skips = has_zeros(self.data) and not self.settings.paper and self.importance is None
        zero_loss = likelihood.zero_loss(self.scaling) if skips else None
        return replace(spec, likelihood=likelihood, zero_loss=zero_loss)

    def tiles(self, spec: Spec, executor: Executor, scratch: Any = None) -> TiledGrid:
        keep_sparse = spec.zero_loss is not None
        return tiled(self.data, self.scaling, spec, self.intervals, executor, scratch, keep_sparse)

    def solver(self, tiles: TiledGrid, spec: Spec) -> Solver:
        if self.settings.paper:
            return MultiplicativeSolver(tiles, spec.likelihood, self.table.survey)
        pattern, noiseless = self.pattern(spec.likelihood), None
        if pattern and spec.likelihood.fixed_precision is None:
            # A constant column has noise only if it shares the others', or states its own.
            noiseless = is_constant(self.table.survey) & (pattern.relative < 1e-8)
            others = self.table.survey.observed[~noiseless].any()
            noiseless = noiseless if noiseless.any() and others else None
        return NewtonSolver(tiles, spec, pattern, self.cells, noiseless=noiseless)

    def log_jacobian(self, likelihood: Likelihood) -> float:
        """What the objective gains in going from working units to the data's."""
        return 0.0 if likelihood.discrete else self.scaling.log_jacobian(self.table.survey)

    def pattern(self, likelihood: Likelihood) -> NoisePattern | None:
        survey, usual = self.table.survey, likelihood.usual_noise(self.table)
        if usual is None:
            return self.noise_pattern
        # Known uncertainties are taken at their word, but for one multiple of them all.
        held = survey.has_sigma_by_column and self.settings.noise != "column"
        return NoisePattern(usual, held=survey.with_sigma > 0 if held else None)


def tiled(
    data: xr.Dataset,
    scaling: Scaling,
    spec: Spec,
    intervals: int,
    executor: Executor,
    scratch: ScratchStore | None = None,
    keep_sparse: bool = False,
) -> TiledGrid:
    prepare = partial(make_tiles, to_working=partial(spec.likelihood.to_working, scaling))
    grid, scratch = (
        Grid(data, executor, spec.cost, keep_sparse=keep_sparse),
        scratch or ScratchStore(executor),
    )
    arrays = spec.likelihood.cell_arrays + ("sigma" in data)
    return TiledGrid(grid, prepare, scratch, intervals, arrays)
