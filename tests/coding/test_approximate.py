import math
from itertools import combinations

import numpy as np
import pytest

from relfit.coding import make_code


def distance(code, alive):
    weights = code.decode(alive)
    assert not np.delete(weights, list(alive)).any()
    return np.linalg.norm(weights @ code.matrix - 1)


def test_ignoring_stragglers_misses_by_the_root_of_their_number():
    code = make_code("ignore", n=9, s=4)
    assert distance(code, range(5)) == code.bound(4) == 2


@pytest.mark.parametrize("n", range(2, 14))
def test_random_graphs_are_simple_and_regular(n):
    for d in (d for d in range(1, n) if n * d % 2 == 0):
        code = make_code("expander", n=n, d=d, seed=n)
        adjacency = code.matrix * d
        assert set(np.unique(adjacency.round(12))) == {0, 1}
        assert np.array_equal(adjacency, adjacency.T)
        assert not adjacency.diagonal().any()
        np.testing.assert_allclose(adjacency.sum(axis=0), d)
        spectrum = np.sort(np.abs(np.linalg.eigvalsh(adjacency)))
        assert code.eigenvalue == pytest.approx(spectrum[-2])
        assert d <= 2 or code.eigenvalue < d - 1e-6


def test_a_large_random_graph_is_nearly_ramanujan_and_follows_its_seed():
    first, again, other = (make_code("expander", n=301, d=6, seed=seed) for seed in (1, 1, 2))
    assert first.eigenvalue < 2 * math.sqrt(5) + 0.1
    assert np.array_equal(first.matrix, again.matrix)
    assert not np.array_equal(first.matrix, other.matrix)


@pytest.mark.parametrize("s", range(5))
def test_least_squares_beats_the_uniform_decoder_which_keeps_its_bound(s):
    best = make_code("expander", n=10, d=4)
    uniform = make_code("expander", n=10, d=4, decoder="uniform")
    for alive in combinations(range(10), 10 - s):
        assert set(uniform.decode(alive)) - {0} == {10 / (10 - s)}
        assert distance(best, alive) - 1e-12 <= distance(uniform, alive) <= best.bound(s) + 1e-12


@pytest.mark.parametrize(
    ("graph", "n", "d", "most"),
    [
        ("margulis", 4, 8, 5 * math.sqrt(2)),
        ("margulis", 484, 8, 5 * math.sqrt(2)),
        ("lps", 60, 14, 2 * math.sqrt(13)),
        ("lps", 60, 30, 2 * math.sqrt(29)),
        ("lps", 1092, 6, 2 * math.sqrt(5)),
        ("lps", 1092, 18, 2 * math.sqrt(17)),
    ],
)
def test_explicit_graphs_have_their_proven_spectrum(graph, n, d, most):
    code = make_code("expander", n=n, d=d, graph=graph, decoder="uniform")
    np.testing.assert_allclose(code.matrix.sum(axis=0), 1)
    np.testing.assert_allclose(code.matrix.sum(axis=1), 1)
    assert code.eigenvalue <= most
    assert distance(code, range(n // 4, n)) <= code.bound(n // 4) + 1e-12
