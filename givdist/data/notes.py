"""What a user should know about how their data was taken, for any estimator's summary."""

import xarray as xr

from givdist.data.matrix import shape_of
from givdist.data.scaling import Scaling
from givdist.data.sparse import is_sparse
from givdist.data.survey import Survey
from givdist.errors import name_some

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


def data_notes(data: xr.Dataset, survey: Survey, scaling: Scaling) -> list[str]:
    columns, seen = data.get_index("column"), survey.observed > 0
    thin = seen & (survey.one_sided >= MOSTLY_BEYOND * survey.observed)
    named = {
        "Left out, having no observed cell": columns[~seen],
        "Left out, as labels and not data": data.attrs.get("table", {}).get("carried", []),
        "Left out, as they vary within a row": data.attrs.get("table", {}).get("unused", []),
        "Nine tenths or more beyond a limit, so their estimates rest on little": columns[thin],
    }
    notes = [f"{what}: {name_some(names)}." for what, names in named.items() if len(names)]
    if floored := int((seen & (scaling.floor == 0)).sum()):
        which = "any column" if floored == seen.sum() else f"{floored:,} of {seen.sum():,} columns"
        notes.append(
            f"Nothing is negative in {which}, so there <d is read as 0 to d and no estimate goes "
            "below 0. For data that is already in logs, use --no-floor (floor=None)."
        )
    if scaling.log:
        notes.append(
            "On the log scale, `value` is a typical value and runs low in sums and averages. "
            "Use `mean` for those."
        )
    return notes
