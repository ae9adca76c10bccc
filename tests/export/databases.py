"""One way to fill a table and score it, in each database that `to_sql` writes for."""

import datetime as dt
import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.testing import assert_allclose

import relfit
from relfit.regression.likelihoods.links import LINKS
from tests.formula.formula_table import train

_TYPES = {"int64": "BIGINT", "string": "TEXT", "bool": "BOOLEAN", "date32[day]": "DATE"}


@dataclass
class Database:
    name: str
    cursor: Any

    def run(self, *statements):
        for statement in statements:
            self.cursor.execute(statement)

    def load(self, columns, **types):
        """Make the table t. A column has its type in `types`, or else that of its values."""
        columns = columns.to_pydict() if isinstance(columns, pa.Table) else columns
        mark = "`" if self.name == "mysql" else '"'
        fields = [
            f"{mark}{name.replace(mark, mark * 2)}{mark} "
            + (types[name] if name in types else self._type(values))
            for name, values in columns.items()
        ]
        self.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t (n INTEGER, {', '.join(fields)})")
        holes = ["?" if self.name in ("duckdb", "sqlite") else "%s"] * (len(fields) + 1)
        rows = enumerate(zip(*columns.values(), strict=True))
        self.cursor.executemany(
            f"INSERT INTO t VALUES ({', '.join(holes)})",
            [(n, *map(self._stored, row)) for n, row in rows],
        )

    def score(self, model):
        self.run(f"SELECT {model.to_sql(self.name)} FROM t ORDER BY n")
        scores = [score for (score,) in self.cursor.fetchall()]
        assert all(x is None or (type(x) is float and x == x) for x in scores), scores
        if self.name == "mysql":
            # In an INSERT or an UPDATE, a warning would be an error.
            self.run("SHOW WARNINGS")
            assert [row for row in self.cursor.fetchall() if row[0] != "Note"] == []
        return np.array(scores, float)

    def check(self, model, expected, note="", atol=1e-300):
        expected = np.array(expected, float)
        if self.name == "mysql":
            expected[np.isinf(expected)] = np.nan
        assert_allclose(self.score(model), expected, rtol=1e-9, atol=atol, err_msg=note)

    def holds(self, row):
        """MySQL has no infinity."""
        return self.name != "mysql" or not {math.inf, -math.inf} & set(row.values())

    def _type(self, values):
        kind = str(pa.array(values).type)
        if kind.startswith("timestamp"):
            return "DATETIME(6)" if self.name == "mysql" else "TIMESTAMP"
        return _TYPES.get(kind, "DOUBLE PRECISION")

    def _stored(self, value):
        if self.name == "sqlite" and isinstance(value, dt.date):
            return str(value)
        return None if self.name == "mysql" and value != value else value


@cache
def _any_result():
    return relfit.lm("y ~ 1", {"y": [1.0, 2.0]})._result


def model_of(formula, training, link="identity", seed=0):
    """A model with random coefficients, which any formula and any link can have."""
    base, design = _any_result(), train(formula, training)
    beta = np.random.default_rng(seed).normal(size=len(design.names))
    family = replace(base.family, link=LINKS[link])
    return relfit.Model(replace(base, design=design, beta=beta, family=family))


def changed(model, **fields):
    """The model with other values in these fields of its `FitResult`."""
    return relfit.Model(replace(model._result, **fields))


def predictions(model, table):
    """What `predict` gives, and NaN for a row that it refuses."""
    table = pa.table(table)
    try:
        return model.predict(table)
    except relfit.DataError:
        if not (half := len(table) // 2):
            return np.array([np.nan])
        return np.r_[predictions(model, table[:half]), predictions(model, table[half:])]
