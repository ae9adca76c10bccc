"""What a row of the grid keeps under any model: who has seen what, and where each item lies."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Mask
from relfit.kernels.jit import inline_kernel, no_alloc_kernel
from relfit.recommend.settings import Room

Counts = NDArray[np.int64]

_FREE = -1
_ERASED = -2


class Ledger(NamedTuple):
    """A model keeps its items in one table, or in one for each column. A slot is a place in it."""

    pairs: Counts  # a hash set of the (user, item) seen, at most three quarters full
    visits: Annotated[Counts, "ledger.visits"]  # by user: the number of events
    hidden: Annotated[Mask, "ledger.hidden"]  # by item
    homes: Annotated[Codes, "ledger.homes"]  # by item: its column and its slot, or -1
    items: Annotated[Codes, "ledger.items"]  # by table and slot
    sizes: Annotated[Counts, "ledger.sizes"]  # by table: the slots in use
    load: Annotated[Counts, "ledger.load"]  # by column: the number of events
    filled: Counts  # one number: the entries of `pairs` that are not free


def empty(room: Room, tables: int, columns: int) -> Ledger:
    return Ledger(
        pairs=pair_set(np.empty(0, np.int64), 0),
        visits=np.zeros(room.users, np.int64),
        hidden=np.zeros(room.items, np.bool_),
        homes=np.full((room.items, 2), -1, np.int32),
        items=np.zeros((tables, room.slots), np.int32),
        sizes=np.zeros(tables, np.int64),
        load=np.zeros(columns, np.int64),
        filled=np.zeros(1, np.int64),
    )


def pair_set(keys: Counts, more: int) -> Counts:
    """A set of the keys that are not negative, with room for `more`."""
    wanted = int(np.count_nonzero(keys >= 0)) + more
    pairs = np.full(16 << (wanted // 11).bit_length(), _FREE)
    _add_keys(pairs, keys)
    return pairs


@no_alloc_kernel
def _add_keys(pairs: Counts, keys: Counts) -> None:
    for key in keys:
        if key >= 0:
            pairs[_entry(pairs, key)] = key


@inline_kernel
def scramble(key: int) -> np.uint64:
    """SplitMix64's finaliser: 64 bits that look random."""
    bits = np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline_kernel
def _entry(pairs: Counts, key: int) -> int:
    """Where a key is, or else where it belongs."""
    last = len(pairs) - 1
    entry = np.int64(scramble(key)) & last
    while pairs[entry] != key and pairs[entry] != _FREE:
        entry = (entry + 1) & last
    return int(entry)


@inline_kernel
def has_seen(pairs: Counts, user: int, item: int) -> bool:
    return user >= 0 and bool(pairs[_entry(pairs, user << 32 | item)] != _FREE)


@inline_kernel
def has_room(ledger: Ledger, column: int, user: int, item: int) -> bool:
    return bool(
        user < len(ledger.visits)
        and item < len(ledger.hidden)
        and ledger.sizes[column % len(ledger.sizes)] < ledger.items.shape[1]
        and 4 * ledger.filled[0] < 3 * len(ledger.pairs)
    )


@inline_kernel
def admit(ledger: Ledger, column: int, item: int) -> bool:
    """Give an item a slot if it has none, and say whether it is new."""
    if ledger.homes[item, 1] >= 0:
        return False
    table = column % len(ledger.sizes)
    ledger.homes[item, 0], ledger.homes[item, 1] = column, ledger.sizes[table]
    ledger.items[table, ledger.sizes[table]] = item
    ledger.sizes[table] += 1
    return True


@inline_kernel
def record(ledger: Ledger, column: int, user: int, item: int) -> None:
    key = user << 32 | item
    entry = _entry(ledger.pairs, key)
    ledger.filled[0] += ledger.pairs[entry] == _FREE
    ledger.pairs[entry] = key
    ledger.visits[user] += 1
    ledger.load[column] += 1


@no_alloc_kernel
def erase(ledger: Ledger, user: int) -> None:
    for item in range(len(ledger.hidden)):
        if has_seen(ledger.pairs, user, item):
            ledger.pairs[_entry(ledger.pairs, user << 32 | item)] = _ERASED
    ledger.visits[user] = 0
