"""What a fit found, in a few plain lines."""

import numpy as np
import xarray as xr

from givdist.data.notes import cell_counts, data_notes
from givdist.errors import name_some
from givdist.nmf.fitting import Fit


def summarise(data: xr.Dataset, fit: Fit) -> list[str]:
    form, scaling, count = fit.model.form, fit.model.scaling, len(fit.history)
    chosen = "" if fit.rank_scores is None else ", chosen by held-out cells"
    passes = f"{count:,} iteration{'s' * (count != 1)}"
    ending = f"converged after {passes}"
    if not fit.converged:
        ending = f"stopped at its limit of {passes} without converging"
    resumed = f" It resumed from a checkpoint at iteration {fit.resumed_at:,}." * bool(
        fit.resumed_at
    )
    scale = "log" if scaling.log else "linear"
    lines = [
        cell_counts(data, fit.survey),
        f"Rank {form.rank}{chosen}, on the {scale} scale: {ending}.{resumed}",
        *data_notes(data, fit.survey, scaling),
    ]
    if not scaling.log and scaling.offset.any():
        names = name_some(data.get_index("column")[np.flatnonzero(scaling.offset)])
        lines.append(
            f"Fitted from an offset (offset_), being constant or largely negative: {names}."
        )
    return lines
