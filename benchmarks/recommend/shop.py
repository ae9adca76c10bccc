"""`blend` as a shop would use it: on baskets, against a user who floods it, and with filters."""

import copy
import time
from collections import Counter, defaultdict
from itertools import groupby

import numpy as np
from scipy import sparse

import relfit
from benchmarks import data
from tests.recommend import streams

LEARNED, TESTED = 300_000, 100_000  # lines
SAMPLED_BASKETS = 3000
SAMPLED_USERS = 1000


def part(stream, start, stop):
    return {name: column[start:stop] for name, column in stream.items()}


def baskets_of(stream):
    lines = zip(*(stream[name].tolist() for name in ("time", "user", "item")), strict=True)
    for (_, user), own in groupby(sorted(lines), key=lambda line: line[:2]):
        yield user, [line[2] for line in own]


def own_items(learned, tested):
    """The recall of each user's ten most frequent items."""
    counts, hits = defaultdict(Counter), []
    for stream, is_tested in (learned, False), (tested, True):
        for user, basket in baskets_of(stream):
            if is_tested and counts[user]:
                listed = dict(counts[user].most_common(10))
                hits += [item in listed for item in basket]
            counts[user].update(basket)
    return np.mean(hits)


def plain_cosine(learned):
    baskets = [basket for _, basket in baskets_of(learned)]
    ids, columns = np.unique(np.concatenate(baskets), return_inverse=True)
    rows = np.repeat(np.arange(len(baskets)), list(map(len, baskets)))
    by_item = sparse.csc_array((np.ones(len(rows)), (rows, columns)))
    by_basket, norms = by_item.tocsr(), np.sqrt(np.bincount(columns))

    def similar(item):
        column = np.searchsorted(ids, item)
        scores = by_basket[by_item[:, [column]].indices].sum(axis=0) / norms
        scores[column] = 0
        return ids[np.argpartition(-scores, 10)[:10]]

    return similar


def companions(similar, learned, tested):
    """How many of a later basket's other items are in the list for one of its lines, on average."""
    known = set(learned["item"].tolist())
    lines = [(x, own) for _, own in baskets_of(tested) for x in own if x in known and len(own) > 1]
    chosen = np.random.default_rng(0).choice(len(lines), SAMPLED_BASKETS)
    return np.mean([len({*similar(lines[k][0])} & {*lines[k][1]}) for k in chosen])


def flooded(rec, users):
    """The share of others' lists that hold an item which one user has just sent 30 times."""
    rec = copy.deepcopy(rec)
    rec.learn_many([("flood", "spam")] * 30 + [("another", rec.recommend("another")[0][0])])
    return np.mean(["spam" in dict(rec.recommend(user)) for user in users])


def measured(stream):
    learned, tested = part(stream, 0, LEARNED), part(stream, LEARNED, LEARNED + TESTED)
    rec = relfit.Recommender().learn(learned)
    again, new = (copy.deepcopy(rec).evaluate(tested, seen=seen) for seen in (True, False))
    first, ties = part(stream, 0, LEARNED // 2), np.random.default_rng(0).random(LEARNED // 2)
    orders = [np.lexsort((keys, first["user"], first["time"])) for keys in (first["item"], ties)]
    recalls = [
        relfit.Recommender().evaluate({name: own[order] for name, own in first.items()}).recall
        for order in orders
    ]
    similar = companions(lambda item: dict(rec.similar(item)), learned, tested)
    users = np.unique(learned["user"])[:SAMPLED_USERS].tolist()
    return {
        "recall@10, `seen=True`": f"{again.recall:.4f}",
        "the same, for the user's most frequent items": f"{own_items(learned, tested):.4f}",
        "the same, for decayed popularity": f"{again.decayed_popularity:.4f}",
        "recall@10, `seen=False`": f"{new.recall:.4f}",
        "that, for decayed popularity": f"{new.decayed_popularity:.4f}",
        "a basket's other items in the 10 of `similar`": f"{similar:.2f}",
        "the same, for plain cosine": f"{companions(plain_cosine(learned), learned, tested):.2f}",
        "recall with sorted baskets ÷ with shuffled ones": f"{recalls[0] / recalls[1]:.3f}",
        "lists with an item that one user sent 30 times": f"{flooded(rec, users):.1%}",
    }


def quality():
    grocery = measured(data.grocery())
    generated = measured(streams.generate(streams.baskets, LEARNED + TESTED + 100, seed=11))
    yield "measure", "grocery", "generated baskets"
    for name, value in grocery.items():
        yield name, value, generated[name]


def filters(items=100_000, events=1_000_000):
    """Median times of a list. Each user asks for a category of its own, so few stay in cache."""
    stream = streams.generate(streams.tastes, events, users=events // 20, items=items)
    groups = {"0.1%": 1000, "1%": 100, "10%": 10, "50%": 2}
    codes = np.arange(items)
    table = {"item": codes} | {name: codes % count for name, count in groups.items()}
    yield "model", "plain list, µs", *(f"× for {name} of the items" for name in groups)
    for model in "blend", "disgd":
        rec = relfit.Recommender(model=model).learn(stream).set_items(table)

        def median(where, rec=rec):
            seconds = []
            for user in [*range(SAMPLED_USERS)] * 3:
                options, start = where(user), time.perf_counter()
                rec.recommend(user, where=options)
                seconds.append(time.perf_counter() - start)
            return np.median(seconds[SAMPLED_USERS:])

        plain = median(lambda user: None)
        times = [median(lambda user, own=own: {own: user % groups[own]}) for own in groups]
        yield f"`{model}`", f"{plain * 1e6:.1f}", *(f"{own / plain:.1f}" for own in times)
