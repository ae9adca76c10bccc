"""Run a program beside its twin in NumPy or SciPy: python examples/twins.py kmeans [SIZE]

Each function here makes random data of some size for the program of its name. It gives the
program's tables and parameters, and the twin, which computes the columns of the same result.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from scipy.cluster.vq import kmeans2
from scipy.special import softmax
from scipy.stats import multivariate_normal

import relfit


@dataclass
class Problem:
    tables: dict[str, dict[str, np.ndarray]]
    params: dict[str, float]
    twin: Callable[[], list[np.ndarray]]


def kmeans(random, points, dimensions=16, k=10, steps=10):
    x = random.normal(size=(k, dimensions))[np.arange(points) % k]
    x += random.normal(size=x.shape)

    def twin():
        return [kmeans2(x, x[:k].copy(), iter=steps, minit="matrix")[0]]

    tables = {
        "points": {"id": np.arange(points), "x": x},
        "initial_centres": {"k": np.arange(k), "c": x[:k]},
    }
    return Problem(tables, {"steps": steps}, twin)


def mixture(random, points, dimensions=4, k=5, steps=10):
    x = 3 * random.normal(size=(k, dimensions))[np.arange(points) % k]
    x += random.normal(size=x.shape)
    start = {"weight": np.full(k, 1 / k), "mean": x[:k], "cov": np.stack([np.eye(dimensions)] * k)}

    def twin():
        weights, means, covs = start.values()
        for _ in range(steps):
            densities = [multivariate_normal.logpdf(x, means[j], covs[j]) for j in range(k)]
            shares = softmax(np.log(weights)[:, None] + densities, axis=0)
            weights, means = shares.mean(axis=1), shares @ x / shares.sum(axis=1)[:, None]
            centred = (x - mean for mean in means)
            covs = np.stack([s * d.T @ d / s.sum() for s, d in zip(shares, centred, strict=True)])
        return [weights, means, covs]

    tables = {
        "points": {"id": np.arange(points), "x": x},
        "initial_components": {"k": np.arange(k), **start},
    }
    return Problem(tables, {"steps": steps}, twin)


def als(random, ratings, factors=10, penalty=0.1, steps=5):
    people, items = ratings // 40, ratings // 100
    person, item = random.integers(people, size=ratings), random.integers(items, size=ratings)
    rating, start = random.uniform(1, 5, ratings), random.normal(size=(items, factors))

    def solved(counts, sums, others):
        products = np.einsum("ni,nj->nij", others, others).reshape(len(others), -1)
        grams = (counts @ products).reshape(-1, factors, factors) + penalty * np.eye(factors)
        return np.linalg.solve(grams, (sums @ others)[..., None])[..., 0]

    def twin():
        counts = sparse.csr_array((np.ones(ratings), (person, item)))
        sums, v = sparse.csr_array((rating, (person, item))), start
        for _ in range(steps):
            v = solved(counts.T, sums.T, solved(counts, sums, v))
        return [v]

    tables = {
        "ratings": {"person": person, "item": item, "rating": rating},
        "initial_items": {"item": np.arange(items), "v": start},
    }
    return Problem(tables, {"factors": factors, "penalty": penalty, "steps": steps}, twin)


def pagerank(random, edges, damping=0.85, tolerance=1e-9):
    pages = edges // 10
    source = random.integers(pages * 9 // 10, size=edges)  # The last tenth are dead ends.
    # Most links are to pages nearby, as on the web. Links at random would converge in a few steps.
    target = (source + random.zipf(1.5, edges) * random.choice([-1, 1], edges)) % pages

    def twin():
        shares = 1 / np.bincount(source)[source]
        links = sparse.csr_array((shares, (target, source)), shape=(pages, pages))
        scores, change = np.full(pages, 1 / pages), np.inf
        while change >= tolerance:
            passed = damping * (links @ scores)
            passed += (1 - passed.sum()) / pages
            scores, change = passed, np.abs(passed - scores).sum()
        return [scores]

    tables = {"pages": {"page": np.arange(pages)}, "edges": {"source": source, "target": target}}
    return Problem(tables, {"damping": damping, "tolerance": tolerance}, twin)


def hmm(random, sequences, length=200, states=16, symbols=30):
    start = random.dirichlet(np.ones(states))
    transitions = random.dirichlet(np.ones(states), states)
    emissions = random.dirichlet(np.ones(symbols), states).T.copy()
    seen = random.integers(symbols, size=(sequences, length))

    def twin():
        p, log_scale = start * emissions[seen[:, 0]], 0
        for t in range(1, length):
            totals = p.sum(axis=1)
            p = (p / totals[:, None]) @ transitions * emissions[seen[:, t]]
            log_scale += np.log(totals)
        return [log_scale + np.log(p.sum(axis=1))]

    sequence, t = np.indices(seen.shape).reshape(2, -1)
    model = {"start": start, "transitions": transitions, "emissions": emissions}
    tables = {
        "observations": {"sequence": sequence, "t": t, "symbol": seen.ravel()},
        "model": {name: value[None] for name, value in model.items()},
    }
    return Problem(tables, {"length": length}, twin)


def attention(random, sequences, tokens=64, width=64, heads=4):
    x, narrow = random.normal(size=(sequences, tokens, width)), width // heads
    wq, wk, wv = random.normal(0, width**-0.5, (3, heads, width, narrow))
    wo = random.normal(0, width**-0.5, (heads, narrow, width))

    def twin():
        q, k, v = (x[:, None] @ w for w in (wq, wk, wv))
        mixed = softmax(q @ k.swapaxes(2, 3) / np.sqrt(narrow), axis=3) @ v
        return [np.tensordot(mixed, wo, ([1, 3], [0, 1]))]

    tables = {
        "sequences": {"id": np.arange(sequences), "x": x},
        "heads": {"head": np.arange(heads), "wq": wq, "wk": wk, "wv": wv, "wo": wo},
    }
    return Problem(tables, {}, twin)


def convolution(random, images, side=28, channels=4):
    pixels, kernels = random.random((images, side, side)), random.normal(size=(channels, 3, 3))

    def twin():
        patches = sliding_window_view(pixels, (3, 3), axis=(1, 2))
        sums = np.einsum("nyxij,cij->ncyx", patches, kernels, optimize=True)
        return [np.maximum(sums, 0).reshape(-1, side - 2, side - 2)]

    channel, dy, dx = np.indices(kernels.shape).reshape(3, -1)
    tables = {
        "images": {"id": np.arange(images), "pixels": pixels},
        "kernels": {"channel": channel, "dy": dy, "dx": dx, "weight": kernels.ravel()},
    }
    return Problem(tables, {}, twin)


def graph_convolution(random, edges, width=32, layers=3):
    nodes = edges // 10
    ends = random.integers(nodes, size=(2, edges // 2))
    source, target = np.hstack([ends, ends[::-1]])
    x = random.normal(size=(nodes, width))
    weights = random.normal(0, (2 / width) ** 0.5, (layers, width, width))

    def twin():
        links = sparse.csr_array((np.ones(len(source)), (target, source)), shape=(nodes, nodes))
        links += sparse.eye_array(nodes)
        scale = sparse.diags_array(links.sum(axis=1) ** -0.5)
        links, h = scale @ links @ scale, x
        for w in weights:
            h = np.maximum(links @ (h @ w), 0)
        return [h]

    tables = {
        "nodes": {"node": np.arange(nodes), "x": x},
        "edges": {"source": source, "target": target},
        "weights": {"layer": np.arange(1, layers + 1), "w": weights},
    }
    return Problem(tables, {"layers": layers}, twin)


PROGRAMS = {
    make.__name__: make
    for make in (kmeans, mixture, als, pagerank, hmm, attention, convolution, graph_convolution)
}


def in_sql(db, name, problem):
    """The columns of a program's result, as arrays."""
    for table, columns in problem.tables.items():
        db.register(table, columns)
    result = db.sql(Path(__file__).with_name(f"{name}.sql").read_text(), problem.params)
    return [_stacked(column.combine_chunks()) for column in result.columns]


def _stacked(values):
    if not pa.types.is_list(values.type):
        return values.to_numpy()
    elements = _stacked(values.flatten())
    return elements.reshape(len(values), -1, *elements.shape[1:])


def main(name, size=2000):
    problem = PROGRAMS[name](np.random.default_rng(0), size)
    with relfit.connect() as db:
        pairs = list(zip(in_sql(db, name, problem), problem.twin(), strict=True))
    print(f"the largest difference is {max(np.abs(a - b).max() for a, b in pairs):.1e}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
