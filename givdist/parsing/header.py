"""Finding the header under any title, and the units under it, from a sheet's first rows."""

import re

import numpy as np

from givdist.data.units import read_unit, tidy
from givdist.errors import InputError, name_some, option
from givdist.parsing.cells import Cells, read_cells, text_array
from givdist.parsing.grammar import Kind, Marks
from givdist.parsing.options import TableOptions
from givdist.parsing.raw import RawTable, left_out

HEAD_ROWS = 100
# A row of units may come after a second header, a method and a limit.
UNIT_ROWS = 4
UNIT_HEADER = re.compile(r"\W*(?:units?|uom|unités?|einheit(?:en)?|unidad(?:es)?)\W*", re.I)


def head_size(options: TableOptions) -> int:
    """How many rows to read before the header and the limits are looked for."""
    return HEAD_ROWS + options.last_named_row


def find_header(name: str, head: list[list[str]], options: TableOptions) -> tuple[int, list[str]]:
    """The header's row number, which is 0 if there is none, and its cells."""
    spans = left_out(options)
    filled = {
        number: count
        for number, row in enumerate(head, 1)
        if (count := sum(bool(cell.strip()) for cell in row))
        and not any(first <= number <= last for first, last in spans)
    }
    if not filled:
        raise InputError(f"{name} is empty: there is nothing in its first {HEAD_ROWS} rows.")
    given = options.row_number("header_row")
    if given == 0:
        width = max(len(head[number - 1]) for number in filled)
        return 0, [str(position + 1) for position in range(width)]
    if given is not None:
        if given not in filled:
            raise InputError(
                f"{name}: row {given} is empty or skipped. Check {option('header_row')}."
            )
        return given, head[given - 1]
    widest = max(filled.values())
    numbers = list(filled)
    # A title fills few cells. A header may leave one blank, over the row names.
    at = next(i for i, number in enumerate(numbers) if 2 * filled[number] >= widest)
    for later in range(at + 1, len(numbers)):
        row, best = head[numbers[later] - 1], head[numbers[at] - 1]
        if (_read(row).kind == Kind.VALUE).any():
            break
        gain = filled[numbers[later]] - filled[numbers[at]]
        if gain > 1 or (gain == 1 and _reach(row) > _reach(best)):
            at = later
    below = [head[number - 1][0] for number in numbers[at + 1 : at + 2]]
    _check_is_header(name, numbers[at], head[numbers[at] - 1], below)
    return numbers[at], head[numbers[at] - 1]


def find_units(raw: RawTable, options: TableOptions) -> None:
    """Give the raw table its row of units. One that is skipped still says what the units are."""
    number = options.row_number("unit_row")
    if number is None and not options.transpose:
        filled = [n for n, row in enumerate(raw.head, 1) if n > raw.header_row and any(row)]
        rows = (n for at, n in enumerate(filled[:UNIT_ROWS]) if _holds_units(raw, filled[at:]))
        number = next(rows, None)
    if not number:
        return
    if number > len(raw.head):
        raise InputError(f"{raw.name} has no row {number}. Check {option('unit_row')}.")
    units = enumerate(map(tidy, raw.head[number - 1]))
    raw.unit_row = number
    raw.units = {at: unit for at, unit in units if unit and not UNIT_HEADER.fullmatch(unit)}


def _holds_units(raw: RawTable, numbers: list[int]) -> bool:
    """Whether the first of these rows has no number, and mostly units above the numbers."""
    row = [tidy(cell) for cell in raw.head[numbers[0] - 1][:1000]]
    units = np.array([_is_unit(cell) for cell in row])
    titled = UNIT_HEADER.fullmatch(next(filter(None, row), "")) is not None
    if not (units.any() or titled) or (_readings(row) & ~units).any():
        return False
    numeric = np.zeros(len(row), bool)
    for number in numbers[1:]:
        below = _readings(raw.head[number - 1][: len(row)])
        numeric[: len(below)] |= below
    filled = numeric & [bool(cell) and not UNIT_HEADER.fullmatch(cell) for cell in row]
    return bool(filled.any() and (titled or 2 * (filled & units).sum() >= filled.sum()))


def _is_unit(text: str) -> bool:
    return read_unit(text).known and not re.match(r"(?!10\^|1/)[0-9]", text)


def _readings(row: list[str]) -> np.ndarray:
    return np.isin(_read(row).kind, (Kind.VALUE, Kind.NONDETECT))


def _read(row: list[str]) -> Cells:
    return read_cells(text_array(row[:1000]), Marks("."))


def _reach(row: list[str]) -> int:
    return max(position for position, cell in enumerate(row) if cell.strip())


def _check_is_header(name: str, number: int, row: list[str], below: list[str]) -> None:
    """Refuse to lose a row of data as a header. Years and wavelengths are names, in order."""
    cells = _read(row)
    cells.put(cells.units() != "", Kind.WORD)  # 10 cm and 95% are names
    values = cells[cells.kind == Kind.VALUE]
    if not len(values.lo) or (cells.kind[1:] == Kind.WORD).sum() >= len(values.lo):
        return
    steps = np.diff(values.hi[np.isfinite(values.hi)])
    # s1 over s2 is the first of the row names, not their header.
    stems = {cell.rstrip("0123456789") for cell in [row[0], *below]}
    has_corner = cells.kind[0] != Kind.VALUE and not (below and row[0] and len(stems) == 1)
    in_order = (steps > 0).all() or (steps < 0).all()
    if (has_corner and in_order) or np.array_equal(values.lo, np.arange(len(values.lo))):
        return
    if has_corner and ((values.lo == values.hi) & (values.lo == values.lo.round())).all():
        return  # numbered samples
    raise InputError(
        f"{name}, row {number}: the header would be {name_some(row, 4)}, which looks like data. "
        f"Give the header's row number with {option('header_row')}, or 0 if there is no header."
    )
