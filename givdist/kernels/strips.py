"""A sparse vector times a float32 matrix, and the outer product that is its slope.

Most of a rectified layer is zero, which a matrix product cannot skip. Numba would keep the running
sums in memory, so these are written as vector instructions, on a strip of the matrix's columns.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from givdist.kernels.jit import inlined, intrinsic
from givdist.kernels.lanes import aligned

# Rows must be a multiple of this long. A strip fills half the vector registers of most processors.
STRIP = 64
_VECTOR = ir.VectorType(ir.FloatType(), STRIP)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """In float32, and placed so that no load straddles two lines of the cache."""
    out = aligned(-(-array.size // 2)).view(np.float32)[: array.size].reshape(array.shape)
    out[...] = array
    return out


class _Strips:
    """Emits the instructions on the arguments `(vector, matrix, rows, weights, count, start)`."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.builder, (self.count, self.start) = builder, args[4:]
        self.vector, self.matrix, self.rows, self.weights = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], args, strict=False)
        )

    def of_vector(self) -> Any:
        return self._address(self.vector, self.start)

    def of_matrix(self, k: Any) -> Any:
        """The strip of row `rows[k]`."""
        builder = self.builder
        row = builder.load(builder.gep(self.rows.data, [k]))
        first = builder.mul(row, builder.extract_value(self.matrix.shape, 1))
        return self._address(self.matrix, builder.add(first, self.start))

    def plus_weighted(self, total: Any, strip: Any, k: Any) -> Any:
        builder, lane = self.builder, ir.IntType(32)
        weight = builder.load(builder.gep(self.weights.data, [k]))
        one = builder.insert_element(_VECTOR(ir.Undefined), weight, lane(0))
        weights = builder.shuffle_vector(one, one, ir.VectorType(lane, STRIP)(None))
        product = builder.fmul(weights, strip, flags=["contract"])
        return builder.fadd(total, product, flags=["contract"])

    def _address(self, array: Any, at: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(array.data, [at]), _VECTOR.as_pointer())


def _signature(*given: Any) -> Any:
    """None, which Numba reports as an error, unless the arrays are contiguous and so typed."""
    kinds = (types.float32, types.float32, types.intp, types.float32)
    if all(a.dtype == kind and a.layout == "C" for a, kind in zip(given, kinds, strict=True)):
        return types.void(*given, types.intp, types.intp)
    return None


@intrinsic
def _gather(
    typing: Any, vector: Any, matrix: Any, rows: Any, weights: Any, count: Any, start: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        strips = _Strips(context, builder, signature, args)
        total = cgutils.alloca_once_value(builder, builder.load(strips.of_vector(), align=4))
        with cgutils.for_range(builder, strips.count) as loop:
            strip = builder.load(strips.of_matrix(loop.index), align=4)
            builder.store(strips.plus_weighted(builder.load(total), strip, loop.index), total)
        builder.store(builder.load(total), strips.of_vector(), align=4)

    return _signature(vector, matrix, rows, weights), emit


@intrinsic
def _scatter(
    typing: Any, vector: Any, matrix: Any, rows: Any, weights: Any, count: Any, start: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        strips = _Strips(context, builder, signature, args)
        strip = builder.load(strips.of_vector(), align=4)
        with cgutils.for_range(builder, strips.count) as loop:
            address = strips.of_matrix(loop.index)
            total = strips.plus_weighted(builder.load(address, align=4), strip, loop.index)
            builder.store(total, address, align=4)

    return _signature(vector, matrix, rows, weights), emit


@inlined
def gather(vector: np.ndarray, matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
    """`vector += weights @ matrix[rows]`"""
    for start in range(0, len(vector), STRIP):
        _gather(vector, matrix, rows, weights, len(rows), start)


@inlined
def scatter(vector: np.ndarray, matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
    """`matrix[rows] += np.outer(weights, vector)`"""
    for start in range(0, len(vector), STRIP):
        _scatter(vector, matrix, rows, weights, len(rows), start)
