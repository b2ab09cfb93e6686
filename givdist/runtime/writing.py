"""Writing Datasets to stores: lazy arrays by the workers, one writer to a chunk."""

from typing import Any

import dask
import numpy as np
import xarray as xr

from givdist.data.block import Block
from givdist.data.fields import fields_of
from givdist.data.matrix import DIMS, naming_cells, shape_of
from givdist.data.sparse import is_sparse, row_starts
from givdist.inputs import as_matrix
from givdist.runtime.executor import current_executor, local_executor
from givdist.runtime.graph import Graph
from givdist.runtime.grid import Grid
from givdist.store.arrays import StoredArray, chunk_shape
from givdist.store.existing import check_output
from givdist.store.group import create_group
from givdist.store.location import Location, contains, resolve
from givdist.store.overlap import check_overlap, urls_read


def write_store(data: Any, location: Location, overwrite: bool = False) -> None:
    """Write an interval matrix to a Zarr store, at a path or a URL such as `s3://bucket/a.zarr`.

    An existing store is refused unless `overwrite` is true, and even then it stays whole until
    the new one is complete.
    """
    url = resolve(location)
    # A store may be rewritten from itself, since the old one stays until the new one is whole.
    read = [each for each in urls_read(data) if not (contains(each, url) and contains(url, each))]
    check_overlap(read, [url])
    check_output(url, overwrite, group=True)
    data = as_matrix(data)
    if is_sparse(data):
        row_starts(data)
        write_dataset(data, location, "matrix", overwrite)
        return
    shape, chunks = shape_of(data), chunk_shape(shape_of(data))
    with (
        current_executor() as executor,
        naming_cells(data),
        create_group(location, "matrix", overwrite) as group,
    ):
        if not any(data[name].chunks for name in fields_of(data)):
            # The cells are here, and sending them to workers would only slow the write.
            executor = local_executor(executor.listener)
        executor.check_visible(group.url)
        targets = [group.create(name, DIMS, shape, data[name].dtype) for name in fields_of(data)]
        grid = Grid(data, executor, unit=(chunks[0], chunks[1]))

        def build(graph: Graph) -> list[Any]:
            return [graph.add(_write_block, grid.block(*place), *targets) for place in grid.places]

        grid.run(build, "Writing")
        group.put_coords(data)
        group.attrs = dict(data.attrs)


def write_completion(completed: xr.Dataset, location: Location, overwrite: bool = False) -> None:
    """Write the result of `complete` to a Zarr store that `xarray.open_zarr` opens."""
    write_dataset(completed, location, "completion", overwrite)


def write_dataset(data: xr.Dataset, location: Location, kind: str, overwrite: bool = False) -> None:
    with create_group(location, kind, overwrite) as group:
        sources: list[Any] = []
        targets: list[Any] = []
        for name, variable in data.data_vars.items():
            dims = tuple(map(str, variable.dims))
            target = group.create(str(name), dims, variable.shape, variable.dtype)
            if dask.is_dask_collection(variable.data):
                sources.append(variable.data.rechunk(target.chunks))
                targets.append(target)
            else:
                target[...] = variable.values
        if sources:
            import dask.array as da

            with current_executor() as executor:
                executor.check_visible(group.url)
                writes = da.store(sources, targets, lock=False, compute=False)
                executor.compute(
                    *writes if isinstance(writes, tuple) else [writes], stage="Writing"
                )
        group.put_coords(data)
        group.attrs = dict(data.attrs)


def _write_block(block: Block, *targets: StoredArray) -> None:
    block.check()
    region = tuple(slice(at, at + size) for at, size in zip(block.origin, block.shape, strict=True))
    # What lies under a false mask is not data, and may be what the user meant to hide.
    kept = np.array([np.nan, 1], block.lo.dtype).take(block.mask)
    for target, (name, values) in zip(targets, block.fields.items(), strict=True):
        target[region] = (values if name == "mask" else values * kept).reshape(block.shape)
