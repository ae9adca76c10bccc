"""Compiled kernels. Importing this loads Numba."""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from relfit.compiling import kernel, summing_kernel
from relfit.tensor.signature import Array

RUN = 64
_CACHE_LINE, _MOST_PREFETCHED = 64, 512


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = ir.PointerType(ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_reading, into_every_cache, data = number(0), number(3), number(1)
        target = builder.inttoptr(arguments[0], pointer)
        builder.call(function, [target, for_reading, into_every_cache, data])

    return types.void(types.uintp), generate


@kernel
def prefetch(stack: Array, row: int) -> None:
    """Start to load a row. The processor cannot guess a gather's next row, but follows along it."""
    start = stack.ctypes.data + np.uintp(row * stack.strides[0])
    for offset in range(0, min(stack.strides[0] + _CACHE_LINE - 1, _MOST_PREFETCHED), _CACHE_LINE):
        _prefetch(start + np.uintp(offset))


@summing_kernel
def _sum_runs(weights: Array, sums: Array) -> int:
    """Add up each run of weights, and count the negative ones."""
    whole = len(weights) // RUN
    for run in range(whole):
        total = weights.dtype.type(0)
        for k in range(RUN):
            total += weights[np.uint64(run * RUN + k)]
        sums[run] = total
    total = weights.dtype.type(0)
    for k in range(whole * RUN, len(weights)):
        total += weights[np.uint64(k)]
    sums[whole] = total
    negative = np.int32(0)
    for k in range(len(weights)):
        negative = np.int32(negative | np.int32(weights[k] < 0))
    return int(negative)


@kernel
def pick(weights: Array, level: float, sums: Array) -> int:
    """The position at which the running sum passes `level` of the total; -1 for bad weights.

    A running sum cannot use the vector units, so it is taken over runs of weights, and then
    inside one run. `sums` is room for `len(weights) // RUN + 1` numbers.
    """
    negative = _sum_runs(weights, sums)
    total = 0.0
    for run in range(len(sums)):
        total += sums[run]
    if negative or not 0 < total < np.inf:
        return -1
    rest, run = level * total, 0
    while run < len(sums) - 1 and rest >= sums[run]:
        rest -= sums[run]
        run += 1
    last = min(len(weights), (run + 1) * RUN) - 1
    for k in range(run * RUN, last):
        rest -= weights[np.uint64(k)]
        if rest < 0:
            return k
    while weights[last] == 0:  # Rounding must not land on a weight of zero.
        last -= 1
    return last


@kernel
def pick_each(weights: Array, levels: Array) -> Array:
    """`pick` for each level, from its own row of weights or from the only one."""
    picks = np.empty(len(levels), np.int64)
    sums = np.empty(weights.shape[1] // RUN + 1)
    for row in range(len(levels)):
        picks[row] = pick(weights[row if len(weights) > 1 else 0], levels[row], sums)
    return picks


@kernel
def add_rows(target: Array, rows: Array, source: Array, picks: Array, scales: Array) -> None:
    """`target[rows] += scales * source[picks]`, without the copies."""
    for i in range(len(rows)):
        prefetch(target, rows[min(i + 4, len(rows) - 1)])
        row, picked, scale = rows[i], picks[i], scales[i]
        for k in range(target.shape[1]):
            target[row, k] += scale * source[picked, k]
