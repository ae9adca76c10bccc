from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relfit.coding import make_code
from relfit.coding.cyclic import CyclicCode, bch, group_sizes
from relfit.errors import Error

EXACT = ["fractional", "random-cyclic", "reed-solomon", "bch"]


def valid(scheme, n, s):
    return scheme != "bch" or (n - s) % 2 == 1


def sum_error(code, alive):
    """Encode real results, decode them, and compare with their plain sum."""
    parts = np.random.default_rng(0).uniform(1, 2, (code.n, 3)) * [1e-12, 1, 1e12]
    weights = code.decode(alive)
    assert not np.delete(weights, list(alive)).any()
    return np.abs(weights @ (code.matrix @ parts) / parts.sum(axis=0) - 1).max()


@pytest.mark.parametrize("scheme", EXACT)
@pytest.mark.parametrize("n", range(1, 12))
def test_every_set_of_stragglers_decodes(scheme, n):
    for s in range(n):
        if valid(scheme, n, s):
            code = make_code(scheme, n=n, s=s)
            assert (np.count_nonzero(code.matrix, axis=0) == s + 1).all()
            for alive in [*combinations(range(n), n - s), range(n)]:
                assert np.abs(code.decode(alive) @ code.matrix - 1).max() < 1e-9


@pytest.mark.parametrize("scheme", EXACT)
def test_too_few_workers_give_the_right_sum_or_an_error(scheme):
    code = make_code(scheme, n=8, s=3)
    for alive in (alive for size in range(5) for alive in combinations(range(8), size)):
        with suppress(Error):
            assert sum_error(code, alive) < 1e-8
    with pytest.raises(Error, match=r"too few workers .* any 5 of the 8"):
        code.decode(range(4))


@pytest.mark.parametrize("scheme", EXACT)
@pytest.mark.parametrize(("n", "s"), [(100, 3), (101, 10), (96, 25), (128, 31)])
def test_runs_of_neighbours_decode_in_large_clusters(scheme, n, s):
    code = make_code(scheme, n=n, s=s)
    for first in range(n):
        assert sum_error(code, (first + np.arange(s, n)) % n) < 1e-8


def test_one_long_code_refuses_a_run_of_neighbours_but_not_scattered_stragglers():
    code = CyclicCode([bch(129, 32)], 32)
    with pytest.raises(Error, match="amplify rounding"):
        code.decode(range(32, 129))
    assert sum_error(code, [worker for worker in range(129) if worker % 4 != 1]) < 1e-8


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(EXACT), st.integers(2, 120), st.data())
def test_a_sum_is_never_wrong(scheme, n, data):
    s = data.draw(st.integers(0, n - 1).filter(lambda s: valid(scheme, n, s)))
    first, gone = data.draw(st.integers(0, n - 1)), data.draw(st.integers(0, s + 1))
    code = make_code(scheme, n=n, s=s, seed=first)
    assert s > 16 or sum_error(code, range(n)) < 1e-8
    try:
        error = sum_error(code, (first + np.arange(gone, n)) % n)
    except Error:
        return
    assert error < 1e-7


@pytest.mark.parametrize("parity", [False, True])
def test_groups_hold_every_worker_and_bear_the_stragglers(parity):
    for n in range(1, 150):
        for s in range((n + 1) % 2 if parity else 0, n, 2 if parity else 1):
            sizes = group_sizes(n, s, parity=parity)
            assert sum(sizes) == n
            assert all(size > s and (not parity or (size - s) % 2) for size in sizes)


@pytest.mark.parametrize(("n", "s", "powers"), [(6, 3, [2, 3, 4]), (7, 4, [2, 3, 4, 5])])
def test_bch_has_the_roots_of_the_papers_examples(n, s, powers):
    matrix = make_code("bch", n=n, s=s).matrix
    generator = np.poly(np.exp(2j * np.pi * np.array(powers) / n))
    assert matrix.dtype == float
    np.testing.assert_allclose(matrix[: s + 1, 0] / matrix[0, 0], generator, atol=1e-12)
    np.testing.assert_array_equal(matrix[:, 1], np.roll(matrix[:, 0], 1))


def test_reed_solomon_columns_are_values_of_a_low_degree_polynomial():
    coefficients = np.fft.fft(make_code("reed-solomon", n=9, s=3).matrix, axis=0)
    assert np.abs(coefficients[6:]).max() < 1e-12 < np.abs(coefficients[:6]).min()


def test_fractional_repetition_repeats_blocks():
    expected = np.kron(np.eye(2), np.ones((3, 3)))
    np.testing.assert_array_equal(make_code("fractional", n=6, s=2).matrix, expected)


def test_the_seed_fixes_the_random_code():
    first, again, other = (make_code("random-cyclic", n=6, s=2, seed=k).matrix for k in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
