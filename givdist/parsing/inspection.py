"""What each column of a matrix holds, and which conventions its plain numbers seem to follow."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.matrix import BOUNDS, shape_of
from givdist.data.notes import piled_note
from givdist.data.sparse import is_sparse
from givdist.data.units import units_of
from givdist.errors import name_some
from givdist.store.arrays import CHUNK_CELLS

MOST_LIMITS = 6
FEW_COLUMNS = 4
GAP_CODES = (-999999, -99999, -9999, -999.9, -999, -99.9, -99, 999, 9999, 99999, 999999)
# Laboratories round the small steps of a dilution series.
ROUNDED_STEPS = (0.12, 0.06, 0.03, 0.016, 0.015, 0.008, 0.004, 0.002)
_COUNTS = ("exact", "below", "above", "range", "negative", "zero", "whole", "step", "different")


def inspect_matrix(data: xr.Dataset) -> dict[str, Any]:
    """A JSON-able account of a matrix, from one pass over its cells."""
    height, width = shape_of(data)
    tally = _Tally(width)
    for cells in _observations(data):
        tally.add(*cells)
    names = [str(name) for name in data.get_index("column")]
    counts = tally.counts
    interval = counts["below"] + counts["above"] + counts["range"]
    missing = height - (_distinct_cells(data) if is_sparse(data) else counts["exact"] + interval)
    exact = counts["exact"]
    if data.attrs.get("absent") == "zero":
        exact, missing = exact + missing, np.zeros_like(missing)
    units = units_of(data) or [""] * width
    columns = [
        {
            "name": name,
            "unit": units[at],
            "exact": int(exact[at]),
            "interval": int(interval[at]),
            "missing": int(missing[at]),
            **{kind: int(counts[kind][at]) for kind in ("below", "above", "range")},
            "min": float(tally.least[at]) if counts["exact"][at] else None,
            "max": float(tally.most[at]) if counts["exact"][at] else None,
            "below_limits": tally.distinct["below"].get(at, []),
            "above_limits": tally.distinct["above"].get(at, []),
        }
        for at, name in enumerate(names)
    ]
    table = data.attrs.get("table", {})
    hints = [
        {"flag": "--substituted", "columns": table["piled"], "message": message}
        for message in piled_note(table)
    ]
    return {
        "source": data.encoding.get("source"),
        "layout": "sparse" if is_sparse(data) else "dense",
        "shape": [height, width],
        "exact": int(exact.sum()),
        "interval": int(interval.sum()),
        "missing": int(missing.sum()),
        "index": table.get("index"),
        "carried": table.get("carried", []),
        "unused": table.get("unused", []),
        "records": table.get("records"),
        "columns": columns,
        "hints": hints + _hints(tally, names, height, is_sparse(data)) + _long_form_hint(data),
    }


def _long_form_hint(data: xr.Dataset) -> list[dict[str, Any]]:
    """Records have few columns of numbers, and two of labels that repeat but not in pairs."""
    height, width = shape_of(data)
    if is_sparse(data) or width > FEW_COLUMNS:
        return []
    labels = [
        pd.factorize(c.values[:10_000])[0] for c in data.coords.values() if c.dims == ("row",)
    ]
    repeating = [codes for codes in labels if 4 * codes.max() < len(codes)][:8]
    pairs = (len(np.unique(a * height + b)) for a, b in combinations(repeating, 2))
    if 2 * max(pairs, default=0) <= min(height, 10_000):
        return []
    option = "--row NAME --column NAME --value NAME"
    message = f"Each row may be one record of a table in long form. If so, give {option}."
    return [{"flag": option, "columns": [], "message": message}]


def _observations(data: xr.Dataset) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The column, `lo` and `hi` of the observed cells, some at a time."""
    sparse = is_sparse(data)
    dim = "cell" if sparse else "row"
    cells = data[[*BOUNDS, "cell_column"] if sparse else list(BOUNDS)]
    cells = cells.drop_vars(list(cells.coords)).transpose(dim, ...)
    step = CHUNK_CELLS if sparse else max(1, CHUNK_CELLS // data.sizes["column"])
    step = max(step, cells["lo"].chunksizes.get(dim, (1,))[0])
    for start in range(0, data.sizes[dim], step):
        part = cells.isel({dim: slice(start, start + step)}).compute()
        mask = part["mask"].values
        columns = part["cell_column"].values[mask] if sparse else np.nonzero(mask)[1]
        yield columns, part["lo"].values[mask], part["hi"].values[mask]


def _distinct_cells(data: xr.Dataset) -> np.ndarray:
    """How many rows of each column have a record, however often it is repeated."""
    height, width = shape_of(data)
    last_row, counts = np.full(width, -1), np.zeros(width, np.int64)
    records = data[["mask", "cell_row", "cell_column"]]
    for start in range(0, data.sizes["cell"], CHUNK_CELLS):
        part = records.isel(cell=slice(start, start + CHUNK_CELLS)).compute()
        cells = part["cell_column"].values.astype(np.int64) * height + part["cell_row"].values
        columns, rows = np.divmod(np.unique(cells[part["mask"].values]), height)
        counts += np.bincount(columns[rows > last_row[columns]], minlength=width)
        np.maximum.at(last_row, columns, rows)
    return counts


class _Tally:
    def __init__(self, width: int) -> None:
        self.counts = {name: np.zeros(width, np.int64) for name in _COUNTS}
        self.least, self.least_positive = np.full((2, width), np.inf)
        self.most, self.most_uncoded = np.full((2, width), -np.inf)
        # The first few different values of each kind, by column.
        self.distinct: dict[str, dict[int, list[float]]] = {
            name: {} for name in ("below", "above", "negative", "code", "step")
        }

    def add(self, columns: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> None:
        exact, below = lo == hi, lo == -np.inf
        above = (hi == np.inf) & ~below
        self._count("range", columns[~(exact | below | above)])
        self._count("below", columns[below], hi[below])
        self._count("above", columns[above], lo[above])
        columns, values = columns[exact], lo[exact].astype(float)
        coded = np.isin(values, GAP_CODES)
        step = (np.frexp(values)[0] == 0.5) | (np.frexp(values / 10)[0] == 0.5)
        step |= np.isin(values, ROUNDED_STEPS)
        self._count("exact", columns)
        self._count("zero", columns[values == 0])
        self._count("whole", columns[values == values.round()])
        for name, where in (("negative", (values < 0) & ~coded), ("code", coded), ("step", step)):
            self._count(name, columns[where], values[where])
        # Only the first column is ever suspected of numbering the rows.
        self.counts["different"][0] += len(np.unique(values[columns == 0]))
        np.minimum.at(self.least, columns, values)
        np.maximum.at(self.most, columns, values)
        np.maximum.at(self.most_uncoded, columns[~coded], np.abs(values[~coded]))
        np.minimum.at(self.least_positive, columns[values > 0], values[values > 0])

    def _count(self, name: str, columns: np.ndarray, values: np.ndarray | None = None) -> None:
        if name in self.counts:
            self.counts[name] += np.bincount(columns, minlength=len(self.least))
        if values is None:
            return
        pairs = pd.DataFrame({"column": columns, "value": values}).drop_duplicates()
        pairs = pairs[np.isfinite(pairs["value"])].groupby("column").head(MOST_LIMITS)
        found = self.distinct[name]
        for column, value in zip(pairs["column"].tolist(), pairs["value"].tolist(), strict=True):
            if len(found.setdefault(column, [])) < MOST_LIMITS:
                found[column] = sorted({*found[column], value})


def _hints(tally: _Tally, names: list[str], height: int, sparse: bool) -> list[dict[str, Any]]:
    counts, exact = tally.counts, tally.counts["exact"]
    suspects: dict[tuple[str, str], list[int]] = {}
    for at, codes in tally.distinct["code"].items():
        for code in codes:
            if abs(code) > 2 * tally.most_uncoded[at] or (code < 0 and not counts["negative"][at]):
                reason = f"{code:g} is far from the other values, like a code for a gap"
                suspects.setdefault((f"--missing={code:g}", reason), []).append(at)
    # A limit recurs, and no measurement is under the least of them.
    suspects["--negative-below", "A few negative values recur, like detection limits"] = [
        at
        for at, values in tally.distinct["negative"].items()
        if len(values) < min(MOST_LIMITS, counts["negative"][at])
        and -values[-1] <= tally.least_positive[at] < np.inf
    ]
    measured = (counts["whole"] < exact) & (tally.least >= 0) & (counts["below"] == 0)
    reason = "Zeros among positive measurements may be non-detects"
    suspects["--nondetect 0 --limit LIMIT", reason] = _where(measured & (counts["zero"] > 0))
    blanks = height - exact - counts["above"] - counts["range"]
    reason = "Many blanks, and no cell like <0.5: the blanks may be non-detects"
    suspects["--nondetect blank --limit LIMIT", reason] = _where(
        measured & (4 * blanks >= height) & (not sparse)
    )
    steps = [at for at, values in tally.distinct["step"].items() if len(values) >= 3]
    reason = "The values double from one to the next, like titres or MICs"
    suspects["--dilution titre, or --dilution mic", reason] = [
        at for at in steps if counts["step"][at] >= 0.8 * exact[at]
    ]
    if height > 4 and not sparse and counts["different"][0] == counts["whole"][0] == height:
        reason = "Whole numbers that never repeat may be identifiers"
        suspects["--index NAME, or --labels NAME", reason] = [0]
    hints = []
    for (option, reason), found in suspects.items():
        if columns := [names[at] for at in sorted(found)]:
            message = f"{reason}, in {name_some(columns, 5)}. If so, give {option}."
            hints.append({"flag": option, "columns": columns, "message": message})
    return hints


def _where(chosen: np.ndarray) -> list[int]:
    return np.flatnonzero(chosen).tolist()
