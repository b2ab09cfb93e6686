"""A matrix as a grid of blocks that tasks can read."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.task_spec import Task, TaskRef

from givdist.data.block import Block
from givdist.data.fields import fields_of
from givdist.data.matrix import shape_of
from givdist.data.sparse import has_zeros, is_sparse, row_starts
from givdist.runtime.allocator import return_freed_memory
from givdist.runtime.config import current_config
from givdist.runtime.executor import Executor
from givdist.runtime.graph import Graph, add_up, part_of
from givdist.runtime.plan import Cost, Layout, plan_blocks
from givdist.store.arrays import StoredArray

MANY_COLUMNS = 2**17


class Grid:
    """Block `(i, j)` is the rows `plan.bands[i]` of the columns `plan.strips[j]`.

    With `unit`, blocks are made of whole units of that shape. With `lazy`, a graph holds all that
    its blocks need, so that it can be computed later and anywhere. With `keep_sparse`, a sparse
    matrix's zeros stay unlisted.
    """

    def __init__(
        self,
        data: xr.Dataset,
        executor: Executor,
        cost: Cost | None = None,
        unit: tuple[int, int] | None = None,
        lazy: bool = False,
        keep_sparse: bool = False,
    ) -> None:
        self.executor = executor
        self.shape = shape_of(data)
        self._starts = row_starts(data) if is_sparse(data) else None
        self._zeros = has_zeros(data)
        self._names = names = (*fields_of(data), *["cell_column"] * is_sparse(data))
        self._arrays = [_most_direct(data, name) for name in names]
        first = self._arrays[0]
        self.dtype = first.dtype
        if isinstance(first, StoredArray):
            executor.check_visible(first.url)
            if unit is None and self._starts is None and not current_config().block_shape:
                unit = (first.chunks[0], first.chunks[1])
        self._fills = self._zeros and not keep_sparse
        starts = None if self._fills else self._starts
        self.layout = Layout(self.shape, self.dtype.itemsize, unit or (1, 1), starts)
        self.plan = plan_blocks(self.layout, cost or Cost(), executor.resources())
        self.places = list(np.ndindex(len(self.plan.bands), len(self.plan.strips)))
        self._upstream = self._rechunk()
        self._sends = (
            executor.remote and not lazy and all(isinstance(a, np.ndarray) for a in self._arrays)
        )
        self._sent: dict[tuple[int, ...], Any] = {}
        self.serial = len(self.places) == 1 and not self._upstream

    def graph(self) -> Graph:
        """A new graph, in which `block` may be used."""
        graph = Graph()
        graph.tasks.update(self._upstream)
        return graph

    def block(self, i: int, j: int) -> Any:
        """An argument that gives a task the `Block`."""
        if not self._sends:
            return self._reader(i, j)
        if not self._sent:
            for first in range(0, len(self.places), self.executor.threads):
                places = self.places[first : first + self.executor.threads]
                blocks = self.executor.send([self._reader(*place)() for place in places])
                self._sent.update(zip(places, blocks, strict=True))
        return Task(None, _arrived, self._sent[i, j])

    def forget(self) -> None:
        self._sent = {}

    def run(self, build: Callable[[Graph], list[TaskRef]], stage: str | None = None) -> list[Any]:
        """Build a graph on the blocks and run it, again if a worker is lost with some of them."""

        def attempt() -> list[Any]:
            graph = self.graph()
            return self.executor.run_stage(graph, build(graph), stage, self.serial)

        return self.executor.recovering(attempt, self.forget)

    def tidy(self) -> None:
        """A pass over very many columns leaves enough behind on a client to be worth clearing."""
        if self.executor.remote and self.shape[1] > MANY_COLUMNS:
            return_freed_memory()

    def sum(
        self, function: Callable[[Any, Block], Any], shared: Any, stage: str | None = None
    ) -> Any:
        """The sum over blocks of `function(shared, block)`: arrays, numbers or tuples of them."""

        def build(graph: Graph) -> list[TaskRef]:
            common = graph.constant(shared)
            parts = [graph.add(function, common, self.block(*place)) for place in self.places]
            return [graph.reduce(add_up, parts)]

        return self.run(build, stage)[0]

    def _reader(self, i: int, j: int) -> Task:
        band, strip = self.plan.bands[i], self.plan.strips[j]
        if self._starts is None:
            parts = (_part(array, (band, strip), (i, j)) for array in self._arrays)
            return Task(None, _dense_block, (band.start, strip.start), self._names, *parts)
        starts = self._starts[band.start : band.stop + 1]
        parts = (_part(array, slice(starts[0], starts[-1]), (i,)) for array in self._arrays)
        shape = (len(starts) - 1, self.shape[1])
        where = (shape, band.start, strip)
        return Task(
            None, _sparse_block, *where, (self._zeros, self._fills), starts, self._names, *parts
        )

    def _rechunk(self) -> dict[Any, Any]:
        """Give Dask arrays one chunk for each block. Returns the tasks behind those chunks."""
        lazy = [n for n, array in enumerate(self._arrays) if dask.is_dask_collection(array)]
        if not lazy:
            return {}
        if self._starts is None:
            sides = (self.plan.bands, self.plan.strips)
            chunks = tuple(tuple(part.stop - part.start for part in side) for side in sides)
        else:
            starts = self._starts
            chunks = (tuple(int(starts[b.stop] - starts[b.start]) for b in self.plan.bands),)
        rechunked = dask.optimize(*(self._arrays[n].rechunk(chunks) for n in lazy))
        tasks: dict[Any, Any] = {}
        for n, array in zip(lazy, rechunked, strict=True):
            self._arrays[n] = array
            tasks.update(array.__dask_graph__())
        return tasks


def _most_direct(data: xr.Dataset, name: str) -> Any:
    """The stored array behind a variable that is as `open_store` left it, or else its data."""
    values = data.variables[name].data
    stored = data.encoding.get("stored", {}).get(name)
    return stored if stored and getattr(values, "name", None) == stored.dask_name else values


def _part(array: Any, region: Any, chunk: tuple[int, ...]) -> Any:
    return (
        TaskRef((array.name, *chunk)) if dask.is_dask_collection(array) else part_of(array, region)
    )


def _aligned(names: Iterable[str], arrays: Iterable[np.ndarray]) -> dict[str, Any]:
    pairs = zip(names, arrays, strict=True)
    return {name: np.require(array, requirements=["C", "A", "E"]) for name, array in pairs}


def _dense_block(origin: tuple[int, int], names: tuple[str, ...], *arrays: Any) -> Block:
    return Block.dense(origin=origin, **_aligned(names, arrays))


def _sparse_block(
    shape: tuple[int, int],
    first_row: int,
    strip: slice,
    zeros: tuple[bool, bool],
    starts: Any,
    names: tuple[str, ...],
    *arrays: Any,
) -> Block:
    fields = _aligned(names, arrays)
    columns = fields.pop("cell_column")
    block = Block(shape, (first_row, 0), starts=starts - starts[0], columns=columns, **fields)
    (has_zeros, fills), block = zeros, block.strip(strip)
    return block.with_zeros() if fills else replace(block, zeros=has_zeros)


def _arrived(block: Block) -> Block:
    arrays = {name: own for name, own in vars(block).items() if isinstance(own, np.ndarray)}
    return replace(block, **_aligned(arrays, arrays.values()))
