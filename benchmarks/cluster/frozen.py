"""A whole `replicas` fit with one of n workers stopped by SIGSTOP, against the healthy fit.

Where workers outnumber cores, freezing one frees a core, which flatters the result. So those
sizes run a small table, with a sleep in the workers standing for the work: see `Paced`.
"""

import os
import signal
import statistics
import tempfile
import time
from pathlib import Path

import relfit
from benchmarks.cluster.pacing import FORMULA, Paced, write_table
from benchmarks.common import THREADS

ROWS = 2_400_000


def seconds_to_fit(path, runtime):
    began = time.perf_counter()
    relfit.glm(FORMULA, path, family="binomial", cluster=runtime)
    return time.perf_counter() - began


def measure(path, cluster, runtime, repeats=3):
    """Median seconds, healthy and frozen. The worker is stopped anew just before each fit."""
    # Twice, since the first fit may end while a worker is still importing.
    for _ in range(2):
        seconds_to_fit(path, runtime)
    healthy, frozen = [], []
    victim = cluster.workers[0].pid
    for _ in range(repeats):
        healthy.append(seconds_to_fit(path, runtime))
        os.kill(victim, signal.SIGSTOP)
        frozen.append(seconds_to_fit(path, runtime))
        os.kill(victim, signal.SIGCONT)
        time.sleep(1)
    return statistics.median(healthy), statistics.median(frozen)


def fits():
    yield "workers", "work", "healthy, s", "one frozen, s", "ratio", "1.2 n/(n − 1)"
    for n in 2, 4, 6:
        real = n <= THREADS
        with tempfile.TemporaryDirectory() as folder, relfit.Cluster(workers=n) as cluster:
            write_table(path := Path(folder) / "rows.parquet", ROWS if real else 2400)
            runtime = cluster if real else Paced(cluster, cluster.workers, 0.25)
            healthy, frozen = measure(path, cluster, runtime)
        work = f"{ROWS:,} rows" if real else "250 ms of sleep a pass"
        figures = (healthy, frozen, frozen / healthy, 1.2 * n / (n - 1))
        yield n, work, *(f"{figure:.2f}" for figure in figures)
