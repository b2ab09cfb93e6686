import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from givdist.kernels.solves import (
    newton_steps,
    packed_size,
    packed_times,
    second_moments,
    triangle,
    unpacking,
)


@given(st.integers(0, 999), st.integers(1, 14), st.integers(1, 40), st.booleans())
def test_steps_match_bounded_least_squares(seed, size, count, pinned):
    rng = np.random.default_rng(seed)
    width = size + pinned
    other = rng.gamma(2, 1, (30, width))
    roots = rng.normal(size=(30, width, width)) * 0.1
    spreads = roots @ roots.transpose(0, 2, 1)
    weights, targets = rng.random((count, 30)), rng.normal(2, 3, (count, 30))
    start, mean = rng.random((count, width)) * (rng.random((count, width)) < 0.7), rng.random(size)
    precision = np.eye(size) + 0.5
    prior_weight, stiffness = rng.random(count), rng.random((count, size))
    covariance = np.zeros((count, packed_size(width)))

    packed = spreads[:, *triangle(width)].copy()

    moved, log_det = newton_steps(
        weights @ second_moments(other, packed),
        (weights * (targets - start @ other.T)) @ other - packed_times(weights @ packed, start),
        start,
        np.zeros((1, size)),
        mean,
        precision[triangle(size)],
        prior_weight[:, None].copy(),
        stiffness,
        1e-15,
        covariance,
    )

    for i in range(count):
        whole = np.einsum("j,jab->ab", weights[i], other[:, :, None] * other[:, None] + spreads)
        hessian = whole[:size, :size] + prior_weight[i] * precision + np.diag(stiffness[i])
        pull = ((weights[i] * targets[i]) @ other - whole[:, size:] @ start[i, size:])[:size]
        root = np.linalg.cholesky(hessian)
        right = np.linalg.solve(
            root, pull + prior_weight[i] * precision @ mean + stiffness[i] * start[i, :size]
        )
        best = lsq_linear(root.T, right, (0, np.inf), method="bvls", tol=1e-14).x
        np.testing.assert_allclose(moved[i], [*best, *start[i, size:]], atol=1e-9)
        np.testing.assert_allclose(
            covariance[i, unpacking(size)], np.linalg.inv(hessian), atol=1e-10
        )
        np.testing.assert_allclose(log_det[i], np.linalg.slogdet(hessian)[1])
