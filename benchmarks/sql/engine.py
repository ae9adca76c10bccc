"""What frames, fusion and replay are worth."""

import network
import numpy as np

import relfit
from benchmarks import data
from benchmarks.common import timed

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


def train(steps, setting=""):
    """Seconds for the small network."""
    pixels, labels = network.read_digits(data.table("digits"), "train")
    layers, targets = network.initial_layers([784, 256, 256, 10]), np.eye(10, dtype="f")[labels]
    with relfit.connect() as db:
        network.define(db, layers, pixels, targets, batch=256, block=256, rate=0.1)
        db.sql(f"{setting}; SELECT count(*) FROM W[2][1]")
        return timed(db.sql, f"SELECT count(*) FROM W[{steps}][1]")[0]


def switches():
    yield "turned off", "ms a step"
    for name, steps in (("nothing", 500), ("replay", 500), ("fusion", 500), ("arrays", 5)):
        setting = f"SET {name} = false" if name != "nothing" else ""
        yield name, f"{train(steps, setting) / steps * 1000:.1f}"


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
