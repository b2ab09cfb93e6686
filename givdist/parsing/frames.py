"""Any library's DataFrame, as a pandas one."""

import os
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def as_pandas(source: Any) -> Any:
    """A Polars, Arrow or other DataFrame as pandas holds it. Anything else comes back as it is."""
    if isinstance(source, str | os.PathLike | pd.DataFrame | np.ndarray | xr.Dataset):
        return source
    import narwhals

    frame = narwhals.from_native(source, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    return frame.to_pandas() if isinstance(frame, narwhals.DataFrame) else source
