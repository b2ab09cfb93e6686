"""The tables that the tests of plots, pages and exports share, and ways to read a page."""

import html
import re

import numpy as np

from givdist import from_bounds, from_triplets

AWKWARD = ["$x$", r"$\nope$", "=1+1", "<script>", "</td>&amp;", "a\x1b[2J\n", "_under", "鉛"]
UNITS = np.array([1, 1, 1, 1e4, 1, 1, 1, 1e-3])


def lab_table(rows=200):
    """Two sources, behind columns a to d and e to h. Column a has a limit, and b has gaps."""
    rng = np.random.default_rng(0)
    values = rng.gamma(2, 1, (rows, 2)) @ np.kron(np.eye(2), np.ones(4))
    values = (abs(values + rng.normal(0, 0.1, values.shape)) + 1e-3) * UNITS
    lo, hi = values.copy(), values.copy()
    below = values[:, 0] < 1
    lo[below, 0], hi[below, 0] = -np.inf, 1
    lo[:20, 1] = hi[:20, 1] = np.nan
    names = [f"s{number}" for number in range(rows)]
    return from_bounds(lo, hi).assign_coords(row=names, column=list("abcdefgh"))


def as_records(data):
    row, column = np.nonzero(data["mask"].values)
    bounds = (data[name].values[row, column] for name in ("lo", "hi"))
    records = from_triplets(row, column, *bounds, shape=data["lo"].shape)
    return records.assign_coords(row=data["row"], column=data["column"])


def figures(page):
    found = re.findall(r"<dt>(.*?)</dt><dd>(?:over )?(\d+)", page)
    return {name: int(number) for name, number in found}


def plots(page):
    return set(re.findall(r'<figure id="([\w-]+)"', page))


def table(page, name):
    """The rows under a table's header."""
    rows = re.search(rf'<table id="{name}">(.*?)</table>', page, re.S)[1].split("<tr>")[2:]
    return [re.findall("<td>(.*?)</td>", html.unescape(row).replace("\xa0", " ")) for row in rows]
