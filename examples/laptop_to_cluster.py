"""Submit a fit, leave, and collect the result from a new client.

    python examples/laptop_to_cluster.py FOLDER [SCHEDULER]

FOLDER is a path or URL that the workers can see too, such as s3://bucket/trial. Without SCHEDULER,
a small cluster is started on this machine.
"""

import sys
from contextlib import ExitStack

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import givdist


def censored_matrix(rows=20_000, columns=100, limit=2.0):
    """Rank 4 plus noise, with everything under `limit` reported only as that. It is lazy."""
    rng = da.random.default_rng(0)
    left, right = rng.gamma(2, 0.5, (rows, 4), chunks=5000), rng.gamma(2, 0.5, (4, columns))
    values = abs(left @ right + rng.normal(0, 0.3, (rows, columns), chunks=5000))
    return givdist.from_bounds(da.where(values < limit, -np.inf, values), da.maximum(values, limit))


def main(folder, address=None):
    store, model, filled = (f"{folder}/{name}.zarr" for name in ("cells", "model", "filled"))
    with ExitStack() as stack:
        if address is None:
            cluster = LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
            )
            address = stack.enter_context(cluster).scheduler_address

        with Client(address):
            givdist.write_store(censored_matrix(), store)
            job_id = givdist.submit(givdist.IntervalNMF(), store, model).id
        print(f"Submitted job {job_id}. The laptop can be closed now.")

        with Client(address):
            print(givdist.get_job(job_id).wait().message)
            givdist.write_table(givdist.load_model(model).complete(store), filled)
        print(f"The workers wrote {filled}. It holds best estimates: statistics need draws.")


if __name__ == "__main__":
    main(*sys.argv[1:])
