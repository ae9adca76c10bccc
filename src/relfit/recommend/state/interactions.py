"""A shard's set of (user, item) pairs, and its map from items to slots in a ranker's arrays."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Mask
from relfit.kernels.jit import inline_kernel, no_alloc_kernel
from relfit.recommend.state.settings import Capacity

Counts = NDArray[np.int64]

_EMPTY = -1
_TOMBSTONE = -2


class InteractionIndex(NamedTuple):
    """A ranker keeps items in one table, or one for each column. A slot is a position in a table.

    The text in `Annotated` is the array's key in saved files, and must never change.
    """

    pairs: Counts  # a hash set of user << 32 | item, with linear probing; at most 3/4 full
    user_events: Annotated[Counts, "ledger.visits"]  # (users,)
    hidden: Annotated[Mask, "ledger.hidden"]  # (items,)
    locations: Annotated[Codes, "ledger.homes"]  # (items, 2): column and slot, or -1 if none yet
    slot_items: Annotated[Codes, "ledger.items"]  # (tables, slots)
    table_sizes: Annotated[Counts, "ledger.sizes"]  # (tables,): the slots in use
    column_events: Annotated[Counts, "ledger.load"]  # (columns,)
    pairs_used: Counts  # (1,): the buckets of `pairs` that are not empty


def new_index(capacity: Capacity, tables: int, columns: int) -> InteractionIndex:
    return InteractionIndex(
        pairs=hash_set(np.empty(0, np.int64), 0),
        user_events=np.zeros(capacity.users, np.int64),
        hidden=np.zeros(capacity.items, np.bool_),
        locations=np.full((capacity.items, 2), -1, np.int32),
        slot_items=np.zeros((tables, capacity.slots), np.int32),
        table_sizes=np.zeros(tables, np.int64),
        column_events=np.zeros(columns, np.int64),
        pairs_used=np.zeros(1, np.int64),
    )


def hash_set(keys: Counts, spare: int) -> Counts:
    """A hash set of the keys that are not negative, with room for `spare` more."""
    wanted = int(np.count_nonzero(keys >= 0)) + spare
    pairs = np.full(16 << (wanted // 11).bit_length(), _EMPTY)
    _add_keys(pairs, keys)
    return pairs


@no_alloc_kernel
def _add_keys(pairs: Counts, keys: Counts) -> None:
    for key in keys:
        if key >= 0:
            pairs[_bucket(pairs, key)] = key


@inline_kernel
def hash64(key: int) -> np.uint64:
    """SplitMix64's finaliser: 64 bits that look random."""
    bits = np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline_kernel
def _bucket(pairs: Counts, key: int) -> int:
    """The bucket that holds a key, or else the empty one where it would go."""
    last = len(pairs) - 1
    bucket = np.int64(hash64(key)) & last
    while pairs[bucket] != key and pairs[bucket] != _EMPTY:
        bucket = (bucket + 1) & last
    return int(bucket)


@inline_kernel
def has_seen(pairs: Counts, user: int, item: int) -> bool:
    return user >= 0 and bool(pairs[_bucket(pairs, user << 32 | item)] != _EMPTY)


@inline_kernel
def has_capacity(index: InteractionIndex, column: int, user: int, item: int) -> bool:
    return bool(
        user < len(index.user_events)
        and item < len(index.hidden)
        and index.table_sizes[column % len(index.table_sizes)] < index.slot_items.shape[1]
        and 4 * index.pairs_used[0] < 3 * len(index.pairs)
    )


@inline_kernel
def assign_slot(index: InteractionIndex, column: int, item: int) -> bool:
    """Give an item a slot if it has none, and return whether it is new to the shard."""
    if index.locations[item, 1] >= 0:
        return False
    table = column % len(index.table_sizes)
    index.locations[item, 0], index.locations[item, 1] = column, index.table_sizes[table]
    index.slot_items[table, index.table_sizes[table]] = item
    index.table_sizes[table] += 1
    return True


@inline_kernel
def record(index: InteractionIndex, column: int, user: int, item: int) -> None:
    key = user << 32 | item
    bucket = _bucket(index.pairs, key)
    index.pairs_used[0] += index.pairs[bucket] == _EMPTY
    index.pairs[bucket] = key
    index.user_events[user] += 1
    index.column_events[column] += 1


@no_alloc_kernel
def erase_user(index: InteractionIndex, user: int) -> None:
    for item in range(len(index.hidden)):
        if has_seen(index.pairs, user, item):
            index.pairs[_bucket(index.pairs, user << 32 | item)] = _TOMBSTONE
    index.user_events[user] = 0
