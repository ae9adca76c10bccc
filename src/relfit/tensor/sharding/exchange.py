"""Brings the rows that a join reads to the shards that compute its result.

Each row of an operation has a home: the batch that its result goes in. If each home reads a column
from one batch, that batch is read as it lies. Otherwise the distinct rows that are read are cut
into bundles of bounded size, and each shard gets those of a bundle that its own homes read.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from relfit.arrays import Indices
from relfit.tensor.columns.column import Tensors
from relfit.tensor.columns.rows import Groups
from relfit.tensor.sharding import batch_kernels as kernels
from relfit.tensor.sharding.batched import Batched
from relfit.tensor.sharding.placement import members, numbered
from relfit.tensor.sharding.task_graph import BlockRef, TaskGraph


class Share(NamedTuple):
    """Some `rows` of one `home`, and for each column a block and those rows' places in it."""

    home: int
    rows: Indices
    reads: list[tuple[BlockRef, Indices]]


class _Piece(NamedTuple):
    """The arguments of `fill`: a block's `slots`, or all its rows, go to `places`."""

    places: Indices
    block: BlockRef
    slots: Indices | None


class _Bundles:
    """For each row of the operation, the `bundle` that has what it reads, and the `place` there.

    A bundle has the same layout on every shard, even where few of its rows are filled in. The
    kernels choose their method by sizes, and a method decides the rounding.
    """

    def __init__(self, tasks: TaskGraph, column: Tensors, homes: Groups, bundle_bytes: int):
        assert isinstance(column.store, Batched)
        self._tasks, self._store, self._index = tasks, column.store, column.index
        self._gathered: dict[tuple[int, int], BlockRef] = {}
        placement = column.store.placement
        sources, first = placement.batches.ids[self._index], np.empty(homes.count, np.intp)
        first[homes.ids] = sources
        self.is_aligned = bool((first[homes.ids] == sources).all())
        if self.is_aligned:
            self.bundle, self.place = sources, placement.slots[self._index]
            self._sizes = placement.batches.sizes
            return
        read, number = numbered(self._index, len(column.store))
        by_batch = Groups(placement.batches.ids[read], placement.batches.count)
        most = max(1, bundle_bytes // column.store.row_bytes)
        size = -(-len(read) // -(-len(read) // most))
        self.bundle, self.place = np.divmod(by_batch.order.argsort()[number], size)
        self._sizes = np.full(-(-len(read) // size), size)

    def pieces(self, bundle: int, shard: int, rows: Indices) -> list[_Piece]:
        """Have other shards pick out what these rows read, unless it has been gathered before."""
        store, placement = self._store, self._store.placement
        if self.is_aligned and placement.shards[bundle] == shard:
            self._gathered[bundle, shard] = store.batches[bundle]
        if (bundle, shard) in self._gathered:
            return []
        row_at = np.full(self._sizes[bundle], -1)
        row_at[self.place[rows]] = self._index[rows]
        places = np.flatnonzero(row_at >= 0)
        if self.is_aligned and len(places) == len(row_at):
            self._gathered[bundle, shard] = store.batches[bundle]
            return []
        read, pieces = row_at[places], list[_Piece]()
        for batch, own in members(Groups(placement.batches.ids[read], len(store.batches))):
            block, slots = store.batches[batch], placement.slots[read[own]]
            if (source := int(placement.shards[batch])) == shard:
                pieces.insert(0, _Piece(places[own], block, slots))
            else:
                shape = len(own), *store.shape
                block = self._tasks.pinned(kernels.take, (block, slots), shape, store.dtype, source)
                pieces.append(_Piece(places[own], block, None))
        return pieces

    def gathered(self, bundle: int, shard: int, pieces: Sequence[_Piece]) -> BlockRef:
        size, store, out = int(self._sizes[bundle]), self._store, None
        for piece in pieces:
            self._gathered[bundle, shard] = out = self._tasks.pinned(
                kernels.fill, (out, size, *piece), (size, *store.shape), store.dtype, shard, True
            )
        return self._gathered[bundle, shard]


def shares(
    tasks: TaskGraph, columns: Sequence[Tensors], homes: Groups, shards: Indices, bundle_bytes: int
) -> Iterator[Share]:
    """The rows of an operation, in the order in which to record their tasks.

    `homes` groups the rows, and `shards` has the shard of each home. A turn takes one bundle of
    each column. Every shard sends its part of those before it computes, so that none waits long.
    """
    every = [_Bundles(tasks, column, homes, bundle_bytes) for column in columns]
    turn = np.zeros(len(homes), np.intp)
    for bundles in every:
        if not bundles.is_aligned:
            count = int(bundles.bundle.max()) + 1
            _, turn = numbered(turn * count + bundles.bundle, (int(turn.max()) + 1) * count)
    turns = members(Groups(turn, int(turn.max()) + 1))
    wanted = [_wanted(bundles, shards[homes.ids], tasks.group.size) for bundles in every]
    for _, rows in turns:
        parts = [(k, rows[own]) for k, own in members(Groups(homes.ids[rows], homes.count))]
        keys = [[(int(x.bundle[own[0]]), int(shards[k])) for k, own in parts] for x in every]
        sent = [
            {key: bundles.pieces(*key, readers[key]) for key in dict.fromkeys(used)}
            for bundles, readers, used in zip(every, wanted, keys, strict=True)
        ]
        blocks = [
            {key: bundles.gathered(*key, pieces) for key, pieces in own.items()}
            for bundles, own in zip(every, sent, strict=True)
        ]
        for number, (home, own) in enumerate(parts):
            found = zip(every, blocks, keys, strict=True)
            yield Share(home, own, [(block[key[number]], x.place[own]) for x, block, key in found])


def _wanted(bundles: _Bundles, shard: Indices, shards: int) -> dict[tuple[int, int], Indices]:
    """The rows that read each bundle on each shard."""
    both = Groups(bundles.bundle * shards + shard, (int(bundles.bundle.max()) + 1) * shards)
    return {divmod(key, shards): rows for key, rows in members(both)}
