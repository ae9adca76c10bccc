"""The arrays of layout 2, from those of layout 1, which had no kinds, times or catalogue.

Every count and weight is kept. The re-ranker starts by changing nothing, and learns from there.
"""

import numpy as np

from relfit.arrays import Codes
from relfit.kernels.jit import no_alloc_kernel
from relfit.recommend.rankers.blend import sketches
from relfit.recommend.rankers.blend import state as blend
from relfit.recommend.rankers.blend.weights import HISTORY
from relfit.recommend.shard import Arrays, UserShard
from relfit.recommend.state import history, popularity
from relfit.recommend.state.ids import Id, key_of
from relfit.recommend.state.interactions import Counts
from relfit.recommend.state.settings import Capacity, RecommenderSettings

_RECENT_EVENTS = 5000.0  # the weight of the old rate of repeats


def charts(table: Counts, items: int) -> Arrays:
    """`table` has the item at each rank, its count, and each item's rank."""
    ranked, counts, ranks = table.astype(np.int64, casting="equiv").reshape(3, items)
    if (table < 0).any() or not np.array_equal(ranked[ranks], np.arange(items)):
        raise ValueError("the popular items are out of order")
    new, counts = popularity.new_popularity(items), counts[ranks]
    new.counts[popularity.FALLBACK] = new.settled[:] = np.where(counts, counts, popularity.UNLISTED)
    for chart, half_life in enumerate(popularity.HALF_LIVES, popularity.EVER):
        new.counts[chart] = counts * min(half_life / np.log(2) / max(counts.sum(), 1), 1)
    new.clock[popularity.EVENTS] = counts.sum()
    return {name: getattr(new, name) for name in popularity.SAVED}


def shard(
    settings: RecommenderSettings, row: int, users: int, item_ids: list[Id], old: Arrays
) -> Arrays:
    """A user's history is the last items that `blend` kept, and then the others in no order."""
    pairs = old["pairs"].astype(np.int64, casting="equiv")
    owners, items = pairs >> 32, pairs & 0xFFFFFFFF
    if ((owners < 0) | (owners >= users) | (items >= len(item_ids))).any():
        raise ValueError("a pair is out of range")
    if (slots := old["ledger.items"].shape[1]) > len(item_ids):
        raise ValueError("a table has more slots than there are items")
    keys = np.array([key_of(id_) for id_ in item_ids], np.int32)
    last_owners = last_items = np.empty(0, np.int64)
    if settings.model == "blend":
        if old["model.history"].shape != (users, HISTORY):
            raise ValueError("model.history has the wrong shape")
        last_owners, ages = np.nonzero(old["model.history"] >= 0)
        last_items = old["ledger.items"][0, old["model.history"][last_owners, ages]]
    others = np.flatnonzero(~np.isin(pairs, last_owners << 32 | last_items))
    others = others[np.argsort((keys[items[others]] * (2 * owners[others] + 1)) % 1_000_003)]
    who, what = np.r_[last_owners, owners[others]], np.r_[last_items, items[others]]
    order = np.argsort(who, kind="stable")
    order = order[np.arange(len(who)) - np.searchsorted(who[order], who[order]) < history.KEPT]
    who, what = who[order], what[order]

    new = UserShard(settings, row, Capacity(users, len(item_ids), slots, len(who))).saved()
    entries, chains = new["history.entries"], new["history.chains"]
    entries[:, history.ITEM], entries[:, history.KEY] = what, keys[what]
    entries[:, history.OLDER] = np.where(np.diff(who, append=-1) == 0, np.arange(len(who)) + 1, -1)
    present, first, lengths = np.unique(who, return_index=True, return_counts=True)
    chains[present, history.FIRST], chains[present, history.LENGTH] = first, lengths
    new["history.times"][:], new["history.counters"][history.USED] = np.nan, len(who)
    if settings.model == "blend":
        _describe_items(new, old, owners, old["ledger.homes"][items, 1])
    return new | old


def _describe_items(new: Arrays, old: Arrays, owners: Counts, slots: Codes) -> None:
    facts, events = new["model.facts"], old["model.counts"][:, blend.EVER]
    if ((slots < 0) | (slots >= len(facts))).any():
        raise ValueError("a pair's item has no slot")
    clock = new["history.counters"][history.CLOCK] = old["model.clocks"][blend.TOTAL, blend.EVER]
    facts[:, blend.SUPPORTERS] = np.maximum(np.bincount(slots, minlength=len(facts)), 1)
    facts[:, blend.REPEATS] = np.maximum(events - facts[:, blend.SUPPORTERS], 0)
    facts[:, blend.BIRTH] = np.linspace(0, clock, len(facts), endpoint=False).round()
    visits = old["ledger.visits"].sum()
    scale = min(_RECENT_EVENTS / max(visits, 1), 1)
    new["model.repeats"][:] = np.array([[0, len(owners)], [visits - len(owners), visits]]) * scale
    _sketch(new["model.sketches"], facts, owners, slots.astype(np.int64))


@no_alloc_kernel
def _sketch(
    vectors: sketches.Sketches, facts: blend.Floats32, users: Counts, slots: Counts
) -> None:
    """The order of a user's items is not known, so they are taken to be far apart."""
    for k in range(len(users)):
        slot = slots[k]
        sketches.add_user(vectors[slot], facts[slot], users[k], slot * 128 % (1 << 24))
