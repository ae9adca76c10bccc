"""Elastic-net paths."""

import numpy as np

from benchmarks import data
from benchmarks.common import outside
from benchmarks.regression import contenders
from benchmarks.regression.contenders import relfit_path, sklearn_path
from benchmarks.regression.runs import HEADER, Run, compared, lead, measure

LAMBDAS = np.geomspace(1, 1e-4, 100).tolist()


def lasso():
    """Each peer runs at its default tolerance, and at one that comes near relfit's answer."""

    def peers():
        for tol in 1e-4, 1e-8:
            yield f"scikit-learn, {tol:.0e}", measure(sklearn_path, path, lambdas=LAMBDAS, tol=tol)
        for tol in 1e-7, 1e-14:
            run = outside("peers", "adelie_path.py", path, tol, *LAMBDAS)
            yield f"adelie, {tol:.0e}", Run(*run)
        matrix = contenders.as_doubles(path)
        for tol in 1e-7, 1e-14:
            yield f"glmnet, {tol:.0e}", Run(*outside("R", "glmnet.R", *matrix, tol, *LAMBDAS))

    yield HEADER
    path = data.table("lasso")
    ours = measure(relfit_path, path, lambdas=LAMBDAS, folds=None)
    fastest = yield from compared(ours, peers(), 0.03)  # Default tolerances are loose.
    floor = measure(contenders.decoding_and_gram, path)
    lead("lasso", ours, fastest, "decoding, and GEMM for X'X", floor)


def cross_validated():
    def peers():
        matrix = contenders.as_doubles(path)
        for tol in 1e-7, 1e-9:
            yield f"`cv.glmnet`, {tol:.0e}", Run(*outside("R", "glmnet.R", *matrix, tol))

    yield HEADER
    path = data.table("logistic-path")
    ours = measure(relfit_path, path, 1, family="binomial", folds="fold")
    yield from compared(ours, peers(), 1e-3)
