"""Source apportionment: Q, planted shares and their ranges, and the time beside the EPA's ESAT."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import givdist
from benchmarks.chemistry import air_table
from benchmarks.timing import one_core, side_by_side, timed
from benchmarks.workloads import sources

AIR = ("stlouis", "baltimore")
PMF = {"likelihood": "normal", "prior": None}


def air(folder, name):
    values = air_table(folder, name)
    return givdist.from_bounds(values, values, sigma=air_table(folder, name, "unc"))


def recovery(seed, refits, rows=500):
    """The shares' mean error in points, how many their ranges hold, and the least `matched`."""
    data, _, truth = sources(seed, rows)
    model = givdist.IntervalNMF(6).fit(data)
    shares, ranges = model.shares().to_numpy(), givdist.bootstrap(model, data, refits)
    order = linear_sum_assignment(abs(truth[:, :, None] - shares[:, None]).mean(0))[1]
    lower, upper = (end.to_numpy()[:, order] for end in (ranges.lower, ranges.upper))
    return {
        "error": 100 * abs(shares[:, order] - truth).mean(),
        "held": ((lower - 0.005 <= truth) & (truth <= upper + 0.005)).mean(),
        "matched": ranges.matched.min(),
    }


def _planted(run):
    seeds = range(run.seed, run.seed + run.pick(6, 1))
    found = pd.DataFrame([recovery(seed, run.pick(100, 2), run.rows(500)) for seed in seeds])
    result = f"shares off by {found['error'].mean():.2f} points; 90% ranges hold "
    result += f"{found['held'].mean():.0%}; each source came back in {found['matched'].min():.0%}"
    yield {"work": f"sources, {len(seeds)} seeds", "result": result}


def _real(run):
    if run.soil is None:
        return
    for name in AIR:
        model = givdist.IntervalNMF(7, **PMF).fit(air(run.soil.parent, name))
        yield {"work": f"{name}, rank 7, as PMF", "result": f"Q {model.q_:,.0f}"}
    shares = givdist.IntervalNMF(7).fit(air(run.soil.parent, "stlouis")).shares()
    metals = ", ".join(
        f"{name} {shares.loc[name].max():.0%} from {shares.loc[name].idxmax()}"
        for name in ("Cu", "Zn", "Pb")
    )
    yield {"work": "stlouis, rank 7, by default", "result": metals}


def _against_esat(run):
    """ESAT is large, so it has an environment of its own. ESAT_PYTHON names its interpreter."""
    python = os.environ.get("ESAT_PYTHON")
    for name in AIR if python and run.soil else ():
        data, path = air(run.soil.parent, name), run.folder / f"{name}.npz"
        np.savez(path, values=data["lo"].values, sigma=data["sigma"].values)
        words = [python, Path(__file__).with_name("esat_peer.py"), path, "7", "20", "100"]
        one = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
        done = subprocess.run(words, env=os.environ | one, capture_output=True, check=True)
        peer, model = (
            json.loads(done.stdout.splitlines()[-1]),
            givdist.IntervalNMF(7, n_init=20, **PMF),
        )
        with one_core():
            work = timed(lambda data=data, model=model: givdist.bootstrap(model.fit(data), data))
            row = side_by_side(run, work, lambda peer=peer: peer["seconds"], faster=10)
        row["note"] = f"Q {model.q_:,.0f} against {peer['q']:,.0f}"
        yield {"work": f"{name}, 20 starts and 100 refits, against ESAT"} | row


ROWS = {"sources": _planted, "air": _real, "esat": _against_esat}


def table(run, only):
    for name, measure in ROWS.items():
        if not only or name in only:
            yield from measure(run)
