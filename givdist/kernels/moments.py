"""The mean, variance and log mass of a normal on an interval (Eq. 9 and 10 of the paper).

As printed, those equations give 0/0 in the tails and cancel on narrow intervals. Here a tail
comes from the remainder of its continued fraction, a wide interval is a difference of two tails,
and a narrow one is a series. Nothing branches, so every loop vectorises in either float type.
Long formulas are split among several loops, because in one each step would wait for the last.
"""

import math
from typing import Any

import numpy as np

from givdist.kernels import coefficients
from givdist.kernels.elementary import by_width, choose, decay, like, log, polynomial
from givdist.kernels.jit import inlined, kernel

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# No mass lies this many standard deviations out, in either float type.
_FAR = 40.0
# This many two-sided cells go through their loops together, which keeps them in the nearest cache.
_STRETCH = 256
# A queue is worked to a multiple of this length, so that no loop ends in scalar steps.
_VECTOR = 16
_TAIL_SCALE = coefficients.TAIL_SCALE
_tail_remainder = polynomial(coefficients.TAIL)


@inlined
def _remainder(x: Any) -> Any:
    """For `x >= 0`: the mean of the tail beyond `x` is `x + 1 / (x + remainder)`."""
    t = like(x, _TAIL_SCALE) / (x + like(x, _TAIL_SCALE))
    return t * _tail_remainder(t + t - like(x, 1))


@inlined
def _far_tail(x: Any, remainder: Any) -> tuple[Any, Any]:
    """For `x >= 0`: how far the mean of the tail beyond `x` lies past it, and its variance."""
    excess = like(x, 1) / (x + remainder)
    return excess, excess * (remainder - excess)


@inlined
def _bell(x: Any) -> Any:
    return decay(like(x, 0.5) * x * x)


