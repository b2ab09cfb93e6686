import os
import subprocess
import sys

import dask
import distributed  # noqa: F401  (loads its default configuration)

SCRIPT = """
import resource, sys, numpy as np
if sys.argv[1:]: import givdist.runtime
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(200): np.ones(3 * 2**17)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def test_a_worker_under_a_nanny_reuses_its_temporary_arrays():
    nanny = dask.config.get("distributed.nanny.pre-spawn-environ")
    env = os.environ | {name: str(value) for name, value in nanny.items()}
    plain, ours = (
        int(subprocess.check_output([sys.executable, "-c", SCRIPT, *more], env=env))
        for more in ([], ["ours"])
    )
    assert ours * 20 < plain
