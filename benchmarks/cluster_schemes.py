"""The time of a round on real Ray under each scheme, beside waiting for all workers.

Delays are injected as sleeps inside the workers: see `Paced`.
"""

import argparse
import time
from functools import partial

import cluster_logistic as logistic
import numpy as np
from cluster_common import SCENARIOS, Paced, under
from common import print_table

from relfit.cluster import Cluster
from relfit.coding import SCHEMES


def mean_round(runtime, rounds):
    beta = np.zeros(logistic.WIDTH)
    with logistic.place(runtime) as placed:
        placed.sum(partial(logistic.gradient, beta, 0), exact=False)
        began = time.perf_counter()
        for step in range(rounds):
            placed.sum(partial(logistic.gradient, beta, step), exact=False)
        return (time.perf_counter() - began) / rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=14)
    parser.add_argument("--seconds", type=float, default=0.1, help="a share's work")
    options = parser.parse_args()
    contenders = {"wait for all": ("replicas", 0)} | {f"`{name}`": (name, 1) for name in SCHEMES}
    rows = []
    with Cluster(workers=options.workers) as cluster:
        for label, (scheme, stragglers) in contenders.items():
            runtime = under(cluster, scheme, stragglers)
            paces = (
                Paced(runtime, cluster.workers, options.seconds, s) for s in SCENARIOS.values()
            )
            rows.append([label, *(f"{1000 * mean_round(p, options.rounds):.0f}" for p in paces)])
    print_table(["mean round, ms", *SCENARIOS], rows)


if __name__ == "__main__":
    main()
