"""Sums that are kept as their terms, so that they can be added straight into other tensors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from relfit.tensor.aggregate import check_alike
from relfit.tensor.call import Call
from relfit.tensor.columns.column import FEW_ROWS, WORTH_COMPILING, Store, Tensors
from relfit.tensor.columns.rows import Groups
from relfit.tensor.cpu.blas import gemm
from relfit.tensor.types import Array, Shape

# Many products of fewer elements than this cost less as one stacked NumPy call.
WORTH_A_CALL = 1024


class Deferred(Store, ABC):
    def __init__(self, count: int):
        self._count = count
        self.owned = True

    def __len__(self) -> int:
        return self._count

    @property
    def is_pending(self) -> bool:
        return "_data" not in vars(self)

    @cached_property
    def _data(self) -> Array | list[Array]:  # type: ignore[override]
        return self._computed()

    def peek(self, row: int) -> Array | None:
        return None if self.is_pending else self.data[row]

    @abstractmethod
    def _computed(self) -> Array | list[Array]: ...


class Scattered(Deferred):
    """Vectors that are zero, but for each entry's values, added at its positions of `rows`."""

    def __init__(self, shape: Shape, rows: Array, entries: Sequence[Sequence[Array]]):
        super().__init__(shape[0])
        self.shape, self._rows, self._entries = shape, rows, entries

    def add(self, target: Array, places: Array, scales: Array) -> None:
        """Add each vector, times its scale, to its place in `target`, unless that is -1."""
        for positions, values in self._entries:
            if len(self._rows) * target.shape[1] < WORTH_COMPILING:
                used = places[self._rows] >= 0
                rows = self._rows[used]
                np.add.at(target, (places[rows], positions[used]), values[used] * scales[rows])
            else:
                from relfit.tensor.cpu.compiled import add_entries

                add_entries(target, places, scales, self._rows, positions, values)

    def _computed(self) -> Array:
        dense = np.zeros(self.shape, self._entries[0][1].dtype)
        self.add(dense, np.arange(len(dense)), np.ones(len(dense), dense.dtype))
        return dense


class Products(Deferred):
    """For each row, the sum of some products of two matrices, and the shape to give it."""

    def __init__(
        self, terms: list[list[tuple[Array, Array]]], shapes: list[Shape], reads: Sequence[Store]
    ):
        super().__init__(len(terms))
        self._terms, self.shapes, self._reads = terms, shapes, reads

    @property
    def reads(self) -> Sequence[Store]:
        return self._reads

    def add(self, row: int, into: Array, scale: float) -> None:
        for a, b in self._terms[row]:
            gemm(a, b, into.reshape(len(a), b.shape[1]), scale)

    def _computed(self) -> list[Array]:
        sums = []
        for terms, shape in zip(self._terms, self.shapes, strict=True):
            total = gemm(*terms[0])
            for a, b in terms[1:]:
                gemm(a, b, total)
            sums.append(total.reshape(shape))
        return sums


Layout = Literal["as is", "transposed", "row", "column"]


@dataclass(frozen=True)
class Gemm:
    """`matmul` or `outer_product` of two columns, summed over each group if there are groups.

    `layouts` says how to read each argument as a matrix. With `defers`, the products are left
    for an update to add in place. A call gives None for columns that are better left unfused.
    """

    call: Call
    layouts: tuple[Layout, Layout]
    defers: bool = False

    def __call__(
        self, left: Tensors, right: Tensors, groups: Groups | None = None
    ) -> Tensors | None:
        if not (count := count_of_pairs(left, right, groups)):
            return None
        if count > FEW_ROWS:
            if self.layouts == ("column", "row") and groups is not None:
                return _sum_outer_products(left, right, groups)
            if max(left.store.data[0].size, right.store.data[0].size) < WORTH_A_CALL:
                return None
        firsts, first_shapes = _as_matrices(left, self.layouts[0])
        seconds, second_shapes = _as_matrices(right, self.layouts[1])
        shapes = list(map(self.call.shape, zip(first_shapes, second_shapes, strict=True)))
        pairs = list(zip(firsts, seconds, strict=True))
        if groups is None:
            terms = [[pair] for pair in pairs]
        else:
            for members in groups.members:
                for row in members[1:]:
                    check_alike("sum", shapes[members[0]], shapes[row])
            terms = [[pairs[row] for row in members] for members in groups.members]
            shapes = [shapes[members[0]] for members in groups.members]
        products = Products(terms, shapes, (left.store, right.store))
        return Tensors(products if self.defers else Store(products.data))


def count_of_pairs(left: Tensors, right: Tensors, groups: Groups | None) -> int:
    """How many products there are. 0 if either column is a constant, or has a NULL."""
    count = len(left) if groups is None else len(groups.ids)
    is_whole = len(left) == len(right) == count and left.nulls is None and right.nulls is None
    return count if is_whole else 0


def as_matrix(tensor: Array, layout: Layout) -> Array:
    if layout in ("row", "column"):
        return tensor[None] if layout == "row" else tensor[:, None]
    return tensor.T if layout == "transposed" else tensor


def _as_matrices(column: Tensors, layout: Layout) -> tuple[list[Array], list[Shape]]:
    items = column.items()
    matrices = [as_matrix(item, layout) for item in items]
    return matrices, [item.shape for item in (matrices if layout == "transposed" else items)]


def _sum_outer_products(left: Tensors, right: Tensors, groups: Groups) -> Tensors | None:
    a, b = left.store.stack(), right.store.stack()
    if a is None or b is None or groups.count * 4 > len(left):
        return None
    parts = np.split(np.argsort(groups.ids, kind="stable"), groups.sizes.cumsum()[:-1])
    first, second = left.index, right.index
    return Tensors(Store([gemm(a[first[rows]].T, b[second[rows]]) for rows in parts]))
