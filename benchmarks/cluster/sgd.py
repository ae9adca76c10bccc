"""Loss against time for SGD on real Ray, with heavy-tailed delays injected in the workers.

The loop is plain minibatch SGD over the runtime's tolerant sum. The loss is computed afterwards.
"""

import time
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

from benchmarks.cluster import logistic
from benchmarks.cluster.pacing import Paced, heavy_tailed, under
from benchmarks.common import IMAGES
from relfit import Cluster

CONTENDERS = {
    "wait for all": ("replicas", 0),
    "replicas": ("replicas", 1),
    "fractional": ("fractional", 1),
    "reed-solomon": ("reed-solomon", 1),
    "expander": ("expander", 2),
    "ignore": ("ignore", 2),
}


def descend(runtime, seconds):
    """The times of the steps, and the coefficients after each."""
    times, betas = [0.0], [np.zeros(logistic.WIDTH)]
    with logistic.place(runtime) as placed:
        began = time.perf_counter()
        while times[-1] < seconds:
            step = len(times)
            sums = placed.sum(partial(logistic.gradient, betas[-1], step), exact=False)
            betas.append(betas[-1] - 3 / (1 + step / 10) * sums["gradient"] / sums["rows"])
            times.append(time.perf_counter() - began)
    return np.array(times), betas


def losses(seconds=15):
    data = logistic.all_rows()
    least = minimize(logistic.loss, np.zeros(logistic.WIDTH), args=(data,), tol=1e-7).fun
    marks = seconds * np.array([0.1, 0.3, 1])
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot()
    yield "scheme", "s", "steps", *(f"excess loss at {mark:g} s" for mark in marks)
    with Cluster(workers=6) as cluster:
        for label, (scheme, stragglers) in CONTENDERS.items():
            pace = Paced(under(cluster, scheme, stragglers), cluster.workers, 0.04, heavy_tailed)
            times, betas = descend(pace, seconds)
            excess = np.array([logistic.loss(beta, data) - least for beta in betas])
            axes.semilogy(times, excess, label=f"{label}, s = {stragglers}", linewidth=1.2)
            reached = excess[np.searchsorted(times, marks, side="right") - 1]
            yield label, stragglers, len(times) - 1, *(f"{x:.1e}" for x in reached)
    axes.set(xlabel="seconds", ylabel="mean loss above its minimum", xlim=(0, seconds))
    axes.legend(frameon=False)
    figure.savefig(IMAGES / "coded-sgd.png", dpi=90)
