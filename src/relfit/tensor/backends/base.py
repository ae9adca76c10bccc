"""The interface of a back end, and each operation on columns in terms of kernels on blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from relfit.arrays import Mask
from relfit.tensor.backends.blocks import BlockKernels, Layout
from relfit.tensor.backends.lazy import Products
from relfit.tensor.columns.column import (
    Block,
    Numbers,
    Operand,
    Store,
    Tensors,
    common_length,
    concatenated,
    either,
)
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.ops import draws
from relfit.tensor.ops.call import Call, CallTree, built_in
from relfit.tensor.ops.function import Kernel
from relfit.tensor.ops.linear_algebra import PRODUCTS
from relfit.tensor.ops.shapes import SIZES
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import NUMBER, Array, Shape, TensorError, Type, described


class Value:
    """Gives the column for a term, or for one of its arguments. Each is computed once."""

    def __init__(self, apply: "Callable[[CallTree, Value], Operand]", columns: Sequence[Operand]):
        self._apply = apply
        self._known: dict[CallTree | int, Operand] = dict(enumerate(columns))

    def __call__(self, part: CallTree | int) -> Operand:
        if isinstance(part, CallTree) and part not in self._known:
            self._known[part] = self._apply(part, self)
        return self._known[part]


class OutOfRangeError(Exception):
    """These rows have a subscript past the end, and so are NULL."""

    def __init__(self, rows: Mask):
        self.rows = rows


class Backend(ABC):
    """Runs the tensor operations of a plan.

    A back end need only `launch` kernels on its own kind of block. It may override the operations
    on columns where it has a quicker way.
    """

    kernels = BlockKernels()

    @abstractmethod
    def launch(
        self, kernel: Kernel, rows: Sequence[Sequence[Any]], shapes: Sequence[Shape], dtype: Any
    ) -> list[Block]:
        """The kernel's result for each row of arguments, which are blocks and plain values."""

    def dtype(self, block: Block) -> type[np.generic]:
        dtype: type[np.generic] = np.dtype(block.dtype).type
        return dtype

    def blocks(self, column: Operand) -> list[Block]:
        return column.items()

    def column(self, blocks: list[Block], kind: Type) -> Operand:
        return Tensors(Store(blocks)) if kind.rank else Numbers(np.array(blocks, kind.dtype))

    def products(self, *arguments: Any) -> Products:
        """Products that this back end will multiply. The arguments are the others of that class."""
        return Products(self.multiply, *arguments)

    def evaluate(
        self,
        term: CallTree,
        columns: Sequence[Operand],
        groups: Groups | None = None,
        averages: bool = False,
    ) -> Operand:
        """The term for each row, or else its sum or its average over each group.

        A column of one row is a constant. A row in which any column is NULL gives NULL.
        """
        count = common_length(columns) if groups is None else len(groups)
        if groups is not None and 0 < count == common_length(columns) and groups.are_single:
            return self.evaluate(term, columns).take(groups.samples)
        nulls = reduce(either, [column.nulls for column in columns])
        if count and (nulls is None or not nulls.any()):
            try:
                if nulls is not None:
                    columns = list(map(_without_mask, columns))
                if groups is None:
                    return self._evaluate(term, columns, count, None)
                sums = self._evaluate(term, columns, count, dense := groups.dense)
                return self._finish(sums, term.call.result, dense, averages).take(groups.places)
            except OutOfRangeError as error:
                nulls = error.rows
        if nulls is None or not count:
            rank, dtype = term.call.result
            empty = Tensors(Store([])) if rank else Numbers(np.empty(0, dtype))
            return empty if groups is None else empty.take(groups.places)
        present = _present(columns, nulls, count)
        taken = [_without_mask(x.take(present)) if len(x) == count else x for x in columns]
        if groups is not None:
            return self.evaluate(term, taken, groups.take(present), averages)
        return self.evaluate(term, taken if len(present) else [taken[0].take(present)]).take(
            present.undone(count)
        )

    def reduce(self, name: str, column: Operand, kind: Type, groups: Groups) -> Operand:
        """SUM, AVG, MIN or MAX of each group, by element. They skip NULL."""
        if column.nulls is not None:
            present = _present([column], column.nulls, len(column))
            column, groups = _without_mask(column.take(present)), groups.take(present)
        if groups.are_single:
            return column.take(groups.samples)
        dense = groups.dense
        combined = self._reduce("sum" if name == "avg" else name, column, kind, dense)
        return self._finish(combined, kind, dense, name == "avg").take(groups.places)

    def update(
        self, base: Tensors, rows: Rows, change: Tensors, scales: Numbers, overwrite: bool
    ) -> Tensors:
        """`base`, with `scales * change` added to some `rows`. The shapes are known to agree."""
        blocks, overwrite = self.blocks(base), overwrite and base.is_distinct
        dtype, store = self.dtype(blocks[0]), change.store
        factors = _spread(self.blocks(scales), len(rows))
        if isinstance(store, Products) and store.is_pending:
            kernel = partial(self.kernels.add_products, overwrite, store.layouts)
            factors_of = store.factors(self.blocks)
            terms = [factors_of[row] for row in change.index.tolist()]
        else:
            kernel = partial(self.kernels.add_scaled, overwrite)
            terms = [[block] for block in self.blocks(change)]
        changed = zip(rows.listed, factors, terms, strict=True)
        given = [(blocks[row], factor, *own) for row, factor, own in changed]
        new = self.launch(kernel, given, [own[0].shape for own in given], dtype)
        results = dict(zip(rows.listed, new, strict=True))
        if not overwrite and (rest := sorted({*range(len(blocks))} - results.keys())):
            given, shapes = [(blocks[row],) for row in rest], [blocks[row].shape for row in rest]
            copies = self.launch(self.kernels.copy, given, shapes, dtype)
            results.update(zip(rest, copies, strict=True))
        updated = [results.get(row, block) for row, block in enumerate(blocks)]
        return _tensors(self.column(updated, Type(len(blocks[0].shape), self.dtype(blocks[0]))))

    def zero_filled(self, column: Tensors, like: Tensors, kind: Type) -> Tensors:
        """The column, with zeros in the shape of `like` for each NULL."""
        blocks, shapes = self.blocks(column), like.shapes()
        rows = [row for row, block in enumerate(blocks) if block is None]
        given = [(shapes[row], kind.dtype) for row in rows]
        zeros = self.launch(self.kernels.zeros, given, [shapes[row] for row in rows], kind.dtype)
        for row, block in zip(rows, zeros, strict=True):
            blocks[row] = block
        filled = _tensors(self.column(blocks, kind))
        column.store.owned = filled.store.owned = False
        return filled

    def multiply(self, products: Products) -> list[Block]:
        """Each row's sum of products."""
        factors = products.factors(self.blocks)
        given = [(shape, *own) for shape, own in zip(products.shapes, factors, strict=True)]
        kernel = partial(self.kernels.sum_products, products.layouts)
        return self.launch(kernel, given, products.shapes, factors[0][0].dtype)

    # The rest is for columns that have rows and no NULL, and groups that are not empty.

    def collect(self, column: Operand, groups: Groups, dtype: Any) -> Tensors:
        """Each group's numbers as a vector, or its vectors as a matrix."""
        ordered = column.take(Rows(groups.order))
        if isinstance(ordered, Tensors) and ordered.shape is None:
            rows, stretches = ordered.items(), zip(groups.starts, groups.sizes, strict=True)
            parts = [rows[at : at + size] for at, size in stretches]
            for part in parts:
                check_alike("matrix", [row.shape for row in part])
            return Tensors(Store([np.array(part, dtype) for part in parts]))
        values = ordered.stack() if isinstance(ordered, Tensors) else ordered.values
        return cut(values.astype(dtype, copy=False), groups)

    def _evaluate(
        self, term: CallTree, columns: Sequence[Operand], count: int, groups: Groups | None
    ) -> Operand:
        if term.call.name in SIZES:
            return _sizes(_tensors(columns[0]), SIZES[term.call.name])
        value = Value(self._apply, columns)
        if groups is not None and _is_product(term.call):
            return self._products(term, value, groups)
        result = value(term)
        if len(result) != count:
            result = result.take(Rows.repeated(count))
        return result if groups is None else self._reduce("sum", result, term.call.result, groups)

    def _apply(self, term: CallTree, value: Value) -> Operand:
        call = term.call
        if _is_product(call):
            return self._products(term, value, None)
        columns = keyed(call, list(map(value, term.arguments)))
        count = common_length(columns)
        lists = [
            _spread(list(_numbers(x).values) if role is Role.KEYS else self.blocks(x), count)
            for x, role in zip(columns, call.roles, strict=True)
        ]
        rows: list[Any] = list(zip(*lists, strict=True))
        if call.function.locate:
            rows = _located(call, rows)
        return self._launch_distinct(self.kernels.of_call(call), rows, call.shape_for, call.result)

    def _launch_distinct(
        self, kernel: Kernel, rows: list[Any], shape: Callable[[Any], Shape], kind: Type
    ) -> Operand:
        """A join repeats blocks. What is computed from those alone is computed once."""
        places: dict[tuple[int, ...], int] = {}
        index = [places.setdefault(tuple(map(id, row)), len(places)) for row in rows]
        distinct = list(dict(zip(index, rows, strict=True)).values())
        blocks = self.launch(kernel, distinct, list(map(shape, distinct)), kind.dtype)
        column = self.column(blocks, kind)
        return column if len(distinct) == len(rows) else column.take(Rows(np.array(index)))

    def _products(self, term: CallTree, value: Value, groups: Groups | None) -> Tensors:
        """They are put off, since an update can add them to its base with no array between."""
        call, sides, layouts = term.call, [], list[Layout]()
        vectors: list[Layout] = ["row", "column"] if call.name == "matmul" else ["column", "row"]
        for argument, given, vector in zip(term.arguments, call.arguments, vectors, strict=True):
            if isinstance(argument, CallTree) and argument.call.name == "t":
                sides.append(_tensors(value(argument.arguments[0])))
                layouts.append("transposed")
            else:
                sides.append(_tensors(value(argument)))
                layouts.append(vector if given.rank == 1 else "as is")
        count = common_length(sides) if groups is None else len(groups)
        every = Rows.repeated(count)
        left, right = (side if len(side) == count else side.take(every) for side in sides)
        read = (
            [shape[::-1] for shape in side.shapes()] if layout == "transposed" else side.shapes()
            for side, layout in zip((left, right), layouts, strict=True)
        )
        shapes = list(map(call.shape, zip(*read, strict=True)))
        members = tuple((row,) for row in range(count)) if groups is None else groups.members
        totals = [check_alike("sum", [shapes[row] for row in rows]) for rows in members]
        return Tensors(self.products(left, right, tuple(layouts), members, totals))

    def _reduce(self, name: str, column: Operand, kind: Type, groups: Groups) -> Operand:
        blocks = self.blocks(column)
        terms = [[blocks[row] for row in rows] for rows in groups.members]
        shapes = [check_alike(name, [np.shape(x) for x in own]) for own in terms]
        kernel = partial(self.kernels.combine, name)
        return self.column(self.launch(kernel, terms, shapes, kind.dtype), kind)

    def _finish(self, sums: Operand, kind: Type, groups: Groups, averages: bool) -> Operand:
        if not averages:
            return sums
        if "divisors" not in groups.memo:
            groups.memo["divisors"] = Numbers(groups.sizes.astype(np.float64))
        division = CallTree.of(built_in("/", kind, NUMBER))
        return self.evaluate(division, (sums, groups.memo["divisors"]))

    def _by_class(
        self,
        term: CallTree,
        columns: Sequence[Operand],
        classes: Array,
        evaluate: Callable[[CallTree, Sequence[Operand], int, None], Operand],
    ) -> Operand:
        """Rows of one shape are a batch of their own."""
        distinct, ids = np.unique(classes, return_inverse=True)
        groups, parts = Groups(ids, len(distinct)), list[Any]()
        for index in np.split(groups.order, groups.starts[1:]):
            own = [x.take(Rows(index)) if len(x) > 1 else x for x in columns]
            try:
                parts.append(evaluate(term, own, len(index), None))
            except OutOfRangeError as error:
                missing = np.zeros(len(ids), bool)
                missing[index] = error.rows
                raise OutOfRangeError(missing) from None
        back = Rows(groups.order).undone(len(ids))
        if term.call.result.rank:
            return concatenated(parts).take(back)
        return Numbers(np.concatenate([part.values for part in parts])).take(back)


