"""Running a `Sweep` over a matrix's blocks.

When blocks hold whole rows, each tile goes through every step while it is in cache, and the data
is read once. When rows are split among blocks, their sums are combined between the two halves, and
the data is read twice.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.task_spec import List, Task, TaskRef

from givdist.data.block import Block
from givdist.data.tiles import TiledBlock
from givdist.runtime.graph import Graph, add_up, part_of, usable
from givdist.runtime.grid import Grid
from givdist.runtime.plan import even_cuts
from givdist.runtime.read_ahead import IO_THREADS, read_ahead, runs
from givdist.runtime.scratch import ScratchStore, assemble, put_part
from givdist.runtime.sweeps import Rows, Sums, Sweep, sweep_rows

# What the tasks of a pass return: for each band, and for each strip.
Results = tuple[Sequence[Any], Sequence[Any]]
# The driver adds the blocks' column sums itself if they hold about this many numbers or fewer.
FEW_VALUES = 2**19
# A cluster's task goes through up to this many kept blocks. Its sums are in the data's float type.
MOST_JOINED = 8


@dataclass(frozen=True)
class Outcome:
    rows: Any
    # What `row_sums` and `update_rows` gave as totals, summed over the matrix.
    cell_totals: Sums
    row_totals: Sums
    columns: Any = None
    reports: tuple[Any, ...] = ()


class TiledGrid:
    """A grid's blocks in working form: kept by the workers if they fit, and streamed if not."""

    def __init__(
        self,
        grid: Grid,
        prepare: Callable[[Block], TiledBlock],
        scratch: ScratchStore,
        intervals: int,
        cell_arrays: int = 1,
    ) -> None:
        self.grid, self.executor, self._prepare, self._scratch = (
            grid,
            grid.executor,
            prepare,
            scratch,
        )
        self.intervals = intervals
        size, layout = grid.dtype.itemsize, grid.layout
        cell_bytes = cell_arrays * size + 1 + 4 * (layout.starts is not None)
        needed = layout.cells * cell_bytes + intervals * (8 + 2 * size)
        self.streamed = needed > self.executor.resources().cache_memory
        # The bands of a pass, and by band and strip the blocks that the workers keep.
        self._bands = grid.plan.bands
        self._kept: dict[tuple[int, ...], Any] = {}

    def sweep(self, sweep: Sweep, rows: Any, columns: Any) -> Outcome:
        """Run one pass. The states are arrays, or anything that gives one when it is sliced."""
        self.grid.tidy()
        outcome = self.executor.recovering(lambda: self._sweep(sweep, rows, columns), self._forget)
        self.grid.tidy()
        return outcome

    def _sweep(self, sweep: Sweep, rows: Any, columns: Any) -> Outcome:
        grid, plan = self.grid, self.grid.plan
        # When workers come or go, the blocks are dealt out again.
        if not self.streamed and (not self._kept or self.executor.crew_changed()):
            self._keep()
        graph = grid.graph() if self.streamed else Graph()
        homes = (
            self._scratch.place((grid.shape[0], sweep.row_width), grid.dtype, plan.unit[0]),
            self._scratch.place((grid.shape[1], sweep.column_width), grid.dtype, plan.unit[1]),
        )
        column_values = grid.shape[1] * max(sweep.column_width, columns.shape[1])
        few = len(plan.strips) == 1 and len(self._bands) * column_values <= FEW_VALUES
        by_band, by_strip = (self._on_driver if few else self._in_tree)(
            graph, sweep, rows, columns, homes
        )
        cell_totals, row_totals = add_up([totals for _, totals in by_band])
        return Outcome(
            assemble(homes[0], [part for part, _ in by_band]),
            cell_totals,
            row_totals,
            assemble(homes[1], [part for part, _ in by_strip]) if by_strip else None,
            tuple(report for _, report in by_strip),
        )

    def _on_driver(
        self, graph: Graph, sweep: Sweep, rows: Any, columns: Any, homes: Any
    ) -> Results:
        """With few sums, each task after the blocks' would cost more to schedule than to do."""
        (strip,) = self.grid.plan.strips
        prepared = _prepare_columns(sweep, columns[strip], 0)
        tasks = self._whole_rows(graph, sweep, rows, prepared, homes[0])
        serial = self.grid.serial or (len(tasks) == 1 and not self.streamed)
        by_band, sums = zip(*self.executor.run(graph, tasks, serial), strict=True)
        if not sweep.column_width:
            return by_band, []
        return by_band, [_update_columns(sweep, add_up(list(sums)), prepared, homes[1], strip)]

    def _in_tree(self, graph: Graph, sweep: Sweep, rows: Any, columns: Any, homes: Any) -> Results:
        plan, recipe = self.grid.plan, graph.constant(sweep)
        prepared = [self._prepared(graph, recipe, columns, strip) for strip in plan.strips]
        if len(prepared) == 1:
            bands = self._whole_rows(graph, recipe, rows, prepared[0], homes[0])
            partial = [[graph.item(done, 1) for done in bands]]
        else:
            block, bands, partial = self._blocks(graph), [], [[] for _ in prepared]
            for i, band in enumerate(plan.bands):
                state = graph.add(usable, part_of(rows, band))
                sums = [
                    graph.add(_row_half, recipe, block(i, j), state, strip)
                    for j, strip in enumerate(prepared)
                ]
                done = graph.add(
                    _join_rows, recipe, graph.reduce(add_up, sums), state, homes[0], band
                )
                for j, strip in enumerate(prepared if sweep.column_width else ()):
                    partial[j].append(graph.add(_column_half, recipe, block(i, j), done, strip))
                bands.append(done)
        updates = [graph.item(done, 0) for done in bands]
        if sweep.column_width:
            for strip, own, parts in zip(plan.strips, prepared, partial, strict=True):
                total = graph.reduce(add_up, parts)
                updates.append(graph.add(_update_columns, recipe, total, own, homes[1], strip))
        results = self.executor.run(graph, updates)
        return results[: len(bands)], results[len(bands) :]

    def _whole_rows(
        self, graph: Graph, sweep: Any, rows: Any, columns: Any, home: Any
    ) -> list[TaskRef]:
        """A task for each band, or for each run of bands if the tasks read them from a store."""
        bands = list(enumerate(self._bands))
        if not self.streamed or self.grid.block(0, 0).dependencies:
            block = self._blocks(graph)
            return [
                graph.add(_whole_rows, sweep, block(i, 0), part_of(rows, band), columns, home, band)
                for i, band in bands
            ]
        steps = tuple((self.grid.block(i, 0), part_of(rows, band), band) for i, band in bands)
        prepare = graph.constant(self._prepare)
        return [
            graph.add(_run_of_bands, sweep, prepare, steps[run], columns, home)
            for run in runs(len(steps), self.executor.resources().threads)
        ]

    def _prepared(self, graph: Graph, recipe: TaskRef, columns: Any, strip: slice) -> Any:
        state = part_of(columns, strip)
        if len(self.grid.plan.strips) == 1:
            return graph.add(_prepare_columns, recipe, state, strip.start)
        # Again in each task: every strip's would otherwise be held from one half to the other.
        state = graph.constant(state) if isinstance(state, np.ndarray) else state
        return Task(None, _prepare_columns, recipe, state, strip.start)

    def _blocks(self, graph: Graph) -> Callable[[int, int], Any]:
        if self.streamed:
            # Read inside the task that uses it, so that no block waits in memory.
            prepare = graph.constant(self._prepare)
            return lambda i, j: Task(None, _tile_block, prepare, self.grid.block(i, j))
        return lambda i, j: self._kept[i, j]

    def _keep(self) -> None:
        """On a cluster a thread's bands are joined, since each task adds to every pass's wait."""
        grid, plan, self._kept = self.grid, self.grid.plan, {}
        count = bands = len(plan.bands)
        if self.executor.remote and len(plan.strips) == 1:
            threads = self.executor.resources().threads
            count = min(bands, threads * math.ceil(bands / (threads * MOST_JOINED)))
        loading, tasks, groups = grid.graph(), {}, even_cuts(bands, count)
        prepare = loading.constant(self._prepare)
        for n, j in np.ndindex(count, len(plan.strips)):
            own = range(bands)[groups[n]]
            parts = [loading.add(_tile_block, prepare, grid.block(i, j)) for i in own]
            tasks[n, j] = loading.add(TiledBlock.joined, List(*parts)) if parts[1:] else parts[0]
        kept = self.executor.keep(loading, list(tasks.values()), grid.serial)
        self._kept = dict(zip(tasks, kept, strict=True))
        self._bands = [slice(plan.bands[g][0].start, plan.bands[g][-1].stop) for g in groups]
        grid.forget()

    def _forget(self) -> None:
        self._kept = {}
        self.grid.forget()


