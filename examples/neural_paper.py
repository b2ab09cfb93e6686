"""The claims of Mercier and Uysal (2018), tried on synthetic tables. Saves a plot of each."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from givdist import NeuralImputer, PCAImputer, TSRImputer, VBPCAImputer

USUAL = {"rows": 100, "bend": 1.0, "missing": 0.1}
METHODS = {
    "paper": NeuralImputer("paper", hidden_units=3),
    "default": NeuralImputer(),
    "TSR": TSRImputer(),
    "TSRE": TSRImputer(early_stopping=True),
    "VBPCA": VBPCAImputer(),
    "PCA": PCAImputer(),
}
REGULARISED = {
    name: NeuralImputer("paper", regularization=name, hidden_units=5)
    for name in ("bayes", "early_stopping", "both")
}
SIZED = {f"{k} hidden": NeuralImputer("paper", hidden_units=k) for k in (1, 3, 6)}
# For each claim: the imputers, what is varied, and its values.
CLAIMS = {
    "regularisation": (REGULARISED, "missing", (0.05, 0.1, 0.2)),
    "hidden-size": (SIZED, "bend", (0.0, 0.5, 1.0, 2.0)),
    "missing-share": (METHODS, "missing", (0.05, 0.1, 0.2, 0.4)),
    "rows": (METHODS, "rows", (25, 50, 100, 200)),
}


def error(imputer, rows, bend, missing, seed):
    """On six noisy columns that follow two hidden ones: linearly if `bend` is 0."""
    rng = np.random.default_rng(seed)
    mixing, bending = rng.normal(size=(2, 2, 6))
    hidden = rng.uniform(-1.5, 1.5, (rows, 2))
    values = hidden @ mixing + bend * np.cos(hidden @ bending) + rng.normal(0, 0.1, (rows, 6))
    gaps = rng.random(values.shape) < missing
    filled = imputer.fit_transform(np.where(gaps, np.nan, values))
    return np.sqrt(np.mean(((filled - values) / values.std(0))[gaps] ** 2))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to save the plots")
    parser.add_argument("--seeds", type=int, default=3, help="tables for each point")
    parser.add_argument("--quick", action="store_true", help="one point of each, on a tiny table")
    options = parser.parse_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)
    usual = USUAL | {"rows": 20} if options.quick else USUAL
    seeds = range(1 if options.quick else options.seeds)
    for claim, (imputers, varied, points) in CLAIMS.items():
        errors = pd.DataFrame(
            {
                name: {
                    x: np.mean([error(imputer, **usual | {varied: x}, seed=s) for s in seeds])
                    for x in points[: 1 if options.quick else None]
                }
                for name, imputer in imputers.items()
            }
        ).rename_axis(varied)
        print(f"{claim}\n{errors.round(3)}\n", flush=True)
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        axes.plot(errors.index, errors.to_numpy(), marker="o", label=list(errors))
        axes.set(title=claim, xlabel=varied, ylabel="RMSE, in standard deviations")
        axes.legend()
        figure.savefig(options.folder / f"{claim}.png")


if __name__ == "__main__":
    main()
