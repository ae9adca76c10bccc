"""Each user's latest events, as a linked list in the shard's pool of entries, the latest first.

A late event goes in at its time. The lines of a basket lie in an order that depends on their items
and their time alone. An event with no time is the latest, and a basket of its own.
"""

import numpy as np

from relfit.kernels.jit import as_int64, inline_kernel, no_alloc_kernel
from relfit.recommend.state.interactions import Interaction, InteractionIndex, hash64

# The columns of `entries`. OLDER is the next entry, or -1. STAMP is the CLOCK when it was added.
ITEM, KEY, KIND, OLDER, STAMP = range(5)
FIRST, LENGTH = range(2)  # the columns of `chains`
# `counters`: the entries ever used, the first of those freed, and a clock for the ranker's use.
USED, FREE, CLOCK = range(3)

KEPT = 512
"""A history is cut to this length once it is half as long again."""
_LONGEST = KEPT * 3 // 2


@inline_kernel
def add(index: InteractionIndex, event: Interaction) -> None:
    entries, counters, chain = index.entries, index.counters, index.chains[event.user]
    newer, older = place_of(index, event.user, event.time)
    while older >= 0 and index.entry_times[older] == event.time:
        other = basket_order(entries[older, KEY], event.time) + entries[older, KIND]
        if other >= basket_order(event.key, event.time) + event.kind:
            break
        newer, older = older, as_int64(entries[older, OLDER])
    entry = counters[FREE]
    if entry >= 0:
        counters[FREE] = entries[entry, OLDER]
    else:
        entry = counters[USED]
        counters[USED] += 1
    own = entries[entry]
    own[ITEM], own[KEY], own[KIND], own[OLDER] = event.item, event.key, event.kind, older
    own[STAMP], index.entry_times[entry] = counters[CLOCK], event.time
    if newer >= 0:
        entries[newer, OLDER] = entry
    else:
        chain[FIRST] = entry
    if event.time > index.latest[event.user]:
        index.latest[event.user] = event.time
    chain[LENGTH] += 1
    if chain[LENGTH] >= _LONGEST:
        _cut(index, event.user, KEPT)


@inline_kernel
def place_of(index: InteractionIndex, user: int, time: float) -> tuple[int, int]:
    """The last of a user's entries that is later than a time, and the next. Either may be -1."""
    newer, older = as_int64(-1), as_int64(index.chains[user, FIRST])
    if time < index.latest[user]:
        while older >= 0 and not index.entry_times[older] <= time:
            newer, older = older, as_int64(index.entries[older, OLDER])
    return newer, older


@inline_kernel
def has_basket(index: InteractionIndex, user: int, time: float) -> bool:
    """Whether the user has an event of this time already."""
    entry = place_of(index, user, time)[1]
    return entry >= 0 and bool(index.entry_times[entry] == time)


@inline_kernel
def basket_order(key: int, time: float) -> int:
    """A line's place in its basket. It varies with the time, so that no item always leads."""
    bits = as_int64(np.float64(time + 0.0).view(np.int64))  # The sum turns -0.0 into 0.0.
    return as_int64(hash64(bits ^ as_int64(hash64(as_int64(key)))) >> np.uint64(2))


@no_alloc_kernel
def erase(index: InteractionIndex, user: int) -> None:
    _cut(index, user, 0)
    index.latest[user] = -np.inf


@inline_kernel
def _cut(index: InteractionIndex, user: int, length: int) -> None:
    """Keep a user's latest `length` entries. The others are wiped, and can be used again."""
    entries, last, entry = index.entries, as_int64(-1), as_int64(index.chains[user, FIRST])
    for _ in range(length):
        if entry >= 0:
            last, entry = entry, as_int64(entries[entry, OLDER])
    if last >= 0:
        entries[last, OLDER] = -1
    else:
        index.chains[user, FIRST] = -1
    index.chains[user, LENGTH] = length
    while entry >= 0:
        older = as_int64(entries[entry, OLDER])
        for column in range(entries.shape[1]):
            entries[entry, column] = 0
        entries[entry, OLDER], index.entry_times[entry] = index.counters[FREE], 0
        index.counters[FREE], entry = entry, older


def entries_of(index: InteractionIndex, user: int) -> list[int]:
    found, entry = [], int(index.chains[user, FIRST])
    while entry >= 0:
        found.append(entry)
        entry = int(index.entries[entry, OLDER])
    return found


def check(index: InteractionIndex) -> None:
    """Refuse a file's entries if they point outside the arrays, or if a chain has a loop."""
    entries, counters = index.entries, index.counters
    links = np.concatenate([entries[:, OLDER], index.chains[:, FIRST], [counters[FREE]]])
    if counters[USED] != len(entries) or not ((links >= -1) & (links < len(entries))).all():
        raise ValueError("an entry of a history is out of range")
    if (np.bincount(links[links >= 0]) > 1).any():
        raise ValueError("two histories share an entry")
    for column, stop in (ITEM, len(index.hidden)), (KIND, len(index.kind_weights)):
        if not ((entries[:, column] >= 0) & (entries[:, column] < stop)).all():
            raise ValueError("a history has an unknown item or kind")
