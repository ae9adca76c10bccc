"""Fits on hosts that share nothing but a network, with a far host and a cut link."""

import numpy as np
import pytest

import relfit
from relfit.coding import make_code
from relfit.runtime.tolerant.runtime import TolerantRuntime
from tests.runtime import toys
from tests.runtime.ray import hosts
from tests.runtime.ray.processes import PATIENCE, eventually

DELAY = 0.05


def coefficients(cluster):
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    data = {"x": x, "y": random.poisson(np.exp(0.5 * x))}
    return dict(relfit.glm("y ~ x", data, family="poisson", cluster=cluster).coef)


def fits_with_a_far_host_and_a_cut_link():
    network, alone = hosts.Network(3), pytest.approx(coefficients(None), abs=1e-8)
    with relfit.Cluster(address=network.address, workers=3) as cluster:
        far, cut, _ = workers = cluster.workers
        assert sorted(worker.host for worker in workers) == network.hosts
        coded = TolerantRuntime(
            cluster._scheduler, stragglers=1, code=make_code("reed-solomon", n=3)
        )

        def rounds_of(worker, since):
            rows = cluster.rounds().to_pylist()[since:]
            return [row for row in rows if row["worker"] == workers.index(worker)]

        network.delay(far.host, DELAY)
        assert coefficients(cluster) == alone
        placed = cluster.place(toys.loaders(cluster.partitions), memory_limit=10**6)

        before = len(cluster.rounds())
        network.cut(cut.host)
        assert coefficients(cluster) == alone
        assert coefficients(coded) == alone
        toys.check(placed.sum(toys.totals), cluster.partitions)
        assert "on time" not in {row["status"] for row in rounds_of(cut, before)}
        replies = [row["seconds"] for row in rounds_of(far, before) if row["status"] == "on time"]
        assert min(replies) >= 2 * DELAY

        network.mend(cut.host)
        eventually(lambda: cluster.workers[1].pid in placed.gather(toys.pid))
        toys.check(placed.sum(toys.totals), cluster.partitions)


@pytest.mark.skipif(not hosts.available(), reason="cannot make network namespaces")
def test_fits_give_the_one_machine_answer_despite_a_far_host_and_a_cut_link():
    hosts.isolated(fits_with_a_far_host_and_a_cut_link, timeout=3 * PATIENCE)
