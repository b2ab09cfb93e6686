"""The map of exact, interval and missing cells, in a bounded number of tiles."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from givdist.data.block import Block
from givdist.data.matrix import naming_cells, shape_of
from givdist.inputs import as_matrix
from givdist.report import drawing
from givdist.report.sample import is_informative
from givdist.runtime.executor import current_executor
from givdist.runtime.grid import Grid
from givdist.runtime.plan import cut

MOST_TILES = (240, 600)
KINDS = {"Exact": drawing.EXACT, "Interval": drawing.INTERVAL, "Missing": drawing.MISSING}


def cell_map(data: Any, *, ax: Axes | None = None) -> Axes:
    """Which cells are exact, which are intervals and which are missing.

    Every cell is counted. In a large matrix, a tile blends the colours of the cells in it.
    """
    data = as_matrix(data)
    (height, width), (shares, totals) = shape_of(data), _tile_shares(data)
    ax = drawing.styled_axes(ax, drawing.WIDE)
    fullest = shares.sum(-1).max()
    if faint := 0 < fullest < 0.5:
        # A very sparse matrix would be a blank.
        shares = shares / fullest
    blend = np.dstack([shares, 1 - shares.sum(-1)]) @ np.array([*map(to_rgb, KINDS.values())])
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    ax.imshow(blend.clip(0, 1), aspect="auto", interpolation="none", extent=extent)
    ax.spines[:].set_visible(False)
    for axis, name, size in ((ax.yaxis, "Row", height), (ax.xaxis, "Column", width)):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axis.set_major_formatter("{x:,.0f}")
        if name == "Row" or size > drawing.MOST_NAMED:
            axis.set_label_text(name)
    if faint:
        ax.set_xlabel(f"Column (full colour is {100 * fullest:.2g}% observed)")
    if width <= drawing.MOST_NAMED:
        drawing.name_columns(ax, data.get_index("column"))
    if height <= 25:
        names = [drawing.short(label) for label in data.get_index("row")]
        ax.set_yticks(range(height), names, **drawing.AS_TEXT)
    # Repeats of a cell are counted in the first two, so gaps cannot be had by subtraction.
    labels = (f"Exact ({totals[0]:,})", f"Interval ({totals[1]:,})", "Missing")
    keys = [Patch(color=c, label=label) for label, c in zip(labels, KINDS.values(), strict=True)]
    drawing.legend_above(ax, handles=keys)
    return ax


def _tile_shares(data: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's shares of exact and of interval cells, and the two counts in all."""
    edges = [
        np.linspace(0, size, min(size, most) + 1).round().astype(np.int64)
        for size, most in zip(shape_of(data), MOST_TILES, strict=True)
    ]
    with current_executor() as executor, naming_cells(data):
        counts = Grid(data, executor).sum(_count, edges, "Mapping cells")
    areas = np.maximum(np.outer(*map(np.diff, edges)), counts.sum(-1))
    return counts / areas[..., None], counts.sum((0, 1))


def _count(edges: list[np.ndarray], block: Block) -> np.ndarray:
    counts = np.zeros((len(edges[0]) - 1, len(edges[1]) - 1, 2), np.int64)
    down, across = (
        np.searchsorted(own, start + np.arange(size), side="right") - 1
        for own, start, size in zip(edges, block.origin, block.shape, strict=True)
    )
    # In bands, since a cell's position takes more memory than the cell.
    step = max(1, 2**19 * block.shape[0] // max(len(block.lo), 1))
    for rows in cut(block.shape[0], step):
        band = block.band(rows).check()
        row, column = band.positions()
        places = 2 * (down[rows][row] * counts.shape[1] + across[column]) + (band.lo < band.hi)
        counts += np.bincount(places[is_informative(band)], None, counts.size).reshape(counts.shape)
    return counts
