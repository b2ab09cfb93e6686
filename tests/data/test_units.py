import numpy as np
import pytest

from givdist import InputError, from_bounds, from_triplets
from givdist.data.units import factor_between, in_units, read_unit, units_of


@pytest.mark.parametrize(
    ("source", "target", "factor"),
    [
        ("mg/L", "µg/L", 1000),
        ("MG/L", "(ug / l)", 1000),
        ("Mg/l", "μg L⁻¹", 1000),
        ("mg/dL", "g/L", 0.01),
        ("mcg/mL", "mg per litre", 1),
        ("ng/m³", "ug/m^3", 0.001),
        ("%", "ppm", 10_000),
        ("ug/g", "mg/kg", 1),
        ("mg/kg dry", "ug/kg dw", 1000),
        ("mg/l as N", "ug/L asN", 1000),
        ("umho/cm", "uS/cm @25C", 1),
        ("mS/m", "US/CM", 10),
        ("CFU/mL", "cfu/100 ml", 100),
        ("10^9/L", "10^9/l", 1),
        ("mM", "umol/L", 1000),
        ("Mg/ha", "kg/ha", 1000),
        ("years", "Months", 12),
        ("ms", "sec", 0.001),
        ("L/s", "L/min", 60),
        ("ft", "m", 0.3048),
        ("deg C", "°C", 1),
        ("widgets", "Widgets", 1),
        ("mg/L", "mg/kg", None),
        ("mg/L", "ppm", None),
        ("mg/L", "mmol/L", None),
        ("%", "mmol/mol", None),
        ("mg/l as N", "mg/l asNO3", None),
        ("mg/kg dry", "mg/kg wet", None),
        ("cfu/100mL", "MPN/100mL", None),
        ("°C", "°F", None),
        ("ppt", "ppm", None),
        ("mM", "mm", None),
        ("9**9**9**9", "g", None),
    ],
)
def test_factors(source, target, factor):
    assert factor_between(source, target) == factor


@pytest.mark.parametrize("text", ["rd", "Main St", "n/a", "w/o", "A", "Jan", "", "0g"])
def test_words_are_not_units(text):
    assert not read_unit(text).known


@pytest.mark.parametrize("lazy", [False, True])
def test_a_matrix_in_other_units(lazy):
    dense = from_bounds([[1.0, -np.inf]], [[1.0, 2.0]])
    for data in (dense, from_triplets([0, 0], [0, 1], [1.0, -np.inf], [1.0, 2.0])):
        data = data.assign_coords(unit=("column", ["g", "mg/L"]))
        converted = in_units(data.chunk() if lazy else data, {1: "µg/L"})
        assert converted["hi"].values.ravel().tolist() == [1, 2000]
        assert units_of(converted) == ["g", "µg/L"]
        with pytest.raises(InputError, match="does not convert to 'mg/kg'"):
            in_units(data, {1: "mg/kg"})
