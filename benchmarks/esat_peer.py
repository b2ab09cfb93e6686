"""Time the EPA's ESAT on one core. Run with a Python that has `esat`; it needs no givdist.

The arguments are a .npz of `values` and `sigma`, the rank, and the numbers of starts and refits.
It prints the seconds and the least Q, as JSON.
"""

import json
import logging
import sys
import time

import numpy as np
from esat.error.bootstrap import Bootstrap
from esat.model.sa import SA

logging.disable(logging.CRITICAL)
table, (rank, starts, refits) = np.load(sys.argv[1]), map(int, sys.argv[2:])
started, fits = time.perf_counter(), []
for seed in range(starts):
    fits.append(SA(table["values"], table["sigma"], rank, "ls-nmf", seed, parallel=False))
    fits[-1].initialize()
    fits[-1].train()
best = min(fits, key=lambda fit: fit.Qtrue)
Bootstrap(best, bootstrap_n=refits, parallel=False, seed=0).run()
print(json.dumps({"seconds": time.perf_counter() - started, "q": float(best.Qtrue)}))
