"""Each main job at its usual size and at ten times that, each run in a process of its own."""

import corpus

import relfit
from benchmarks import data
from benchmarks.common import in_new_process, peak, timed
from benchmarks.regression.contenders import as_csv, relfit_glm, relfit_path
from benchmarks.regression.paths import LAMBDAS
from benchmarks.sql.engine import train
from benchmarks.sql.text import train_topics, train_vectors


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


def text(times, model, skip_top, *sizes):
    with relfit.connect() as db:
        corpus.load(db, data.speeches(times), min_count=5 * times, skip_top=skip_top)
        return model(db, *sizes)[0]


def recommender(times, model):
    relfit.Recommender(model=model).learn({"user": [1], "item": [1]})
    return timed(relfit.Recommender(model=model).learn, _file("events", times))[0]


def network(times):
    return train(1000 * times)


JOBS = {
    "flights, from CSV": (flights,),
    "logistic regression, 5M rows": (logistic,),
    "lasso path, 200,000 rows": (lasso,),
    "the small network, 1,000 steps": (network,),
    "Word2Vec, an epoch of 2M tokens": (text, train_vectors, 0, 100, 1),
    "LDA, 5 sweeps of 2M tokens at 100 topics": (text, train_topics, 50, 100, 5),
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
