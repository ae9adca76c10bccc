"""What frames, fusion and replay are worth, and what the least step costs."""

import duckdb
import network
import numpy as np

import relfit
from benchmarks import data
from benchmarks.common import THREADS, timed

PASCAL = """
    SET arrays = false;
    CREATE TABLE T[i:0...][0] (n) AS SELECT 1;
    CREATE TABLE T[i:1...][i] (n) AS SELECT 1;
    CREATE TABLE T[i:2...][j:1...i-1] (n) AS SELECT a.n + b.n FROM T[i-1][j-1] a, T[i-1][j] b;
"""
SMOOTHING = """
    CREATE TABLE T[0] AS SELECT k, sin(k) AS x FROM range(100) AS points(k);
    CREATE TABLE T[i:1...] (k, x) AS
    SELECT k, avg(x) OVER (ORDER BY k ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM T[i-1];
"""
TINY_TABLES = """
    CREATE TABLE inputs AS SELECT t, k, sin(t + k) AS x FROM range(10001) a(t), range(4) b(k);
    CREATE TABLE state AS SELECT k, 0e0 AS s FROM range(4) AS keys(k);
    CREATE TABLE few AS FROM inputs WHERE t < 4;
"""
TINY_RULES = """
    CREATE TABLE S[0] AS FROM state;
    CREATE TABLE S[i:1...] (k, s) AS
    SELECT k, 0.9 * s + x FROM S[i-1] JOIN inputs USING (k) WHERE t = i;
"""


def train(steps, setting=""):
    """Seconds for the small network."""
    pixels, labels = network.read_digits(data.table("digits"), "train")
    layers, targets = network.initial_layers([784, 256, 256, 10]), np.eye(10, dtype="f")[labels]
    with relfit.connect() as db:
        network.define(db, layers, pixels, targets, batch=256, block=256, rate=0.1, by_hand=True)
        db.sql(f"{setting}; SELECT count(*) FROM W[2][1]")
        return timed(db.sql, f"SELECT count(*) FROM W[{steps}][1]")[0]


def switches():
    yield "turned off", "ms a step"
    for name, steps in (("nothing", 500), ("replay", 500), ("fusion", 500), ("arrays", 5)):
        setting = f"SET {name} = false" if name != "nothing" else ""
        yield name, f"{train(steps, setting) / steps * 1000:.1f}"


def tiny_step(steps=10_000, queries=500):
    yield "a step that reads `WHERE t = i`, µs", "a tiny join and grouping in DuckDB, µs", "ratio"
    query = "SELECT k, sum(s + x) FROM state JOIN few USING (k) GROUP BY k"
    with relfit.connect() as db, duckdb.connect(config={"threads": THREADS}) as duck:
        db.sql(f"{TINY_TABLES} {TINY_RULES} FROM S[100]")
        seconds, answer = timed(db.sql, f"SELECT s FROM S[{steps}] ORDER BY k")
        duck.execute(TINY_TABLES).execute(query).fetchall()
        theirs = timed(lambda: [duck.execute(query).fetchall() for _ in range(queries)])[0]
    t = np.arange(1, steps + 1)
    np.testing.assert_allclose(answer["s"], 0.9 ** (steps - t) @ np.sin(t[:, None] + np.arange(4)))
    ours, theirs = seconds / steps * 1e6, theirs / queries * 1e6
    yield f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"


def frames():
    yield "program", "greedy cut, s", "a frame for each version", "one frame for all"
    cases = [
        ("Pascal's triangle, `T[56][23]`, with `arrays` off", PASCAL, "FROM T[56][23]"),
        ("a moving average, 1,000 times over", SMOOTHING, "SELECT sum(x) FROM T[1000]"),
    ]
    for name, rules, query in cases:
        times, answers = [], []
        for strategy in ("greedy", "each", "one"):
            with relfit.connect() as db:
                db.sql(f"{rules} SET frames = '{strategy}'")
                seconds, answer = timed(db.sql, query)
            times.append(f"{seconds:.2f}")
            answers.append(answer[0][0].as_py())
        np.testing.assert_allclose(answers, answers[0])
        yield name, *times
