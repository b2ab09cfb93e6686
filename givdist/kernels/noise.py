"""Loops over a tile's cells for noise that is not plain: heavy tails, and growth with the level."""

from typing import Any

import numpy as np

from givdist.kernels.cells import column_of
from givdist.kernels.elementary import choose, like, log
from givdist.kernels.jit import inlined, kernel, summing_kernel

# A squared residual is held under this, so that it is finite in either float type.
_HUGE = 1e30


@summing_kernel
def add_by_column(
    values: np.ndarray, squared: bool, starts: np.ndarray, columns: Any, out: np.ndarray
) -> None:
    for i in range(len(starts) - 1):
        start = starts[i]
        own = values[start : starts[i + 1]]
        for n in range(len(own)):
            out[column_of(columns, start, n)] += own[n] * own[n] if squared else own[n]


@summing_kernel
def count_beyond(residuals: np.ndarray, starts: np.ndarray, columns: Any, reach: np.ndarray) -> int:
    """How many residuals are larger than their column's `reach`."""
    count = np.int32(0)
    for i in range(len(starts) - 1):
        start = starts[i]
        own = residuals[start : starts[i + 1]]
        for n in range(len(own)):
            count = np.int32(count + (abs(own[n]) > reach[column_of(columns, start, n)]))
    return int(count)


@kernel
def by_cell(by_column: np.ndarray, starts: np.ndarray, columns: Any) -> np.ndarray:
    """Each cell's value of something that is given by column. Flat loops then vectorise."""
    out = np.empty(starts[-1], by_column.dtype)
    for i in range(len(starts) - 1):
        start = starts[i]
        own = out[start : starts[i + 1]]
        for n in range(len(own)):
            own[n] = by_column[column_of(columns, start, n)]
    return out


@kernel
def temper(
    residuals: np.ndarray,
    information: np.ndarray,
    slope: np.ndarray,
    curvature: np.ndarray,
    inverse_reach: np.ndarray,
) -> None:
    """Weigh a cell beyond its reach by the inverse square of how many times that it is.

    `inverse_reach` is replaced by minus the log of the weight.
    """
    for n in range(len(residuals)):
        one, times = like(residuals[n], 1), abs(residuals[n]) * inverse_reach[n]
        times = choose(times > one, choose(times < like(one, _HUGE**0.5), times, _HUGE**0.5), one)
        root = one / times
        weight = root * root
        # An interval's residual moves more slowly than its fitted value, by its information.
        slope[n] *= weight + (one - weight) * (one - information[n])
        curvature[n] *= weight
        residuals[n] *= root
        inverse_reach[n] = like(one, 2) * log(times)


@inlined
def _arcsinh(x: Any) -> Any:
    size = abs(x)
    size = choose(size < like(x, _HUGE**0.5), size, _HUGE**0.5)
    value = log(size + np.sqrt(like(x, 1) + size * size))
    return choose(x < 0, -value, value)


@kernel
def arcsinh(values: np.ndarray) -> np.ndarray:
    """Of a flat array. NumPy's takes ten times as long, on a processor without AVX-512."""
    out = np.empty_like(values)
    for n in range(len(values)):
        out[n] = choose(abs(values[n]) < np.inf, _arcsinh(values[n]), values[n])
    return out


@kernel
def bend(values: np.ndarray, inverse_knee: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """`gain * asinh(value / knee)`, for finite values."""
    out = np.empty_like(values)
    for n in range(len(values)):
        out[n] = gain[n] * _arcsinh(values[n] * inverse_knee[n])
    return out


@kernel
def through_bend(
    fitted: np.ndarray,
    residuals: np.ndarray,
    slope: np.ndarray,
    curvature: np.ndarray,
    inverse_knee: np.ndarray,
    gain: np.ndarray,
    pull: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The slope and curvature in the fitted value, from those in its `bend`.

    The curvature grows with the residual, so that a step cannot overshoot zero, or swing.
    """
    new_slope, new_curvature = np.empty_like(fitted), np.empty_like(fitted)
    for n in range(len(fitted)):
        one, level = like(fitted[n], 1), fitted[n] * inverse_knee[n]
        inverse = one / (gain[n] * np.sqrt(one + level * level))
        stretch = gain[n] * gain[n] * inverse_knee[n] * inverse
        # How fast the stretch falls: 0 well under the knee, and 1 / gain well above it.
        fall = level * inverse
        far = fall * residuals[n]
        new_slope[n] = stretch * (slope[n] + pull[n] * fall * curvature[n])
        new_curvature[n] = stretch * stretch * curvature[n] * np.sqrt(one + far * far)
    return new_slope, new_curvature
