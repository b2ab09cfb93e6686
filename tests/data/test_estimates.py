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
    scaling = Scaling(
        log,
        np.full(6, floor),
        np.full(6, 0.5),
        np.full(6, 2.0),
        np.full(6, True),
        np.full(6, np.inf),
    )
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


@pytest.mark.parametrize("log", [False, True])
def test_the_range_of_a_repeated_cell_shows_whether_its_records_agree(log):
    lo, hi = np.array([[-np.inf, 10], [1280, np.inf], [4, 4], [6, 6], [0.3, 0.3], [0.3, 0.3]]).T
    block = Block((1, 3), (0, 0), lo, hi, np.full(6, True), np.array([0, 6]), np.arange(6) // 2)
    scaling = Scaling(
        log, np.full(3, -np.inf), np.zeros(3), np.ones(3), np.full(3, True), np.full(3, np.inf)
    )
    mean, std = (5.0, 1.0) if log else (600.0, 50.0)
    found = estimate_cells(block, np.full((1, 3), mean), np.full((1, 3), std), scaling, 0.9)
    far, near, same = ({name: cells[0, at] for name, cells in found.items()} for at in range(3))
    assert far["lower"] < 10 and far["upper"] > 1280 and far["std"] > 600
    assert (near["lower"], near["upper"], near["std"]) == pytest.approx((4, 6, 1))
    assert near["value"] == pytest.approx(24**0.5 if log else 5)
    assert same == dict.fromkeys(same, 0.3) | {"std": 0}
