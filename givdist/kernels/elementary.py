"""Single instructions, and branch-free `exp`, `log` and polynomials that keep the float type.

The C library's versions are calls, which stop a loop from vectorising.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from givdist.kernels import coefficients
from givdist.kernels.jit import inlined, intrinsic

_MANTISSA_BITS = {32: 23, 64: 52}
_EXPONENT_BIAS = {32: 127, 64: 1023}
# log 2 in two parts. The first has few bits, so its multiples are exact.
_LOG2_HEAD, _LOG2_REST = 0.693359375, -2.1219444005469058e-4


@intrinsic
def like(typing: Any, model: Any, number: Any) -> Any:
    """`number` in the type of `model`. A bare constant would turn float32 work into float64."""
    return model(model, model), lambda context, builder, signature, args: args[1]


@intrinsic
def by_width(typing: Any, model: Any, for_32: Any, for_64: Any) -> Any:
    """One of two constants, by the width of `model`."""
    pick = 1 if model.bitwidth == 32 else 2
    return model(model, model, model), lambda context, builder, signature, args: args[pick]


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional with no branch."""
    signature = if_true(types.boolean, if_true, if_true)
    return signature, lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def float_bits(typing: Any, number: Any) -> Any:
    """The bits of a number as a float64."""
    signature = types.uint64(types.float64)
    return signature, lambda context, builder, _, args: builder.bitcast(args[0], ir.IntType(64))


@intrinsic
def prefetch(typing: Any, array: Any, byte: Any) -> Any:
    """Start to load that byte of an array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = context.make_array(array)(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into every level, as data.
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, types.intp), generate


def polynomial(table: dict[int, tuple[float, ...]]) -> Any:
    """An unrolled polynomial, with the coefficients for its argument's width."""

    @intrinsic
    def evaluate(typing: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            def times_plus(a: Any, b: Any, c: Any) -> Any:
                return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

            # Even and odd powers are separate chains, which halves the latency.
            terms = [args[0].type(term) for term in table[x.bitwidth]]
            square = builder.fmul(args[0], args[0])
            halves = []
            for chain in (terms[0::2], terms[1::2]):
                total = chain[-1]
                for term in reversed(chain[:-1]):
                    total = times_plus(total, square, term)
                halves.append(total)
            return times_plus(halves[1], args[0], halves[0])

        return x(x), generate

    return evaluate


@intrinsic
def _power_of_two(typing: Any, exponent: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = exponent.bitwidth
        integer = ir.IntType(width)
        whole = builder.sext(builder.fptosi(args[0], ir.IntType(32)), integer)
        biased = builder.add(whole, integer(_EXPONENT_BIAS[width]))
        return builder.bitcast(builder.shl(biased, integer(_MANTISSA_BITS[width])), args[0].type)

    return exponent(exponent), generate


@intrinsic
def _split(typing: Any, x: Any) -> Any:
    """`(m, e)` with `x = m 2**e` and `m` between the square roots of a half and of two."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = x.bitwidth
        integer, shift = ir.IntType(width), ir.IntType(width)(_MANTISSA_BITS[width])
        root_half = np.array(math.sqrt(0.5), f"float{width}").view(f"int{width}").item()
        bits = builder.bitcast(args[0], integer)
        exponent = builder.ashr(builder.sub(bits, integer(root_half)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), args[0].type)
        power = builder.sitofp(builder.trunc(exponent, ir.IntType(32)), args[0].type)
        return context.make_tuple(builder, signature.return_type, (mantissa, power))

    return types.UniTuple(x, 2)(x), generate


_exp_near_zero = polynomial(coefficients.EXP)
_log_ratio = polynomial(coefficients.LOG)


@inlined
def decay(x: Any) -> Any:
    """`exp(-x)` for `x >= 0`. It is 0 well before the result would be subnormal, and slow."""
    limit = by_width(x, 60.0, 600.0)
    bounded = choose(x < limit, x, limit)
    power = np.floor(like(x, 0.5) - bounded * like(x, 1 / math.log(2)))
    rest = -bounded - power * like(x, _LOG2_HEAD) - power * like(x, _LOG2_REST)
    return choose(x < limit, _exp_near_zero(rest) * _power_of_two(power), 0.0)


@inlined
def log(x: Any) -> Any:
    """The logarithm of a positive, finite number."""
    mantissa, power = _split(x)
    ratio = (mantissa - like(x, 1)) / (mantissa + like(x, 1))
    return ratio * _log_ratio(ratio * ratio) + power * like(x, math.log(2))
