"""Timing two things side by side, and saying on what."""

import os
import platform
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import dask
import numpy as np
import psutil
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info, threadpool_limits

import givdist

GIVDIST = (sys.executable, "-m", "givdist")


@dataclass(frozen=True)
class Run:
    """How to run the benchmarks. `size` multiplies the number of rows."""

    folder: Path
    size: float = 1.0
    seed: int = 0
    repeats: int = 3
    soil: Path | None = None
    toy: bool = False

    def rows(self, usual):
        return 150 if self.toy else round(usual * self.size)

    def pick(self, usual, toy):
        return toy if self.toy else usual


def paper_solver(rank, iterations):
    return givdist.IntervalNMF(rank, solver="mu", max_iter=iterations, tol=0)


def seconds_per_iteration(model):
    """Without the first, which also prepares the blocks."""
    return float(np.median(np.diff(model.history_["seconds"])))


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def side_by_side(run, ours, peer, *, faster=None, at_most=None, note="", warm=None):
    """Alternate the two. Each returns its own seconds, so that it can leave set-up out.

    The target is to be `faster` times as fast as the peer, or to take `at_most` times its time.
    """
    (warm or ours)()  # loads the kernels and warms the caches
    times = np.array([(ours(), peer()) for _ in range(run.repeats)])
    ratios = times[:, 1] / times[:, 0] if faster else times[:, 0] / times[:, 1]
    ratio, (mine, theirs) = np.median(ratios), np.median(times, 0)
    unit = "as fast" if faster else "the time"
    met = ratio >= faster if faster else ratio <= at_most
    shown, least, most = (f"{float(f'{x:.3g}'):,g}" for x in (ratio, ratios.min(), ratios.max()))
    return {
        "givdist": f"{mine:.3g} s",
        "peer": f"{theirs:.3g} s",
        "ratio (range)": f"{shown}x {unit} ({least} to {most})",
        "target": f"{faster or at_most:g}x{'' if met else ', missed'}",
        "note": note,
    }


def timed(work):
    return lambda: seconds(work)


def command(*words):
    subprocess.run(
        list(map(str, words)), check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


@contextmanager
def one_core():
    with dask.config.set(num_workers=1), threadpool_limits(1):
        yield


@contextmanager
def local_cluster(workers, memory_limit="auto"):
    """Single-threaded worker processes on loopback, as the current client."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=50,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def hardware():
    info = Path("/proc/cpuinfo")
    names = (
        [line for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    processor = names[0].partition(": ")[2] if names else platform.processor()
    blas = {
        f"{pool['internal_api']} {pool.get('architecture')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return (
        f"{processor} ({get_host_cpu_name()}), {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; "
        f"Python {platform.python_version()}, NumPy {np.__version__}, {', '.join(sorted(blas))}"
    )


def markdown(rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [
        names,
        ["---"] * len(names),
        *([str(row.get(name, "")) for name in names] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
