"""Which column of a raw table plays which part."""

import re
from dataclasses import dataclass, field
from typing import Any

from givdist.errors import InputError, option
from givdist.parsing.options import TableOptions, as_list, long_form, suggest
from givdist.parsing.raw import RawTable


class Names:
    """A header's names, made distinct, and the lookup of what a user typed."""

    def __init__(self, raw: RawTable) -> None:
        self.source = raw.name
        self.names: list[Any] = []
        self._written = raw.header
        self._positions: dict[Any, int] = {}
        self._loose: dict[str, list[int]] = {}
        repeats: dict[Any, int] = {}
        for position, written in enumerate(raw.header):
            name = written.strip() if raw.padded else written
            name = base = f"column {position + 1}" if name == "" else name
            while name in self._positions:
                repeats[base] = repeats.get(base, 1) + 1
                name = f"{base} ({repeats[base]})"
            self._positions[name] = position
            self._loose.setdefault(loosely(name), []).append(position)
            self.names.append(name)

    def get(self, name: Any) -> int | None:
        if not isinstance(name, list | dict | set) and name in self._positions:
            return self._positions[name]
        close = self._loose.get(loosely(name), [])
        return close[0] if len(close) == 1 else None

    def find(self, name: Any, keyword: str) -> int:
        position = self.get(name)
        if position is None:
            raise InputError(
                f"{self.source} has no column {name!r}, which {option(keyword)} names."
                + suggest(name, self.names)
            )
        return position

    def like(self, template: str) -> dict[str, int]:
        """The columns that fit a name such as `{}_min`, by the text that stands for the braces."""
        pattern = re.compile("(.+)".join(map(re.escape, template.split("{}", 1))), re.I | re.S)
        return {
            match[1]: position
            for position, name in enumerate(self.names)
            if (match := pattern.fullmatch(str(name)))
        }

    def repeats(self, name: Any) -> list[int]:
        """Every column that is headed `name`, as a `Q` after each analyte is."""
        return [at for at, written in enumerate(self._written) if loosely(written) == loosely(name)]

    def select(self, given: Any, keyword: str) -> list[int]:
        """The columns of names and `FIRST:LAST` spans. A whole name wins over its punctuation."""
        positions: list[int] = []
        for item in as_list(given):
            whole = self.get(item) is not None or not isinstance(item, str) or self._span(item)
            for part in [item] if whole else item.split(","):
                if self.get(part) is not None or ":" not in str(part):
                    positions.append(self.find(part, keyword))
                    continue
                first, last = self._span(part) or (
                    self.find(end, keyword) if end.strip() else default
                    for end, default in zip(
                        part.split(":", 1), (0, len(self.names) - 1), strict=True
                    )
                )
                if first > last:
                    raise InputError(
                        f"{self.source}: {self.names[first]!r} comes after {self.names[last]!r}. "
                        f"Swap them in {option(keyword)}."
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
class Roles:
    """Positions in the raw table. The mappings go from a value column to its companion."""

    names: list[Any]
    # The columns that together name a row of the raw table: the index, or a record's row.
    row_keys: list[int]
    column_keys: list[int]
    values: list[int] = field(default_factory=list)
    # Whether the user named the value columns; if not, their cells decide.
    chosen: bool = True
    labels: list[int] = field(default_factory=list)
    signs: list[dict[int, int]] = field(default_factory=list)
    uppers: dict[int, int] = field(default_factory=dict)
    limits: dict[int, int] = field(default_factory=dict)
    units: dict[int, int] = field(default_factory=dict)
    limit_units: dict[int, int] = field(default_factory=dict)
    sigmas: dict[int, int] = field(default_factory=dict)

    @property
    def keys(self) -> list[int]:
        return self.row_keys + self.column_keys

    def joined(self) -> list[dict[int, int]]:
        """The companions that become part of their cells. Limits are carried as well."""
        return [*self.signs, self.uppers, self.units, self.limit_units, self.sigmas]

    def others(self, values: list[int]) -> list[int]:
        """The columns that have no part in the matrix."""
        used = {*self.keys, *values, *(at for pairs in self.joined() for at in pairs.values())}
        return [position for position in range(len(self.names)) if position not in used]


def assign_roles(raw: RawTable, options: TableOptions) -> Roles:
    names = Names(raw)
    roles = Roles(
        list(names.names), _row_keys(raw, names, options), names.select(options.column, "column")
    )
    roles.labels = names.select(options.labels, "labels")
    if options.lower is not None:
        for stem, position in _matches(names, options.lower, "lower").items():
            roles.uppers[position] = names.find(str(options.upper).replace("{}", stem), "upper")
            roles.names[position] = stem or roles.names[position]
    if options.is_long:
        keyword = "value" if options.lower is None else "lower"
        values = [names.find(getattr(options, keyword), keyword)]
        if not (roles.row_keys and roles.column_keys) or (
            len({*roles.keys, *values}) <= len(roles.keys)
        ):
            raise InputError(f"{long_form()} must name three different columns.")
    elif options.columns is not None:
        stems = {roles.names[position]: names.names[position] for position in roles.uppers}
        given = [stems.get(name, name) for name in as_list(options.columns)]
        values = names.select(given, "columns")
    else:
        values, roles.chosen = list(range(len(roles.names))), False

    def companions(template: Any, keyword: str) -> dict[int, int]:
        return {} if template is None else _companions(names, roles, values, template, keyword)

    roles.signs = [companions(template, "sign") for template in as_list(options.sign)]
    roles.limits = companions(options.limit_column, "limit_column")
    roles.units = companions(options.unit, "unit")
    roles.limit_units = companions(options.limit_unit, "limit_unit")
    paired = options.uncertainty
    if isinstance(paired, str) and ("{}" in paired or names.get(paired) is not None):
        roles.sigmas = companions(paired, "uncertainty")
    taken = {*roles.keys, *roles.labels}
    for pairs in (*roles.joined(), roles.limits):
        taken.update(pairs.values())
    roles.values = [position for position in values if position not in taken]
    if not roles.values:
        raise InputError(
            f"{raw.name} has no column left for data. Check {option('index')} and "
            f"{option('columns')}."
        )
    return roles


def _row_keys(raw: RawTable, names: Names, options: TableOptions) -> list[int]:
    if options.is_long:
        return names.select(options.row, "row")
    if options.index is not None:
        return names.select(options.index, "index")
    if raw.index_columns or raw.frame_index is not None:
        return list(range(raw.index_columns))
    # R and pandas write row names under a blank corner. An empty margin is no such column.
    for position, written in enumerate(raw.header):
        below = (row[position] for row in raw.head[raw.header_row :] if position < len(row))
        if written.strip():
            return [position] if options.transpose else []
        if any(cell.strip() for cell in below):
            return [position]
    return []


def _matches(names: Names, template: Any, keyword: str) -> dict[str, int]:
    """`Names.like`, but it refuses to find nothing. A name with no braces has an empty key."""
    if "{}" not in str(template):
        return {"": names.find(template, keyword)}
    if not (found := names.like(template)):
        raise InputError(
            f"{names.source} has no column like {template!r}. Check {option(keyword)}."
        )
    return found


def _companions(
    names: Names, roles: Roles, values: list[int], template: Any, keyword: str
) -> dict[int, int]:
    if len(repeated := names.repeats(template)) > 1:
        return {position - 1: position for position in repeated}
    found = _matches(names, template, keyword)
    if "" in found:
        return dict.fromkeys(values, found[""])
    stems = {loosely(roles.names[position]): position for position in roles.uppers}
    stems |= {str(name): position for position, name in enumerate(roles.names)}
    return {
        stems[stem] if stem in stems else names.find(stem, keyword): position
        for stem, position in found.items()
    }


def loosely(name: Any) -> str:
    return " ".join(str(name).split()).casefold()
