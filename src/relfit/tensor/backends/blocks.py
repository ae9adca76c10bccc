"""The kernels on single blocks: a call, a sum, and a sum of products."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from relfit.tensor.cpu.blas import axpy, gemm
from relfit.tensor.ops.call import Call
from relfit.tensor.ops.function import Kernel
from relfit.tensor.types import Array, Shape

Layout = Literal["as is", "transposed", "row", "column"]
"""How a tensor is read as a matrix."""

AGGREGATES: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}
VIEWS: dict[Layout, Any] = {
    "as is": lambda x: x,
    "transposed": lambda x: x.T,
    "row": lambda x: x[None],
    "column": lambda x: x[:, None],
}


class BlockKernels:
    """They work on arrays. A back end with another kind of block has a subclass."""

    def of_call(self, call: Call) -> Kernel:
        return call.apply

    def copy(self, block: Array) -> Array:
        return block.copy()

    def zeros(self, shape: Shape, dtype: Any) -> Array:
        return np.zeros(shape, dtype)

    def combine(self, name: str, first: Any, *rest: Any) -> Any:
        ufunc = AGGREGATES[name]
        if not np.ndim(first):
            return float(ufunc.reduce([first, *rest]))
        total = ufunc(first, rest[0]) if rest else first.copy()
        for block in rest[1:]:
            ufunc(total, block, out=total)
        return total

    def sum_products(self, layouts: Sequence[Layout], shape: Shape, *factors: Array) -> Array:
        """`factors` are a left and a right one in turn."""
        left, right = VIEWS[layouts[0]], VIEWS[layouts[1]]
        total = gemm(left(factors[0]), right(factors[1]))
        for k in range(2, len(factors), 2):
            gemm(left(factors[k]), right(factors[k + 1]), total)
        return total.reshape(shape)

    def add_products(
        self, overwrite: bool, layouts: Sequence[Layout], base: Array, scale: float, *factors: Array
    ) -> Array:
        total = base if overwrite else base.copy()
        for k in range(0, len(factors), 2):
            a, b = VIEWS[layouts[0]](factors[k]), VIEWS[layouts[1]](factors[k + 1])
            gemm(a, b, total.reshape(len(a), b.shape[1]), scale)
        return total

    def add_scaled(self, overwrite: bool, base: Array, scale: float, change: Array) -> Array:
        total = base if overwrite else base.copy()
        axpy(change, total, scale)
        return total
