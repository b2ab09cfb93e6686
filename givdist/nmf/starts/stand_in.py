"""Factorising a stand-in for the matrix, which is given as the thin product `left @ right.T`."""

import numpy as np
from scipy import linalg

from givdist.kernels.factors import descend
from givdist.nmf.spec import Spec
from givdist.nmf.starts.random import RandomRows
from givdist.runtime.graph import add_up
from givdist.runtime.plan import cut

HALS_ROUNDS, HALS_TOL = 100, 0.005
# The alternation needs only about this many rows, and as many columns, for each component.
SKETCH_PER_COMPONENT, LEAST_SKETCH = 48, 512
# From the least-squares solution, this many rounds are enough to respect the bounds.
FINISHING_ROUNDS = 4
# A long side is worked through in strips, so that it is never held whole in float64.
STRIP = 2**15


def factorise(
    left: np.ndarray, right: np.ndarray, spec: Spec, seed: int = 0, kept: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative rows and columns, from random ones or else from the `kept` of those given."""
    most = max(LEAST_SKETCH, SKETCH_PER_COMPONENT * spec.rank)
    if spec.likelihood.is_rough:
        most = STRIP // 2  # the start then decides the optimum, and costs little beside the passes
    some_left, some_right, bound = _sketch(left, most), _sketch(right, most), spec.row_bounds[0]
    if kept is None:
        start = _first_guess(some_left, some_right, spec, seed)
    else:
        start = some_left[:, kept].T.copy(), some_right[:, kept].T.copy()
    rows, columns = (side.T for side in _alternate(*start, some_left, some_right, bound))
    if len(some_right) < len(right):
        columns = _fitted_to(rows, some_left, right, 0.0)
    if len(some_left) < len(left):
        rows = _fitted_to(columns, right, left, bound)
    sizes = [np.sqrt(gram_of(side).diagonal() / len(side)) + 1e-3 for side in (rows, columns)]
    balance = np.sqrt(sizes[1] / sizes[0])
    return rows * balance.astype(rows.dtype), columns / balance.astype(columns.dtype)


def gram_of(matrix: np.ndarray, other: np.ndarray | None = None) -> np.ndarray:
    """`matrix.T @ other`, in float64. `other` defaults to the matrix itself."""
    parts = ((part, matrix[part].astype(np.float64)) for part in cut(len(matrix), STRIP))
    return add_up([own.T @ (own if other is None else other[part]) for part, own in parts])


def whitening_of(matrix: np.ndarray) -> np.ndarray:
    """The symmetric matrix that makes the columns orthonormal. Empty directions stay empty."""
    values, vectors = np.linalg.eigh(gram_of(matrix))
    kept = values > max(values[-1] * 1e-11, 1e-20)
    return vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T


def _sketch(side: np.ndarray, most: int) -> np.ndarray:
    """About `most` of its rows, scaled to stand for all. One that is unlike the rest is kept."""
    if len(side) <= 2 * most:
        return side.astype(np.float64, copy=False)
    whitening = whitening_of(side).astype(side.dtype)
    parts = (side[part] @ whitening for part in cut(len(side), STRIP))
    leverage = np.concatenate([np.einsum("ij,ij->i", own, own) for own in parts], dtype=float)
    chances = np.minimum(most / 2 * (leverage / (leverage.sum() + 1e-30) + 1 / len(side)), 1)
    picked = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 0.5), prepend=0))
    return side[picked] / np.sqrt(chances[picked, None])


def _fitted_to(known: np.ndarray, near: np.ndarray, far: np.ndarray, bound: float) -> np.ndarray:
    """The factors above `bound` whose product with `known` is nearest to `near @ far.T`."""
    gram, cross = gram_of(known), gram_of(known, near)
    direct = np.linalg.pinv(gram, 1e-9, hermitian=True) @ cross
    out = np.empty((len(far), len(gram)), far.dtype)
    for part in cut(len(far), STRIP):
        own = np.maximum(direct @ far[part].T, bound)
        descend(own, cross @ far[part].T, gram, bound, FINISHING_ROUNDS)
        out[part] = own.T
    return out


def _first_guess(
    left: np.ndarray, right: np.ndarray, spec: Spec, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    columns = RandomRows(len(right), np.ones(spec.rank), 1.0, seed + 1)[:].T.copy()
    rows = np.zeros((spec.rank, len(left)))
    if spec.intercept:
        # Free rows leave the components free to mix, so start each from one column of its own.
        leading = right[:, : spec.rank]
        anchors = linalg.qr(leading.T, mode="r", pivoting=True)[1][: leading.shape[1]]
        own = np.maximum(leading @ np.linalg.pinv(leading[anchors], 1e-6), 0).T
        columns[: len(own)] = own + 1e-2 * columns[: len(own)]
    else:
        size = np.sqrt(np.vdot(left.T @ left, right.T @ right) / (len(left) * len(right))) or 1.0
        rows = RandomRows(len(left), np.ones(spec.rank), 1.0, seed)[:].T.copy() * size / spec.rank
    return rows, columns


def _alternate(
    rows: np.ndarray,
    columns: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    row_bound: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each side in turn is fitted to the other, taken a little past its last step."""
    whole, errors = np.vdot(left.T @ left, right.T @ right), [np.inf]
    columns_ahead, momentum = columns, 0.0
    for _ in range(HALS_ROUNDS):
        last_rows, last_columns, rows, columns = rows, columns, rows.copy(), columns.copy()
        pull, gram = (columns_ahead @ right) @ left.T, columns_ahead @ columns_ahead.T
        descend(rows, pull, gram, row_bound, 2)
        ahead = np.maximum(rows + momentum * (rows - last_rows), row_bound)
        pull, gram = (ahead @ left) @ right.T, ahead @ ahead.T
        descend(columns, pull, gram, 0.0, 2)
        errors.append(whole + np.vdot(gram, columns @ columns.T) - 2 * np.vdot(pull, columns))
        # The whole range, since momentum can bring the error back to where it was.
        if max(errors[-8:]) - min(errors[-8:]) <= HALS_TOL * errors[-1] + 1e-9 * whole:
            break
        momentum = min(momentum + 0.1, 0.9) if errors[-1] < errors[-2] else 0.0
        columns_ahead = np.maximum(columns + momentum * (columns - last_columns), 0)
    return ahead, columns
