"""Multiple imputation: complete tables that are drawn, and not estimated.

The predictor gives each unknown cell a normal, from the exact cells of its row. A joint normal
model ties those together: each cell is mapped onto that model's own normal for it, the row is drawn
there inside its intervals, and mapped back. Each table takes the joint model from its posterior,
which adds the uncertainty of the fit.
"""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from givdist.data.block import Block
from givdist.impute.branch import Branch
from givdist.impute.cells import FARTHEST, RowBounds
from givdist.impute.model import ImputerModel
from givdist.impute.posterior import Joint
from givdist.impute.prediction import LEAST_VARIANCE
from givdist.kernels.conditionals import truncated_draws
from givdist.kernels.hashing import uniform
from givdist.runtime.executor import Executor
from givdist.runtime.plan import cut

# In standard deviations. No draw of a gap would reach a bound that is further away.
IN_REACH = 8.0
# A task draws up to this many tables, which share their set-up.
AT_ONCE = 10


class _Conditionals(NamedTuple):
    """What all the draws of some rows share. A cell is `offset + slope *` the joint model's value.

    `lo` and `hi` are in the joint model's terms. `excess` is how much likelier the predictor finds
    each level than the joint model does.
    """

    lo: np.ndarray
    hi: np.ndarray
    offset: np.ndarray
    slope: np.ndarray
    excess: np.ndarray

    @classmethod
    def unpacked(cls, model: ImputerModel, packed: np.ndarray) -> _Conditionals:
        return cls(*np.hsplit(packed, _width(model) * np.arange(1, 5)))