def keyed(call: Call, arguments: list[Any]) -> list[Any]:
    """The arguments, with a random function's keys turned into one column of states."""
    if not call.signature.is_random:
        return arguments
    first = len(call.roles) - 1
    keys = [column.values for column in arguments[first:]]
    return [*arguments[:first], Numbers(draws.states(call.seed, call.name, keys))]


def cut(values: Array, groups: Groups) -> Tensors:
    """A tensor for each group, in the memory of `values`, which has the rows of each in turn."""
    if (groups.sizes == groups.sizes[0]).all():
        return Tensors(Store(values.reshape(groups.count, groups.sizes[0], *values.shape[1:])))
    return Tensors(Store(np.split(values, groups.starts[1:])))


def check_alike(name: str, shapes: Sequence[Shape]) -> Shape:
    for shape in shapes:
        if shape != shapes[0]:
            given = f"{described(shapes[0])} and {described(shape)}"
            raise TensorError(f"mismatched shapes: {name} cannot take {given}")
    return shapes[0]


def _is_product(call: Call) -> bool:
    return call.name in PRODUCTS and call.function.is_built_in and not call.converts


def _sizes(column: Tensors, axis: int) -> Numbers:
    if (shape := column.shape) is None:
        return Numbers(np.array([shape[axis] for shape in column.shapes()]))
    return Numbers(np.array([shape[axis]])).take(Rows.repeated(len(column)))


