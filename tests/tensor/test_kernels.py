import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import relfit
from relfit.runtime.threads import blas_threads
from relfit.tensor.columns import arrow
from relfit.tensor.columns.column import Tensors
from relfit.tensor.cpu import blas
from relfit.tensor.types import Type

seeded = settings(max_examples=60, derandomize=True, deadline=None)
sizes = st.integers(0, 4)


@seeded
@given(sizes, sizes, sizes, st.booleans(), st.booleans(), st.sampled_from([0.0, -0.5]))
def test_gemm_accumulates_in_any_layout(m, k, n, flip_a, flip_b, scale):
    random = np.random.default_rng(0)
    a = random.normal(size=(k, m)).T if flip_a else random.normal(size=(m, k))
    b = random.normal(size=(n, k)).T if flip_b else random.normal(size=(k, n))
    into = np.ones((m, n))
    blas.gemm(a, b, into, scale)
    np.testing.assert_allclose(into, 1 + scale * a @ b)
    np.testing.assert_allclose(blas.gemm(a, b), a @ b)


@seeded
@given(st.lists(st.none() | st.tuples(st.integers(1, 3), sizes), max_size=6), st.integers(0, 2))
def test_matrices_pass_through_arrow(shapes, skipped):
    items = [shape and np.arange(np.prod(shape), dtype=float).reshape(shape) for shape in shapes]
    expected, kind = [x if x is None else x.tolist() for x in items], Type(2, np.float64)
    lists = arrow.to_lists(Tensors.of(items), kind)
    assert lists.to_pylist() == expected
    again = arrow.from_lists(lists[skipped:], kind)
    assert [x if x is None else x.tolist() for x in again.items()] == expected[skipped:]


@pytest.mark.parametrize(
    "arguments",
    [(np.ones((2, 2)), 2), (np.ones(2), 0), (np.ones(2), 1.5), (np.ones((1, 1, 1)), 1, 1, 1),
     (["a"], 1), ([[1], [1, 2]], 1, 1), (np.ma.masked_equal([1, 2], 1), 1)],
)  # fmt: skip
def test_blocks_refuses_what_it_cannot_cut(arguments):
    with pytest.raises(relfit.Error, match="blocks"):
        relfit.blocks(*arguments)


def test_limits_on_blas_may_end_in_any_order():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = blas_threads(1), blas_threads(3)
    with blas_threads(1):
        pass  # Loads SciPy's library too.
    with threadpool_limits(2):
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == {3}
        second.__exit__(None, None, None)
        assert counts() == {2}