def draw_tables(
    model: ImputerModel, data: xr.Dataset, n: int, seed: int, pool: Executor
) -> list[Any]:
    width, codes = data.sizes["column"], model.categories.codes(data)
    size = 4 * _width(model) + sum(len(own.levels) for own in model.categories.each)
    lazy = model.grid(data, pool, min(n, AT_ONCE) + size // width)
    given = lazy.map_rows(_packed_conditionals, model, max(size, 1), codes)
    small, tables = model.without_predictors(), []
    for numbers in (range(n)[part] for part in cut(n, AT_ONCE)):
        found = lazy.map_rows(
            _draw_block, (small, seed, numbers), len(numbers) * width, codes, given
        )
        tables += [found[:, part] for part in cut(len(numbers) * width, width)]
    return tables


def draw_codes(
    model: ImputerModel, data: xr.Dataset, n: int, seed: int, pool: Executor
) -> np.ndarray:
    """The levels that go with those tables, by category, draw and row."""
    codes = model.categories.codes(data)
    lazy = model.grid(data, pool, 6).map_rows(
        _codes_block, (model, seed, n), n * codes.shape[1], codes
    )
    return pool.compute(lazy, stage="Drawing")[0].reshape(len(codes), n, -1).T


def _branch(model: ImputerModel) -> Branch:
    return model.branches[model.likeliest]


def _width(model: ImputerModel) -> int:
    return len(_branch(model).variables(model.categories.owners))


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def _packed_conditionals(model: ImputerModel, block: Block, codes: np.ndarray) -> np.ndarray:
    parts = [
        np.hstack(_conditionals(model, batch, codes[part])) for part, batch in model.batches(block)
    ]
    return np.vstack(parts) if parts[0].shape[1] else np.zeros((block.shape[0], 1))


def _conditionals(model: ImputerModel, block: Block, codes: np.ndarray) -> _Conditionals:
    branch = _branch(model)
    cells = branch.cells(block, model.categories.to_working(codes))
    rows, count = cells.exact_rows(), len(branch.columns)
    joint_mean, joint_variance = branch.posterior.centre().moments(cells)
    mean, variance = joint_mean.copy(), joint_variance.copy()
    if len(some := np.flatnonzero(~rows.known.all(1))):
        mean[some], variance[some] = branch.predictor.predict(rows[some], ~rows.known[some], False)
    if model.scale == "auto":
        own = branch.restrained(
            branch.in_all_columns((mean, variance.clip(0)))[0], np.zeros(block.shape)
        )
        # Only the log scale is at hand here, so it is the joint model that must agree.
        mean[:, :count] = np.maximum(
            own[:, branch.columns], np.minimum(mean, joint_mean)[:, :count]
        )
    std, joint_std = (np.sqrt(each.clip(LEAST_VARIANCE)) for each in (variance, joint_variance))
    lo, hi = cells.lo.copy(), cells.hi.copy()
    _respect_bounds(model, *(each[:, :count] for each in (mean, std, lo, hi)))
    mapped = ~rows.known & (np.arange(lo.shape[1]) < count)
    slope = np.where(mapped, std / joint_std, 1)
    offset = np.where(mapped, mean - slope * joint_mean, 0)
    chances = zip(
        model.level_probabilities(block, codes),
        model.categories.probabilities(joint_mean),
        strict=True,
    )
    excess = np.hstack([lo[:, :0], *(ours - joint for ours, joint in chances)])
    lo, hi = (
        np.where(np.isinf(end), end, (end.clip(-FARTHEST, FARTHEST) - offset) / slope)
        for end in (lo, hi)
    )
    return _Conditionals(lo, hi, offset, slope, excess)


def _respect_bounds(
    model: ImputerModel, mean: np.ndarray, std: np.ndarray, lo: np.ndarray, hi: np.ndarray
) -> None:
    """Change the normals and the ends of the gaps, in place.

    Where values pile up on a bound, draws that pass it are put on it later. Any other column's
    are drawn inside.
    """
    columns, gaps = _branch(model).columns, np.isinf(lo) & np.isinf(hi)
    own = _branch(model).scales[columns]
    floor, ceiling = ((end - own.offset) / own.scale for end in (own.floor, own.ceiling))
    inside = gaps & ~model.piled[columns]
    np.copyto(lo, floor, where=inside & (mean - floor < IN_REACH * std))
    np.copyto(hi, ceiling, where=inside & (ceiling - mean < IN_REACH * std))
    # The mean of a yes or no is its probability, so that much of the normal must round upward.
    for j in np.flatnonzero(model.two_valued[columns]):
        chance = ((mean[:, j] - floor[j]) / (ceiling[j] - floor[j])).clip(1e-3, 1 - 1e-3)
        mean[:, j] = (floor[j] + ceiling[j]) / 2 + std[:, j] * special.ndtri(chance)


def _draw_levels(
    model: ImputerModel,
    joint: Joint,
    given: _Conditionals,
    codes: np.ndarray,
    seed: int,
    positions: np.ndarray,
) -> tuple[RowBounds, np.ndarray]:
    """The cells and the codes with each category drawn in turn, given those before it."""
    cells, codes = RowBounds(given.lo.copy(), given.hi.copy(), positions), codes.copy()
    each, first = model.categories.each, _width(model) - len(model.categories.owners)
    excesses = np.hsplit(given.excess, np.cumsum([len(own.levels) for own in each]))
    for n, own in enumerate(each):
        columns = first + np.flatnonzero(model.categories.owners == n)
        if len(some := np.flatnonzero(codes[:, n] < 0)):
            chances = own.probabilities(joint.moments(cells[some])[0][:, columns])
            reached = (chances + excesses[n][some]).clip(0).cumsum(1)
            spin = uniform(seed, positions[some], n) * reached[:, -1]
            codes[some, n] = (reached < spin[:, None]).sum(1)
            where = np.ix_(some, columns)
            cells.lo[where] = cells.hi[where] = own.to_working(codes[some, n])
    return cells, codes


def _codes_block(
    shared: tuple[ImputerModel, int, int], block: Block, codes: np.ndarray
) -> np.ndarray:
    (model, seed, n), some = shared, np.flatnonzero((codes < 0).any(1))
    drawn = np.repeat(codes[:, None], n, axis=1)
    for part, batch in model.batches(block.take_rows(some)):
        own = some[part]
        given = _conditionals(model, batch, codes[own])
        for d in range(n):
            joint, positions = _branch(model).posterior.sample(seed, d), block.origin[0] + own
            _, levels = _draw_levels(model, joint, given, codes[own], _seed(seed, d, 0), positions)
            drawn[own, d] = levels
    return drawn.reshape(len(codes), -1)


def _draw_block(
    shared: tuple[ImputerModel, int, range], block: Block, codes: np.ndarray, packed: np.ndarray
) -> np.ndarray:
    """The tables of those numbers, side by side."""
    model, seed, numbers = shared
    lo, hi = _spans(block)
    out, largest = np.repeat(lo[:, None], len(numbers), axis=1), np.finfo(lo.dtype).max
    some = np.flatnonzero((lo < hi).any(1))
    joints = {d: _branch(model).posterior.sample(seed, d) for d in numbers}
    for part, batch in model.batches(block.take_rows(some)):
        own = some[part]
        given, positions = _Conditionals.unpacked(model, packed[own]), block.origin[0] + own
        values = _draw_rows(model, joints, batch, given, codes[own], seed, positions)
        values, least, most = values[..., model.positions], lo[own], hi[own]
        values = values.clip(least, most).clip(-largest, largest)
        out[own] = np.where(least == most, least, values).swapaxes(0, 1)
    return out.reshape(len(out), -1)


def _draw_rows(
    model: ImputerModel,
    joints: dict[int, Joint],
    block: Block,
    given: _Conditionals,
    codes: np.ndarray,
    seed: int,
    positions: np.ndarray,
) -> np.ndarray:
    """By table, row and column of the fit. Each table has its number, and a joint model."""
    branch, working = _branch(model), np.empty((len(joints), *block.shape))
    # These columns do not vary, and so are not in the joint model.
    steady = np.setdiff1d(np.arange(model.width), branch.columns)
    own, places = branch.scales[steady], positions[:, None] * model.width + steady
    if len(steady):
        lo, hi = own.to_working(block.take_columns(steady))
        lo = np.maximum(lo, np.minimum((own.floor - own.offset) / own.scale, hi))
    for table, (d, joint) in zip(working, joints.items(), strict=True):
        cells = _draw_levels(model, joint, given, codes, _seed(seed, d, 0), positions)[0]
        drawn = given.offset + given.slope * joint.draw(cells, _seed(seed, d, 1), positions)
        table[:, branch.columns] = drawn[:, : len(branch.columns)]
        if len(steady):
            table[:, steady] = truncated_draws(_seed(seed, d, 2), places, 0, 1, lo, hi)
    return np.where(branch.scales.observed, model.rounded(branch.scales.to_data(working)), np.nan)


def _spans(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each cell, which are infinite for a gap. Those of repeats span them all."""
    if block.columns is None:
        lo, hi, mask = (each.reshape(block.shape) for each in (block.lo, block.hi, block.mask))
    else:
        where = tuple(index[block.mask] for index in block.positions())
        lo, hi = (np.full(block.shape, end, block.lo.dtype) for end in (np.inf, -np.inf))
        np.minimum.at(lo, where, block.lo[block.mask])
        np.maximum.at(hi, where, block.hi[block.mask])
        mask = lo <= hi
    return np.where(mask, lo, -np.inf), np.where(mask, hi, np.inf)
