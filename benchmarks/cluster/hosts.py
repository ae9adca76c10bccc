"""Codes beside replicas on four hosts, which are network namespaces with delayed and cut links.

The delays are in the network. The work is a sleep in the workers: see `Paced`.
"""

import time
from functools import partial

import numpy as np

from benchmarks.cluster import logistic
from benchmarks.cluster.pacing import Paced, under
from benchmarks.common import Missing
from relfit import Cluster
from tests.runtime.ray import hosts

HOSTS = 4
ROUNDS = 12
STALL = 0.3
CONTENDERS = {
    "wait for all": ("replicas", 0),
    "`replicas`": ("replicas", 1),
    "`fractional`": ("fractional", 1),
    "`reed-solomon`": ("reed-solomon", 1),
}
# Each host's round trip in seconds, and what else goes wrong.
NETWORKS = {
    "all near": ([0, 0, 0, 0], None),
    "one host 100 ms away": ([0.1, 0, 0, 0], None),
    "all 50 ms away": ([0.05] * HOSTS, None),
    "all near, another stalls each round": ([0] * HOSTS, "stall"),
    "all 50 ms away, another stalls each round": ([0.05] * HOSTS, "stall"),
    "all 50 ms away, one link cut": ([0.05] * HOSTS, "cut"),
}


def mean_round(network, runtime, trips, fault):
    """The mean seconds of a round, counted from the moment that the fault begins."""
    gradient, seconds = partial(logistic.gradient, np.zeros(logistic.WIDTH), 0), []
    with logistic.place(runtime) as placed:
        for host, trip in zip(network.hosts, trips, strict=True):
            network.delay(host, trip / 2)
        for _ in range(3):
            placed.sum(gradient)
        if fault == "cut":
            network.cut(network.hosts[0])
        for step in range(ROUNDS):
            host, trip = network.hosts[step % HOSTS], trips[step % HOSTS]
            if fault == "stall":
                # Wait for the last stall to drain, so that each round has one straggler.
                time.sleep(STALL)
                network.delay(host, (trip + STALL) / 2)
            began = time.perf_counter()
            placed.sum(gradient)
            seconds.append(time.perf_counter() - began)
            network.delay(host, trip / 2)
        network.mend(network.hosts[0])
    return np.mean(seconds)


def wait_for_all(cluster):
    """Return once every worker answers again, however long TCP has backed off."""
    with logistic.place(cluster) as placed:
        while set(cluster.rounds()["status"].to_pylist()[-HOSTS:]) != {"on time"}:
            placed.gather(len)


def measure():
    network, rows = hosts.Network(HOSTS), []
    with Cluster(address=network.address, workers=HOSTS) as cluster:
        for work in 0.005, 0.1:
            for name, (trips, fault) in NETWORKS.items():
                means = []
                for contender in CONTENDERS.values():
                    for host in network.hosts:
                        network.delay(host, 0)
                    wait_for_all(cluster)
                    runtime = Paced(under(cluster, *contender), cluster.workers, work)
                    means.append(1000 * mean_round(network, runtime, trips, fault))
                figures = [f"{mean:.0f}" for mean in means] + [f"{min(means[2:]) / means[1]:.2f}"]
                rows.append((f"{1000 * work:g}", name, *figures))
    return rows


def rounds():
    if not hosts.available():
        raise Missing("network namespaces")
    yield "work, ms", "network", *CONTENDERS, "best code / `replicas`"
    yield from hosts.isolated(measure)
