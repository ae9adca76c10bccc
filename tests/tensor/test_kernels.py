import asyncio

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


@pytest.mark.skipif(not blas.has_wide_registers(), reason="BLAS takes all products here")
@seeded
@given(
    st.permutations([st.integers(8, 70), st.integers(200, 300), st.integers(700, 1100)]).flatmap(
        lambda sizes: st.tuples(*sizes)
    ),
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from([np.float32, np.float64]),
    st.integers(2, 7),
)
def test_large_products_are_exact_on_whole_numbers_and_alike_on_any_threads(
    shape, flips, dtype, threads
):
    random = np.random.default_rng(0)

    def matrices(draw):
        pairs = zip((shape[:2], shape[1:]), flips, strict=True)
        return [np.array(draw(size), dtype, order="CF"[flip]) for size, flip in pairs]

    a, b = matrices(lambda size: random.integers(-9, 10, size))
    expected, into = a.astype(float) @ b, np.ones((shape[0], shape[2]), dtype)
    rough = matrices(random.standard_normal)
    with blas.limited(1):
        alone = blas.gemm(*rough)
    with blas.limited(threads):
        np.testing.assert_array_equal(blas.gemm(a, b), expected)
        np.testing.assert_array_equal(blas.gemm(a, b, into, -0.5), 1 - expected / 2)
        np.testing.assert_array_equal(blas.gemm(*rough), alone)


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


def test_threads_that_multiply_at_once_do_not_disturb_each_other():
    def wrong_products(size):
        a = np.random.default_rng(size).integers(0, 9, (size, size)).astype(np.float32)
        expected = a.astype(float) @ a
        return sum(not np.array_equal(blas.gemm(a, a), expected) for _ in range(100))

    async def together():
        wrong_products(120)  # The threads inherit this context.
        return await asyncio.gather(*(asyncio.to_thread(wrong_products, n) for n in (200, 300)))

    assert asyncio.run(together()) == [0, 0]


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
