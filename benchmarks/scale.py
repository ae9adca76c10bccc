"""Regressions and recommenders, each at its usual size and at ten times that, in a new process."""

import relfit
from benchmarks import data
from benchmarks.common import in_new_process, peak, timed
from benchmarks.regression.contenders import as_csv, relfit_glm, relfit_path
from benchmarks.regression.paths import LAMBDAS


def _file(name, times):
    return data.table(name if times == 1 else f"{name}-{times}")


def flights(times):
    relfit_glm(data.table("flights"))  # Loads the kernels, as the first line of each job does.
    return timed(relfit_glm, in_new_process(as_csv, _file("flights", times)))[0]


def logistic(times):
    relfit_glm(data.table("flights"))
    return timed(relfit_glm, _file("5M", times))[0]


def lasso(times):
    relfit_path(data.table("logistic-path"), folds=None)
    return timed(relfit_path, _file("lasso", times), lambdas=LAMBDAS, folds=None)[0]


def recommender(times, model):
    relfit.Recommender(model=model).learn({"user": [1], "item": [1]})
    return timed(relfit.Recommender(model=model).learn, _file("events", times))[0]


JOBS = {
    "flights, from CSV": (flights,),
    "logistic regression, 5M rows": (logistic,),
    "lasso path, 200,000 rows": (lasso,),
    "`disgd` learns 1M events": (recommender, "disgd"),
    "`blend` learns 1M events": (recommender, "blend"),
}


def _run(times, job, *arguments):
    return job(times, *arguments), peak()


def ten_times():
    yield "job", "seconds", "at ten times", "ratio", "peak MB", "at ten times"
    for name, job in JOBS.items():
        (small, little), (large, much) = (in_new_process(_run, times, *job) for times in (1, 10))
        seconds = f"{small:.2f}", f"{large:.1f}", f"{large / small:.1f}"
        yield name, *seconds, f"{little:,.0f}", f"{much:,.0f}"
