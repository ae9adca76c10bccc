"""Tensors as Arrow's (nested) lists, and arrays cut into tables of blocks."""

import math
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.tensor.columns.column import Store, Tensors
from relfit.tensor.columns.rows import Rows
from relfit.tensor.types import Array, TensorError, Type

# A field with this metadata holds tensors, not plain lists.
MARK = {b"relfit": b"tensor"}


def list_type(kind: Type) -> pa.DataType:
    result = pa.from_numpy_dtype(kind.dtype)
    for _ in range(kind.rank):
        result = pa.list_(result)
    return result


def from_lists(lists: pa.Array, kind: Type) -> Tensors:
    """A column that shares the memory of `lists`."""
    if lists.null_count:
        present = Rows.where(lists.is_valid().to_numpy(zero_copy_only=False))
        return from_lists(lists.drop_null(), kind).take(present.undone(len(lists)))
    if not len(lists):
        return Tensors(Store([]))
    shapes = lists.value_lengths().to_numpy()[:, None].astype(np.int64)
    elements = lists.flatten()
    if kind.rank == 2 and not elements.null_count:
        shapes = np.column_stack([shapes, _widths(shapes[:, 0], elements)])
        elements = elements.flatten()
    if elements.null_count:
        raise TensorError(f"a {kind} cannot hold NULL: replace it, with coalesce for example")
    flat = elements.to_numpy(zero_copy_only=False).astype(kind.dtype, copy=False)
    if (shapes == shapes[0]).all():
        return Tensors(Store(flat.reshape(len(lists), *shapes[0]), owned=False))
    pieces = np.split(flat, shapes.prod(1).cumsum()[:-1])
    items = [piece.reshape(shape) for piece, shape in zip(pieces, shapes.tolist(), strict=True)]
    return Tensors(Store(items, owned=False))


def _widths(heights: Array, rows: pa.Array) -> Array:
    lengths = rows.value_lengths().to_numpy()
    widths = np.where(heights > 0, np.append(lengths, 0)[heights.cumsum() - heights], 0)
    wanted = widths.repeat(heights)
    if (wrong := np.flatnonzero(lengths != wanted)).size:
        raise TensorError(
            "mismatched shapes: a matrix needs rows of one length, "
            f"not {wanted[wrong[0]]} and {lengths[wrong[0]]}"
        )
    return widths


def to_lists(column: Tensors, kind: Type) -> pa.Array:
    """The column as lists, which may share its memory."""
    nulls = column.nulls
    present = column if nulls is None else column.take(Rows.where(~nulls))
    shapes = np.zeros((len(column), kind.rank), np.int64)
    rows = slice(None) if nulls is None else ~nulls
    if not len(present):
        flat = np.empty(0, kind.dtype)
    elif isinstance(column.store.data, list):
        items = present.items()
        shapes[rows] = [item.shape for item in items]
        flat = np.concatenate([item.reshape(-1) for item in items])
    else:
        stack = present.stack()
        assert stack is not None
        shapes[rows] = stack.shape[1:]
        flat = stack.reshape(-1)
        column.store.owned = False
    nested = pa.LargeListArray if len(flat) >= 2**31 else pa.ListArray
    elements = pa.array(flat)
    if kind.rank == 2:
        elements = nested.from_arrays(_offsets(shapes[:, 1].repeat(shapes[:, 0])), elements)
    mask = None if nulls is None else pa.array(nulls)
    return nested.from_arrays(_offsets(shapes[:, 0]), elements, mask=mask)


def _offsets(lengths: Array) -> Array:
    return np.concatenate([[0], lengths.cumsum()])


def blocks(array: Any, *sizes: int) -> pa.Table:
    """Cut a matrix into a table (ROW, COL, MAT), or a vector into a table (COL, VEC).

    `sizes` are a block's rows and columns, or its length. Keys count from 0, and blocks at the
    edge are smaller, not padded. 32-bit floats stay so; other numbers become 64-bit floats.

    >>> blocks([1.0, 2.0, 3.0], 2).to_pylist()
    [{'COL': 0, 'VEC': [1.0, 2.0]}, {'COL': 1, 'VEC': [3.0]}]
    """
    values = as_tensor(array, "blocks")
    whole = all(isinstance(size, Integral) and size > 0 for size in sizes)
    if len(sizes) != values.ndim or not whole:
        wanted = "a length" if values.ndim == 1 else "a number of rows and of columns"
        raise TensorError(f"blocks of this array need {wanted}, 1 or more, not {sizes}")
    grid = [math.ceil(total / size) for total, size in zip(values.shape, sizes, strict=True)]
    keys = np.indices(grid).reshape(values.ndim, -1)
    items = [
        values[tuple(slice(k * size, (k + 1) * size) for k, size in zip(key, sizes, strict=True))]
        for key in keys.T.tolist()
    ]
    lists = to_lists(Tensors(Store(items)), Type(values.ndim, values.dtype.type))
    *names, last = ["COL", "VEC"] if values.ndim == 1 else ["ROW", "COL", "MAT"]
    fields = [*((name, pa.int64()) for name in names), pa.field(last, lists.type, metadata=MARK)]
    return pa.table([*keys, lists], schema=pa.schema(fields))


def as_tensor(array: Any, user: str) -> Array:
    """A vector or matrix of 32-bit or 64-bit floats."""
    try:
        values = np.asarray(array)
    except ValueError as error:
        raise TensorError(f"{user} needs rows of one length: {error}") from None
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf" or np.ma.is_masked(array):
        raise TensorError(
            f"{user} needs a vector or a matrix of numbers with none missing, "
            f"not {values.ndim} dimensions of {values.dtype}"
        )
    single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    return values.astype(np.float32 if single else np.float64, copy=False)
