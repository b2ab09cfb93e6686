"""What `complete` and `impute` share: writing a filled table, or several draws of it."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from givdist.errors import InputError

Draws = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Write N plausible tables, one under another, for statistics. 20 is usual.",
    ),
]


@dataclass(frozen=True)
class Filling:
    output: str
    level: float
    ranges: bool
    draws: int | None
    seed: int | None
    overwrite: bool

    def __post_init__(self) -> None:
        if self.draws and self.ranges:
            raise InputError("Draws have no ranges. Give --draws or --ranges, not both.")

    def check(self, data: Any) -> None:
        """Refuse, before any work, a table that the output cannot hold."""
        from givdist.tables.writing import check_table_output

        check_table_output(data, self.output, self.overwrite, self.ranges, self.draws or 1)

    def write(self, model: Any, data: Any) -> str:
        """Returns what to tell the user."""
        from givdist.data.matrix import naming_cells
        from givdist.tables.arrangement import STATISTICS_NEED_DRAWS
        from givdist.tables.writing import write_draws, write_table

        with naming_cells(data):
            if self.draws:
                draws = model.draw(data, self.draws, self.seed or 0, lazy=True)
                write_draws(draws, self.output, overwrite=self.overwrite)
                return f"Wrote {self.output}"
            completed = model.complete(data, self.level)
            write_table(completed, self.output, overwrite=self.overwrite, ranges=self.ranges)
        return f"{STATISTICS_NEED_DRAWS}: use `givdist describe` or --draws.\nWrote {self.output}"
