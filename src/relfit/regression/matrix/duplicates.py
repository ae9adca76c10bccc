"""Count equal rows, so that a pass visits them once. Tables of rating factors have many."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes
from relfit.formula import Block
from relfit.kernels.jit import kernel
from relfit.regression.matrix.rows import distinct, joined
from relfit.runtime import SpillBuffer

_SAMPLE_ROWS = 4_096
# The expected count in the sample when half of a full block's rows are duplicates.
_MIN_SAMPLE_DUPLICATES = 200
_MAX_DIGEST_BYTES = 4_000_000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def count_duplicates(blocks: SpillBuffer[Block]) -> None:
    """Set `Block.copies`. If the partition has few distinct rows, they become its digest."""
    blocks.map(_counted)
    kept: list[Block] = []
    for block in blocks:
        if block.copies is None:
            return
        kept.append(distinct(block))
        if sum(map(_size, kept)) > 2 * _MAX_DIGEST_BYTES:
            kept = [_merged(kept)]
            if _size(kept[0]) > _MAX_DIGEST_BYTES:
                return
    blocks.digest = [_merged(kept)] if len(kept) > 1 else kept


def _counted(block: Block) -> Block:
    """The block with `copies` set, if at least half of its rows are duplicates."""
    sample = _copies(block, np.ones(min(len(block), _SAMPLE_ROWS), np.int32))
    if len(sample) - np.count_nonzero(sample) < _MIN_SAMPLE_DUPLICATES:
        return block
    copies = _copies(block, np.ones(len(block), np.int32))
    return replace(block, copies=copies) if 2 * np.count_nonzero(copies) <= len(block) else block


def _merged(blocks: list[Block]) -> Block:
    block = joined(blocks)
    assert block.copies is not None
    if block.copies.sum(dtype=np.int64) > np.iinfo(np.int32).max:
        return block
    return distinct(replace(block, copies=_copies(block, block.copies)))


def _size(block: Block) -> int:
    return sum(x.nbytes for x in vars(block).values() if isinstance(x, np.ndarray))


def _copies(block: Block, counts: Codes) -> Codes:
    """`Block.copies` of the first rows, each of which stands for so many."""
    extras = [np.atleast_2d(x) for x in (block.offset, block.weights) if x is not None]
    fields = tuple(array.view(np.uint64) for array in (block.values, block.response, *extras))
    return _count_copies(fields, block.codes, counts)


@kernel
def _count_copies(fields: tuple[NDArray[np.uint64], ...], codes: Codes, counts: Codes) -> Codes:
    rows = len(counts)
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
    for i in range(rows):
        copies[firsts[i]] += counts[i]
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
