"""What a user should know about how their data was taken, for any estimator's summary."""

from typing import Any

import xarray as xr

from givdist.data.matrix import shape_of
from givdist.data.scaling import Scaling
from givdist.data.sparse import is_sparse
from givdist.data.survey import Survey
from givdist.errors import name_some, option

MOSTLY_BEYOND = 0.9


class Text(str):
    """Text that a notebook or a prompt shows as its lines, and not in quotes."""

    def __repr__(self) -> str:
        return str(self)


def cell_counts(data: xr.Dataset, survey: Survey) -> str:
    height, width = shape_of(data)
    exact, observed = int(survey.exact.sum()), survey.cells
    size = f"{height:,} rows by {width:,} columns"
    if is_sparse(data) and data.attrs["absent"] == "missing":
        return f"{size}: {observed:,} records, {exact:,} exact and {observed - exact:,} intervals."
    gaps = height * width - observed
    return f"{size}: {exact:,} exact cells, {observed - exact:,} intervals and {gaps:,} gaps."


def table_notes(table: dict[str, Any], most: int = 8) -> list[str]:
    """What became of a table's records and columns, from a matrix's `attrs["table"]`."""
    notes = []
    if records := table.get("records"):
        reasons = [f"{count:,} {reason}" for reason, count in records["left_out"].items()]
        used = records["read"] - sum(records["left_out"].values())
        left_out = f" Left out: {'; '.join(reasons)}." if reasons else ""
        notes.append(f"Used {used:,} of the export's {records['read']:,} records.{left_out}")
    named = {"Carried as labels": "carried", "Left out, as they vary within a row": "unused"}
    return notes + [
        f"{what}: {name_some(table[key], most)}." for what, key in named.items() if table.get(key)
    ]


def piled_note(table: dict[str, Any]) -> list[str]:
    if not table.get("piled"):
        return []
    return [
        f"One low value recurs in {name_some(table['piled'], 5)}, as if half the limit had been "
        f"put in for non-detects. If so, {option('substituted', True)} reads them as under the "
        "limit."
    ]


def data_notes(data: xr.Dataset, survey: Survey, scaling: Scaling) -> list[str]:
    columns, seen, table = (
        data.get_index("column"),
        survey.observed > 0,
        data.attrs.get("table", {}),
    )
    thin = seen & (survey.one_sided >= MOSTLY_BEYOND * survey.observed)
    named = {
        "Left out, having no observed cell": columns[~seen],
        "Nine tenths or more beyond a limit, so their estimates rest on little": columns[thin],
    }
    notes = table_notes(table) + piled_note(table)
    notes += [f"{what}: {name_some(names)}." for what, names in named.items() if len(names)]
    censored = survey.below_a_limit > 0
    if (floored := censored & (scaling.floor == 0)).any():
        which = "" if floored.sum() == censored.sum() else f"In {name_some(columns[floored], 3)}, "
        notes.append(
            f"{which}<d is read as 0 to d, since nothing is negative. For data that is already in "
            f"logs, use {option('floor', None, flag='--no-floor')}."
        )
    if scaling.log:
        notes.append(
            "On the log scale, `value` is a typical value and runs low in sums and averages. "
            "Use `mean` for those."
        )
    return notes
