"""The examples in README.md, docs/ and the docstrings all run.

A page's blocks run in order, in one namespace and in an empty folder:

- A ```python block runs, unless the line above it is `<!-- not run: why -->`. That is for a block
  that needs a cluster or outside files. Such a block must still compile.
- A ```sh block runs only if the line above it is `<!-- run -->`, and then only its `givdist` lines.
  There is no shell: quotes, comments and a closing backslash work, and pipes and variables do not.
"""

import doctest
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot
from typer.testing import CliRunner

import givdist
from givdist.cli.main import app
from tools.make_reference import PAGES

ROOT = Path(__file__).parent.parent
MARKDOWN = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:^<!-- *([^\n]*?) *-->\n+)?^```(\w*)\n(.*?)^```$", re.M | re.S)


def run_page(text, name):
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        marker, language, code = block[1] or "", block[2], block[3]
        if language == "python":
            # Padded, so that a traceback gives the page's own line numbers.
            compiled = compile("\n" * text.count("\n", 0, block.start(3)) + code, name, "exec")
            if not marker.startswith("not run"):
                exec(compiled, namespace)
        elif language == "sh" and marker == "run":
            for line in re.findall(r"^givdist .*", code.replace("\\\n", " "), re.M):
                arguments = shlex.split(line, comments=True)[1:]
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", MARKDOWN, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page):
    run_page(page.read_text("utf-8"), str(page))


def test_the_markers_choose_what_runs():
    failing = {"python": "```python\n1 / 0\n```\n", "sh": "```sh\ngivdist \\\n  nonsense\n```\n"}
    run_page(f"<!-- not run: needs a cluster -->\n{failing['python']}\n{failing['sh']}", "page")
    with pytest.raises(ZeroDivisionError):
        run_page(failing["python"], "page")
    with pytest.raises(AssertionError, match="nonsense"):
        run_page(f"<!-- run -->\n{failing['sh']}", "page")


def test_the_examples_in_docstrings_run():
    modules = pkgutil.walk_packages(givdist.__path__, "givdist.")
    names = [module.name for module in modules if module.name != "givdist.__main__"]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 0


@pytest.mark.parametrize("name", PAGES)
def test_the_reference_is_up_to_date(name):
    fresh = (ROOT / "docs" / name).read_text("utf-8") == PAGES[name]()
    assert fresh, f"docs/{name} is stale. Run: python tools/make_reference.py"
