"""How to cut a matrix into blocks that suit the workers."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from dask.utils import format_bytes

from givdist.errors import ClusterError
from givdist.runtime.config import current_config

# A task should outweigh its overhead, but not hold up a pass for long.
LEAST_CELLS, MOST_CELLS = 2**19, 2**24
# That many cells are worth a task if each adds to this many sums, as at rank 6.
USUAL_SUMS = 54
# A pass with this much work takes about twice as long as a round trip to a cluster's workers.
ROUND_TRIP_WORK = 2**22
# What one more task costs, as a share of a full block.
TASK_OVERHEAD = 0.02
MOST_SUM_BYTES = 2**28
# The least that a block may be cut to, however little memory there is.
SMALLEST_BLOCK = (128, 256)


@dataclass(frozen=True)
class Resources:
    threads: int
    # What one task may use, and what all the workers may hold between tasks, in bytes.
    task_memory: float
    cache_memory: float


@dataclass(frozen=True)
class Cost:
    """What a job holds in memory beside the cells: numbers for each row, column and cell."""

    per_row: int = 1
    per_column: int = 8
    per_cell: int = 0
    whole_rows: bool = False
    most_rows: float = math.inf


@dataclass(frozen=True)
class Layout:
    """What a plan needs to know about a matrix."""

    shape: tuple[int, int]
    itemsize: int
    # Blocks should be made of whole units of this shape: a store's chunks.
    unit: tuple[int, int] = (1, 1)
    # Where each row's cells start, if the cost follows the observed cells.
    starts: np.ndarray | None = None

    @property
    def cells(self) -> int:
        return math.prod(self.shape) if self.starts is None else int(self.starts[-1])


@dataclass(frozen=True)
class Plan:
    bands: list[slice]
    strips: list[slice]
    # Every band starts at a multiple of the first number, and every strip of the second.
    unit: tuple[int, int]
    # Of a pass, in dense cells that each add to `USUAL_SUMS` sums.
    work: int


def plan_blocks(layout: Layout, cost: Cost, resources: Resources) -> Plan:
    height, width = layout.shape
    # A sparse cell costs about as much time as ten dense ones, and a row's solve as fifty.
    work = layout.cells * (1 if layout.starts is None else 10) + 50 * height
    work *= max(1, cost.per_column // USUAL_SUMS)
    forced = current_config().block_shape
    if forced:
        unit = (
            _round_up(forced[0], layout.unit[0]),
            width if cost.whole_rows else _round_up(forced[1], layout.unit[1]),
        )
        return Plan(cut(height, unit[0]), cut(width, unit[1]), unit, work)

    # A cell is held as read, in working form and in a list of intervals; a sum in both float types.
    cell_bytes = (5 + cost.per_cell) * layout.itemsize + (10 if layout.starts is None else 22)
    column_bytes = cost.per_column * (8 + 3 * layout.itemsize)
    budget = resources.task_memory / 2
    least_width = width if cost.whole_rows else min(width, max(SMALLEST_BLOCK[1], layout.unit[1]))
    least_height = min(height, max(SMALLEST_BLOCK[0], layout.unit[0]))
    density = layout.cells / (height * width)
    needed = least_width * max(column_bytes, least_height * density * cell_bytes)
    if needed > budget:
        raise ClusterError(
            f"Each task needs {format_bytes(int(2 * needed))}, but has "
            f"{format_bytes(int(2 * budget))} once its worker's own needs are met. "
            "Give the workers more memory or fewer threads, or lower the rank."
        )

    widest = min(budget / column_bytes, MOST_SUM_BYTES / (8 * cost.per_column))
    if layout.starts is None:
        widest = min(widest, budget / (least_height * cell_bytes))
    row_bytes = 2 * cost.per_row * layout.itemsize
    if width > widest and not cost.whole_rows:
        if layout.starts is None:
            # Sums then leave a block on both sides, and a square block has the fewest.
            most = min(budget / cell_bytes, MOST_CELLS)
            widest = min(widest, most / min(height, math.sqrt(most)))
        width = max(least_width, int(widest) // layout.unit[1] * layout.unit[1])
        row_bytes += column_bytes
    strips = cut(layout.shape[1], width)

    read_cells = layout.cells if layout.starts is not None else height * width
    load = max((read_cells * cell_bytes + height * row_bytes) / budget, read_cells / MOST_CELLS)
    load = max(load, height / cost.most_rows)
    count = max(math.ceil(load), min(resources.threads, work // LEAST_CELLS) // len(strips), 1)
    if count > resources.threads:
        count = _round_up(count, resources.threads)
    if layout.starts is None:
        unit_rows = _band_height(height, layout.unit[0], count, load, resources.threads)
        bands = cut(height, unit_rows)
    else:
        bands, unit_rows = _sparse_bands(layout.starts, layout.unit[0], count)
    return Plan(bands, strips, (unit_rows, width), work)


def _band_height(height: int, unit: int, count: int, load: float, threads: int) -> int:
    """Whole units, for `count` bands or some more, so that the threads get equal shares."""
    most = _round_up(math.ceil(height / count), unit)
    if load > 1:
        most = min(most, max(unit, round(height / load) // unit * unit))
    if count < threads:  # too little work to share further
        return most
    counts = range(count, 2 * count + threads, threads)
    options = [min(most, _round_up(math.ceil(height / each), unit)) for each in counts]

    def busiest_thread(rows: int) -> float:
        whole, rest = divmod(height, rows)
        turns, others = divmod(whole, threads)
        return turns * rows * (1 + TASK_OVERHEAD * most / rows) + (rows if others else rest)

    return min(options, key=busiest_thread)


def _sparse_bands(starts: np.ndarray, unit: int, count: int) -> tuple[list[slice], int]:
    height = len(starts) - 1
    unit = _round_up(max(1, height // (16 * count)), unit)
    edges = np.append(np.arange(0, height, unit), height)
    load = starts[edges] + 4 * edges
    chosen = edges[np.searchsorted(load, np.linspace(0, load[-1], count + 1))]
    return [slice(*band) for band in pairwise(np.unique(chosen).tolist())], unit


def cut(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def even_cuts(size: int, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(size * n // count for n in range(count + 1))]


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
