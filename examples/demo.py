"""Fit a made-up lab table whose true values are known, and see how near the estimates come.

Run it as `python examples/demo.py OUTPUT_FOLDER`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import givdist

SOURCES = ("clay", "smelter", "limestone", "fertiliser")
# A typical concentration in mg/kg, the lab's detection limit, and how much each source adds.
ANALYTES = {
    "Al": (42000, 100, (0.7, 0, 0, 0)),
    "Fe": (24000, 100, (0.7, 0.1, 0, 0)),
    "Ca": (9000, 100, (0, 0, 1.1, 0.2)),
    "Mg": (5200, 100, (0.3, 0, 0.8, 0)),
    "K": (13000, 100, (0.4, 0, 0, 0.4)),
    "P": (600, 300, (0, 0, 0.1, 0.9)),
    "Sr": (120, 60, (0, 0, 0.9, 0.2)),
    "V": (60, 2, (0.8, 0, 0, 0.1)),
    "Cr": (36, 20, (0.8, 0.2, 0, 0.1)),
    "Ni": (17, 10, (0.8, 0.3, 0, 0)),
    "Zn": (65, 2, (0.2, 0.9, 0, 0.2)),
    "Cu": (18, 5, (0.3, 0.8, 0, 0.1)),
    "Pb": (22, 10, (0.1, 1.2, 0, 0)),
    "As": (6, 5, (0.3, 0.9, 0, 0)),
    "Sb": (0.6, 0.5, (0.1, 1.1, 0, 0)),
    "Cd": (0.25, 0.2, (0, 0.8, 0.1, 0.7)),
    "Hg": (0.04, 0.05, (0.1, 1.0, 0, 0)),
    "U": (2.2, 1, (0.3, 0, 0.1, 0.8)),
}
SAMPLES = 400


def make_table(rng):
    """The table as a lab would send it, the true values, and the cells that are under a limit."""
    typical, limits, weights = map(np.array, zip(*ANALYTES.values(), strict=True))
    strengths = rng.gamma(4, 0.5, (SAMPLES, len(SOURCES))) - 2
    truth = typical * np.exp(strengths @ weights.T + rng.normal(0, 0.15, (SAMPLES, len(ANALYTES))))
    below = truth < limits
    cells = np.where(below, np.char.mod("<%g", limits), np.vectorize(three_figures)(truth))
    # The cheaper package, which some samples had, leaves out the last four analytes.
    lost = rng.random(truth.shape) < 0.02
    lost[rng.random(SAMPLES) < 0.12, -4:] = True
    sites = pd.Index([f"S{number:03}" for number in range(1, SAMPLES + 1)], name="site")
    return pd.DataFrame(np.where(lost, "", cells), sites, list(ANALYTES)), truth, below & ~lost


def three_figures(value):
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    table, truth, below = make_table(np.random.default_rng(0))
    table.to_csv(folder / "lab.csv")
    print(f"A made-up soil survey:\n\n{table.iloc[:5, -8:].to_string()}\n", flush=True)

    data = givdist.read_table(folder / "lab.csv", index="site")
    model = givdist.IntervalNMF(scale="log", random_state=0).fit(data)
    print(model.summary())

    completed = model.complete(data)
    print(f"\nError on the {below.sum():,} values under a limit (root mean square, of logs):")
    for name, guess in (("half the limit", data["hi"] / 2), ("givdist", completed["value"])):
        error = np.sqrt(np.mean(np.log(guess.values[below] / truth[below]) ** 2))
        print(f"  {name:<16}{error:.3f}")
    held = (completed["lower"].values <= truth) & (truth <= completed["upper"].values)
    print(f"The 90% ranges hold {held[below].mean():.0%} of them.\n")

    givdist.write_table(completed, folder / "completed.xlsx", overwrite=True)
    print(f"The completed table: {folder / 'completed.xlsx'}")
    givdist.write_report(model, folder / "report.html", data, overwrite=True)
    print(f"The report:          {folder / 'report.html'}")
    print("The table holds best estimates. Statistics need draws: see docs/conclusions.md.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the tables and the report")
    main(parser.parse_args().folder)
