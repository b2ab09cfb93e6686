"""Write docs/commands.md and docs/api.md from the code: `python tools/make_reference.py`."""

import inspect
import re
from enum import Enum
from pathlib import Path

import typer

import givdist
from givdist.cli import table_options
from givdist.cli.main import app

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = (
    "<!-- Generated from the code by tools/make_reference.py. Edit the code, then run that. -->"
)


def prose(text):
    """Markdown would take a <0.5 or a * outside backticks for markup."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [re.sub(r"([<*])", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def table(headers, rows):
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def fenced(language, text):
    return f"```{language}\n{text}\n```"


def spelling(parameter):
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name.upper()).strip("[]")
        return name if parameter.required else f"[{name}]"
    value = parameter.metavar or ("" if parameter.is_flag else "VALUE")
    if isinstance(parameter.default, Enum):
        value = "|".join(choice.value for choice in type(parameter.default))
    return f"{', '.join(sorted(parameter.opts, key=len))} {value}".strip()


def parameter_table(parameters):
    def meaning(parameter):
        default = getattr(parameter.default, "value", parameter.default)
        text = prose(parameter.help or "")
        if default is not None and default is not False:
            text += f" Default: `{default}`."
        return text + (f" Also read from `{parameter.envvar}`." if parameter.envvar else "")

    return table(["Argument", "Meaning"], [[f"`{spelling(p)}`", meaning(p)] for p in parameters])


def commands_page():
    group, table_flags = typer.main.get_command(app), []
    summaries = [
        [f"[`{name}`](#givdist-{name})", prose(" ".join(command.help.split("\n\n")[0].split()))]
        for name, command in group.commands.items()
    ]
    parts = [
        "# Commands",
        NOTICE,
        table(["Command", "What it does"], summaries),
        "Results go to standard output, and progress and errors to standard error. "
        "`givdist --install-completion` sets up completion for your shell.",
    ]
    for name, command in group.commands.items():
        shared = [p for p in command.params if p.rich_help_panel == table_options.PANEL]
        own = [p for p in command.params if p not in shared]
        needed = [p for p in own if p.param_type_name == "argument"]
        needed += [p for p in own if p.required and p not in needed]
        usage = " ".join(re.sub(r", --\S+", "", spelling(p)) for p in needed)
        about, *examples = re.split(r"\n\nExamples?:\n\n", command.help)
        parts += [f"## givdist {name}", f"`givdist {name} {usage} [OPTIONS]`", prose(about)]
        parts += [fenced("sh", text.replace("\n\n", "\n")) for text in examples]
        parts.append(parameter_table(needed + [p for p in own if p not in needed]))
        if shared:
            table_flags = shared
            parts.append("It also takes the [flags for reading a table](#reading-a-table).")
    parts += ["## Reading a table", "[Reading tables](tables.md) explains these."]
    return "\n\n".join([*parts, parameter_table(table_flags)]) + "\n"


def signature(name, function):
    plain = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in plain.parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def docstring(thing):
    """A docstring in NumPy's style, as Markdown."""
    opening, *sections = re.split(r"^(\w+)\n-+\n", inspect.getdoc(thing) or "", flags=re.M)
    parts = paragraphs(opening)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title not in ("Parameters", "Attributes"):
            parts += paragraphs(body)
            continue
        entries = re.findall(r"^(\S.*?)(?: : (.*))?\n((?: .*\n?)*)", body, re.M)
        rows = [[f"`{name}`", kind, prose(" ".join(text.split()))] for name, kind, text in entries]
        parts.append(table([title.removesuffix("s"), "Type", "Meaning"], rows))
    return parts


def paragraphs(text):
    return [
        fenced("pycon", paragraph) if paragraph.startswith(">>>") else prose(paragraph)
        for paragraph in text.strip().split("\n\n")
        if paragraph
    ]


def methods(kind):
    """The public methods that givdist defines, and not those of scikit-learn."""
    rows = []
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if not name.startswith("_") and method.__module__.startswith("givdist"):
            about = " ".join((inspect.getdoc(method) or "").split())
            rows.append([signature(name, method), prose(about)])
    return [table(["Method", "What it does"], rows)] if rows else []


def api_page():
    public = {name: getattr(givdist, name) for name in givdist.__all__}
    public |= {f"plots.{name}": getattr(givdist.plots, name) for name in givdist.plots.__all__}
    groups = {"Estimators": [], "Functions": [], "Plots": [], "Errors": []}
    errors = []
    for name, thing in sorted(public.items()):
        if inspect.isclass(thing) and issubclass(thing, Exception):
            bases = ", ".join(f"`{base.__name__}`" for base in thing.__bases__)
            errors.append([f"`{name}`", bases, " ".join(docstring(thing))])
        elif callable(thing):
            entry = [f"### {name}", signature(f"givdist.{name}", thing), *docstring(thing)]
            if inspect.isclass(thing):
                groups["Estimators"] += entry + methods(thing)
            else:
                groups["Plots" if name.startswith("plots.") else "Functions"] += entry
    groups["Plots"].insert(0, docstring(givdist.plots)[-1])
    groups["Errors"].append(table(["Error", "Is a", "Meaning"], errors))
    contents = " · ".join(f"[{title}](#{title.lower()})" for title in groups)
    body = [part for title, parts in groups.items() for part in (f"## {title}", *parts)]
    return "\n\n".join(["# Python reference", NOTICE, contents, *body]) + "\n"


PAGES = {"commands.md": commands_page, "api.md": api_page}

if __name__ == "__main__":
    for name, make in PAGES.items():
        (DOCS / name).write_text(make(), "utf-8")
        print(f"Wrote {DOCS / name}")
