"""The SQL of a linear predictor gives what `encode` gives, in three databases."""

import contextlib
import datetime as dt
import sqlite3

import connectorx
import duckdb
import numpy as np
import pyarrow as pa
import pytest
from formula.formula_table import ANSWERS, NEW, TRAINING, train
from servers import postgres, psql
from sqlglot import exp

from relfit.errors import DataError, FormulaError

ORDERS_TEXT = 'y ~ I(a < b) + I(a >= "lo") + I(a == b)'
FORMULAS = [a["formula"] for a in ANSWERS if "error" not in a and a["formula"] != ORDERS_TEXT]
ODD = 'x"; DROP TABLE t; --'
STRANGE = [
    {"a": "unseen", "k": 4},
    {"x": np.nan, "xm": np.nan},
    {"x": 0.0, "p": 0.0},
    {"x": None, "z": None, "p": None, "a": None, "b": None, "l": None, "k": None},
]
ROWS = [*TRAINING.to_pylist()[:25], *NEW.to_pylist(), *(NEW.to_pylist()[0] | s for s in STRANGE)]
EXTRAS = {
    "id": range(len(ROWS)),
    "day": [dt.date(1969, 12, 30) + dt.timedelta(i % 5) for i in range(len(ROWS))],
    ODD: [["'; --", "back\\slash", "é %s ?"][i % 3] for i in range(len(ROWS))],
}
TABLE = pa.table(pa.Table.from_pylist(ROWS).to_pydict() | EXTRAS)
TYPES = {
    "double": "FLOAT8",
    "int64": "BIGINT",
    "string": "TEXT",
    "bool": "BOOL",
    "date32[day]": "DATE",
}
CREATE = "CREATE TABLE t ({})".format(
    ", ".join(
        f"{exp.to_identifier(f.name, quoted=True)} {TYPES[str(f.type)]}" for f in TABLE.schema
    )
)


@contextlib.contextmanager
def in_duckdb():
    with duckdb.connect() as db:
        db.register("t", TABLE)
        yield lambda query: [row[0] for row in db.execute(query).fetchall()]


@contextlib.contextmanager
def in_sqlite():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute(CREATE)
        rows = [tuple((row | {"day": str(row["day"])}).values()) for row in TABLE.to_pylist()]
        db.executemany(f"INSERT INTO t VALUES ({', '.join('?' * TABLE.num_columns)})", rows)
        yield lambda query: [row[0] for row in db.execute(query)]


@contextlib.contextmanager
def in_postgres():
    rows = [tuple(v if v is None else str(v) for v in row.values()) for row in TABLE.to_pylist()]
    with postgres() as url:
        psql(url, f"{CREATE}; {exp.insert(exp.values(rows), 't').sql('postgres')}")
        yield lambda query: connectorx.read_sql(url, query, return_type="arrow")[0].to_pylist()


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgres"])
def score(request):
    dialect = request.param
    with {"duckdb": in_duckdb, "sqlite": in_sqlite, "postgres": in_postgres}[dialect]() as run:
        yield lambda tree: run(f"SELECT {tree.sql(dialect)} AS eta FROM t ORDER BY id")


def predictions(design, beta, batch):
    """None for a row that is incomplete, or that `encode` refuses."""
    try:
        block, complete = design.encode(batch)
    except DataError:
        half = len(batch) // 2
        halves = [batch.slice(0, half), batch.slice(half)]
        return [eta for h in halves for eta in predictions(design, beta, h)] if half else [None]
    offset = 0 if block.offset is None else block.offset
    values = iter(design.layout.matrix(block) @ np.nan_to_num(beta) + offset)
    return [next(values) if known else None for known in complete]


def prepare(formula, training=TRAINING, table=TABLE):
    design = train(formula, training)
    beta = np.random.default_rng(0).normal(size=len(design.names))
    beta[2::5] = np.nan
    expected = predictions(design, beta, table.to_batches()[0])
    return design.linear_sql(beta), [
        None if eta is None else pytest.approx(eta, rel=1e-9, abs=1e-9) for eta in expected
    ]


@pytest.fixture(scope="module")
def prepared():
    return {formula: prepare(formula) for formula in FORMULAS}


@pytest.mark.parametrize("formula", FORMULAS)
def test_agrees_with_encode(score, prepared, formula):
    tree, expected = prepared[formula]
    assert score(tree) == expected


@pytest.mark.parametrize(
    "formula",
    [
        f"y ~ `{ODD}` * x",
        "y ~ day + I(day >= '1970-01-01') + factor(day)",
        "y ~ as.numeric(as.character(am)) + as.numeric(a)",
        "y ~ I(a == b) + I(id/2) + I(id %/% 3)",
    ],
)
def test_odd_names_dates_and_integers(score, formula):
    tree, expected = prepare(formula, TABLE)
    assert score(tree) == expected


def test_an_unseen_level_gives_null_even_with_zero_coefficients(score):
    scores = score(train("y ~ a").linear_sql(np.array([2.0, 0.0, np.nan])))
    assert scores[-len(STRANGE) :] == [None, 2, 2, None]


def test_a_long_sum_stays_shallow(score):
    tree, expected = prepare("y ~ " + " + ".join(f"I(k + {i})" for i in range(1200)))
    assert score(tree) == expected


def test_lists_and_timestamps_in_duckdb():
    table = pa.table(
        {"m": [[1.0, 2.0], [3.0, 5.0], None], "t": pa.array([1, 5, 9], pa.timestamp("ms"))}
    )
    tree, expected = prepare("~ t + scale(m)", table, table)
    rows = duckdb.from_arrow(table).select(tree.sql("duckdb")).fetchall()
    assert [row[0] for row in rows] == expected


@pytest.mark.parametrize(
    ("formula", "message"),
    [(ORDERS_TEXT, "orders text"), ("y ~ " + "round(" * 9 + "x" + ")" * 9, "too large")],
)
def test_what_has_no_sql_says_so(formula, message):
    with pytest.raises(FormulaError, match=message):
        prepare(formula)
