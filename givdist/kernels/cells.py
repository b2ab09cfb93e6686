"""Loops over the cells of a block or tile.

Cells are flat, row by row. `columns` is None for dense cells; Numba then compiles the lookup
away, so one source serves both layouts.
"""

from typing import Any

import numpy as np

from givdist.kernels.elementary import choose, float_bits, like
from givdist.kernels.hashing import scramble
from givdist.kernels.jit import inlined, kernel, summing_kernel

# An interval's curvature is kept above this share of an exact cell's.
LEAST_CURVATURE = 1e-3


@inlined
def column_of(columns: Any, start: Any, offset: Any) -> Any:
    if columns is None:
        return np.uintp(offset)
    return np.uintp(columns[np.uintp(start + offset)])


@inlined
def _point(lo: Any, hi: Any) -> Any:
    """A number that stands for a cell: the middle, or the only finite bound."""
    middle = lo + like(lo, 0.5) * (hi - lo)
    return choose(lo > -np.inf, choose(hi < np.inf, middle, lo), choose(hi < np.inf, hi, 0.0))


@kernel
def count_kinds(
    lo: np.ndarray, hi: np.ndarray, mask: np.ndarray, starts: np.ndarray, columns: Any, width: int
) -> tuple[np.ndarray, ...]:
    """By column, the cells that say something, and those of each kind that `Survey` counts."""
    observed, exact = np.zeros(width, np.int32), np.zeros(width, np.int32)
    one_sided, negative = np.zeros(width, np.int32), np.zeros(width, np.int32)
    logless, below = np.zeros(width, np.int32), np.zeros(width, np.int32)
    for i in range(len(starts) - 1):
        start, stop = starts[i], starts[i + 1]
        los, his, seen = lo[start:stop], hi[start:stop], mask[start:stop]
        for n in range(len(seen)):
            j, low, high = column_of(columns, start, n), los[n], his[n]
            open_below = low == -np.inf
            observed[j] += seen[n] & ~(open_below & (high == np.inf))
            exact[j] += seen[n] & (low == high)
            one_sided[j] += seen[n] & (open_below ^ (high == np.inf))
            negative[j] += seen[n] & ((open_below & (high <= 0)) | (~open_below & (low < 0)))
            logless[j] += seen[n] & (high <= 0)
            below[j] += seen[n] & open_below & (high < np.inf)
    return observed, exact, one_sided, below, negative, logless


@kernel
def power_sums(
    lo: np.ndarray, hi: np.ndarray, mask: np.ndarray, starts: np.ndarray, columns: Any, width: int
) -> tuple[np.ndarray, ...]:
    """By column: a point, two powers of all about it, the squares under 0, and the exact values."""
    centre, first, second = np.zeros(width), np.zeros(width), np.zeros(width)
    below_zero, exact, unset = np.zeros(width), np.zeros(width), np.ones(width)
    for i in range(len(starts) - 1):
        start, stop = starts[i], starts[i + 1]
        los, his, seen = lo[start:stop], hi[start:stop], mask[start:stop]
        for n in range(len(seen)):
            j = column_of(columns, start, n)
            informs = seen[n] & ((los[n] > -np.inf) | (his[n] < np.inf))
            x = np.float64(choose(informs, _point(los[n], his[n]), 0.0))
            own = choose((unset[j] > 0) & informs, x, centre[j])
            unset[j] = choose(informs, 0.0, unset[j])
            distance = choose(informs, x - own, 0.0)
            centre[j] = own
            first[j] += distance
            second[j] += distance * distance
            below_zero[j] += choose(x < 0, x * x, 0.0)
            exact[j] += choose(los[n] == his[n], x, 0.0)
    return centre, first, second, below_zero, exact


