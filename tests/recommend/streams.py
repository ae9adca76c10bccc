"""Seeded streams of (users, items), each with one kind of structure."""

import numba
import numpy as np


def zipf(count, power=1.0):
    shares = 1 / (np.arange(count) + 3.0) ** power
    return shares / shares.sum()


def still(rng, events, users=2000, items=1000):
    """Nothing but popularity."""
    return rng.integers(users, size=events), rng.choice(items, events, p=zipf(items))


def sudden(rng, events, users=2000, items=1000, changes=4):
    """The order of popularity is shuffled now and then."""
    who, ranks = still(rng, events, users, items)
    orders = np.array([rng.permutation(items) for _ in range(changes + 1)])
    return who, orders[np.arange(events) * (changes + 1) // events, ranks]


def slow(rng, events, users=2000, items=1000):
    """Every 300 events each item climbs one place, and the leader goes to the end."""
    who, ranks = still(rng, events, users, items)
    return who, (ranks + np.arange(events) // 300) % items


def wandering(rng, events, users=2000, items=1000):
    """Each item's appeal takes a random walk."""
    appeal, chosen = rng.normal(0, 1.5, items), []
    for _ in range(0, events, 200):
        appeal = 0.99 * appeal + rng.normal(0, 1.5 * np.sqrt(1 - 0.99**2), items)
        chosen.append(rng.choice(items, 200, p=np.exp(appeal) / np.exp(appeal).sum()))
    return rng.integers(users, size=events), np.concatenate(chosen)[:events]


def fast(rng, events, users=2000):
    """News: an item appears every 20 events, and is stale a few hundred later."""
    appeal, chosen = rng.lognormal(0, 1, events // 20 + 100), []
    for newest in range(100, len(appeal)):
        shares = appeal[newest - 99 : newest + 1] * np.exp(np.arange(100) / 15)
        chosen.append(newest - 99 + rng.choice(100, 20, p=shares / shares.sum()))
    return rng.integers(users, size=events), np.concatenate(chosen)


def sessions(rng, events, users=2000, items=1000):
    """Twenty users at a time, each of whom mostly follows one of five links from the last item."""
    links = rng.integers(items, size=(items, 5))
    who, what = still(rng, events, users, items)
    active, last = rng.integers(users, size=20), [-1] * 20
    for event, (seat, chance) in enumerate(zip(who % 20, rng.random(events), strict=True)):
        if chance < 0.1:
            active[seat] = rng.integers(users)
        elif chance < 0.7 and last[seat] >= 0:
            what[event] = links[last[seat], rng.integers(5)]
        who[event], last[seat] = active[seat], what[event]
    return who, what


def tastes(rng, events, users=2000, items=1000, changes=0):
    """Ten groups of users, each with its own order of popularity for most of its events."""
    who, ranks = still(rng, events, users, items)
    orders = np.array([[rng.permutation(items) for _ in range(11)] for _ in range(changes + 1)])
    group = np.where(rng.random(events) < 0.8, who % 10, 10)
    return who, orders[np.arange(events) * (changes + 1) // events, group, ranks]


def shifting_tastes(rng, events):
    return tastes(rng, events, changes=2)


def repeats(rng, events, users=500, items=1000):
    """Half of the events return to something that the user has had before."""
    who, what = tastes(rng, events, users, items)
    had = {}
    for event, user in enumerate(who.tolist()):
        if user in had and rng.random() < 0.5:
            what[event] = had[user][rng.integers(len(had[user]))]
        had.setdefault(user, []).append(what[event])
    return who, what


def baskets(rng, events, users=1000, items=4000):
    """A grocery, whose third column is the time. Each basket's lines are sorted by item.

    Half of the choices are of the user's own 40 habits, and the rest go by popularity. An even item
    brings its partner from the second half of the catalogue, half of the time.
    """
    half, lines = items // 2, []
    shares, own_shares = zipf(half), zipf(40)
    habits = rng.integers(half, size=(users, 40))
    while len(lines) < events:
        user, size = rng.integers(users), rng.geometric(1 / 7)
        own = habits[user, rng.choice(40, size, p=own_shares)]
        chosen = np.where(rng.random(size) < 0.5, own, rng.choice(half, size, p=shares))
        partners = chosen[(chosen % 2 == 0) & (rng.random(size) < 0.5)] + half
        time = lines[-1][2] + 1 if lines else 0
        lines += [(user, item, time) for item in np.union1d(chosen, partners)]
    return tuple(np.array([line for line in lines if line[2] < time]).T)


KINDS = [still, wandering, slow, sudden, fast, sessions, tastes, shifting_tastes, repeats]


def generate(kind, events, seed=0, **options):
    columns = kind(np.random.default_rng(seed), events, **options)
    return dict(zip(("user", "item", "time"), columns, strict=False))


def decayed_popularity(stream, half_life, n=10):
    """The merged recall of a list by decayed counts, without seen items, by brute force."""
    users, items = (np.unique(stream[name], return_inverse=True)[1] for name in ("user", "item"))
    return _decayed_popularity(users, items, 0.5 ** (1 / half_life), n)


@numba.njit
def _decayed_popularity(users, items, fading, n):
    counts = np.zeros(items.max() + 1)
    seen = np.zeros((users.max() + 1, len(counts)), np.bool_)
    hits = 0
    for event in range(len(users)):
        own, item = seen[users[event]], items[event]
        mine, ahead = counts[item], 0
        for other in range(len(counts)):
            ahead += (counts[other] > mine) & ~own[other]
            counts[other] = counts[other] * fading if counts[other] > 1e-200 else 0
        hits += ahead < n and mine > 0 and not own[item] and own.any()
        own[item] = True
        counts[item] += 1
    return hits / (len(users) - len(seen))


def markov_chain(stream, n=10, start=0):
    """The merged recall, from event `start` on, of a first-order chain that never forgets.

    It ranks by how often an item came directly after the user's last, and ties by popularity.
    """
    users, items = (np.unique(stream[name], return_inverse=True)[1] for name in ("user", "item"))
    size = items.max() + 1
    after, counts = np.zeros((size, size)), np.zeros(size)
    seen, last, hits = np.zeros((users.max() + 1, size), bool), {}, []
    for event, (user, item) in enumerate(zip(users, items, strict=True)):
        if user in last:
            scores = np.where(seen[user], 0, after[last[user]] + counts / len(items))
            if event >= start:
                hits.append(scores[item] > 0 and np.count_nonzero(scores > scores[item]) < n)
            after[last[user], item] += 1
        seen[user, item], last[user] = True, item
        counts[item] += 1
    return np.mean(hits)
