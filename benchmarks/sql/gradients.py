"""Programs that use GRADIENT, beside the same written by hand, in PyTorch and in ddxdb."""

import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import corpus
import network
import numpy as np
import pyarrow as pa
import training
import word2vec

import relfit
from benchmarks import data
from benchmarks.common import in_new_process, peak, timed


def in_turns(*runs, rounds=3):
    """The best seconds of each."""

    def rested(run):
        time.sleep(0.2)  # Each library's idle threads spin for a moment.
        return timed(run)[0]

    return np.min([[rested(run) for run in runs] for _ in range(rounds)], axis=0)


@contextmanager
def a_network(sizes, batch, rate, steps, *, by_hand):
    """Gives a function that trains. The inputs are digits, repeated to fill the first layer."""
    pixels, labels = network.read_digits(data.table("digits"), "train")
    inputs = np.tile(pixels[:2048], -(-sizes[0] // 784))[:, : sizes[0]]
    targets = np.eye(10, dtype=np.float32)[labels[:2048]]
    options = {"batch": batch, "block": 1024, "rate": rate, "by_hand": by_hand}
    with relfit.connect() as db:
        network.define(db, network.initial_layers(sizes), inputs, targets, **options)
        weights = f"SELECT sum(norm(MAT)) FROM UNION W[{steps}][1...3]"
        biases = f"SELECT sum(norm(VEC)) FROM UNION B[{steps}][1...3]"
        yield partial(db.sql, f"{weights} UNION ALL {biases} ORDER BY 1")


@contextmanager
def word_vectors(dimensions, *, by_hand):
    with relfit.connect() as db:
        corpus.load(db, data.speeches())
        last = word2vec.define(db, dimensions=dimensions, by_hand=by_hand)
        both = f"FROM U[{last}] UNION ALL FROM V[{last}]"
        yield partial(db.sql, f"SELECT sum(norm(vec)) FROM ({both})")


def peak_in_training(program, by_hand):
    with program(by_hand=by_hand) as train:
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of loading the data.
        train()
        return peak()


def beside_hand_written(programs):
    yield "program", "derived, s", "by hand, s", "time ratio", "derived, MB", "by hand, MB", "ratio"
    for name, program in programs.items():
        with program(by_hand=False) as derived, program(by_hand=True) as written:
            np.testing.assert_allclose(derived()[0], written()[0], rtol=1e-3)
            ours, theirs = in_turns(derived, written, rounds=2)
        own, other = (in_new_process(peak_in_training, program, x) for x in (False, True))
        times = f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"
        yield name, *times, f"{own:,.0f}", f"{other:,.0f}", f"{own / other:.2f}"


def derived_networks():
    small = partial(a_network, [784, 256, 256, 10], 256, 0.1, 500)
    large = partial(a_network, [4096, 4096, 4096, 10], 512, 0.01, 6)
    return beside_hand_written(
        {"784-256-256-10, 500 steps": small, "4096-4096-4096-10, 6 steps": large}
    )


def derived_word2vec():
    return beside_hand_written({"Word2Vec, 100 dimensions, 1 epoch": partial(word_vectors, 100)})


MODELS = {
    "graph_network": (50, "50,000 nodes, 1M edges, 64-64-8"),
    "factorization_machine": (200, "1M ratings, 32 factors, batches of 20,000"),
    "transformer": (30, "2 layers, 128 wide, 4 heads, batches of 32 × 64"),
}


def compare(name, steps, **sizes):
    """The seconds of the program and of its twin, and their last losses."""
    import torch_twins

    problem = training.problem(name, **sizes)

    def program():
        with relfit.connect() as db:
            return training.in_sql(db, name, *problem, steps)

    twin = partial(getattr(torch_twins, name), *problem, steps)
    found, expected = program(), twin()
    np.testing.assert_allclose(found, expected, rtol=0.01)
    return *in_turns(program, twin, rounds=2), found[-1], expected[-1]


def beside_pytorch():
    yield "model", "size", "steps", "relfit, s", "PyTorch, s", "time ratio", "loss", "PyTorch's"
    for name, (steps, size) in MODELS.items():
        ours, theirs, *losses = compare(name, steps)
        times = f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"
        yield f"`{name}`", size, steps, *times, *(f"{loss:.4f}" for loss in losses)


# A network with one number in each row, since ddxdb has no tensors. Both sides run this text.
LOSS = """
    WITH hidden AS (
        SELECT x.example, u.j, tanh(SUM(x.val * u.val)) AS val
        FROM x JOIN {u} AS u ON x.k = u.k GROUP BY x.example, u.j
    ), guesses AS (
        SELECT hidden.example, SUM(hidden.val * v.val) AS val
        FROM hidden JOIN {v} AS v ON hidden.j = v.j GROUP BY hidden.example
    )
    SELECT AVG(power(guesses.val - y.val, 2)) AS error
    FROM guesses JOIN y ON guesses.example = y.example
"""
RULES = f"""
    CREATE TABLE U[0] AS FROM first_u;
    CREATE TABLE V[0] AS FROM first_v;
    CREATE TABLE loss[i:0...] AS {LOSS.format(u="U[i]", v="V[i]")};
    CREATE TABLE U[i:1...] AS SELECT k, j, U.val - 0.1 * G.val AS val
    FROM U[i-1] JOIN GRADIENT(loss[i-1], U[i-1]) AS G USING (k, j);
    CREATE TABLE V[i:1...] AS SELECT j, V.val - 0.1 * G.val AS val
    FROM V[i-1] JOIN GRADIENT(loss[i-1], V[i-1]) AS G USING (j);
"""


def scalar_tables(examples, width):
    def table(array, *keys):
        places = np.indices(array.shape).reshape(len(keys), -1)
        return pa.table({**dict(zip(keys, places, strict=True)), "val": array.ravel()})

    random = np.random.default_rng(0)
    x = random.normal(size=(examples, width))
    u, v = (random.normal(0, width**-0.5, shape) for shape in [(width, width), width])
    y = np.sin(x[:, 0]) + x[:, 1] / 2
    return table(x, "example", "k"), table(y, "example"), table(u, "k", "j"), table(v, "j")


def in_relfit(tables, steps):
    with relfit.connect() as db:
        for name, table in zip(["x", "y", "first_u", "first_v"], tables, strict=True):
            db.register(name, table)
        return db.sql(f"{RULES} FROM loss[{steps}]")[0][0].as_py()


def in_ddxdb(tables, steps):
    """As its manual advises: one context keeps the backward program, which both updates share."""
    import datafusion
    from ddxdb import ad

    context, loss = datafusion.SessionContext(), LOSS.format(u="u", v="v")

    def put(name, table):
        context.deregister_table(name)
        context.register_record_batches(name, [table.to_batches(8192)])

    for name, table in zip("xyuv", tables, strict=True):
        put(name, table)
    updates = [
        f"WITH loss AS ({loss}) SELECT {keys}, val - 0.1 * grad(loss, val) AS val FROM {name}"
        for name, keys in [("u", "k, j"), ("v", "j")]
    ]
    for _ in range(steps):
        u, v = (frame.to_arrow_table() for frame in ad.sql_all(context, updates))
        put("u", u.cast(tables[2].schema))
        put("v", v.cast(tables[3].schema))
    return context.sql(loss).to_arrow_table()[0][0].as_py()


def beside_ddxdb(examples=1000, width=32, steps=20):
    yield "network", "steps", "relfit, s", "ddxdb, s", "time ratio"
    tables = scalar_tables(examples, width)
    runs = [partial(train, tables, steps) for train in (in_relfit, in_ddxdb)]
    np.testing.assert_allclose(*(run() for run in runs), rtol=1e-9)
    ours, theirs = in_turns(*runs, rounds=2)
    name = f"{width}-{width}-1, {examples:,} examples"
    yield name, steps, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"
