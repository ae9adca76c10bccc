"""What the cluster benchmarks share: injected delays and a test table."""

import os
import time
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from relfit.coding import make_code
from relfit.runtime import Placed, Runtime
from relfit.runtime.tolerant.runtime import TolerantRuntime

FORMULA = "y ~ a * g + poly(b, 2) + c"


def write_table(path, rows):
    """A Parquet file for `FORMULA`, with a binomial response."""
    random = np.random.default_rng(0)
    a, b, c = random.standard_normal((3, rows))
    g = random.integers(8, size=rows)
    y = random.random(rows) < 1 / (1 + np.exp(0.5 - a + 0.3 * b * b - 0.1 * g))
    columns = {"y": y.astype(float), "a": a, "b": b, "c": c, "g": np.array(list("stuvwxyz"))[g]}
    pq.write_table(pa.table(columns), path, row_group_size=rows // 120)


def under(cluster, scheme, stragglers):
    """A cluster's processes under another scheme, which saves starting Ray for each."""
    n = len(cluster.workers)
    code = None if scheme == "replicas" else make_code(scheme, n=n, s=stragglers)
    return TolerantRuntime(cluster._scheduler, stragglers=stragglers, code=code)


def healthy(random, n):
    return np.ones(n)


def one_slow(random, n):
    return np.where(np.arange(n) == 1, 5.0, 1.0)


def heavy_tailed(random, n):
    """Pareto with shape 2, drawn each round: 1 in 4 takes twice as long, 1 in 100 ten times."""
    return 1 + random.pareto(2, n)


SCENARIOS = {"no straggler": healthy, "one 5× slower": one_slow, "heavy-tailed": heavy_tailed}


class Paced(Runtime):
    """Makes each pass over a worker's share sleep `seconds`, times that worker's slowness.

    The sleep happens in the worker, and stands for work on a core of its own. So a small machine
    can time more workers than it has cores. Like real work, it stops when it is cancelled.
    """

    def __init__(self, runtime, workers, seconds, slowness=healthy):
        self.runtime, self.workers, self.slowness = runtime, workers, slowness
        self.seconds = seconds * len(workers) / runtime.partitions
        self.random = np.random.default_rng(0)

    @property
    def partitions(self):
        return self.runtime.partitions

    def keep(self, states):
        return self.runtime.keep(states)

    def place(self, loaders, *, memory_limit):
        loaders = [partial(_load, loader) for loader in loaders]
        return _PacedPartitions(self, self.runtime.place(loaders, memory_limit=memory_limit))


class _PacedPartitions(Placed):
    def __init__(self, pace, placed):
        self.pace, self.placed, self.approximates = pace, placed, placed.approximates

    def sum(self, function, *, exact=True):
        pace = self.pace
        slowness = pace.slowness(pace.random, len(pace.workers))
        delays = {w.pid: pace.seconds * x for w, x in zip(pace.workers, slowness, strict=True)}
        return self.placed.sum(partial(_run, function, delays), exact=exact)

    def gather(self, function):
        return self.placed.gather(partial(_run, function, {}))

    def update(self, function):
        self.placed.update(partial(_run, function, {}))

    def close(self):
        self.placed.close()


def _load(loader, buffer):
    return buffer, loader(buffer)


def _run(function, delays, pair):
    buffer, state = pair
    until = time.monotonic() + delays.get(os.getpid(), 0)
    while (left := until - time.monotonic()) > 0:
        time.sleep(min(left, 0.005))
        # A worker looks for a cancellation whenever it takes a block from its buffer.
        next(iter(buffer), None)
    return function(state)