def _tile_block(prepare: Callable[[Block], TiledBlock], block: Block) -> TiledBlock:
    return prepare(block)


def _prepare_columns(sweep: Sweep, state: np.ndarray, first_column: int) -> Any:
    return sweep.prepare(usable(state), first_column)


def _whole_rows(
    sweep: Sweep, block: TiledBlock, state: np.ndarray, columns: Any, home: Any, band: slice
) -> tuple[Any, Sums]:
    state, moved, totals = usable(state), np.empty((len(state), sweep.row_width), state.dtype), []
    sums = sweep.column_sums(block, columns) if sweep.column_width else []
    for tile in block.tiles:
        rows, cell_totals = sweep_rows(sweep, tile, state[tile.rows], columns)
        moved[tile.rows] = rows.state
        totals.append((cell_totals, rows.totals))
        if sweep.column_width:
            sweep.add_column_sums(sums, tile, rows, columns)
    return (put_part(home, band, moved), add_up(totals)), _in_float64(sums)


def _run_of_bands(
    sweep: Sweep, prepare: Callable[[Block], TiledBlock], steps: Any, columns: Any, home: Any
) -> tuple[Any, Sums]:
    """`_whole_rows` for each band in turn, with the reading and writing done alongside."""
    writes: list[Any] = []
    so_far: list[Any] = []
    with ThreadPoolExecutor(IO_THREADS) as pool:
        for block, state, band in read_ahead(steps, pool):
            (moved, totals), sums = _whole_rows(sweep, prepare(block), state, columns, None, band)
            writes.append(pool.submit(put_part, home, band, moved))
            so_far = [add_up([*so_far, (totals, sums)])]
    parts, (totals, sums) = [write.result() for write in writes], so_far[0]
    return (None if home else np.concatenate(parts), totals), sums


