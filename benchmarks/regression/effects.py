"""Absorbed effects. `PANEL_ROWS=5000000` in the environment shortens the long panel."""

import os

import numpy as np
from pyarrow import parquet

import relfit
from benchmarks import data
from benchmarks.common import in_new_process, peak, timed
from benchmarks.regression.runs import HEADER, compared, measure

SLOPES = " + ".join(f"x{j}" for j in range(5))
FORMULA = f"y ~ {SLOPES} | worker + firm"
_frames = {}


def _frame(path):
    """Both tools start from a data frame, which the first, untimed fit reads."""
    if path not in _frames:
        _frames[path] = parquet.read_table(path).to_pandas()
    return _frames[path]


def relfit_poisson(path):
    table = relfit.glm(FORMULA, _frame(path), family="poisson").tidy()
    return lambda: np.array([table["estimate"], table["std_error"]])


def pyfixest_poisson(path):
    import pyfixest

    fit = pyfixest.fepois(FORMULA, _frame(path), vcov="iid", ssc=pyfixest.ssc(k_adj=False))
    return lambda: np.array([fit.coef(), fit.se()])


def poisson():
    yield HEADER
    path = data.table("panel-counts")
    peers = [("pyfixest", measure(pyfixest_poisson, path))]
    yield from compared(measure(relfit_poisson, path), peers, 1e-5)


def _clustered(path):
    fitting, model = timed(relfit.lm, FORMULA, path)
    clustering, model = timed(model.robust, "HC1", cluster_by="firm")
    gaps = (list(model.coef.values()) - data.PANEL_SLOPES) / model.tidy()["std_error"].to_numpy()
    assert np.abs(gaps).max() < 5, "the slopes are not those that made the data"
    return fitting, clustering, peak()


def long_panel():
    yield "rows", "workers who change firm", "fit, seconds", "clustering, seconds", "peak MB"
    rows = int(os.environ.get("PANEL_ROWS", 50_000_000))
    for label, moves in ("in one row of 20", 0.05), ("in every row", 1.0):
        path = data.table(f"panel-{rows}-{moves}", data.panel, rows, rows // 50, 10_000, moves)
        fitting, clustering, memory = in_new_process(_clustered, path)
        yield f"{rows:,}", label, f"{fitting:.0f}", f"{clustering:.0f}", f"{memory:,.0f}"
