"""A sparse matrix's zeros are surveyed without being visited. The dense matrix is the oracle."""

import dask
import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import givdist
from givdist.data.sparse import as_block, from_records
from givdist.runtime.executor import Executor
from givdist.runtime.surveying import Sampling, survey_matrix


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.floats(0.05, 1), st.booleans())
def test_unlisted_zeros_are_surveyed_as_listed_ones(seed, density, with_sigma):
    rng = np.random.default_rng(seed)
    listed = rng.random((80, 7)) < density * rng.integers(0, 3, 7)
    listed[0, 0] = True
    lo = np.where(listed, rng.poisson(3, listed.shape), 0.0)
    lo[listed & (rng.random(lo.shape) < 0.1)] = np.nan
    hi = lo + np.where(listed, rng.choice([0, 0, 2, np.inf], lo.shape), 0)
    sigma = np.where(listed, rng.uniform(1, 2, lo.shape), np.nan) if with_sigma else None
    labels = pd.RangeIndex(80), pd.RangeIndex(7)
    records = *np.nonzero(listed), lo[listed], hi[listed], *labels
    sparse = from_records(*records, sigma[listed] if with_sigma else None)
    with dask.config.set({"givdist.block-shape": (30, 4)}):
        ours, dense = (
            survey_matrix(data, Executor(), False, sampling=Sampling(cells=300, rows=80))
            for data in (
                sparse.assign_attrs(absent="zero"),
                givdist.from_bounds(lo, hi, None, sigma),
            )
        )
    assert ours.fingerprint == dense.fingerprint
    np.testing.assert_array_equal(ours.signatures, dense.signatures)
    for name in ("observed", "exact", "one_sided", "logless", "mean", "variance", "with_sigma"):
        np.testing.assert_allclose(getattr(ours.survey, name), getattr(dense.survey, name), 1e-12)
    for name, values in vars(dense.survey.levels).items():
        np.testing.assert_allclose(getattr(ours.survey.levels, name), values)
    for name in ("lo", "hi", "mask"):
        np.testing.assert_array_equal(*(getattr(as_block(s.sample), name) for s in (ours, dense)))
