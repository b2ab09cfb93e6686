"""Identifiers that mix numbers and words, against measurements with a slip."""

import re

import pytest

from givdist import InputError, read_table

PADDED = ["001", "002", "003", "004", "136"]


def read(tmp_path, cells):
    path = tmp_path / "table.csv"
    path.write_text("x,y\n" + "".join(f"{cell},1.5\n" for cell in cells))
    return read_table(path)


@pytest.mark.parametrize(
    "cells",
    [
        [*PADDED, "136A"],
        [*PADDED, "B12"],
        ["A", "01", "01.1", "01.11", "01.12", "B", "05", "C", "10.1", "D"],
    ],
)
def test_codes_among_numbers_with_leading_zeros_are_a_label(tmp_path, cells):
    data = read(tmp_path, cells)
    assert list(data["column"].values) == ["y"]
    assert list(data["x"].values) == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3", "4", "136A"],
        ["0.1", "0.2", "0.3", "0.4", "05", "136A"],
        [*PADDED, "<5", "136A"],
        [*PADDED, "27O"],
        [*PADDED, "calm"],
        [*PADDED, "X"],
    ],
)
def test_measurements_with_a_slip_are_refused(tmp_path, cells):
    with pytest.raises(InputError, match=re.escape(f"column 'x': '{cells[-1]}'")):
        read(tmp_path, cells)
