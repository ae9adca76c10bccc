import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from relfit.formula import Block, BlockLayout, Slot
from relfit.regression.matrix.cholesky import inverse_cholesky
from relfit.regression.matrix.operator import MatrixOperator

seeded = settings(max_examples=60, derandomize=True, deadline=None)
seeds = st.integers(0, 2**32)


@seeded
@given(seeds, st.integers(1, 700), st.integers(1, 70), st.integers(0, 3), st.booleans())
def test_products_equal_those_of_the_dense_matrix(seed, rows, numeric, factors, compiled):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 6, factors)
    codes = np.array([random.integers(0, size, rows) for size in sizes], np.int32)
    block = Block(
        random.normal(size=(numeric, rows)), codes.reshape(factors, rows), np.empty((0, rows))
    )
    numbers = iter(range(1000))

    def columns(count):
        return np.array([next(numbers) if random.random() < 0.8 else -1 for _ in range(count)])

    dense = columns(numeric)
    owners = random.integers(0, factors, 4) if factors else []
    slots = tuple(Slot(f, random.integers(numeric), columns(sizes[f])) for f in owners)
    layout = BlockLayout(next(numbers), dense, slots)
    x, matrix = layout.matrix(block), MatrixOperator(layout, rows=10**9 * compiled)
    beta, r, w = (
        random.normal(size=(2, layout.width)),
        random.normal(size=(2, rows)),
        random.random(rows),
    )
    gram = np.zeros(matrix.gram_size)
    assert_allclose(matrix.unpack(matrix.sandwich(block, w, gram, r[0])), r[0] @ x, atol=1e-10)
    assert_allclose(matrix.matvec(block, matrix.pack(beta)), beta @ x.T, atol=1e-10)
    assert_allclose(matrix.unpack(matrix.transpose_matvec(block, r)), r @ x, atol=1e-10)
    assert_allclose(matrix.unpack_moments(matrix.moments(block, w)), [w @ x, w @ x**2], atol=1e-10)
    assert_allclose(matrix.unpack_gram(gram), x.T @ (w[:, None] * x), atol=1e-10)
    without_scores = np.zeros_like(gram)
    assert not matrix.sandwich(block, w, without_scores).any()
    assert_allclose(without_scores, gram, atol=1e-10)


@settings(seeded, max_examples=20)
@given(seeds, st.integers(2, 600))
def test_cholesky_passes_over_the_later_of_dependent_columns(seed, width):
    random = np.random.default_rng(seed)
    x = random.normal(size=(2 * width + 5, width))
    dependent = (random.random(width) < 0.1) & (np.arange(width) > 0)
    for j in np.flatnonzero(dependent):
        x[:, j] = x[:, random.integers(0, j, 2)].mean(axis=1)
    gram = x.T @ x
    root = inverse_cholesky(gram.copy(), 1e-10 * gram.diagonal())
    assert (root.kept == ~dependent).all()
    inverse = np.linalg.inv(gram[np.ix_(root.kept, root.kept)])
    assert_allclose(root.variances()[root.kept], inverse.diagonal(), rtol=1e-9)
    assert_allclose(x @ root.inverse[:, dependent], 0, atol=1e-9)
