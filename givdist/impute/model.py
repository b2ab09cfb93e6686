"""A fitted imputer: how it is applied to blocks, and saved."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from givdist.data.block import Block
from givdist.data.estimates import Estimates, estimate_names
from givdist.data.matrix import shape_of
from givdist.data.scaling import Scaling
from givdist.data.survey import to_logs
from givdist.impute.blending import blend_estimates, halfway_in_gaps, stretched
from givdist.impute.branch import Branch
from givdist.impute.categories import Categories
from givdist.impute.limits import UnderLimits
from givdist.impute.prediction import predict_cells
from givdist.impute.saving import pack, unpack
from givdist.impute.scales import Scales
from givdist.runtime.executor import Executor
from givdist.runtime.lazy import LazyGrid
from givdist.runtime.plan import Cost, cut
from givdist.store.arrays import CHUNK_CELLS

# Rows are predicted and estimated in batches of about these sizes, which bounds temporary arrays.
BATCH_ROWS, BATCH_CELLS = 2048, 2**17
# Rows are shared out in several tasks to a thread, if each task has this much work.
TASKS_PER_THREAD, TASK_WORK = 6, 2**23


@dataclass(frozen=True)
class ImputerModel:
    """One branch, or under `scale="auto"` a linear one and one that takes logs where they suit.

    By column, `shares` is the last branch's part in the estimate of a gap, `whole` says that
    every value was a whole number, and `piled` that some lay on a bound. Branch `likeliest` fits
    the table best. `row_work` is about how many cells could be read while a row is predicted.
    """

    scale: str
    branches: tuple[Branch, ...]
    categories: Categories
    shares: np.ndarray
    likeliest: int
    whole: np.ndarray
    piled: np.ndarray
    row_work: int
    under_limits: UnderLimits = field(default_factory=UnderLimits)
    # Where each column of the data at hand was in the fit.
    positions: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @property
    def width(self) -> int:
        return len(self.shares)

    @property
    def two_valued(self) -> np.ndarray:
        own = self.branches[0].scales
        return self.whole & ~own.logged & (own.ceiling - own.floor == 1)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """With whole numbers in the columns of whole numbers, and no zero where none was seen."""
        least, most = self.branches[0].scales.ends
        least = np.where((least == 0) & ~self.piled, 1, np.ceil(least - 1e-9))
        return np.where(self.whole, np.rint(values).clip(least, np.floor(most + 1e-9)), values)

    def grid(self, data: xr.Dataset, pool: Executor, numbers_per_cell: int) -> LazyGrid:
        """Blocks of whole rows, for work that gives that many numbers for each cell."""
        height, width = shape_of(data)
        cost = Cost(per_row=numbers_per_cell * width, per_cell=2, whole_rows=True)
        share = max(-(-height // (TASKS_PER_THREAD * pool.threads)), TASK_WORK // self.row_work)
        most_rows = min(2 * CHUNK_CELLS // (numbers_per_cell * width), share)
        return LazyGrid(data, pool, cost, most_rows=max(1, most_rows))

    def batches(self, block: Block) -> Iterator[tuple[slice, Block]]:
        """A few rows at a time, with the columns of the fit. Any that the block lacks are gaps."""
        if self.scale == "log" and (block.hi <= 0).any():
            to_logs(block)
        absent = np.setdiff1d(np.arange(self.width), self.positions)
        order = np.argsort(np.append(self.positions, absent))
        for part in cut(block.shape[0], max(1, min(BATCH_ROWS, BATCH_CELLS // self.width))):
            band = block.band(part)
            band = replace(band, shape=(band.shape[0], self.width))
            yield part, band.take_columns(order) if (np.diff(order) < 0).any() else band

    def estimates(self, data: xr.Dataset, level: float, pool: Executor) -> dict[str, Any]:
        """Lazy arrays of the estimates and their ranges."""
        count, codes = 2 * len(self.branches), self.categories.codes(data)
        lazy = self.grid(data, pool, count)
        normals = lazy.map_rows(predict_block, self, count * data.sizes["column"], codes)
        names = estimate_names(skewed=self.scale != "linear")
        return lazy.map_cells(estimate_block, (self.without_predictors(), level), names, normals)

    def probabilities(self, data: xr.Dataset, pool: Executor) -> list[np.ndarray]:
        """For each category, by row and level."""
        sizes = [len(own.levels) for own in self.categories.each]
        lazy = self.grid(data, pool, 2 + sum(sizes) // data.sizes["column"])
        found = lazy.map_rows(_probabilities_block, self, sum(sizes), self.categories.codes(data))
        return np.hsplit(pool.compute(found, stage="Completing")[0], np.cumsum(sizes))[:-1]

    def level_probabilities(self, block: Block, codes: np.ndarray) -> list[np.ndarray]:
        """As `probabilities`, for one of the `batches`. A level that is known has all of it."""
        some, each = np.flatnonzero((codes < 0).any(1)), self.categories.each
        found = [
            np.eye(len(own.levels))[codes[:, n]] * (codes[:, [n]] >= 0)
            for n, own in enumerate(each)
        ]
        if not len(some):
            return found
        rows, indicators = block.take_rows(some), self.categories.to_working(codes[some])
        cells = [branch.cells(rows, indicators) for branch in self.branches]
        pairs = zip(self.branches, cells, strict=True)
        means = [predict_cells(branch.predictor, own)[1][0] for branch, own in pairs]
        numbers = self.branches[-1].exact_numbers(cells[-1])
        for n, chances in enumerate(self.categories.averaged(means)):
            if classifier := each[n].classifier:
                chances = classifier.probabilities(chances, each[n].shares, numbers, codes[some])
            found[n][some] += chances * (codes[some][:, [n]] < 0)
        return found

    def to_dataset(self) -> xr.Dataset:
        arrays: dict[str, Any] = {}
        own = {name: value for name, value in vars(self).items() if name != "positions"}
        layout = {name: pack(value, name, arrays) for name, value in own.items()}
        arrays["observed"] = ("column", self.branches[0].scales.observed)
        return xr.Dataset(arrays, attrs={"layout": layout})

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self:
        layout, stored = saved.attrs["layout"], saved.encoding["stored"]
        if isinstance(layout, dict):
            return cls(**{name: unpack(part, stored) for name, part in layout.items()})
        # Format version 1 has one scale for all the columns.
        scaling = Scaling.from_variables(saved, saved.attrs["log"])
        (columns, predictor, row_work), zeros = unpack(layout, stored), np.zeros(len(scaling.scale))
        branch = Branch(Scales.of(scaling), columns, predictor)
        scale = "log" if scaling.log else "linear"
        return cls(scale, (branch,), Categories(), zeros, 0, zeros > 0, zeros > 0, row_work)

    def without_predictors(self) -> Self:
        """Much less to send to a task that needs none."""
        return replace(self, branches=tuple(replace(own, predictor=None) for own in self.branches))


def predict_block(model: ImputerModel, block: Block, codes: np.ndarray) -> np.ndarray:
    """For each row and then each branch, the means of its cells and their standard deviations."""
    normals = np.empty((block.shape[0], len(model.branches), 2, block.shape[1]))
    for part, batch in model.batches(block):
        indicators, linear = model.categories.to_working(codes[part]), np.zeros(batch.shape)
        for n, branch in enumerate(model.branches):
            found = predict_cells(branch.predictor, branch.cells(batch, indicators))[1]
            mean, std = branch.in_all_columns(found)
            if model.scale == "auto":
                mean = branch.restrained(mean, linear)
                linear = branch.scales.to_data(mean)
            normals[part, n] = np.stack([mean, std], 1)[..., model.positions]
    return normals.reshape(len(normals), -1)


def estimate_block(
    shared: tuple[ImputerModel, float], block: Block, normals: np.ndarray, _: None = None
) -> Estimates:
    model, level = shared
    strip = slice(block.origin[1], block.origin[1] + block.shape[1])
    normals = normals.reshape(len(normals), len(model.branches), 2, -1)[..., strip]
    columns, found = model.positions[strip], []
    for n, branch in enumerate(model.branches):
        mean, std = normals[:, n].swapaxes(0, 1)
        found.append(branch.scales[columns].estimates(block, mean, std, level))
    if model.scale == "auto":
        found[-1] = halfway_in_gaps(found[-1], block, model.branches[-1].scales.logged[columns])
    blended = blend_estimates(found, block, model.shares[columns], model.under_limits)
    if np.ndim(model.under_limits.stretch) == 0:
        return blended
    floor = model.branches[0].scales[columns].ends[0]
    return stretched(blended, block, floor, model.under_limits.stretch[columns])


def _probabilities_block(model: ImputerModel, block: Block, codes: np.ndarray) -> np.ndarray:
    parts = (model.level_probabilities(batch, codes[part]) for part, batch in model.batches(block))
    return np.vstack([np.hstack(part) for part in parts])
