"""Writing a sparse matrix whose records arrive in any order, and may not fit in memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from givdist.data.sparse import Records, with_layout
from givdist.store.arrays import chunk_shape
from givdist.store.group import create_group
from givdist.store.location import Location, is_remote, reaching

# Sorting takes several copies, so it is done in runs far shorter than a chunk.
SORTED_AT_ONCE = 2**17
_SPILLED = ("cell_row", "cell_column", "lo", "hi", "sigma")


def write_records(
    batches: Iterable[Records],
    labels: Callable[[], xr.Dataset],
    location: Location,
    overwrite: bool = False,
) -> None:
    """Each batch is valid `Records`. `labels()` is called after the last.

    The records are sorted by row on disk: they are counted, dealt to a file for each chunk of the
    store, and put in order within it.
    """
    with (
        create_group(location, "matrix", overwrite) as group,
        reaching(group.url, "write", only=OSError),
        # Beside a local store, because the temporary folder may itself be in memory.
        TemporaryDirectory(dir=None if is_remote(group.url) else group.url) as folder,
    ):
        kind, counts = _spill(batches, Path(folder, "all"))
        starts = np.concatenate([[0], np.cumsum(counts)])
        total = int(starts[-1])
        (step,) = chunk_shape((total,))
        _deal(Path(folder, "all"), kind, starts[:-1].copy(), step)
        types = {"mask": np.dtype(bool)} | {
            name: kind[name] for name in _SPILLED if name in (kind.fields or ())
        }
        arrays = {name: group.create(name, ("cell",), (total,), own) for name, own in types.items()}
        for first in range(0, total, step):
            dealt = np.fromfile(Path(folder, str(first // step)), kind)
            for name, array in arrays.items():
                values = np.empty(len(dealt), array.dtype)
                values[dealt["place"]] = ~np.isnan(dealt["lo"]) if name == "mask" else dealt[name]
                array[first : first + step] = values
            del dealt
        frame = with_layout(labels(), starts)
        group.put_coords(frame)
        group.attrs = dict(frame.attrs)


def _spill(batches: Iterable[Records], path: Path) -> tuple[np.dtype, np.ndarray]:
    """Returns the records' type, and how many each row has."""
    counts, height = np.zeros(0, np.int64), 0
    with open(path, "wb") as file:
        for batch in batches:
            fields = dict(zip(_SPILLED, batch, strict=False))
            row = fields["place"] = fields["cell_row"]
            kind = np.dtype([(name, values.dtype) for name, values in fields.items()])
            records = np.rec.fromarrays(list(fields.values()), kind)
            file.write(records.tobytes())
            height = max(height, int(row.max(initial=-1)) + 1)
            if height > len(counts):
                counts = np.pad(counts, (0, 2 * height - len(counts)))
            np.add.at(counts, row, 1)
    return kind, counts[:height]


def _deal(path: Path, kind: np.dtype, cursors: np.ndarray, step: int) -> None:
    for records in _read(path, kind, SORTED_AT_ONCE):
        records = records[np.argsort(records["cell_row"], kind="stable")]
        rows, firsts, counts = np.unique(records["cell_row"], return_index=True, return_counts=True)
        places = np.repeat(cursors[rows] - firsts, counts) + np.arange(len(records))
        cursors[rows] += counts
        records["place"] = places % step
        chunks, firsts = np.unique(places // step, return_index=True)
        for chunk, own in zip(chunks, np.split(records, firsts[1:]), strict=True):
            with open(path.with_name(str(chunk)), "ab") as file:
                file.write(own.tobytes())
    os.remove(path)


def _read(path: Path, kind: np.dtype, count: int) -> Iterator[np.ndarray]:
    with open(path, "rb") as file:
        while len(records := np.fromfile(file, kind, count)):
            yield records