def _row_half(
    sweep: Sweep, block: TiledBlock, state: np.ndarray, columns: Any
) -> tuple[Sums, Sums]:
    state = usable(state)
    parts = [sweep.row_sums(tile, state[tile.rows], columns) for tile in block.tiles]
    by_row = [np.concatenate(same) for same in zip(*(sums for sums, _ in parts), strict=True)]
    return _in_float64(by_row), add_up([totals for _, totals in parts])


def _join_rows(
    sweep: Sweep, summed: tuple[Sums, Sums], state: np.ndarray, home: Any, band: slice
) -> tuple[Any, Rows]:
    sums = tuple(array.astype(state.dtype) for array in summed[0])
    rows = sweep.update_rows(sums, usable(state))
    return (put_part(home, band, rows.state), (summed[1], rows.totals)), rows


def _column_half(sweep: Sweep, block: TiledBlock, done: tuple[Any, Rows], columns: Any) -> Sums:
    state, covariance = usable(done[1].state), usable(done[1].covariance)
    sums = sweep.column_sums(block, columns)
    for tile in block.tiles:
        rows = Rows(state[tile.rows], covariance[tile.rows], ())
        sweep.add_column_sums(sums, tile, rows, columns)
    return _in_float64(sums)


def _update_columns(sweep: Sweep, sums: Sums, columns: Any, home: Any, strip: slice) -> Any:
    state, report = sweep.update_columns(tuple(usable(array) for array in sums), columns)
    return put_part(home, strip, state), report


def _in_float64(arrays: list[np.ndarray]) -> Sums:
    return tuple(array.astype(np.float64, copy=False) for array in arrays)
