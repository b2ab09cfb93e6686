"""Which column of a grid plays which part."""

import re
from dataclasses import dataclass, field
from typing import Any

from givdist.errors import InputError
from givdist.parsing.grid import Grid
from givdist.parsing.options import TableOptions, as_list, flag, suggest


class Names:
    """A header's names, made distinct, and the lookup of what a user typed."""

    def __init__(self, grid: Grid) -> None:
        self.source = grid.name
        self.names: list[Any] = []
        self._positions: dict[Any, int] = {}
        self._loose: dict[str, list[int]] = {}
        repeats: dict[Any, int] = {}
        for position, written in enumerate(grid.header):
            name = written.strip() if grid.padded else written
            name = base = f"column {position + 1}" if name == "" else name
            while name in self._positions:
                repeats[base] = repeats.get(base, 1) + 1
                name = f"{base} ({repeats[base]})"
            self._positions[name] = position
            self._loose.setdefault(_loosely(name), []).append(position)
            self.names.append(name)

    def get(self, name: Any) -> int | None:
        if not isinstance(name, list | dict | set) and name in self._positions:
            return self._positions[name]
        close = self._loose.get(_loosely(name), [])
        return close[0] if len(close) == 1 else None

    def find(self, name: Any, option: str) -> int:
        position = self.get(name)
        if position is None:
            raise InputError(
                f"{self.source} has no column {name!r}, which {flag(option)} names."
                + suggest(name, self.names)
            )
        return position

    def select(self, given: Any, option: str) -> list[int]:
        """The columns of names and `FIRST:LAST` spans. A whole name wins over its punctuation."""
        positions: list[int] = []
        for item in as_list(given):
            whole = self.get(item) is not None or not isinstance(item, str) or self._span(item)
            for part in [item] if whole else item.split(","):
                if self.get(part) is not None or ":" not in str(part):
                    positions.append(self.find(part, option))
                    continue
                first, last = self._span(part) or (
                    self.find(end, option) if end.strip() else default
                    for end, default in zip(
                        part.split(":", 1), (0, len(self.names) - 1), strict=True
                    )
                )
                if first > last:
                    raise InputError(
                        f"{self.source}: {self.names[first]!r} comes after {self.names[last]!r}. "
                        f"Swap them in {flag(option)}."
                    )
                positions += range(first, last + 1)
        return list(dict.fromkeys(positions))

    def _span(self, text: str) -> tuple[int, int] | None:
        for colon in re.finditer(":", text):
            first, last = self.get(text[: colon.start()]), self.get(text[colon.end() :])
            if first is not None and last is not None:
                return first, last
        return None


@dataclass
class Layout:
    """Positions in the grid. The mappings go from a value column to its companion."""

    names: list[Any]
    # The index of a wide table, or the row and the column of a long one.
    keys: list[int]
    values: list[int] = field(default_factory=list)
    # Whether the user named the value columns; if not, their cells decide.
    chosen: bool = True
    labels: list[int] = field(default_factory=list)
    signs: dict[int, int] = field(default_factory=dict)
    uppers: dict[int, int] = field(default_factory=dict)
    limits: dict[int, int] = field(default_factory=dict)

    def others(self, values: list[int]) -> list[int]:
        """The columns that have no part in the matrix."""
        used = {*self.keys, *values, *self.signs.values(), *self.uppers.values()}
        return [position for position in range(len(self.names)) if position not in used]


def plan_layout(grid: Grid, options: TableOptions) -> Layout:
    names = Names(grid)
    layout = Layout(list(names.names), _keys(grid, names, options))
    layout.labels = names.select(options.labels, "labels")
    if options.lower is not None:
        for stem, position in _matches(names, options.lower, "lower").items():
            layout.uppers[position] = names.find(str(options.upper).replace("{}", stem), "upper")
            layout.names[position] = stem or layout.names[position]
    if options.is_long:
        option = "value" if options.lower is None else "lower"
        values = [names.find(getattr(options, option), option)]
        if len({*layout.keys, *values}) < 3:
            raise InputError("--row, --column and --value must name three different columns.")
    elif options.columns is not None:
        stems = {layout.names[position]: names.names[position] for position in layout.uppers}
        given = [stems.get(name, name) for name in as_list(options.columns)]
        values = names.select(given, "columns")
    else:
        values, layout.chosen = list(range(len(layout.names))), False
    layout.signs = _companions(names, layout, values, options.sign, "sign")
    layout.limits = _companions(names, layout, values, options.limit_column, "limit_column")
    taken = {*layout.keys, *layout.labels}
    for companions in (layout.signs, layout.uppers, layout.limits):
        taken.update(companions.values())
    layout.values = [position for position in values if position not in taken]
    if not layout.values:
        raise InputError(f"{grid.name} has no column left for data. Check --index and --columns.")
    return layout


def _keys(grid: Grid, names: Names, options: TableOptions) -> list[int]:
    if options.is_long:
        return [names.find(options.row, "row"), names.find(options.column, "column")]
    if options.index is not None:
        return [names.find(options.index, "index")]
    if grid.index_column is not None:
        return [grid.index_column]
    if grid.frame_index is not None:
        return []
    # R and pandas write row names under a blank corner. An empty margin is no such column.
    for position, written in enumerate(grid.header):
        below = (row[position] for row in grid.head[grid.header_row :] if position < len(row))
        if written.strip():
            return [position] if options.transpose else []
        if any(cell.strip() for cell in below):
            return [position]
    return []


def _matches(names: Names, template: Any, option: str) -> dict[str, int]:
    """The columns that fit a name such as `{}_min`, by the text that stands for the braces."""
    if "{}" not in str(template):
        return {"": names.find(template, option)}
    pattern = re.compile("(.+)".join(map(re.escape, template.split("{}", 1))), re.I | re.S)
    found = {
        match[1]: position
        for position, name in enumerate(names.names)
        if (match := pattern.fullmatch(str(name)))
    }
    if not found:
        raise InputError(f"{names.source} has no column like {template!r}. Check {flag(option)}.")
    return found


def _companions(
    names: Names, layout: Layout, values: list[int], template: Any, option: str
) -> dict[int, int]:
    if template is None:
        return {}
    found = _matches(names, template, option)
    if "" in found:
        return dict.fromkeys(values, found[""])
    stems = {_loosely(layout.names[position]): position for position in layout.uppers}
    stems |= {str(name): position for position, name in enumerate(layout.names)}
    return {
        stems[stem] if stem in stems else names.find(stem, option): position
        for stem, position in found.items()
    }


def _loosely(name: Any) -> str:
    return " ".join(str(name).split()).casefold()
