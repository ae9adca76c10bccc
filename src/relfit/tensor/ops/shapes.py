"""The functions that make a tensor, or rearrange one."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from relfit.tensor.ops.function import Function, shaped
from relfit.tensor.types import Array, Shape, TensorError, described

SIZES = {"n_rows": 0, "n_cols": -1}
"""The functions that read only a tensor's shape, and the axis that each reads."""


def _check_hot(shape: Shape, positions: Array, sizes: Array) -> tuple[Array, Array]:
    if positions.min() >= 0 and positions.max() < sizes.min():
        return positions, sizes
    if (wrong := (positions < 0) | (positions >= sizes)).any():
        position, size = (np.broadcast_to(x, wrong.shape)[wrong][0] for x in (positions, sizes))
        raise TensorError(f"one_hot needs a whole number from 0 to {size - 1}, not {position}")
    return positions, sizes


def _one_hot(positions: Array, size: int) -> Array:
    hot: Array = np.equal.outer(positions, np.arange(size))
    if not (found := hot.any(-1)).all():
        wrong = np.extract(~found, positions)[0]
        raise TensorError(f"one_hot needs a whole number from 0 to {size - 1}, not {wrong:g}")
    return hot


def _reshape(rank: int, x: Array, *sizes: int) -> Array:
    return x.reshape(*x.shape[:-rank], *sizes)


def _reshaped(shape: Shape, *sizes: Shape) -> Shape:
    wanted = tuple(size for (size,) in sizes)
    if math.prod(wanted) != math.prod(shape):
        raise TensorError(
            f"mismatched shapes: reshape cannot make {described(wanted)} of {described(shape)}"
        )
    return wanted


def _concatenate(rank: int, *parts: Array) -> Array:
    rows = np.broadcast_shapes(*(part.shape[:-rank] for part in parts))
    parts = tuple(part for part in parts if part.shape[-rank]) or parts[:1]
    return np.concatenate([np.broadcast_to(x, (*rows, *x.shape[-rank:])) for x in parts], -rank)


def _concatenated(first: Shape, second: Shape) -> Shape:
    """A matrix with no rows may have lost its width."""
    if first[0] and second[0] and first[1:] != second[1:]:
        given = f"{described(first)} and {described(second)}"
        raise TensorError(f"mismatched shapes: || cannot take {given}")
    return (first[0] + second[0], *(first if first[0] or not second[0] else second)[1:])


def _diagonal_matrix(v: Array) -> Array:
    return np.where(np.eye(v.shape[-1], dtype=bool), v[..., None], 0)


def _repeat(x: Any, *sizes: int) -> Array:
    """A view, as `np.broadcast_to` gives in five times as long."""
    x = np.asarray(x, order="C")
    return np.ndarray(x.shape + sizes, x.dtype, x, strides=x.strides + (0,) * len(sizes))


_SAME = "(n)->(n) | (m,n)->(m,n)"
_SIZED = "n->(n) | m,n->(m,n)"
_view = partial(shaped, gives_view=True)
_copy = partial(_view, kernel=np.asarray, derivatives="g", loop="{0}")
_reshaping = partial(_view, "reshape", shape=_reshaped)
_joining = partial(shaped, "_concatenate", shape=_concatenated)

SHAPES = [
    _copy("vector", "(n)->(n)"),
    _copy("matrix", "(m,n)->(m,n)"),
    _copy("float32", _SAME, precision="32"),
    _copy("float64", _SAME, precision="64"),
    shaped("zeros", _SIZED, lambda *shape: np.zeros(shape), "0", loop="0"),
    shaped("ones", _SIZED, lambda *shape: np.ones(shape), "0", loop="1"),
    shaped("identity", "n->(n,n)", np.eye, "0"),
    shaped(
        "one_hot",
        "int,n->(n)",
        _one_hot,
        "0",
        loop="np.int32({n}) == np.int32({0})",
        locate=_check_hot,
        precision="context",
    ),
    shaped("one_hot", "(m),n->(m,n)", _one_hot, "0", precision="context", may_fail=True),
    _view("t", "(m,n)->(n,m)", lambda x: x.mT, "t(g)", loop="{0}"),
    shaped("diag", "(n)->(n,n)", _diagonal_matrix, "diag(g)"),
    _view("diag", "(n,n)->(n)", partial(np.diagonal, axis1=-2, axis2=-1), "diag(g)", loop="{0}"),
    _reshaping("(k),n->(n) | (k),m,n->(m,n)", partial(_reshape, 1), "reshape(g, n_cols(a))"),
    _reshaping(
        "(j,k),n->(n) | (j,k),m,n->(m,n)", partial(_reshape, 2), "reshape(g, n_rows(a), n_cols(a))"
    ),
    _view(
        "_flatten",
        "(m,n)->(k)",
        lambda x: _reshape(2, x, math.prod(x.shape[-2:])),
        "reshape(g, n_rows(a), n_cols(a))",
        shape=lambda shape: (math.prod(shape),),
    ),
    _joining(
        "(j),(k)->(n)",
        partial(_concatenate, 1),
        "_window(g, 0, n_cols(a)); _window(g, n_cols(a), n_cols(b))",
    ),
    _joining(
        "(h,i),(j,k)->(m,n)",
        partial(_concatenate, 2),
        "_window(g, 0, n_rows(a)); _window(g, n_rows(a), n_rows(b))",
    ),
    _view("_repeat", "(),n->(n) | (),m,n->(m,n)", _repeat, "total(g)", loop="{0}"),
    _view("_as_columns", "(m),n->(m,n)", _repeat, "row_sums(g)", loop="{0}"),
    _view("_as_rows", "(n),m->(m,n)", lambda v, m: _repeat(v, m).mT, "col_sums(g)", loop="{0}"),
    shaped("n_rows", "(m,n)->int", len, "0", stacks=False),
    shaped("n_cols", "(n)->int | (m,n)->int", lambda x: x.shape[-1], "0", stacks=False),
]


@cache
def vector_of(count: int) -> Function:
    """The function that makes a vector of so many numbers."""
    return shaped(
        "vector",
        f"{','.join(['()'] * count)}->({count})",
        lambda *numbers: np.stack(np.broadcast_arrays(*numbers), -1),
        ";".join(f"gather(g, {k})" for k in range(count)),
    )
