"""A block's rows, weights and offset."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relfit.arrays import Floats, Indices
from relfit.formula import Block
from relfit.runtime import SpillBuffer


def take(block: Block, rows: Indices) -> Block:
    arrays: dict[str, Any] = {
        name: value.take(rows, axis=-1)
        for name, value in vars(block).items()
        if isinstance(value, np.ndarray)
    }
    return replace(block, **arrays)


def joined(blocks: Sequence[Block]) -> Block:
    """The rows of one or more blocks, in one."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(block, name) for block in blocks], axis=-1)
        for name, value in vars(blocks[0]).items()
        if isinstance(value, np.ndarray)
    }
    return replace(blocks[0], **arrays)


def chunks(blocks: Iterable[Block], rows: int) -> Iterator[Block]:
    """The blocks that are not empty, cut into even pieces of at most so many rows."""
    for block in blocks:
        if len(block) > rows:
            pieces = np.array_split(np.arange(len(block)), -(-len(block) // rows))
            yield from (take(block, piece) for piece in pieces)
        elif len(block):
            yield block


def distinct(block: Block) -> Block:
    """The block without the duplicates that `copies` counts. Sum it with `total_weights`."""
    # NumPy finds the true values of a mask several times sooner than nonzero integers.
    return block if block.copies is None else take(block, np.flatnonzero(block.copies > 0))


def distinct_rows(blocks: Iterable[Block]) -> Iterable[Block]:
    """A partition's blocks as `distinct` gives them, or merged into fewer and in no order."""
    digest = blocks.digest if isinstance(blocks, SpillBuffer) else None
    return digest or map(distinct, blocks)


def prior_weights(block: Block) -> Floats:
    return np.ones(len(block)) if block.weights is None else block.weights


def total_weights(block: Block) -> Floats | None:
    """Prior weights × copies, or None if every row counts once."""
    return block.weights if block.copies is None else prior_weights(block) * block.copies


def with_offset(block: Block, eta: Floats) -> Floats:
    return eta if block.offset is None else eta + block.offset
