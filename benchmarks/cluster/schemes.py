"""The time of a round on real Ray under each scheme, beside waiting for all workers.

Delays are injected as sleeps inside the workers: see `Paced`.
"""

import time
from functools import partial

import numpy as np

from benchmarks.cluster import logistic
from benchmarks.cluster.pacing import SCENARIOS, Paced, under
from relfit import Cluster
from relfit.coding import SCHEMES


def mean_round(runtime, rounds=14):
    beta = np.zeros(logistic.WIDTH)
    with logistic.place(runtime) as placed:
        placed.sum(partial(logistic.gradient, beta, 0), exact=False)
        began = time.perf_counter()
        for step in range(rounds):
            placed.sum(partial(logistic.gradient, beta, step), exact=False)
        return (time.perf_counter() - began) / rounds


def rounds():
    yield "mean round, ms", *SCENARIOS
    contenders = {"wait for all": ("replicas", 0)} | {f"`{name}`": (name, 1) for name in SCHEMES}
    with Cluster(workers=6) as cluster:
        for label, (scheme, stragglers) in contenders.items():
            runtime = under(cluster, scheme, stragglers)
            paces = (Paced(runtime, cluster.workers, 0.1, each) for each in SCENARIOS.values())
            yield label, *(f"{1000 * mean_round(pace):.0f}" for pace in paces)
