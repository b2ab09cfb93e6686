import numpy as np
import pytest

from benchmarks.workloads import planted, planted_factors
from givdist import IntervalNMF, from_bounds
from givdist.nmf.solvers import curvature


@pytest.mark.parametrize("scale", ["linear", "log"])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-3), (np.float64, 1e-8)])
def test_deriving_the_spread_gives_the_fit_that_summing_it_does(monkeypatch, scale, dtype, rtol):
    data = planted(300, 60, 8, dtype=dtype).data
    data = data.assign(lo=data["lo"] + 1, hi=data["hi"] + 1)
    model = IntervalNMF(8, scale=scale, likelihood="normal", n_init=1, max_iter=6, tol=0)
    derived = model.fit(data).row_factors_ @ model.components_, model.history_["objective"]
    monkeypatch.setattr(curvature, "DERIVED_FROM", np.inf)
    summed = model.fit(data).row_factors_ @ model.components_, model.history_["objective"]
    assert not np.array_equal(derived[0], summed[0])
    np.testing.assert_allclose(derived[0], summed[0], atol=rtol * summed[0].std())
    np.testing.assert_allclose(derived[1], summed[1], rtol=rtol)


def test_faint_noise_is_not_lost_to_rounding_in_float32():
    rng, noise = np.random.default_rng(0), 1e-3
    truth = planted_factors(rng, 400, 8) @ planted_factors(rng, 80, 8).T
    values, seen = rng.normal(truth, noise).astype(np.float32), rng.random(truth.shape) < 0.8
    model = IntervalNMF(8, likelihood="normal").fit(from_bounds(values, values, seen))
    errors = (model.row_factors_ @ model.components_ - truth)[~seen]
    assert errors.std() < noise / 2


@pytest.mark.parametrize("constant", [0.0, 3.3])
def test_a_constant_column_costs_no_further_passes(constant):
    values = planted(3000, 300, 6, exact=True).values.astype(np.float64)
    without = IntervalNMF(6).fit(values[:, 1:])
    values[:, 0] = constant
    model = IntervalNMF(6).fit(values)
    assert model.n_iter_ <= without.n_iter_ + 1
    np.testing.assert_allclose(model.precision_[1:], without.precision_, rtol=1e-3)
