"""Each main job's serial share, from its times on one core and on all, and what 16 would allow.

On n cores a job with the serial share s takes s + (1 - s) / n of its time on one (Amdahl). Solved
for s (Karp and Flatt), that counts all that fails to scale, such as Python's lock.
"""

import os
from functools import partial

import corpus

import relfit
from benchmarks import data
from benchmarks.common import THREADS, Missing, in_new_process, timed
from benchmarks.regression import classes, contenders, effects, survival
from benchmarks.regression.paths import LAMBDAS
from benchmarks.sql.engine import train
from benchmarks.sql.text import train_topics, train_vectors

CORES = 16
_MIN_RUNS, _MIN_SECONDS = 2, 3


def _fit(contender, *table, **options):
    return timed(contender, data.table(*table), **options)[0]


def _text(model, skip_top, *sizes):
    with relfit.connect() as db:
        corpus.load(db, data.speeches(), skip_top=skip_top)
        return model(db, *sizes)[0]


JOBS = {
    "logistic regression, flights": partial(_fit, contenders.relfit_glm, "flights"),
    "logistic regression, 5M rows": partial(_fit, contenders.relfit_glm, "5M"),
    "lasso path": partial(_fit, contenders.relfit_path, "lasso", lambdas=LAMBDAS, folds=None),
    "300 × 300 interaction": partial(_fit, contenders.relfit_interaction, "interaction"),
    "absorbed effects": partial(_fit, effects.relfit_poisson, "panel-counts"),
    "multinomial model": partial(
        _fit, classes.relfit_multinom, "classes-1000000", classes.choices, 1_000_000
    ),
    "Cox model": partial(
        _fit, survival.relfit_cox, "lifetimes-1000000-0", survival.lifetimes, 1_000_000, 0
    ),
    "the small network, 1,000 steps": partial(train, 1000),
    "Word2Vec, an epoch of 2M tokens": partial(_text, train_vectors, 0, 100, 1),
    "LDA, 5 sweeps of 2M tokens at 100 topics": partial(_text, train_topics, 50, 100, 5),
}


def _best(job):
    times = [job()]
    while len(times) < _MIN_RUNS or sum(times[1:]) < _MIN_SECONDS:
        times.append(job())
    return min(times)


def _on_cores(count, job):
    """The new process inherits its cores, and sizes every pool of threads by them."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        return in_new_process(_best, job)
    finally:
        os.sched_setaffinity(0, cores)


def shares():
    if THREADS < 2:
        raise Missing("two cores")
    yield "job", "1 core, s", f"{THREADS} cores, s", "serial share", f"speed-up on {CORES}"
    for name, job in JOBS.items():
        one, many = (_on_cores(count, job) for count in (1, THREADS))
        share = min(max((THREADS * many / one - 1) / (THREADS - 1), 0), 1)
        allowed = 1 / (share + (1 - share) / CORES)
        yield name, f"{one:.2f}", f"{many:.2f}", f"{share:.0%}", f"{allowed:.1f}"
