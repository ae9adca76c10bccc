"""Train a model that GRADIENT differentiates: python examples/training.py transformer [STEPS]

Each function here makes the tables and parameters of the program of its name, from random data
that has something to learn. torch_twins.py trains the same models in PyTorch.
"""

import sys
from pathlib import Path

import numpy as np

import relfit


def _weights(random, rows, columns, dtype):
    return random.normal(0, rows**-0.5, (rows, columns)).astype(dtype)


def graph_network(random, dtype, nodes=50_000, degree=20, widths=(64, 64, 8)):
    """Most edges join nodes of one class, the features are faint, and a tenth have labels."""
    classes, count = widths[-1], nodes * degree // 2
    label = np.arange(nodes) % classes
    source, target = random.integers(nodes // classes * classes, size=(2, count))
    target += (random.random(count) < 0.6) * (label[source] - label[target])
    x = 0.1 * random.normal(size=(classes, widths[0]))[label]
    x += random.normal(size=x.shape)
    known = random.choice(nodes, nodes // 10, replace=False)
    w = [_weights(random, *widths[j : j + 2], dtype) for j in range(len(widths) - 1)]
    tables = {
        "nodes": {"node": np.arange(nodes), "x": x.astype(dtype)},
        "edges": {"source": np.r_[source, target], "target": np.r_[target, source]},
        "labels": {"node": known, "label": label[known]},
        "initial_weights": {"layer": range(1, len(widths)), "w": w},
    }
    return tables, {"layers": len(w), "rate": 0.01}


def factorization_machine(
    random, dtype, ratings=1_000_000, users=6000, items=4000, factors=32, batches=50
):
    """Each user and item is a feature itself, and has up to 3 of 20 traits. All have tastes."""

    def features(count, first):
        owner = np.r_[np.arange(count), random.integers(count, size=3 * count)]
        feature = np.r_[20 + np.arange(count), random.integers(20, size=3 * count)]
        owner, feature = np.unique([owner, feature], axis=1).copy()
        tastes = np.zeros((count, 4))
        np.add.at(tastes, owner, random.normal(0, 0.35, (20 + count, 4))[feature])
        return owner, first + feature, tastes

    user, of_user, likes = features(users, 0)
    item, of_item, offers = features(items, 20 + users)
    by, of = random.integers(users, size=ratings), random.integers(items, size=ratings)
    rating = 3 + np.vecdot(likes[by], offers[of]) + random.normal(0, 0.5, ratings)
    batch = random.integers(batches, size=ratings)
    w = random.normal(0, 0.05, (40 + users + items, factors)).astype(dtype)
    tables = {
        "ratings": {"user": by, "item": of, "rating": rating.astype(dtype), "batch": batch},
        "user_features": {"user": user, "feature": of_user},
        "item_features": {"item": item, "feature": of_item},
        "initial_weights": {"feature": np.arange(len(w)), "w": w},
    }
    return tables, {"batches": batches, "rate": 0.01}


def transformer(random, dtype, batches=50, batch=32, length=64, width=128, heads=4, layers=2):
    """The text is a random sequence of 200 random words, in which 0 is the space."""
    size, codes = batches * batch * length + 1, 27
    words = [[*random.integers(1, codes, random.integers(2, 9)), 0] for _ in range(200)]
    text = np.concatenate([words[k] for k in random.integers(200, size=size // 3 + 1)])[:size]
    narrow, wide = width // heads, 4 * width
    shapes = [(0, "codes", 0, codes, width), (0, "places", 0, length, width)]
    shapes += [(0, "scores", 0, width, codes)]
    for j in range(1, layers + 1):
        shapes += [(j, "up", 0, width, wide), (j, "down", 0, wide, width)]
        for head in range(heads):
            shapes += [(j, part, head, width, narrow) for part in ("query", "key", "value")]
            shapes += [(j, "out", head, narrow, width)]
    layer, part, head, rows, columns = map(list, zip(*shapes, strict=True))
    w = [_weights(random, m, n, dtype) for m, n in zip(rows, columns, strict=True)]
    tables = {
        "characters": {"place": np.arange(size), "code": text},
        "initial_weights": {"layer": layer, "part": part, "head": head, "w": w},
    }
    return tables, {"layers": layers, "length": length, "batches": batches, "rate": 0.003}


MODELS = {make.__name__: make for make in (graph_network, factorization_machine, transformer)}


def problem(name, dtype=np.float32, **sizes):
    return MODELS[name](np.random.default_rng(0), dtype, **sizes)


def in_sql(db, name, tables, params, steps):
    """The loss before each step, and after the last."""
    for table, columns in tables.items():
        db.register(table, columns)
    db.sql(Path(__file__).with_name(f"{name}.sql").read_text(), params)
    return db.sql(f"EXECUTE (FOR i IN 0...{steps}: FROM loss[i])")[1].to_numpy()


def main(name, steps=100):
    with relfit.connect() as db:
        losses = in_sql(db, name, *problem(name), int(steps))
    print(f"the loss fell from {losses[0]:.3f} to {losses[-1]:.3f} in {steps} steps")


if __name__ == "__main__":
    main(*sys.argv[1:])
