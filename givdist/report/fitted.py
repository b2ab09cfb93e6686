"""What the plots, the page and the export ask of a model."""

from typing import Any

import numpy as np

from givdist.errors import InputError
from givdist.estimator import check_model
from givdist.matching import locate
from givdist.nmf.estimator import IntervalNMF
from givdist.parsing.options import suggest
from givdist.tables.arrangement import with_unit
from givdist.tables.text import short


def check_factorisation(model: Any) -> IntervalNMF:
    if not isinstance(model, IntervalNMF):
        raise InputError(
            "This is for a factorisation: an IntervalNMF, which `givdist fit` writes. "
            f"This is a {type(model).__name__}, which has no components."
        )
    check_model(model)
    return model


def learned_columns(model: Any) -> np.ndarray:
    """Whether each column had a cell to learn from. The others have only the prior's factors."""
    return ~model.columns_.isin(model.empty_columns_)


def find_column(model: Any, name: Any) -> int:
    (at,) = locate(model.columns_, [name])
    if at < 0:
        raise InputError(f"The model has no column {name!r}.{suggest(name, model.columns_)}")
    if not learned_columns(model)[at]:
        raise InputError(f"The column {name!r} had no observed cell in the fit.")
    return int(at)


def unit_of(model: Any, column: int) -> str:
    return "" if model.units_ is None else short(model.units_.iloc[column])


def column_title(model: Any, column: int, most: int = 40) -> str:
    """A column's name with its unit."""
    return with_unit(short(model.columns_[column], most), unit_of(model, column))
