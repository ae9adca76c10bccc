"""A simulation of up to 1,000 workers: relfit's own scheduler and codes, on a simulated clock.

It leaves out the driver's time and the network's capacity. A share's work is one unit of time.
"""

from functools import partial

import numpy as np

from benchmarks.cluster.pacing import healthy, heavy_tailed
from relfit.coding import make_code
from relfit.runtime.tolerant.runtime import TolerantRuntime
from relfit.runtime.tolerant.scheduler import Scheduler
from tests.runtime.tolerant.simulated import SimulatedTransport


def one_stalls(random, n):
    """Another worker each round is twenty times slower."""
    return np.where(np.arange(n) == random.integers(n), 20.0, 1.0)


def one_stays_slow(random, n):
    return np.where(np.arange(n) == 1, 20.0, 1.0)


# The workers' slowness, and the latency of a call.
SCENARIOS = {
    "no straggler": (healthy, 0),
    "one stays slow": (one_stays_slow, 0),
    "one stalls": (one_stalls, 0),
    "one stalls, latency 10": (one_stalls, 10),
    "heavy-tailed": (heavy_tailed, 0),
}


def nothing(buffer):
    return None


def count(state):
    return {"count": 1.0}


def mean_round(code, n, s, slowness, latency, rounds):
    random, factors = np.random.default_rng(0), np.ones(n)

    def duration(call):
        work = len(call.task.partitions) * n / runtime.partitions
        return (latency + work) * factors[call.worker] if call.functions else 0

    # A cancellation takes one latency, and then the rest of a block.
    transport = SimulatedTransport("a" * n, duration, cancelling=latency + 0.05)
    runtime = TolerantRuntime(Scheduler(transport, timeout=30), stragglers=s, code=code)
    with runtime.place([nothing] * runtime.partitions, memory_limit=1) as placed:
        began = transport.now()
        for _ in range(rounds):
            factors[:] = slowness(random, n)
            total = placed.sum(count, exact=False)["count"]
            assert abs(total - runtime.partitions) < 1e-6
        return (transport.now() - began) / rounds


def rounds():
    yield "workers", "scheme", *SCENARIOS
    for n in 10, 100, 1000:
        contenders = [("replicas", 0), ("replicas", 1), ("replicas", 3), ("fractional", 1)]
        contenders += [("fractional", 3), ("bch", 3), ("ignore", n // 10)]
        for scheme, s in contenders:
            code = None if scheme == "replicas" else make_code(scheme, n=n, s=s)
            simulate = partial(mean_round, code, n, s, rounds=max(10, min(100, 5000 // n)))
            times = [f"{simulate(*scenario):.2f}" for scenario in SCENARIOS.values()]
            yield f"{n:,}", f"`{scheme}`, s = {s}" if s else "wait for all", *times
