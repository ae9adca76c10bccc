"""Finds the columns of a user's table that are NumPy's vectors or matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relfit.errors import SqlError


def numbered(array: NDArray[Any]) -> dict[str, Any]:
    """A table with a row for each of an array's, under the names that `blocks` uses."""
    if array.ndim not in (2, 3):
        raise SqlError(
            f"an array to register needs 2 or 3 dimensions, not {array.ndim}: "
            "give a dict, such as {'x': array}, for a column of numbers"
        )
    return {"ROW": np.arange(len(array)), "VEC" if array.ndim == 2 else "MAT": array}


def tensor_lists(name: str, column: Any) -> pa.Array | None:
    """A copy of a column as (nested) lists of floats, or None if it does not hold tensors.

    It holds them if it is one array of numbers with 2 or 3 dimensions, or if each of its cells is
    an array of floats. Cells of whole numbers stay lists, because they are as likely to be ids.
    """
    if hasattr(column, "iloc"):
        column = column.to_numpy() if getattr(column, "dtype", None) == np.dtype(object) else None
    if isinstance(column, np.ndarray) and column.ndim > 1 and column.dtype.kind in "biuf":
        return _of_stack(name, column)
    is_cells = isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype == object
    return _of_cells(column) if is_cells or isinstance(column, list | tuple) else None


def _of_stack(name: str, stack: NDArray[Any]) -> pa.Array:
    if stack.ndim > 3:
        raise SqlError(
            f"column {name!r} has {stack.ndim} dimensions, but a column of vectors has 2 and one "
            "of matrices has 3: reshape it"
        )
    if np.ma.is_masked(stack):
        raise SqlError(
            f"column {name!r} has masked elements, which a tensor cannot hold: fill them"
        )
    is_whole = stack.dtype.kind in "iu"
    if is_whole and max(-int(stack.min(initial=0)), int(stack.max(initial=0))) > 2**53:
        raise SqlError(
            f"column {name!r} has whole numbers past 2^53, which a tensor would round: "
            "give array.tolist() for plain lists, or array.astype(float)"
        )
    flat = np.array(stack, _precision([stack.dtype]), order="C").reshape(-1)
    return _nested(flat, np.broadcast_to(stack.shape[1:], (len(stack), stack.ndim - 1)), None)


def _of_cells(cells: Sequence[Any] | NDArray[Any]) -> pa.Array | None:
    tensors, missing = [], []
    for cell in cells:
        missing.append(cell is None or (isinstance(cell, float) and cell != cell))
        if not missing[-1]:
            if (tensor := _tensor(cell)) is None:
                return None
            tensors.append(tensor)
    if len({tensor.ndim for tensor in tensors}) != 1:
        return None
    shapes, mask = np.zeros((len(cells), tensors[0].ndim), np.int64), np.array(missing)
    shapes[~mask] = [tensor.shape for tensor in tensors]
    flat = np.concatenate(tensors, axis=None, dtype=_precision([x.dtype for x in tensors]))
    return _nested(flat, shapes, pa.array(mask) if mask.any() else None)


def _tensor(cell: Any) -> NDArray[Any] | None:
    """pandas holds a matrix from Arrow as an array of objects, which are its rows."""
    if not isinstance(cell, np.ndarray) or np.ma.is_masked(cell):
        return None
    if cell.dtype == object and cell.ndim == 1:
        if not all(isinstance(row, np.ndarray) and row.shape == cell[0].shape for row in cell):
            return None
        cell = np.stack(list(cell)) if len(cell) else np.empty((0, 0), np.float32)
    return cell if cell.dtype.kind == "f" and cell.ndim in (1, 2) else None


def _precision(dtypes: Sequence[np.dtype[Any]]) -> type[np.floating[Any]]:
    is_single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in set(dtypes))
    return np.float32 if is_single else np.float64


def _nested(flat: Any, shapes: Any, mask: pa.Array | None) -> pa.Array:
    if len(flat) >= 2**31:
        raise SqlError("a registered column holds fewer than 2^31 numbers: split the table")
    elements = pa.array(flat)
    if shapes.shape[1] == 2:
        elements = pa.ListArray.from_arrays(_offsets(shapes[:, 1].repeat(shapes[:, 0])), elements)
    return pa.ListArray.from_arrays(_offsets(shapes[:, 0]), elements, mask=mask)


def _offsets(lengths: Any) -> Any:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