def _located(call: Call, rows: list[Any]) -> list[Any]:
    assert call.function.locate
    tensors = int(call.roles[0] is Role.TENSOR)
    found = [
        call.function.locate(np.shape(row[0]), *(np.array([x]) for x in row[tensors:]))
        for row in rows
    ]
    if (missing := np.concatenate([own[0] for own in found]) < 0).any():
        raise OutOfRangeError(missing)
    return [
        (*row[:tensors], *map(np.ndarray.item, own)) for row, own in zip(rows, found, strict=True)
    ]


def _present(columns: Sequence[Operand], nulls: Any, count: int) -> Rows:
    """The same object for the same join, so that what is derived from it outlives a step."""
    for column in columns:
        if column.rows is not None and column.rows.missing is nulls and len(column) == count:
            return column.rows.present
    return Rows.where(~np.broadcast_to(nulls, count))


def _without_mask(column: Operand) -> Operand:
    """A column that could have had a NULL, but has none."""
    if column.nulls is None:
        return column
    if isinstance(column, Tensors) or column.source.is_remote:
        assert column.rows is not None
        return column.source.take(column.rows.inner)
    return Numbers(column.values)


def _spread(items: list[Any], count: int) -> list[Any]:
    return items if len(items) == count else items * count


def _tensors(column: Operand) -> Tensors:
    assert isinstance(column, Tensors)
    return column


def _numbers(column: Operand) -> Numbers:
    assert isinstance(column, Numbers)
    return column
