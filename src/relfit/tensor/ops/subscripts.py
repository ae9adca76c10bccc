"""The functions that take a part of a tensor, and their gradients, which put one back.

Subscripts count from 1, or back from the end, as on DuckDB's lists. Positions count from 0. Each
function's `locate` turns them into offsets and sizes, which are all that its kernel sees.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from relfit.tensor.ops.function import shaped
from relfit.tensor.types import Array, Shape, TensorError, described

FROM_ONE = (
    "subscripts count from 1, and positions from 0: for the element at the position k, "
    "write x[k + 1] or gather(x, k)"
)


def _offset(subscript: Any, size: Any) -> Any:
    return np.where(subscript < 0, subscript + size, subscript - 1)


def _start(first: Any, size: Any) -> Any:
    return _offset(first, size).clip(0, size)


def _length(first: Any, last: Any, size: Any) -> Any:
    return np.maximum(np.clip(_offset(last, size) + 1, 0, size) - _start(first, size), 0)


def _locate_position(shape: Shape, subscripts: Array, sizes: Array) -> tuple[Array, Array]:
    offsets = _offset(subscripts, sizes)
    return np.where((offsets >= 0) & (offsets < sizes), offsets, -1), sizes


def _locate_item(shape: Shape, subscripts: Array) -> tuple[Array]:
    if subscripts.min() >= 1 and subscripts.max() <= shape[0]:
        return (subscripts - 1,)
    if not subscripts.all():
        raise TensorError(f"there is no x[0]: {FROM_ONE}")
    return _locate_position(shape, subscripts, np.array(shape[0]))[:1]


def _locate_slice(shape: Shape, first: Array, last: Array) -> tuple[Array, Array]:
    if not first.all():
        raise TensorError(
            "a slice cannot start at 0: subscripts count from 1, and include the last"
        )
    return _start(first, shape[0]), _length(first, last, shape[0])


def _locate_submatrix(shape: Shape, *ends: Array) -> tuple[Array, ...]:
    found: list[Array] = []
    for axis, size, first, last in zip(
        ("rows", "columns"), shape, ends[::2], ends[1::2], strict=True
    ):
        if (wrong := (first < 1) | (last > size) | (last < first - 1)).any():
            low, high = (np.broadcast_to(x, wrong.shape)[wrong][0] for x in (first, last))
            raise TensorError(
                f"submatrix cannot take {axis} {low} to {high} of {described(shape)}: "
                "they count from 1, and include the last"
            )
        found += [first - 1, last - first + 1]
    return tuple(found)


def _check_positions(shape: Shape, positions: Array) -> tuple[Array]:
    wrong = (positions < 0) | (positions >= shape[0]) | (positions != np.trunc(positions))
    if wrong.any():
        wanted = f"whole numbers from 0 to {shape[0] - 1}"
        raise TensorError(f"gather needs {wanted}, not {positions[wrong][0]:g}")
    return (positions.astype(np.intp, copy=False),)


def _at(rank: int, x: Array, *offsets: Any) -> Any:
    """`x[offsets]` of one tensor, or of each in a stack."""
    if x.ndim == rank:
        return x[offsets]
    if all(np.size(offset) == 1 for offset in offsets):
        return x[:, *(offset.item() for offset in offsets)]
    return x[np.arange(len(x)), *offsets]


def _window(rank: int, x: Array, *offsets_and_sizes: Any) -> Any:
    offsets, sizes = offsets_and_sizes[::2], offsets_and_sizes[1::2]
    if x.ndim == rank:
        return x[tuple(slice(at, at + size) for at, size in zip(offsets, sizes, strict=True))]
    windows = sliding_window_view(x, (*sizes, *x.shape[1 + len(sizes) :]), tuple(range(-rank, 0)))
    return _at(2 * rank, windows, *offsets, *[np.zeros(1, int)] * (rank - len(sizes)))


def _gather(rank: int, x: Array, positions: Array) -> Any:
    (index,) = _check_positions(x.shape[-rank:], positions)
    return x[index] if x.ndim == rank else x[np.arange(len(x))[:, None], index]


def _scatter(rank: int, g: Array, positions: Array, size: int) -> Array:
    rest = g.shape[g.ndim - rank + 1 :]
    rows = np.broadcast_shapes(g.shape[:-rank], positions.shape[:-1])
    count, width = math.prod(rows), math.prod(rest)
    places = positions.astype(np.intp) + size * np.arange(count).reshape(*rows, 1)
    cells = places[..., None] * width + np.arange(width)
    values = np.broadcast_to(g, places.shape + rest).ravel()
    return np.bincount(cells.ravel(), values, count * size * width).reshape(*rows, size, *rest)


def _pad(rank: int, g: Array, *offsets_and_sizes: Any) -> Array:
    offsets, sizes = offsets_and_sizes[::2], offsets_and_sizes[1::2]
    own = g.shape[-rank:]
    rows = np.broadcast_shapes(g.shape[:-rank], *map(np.shape, offsets))
    padded = np.zeros((math.prod(rows), *sizes, *own[len(sizes) :]), g.dtype)
    index = np.ix_(np.arange(len(padded)), *map(np.arange, own))
    shifts: list[Any] = [0, *(np.reshape(x, (-1,) + (1,) * rank) for x in offsets), 0]
    padded[tuple(own + shift for own, shift in zip(index, shifts, strict=False))] = g
    return padded.reshape(rows + padded.shape[1:])


_part = partial(shaped, loop="{0}", gives_view=True)
_gathering = partial(shaped, "gather", may_fail=True, positions=1)
_element = partial(_part, signatures="(k),int->()", kernel=partial(_at, 1), reads=("{1}",))
_row = partial(_part, signatures="(k,n),int->(n)", kernel=partial(_at, 2), reads=("{1}", "{n}"))
_stretch = partial(
    _part, signatures="(k),int,n->(n)", kernel=partial(_window, 1), reads=("{1} + {n}",)
)
_rows = partial(
    _part, signatures="(k,n),int,m->(m,n)", kernel=partial(_window, 2), reads=("{1} + {m}", "{n}")
)
_block = partial(
    _part,
    signatures="(j,k),int,m,int,n->(m,n)",
    kernel=partial(_window, 2),
    reads=("{1} + {m}", "{3} + {n}"),
)
_PADDED = "_pad(g, _start(b, {0}(a)), {0}(a))"

SUBSCRIPTS = [
    _element(
        "_item", derivatives="g * one_hot(_position(b, n_cols(a)), n_cols(a))", locate=_locate_item
    ),
    _row("_item", derivatives="_pad_row(g, _start(b, n_rows(a)), n_rows(a))", locate=_locate_item),
    _stretch("_slice", derivatives=_PADDED.format("n_cols"), locate=_locate_slice),
    _rows("_slice", derivatives=_PADDED.format("n_rows"), locate=_locate_slice),
    _block(
        "submatrix",
        derivatives="_pad(g, _start(b, n_rows(a)), n_rows(a), _start(d, n_cols(a)), n_cols(a))",
        locate=_locate_submatrix,
    ),
    _element("gather", derivatives="g * one_hot(b, n_cols(a))", locate=_check_positions),
    _row("gather", derivatives="_pad_row(g, b, n_rows(a))", locate=_check_positions),
    _gathering("(k),(n)->(n)", partial(_gather, 1), "_scatter(g, b, n_cols(a))"),
    _gathering("(k,n),(m)->(m,n)", partial(_gather, 2), "_scatter(g, b, n_rows(a))"),
    shaped("_length", "int,int,int->int", _length, "0"),
    shaped("_start", "int,int->int", _start, "0"),
    # NULL where the element is, for `one_hot` refuses a position past the end.
    shaped("_position", "int,int->int", lambda offset, size: offset, "0", locate=_locate_position),
    _stretch("_window", derivatives="_pad(g, b, n_cols(a))"),
    _rows("_window", derivatives="_pad(g, b, n_rows(a))"),
    _block("_window", derivatives="_pad(g, b, n_rows(a), d, n_cols(a))"),
    shaped("_scatter", "(k),(k),n->(n)", partial(_scatter, 1), "gather(g, b)", positions=1),
    shaped("_scatter", "(k,n),(k),m->(m,n)", partial(_scatter, 2), "gather(g, b)", positions=1),
    shaped(
        "_pad",
        "(k),int,n->(n)",
        partial(_pad, 1),
        "_window(g, b, n_cols(a))",
        writes=("{1} + {k}",),
    ),
    shaped(
        "_pad",
        "(k,n),int,m->(m,n)",
        partial(_pad, 2),
        "_window(g, b, n_rows(a))",
        writes=("{1} + {k}", "{n}"),
    ),
    shaped(
        "_pad",
        "(j,k),int,m,int,n->(m,n)",
        partial(_pad, 2),
        "_window(g, b, n_rows(a), d, n_cols(a))",
        writes=("{1} + {j}", "{3} + {k}"),
    ),
    shaped(
        "_pad_row",
        "(n),int,m->(m,n)",
        lambda g, offset, size: _pad(2, g[..., None, :], offset, size),
        "gather(g, b)",
        writes=("{1}", "{n}"),
    ),
]
