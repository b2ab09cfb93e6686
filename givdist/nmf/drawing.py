"""Drawing tables: the columns' factors and noise, then the rows' factors, and then each cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from givdist.data.estimates import Estimates, draw_block
from givdist.data.predictive import Predictive
from givdist.kernels.hashing import uniform
from givdist.nmf.cells import Rectangle
from givdist.nmf.posterior import drawn

# A column's noise is known at least as well as from this many cells, by way of the others'.
LEAST_FREEDOM = 4
# An error in the depth under this share is not worth drawing.
SLIGHT = 0.01
# A task draws up to this many tables, which share most of their set-up.
AT_ONCE = 10


class Seeds(NamedTuple):
    """For each thing that is drawn, a seed for each table."""

    columns: np.ndarray
    noise: np.ndarray
    depth: np.ndarray
    rows: np.ndarray
    cells: np.ndarray


def draw(own: Rectangle, seed: int, numbers: Sequence[int]) -> Estimates:
    """The tables of those numbers, each under its number."""
    model, (height, width), (top, left) = own.model, own.block.shape, own.origin
    rows, columns = np.arange(top, top + height), np.arange(left, left + width)
    things = np.arange(len(Seeds._fields))[:, None]
    seeds = Seeds(*(uniform(seed, np.array(numbers), things) * 2**52).astype(int))
    likelihood, fitted, unlinked = model.spec.likelihood, own.fitted, own.unlinked()
    precision, doubt = model.fit.precision[None], None
    if model.support:
        freedom = model.support.measured + LEAST_FREEDOM
        precision = precision * special.chdtri(freedom, uniform(seeds.noise, columns)) / freedom
        errors = model.support.depth_error(likelihood.is_skewed)
        if errors.max() > SLIGHT:
            doubt = errors * (errors > SLIGHT) * special.ndtri(uniform(seeds.depth, columns))
    by_row = drawn(own.rows, rows, seeds.rows, likelihood.is_skewed)
    by_column = drawn(own.columns, columns, seeds.columns).transpose(0, 2, 1).copy()

    def predict(band: slice, cells: np.ndarray) -> Predictive:
        (row, column), centre = divmod(cells, width), fitted[band].take(cells)
        shift = (by_row[:, band] @ by_column).reshape(len(numbers), -1).take(cells, 1) - centre
        widening = own.widening[band][row].astype(np.float64)
        variance = unlinked[band].take(cells) * widening if np.ndim(unlinked) else 0.0  # type: ignore[index]
        noise = variance, precision.take(column, 1) / widening
        depth = None if doubt is None else doubt.take(column, 1)
        return likelihood[column].predictive(centre, *noise, model.scaling[column], depth, shift)

    def shares(band: slice, cells: np.ndarray) -> np.ndarray:
        row, column = divmod(cells, width)
        return uniform(seeds.cells, row + (top + band.start), column + left)

    tables = draw_block(own.block, predict, shares, len(numbers))
    return dict(zip(map(str, numbers), tables, strict=True))
