"""Finding the header under any title, from a sheet's first rows."""

import numpy as np

from givdist.errors import InputError, name_some
from givdist.parsing.cells import Cells, read_cells, text_array
from givdist.parsing.grammar import Kind, Marks
from givdist.parsing.grid import left_out
from givdist.parsing.options import TableOptions, flag

HEAD_ROWS = 100


def head_size(options: TableOptions) -> int:
    """How many rows to read before the header and the limits are looked for."""
    named = (options.row_number(name) or 0 for name in ("header_row", "limit_row"))
    return HEAD_ROWS + max(named)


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
            raise InputError(f"{name}: row {given} is empty or skipped. Check --header-row.")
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


def _read(row: list[str]) -> Cells:
    return read_cells(text_array(row[:1000]), Marks("."))


def _reach(row: list[str]) -> int:
    return max(position for position, cell in enumerate(row) if cell.strip())


def _check_is_header(name: str, number: int, row: list[str], below: list[str]) -> None:
    """Refuse to lose a row of data as a header. Years and wavelengths are names, in order."""
    cells = _read(row)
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
        f"Give the header's row number with {flag('header_row')}, or 0 if there is no header."
    )
