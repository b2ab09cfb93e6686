"""One unit for each column of the matrix, and the cells converted to it.

An analyte is a column of a wide table, a row of a transposed one, or the records of a long one
that share a name. Only in long form can it make several columns of the matrix.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from givdist.data.units import factor_between, read_unit
from givdist.parsing.cells import Cells
from givdist.parsing.grammar import Kind

_IN_HEADER = re.compile(r"[(\[]([^(\[]+)[)\]]\s*$")


class ColumnUnits:
    """Counts each analyte's units with `add`, and after `settle` converts its cells."""

    def __init__(self, declared: dict[int, str], header: list[Any], split: bool) -> None:
        self.unit = dict(declared)
        # The columns whose cells came in more than one size of unit.
        self.mixed: set[int] = set()
        # In long form, the analyte of each column, if the units were counted.
        self.analytes: list[int] | None = None
        self._header, self._split = header, split
        self._counts: dict[int, Counter[str]] = defaultdict(Counter)
        self._places: dict[tuple[int, str], int] = {}
        self._firsts: dict[int, int] = {}
        self._limit_units: dict[int, str] = {}

    def add(self, analytes: np.ndarray, cells: Cells) -> None:
        units = _units_that_matter(cells)
        pairs, which = _pairs(analytes, units)
        for (analyte, unit), count in zip(pairs, np.bincount(which.ravel()).tolist(), strict=True):
            counts = self._counts[analyte]
            if unit is not None:
                counts[unit] += count

    def settle(self) -> None:
        if self._split and self._counts:
            self.analytes = []
        for analyte, counts in sorted(self._counts.items()):
            groups = _convertible(counts)
            targets = [_commonest(group, counts) for group in groups]
            one_size = len(groups) <= 1 and not any(map(_several_sizes, groups))
            if self.analytes is None:
                stated = self.unit.get(analyte) or self._headed(analyte)
                if targets:
                    self.unit[analyte] = stated or targets[0]
                if not stated and not one_size:
                    self.mixed.add(analyte)
                continue
            if not groups or (counts[""] and not one_size):
                groups, targets = [*groups, [""]], [*targets, ""]
            self._firsts[analyte] = len(self.analytes)
            for group, target in zip(groups, targets, strict=True):
                column = len(self.analytes)
                self.analytes.append(analyte)
                self.unit[column] = target
                self._places |= {(analyte, unit): column for unit in group}
                if target and not one_size:
                    self.mixed.add(column)

    def place(self, analytes: np.ndarray, cells: Cells) -> np.ndarray:
        """Convert the cells, and return the column of each."""
        if not self._counts:
            return analytes
        units, columns = _units_that_matter(cells), analytes
        if self.analytes is not None:
            pairs, which = _pairs(analytes, units)
            columns = np.array([self._places.get(p, self._firsts[p[0]]) for p in pairs])[which]
        factors = self.factors(columns, cells.units())
        is_value = cells.kind == Kind.VALUE
        cells.lo, cells.hi = rescaled(cells.lo, factors), rescaled(cells.hi, factors)
        cells.put(is_value & np.isnan(factors), Kind.OTHER_UNIT)
        cells.put(is_value & (units == "") & np.isin(columns, list(self.mixed)), Kind.NO_UNIT)
        cells.check()
        return columns

    def factors(self, columns: np.ndarray, units: np.ndarray, limits: bool = False) -> np.ndarray:
        """From each unit to its column's. NaN where they do not convert."""
        pairs, which = _pairs(columns, units)
        return np.array(list(self._factors(pairs, limits)), float)[which]

    def _factors(self, pairs: list[tuple[int, str]], limits: bool) -> Iterator[float | None]:
        for column, unit in pairs:
            target = self.unit.get(column) or self._headed(column)
            if not unit:
                yield 1.0
            elif target:
                yield factor_between(unit, target, implied=True)
            elif limits:
                # Results with no unit are taken to be in that of their limits, if those have one.
                first = self._limit_units.setdefault(column, unit)
                yield 1.0 if factor_between(unit, first) == 1 else None
            else:
                yield None

    def _headed(self, column: int) -> str:
        """The unit in a header such as `Pb (µg/L)`."""
        found = _IN_HEADER.search(str(self._header[column])) if self._header else None
        return found[1].strip() if found and read_unit(found[1]).known else ""


def rescaled(numbers: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The products, to 15 digits, so that 0.0049 mg/L is the same float as 4.9 µg/L."""
    with np.errstate(all="ignore"):
        products = numbers * factors
        at = (factors != 1) & (np.abs(products) > 1e-8) & (np.abs(products) < 1e14)
        shifts = 10 ** (14 - np.floor(np.log10(np.abs(products[at]))))
        products[at] = np.round(products[at] * shifts) / shifts
    return products


def _units_that_matter(cells: Cells) -> np.ndarray:
    """None for a gap, and for a 0 or a non-detect with no unit, which are alike in any."""
    units = cells.units()
    free = (units == "") & ((cells.kind == Kind.NONDETECT) | ((cells.lo == 0) & (cells.hi == 0)))
    units = units.copy()
    units[free | np.isin(cells.kind, (Kind.BLANK, Kind.GAP, Kind.WORD))] = None
    return units


def _pairs(columns: np.ndarray, units: np.ndarray) -> tuple[list[tuple[int, Any]], np.ndarray]:
    """The different pairs of a column and a unit, and which of them each cell has."""
    codes, distinct = pd.factorize(units.ravel())
    texts = [None, *distinct]
    keys = columns.astype(np.int64) * len(texts) + codes.reshape(units.shape) + 1
    which, found = pd.factorize(keys.ravel())
    pairs = [(key // len(texts), texts[key % len(texts)]) for key in found.tolist()]
    return pairs, which.reshape(units.shape)


def _convertible(counts: Counter[str]) -> list[list[str]]:
    """The units in groups that convert, the commonest group first."""
    groups: list[list[str]] = []
    for unit in filter(None, counts):
        group = next((g for g in groups if factor_between(unit, g[0]) is not None), None)
        if group is None:
            groups.append([unit])
        else:
            group.append(unit)
    return sorted(groups, key=lambda group: -sum(counts[unit] for unit in group))


def _commonest(group: list[str], counts: Counter[str]) -> str:
    """The commonest spelling of the commonest size."""

    def votes(unit: str) -> tuple[int, int]:
        alike = (other for other in group if factor_between(other, unit) == 1)
        return sum(counts[other] for other in alike), counts[unit]

    return max(group, key=votes)


def _several_sizes(group: list[str]) -> bool:
    return any(factor_between(unit, group[0]) != 1 for unit in group)
