"""Threads that share each matrix product. Importing this loads Numba.

A product may take a tenth of a millisecond, which is as long as Python needs to wake a thread. So
the caller posts it on a board that helpers watch, outside Python, until they have been idle for
some milliseconds. Parts go to whoever asks first: a helper that is late holds up nobody.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from relfit.arrays import Indices
from relfit.kernels.jit import inline_kernel, llvm_intrinsic, no_alloc_kernel, specialized
from relfit.tensor.cpu.blas.panels import PANEL, ROOM, GemmOperands, Matrix, multiply
from relfit.tensor.types import Array

# Places on the board. Those that several threads write have a cache line each.
_UNCLAIMED, _UNFINISHED, _AWAKE, _JOB = 0, 8, 16, 24
_PATIENCE = 100_000


class Crew:
    """For products of one precision. Only one thread may call it."""

    def __init__(self, threads: int, dtype: np.dtype[Any]):
        self._dtype = dtype
        self._board, self._scale = np.zeros(_JOB + 16, np.int64), np.zeros(1, dtype)
        self._state = self._board, threads, self._new_room(), self._scale
        matrix = np.empty((1, 1), dtype)
        self._lead = specialized(_lead, *self._state, matrix, False, matrix, False, matrix, False)
        self._pool = ThreadPoolExecutor(threads, "relfit-product")

    def gemm(self, a: Array, b: Array, into: Array, scale: float, adds: bool) -> None:
        """All are contiguous: `into` by row, and the others by row or by column."""
        flip_a, flip_b = not a.flags.c_contiguous, not b.flags.c_contiguous
        left, right = a.T if flip_a else a, b.T if flip_b else b
        self._scale[0] = scale
        asleep = self._lead(*self._state, left, flip_a, right, flip_b, into, adds)
        for _ in range(asleep):
            self._pool.submit(_help, self._board, self._new_room(), self._scale)

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _new_room(self) -> Array:
        numbers = np.empty(ROOM + 16, self._dtype)
        return numbers[-numbers.ctypes.data % 64 // numbers.itemsize :]


@no_alloc_kernel
def _lead(
    board: Indices,
    threads: int,
    room: Array,
    scale: Array,
    a: Array,
    flip_a: bool,
    b: Array,
    flip_b: bool,
    c: Array,
    adds: bool,
) -> int:
    """Post a product, and work on it until it is done. Gives how many helpers must be woken."""
    (rows, columns), depth = c.shape, b.shape[int(flip_b)]
    # Parts side by side would each turn all of a flipped A.
    across = 1 if flip_a and rows >= 48 * threads else min(threads, -(-columns // PANEL))
    down = max(1, min(threads // across, rows // 48))
    addresses = np.int64(a.ctypes.data), np.int64(b.ctypes.data), np.int64(c.ctypes.data)
    flags = np.int64(flip_a), np.int64(flip_b), np.int64(adds)
    for k, number in enumerate((rows, depth, columns, down, across, *addresses, *flags)):
        board[_JOB + k] = number
    _atomic_add(board, _UNFINISHED, down * across)
    _atomic_add(board, _UNCLAIMED, down * across)
    while _take_part(board, room, scale):
        pass
    while _atomic_read(board, _UNFINISHED):
        _pause()
    asleep = threads - 1 - _atomic_read(board, _AWAKE)
    _atomic_add(board, _AWAKE, asleep)
    return int(asleep)


@no_alloc_kernel
def _help(board: Indices, room: Array, scale: Array) -> None:
    idle = 0
    while idle < _PATIENCE:
        worked = _atomic_read(board, _UNCLAIMED) > 0 and _take_part(board, room, scale)
        idle = 0 if worked else idle + 1
        _pause()
    _atomic_add(board, _AWAKE, -1)


@no_alloc_kernel
def _take_part(board: Indices, room: Array, scale: Array) -> bool:
    """Compute one part of the posted product, if one is left."""
    part = _claim(board, _UNCLAIMED)
    if part < 0:
        return False
    rows, depth, columns, down, across, a, b, c, flip_a, flip_b, adds = board[_JOB : _JOB + 11]
    product = GemmOperands(
        _matrix(a, rows, depth, flip_a, room),
        _matrix(b, depth, columns, flip_b, room),
        _matrix(c, rows, columns, np.int64(0), room),
        depth,
        scale[0],
        adds,
    )
    (i, j), panels = divmod(part, across), -(-columns // PANEL)
    left, right = PANEL * (panels * j // across), PANEL * (panels * (j + 1) // across)
    multiply(product, rows * i // down, rows * (i + 1) // down, left, min(right, columns), room)
    _atomic_add(board, _UNFINISHED, -1)
    return True


@inline_kernel
def _matrix(address: int, rows: int, columns: int, flipped: Any, like: Array) -> Matrix:
    return Matrix(_array_at(address, rows * columns, like), rows if flipped else columns, flipped)


@inline_kernel
def _claim(board: Indices, place: int) -> int:
    """Count down a number that must not go below 0. Gives what is left, or -1 if it was 0."""
    while True:
        left = _atomic_read(board, place)
        if left == 0 or _replace(board, place, left, left - 1):
            return int(left - 1)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


@llvm_intrinsic
def _atomic_add(_: Any, board: Any, place: Any, amount: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.atomic_rmw("add", address, arguments[2], "seq_cst")

    return types.void(board, types.intp, types.int64), write


@llvm_intrinsic
def _atomic_read(_: Any, board: Any, place: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments), "seq_cst", 8)

    return types.int64(board, types.intp), write


@llvm_intrinsic
def _replace(_: Any, board: Any, place: Any, old: Any, new: Any) -> Any:
    """Write `new` if the place still holds `old`, and tell whether it did."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(address, *arguments[2:], "seq_cst"), 1)

    return types.boolean(board, types.intp, types.int64, types.int64), write


@llvm_intrinsic
def _pause(_: Any) -> Any:
    """Leave the core to its other thread for a moment."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), []
        )

    return types.void(), write


@llvm_intrinsic
def _array_at(_: Any, address: Any, size: Any, like: Any) -> Any:
    """Memory that another thread owns, as an array of the same type as `like`."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(like)(context, builder, arguments[2])
        array.data = builder.inttoptr(arguments[0], array.data.type)
        array.nitems, array.shape = arguments[1], cgutils.pack_array(builder, [arguments[1]])
        return array._getvalue()

    return like(types.int64, types.intp, like), write
