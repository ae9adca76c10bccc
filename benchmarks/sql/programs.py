"""Programs that nobody tuned for the engine, beside their twins in NumPy or SciPy."""

from statistics import geometric_mean

import numpy as np
import twins

import relfit
from benchmarks.common import timed

# On these, each twin takes 0.1 s or more.
SIZES = {
    "kmeans": (400_000, "points of 16 dimensions, 10 centres, 10 steps"),
    "mixture": (80_000, "points of 4 dimensions, 5 components, 10 steps"),
    "als": (400_000, "ratings, 10 factors, 5 steps"),
    "pagerank": (1_000_000, "edges, to a change of 1e-9"),
    "hmm": (15_000, "sequences of 200 symbols, 16 states"),
    "attention": (1_000, "sequences of 64 tokens, 64 wide, 4 heads"),
    "convolution": (10_000, "images of 28 × 28, 4 channels"),
    "graph_convolution": (1_000_000, "edges, 32 wide, 3 layers"),
}


def compare(name, size, runs=3):
    """The best seconds of the program and of its twin, which take turns after a warm-up."""
    problem = twins.PROGRAMS[name](np.random.default_rng(0), size)

    def program():
        with relfit.connect() as db:
            return twins.in_sql(db, name, problem)

    for found, expected in zip(program(), problem.twin(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
    return np.min([(timed(program)[0], timed(problem.twin)[0]) for _ in range(runs)], axis=0)


def beside_twins():
    yield "program", "data", "relfit, s", "twin, s", "time ratio"
    ratios = []
    for name, (size, unit) in SIZES.items():
        ours, theirs = compare(name, size)
        ratios.append(ours / theirs)
        yield f"`{name}`", f"{size:,} {unit}", f"{ours:.2f}", f"{theirs:.2f}", f"{ratios[-1]:.2f}"
    yield "geometric mean", "", "", "", f"{geometric_mean(ratios):.2f}"
