"""Cox models. `COX_ROWS=100000` in the environment shortens the table."""

import os

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import relfit
from benchmarks import data
from benchmarks.common import outside
from benchmarks.regression.runs import HEADER, Run, compared, measure

_tables = {}


def lifetimes(rows, per_unit):
    """20 normal columns, and times of which a third are censored. They may be rounded up."""
    random = np.random.default_rng(0)
    x = random.standard_normal((20, rows))
    ends = random.exponential(np.exp(-np.linspace(-0.3, 0.3, len(x)) @ x))
    time = np.minimum(ends, watched := random.exponential(2, rows))
    columns = {f"x{j}": column for j, column in enumerate(x)}
    time = np.ceil(time * per_unit) if per_unit else time
    yield pa.table({**columns, "time": time, "status": (ends < watched).astype(np.int8)})


def relfit_cox(path):
    """Both tools start from a table in memory, which the first, untimed fit reads."""
    if path not in _tables:
        _tables[path] = parquet.read_table(path)
    model = relfit.coxph("Surv(time, status) ~ .", _tables[path])
    table, concordance = model.tidy(), [model.concordance, model.concordance_std_error]
    return lambda: np.concatenate([table["estimate"], table["std_error"], concordance])


def cox():
    yield "times", *HEADER
    rows = int(os.environ.get("COX_ROWS", 1_000_000))
    for label, per_unit in ("continuous", 0), ("whole days", 365):
        path = data.table(f"lifetimes-{rows}-{per_unit}", lifetimes, rows, per_unit)
        if not (text := path.with_suffix(".csv")).exists():
            csv.write_csv(parquet.read_table(path), text)
        peers = [("R's coxph", Run(*outside("R", "coxph.R", text)))]
        yield from ((label, *row) for row in compared(measure(relfit_cox, path), peers, 1e-6))