@kernel
def grid_extent(
    lo: np.ndarray, hi: np.ndarray, mask: np.ndarray, starts: np.ndarray, columns: Any, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """By column: 0 if its numbers are whole, 1 if halves, and else 2. Then five more rows.

    Those are the least, the most, the count, the sum and the squares. An open interval reaches a
    quarter past its bound. It stops once every column is off the grid.
    """
    steps, extent, off_grid = np.zeros(width, np.uint8), np.zeros((5, width)), 0
    for j in range(width):
        extent[0, j], extent[1, j] = np.inf, -np.inf
    for i in range(len(starts) - 1):
        for n in range(starts[i + 1] - starts[i] if off_grid < width else 0):
            j, low, high = column_of(columns, starts[i], n), lo[starts[i] + n], hi[starts[i] + n]
            if steps[j] == 2 or not mask[starts[i] + n] or (low == -np.inf and high == np.inf):
                continue
            for end in (low, high):
                if end != np.floor(end):
                    steps[j] = max(steps[j], 1 if 2 * end == np.floor(2 * end) else 2)
            off_grid += steps[j] == 2
            x = np.float64(_point(low, high))
            extent[0, j] = min(extent[0, j], low if low > -np.inf else high - 0.25)
            extent[1, j] = max(extent[1, j], high if high < np.inf else low + 0.25)
            extent[2, j] += 1
            extent[3, j] += x
            extent[4, j] += x * x
    return steps, extent


@kernel
def row_signatures(
    lo: np.ndarray, hi: np.ndarray, mask: np.ndarray, starts: np.ndarray, columns: Any, origin: int
) -> np.ndarray:
    """A hash of each row's observed cells. It is a sum, so that strips of a row add up."""
    out = np.empty(len(starts) - 1, np.uint32)
    for i in range(len(out)):
        start, stop = starts[i], starts[i + 1]
        los, his, seen = lo[start:stop], hi[start:stop], mask[start:stop]
        total = np.uint64(0)
        for n in range(len(seen)):
            place = (column_of(columns, start, n) + np.uint64(origin + 1)) * np.uint64(
                0x9E3779B97F4A7C15
            )
            high = float_bits(his[n])
            bits = float_bits(los[n]) + ((high << np.uint64(29)) | (high >> np.uint64(35)))
            total += choose(seen[n], scramble(bits + place) >> np.uint64(32), 0)
        out[i] = total
    return out


@kernel
def rescale(
    lo: np.ndarray,
    hi: np.ndarray,
    mask: np.ndarray,
    starts: np.ndarray,
    columns: Any,
    floor: np.ndarray,
    offset: np.ndarray,
    inverse_scale: np.ndarray,
    points: np.ndarray,
    kinds: np.ndarray,
    new_lo: np.ndarray,
    new_hi: np.ndarray,
) -> None:
    """Put cells in working units. `kinds`: 0 a gap, 1 exact, 3 one-sided and 5 two-sided."""
    for i in range(len(starts) - 1):
        start, stop = starts[i], starts[i + 1]
        los, his, seen = lo[start:stop], hi[start:stop], mask[start:stop]
        new_los, new_his = new_lo[start:stop], new_hi[start:stop]
        own_points, own_kinds = points[start:stop], kinds[start:stop]
        for n in range(len(seen)):
            j, low, high = column_of(columns, start, n), los[n], his[n]
            informs = seen[n] & ((low > -np.inf) | (high < np.inf))
            low = choose((low < floor[j]) & (floor[j] < high), floor[j], low)
            low = (low - offset[j]) * inverse_scale[j]
            high = (high - offset[j]) * inverse_scale[j]
            bounded = (low > -np.inf) & (high < np.inf)
            new_los[n], new_his[n] = low, high
            own_points[n] = choose(informs, _point(low, high), 0.0)
            own_kinds[n] = choose(informs, choose(low == high, 1, choose(bounded, 5, 3)), 0)


@kernel
def list_intervals(kinds: np.ndarray, starts: np.ndarray, columns: Any) -> tuple[Any, Any, int]:
    """The interval cells and their columns, the one-sided first, and how many those are."""
    one_sided = two_sided = 0
    for n in range(len(kinds)):
        one_sided += kinds[n] == 3
        two_sided += kinds[n] == 5
    # Every cell is written, and only an interval moves the cursor on: no branch to mispredict.
    cells = np.empty(one_sided + two_sided + 1, np.uint32)
    homes = np.empty(one_sided + two_sided + 1, np.uint32)
    at = np.uintp(0)
    for kind, count in ((3, one_sided), (5, two_sided)):
        for i in range(len(starts) - 1 if count else 0):
            start = starts[i]
            own = kinds[start : starts[i + 1]]
            for n in range(len(own)):
                cells[at], homes[at] = start + n, column_of(columns, start, n)
                at += np.uintp(own[n] == kind)
    return cells[:-1], homes[:-1], one_sided


@kernel
def count_by_row(kinds: np.ndarray, starts: np.ndarray) -> np.ndarray:
    out = np.empty(len(starts) - 1, np.int32)
    for i in range(len(out)):
        own, count = kinds[starts[i] : starts[i + 1]], np.int32(0)
        for n in range(len(own)):
            count = np.int32(count + (own[n] > 0))
        out[i] = count
    return out


@kernel
def take(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    out = np.empty(len(positions), values.dtype)
    for n in range(len(positions)):
        out[n] = values[positions[n]]
    return out


@kernel
def to_residuals(fitted: np.ndarray, points: np.ndarray, kinds: np.ndarray, weights: Any) -> None:
    """Turn `fitted` into exact cells' residuals, and set `weights` to 1 there. Elsewhere, 0."""
    for n in range(len(fitted)):
        fitted[n] = choose(kinds[n] == 1, points[n] - fitted[n], 0.0)
        if weights is not None:
            weights[n] = kinds[n] == 1


@kernel
def put_residuals(
    cells: np.ndarray,
    root_precision: np.ndarray,
    moments: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Give interval cells their `ȳ - x̂` and their curvature, relative to an exact cell's.

    The log mass becomes its negative, less the half square that the residual will add.
    """
    shift, variance, log_mass = moments[0], moments[1], moments[2]
    for n in range(len(cells)):
        z = shift[n]
        log_mass[n] = -(log_mass[n] + like(z, 0.5) * z * z)
        shift[n] = z / root_precision[n]
        curvature, least = like(z, 1) - variance[n], like(z, LEAST_CURVATURE)
        variance[n] = choose(curvature > least, curvature, least)
    for n in range(len(cells)):
        residuals[cells[n]], weights[cells[n]] = shift[n], variance[n]


@summing_kernel
def to_targets(fitted: np.ndarray, points: np.ndarray, kinds: np.ndarray, out: np.ndarray) -> float:
    """Copy `points` to `out`, and zero `fitted` in the gaps. Returns exact cells' squared error."""
    total = 0.0
    for n in range(len(fitted)):
        error = choose(kinds[n] == 1, points[n] - fitted[n], 0.0)
        total += error * error
        out[n] = points[n]
        fitted[n] *= kinds[n] > 0  # `choose` would become a masked store, which is slow on AMD
    return total


@summing_kernel
def put_targets(
    cells: np.ndarray,
    mean: np.ndarray,
    lo: np.ndarray,
    std: Any,
    moments: np.ndarray,
    targets: np.ndarray,
) -> tuple[float, float]:
    """Give interval cells their `ȳ`. Returns their summed `τ E(y - x̂)²` and their log mass."""
    shift, variance, log_mass = moments[0], moments[1], moments[2]
    squares = mass = 0.0
    for n in range(len(cells)):
        squares += shift[n] * shift[n] + variance[n]
        mass += log_mass[n]
        estimate = mean[n] + std * shift[n]
        shift[n] = choose(estimate > lo[n], estimate, lo[n])
    for n in range(len(cells)):
        targets[cells[n]] = shift[n]
    return squares, mass


@kernel
def centre(
    points: np.ndarray,
    kinds: np.ndarray,
    starts: np.ndarray,
    columns: Any,
    means: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    held: bool,
) -> np.ndarray:
    """The points less their columns' means, and 0 in the gaps.

    A point beyond its fences is 0 too, unless it is to be `held` at them.
    """
    out = np.empty_like(points)
    for i in range(len(starts) - 1):
        start, stop = starts[i], starts[i + 1]
        own, own_kinds, centred = points[start:stop], kinds[start:stop], out[start:stop]
        for n in range(len(own)):
            j = column_of(columns, start, n)
            tame = choose(own[n] < lower[j], lower[j], choose(own[n] > upper[j], upper[j], own[n]))
            centred[n] = choose(
                (own_kinds[n] > 0) & (held | (tame == own[n])), tame - means[j], 0.0
            )
    return out


@kernel
def varied_points(
    lo: np.ndarray,
    hi: np.ndarray,
    mask: np.ndarray,
    starts: np.ndarray,
    columns: Any,
    rows: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """Give each column's row of `out` its points from those rows, but none twice running.

    Returns, by column, the share of those cells that were exact and the same as the last.
    """
    width, depth = out.shape
    counts, ties, looked, full = np.zeros(width, np.intp), np.zeros(width), np.ones(width), 0
    for i in rows:
        for n in range(starts[i + 1] - starts[i] if full < width else 0):
            j, low, high = column_of(columns, starts[i], n), lo[starts[i] + n], hi[starts[i] + n]
            if counts[j] == depth or not mask[starts[i] + n] or (low == -np.inf and high == np.inf):
                continue
            x = _point(low, high)
            looked[j] += 1
            if counts[j] == 0 or out[j, counts[j] - 1] != x:
                out[j, counts[j]] = x
                counts[j] += 1
                full += counts[j] == depth
            else:
                ties[j] += low == high
    return ties / looked
