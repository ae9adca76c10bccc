"""Fit again and again on real Ray, each time with a random fault sent by signal.

It fails if a fit hangs or fails, or differs from the one-machine fit by over 1e-8.
"""

import faulthandler
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

import relfit
from benchmarks.cluster.pacing import FORMULA, write_table
from relfit.coding import SCHEMES

WORKERS = 4
HANG_SECONDS = 180
FITS = [{"solver": "irls"}, {"solver": "lbfgs"}, {"lambda_": 0.002, "alpha": 0.5}]
FAULTS = {"freeze": 4, "stutter": 2, "kill": 3, "two at once": 1}


def fit(path, options, cluster=None):
    model = relfit.glm(FORMULA, path, family="binomial", cluster=cluster, **options)
    return np.array(list(model.coef.values()))


def send(pid, number):
    with suppress(ProcessLookupError):
        os.kill(pid, number)


@contextmanager
def fault(kind, pids, delay):
    """Strike `delay` seconds into the block, or at its end. Gives a list that says which."""
    over, in_time = threading.Event(), []

    def strike():
        in_time.append(not over.wait(delay))
        send(pids[0], signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
        if kind == "two at once":
            send(pids[1], signal.SIGKILL)
        while kind == "stutter" and not over.wait(0.08):
            send(pids[0], signal.SIGCONT)
            time.sleep(0.01)
            send(pids[0], signal.SIGSTOP)

    thread = threading.Thread(target=strike, daemon=True)
    thread.start()
    try:
        yield in_time
    finally:
        over.set()
        thread.join()
        send(pids[0], signal.SIGCONT)


def soak(path, scheme, faults, expected, chance):
    """Run fits until `faults` of them have been struck while they ran."""
    struck, worst = Counter(), 0.0
    with relfit.Cluster(workers=WORKERS, scheme=scheme) as cluster:
        fit(path, FITS[0], cluster)
        seconds = [0.2] * len(FITS)
        while struck.total() < faults:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            (kind,) = chance.choices(list(FAULTS), list(FAULTS.values()))
            which = chance.randrange(len(FITS))
            pids = [worker.pid for worker in chance.sample(cluster.workers, 2)]
            # Before the fit, early while data is placed, or at any time.
            delay = seconds[which] * chance.random() * chance.choice([0, 0.3, 1, 1])
            began = time.perf_counter()
            with fault(kind, pids, delay) as in_time:
                coefficients = fit(path, FITS[which], cluster)
            seconds[which] = min(time.perf_counter() - began, 2 * seconds[which])
            struck[kind] += in_time[0]
            worst = np.max([worst, np.abs(coefficients - expected[which]).max()])
            killed = {"kill": pids[0], "two at once": pids[1]}.get(kind)
            while killed in [worker.pid for worker in cluster.workers]:
                time.sleep(0.05)
    faulthandler.cancel_dump_traceback_later()
    return struck, worst


def faults(count=200):
    yield "scheme", *FAULTS, "largest difference"
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder) / "rows.parquet", 12_000)
        expected = [fit(path, each) for each in FITS]
        for index, scheme in enumerate(SCHEMES):
            share = len(range(index, count, len(SCHEMES)))
            struck, worst = soak(path, scheme, share, expected, chance)
            assert worst <= 1e-8, f"under {scheme}, a fit differed from the one-machine fit"
            yield f"`{scheme}`", *(struck[kind] for kind in FAULTS), f"{worst:.0e}"
