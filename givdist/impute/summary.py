"""What a fitted imputer says about its table."""

from dataclasses import replace

import numpy as np
import xarray as xr

from givdist.data.notes import cell_counts, data_notes
from givdist.errors import name_some
from givdist.impute.outliers import block_outliers, labelled
from givdist.impute.sample import TrainingSample
from givdist.impute.training import Trained

NAMED_OUTLIERS = 3


def summarise(data: xr.Dataset, sample: TrainingSample, trained: Trained, how: str) -> list[str]:
    model, columns = trained.model, data.get_index("column")
    on = f"a sample of {trained.rows:,} rows" if trained.rows < sample.height else "every row"
    lines = [cell_counts(data, sample.survey), f"{how}, trained on {on}."]
    names = [own.name for own in model.categories.each]
    if names:
        lines.append(f"Used as categories: {name_some(names)}.")
    logged = columns[trained.scores["log_share"].to_numpy()[: len(columns)] > 0.5]
    if model.scale == "auto" and len(logged):
        lines.append(f"Mostly on the log scale, so use `mean` for sums: {name_some(logged)}.")
    if model.branches[0].screen:
        lines += _outliers(data, sample, trained)
    table = data.attrs.get("table", {})
    table = table | {"carried": [name for name in table.get("carried", []) if name not in names]}
    own, log = model.branches[0].scales, model.scale == "log"
    scaling = replace(own.scaling(log), floor=np.where(own.logged & (not log), 0, own.floor))
    return lines + data_notes(data.assign_attrs(table=table), sample.survey, scaling)


def _outliers(data: xr.Dataset, sample: TrainingSample, trained: Trained) -> list[str]:
    """Their places alone, since a summary is saved with its model."""
    codes = trained.model.categories.codes(data)[sample.positions]
    found = block_outliers(trained.model, sample.block, codes)
    if found.empty:
        return []
    worst = labelled(found.assign(row=sample.positions[found["row"]]), data).head(NAMED_OUTLIERS)
    places = zip(worst["row"].tolist(), worst["column"].tolist(), strict=True)
    named = "; ".join(f"row {row!r}, column {column!r}" for row, column in places)
    count = f"{len(found):,} outlier{'s' * (len(found) > 1)}"
    where = "" if sample.is_whole else f" in a sample of {len(sample.positions):,} rows"
    return [f"{count}{where}, kept but not learned from. The worst: {named}."]
