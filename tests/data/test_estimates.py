import numpy as np
import pytest
from scipy import integrate, stats

from givdist.data.block import Block
from givdist.data.estimates import estimate_cells
from givdist.data.scaling import Scaling

LO = np.array([[2.5, -np.inf, 4, 1, 1e6, np.nan]])
HI = np.array([[2.5, 0.5, np.inf, 3, np.inf, np.nan]])


def estimates(log, floor):
    block = Block.dense(LO, HI, ~np.isnan(LO))
    scaling = Scaling(log, np.full(6, floor), np.full(6, 0.5), np.full(6, 2.0), np.full(6, True))
    found = estimate_cells(block, np.full((1, 6), 0.25), np.full((1, 6), 0.4), scaling, 0.8)
    assert {name: values[0, 0] for name, values in found.items()} == dict.fromkeys(found, 2.5) | {
        "std": 0
    }
    return [{name: values[0, cell] for name, values in found.items()} for cell in range(6)]


def normal_on(lo, hi):
    return stats.truncnorm((lo - 1) / 0.8, (hi - 1) / 0.8, 1, 0.8)


@pytest.mark.parametrize("floor", [0, -np.inf])
def test_linear_estimates_are_scipys_truncated_normal(floor):
    found = estimates(False, floor)
    for cell, ends in {1: (floor, 0.5), 2: (4, np.inf), 3: (1, 3)}.items():
        truth = normal_on(*ends)
        expected = {
            "value": truth.mean(),
            "std": truth.std(),
            "lower": truth.ppf(0.1),
            "upper": truth.ppf(0.9),
        }
        assert found[cell] == pytest.approx(expected, rel=1e-9)
    reach = stats.norm.ppf(0.9) * 0.8
    assert found[5] == pytest.approx(
        {"value": 1, "std": 0.8, "lower": max(1 - reach, floor), "upper": 1 + reach}
    )
    assert found[4]["std"] == pytest.approx(0.64e-6, rel=1e-3)


def test_log_estimates_are_in_the_datas_units():
    found = estimates(True, -np.inf)
    for cell, ends in {
        1: (-20, np.log(0.5)),
        2: (np.log(4), 20),
        3: (0, np.log(3)),
        5: (-20, 20),
    }.items():
        truth = normal_on(*ends)
        first, second = (
            integrate.quad(lambda x, k=k, f=truth.pdf: np.exp(k * x) * f(x), *ends)[0]
            for k in (1, 2)
        )
        logs = {"value": truth.mean(), "lower": truth.ppf(0.1), "upper": truth.ppf(0.9)}
        expected = {name: np.exp(x) for name, x in logs.items()} | {
            "mean": first,
            "std": np.sqrt(second - first**2),
        }
        assert found[cell] == pytest.approx(expected, rel=1e-6)
