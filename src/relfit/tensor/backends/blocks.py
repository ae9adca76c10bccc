"""Kernels that add up blocks, and products of blocks."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from relfit.tensor.cpu.blas import axpy, gemm
from relfit.tensor.types import Array, Shape

Layout = Literal["as is", "transposed", "row", "column"]
"""How a tensor is read as a matrix."""

AGGREGATES: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}
_VIEWS: dict[Layout, Any] = {
    "as is": lambda x: x,
    "transposed": lambda x: x.T,
    "row": lambda x: x[None],
    "column": lambda x: x[:, None],
}


def combine(ufunc: np.ufunc, first: Any, *rest: Any) -> Any:
    if not np.ndim(first):
        return float(ufunc.reduce([first, *rest]))
    total = ufunc(first, rest[0]) if rest else first.copy()
    for block in rest[1:]:
        ufunc(total, block, out=total)
    return total


def sum_products(layouts: Sequence[Layout], shape: Shape, *factors: Array) -> Array:
    """`factors` are a left and a right one in turn."""
    left, right = _VIEWS[layouts[0]], _VIEWS[layouts[1]]
    total = gemm(left(factors[0]), right(factors[1]))
    for k in range(2, len(factors), 2):
        gemm(left(factors[k]), right(factors[k + 1]), total)
    return total.reshape(shape)


def add_products(
    overwrite: bool, layouts: Sequence[Layout], base: Array, scale: float, *factors: Array
) -> Array:
    total, left, right = base if overwrite else base.copy(), _VIEWS[layouts[0]], _VIEWS[layouts[1]]
    for k in range(0, len(factors), 2):
        a, b = left(factors[k]), right(factors[k + 1])
        gemm(a, b, total.reshape(len(a), b.shape[1]), scale)
    return total


def add_scaled(overwrite: bool, base: Array, scale: float, change: Array) -> Array:
    total = base if overwrite else base.copy()
    axpy(change, total, scale)
    return total
