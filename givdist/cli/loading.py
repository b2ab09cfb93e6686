"""Opening a command's model, and its table as the model's own was read."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from givdist.runtime.footprint import Footprint


class Loaded(NamedTuple):
    model: Any
    data: Any

    def output(self, *lines: str) -> str:
        """The command's output, after a line on any flags that the model supplied."""
        recalled = "" if self.data is None else self.data.encoding.get("recalled", "")
        return "\n".join(line for line in (recalled, *lines) if line)


# From a model and its data: a table of results, and what to print.
Analysis = Callable[[Any, Any], tuple[Any, list[str]]]


def load(model: str, source: str | None, table: dict[str, Any]) -> Loaded:
    from givdist.models import load_model

    fitted = load_model(model)
    return Loaded(fitted, None if source is None else fitted.read(source, **table))


def plan_analysis(
    analysis: Analysis,
    model: str,
    source: str,
    table: dict[str, Any],
    output: str | None,
    overwrite: bool,
) -> tuple[Callable[[], str], Footprint]:
    """The work of a command that prints its results, and may write them as a table too."""
    from givdist.runtime.footprint import Footprint
    from givdist.store.location import resolve
    from givdist.tables.writing import check_frame_output

    model, source, output = resolve(model), resolve(source), output and resolve(output)
    if output:
        check_frame_output(output)
    footprint = Footprint([model, source, table], [output], overwrite=overwrite)
    return partial(_analyse, analysis, model, source, table, output, overwrite), footprint


def _analyse(
    analysis: Analysis,
    model: str,
    source: str,
    table: dict[str, Any],
    output: str | None,
    overwrite: bool,
) -> str:
    from givdist.report.tables import write_frame
    from givdist.store.overlap import check_overlap

    loaded = load(model, source, table)
    # The model may have named a further file, such as the uncertainties.
    check_overlap([loaded.data], [output] if output else [])
    results, lines = analysis(*loaded)
    if output:
        write_frame(results, output, overwrite)
    return loaded.output(*lines, f"Wrote {output}" if output else "")
