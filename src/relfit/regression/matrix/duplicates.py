"""Count equal rows, so that a pass visits them once. Tables of rating factors have many."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes
from relfit.formula import Block
from relfit.kernels.jit import kernel

_SAMPLE_ROWS = 4_096
# The expected count in the sample when half of a full block's rows are duplicates.
_MIN_SAMPLE_DUPLICATES = 200
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def count_duplicates(block: Block) -> Block:
    """The block with `copies` set, if at least half of its rows are duplicates."""
    extras = [np.atleast_2d(x) for x in (block.offset, block.weights) if x is not None]
    fields = tuple(array.view(np.uint64) for array in (block.values, block.response, *extras))
    sample = _count_copies(fields, block.codes, min(len(block), _SAMPLE_ROWS))
    if len(sample) - np.count_nonzero(sample) < _MIN_SAMPLE_DUPLICATES:
        return block
    copies = _count_copies(fields, block.codes, len(block))
    return replace(block, copies=copies) if 2 * np.count_nonzero(copies) <= len(block) else block


@kernel
def _count_copies(fields: tuple[NDArray[np.uint64], ...], codes: Codes, rows: int) -> Codes:
    hashes = np.zeros(rows, np.uint64)
    for field in fields:
        for j in range(len(field)):
            for i in range(rows):
                hashes[i] = _hash_combine(hashes[i], field[j, i])
    for j in range(len(codes)):
        for i in range(rows):
            hashes[i] = _hash_combine(hashes[i], np.uint64(codes[j, i]))

    size = 4 << int(np.log2(rows))
    table, firsts = np.full(size, -1, np.int32), np.empty(rows, np.int32)
    for i in range(rows):
        at = np.intp(hashes[i] >> np.uint64(32)) & (size - 1)
        while table[at] >= 0 and hashes[table[at]] != hashes[i]:
            at = (at + 1) & (size - 1)
        if table[at] < 0:
            table[at] = i
        firsts[i] = table[at]

    # Unequal rows may share a hash. Such a row is counted by itself.
    for field in fields:
        for j in range(len(field)):
            _split_collisions(firsts, field[j])
    for j in range(len(codes)):
        _split_collisions(firsts, codes[j])
    copies = np.zeros(rows, np.int32)
    for first in firsts:
        copies[first] += 1
    return copies


@kernel
def _hash_combine(state: np.uint64, bits: np.uint64) -> np.uint64:
    state ^= bits
    return (state ^ (state >> np.uint64(32))) * _HASH_MULTIPLIER


@kernel
def _split_collisions(firsts: Codes, column: NDArray[np.integer]) -> None:
    for i in range(len(firsts)):
        if column[i] != column[firsts[i]]:
            firsts[i] = i
