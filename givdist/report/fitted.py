"""What the plots, the page and the export ask of a model."""

from typing import Any

import numpy as np

from givdist.errors import InputError
from givdist.nmf.estimator import IntervalNMF


def checked(model: Any) -> IntervalNMF:
    if not isinstance(model, IntervalNMF):
        raise InputError(
            "Plots, reports and exports are of a factorisation: an IntervalNMF, which "
            f"`givdist fit` writes. This is a {type(model).__name__}, which has no components."
        )
    model._check_fitted()
    return model


def learned_columns(model: IntervalNMF) -> np.ndarray:
    """Whether each column had a cell to learn from. The others have only the prior's factors."""
    return model._model.scaling.observed
