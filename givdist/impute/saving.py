"""Predictors as named arrays and a layout in JSON, so that no model needs a pickle."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from givdist.errors import StoreError
from givdist.impute.factors import Factors
from givdist.impute.mixtures import Mixtures
from givdist.impute.paper import RowNetworks
from givdist.impute.prediction import Calibrated, Marginal
from givdist.impute.shared import LowRank, Member, SharedNetworks
from givdist.impute.tsr import TrimmedScores

# The only classes that a saved model can name.
_PARTS = (
    Calibrated,
    Factors,
    LowRank,
    Marginal,
    Member,
    Mixtures,
    RowNetworks,
    SharedNetworks,
    TrimmedScores,
)


def pack(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """The layout of `value`. Its arrays are added to `arrays`, flat, as variables of a Dataset."""
    if isinstance(value, np.ndarray):
        arrays[name] = (f"{name}_entry", value.ravel())
        return {"array": name, "shape": list(value.shape)}
    if isinstance(value, tuple):
        return [pack(item, f"{name}_{n}", arrays) for n, item in enumerate(value)]
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
        packed = {each: pack(getattr(value, each), f"{name}_{each}", arrays) for each in names}
        return {"part": type(value).__name__, "fields": packed}
    return value


def unpack(layout: Any, stored: Mapping[str, Any]) -> Any:
    if isinstance(layout, list):
        return tuple(unpack(item, stored) for item in layout)
    if not isinstance(layout, dict):
        return layout
    if "array" in layout:
        return stored[layout["array"]][...].reshape(layout["shape"])
    for part in _PARTS:
        if part.__name__ == layout["part"]:
            return part(**{name: unpack(item, stored) for name, item in layout["fields"].items()})
    raise StoreError(
        f"The model has a part called {layout['part']!r}, which needs a newer givdist."
    )
