"""Logistic regressions, from a Parquet file to coefficients."""

from benchmarks import data
from benchmarks.common import THREADS, outside
from benchmarks.regression import contenders
from benchmarks.regression.contenders import glum_glm, relfit_glm, sklearn_glm
from benchmarks.regression.runs import HEADER, Run, compared, lead, measure

SOLVERS = {
    "glum, IRLS": (glum_glm, "irls-ls"),
    "glum, L-BFGS": (glum_glm, "lbfgs"),
    "scikit-learn, Newton-Cholesky": (sklearn_glm, "newton-cholesky"),
    "scikit-learn, L-BFGS": (sklearn_glm, "lbfgs"),
}


def _peers(path, repeats, tolerances):
    for (name, (peer, solver)), tol in zip(SOLVERS.items(), tolerances, strict=True):
        yield f"{name}, {tol:.0e}", measure(peer, path, repeats, solver=solver, tol=tol)


def _with_errors(path):
    """The peers that also give standard errors."""
    yield "pyfixest", measure(contenders.pyfixest_glm, path, 1)
    response, *names = contenders.columns(path)
    run = outside("peers", "rustystats_glm.py", path, 1, response, *map(",".join, names))
    yield "rustystats", Run(*run)


def flights():
    def peers():
        yield from _peers(path, 3, [1e-4, 1e-6, 1e-5, 1e-6])
        yield from _with_errors(path)
        for name, solver in ("IRLS", "irls"), ("L-BFGS", "lbfgs"):
            run = outside("peers", "spark_glm.py", path, THREADS, solver)
            yield f"Spark MLlib, {name}", Run(*run)
        yield "R's `glm`", Run(*outside("R", "glm.R", contenders.as_csv(path)))

    yield HEADER
    path = data.table("flights")
    ours = measure(relfit_glm, path)
    fastest = yield from compared(ours, peers(), 1e-4)
    floor = measure(contenders.decoding_and_passes, path, passes=0)
    lead("flights", ours, fastest, "decoding; the rest is dispatch", floor)


def five_million():
    yield HEADER
    path = data.table("5M")
    ours = measure(relfit_glm, path, 2)
    fastest = yield from compared(ours, _peers(path, 2, [1e-4, 1e-5, 1e-4, 1e-5]), 1e-6)
    floor = measure(contenders.decoding_and_passes, path, passes=5)
    lead("5M", ours, fastest, "decoding, and memory bandwidth for five passes", floor)


def one_million():
    yield HEADER
    path = data.table("1M")
    yield from compared(measure(relfit_glm, path), _with_errors(path), 1e-6)


def interaction():
    yield HEADER
    path = data.table("interaction")
    peers = [("pyfixest", measure(contenders.pyfixest_interaction, path, 1))]
    yield from compared(measure(contenders.relfit_interaction, path, 2), peers, 1e-5)
