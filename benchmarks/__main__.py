"""Print the tables of docs/performance.md."""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import Run, hardware, markdown

TABLES = ("accuracy", "imputer", "apportionment", "conclusions", "speed", "s3", "memory", "sweep")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; the default is all")
    parser.add_argument("--only", nargs="+", default=(), help="rows by name, as in each ROWS")
    parser.add_argument("--size", type=float, default=1.0, help="a factor on the sizes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--soil", type=Path, help="the USGS topsoil table, for the rows that use it"
    )
    parser.add_argument("--folder", type=Path, help="where to put the stores, which take 25 GiB")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to see that it all runs")
    given = parser.parse_args()
    if unknown := set(given.tables) - set(TABLES):
        parser.error(f"no table named {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        repeats = 1 if given.toy else given.repeats
        run = Run(Path(folder), given.size, given.seed, repeats, given.soil, given.toy)
        for name in given.tables or TABLES:
            rows = []
            for row in importlib.import_module(f"benchmarks.{name}").table(run, given.only):
                print(*row.values(), sep="; ", file=sys.stderr)
                rows.append(row)
            print(f"## {name.capitalize()}\n\n{markdown(rows)}\n")
    print(hardware())


if __name__ == "__main__":
    main()
