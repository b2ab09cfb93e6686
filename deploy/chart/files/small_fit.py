"""`helm test`: fit a small table on the workers, and check the cells that were left out."""

import os
import sys

import numpy as np
from distributed import Client

import givdist

random = np.random.default_rng(0)
truth = random.gamma(2, size=(200, 3)) @ random.gamma(2, size=(3, 30))
hidden = random.random(truth.shape) < 0.2
table = np.where(hidden, np.nan, truth + random.normal(0, 0.1, truth.shape))

with Client(os.environ["GIVDIST_SCHEDULER"], timeout="120s"):
    model = givdist.IntervalNMF(3, random_state=0).fit(table)

error = np.sqrt(np.mean((model.predict_cells(*np.nonzero(hidden)) - truth[hidden]) ** 2))
print(f"The hidden cells were estimated to within {error:.3f}. The noise is 0.1.")
sys.exit(0 if error < 0.1 else "That is too far out.")
