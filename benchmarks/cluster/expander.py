"""How far an expander's decoded weights lie from all ones, beside ignoring the stragglers."""

import math

import numpy as np

from relfit.coding import make_code

# The graph, n, d and s, and the proven bound on λ. 484 is the square nearest to 500.
CASES = [
    ("margulis", 484, 8, 50, 5 * math.sqrt(2)),
    ("random", 500, 8, 50, None),
    ("lps", 1092, 6, 20, 2 * math.sqrt(5)),
    ("random", 1092, 6, 20, None),
    ("lps", 2448, 14, 100, 2 * math.sqrt(13)),
    ("random", 2448, 14, 100, None),
]
SETS = 3


def mean_distance(code, sets):
    return np.mean([np.linalg.norm(code.decode(alive) @ code.matrix - 1) for alive in sets])


def errors():
    bounds = "proven bound", "measured λ", "its bound"
    yield "graph", "n", "d", "s", "`ignore`", *bounds, "uniform", "least squares"
    for graph, n, d, s, proven in CASES:
        random = np.random.default_rng(0)
        sets = [random.permutation(n)[s:] for _ in range(SETS)]
        best = make_code("expander", n=n, s=s, d=d, graph=graph)
        uniform = make_code("expander", n=n, s=s, d=d, graph=graph, decoder="uniform")
        codes = (make_code("ignore", n=n, s=s), uniform, best)
        ignoring, *decoded = (f"{mean_distance(code, sets):.2f}" for code in codes)
        promised = f"{proven / d * math.sqrt(n * s / (n - s)):.2f}" if proven else "none"
        measured = f"{best.eigenvalue:.2f}", f"{best.bound(s):.2f}"
        yield f"`{graph}`", n, d, s, ignoring, promised, *measured, *decoded
