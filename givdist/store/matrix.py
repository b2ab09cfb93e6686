"""Interval matrices in Zarr."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from givdist.data.fields import fields_of
from givdist.data.matrix import DIMS, from_bounds
from givdist.errors import InputError, StoreError
from givdist.store.arrays import CHUNK_CELLS, chunk_shape, zarr_store
from givdist.store.existing import OWN_MARK
from givdist.store.group import create_group, open_group, read_header
from givdist.store.location import Location, is_remote, reaching, resolve

# Rows wait in memory until they fill a band of chunks. This bounds that band.
MAX_WAITING_CELLS = 2**24


def open_store(location: Location) -> xr.Dataset:
    """Open an interval matrix lazily, from a path or a URL such as `s3://bucket/soil.zarr`.

    A plain Zarr group with `lo` and `hi`, written by xarray, opens too.
    """
    url = resolve(location)
    header = read_header(url)
    if OWN_MARK in header or header.get("finished") is False:
        return open_group(url, "matrix", header).dataset()
    with reaching(url, "read"):
        # By URL, because an open remote store would carry its credentials into task graphs.
        plain = xr.open_zarr(url if is_remote(url) else zarr_store(url, True), consolidated=False)
    if "lo" not in plain or "hi" not in plain:
        raise StoreError(f"{url} is not an interval matrix: it has no arrays `lo` and `hi`.")
    data = from_bounds(plain["lo"], plain["hi"], plain.get("mask"), plain.get("sigma"))
    data.encoding["source"] = url
    return data


def write_pieces(pieces: Iterable[xr.Dataset], location: Location, overwrite: bool = False) -> None:
    """Write a dense matrix that arrives as valid bands of rows, holding only its labels.

    The store takes the attributes of the last piece.
    """
    with create_group(location, "matrix", overwrite) as group:
        labels: list[xr.Dataset] = []
        waiting: list[xr.Dataset] = []

        def flush(everything: bool) -> None:
            cells = xr.concat(waiting, "row")
            rows, width = cells["lo"].shape
            if not group.arrays:
                height = (
                    rows if everything else max(1, min(CHUNK_CELLS, MAX_WAITING_CELLS // width))
                )
                for name in fields_of(cells):
                    chunks = chunk_shape((height, width))
                    group.create(name, DIMS, (0, width), cells[name].dtype, chunks)
            written, band = group.arrays["lo"].shape[0], group.arrays["lo"].chunks[0]
            ready = rows if everything else rows // band * band
            for name in fields_of(cells):
                group.arrays[name] = group.arrays[name].resized(written + ready)
                group.arrays[name][written:] = cells[name].values[:ready]
            waiting[:] = [cells.isel(row=np.arange(ready, rows))]

        for piece in pieces:
            labels.append(piece.drop_vars(fields_of(piece)))
            waiting.append(piece.drop_vars(list(piece.coords)))
            width = piece.sizes["column"]
            band = min(chunk_shape((CHUNK_CELLS, width))[0], MAX_WAITING_CELLS // width)
            if sum(part.sizes["row"] for part in waiting) >= band:
                flush(everything=False)
        if not labels:
            raise InputError("The matrix is empty: it has no rows.")
        flush(everything=True)
        group.put_coords(
            xr.concat(labels, "row", coords="minimal", compat="override", join="override")
        )
        group.attrs = dict(labels[-1].attrs)