@inlined
def _tail(a: Any, remainder: Any, bell: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The standard normal above `a`: its mean, the mean less `a`, its variance, and its mass.

    The mass is `factor * exp(-exponent)`, so that it cannot underflow.
    """
    one, x = like(a, 1), abs(a)
    excess, variance = _far_tail(x, remainder)
    half_square = like(a, 0.5) * x * x
    mills = like(a, 1 / math.sqrt(2 * math.pi)) / (x + excess)
    # Below zero, the tail is everything but the mirror image of a far tail.
    mass = one - bell * mills
    mean = bell * like(a, 1 / math.sqrt(2 * math.pi)) / mass
    far = a >= 0
    return (
        choose(far, x + excess, mean),
        choose(far, excess, mean + x),
        choose(far, variance, one - mean * (mean + x)),
        choose(far, mills, mass),
        choose(far, half_square, 0.0),
    )


@inlined
def _two_terms(state: Any, n: int, slope: Any, bend: Any) -> Any:
    """Add the powers `n` and `n + 1` of exp(-slope u - bend u²/2) to its moments on (-1, 1)."""
    even, odd, zeroth, first, second = state
    # Scaled first, so that each term waits on the last for one multiply-add alone.
    even_scale, odd_scale = like(slope, -1 / n), like(slope, -1 / (n + 1))
    even = (bend * even_scale) * even + (slope * even_scale) * odd
    odd = (bend * odd_scale) * odd + (slope * odd_scale) * even
    zeroth += even * like(slope, 1 / (n + 1))
    first += odd * like(slope, 1 / (n + 3))
    return even, odd, zeroth, first, second + even * like(slope, 1 / (n + 3))


@inlined
def _narrow(centre: Any, half: Any) -> tuple[Any, Any, Any, Any]:
    slope, bend, one = centre * half, half * half, like(half, 1)
    state = (one, -slope, one, slope * like(half, -1 / 3), like(half, 1 / 3))
    for n in range(2, 12, 2):
        state = _two_terms(state, n, slope, bend)
    if by_width(half, 0, 1):
        for n in range(12, 24, 2):
            state = _two_terms(state, n, slope, bend)
    _, _, zeroth, first, second = state
    inverse = one / zeroth
    shift = first * inverse
    factor = half * zeroth * like(half, 2 / math.sqrt(2 * math.pi))
    variance = bend * (second * inverse - shift * shift)
    return centre + half * shift, variance, factor, like(half, 0.5) * centre * centre


@inlined
def _wide(a: Any, width: Any, at_a: Any, at_b: Any) -> tuple[Any, Any, Any, Any]:
    """The standard normal on `(a, a + width)`, whose centre is not negative.

    `at_a` is the remainder and the bell there. `at_b` is the remainder, and how far the bell has
    fallen from its highest in the interval.
    """
    one, b = like(a, 1), a + width
    mean_a, excess_a, variance_a, factor_a, exponent = _tail(a, at_a[0], at_a[1])
    excess_b, variance_b = _far_tail(b, at_b[0])
    beyond = at_b[1] * like(a, 1 / math.sqrt(2 * math.pi)) / ((b + excess_b) * factor_a)
    inverse = one / (one - beyond)
    gap = (width + excess_b - excess_a) * inverse
    variance = (variance_a - beyond * variance_b) * inverse - beyond * gap * gap
    return mean_a - beyond * gap, variance, factor_a * (one - beyond), exponent


@inlined
def _wide_queue(a: Any, width: Any, z: Any, variance: Any, factor: Any, exponent: Any) -> None:
    # The results' arrays first hold the remainders and the bells.
    for n in range(len(a)):
        z[n], variance[n] = _remainder(abs(a[n])), _remainder(a[n] + width[n])
    for n in range(len(a)):
        half, b = like(a[n], 0.5), a[n] + width[n]
        factor[n] = _bell(a[n])
        exponent[n] = decay(choose(a[n] >= 0, width[n] * (a[n] + half * width[n]), half * b * b))
    for n in range(len(a)):
        at_a, at_b = (z[n], factor[n]), (variance[n], exponent[n])
        z[n], variance[n], factor[n], exponent[n] = _wide(a[n], width[n], at_a, at_b)


@inlined
def _work_through(queues: np.ndarray, start: int, count: int, narrow: bool) -> None:
    """From the near bounds and widths in rows 0 and 1, fill rows 2 to 4 with the three moments."""
    own = slice(start, start + -(-count // _VECTOR) * _VECTOR)
    a, width, z, variance = queues[0, own], queues[1, own], queues[2, own], queues[3, own]
    factor, exponent = queues[4, own], queues[5, own]
    if narrow:
        for n in range(len(a)):
            half = like(a[n], 0.5) * width[n]
            z[n], variance[n], factor[n], exponent[n] = _narrow(a[n] + half, half)
    else:
        _wide_queue(a, width, z, variance, factor, exponent)
    for n in range(len(a)):
        factor[n] = log(factor[n]) - exponent[n]


@kernel
def one_sided_moments(
    mean: np.ndarray,
    root_precision: np.ndarray,
    lo: np.ndarray,
    hi: np.ndarray,
    shift: np.ndarray,
    variance: np.ndarray,
    log_mass: np.ndarray,
) -> None:
    """As `two_sided_moments`, at under half the cost, where exactly one bound is infinite."""
    for n in range(len(mean)):
        above = lo[n] > -np.inf
        a = choose(above, lo[n] - mean[n], mean[n] - hi[n]) * root_precision[n]
        shift[n], variance[n], log_mass[n] = a, _remainder(abs(a)), _bell(a)  # for the next loop
    for n in range(len(mean)):
        z, _, variance[n], factor, exponent = _tail(shift[n], variance[n], log_mass[n])
        shift[n] = choose(lo[n] > -np.inf, z, -z)
        log_mass[n] = log(factor) - exponent


@kernel
def two_sided_moments(
    mean: np.ndarray,
    root_precision: np.ndarray,
    lo: np.ndarray,
    hi: np.ndarray,
    shift: np.ndarray,
    variance: np.ndarray,
    log_mass: np.ndarray,
) -> None:
    """Fill in the moments of `(x - mean) * root_precision`, for normal `x` in `(lo, hi)`."""
    # Wide intervals are queued in the first half and narrow ones in the second: none pays for both.
    queues, places = np.ones((6, 2 * _STRETCH), mean.dtype), np.empty(_STRETCH, np.uint32)
    arrivals = np.empty((3, _STRETCH), mean.dtype)
    near, widths, signs = arrivals[0], arrivals[1], arrivals[2]
    for first in range(0, len(mean), _STRETCH):
        count = min(_STRETCH, len(mean) - first)
        for n in range(count):
            i = np.uintp(first + n)
            from_lo, from_hi, far = lo[i] - mean[i], mean[i] - hi[i], like(mean[i], _FAR)
            a = choose(from_lo >= from_hi, from_lo, from_hi) * root_precision[i]
            width = (hi[i] - lo[i]) * root_precision[i]
            near[n] = choose(a > -far, a, -far)
            widths[n] = choose(width < far + far, width, far + far)
            signs[n] = choose(from_lo >= from_hi, like(a, 1), -1.0)
        for n in range(count):
            half = like(near[n], 0.5) * widths[n]
            places[n] = (half <= like(half, 0.5)) & ((near[n] + half) * half <= like(half, 1))
        narrow = 0
        for n in range(count):
            is_narrow = places[n]
            places[n] = place = np.uintp(choose(is_narrow > 0, narrow + _STRETCH, n - narrow))
            queues[0, place], queues[1, place] = near[n], widths[n]
            narrow += is_narrow
        _work_through(queues, 0, count - narrow, False)
        _work_through(queues, _STRETCH, narrow, True)
        for n in range(count):
            i, place = np.uintp(first + n), places[n]
            shift[i] = signs[n] * queues[2, place]
            variance[i], log_mass[i] = queues[3, place], queues[4, place]


@inlined
def _halley_step(x: Any, log_tail: Any) -> Any:
    """Toward the `x >= 0` beyond which the standard normal has the mass `exp(log_tail)`."""
    excess = _far_tail(x, _remainder(x))[0]
    hazard = x + excess
    miss = (-log(hazard) - 0.5 * x * x - HALF_LOG_TWO_PI - log_tail) / hazard
    return abs(x + miss / (1 + 0.5 * miss * excess))


@inlined
def _mills(x: Any) -> Any:
    """For `x >= 0`: the mass beyond `x`, over `_bell(x)`."""
    remainder = _remainder(x)
    return (x + remainder) / (math.sqrt(2 * math.pi) * (x * (x + remainder) + 1))


@kernel
def quantiles(a: np.ndarray, b: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The point under which the standard normal on `(a, b)` has that share of its mass.

    The tail beyond it is a weighted mean of the tails beyond the two ends, so nothing cancels.
    """
    out, log_tails, signs = np.empty(len(a)), np.empty(len(a)), np.empty(len(a))
    for n in range(len(a)):
        # Mirrored, if need be, so that the interval lies mostly above zero.
        near = choose(a[n] < -b[n], -b[n], a[n])
        near = choose(near > -_FAR, near, -_FAR)
        mills = _mills(abs(near))
        out[n], log_tails[n] = near, choose(near >= 0, mills, 1 - _bell(near) * mills)
    for n in range(len(a)):
        # The tails are taken over the bell's highest in the interval, so that none underflows.
        far, top = choose(a[n] < -b[n], -a[n], b[n]), choose(out[n] > 0, out[n], 0.0)
        far = choose(far < top + _FAR, far, top + _FAR)
        signs[n] = _mills(far) * decay(0.5 * (far - top) * (far + top))
    for n in range(len(a)):
        flip, top = a[n] < -b[n], choose(out[n] > 0, out[n], 0.0)
        of_near, of_far = (
            choose(flip, shares[n], 1 - shares[n]),
            choose(flip, 1 - shares[n], shares[n]),
        )
        tail = of_near * log_tails[n] + of_far * signs[n]
        mirror = tail > 0.5
        log_tails[n] = log(choose(mirror, 1 - tail, tail) + 1e-300) - 0.5 * top * top
        signs[n] = choose(flip != mirror, -1.0, 1.0)
    for n in range(len(a)):
        # Hastings' approximation (Abramowitz and Stegun, 26.2.23), which one step makes exact.
        t = math.sqrt(-2 * log_tails[n])
        above = 2.515517 + t * (0.802853 + t * 0.010328)
        out[n] = abs(t - above / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))))
    for n in range(len(a)):
        out[n] = signs[n] * _halley_step(out[n], log_tails[n])
    return out


def truncated_moments(
    mean: Any, std: Any, lo: Any, hi: Any, dtype: Any = np.float64
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, variance and log mass of normals on `(lo, hi)`, where `lo < hi`.

    >>> truncated_moments(0.0, 1.0, 0.0, np.inf)[0].round(4)
    np.float64(0.7979)
    """
    given = np.broadcast_arrays(mean, std, lo, hi)
    mean, std, lo, hi = (np.array(array, dtype).ravel() for array in given)
    shift, variance, log_mass = np.empty((3, len(mean)), dtype)
    two_sided_moments(mean, 1 / std, lo, hi, shift, variance, log_mass)
    results = np.clip(mean + std * shift, lo, hi), variance * std * std, log_mass
    first, second, third = (result.reshape(given[0].shape)[()] for result in results)
    return first, second, third
