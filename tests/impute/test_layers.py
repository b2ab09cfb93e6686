"""The deep network's kernels, against plain NumPy."""

import numpy as np
import pytest

from givdist.kernels.layers import Encoded, Layers, add_slopes, find_bins, predict

ROWS, WIDTH, UNITS = 9, 3, 128


@pytest.fixture
def network():
    rng = np.random.default_rng(0)
    shapes = [(20, UNITS), (3 * WIDTH, UNITS), (UNITS, UNITS), (2 * WIDTH, UNITS)]
    shapes += [UNITS, UNITS, 2 * WIDTH]
    return Layers(*(rng.normal(0, 0.1, shape).astype("f4") for shape in shapes)), Encoded(
        inputs=rng.normal(size=(ROWS, 3 * WIDTH)).astype("f4"),
        entries=rng.integers(20, size=(ROWS, 3 * WIDTH)),
        mean=rng.normal(size=(ROWS, WIDTH)),
        std=rng.uniform(0.5, 1, (ROWS, WIDTH)).astype("f4"),
    )


def normals(own, rows):
    own = Layers(*(each.astype(float) for each in own))
    first = rows.inputs @ own.first + own.embeddings[rows.entries].sum(1) + own.first_bias
    second = first.clip(0) @ own.second + own.second_bias
    shift, rescaling = np.hsplit(second.clip(0) @ own.last.T + own.last_bias, 2)
    return rows.mean + shift, rows.std * np.exp(rescaling)


def test_the_network_predicts_as_matrix_products_do(network):
    found = predict(*network, np.ones((ROWS, WIDTH), bool))
    np.testing.assert_allclose(found, normals(*network), atol=1e-5)


@pytest.mark.parametrize("name", Layers._fields)
def test_the_slopes_match_numerical_derivatives(network, name):
    (weights, rows), rng = network, np.random.default_rng(1)
    mean, std = normals(weights, rows)
    targets = mean + std * rng.choice([-1.5, 0.5, np.nan], mean.shape)
    slopes = Layers(*(0 * each for each in weights))
    add_slopes(weights, rows, targets.astype("f4"), slopes)

    def loss(step):
        """Means and spreads are each judged with the other held still."""
        moved = normals(weights._replace(**{name: getattr(weights, name) + step}), rows)
        of_means = (moved[0] - targets) ** 2 / 2 * np.sqrt(std + 0.05) / std
        return np.nansum(
            of_means + 0.1 * (np.log(moved[1]) + ((mean - targets) / moved[1]) ** 2 / 2)
        )

    step = rng.normal(0, 1e-7, getattr(weights, name).shape)
    expected = (loss(step) - loss(-step)) / 2
    assert np.vdot(getattr(slopes, name), step) == pytest.approx(expected, rel=1e-3)


def test_bins_are_those_of_a_sorted_search():
    rng = np.random.default_rng(0)
    edges, values = (
        np.sort(rng.integers(9, size=(2, 15))) * 1.0,
        rng.integers(-1, 10, (50, 2)) * 1.0,
    )
    expected = np.transpose([edges[j].searchsorted(values[:, j], "right") for j in range(2)])
    found = find_bins(edges, values, values != 3)
    np.testing.assert_array_equal(found, np.where(values != 3, expected, 16))
