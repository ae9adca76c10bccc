"""The multinomial logit. `CLASS_ROWS=100000` in the environment shortens the table."""

import os
from functools import cache

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import relfit
from benchmarks import data
from benchmarks.regression.runs import HEADER, compared, measure

COLUMNS, CLASSES = 20, 5
# scikit-learn's default tolerance, which stops short of R's digits, and one that reaches them.
SOLVERS = [(x, tol) for x in ("lbfgs", "newton-cg", "newton-cholesky") for tol in (1e-4, 1e-8)]


def choices(rows):
    """Independent normal columns, on which a first-order solver needs the fewest steps."""
    random = np.random.default_rng(0)
    x = random.standard_normal((COLUMNS, rows))
    utilities = random.normal(0, 0.3, (CLASSES, COLUMNS)) @ x + random.gumbel(size=(CLASSES, rows))
    yield pa.table({f"x{j}": column for j, column in enumerate(x)} | {"y": utilities.argmax(0)})


@cache
def _frame(path):
    """The first, untimed fit reads it."""
    return parquet.read_table(path).to_pandas()


@cache
def _arrays(path):
    return np.ascontiguousarray(_frame(path).drop(columns="y")), _frame(path)["y"].to_numpy()


def relfit_multinom(path):
    table = relfit.multinom("y ~ .", _frame(path)).tidy()
    return table["estimate"].to_numpy


def sklearn_multinom(path, solver, tol):
    from sklearn.linear_model import LogisticRegression

    fit = LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=1000).fit(*_arrays(path))
    beta = np.column_stack([fit.intercept_, fit.coef_])
    return lambda: beta[1:] - beta[0]


def multinomial():
    yield HEADER
    rows = int(os.environ.get("CLASS_ROWS", 1_000_000))
    path = data.table(f"classes-{rows}", choices, rows)
    peers = (
        (
            f"scikit-learn, {solver}, tol {tol:.0e}",
            measure(sklearn_multinom, path, 2, solver=solver, tol=tol),
        )
        for solver, tol in SOLVERS
    )
    yield from compared(measure(relfit_multinom, path), peers, 1e-2)
