"""What a shard knows whatever its ranker: who has had what, and where each item's state lies."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Mask
from relfit.kernels import simd
from relfit.kernels.jit import inline_kernel, no_alloc_kernel
from relfit.recommend.state.settings import Capacity, RecommenderSettings

Counts = NDArray[np.int64]
Traits = NDArray[np.uint16]

TRAITS = 16
"""How many of an item's attribute values a shard knows, each by a hash that is not 0."""
NOT_SEEN = 1 << 31
"""Set in the key of a pair that has had an event of a kind that leaves the item unseen."""

_EMPTY = -1
_TOMBSTONE = -2


class Interaction(NamedTuple):
    """An event, as a shard takes it."""

    column: int
    user: int  # the local code
    item: int
    key: int  # a hash of the item's id which, unlike its code, owes nothing to the order of events
    kind: int
    time: float  # NaN if it has none. A user's events of equal time are a basket


class InteractionIndex(NamedTuple):
    """A ranker keeps items in one table, or one for each column. A slot is a position in a table.

    The text in `Annotated` is the array's key in saved files, and must never change.
    """

    pairs: Counts  # a hash set of user << 32 | item, with linear probing; at most 3/4 full
    user_events: Annotated[Counts, "ledger.visits"]  # (users,)
    hidden: Annotated[Mask, "ledger.hidden"]  # (items,)
    traits: Annotated[Traits, "ledger.traits"]  # (items, TRAITS), padded with 0
    locations: Annotated[Codes, "ledger.homes"]  # (items, 2): column and slot, or -1 if none yet
    slot_items: Annotated[Codes, "ledger.items"]  # (tables, slots)
    table_sizes: Annotated[Counts, "ledger.sizes"]  # (tables,): the slots in use
    column_events: Annotated[Counts, "ledger.load"]  # (columns,)
    entries: Annotated[Codes, "history.entries"]  # (entries, 5): see `history`
    entry_times: Annotated[Floats, "history.times"]  # (entries,)
    chains: Annotated[Codes, "history.chains"]  # (users, 2): the first entry, and how many
    latest: Annotated[Floats, "history.latest"]  # (users,): the greatest time so far
    counters: Annotated[Counts, "history.counters"]  # see `history`
    kind_weights: Floats  # by kind, from -1 to 1
    kind_marks_seen: Mask
    pairs_used: Counts  # (1,): the buckets of `pairs` that are not empty
    revision: Counts  # (1,): it grows at each change, so that a ranker may reuse its last list
    scratch_lookups: Counts  # (items,): see `has_seen_cached`
    scratch_profile: NDArray[np.uint8]  # by trait: all zero between calls


def new_index(settings: RecommenderSettings, capacity: Capacity, tables: int) -> InteractionIndex:
    return InteractionIndex(
        pairs=hash_set(np.empty(0, np.int64), 0),
        user_events=np.zeros(capacity.users, np.int64),
        hidden=np.zeros(capacity.items, np.bool_),
        traits=np.zeros((capacity.items, TRAITS), np.uint16),
        locations=np.full((capacity.items, 2), -1, np.int32),
        slot_items=np.zeros((tables, capacity.slots), np.int32),
        table_sizes=np.zeros(tables, np.int64),
        column_events=np.zeros(settings.splits, np.int64),
        entries=np.zeros((capacity.entries, 5), np.int32),
        entry_times=np.zeros(capacity.entries),
        chains=np.tile(np.array([-1, 0], np.int32), (capacity.users, 1)),
        latest=np.full(capacity.users, -np.inf),
        counters=np.array([0, -1, 0], np.int64),
        kind_weights=settings.kinds.scaled_weights(),
        kind_marks_seen=settings.kinds.marks_seen(),
        pairs_used=np.zeros(1, np.int64),
        revision=np.ones(1, np.int64),
        scratch_lookups=np.zeros(capacity.items, np.int64),
        scratch_profile=np.zeros(1 << 16, np.uint8),
    )


def hash_set(keys: Counts, spare: int) -> Counts:
    """A hash set of the keys that are not negative, with room for `spare` more."""
    wanted = int(np.count_nonzero(keys >= 0)) + spare
    pairs = np.full(16 << (wanted // 11).bit_length(), _EMPTY)
    add_keys(pairs, keys)
    return pairs


@no_alloc_kernel
def add_keys(pairs: Counts, keys: Counts) -> int:
    """Add the keys that are not negative, and return how many were new."""
    new = 0
    for key in keys:
        if key >= 0:
            new += _add_key(pairs, key)
    return new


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
def _add_key(pairs: Counts, key: int) -> bool:
    bucket = _bucket(pairs, key)
    is_new = pairs[bucket] == _EMPTY
    pairs[bucket] = key
    return bool(is_new)


@inline_kernel
def has_seen(pairs: Counts, user: int, item: int) -> bool:
    return user >= 0 and bool(pairs[_bucket(pairs, user << 32 | item)] != _EMPTY)


@inline_kernel
def has_seen_cached(index: InteractionIndex, user: int, item: int) -> bool:
    """Each item keeps its last answer, since one user's lists ask about the same items."""
    answer = index.scratch_lookups[np.uint32(item)]
    if answer >> 1 != user + 1:
        answer = (user + 1) << 1 | has_seen(index.pairs, user, item)
        index.scratch_lookups[np.uint32(item)] = answer
    return bool(answer & 1)


@inline_kernel
def has_had(pairs: Counts, user: int, item: int) -> bool:
    """Whether the user has had any event with the item."""
    return has_seen(pairs, user, item) or has_seen(pairs, user, item | NOT_SEEN)


@inline_kernel
def add_pair(index: InteractionIndex, event: Interaction) -> None:
    flag = 0 if index.kind_marks_seen[event.kind] else NOT_SEEN
    index.pairs_used[0] += _add_key(index.pairs, event.user << 32 | event.item | flag)
    index.scratch_lookups[event.item] = 0


@inline_kernel
def prefetch_for(index: InteractionIndex, event: Interaction) -> None:
    """Start to fetch what learning an event will read. A large model's is in no cache."""
    home = np.int64(hash64(event.user << 32 | event.item)) & len(index.pairs) - 1
    simd.prefetch(index.pairs, home)
    simd.prefetch(index.chains, 2 * event.user)
    simd.prefetch(index.latest, event.user)
    simd.prefetch(index.user_events, event.user)
    simd.prefetch(index.locations, 2 * event.item)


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


@no_alloc_kernel
def find_keys(pairs: Counts, keys: Counts, found: Mask, erase: bool) -> None:
    """Mark in `found` the keys that are in the set, and perhaps erase them."""
    for k in range(len(keys)):
        bucket = _bucket(pairs, keys[k])
        found[k] = pairs[bucket] != _EMPTY
        if erase and found[k]:
            pairs[bucket] = _TOMBSTONE
