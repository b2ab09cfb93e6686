"""Predictors as named arrays and a layout in JSON, so that no model needs a pickle."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from givdist.errors import StoreError
from givdist.impute.branch import Branch
from givdist.impute.categories import Categories, Category
from givdist.impute.compressed import Compressed
from givdist.impute.deep import Blend, DeepNetwork, Encoder, Weights
from givdist.impute.ensemble import Ensemble, Member, Stages
from givdist.impute.factors import FactorModel
from givdist.impute.limits import UnderLimits
from givdist.impute.lowrank import LowRank
from givdist.impute.mixtures import Mixtures
from givdist.impute.naive_bayes import CategoryFeature, NaiveBayes, NumberFeature
from givdist.impute.paper import RowNetworks
from givdist.impute.posterior import FactorPosterior, NormalSamples
from givdist.impute.prediction import Calibrated, Marginal
from givdist.impute.scales import Scales
from givdist.impute.screen import Screen
from givdist.impute.tsr import TrimmedScores

# The only classes that a saved model can hold, by their stored names, which never change.
PARTS: dict[str, type] = {
    "Blend": Blend,
    "Branch": Branch,
    "Calibrated": Calibrated,
    "Categories": Categories,
    "Category": Category,
    "CategoryFeature": CategoryFeature,
    "Compressed": Compressed,
    "DeepNetwork": DeepNetwork,
    "Encoder": Encoder,
    "FactorPosterior": FactorPosterior,
    "Factors": FactorModel,
    "LowRank": LowRank,
    "Marginal": Marginal,
    "Member": Member,
    "Mixtures": Mixtures,
    "NormalSamples": NormalSamples,
    "NumberFeature": NumberFeature,
    "NaiveBayes": NaiveBayes,
    "RowNetworks": RowNetworks,
    "Scales": Scales,
    "Screen": Screen,
    "SharedNetworks": Ensemble,
    "Stages": Stages,
    "TrimmedScores": TrimmedScores,
    "UnderLimits": UnderLimits,
    "Weights": Weights,
}
_STORED_PARTS = {part: name for name, part in PARTS.items()}
# Fields are stored under their own names, but for these.
_STORED_FIELDS = {"loading_variance": "doubt"}
_FIELDS = {stored: name for name, stored in _STORED_FIELDS.items()}


def pack(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """The layout of `value`. Its arrays are added to `arrays`, flat, as variables of a Dataset."""
    if isinstance(value, np.ndarray):
        arrays[name] = (f"{name}_entry", value.ravel())
        return {"array": name, "shape": list(value.shape)}
    if isinstance(value, tuple):
        return [pack(item, f"{name}_{n}", arrays) for n, item in enumerate(value)]
    if is_dataclass(value):
        own = {_STORED_FIELDS.get(f.name, f.name): getattr(value, f.name) for f in fields(value)}
        packed = {each: pack(item, f"{name}_{each}", arrays) for each, item in own.items()}
        return {"part": _STORED_PARTS[type(value)], "fields": packed}
    return value


def unpack(layout: Any, stored: Mapping[str, Any]) -> Any:
    if isinstance(layout, list):
        return tuple(unpack(item, stored) for item in layout)
    if not isinstance(layout, dict):
        return layout
    if "array" in layout:
        return stored[layout["array"]][...].reshape(layout["shape"])
    if layout["part"] not in PARTS:
        raise StoreError(
            f"The model has a part called {layout['part']!r}, which needs a newer givdist."
        )
    own = {_FIELDS.get(name, name): unpack(item, stored) for name, item in layout["fields"].items()}
    return PARTS[layout["part"]](**own)
