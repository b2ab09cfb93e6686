"""The variables that an interval matrix holds for each cell."""

from collections.abc import Container

DIMS = ("row", "column")
BOUNDS = ("lo", "hi", "mask")
# Every matrix has the bounds. `sigma` is one standard deviation of a cell's measurement, in its
# units, and NaN where that is unknown.
FIELDS = (*BOUNDS, "sigma")


def fields_of(data: Container[object]) -> tuple[str, ...]:
    """The names of the cell variables that this matrix has."""
    return FIELDS if "sigma" in data else BOUNDS
