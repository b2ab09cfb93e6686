"""A model whose draws are simple enough to check by hand."""

import dask.array as da
import numpy as np
from scipy import special

from givdist.estimator import Estimator
from givdist.inputs import as_matrix
from givdist.kernels.hashing import uniform


class LogNormal(Estimator):
    """Knows that each cell's logarithm is a standard normal."""

    def __init__(self, chunks=-1):
        self.chunks = chunks

    def fit(self, X, y=None):
        self._remember_columns(as_matrix(X))
        return self

    def _draw_tables(self, data, n, seed, executor):
        lo, hi = (da.asarray(data[name].data).rechunk(self.chunks) for name in ("lo", "hi"))
        return [da.map_blocks(_draw, lo, hi, seed + 7919 * d, dtype=lo.dtype) for d in range(n)]


def _draw(lo, hi, seed, block_info=None):
    rows, columns = (np.arange(*ends) for ends in block_info[0]["array-location"])
    with np.errstate(divide="ignore", invalid="ignore"):
        low = np.nan_to_num(special.ndtr(np.log(lo)), nan=0)
        high = np.nan_to_num(special.ndtr(np.log(hi)), nan=1)
    shares = low + (high - low) * uniform(seed, rows[:, None], columns)
    return np.where(lo == hi, lo, np.exp(special.ndtri(shares))).astype(lo.dtype)
