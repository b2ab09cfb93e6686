"""The report: one HTML file that needs no network."""

from importlib import resources
from typing import Any

import jinja2
import pandas as pd
import xarray as xr

from givdist.errors import InputError, option
from givdist.estimator import Estimator, check_model
from givdist.nmf.bootstrap import bootstrap as run_bootstrap
from givdist.nmf.estimator import IntervalNMF
from givdist.report.blocks import Section
from givdist.report.by_group import conclusions_section
from givdist.report.factorisation import factorisation_sections
from givdist.report.fitted import check_factorisation, find_column
from givdist.report.imputation import imputer_sections
from givdist.report.sources import Apportionment
from givdist.runtime.footprint import Footprint
from givdist.store.location import Location, name_of, resolve
from givdist.store.staging import staged_file
from givdist.tables.text import short
from givdist.version import __version__


def write_report(
    model: Estimator,
    path: Location,
    data: Any = None,
    overwrite: bool = False,
    *,
    total: Any = None,
    bootstrap: Any = None,
    by: Any = None,
    over: Any = None,
    random_state: Any = 0,
) -> None:
    """Write one HTML page on what a factorisation or an imputer found, and how far to trust it.

    A model holds none of the table's cells, so whatever shows or tests them needs `data`. `total`
    names the column to apportion among the sources, such as the mass. `bootstrap` is a number of
    refits, or the result of `givdist.bootstrap`. `by` and `over` add the summary that `describe`
    gives for them. The page stays small however large the matrix is.
    """
    check_model(model)
    check_report_name(path)
    needs_data = {"by": by, "over": over or None, "bootstrap": _refits(bootstrap)}
    for name, value in needs_data.items():
        if data is None and value is not None:
            raise InputError(f"{option(name)} needs the table. Give it with the model.")
    data = None if data is None else model.read(data)
    with Footprint([data], [path], overwrite=overwrite).claim():
        page = _render(model, data, total, bootstrap, by, over or None, random_state)
        with staged_file(path, overwrite) as draft, open(draft, "w", encoding="utf-8") as file:
            file.write(page)


def check_report_name(path: Location) -> None:
    if not resolve(path).lower().endswith((".html", ".htm")):
        raise InputError(f"A report is a web page, so end the name {path} with .html.")


def _render(
    model: Estimator,
    data: xr.Dataset | None,
    total: Any,
    bootstrap: Any,
    by: Any,
    over: Any,
    seed: Any,
) -> str:
    if total is not None or bootstrap is not None:
        check_factorisation(model)
    if total is not None:
        total = find_column(model, total)
        model.shares()  # refuses the log scale, on which components do not add up
    conclusions = Section("")
    if data is not None and (by is not None or over is not None):
        conclusions = conclusions_section(model, data, by, over, seed)
    source = "" if data is None else data.encoding.get("source", "")
    source = source and short(name_of(source), 80)
    if isinstance(model, IntervalNMF):
        sources = Apportionment(model, total, _bootstrapped(model, data, bootstrap, seed))
        sections = factorisation_sections(sources, data, conclusions)
        title = "Factorisation" + (f" of {source}" if source else "")
        if sources.noun == "source":
            title = "Sources" + (f" of {sources.total_name}" if total is not None else "")
            title += f" in {source}" if source else ""
    else:
        sections = imputer_sections(model, data, conclusions)
        title = "Imputation" + (f" of {source}" if source else "")
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(
        title=title, sections=sections, version=__version__, kind_of=lambda b: type(b).__name__
    )


def _refits(bootstrap: Any) -> Any:
    """The number of refits asked for. None if there are none, or they have been run."""
    return None if hasattr(bootstrap, "matched") else bootstrap


def _bootstrapped(model: IntervalNMF, data: xr.Dataset | None, given: Any, seed: Any) -> Any:
    if _refits(given) is not None:
        return run_bootstrap(model, data, given, random_state=seed)
    if given is not None and not all(
        map(pd.Index.equals, given.lower.axes, model.shares().axes, strict=True)
    ):
        raise InputError("The bootstrap is of another model.")
    return given
