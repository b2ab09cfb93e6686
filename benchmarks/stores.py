"""Planted matrices of any size, made a chunk at a time, and tables as text."""

import dask.array as da
import numpy as np
import pandas as pd

import givdist
from benchmarks.workloads import censor, planted, planted_factors
from givdist.store.arrays import chunk_shape


class PlantedChunks:
    """The planted matrix, for sizes that never fit in memory."""

    def __init__(self, rows, columns, rank, seed):
        self.shape, self.rank, self.seed = (rows, columns), rank, seed
        self.chunk = chunk_shape(self.shape)
        self.limits = np.percentile(planted(2000, 2000, rank, seed).values, [10, 65])

    def factors(self, axis, number):
        count = min(self.chunk[axis], self.shape[axis] - number * self.chunk[axis])
        rng = np.random.default_rng([self.seed, axis, number])
        return planted_factors(rng, count, self.rank).astype(np.float32)

    def noiseless(self, i, j):
        return self.factors(0, i) @ self.factors(1, j).T

    def bounds(self, block_id):
        _, i, j = block_id
        rng, values = np.random.default_rng([self.seed, 2, i, j]), self.noiseless(i, j)
        values = np.maximum(values + 0.3 * rng.standard_normal(values.shape, np.float32), 0)
        gaps = rng.random(values.shape, np.float32) >= 0.7
        return np.where(gaps, np.float32("nan"), censor(rng, values, *self.limits))

    def data(self):
        chunks = da.core.normalize_chunks((2, *self.chunk), (2, *self.shape))
        meta = np.empty((0, 0, 0), np.float32)
        both = da.map_blocks(lambda block_id: self.bounds(block_id), chunks=chunks, meta=meta)
        return givdist.from_bounds(both[0], both[1])

    def error(self, model):
        """The RMSE against the noiseless values, over the first chunk."""
        truth = self.noiseless(0, 0)
        return float(np.sqrt(np.mean((model.predict_cells(*np.indices(truth.shape)) - truth) ** 2)))


def write_text_table(path, rows, columns, seed):
    """A CSV in which a tenth of the cells are intervals, nearly all of them spelt differently."""
    rng = np.random.default_rng(seed)
    right = planted_factors(rng, columns, 5)
    for first in range(0, rows, 20_000):
        count = min(20_000, rows - first)
        values = planted_factors(rng, count, 5) @ right.T + rng.gamma(2, 0.2, (count, columns))
        text = values.round(4).astype(str).astype(object)
        kind = rng.random(values.shape)
        text[kind < 0.06] = "<" + (values[kind < 0.06] + 1).round(3).astype(str).astype(object)
        wide = kind > 0.96
        text[wide] += "-" + (values[wide] + 1).round(3).astype(str).astype(object)
        table = pd.DataFrame(text).add_prefix("c")
        table.to_csv(path, mode="a" if first else "w", header=not first, index=False)
    return path
