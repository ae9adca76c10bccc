"""Time and memory against the number of steps, and what frames, fusion and replay are worth.

python benchmarks/sql_engine.py MNIST.parquet [THREADS]
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from common import print_table, timed

import relfit

import network  # isort: skip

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


def train(path, threads, steps, setting=""):
    """Seconds, and this process's peak memory in MB."""
    pixels, labels = network.read_digits(path, "train")
    layers, targets = network.initial_layers([784, 256, 256, 10]), np.eye(10, dtype="f")[labels]
    with relfit.connect(threads=threads) as db:
        network.define(db, layers, pixels, targets, batch=256, block=256, rate=0.1)
        db.sql(f"{setting}; SELECT count(*) FROM W[2][1]")
        seconds, _ = timed(db.sql, f"SELECT count(*) FROM W[{steps}][1]")
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def scaling(path, threads):
    for steps in (1000, 10_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            seconds, memory = fresh.submit(train, path, threads, steps).result()
        yield f"{steps:,}", f"{seconds:.1f}", f"{seconds / steps * 1000:.2f}", f"{memory:.0f}"


def switches(path, threads):
    for name, steps in (("nothing", 500), ("replay", 500), ("fusion", 500), ("arrays", 5)):
        setting = f"SET {name} = false" if name != "nothing" else ""
        yield name, f"{train(path, threads, steps, setting)[0] / steps * 1000:.1f}"


def framing(threads):
    cases = [
        ("Pascal's triangle, `T[56][23]`, with `arrays` off", PASCAL, "FROM T[56][23]"),
        ("a moving average, 1,000 times over", SMOOTHING, "SELECT sum(x) FROM T[1000]"),
    ]
    for name, rules, query in cases:
        times, answers = [], []
        for strategy in ("greedy", "each", "one"):
            with relfit.connect(threads=threads) as db:
                db.sql(f"{rules} SET frames = '{strategy}'")
                seconds, answer = timed(db.sql, query)
            times.append(f"{seconds:.2f}")
            answers.append(answer[0][0].as_py())
        np.testing.assert_allclose(answers, answers[0])
        yield name, *times


def main(path, threads="2"):
    print_table(["steps", "s", "ms a step", "peak memory, MB"], scaling(path, int(threads)))
    print_table(["turned off", "ms a step"], switches(path, int(threads)))
    header = ["program", "greedy cut, s", "a frame for each version", "one frame for all"]
    print_table(header, framing(int(threads)))


if __name__ == "__main__":
    main(*sys.argv[1:])
