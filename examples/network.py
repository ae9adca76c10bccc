"""Train network.sql on digits: python examples/network.py MNIST.parquet

The file needs the columns pixels (a list of 0 to 255), label, and split ('train' or 'test').
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import relfit


def initial_layers(sizes, dtype=np.float32, seed=0):
    """He's weights and zero biases."""
    random = np.random.default_rng(seed)
    return [
        (random.normal(0, np.sqrt(2 / m), (m, n)).astype(dtype), np.zeros(n, dtype))
        for m, n in pairwise(sizes)
    ]


def define(db, layers, inputs, targets, *, batch, block, rate, by_hand=False):
    def by_layer(tables):
        return pa.concat_tables(
            table.append_column("LAYER", pa.repeat(j, len(table)))
            for j, table in enumerate(tables, 1)
        )

    db.register("initial_weights", by_layer(relfit.blocks(w, block, block) for w, _ in layers))
    db.register("initial_biases", by_layer(relfit.blocks(b, block) for _, b in layers))
    db.register("inputs", relfit.blocks(inputs, batch, block))
    db.register("targets", relfit.blocks(targets, batch, block))
    params = {"layers": len(layers), "batches": len(inputs) // batch, "rate": rate}
    script = Path(__file__).with_name("network_by_hand.sql" if by_hand else "network.sql")
    db.sql(script.read_text(), params)


def predict(db, inputs, *, step, layers, block):
    db.register("unseen", relfit.blocks(inputs, len(inputs), block))
    scores = db.sql(f"SELECT ACT FROM H[{step}][{layers}] ORDER BY COL")
    return np.hstack(scores["ACT"].to_pylist()).argmax(axis=1)


def read_digits(path, split):
    table = parquet.read_table(path, filters=[("split", "=", split)])
    pixels = np.stack(table["pixels"].to_numpy()).astype(np.float32) / 255
    return pixels, table["label"].to_numpy()


def main(path, steps=1000):
    (pixels, labels), (unseen, answers) = read_digits(path, "train"), read_digits(path, "test")
    layers = initial_layers([pixels.shape[1], 256, 256, 10])
    targets = np.eye(10, dtype=np.float32)[labels]
    with relfit.connect() as db:
        define(db, layers, pixels, targets, batch=256, block=256, rate=0.1)
        guesses = predict(db, unseen, step=steps, layers=len(layers), block=256)
    print(f"accuracy after {steps:,} steps: {np.mean(guesses == answers):.1%}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
