"""A logistic loss on made-up partitions, for benchmarks that time single rounds."""

from dataclasses import dataclass
from functools import partial

import numpy as np

WIDTH = 40
ROWS = 18_000


@dataclass
class Rows:
    x: np.ndarray
    y: np.ndarray


def all_rows():
    """Sorted by label, so that leaving out a partition biases the gradient."""
    random = np.random.default_rng(0)
    x = random.standard_normal((ROWS, WIDTH))
    x[:, 0] = 1
    y = random.random(ROWS) < 1 / (1 + np.exp(-x @ random.standard_normal(WIDTH) / 3))
    order = np.argsort(y, kind="stable")
    return Rows(x[order], y[order].astype(float))


def place(runtime):
    loaders = [partial(_load, index, runtime.partitions) for index in range(runtime.partitions)]
    return runtime.place(loaders, memory_limit=10**9)


def _load(index, count, buffer):
    rows, part = all_rows(), slice(index * ROWS // count, (index + 1) * ROWS // count)
    buffer.append(Rows(rows.x[part].copy(), rows.y[part].copy()))
    return buffer


def gradient(beta, step, buffer):
    """Of the loss on this step's tenth of the rows."""
    (rows,) = buffer
    x, y = rows.x[step % 10 :: 10], rows.y[step % 10 :: 10]
    return {"gradient": x.T @ (1 / (1 + np.exp(-x @ beta)) - y), "rows": float(len(y))}


def loss(beta, rows):
    eta = rows.x @ beta
    return float(np.mean(np.logaddexp(0, eta) - rows.y * eta))
