"""Rows that repeat are visited once, and counted. A table of rating factors is mostly repeats."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes
from relfit.formula.blocks import Block
from relfit.kernels.jit import kernel

_TRIAL_ROWS = 4_096
# The trial expects this many repeats if a full block has half as many distinct rows as rows.
_MIN_REPEATS = 200
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def counted(block: Block) -> Block:
    """The block with its `copies`, if they spare at least half of its rows."""
    extras = [array[None] for array in (block.offset, block.weights) if array is not None]
    fields = tuple(array.view(np.uint64) for array in (block.values, block.response, *extras))
    trial = _count(fields, block.codes, min(len(block), _TRIAL_ROWS))
    if len(trial) - np.count_nonzero(trial) < _MIN_REPEATS:
        return block
    copies = _count(fields, block.codes, len(block))
    return replace(block, copies=copies) if 2 * np.count_nonzero(copies) <= len(block) else block


@kernel
def _count(fields: tuple[NDArray[np.uint64], ...], codes: Codes, rows: int) -> Codes:
    hashes = np.zeros(rows, np.uint64)
    for field in fields:
        for j in range(len(field)):
            for i in range(rows):
                hashes[i] = _mixed(hashes[i], field[j, i])
    for j in range(len(codes)):
        for i in range(rows):
            hashes[i] = _mixed(hashes[i], np.uint64(codes[j, i]))

    size = 4 << int(np.log2(rows))
    table, firsts = np.full(size, -1, np.int32), np.empty(rows, np.int32)
    for i in range(rows):
        at = np.intp(hashes[i] >> np.uint64(32)) & (size - 1)
        while table[at] >= 0 and hashes[table[at]] != hashes[i]:
            at = (at + 1) & (size - 1)
        if table[at] < 0:
            table[at] = i
        firsts[i] = table[at]

    # Unequal rows may share a hash. Such a row then stands for itself.
    for field in fields:
        for j in range(len(field)):
            _part_unequal(firsts, field[j])
    for j in range(len(codes)):
        _part_unequal(firsts, codes[j])
    copies = np.zeros(rows, np.int32)
    for first in firsts:
        copies[first] += 1
    return copies


@kernel
def _mixed(state: np.uint64, bits: np.uint64) -> np.uint64:
    state ^= bits
    return (state ^ (state >> np.uint64(32))) * _MIXER


@kernel
def _part_unequal(firsts: Codes, column: NDArray[np.integer]) -> None:
    for i in range(len(firsts)):
        if column[i] != column[firsts[i]]:
            firsts[i] = i
