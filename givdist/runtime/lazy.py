"""Results by row or by cell, as Dask arrays that nobody has to gather."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import TaskRef

from givdist.data.block import Block
from givdist.data.matrix import shape_of
from givdist.runtime.config import current_config
from givdist.runtime.executor import Executor
from givdist.runtime.graph import part_of, usable
from givdist.runtime.grid import Grid
from givdist.runtime.plan import Cost, cut
from givdist.store.arrays import chunk_shape


class LazyGrid:
    """Builds lazy results on one set of blocks, so that computing them reads each block once.

    Results by cell are chunked as a store is, so writing them needs no rechunking. Work that
    is heavy for each row can ask for chunks of `most_rows` instead. With `by_cell`, a block is no
    taller than a store's chunk, so that a few rows can be computed without many others.
    """

    def __init__(
        self,
        data: xr.Dataset,
        executor: Executor,
        cost: Cost,
        by_cell: bool = True,
        most_rows: int | None = None,
    ) -> None:
        forced = current_config().block_shape
        rows, columns = forced or chunk_shape(shape_of(data))
        self._chunk = (min(rows, most_rows or rows), columns)
        if by_cell:
            # Long rows lie in many chunks, which would be read again for each short block.
            long_rows = columns < data.sizes["column"]
            cost = replace(cost, most_rows=rows if long_rows else self._chunk[0])
        self.grid = Grid(data, executor, cost, unit=self._chunk, lazy=True)
        self._graph = self.grid.graph()
        self._blocks = {
            place: self._graph.add(Block.check, self.grid.block(*place))
            for place in self.grid.places
        }

    @property
    def whole_rows(self) -> bool:
        return len(self.grid.plan.strips) == 1

    def map_rows(
        self, function: Callable[..., np.ndarray], shared: Any, width: int, *by_row: Any
    ) -> da.Array:
        """`function(shared, block, *rows of by_row)` gives `width` numbers for each row.

        The blocks must hold whole rows.
        """
        graph, bands = self._graph, self.grid.plan.bands
        name, common = f"rows-{len(graph.tasks)}-{graph.token}", graph.constant(shared)
        parts = [self._parts(array, bands) for array in by_row]
        for i in range(len(bands)):
            own = (each[i] for each in parts)
            graph.add(function, common, self._blocks[i, 0], *own, key=(name, i, 0))
        return self._array(name, (_sizes(bands), (width,)))

    def map_cells(
        self,
        function: Callable[..., dict[str, np.ndarray]],
        shared: Any,
        names: Sequence[str],
        by_row: Any = None,
        by_column: Any = None,
    ) -> dict[str, da.Array]:
        """`function(shared, block, its rows of by_row, its rows of by_column)` gives each name."""
        graph, plan = self._graph, self.grid.plan
        token, common = f"{len(graph.tasks)}-{graph.token}", graph.constant(shared)
        bands, strips = (cut(*pair) for pair in zip(self.grid.shape, self._chunk, strict=True))
        row_parts, column_parts = self._parts(by_row, plan.bands), self._parts(by_column, strips)
        for m, (i, rows) in enumerate(_within(bands, plan.bands)):
            for n, (j, columns) in enumerate(_within(strips, plan.strips)):
                inputs = (self._blocks[i, j], rows, columns, row_parts[i], column_parts[n])
                results = graph.add(_fill_cells, function, common, *inputs)
                for name in names:
                    graph.add(dict.__getitem__, results, name, key=(f"{name}-{token}", m, n))
        chunks = (_sizes(bands), _sizes(strips))
        return {name: self._array(f"{name}-{token}", chunks) for name in names}

    def _parts(self, array: Any, cuts: list[slice]) -> list[Any]:
        if array is None:
            return [None] * len(cuts)
        if not dask.is_dask_collection(array):
            return [self._graph.add(usable, part_of(array, part)) for part in cuts]
        array = array.rechunk((_sizes(cuts), *array.shape[1:]))
        self._graph.tasks.update(array.__dask_graph__())
        return [TaskRef((array.name, n, *[0] * (array.ndim - 1))) for n in range(len(cuts))]

    def _array(self, name: str, chunks: Any) -> da.Array:
        return da.Array(self._graph.tasks, name, chunks, meta=np.empty((0, 0), self.grid.dtype))


def _sizes(cuts: list[slice]) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in cuts)


def _within(small: list[slice], large: list[slice]) -> list[tuple[int, slice]]:
    """For each small cut: which large one holds it, and where."""
    homes = np.searchsorted([part.stop for part in large], [part.stop for part in small]).tolist()
    return [
        (home, slice(part.start - large[home].start, part.stop - large[home].start))
        for home, part in zip(homes, small, strict=True)
    ]


def _fill_cells(
    function: Any,
    shared: Any,
    block: Block,
    rows: slice,
    columns: slice,
    by_row: Any,
    by_column: Any,
) -> dict[str, np.ndarray]:
    own_rows = None if by_row is None else by_row[rows]
    return function(shared, block.band(rows).strip(columns), own_rows, by_column)
