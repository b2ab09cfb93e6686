"""Settings and labels as JSON, with their types. Decoding runs nothing that a file names."""

import datetime
import math
import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from givdist.errors import StoreError


def encode(value: Any) -> Any:
    """What JSON can hold comes back as it is. Any other type becomes `{its name: its parts}`."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, np.generic):
        value = value.item()
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": [str(value)]}
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    for name, (kind, parts, _) in _TYPES.items():
        if isinstance(value, kind):
            return {name: encode(list(parts(value)))}
    return str(value)


def decode(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return [decode(item) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    ((name, parts),) = encoded.items()
    if name not in _TYPES:
        raise StoreError(f"The model holds a {name!r}, which needs a newer givdist.")
    return _TYPES[name][2](*decode(parts))


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)


# For each name: the type, how to take it apart, and how to put it together. Subclasses come first.
_TYPES: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "float": (float, lambda value: [str(value)], float),
    "tuple": (tuple, list, lambda *items: items),
    "dict": (Mapping, lambda value: map(list, value.items()), lambda *pairs: dict(pairs)),
    "set": (set | frozenset, list, lambda *items: set(items)),
    "array": (np.ndarray, lambda value: [value.tolist()], np.array),
    "index": (
        pd.Index,
        lambda value: [value.tolist(), value.name],
        lambda labels, name: pd.Index(labels).rename(name) if name else pd.Index(labels),
    ),
    "series": (
        pd.Series,
        lambda value: [value.tolist(), value.index, value.name],
        lambda values, index, name: pd.Series(values, index, name=name),
    ),
    "frame": (
        pd.DataFrame,
        lambda value: [value.to_numpy(object).tolist(), value.index, value.columns],
        pd.DataFrame,
    ),
    "timestamp": (
        datetime.datetime,
        # A zone without a name is an offset, which the text holds.
        lambda value: [value.isoformat(), getattr(value.tzinfo, "key", None)],
        _timestamp,
    ),
    "date": (datetime.date, lambda value: [value.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda value: [value.isoformat()], datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda value: [pd.Timedelta(value).value], pd.Timedelta),
    "period": (pd.Period, lambda value: [str(value), value.freqstr], pd.Period),
    "interval": (pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "decimal": (Decimal, lambda value: [str(value)], Decimal),
}
