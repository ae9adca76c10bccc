"""DISGD against the paper's algorithm, written out plainly in NumPy.

The tolerances allow for 32-bit vectors, which each of some hundred steps rounds by up to 1e-7.
"""

from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import relfit
from relfit.recommend.state.ids import partition_of
from tests.recommend import streams
from tests.recommend.helpers import items, one_by_one, pairs, state, table

STREAM = streams.generate(streams.repeats, 1500, users=30, items=120)


def vectors(rec, user, item):
    """Those on the worker that owns a pair."""
    grid = rec._grid
    row, place = grid.users.locate(user)
    own = grid._shards.ask(row, lambda shard: shard)
    column, slot = own._index.locations[grid.items.find(item)]
    model = own._state
    return model.users[place, column].astype(float), model.items[column, :, slot].astype(float)


class Plain:
    """Takes its first vectors from a model that has the same seed and never moves."""

    def __init__(self, events, splits=1, extra=0, rate=0.05, shrink=0.01, **options):
        options |= {"model": "disgd", "splits": splits, "extra": extra}
        self.start = one_by_one(events, learning_rate=0, **options)
        self.rec = relfit.Recommender(learning_rate=rate, regularization=shrink, **options)
        self.splits, self.rows, self.rate, self.shrink = splits, splits + extra, rate, shrink
        self.users, self.items, self.seen = defaultdict(dict), defaultdict(dict), set()

    def worker(self, user, item):
        return partition_of(user, self.rows), partition_of(item, self.splits)

    def learn(self, user, item):
        worker, first = self.worker(user, item), vectors(self.start, user, item)
        u = self.users[worker].setdefault(user, first[0])
        i = self.items[worker].setdefault(item, first[1])
        error = 1 - u @ i
        u += self.rate * (error * i - self.shrink * u)
        i += self.rate * (error * u - self.shrink * i)
        self.seen.add((user, item))
        return u, i

    def ranked(self, user, workers):
        scores = {
            item: 1 - abs(1 - self.users[worker][user] @ i)
            for worker in workers
            if user in self.users[worker]
            for item, i in self.items[worker].items()
            if (user, item) not in self.seen
        }
        return sorted(scores.items(), key=lambda pair: -pair[1])

    def merged(self, user):
        return self.ranked(user, [(partition_of(user, self.rows), c) for c in range(self.splits)])


@pytest.mark.parametrize(
    "options",
    [{}, {"splits": 2, "extra": 1, "init": "shared"}, {"factors": 7, "rate": 0.2, "shrink": 0.1}],
)
def test_each_step_is_the_papers(options):
    plain = Plain(pairs(STREAM), **options)
    for user, item in pairs(STREAM):
        plain.rec.learn_one(user, item)
        assert_allclose(vectors(plain.rec, user, item), plain.learn(user, item), atol=2e-5)


@pytest.mark.parametrize(("splits", "factors"), [(1, 10), (1, 3), (2, 12)])
def test_lists_are_exact_although_short_vectors_are_skipped(splits, factors):
    events = pairs(streams.generate(streams.still, 8000, users=40, items=3000))
    plain = Plain(events, splits, factors=factors)
    for count, (user, item) in enumerate(events, 1):
        plain.rec.learn_one(user, item)
        plain.learn(user, item)
        if count > 1000 and count % 200 == 0:
            expected = plain.merged(user)
            for n in (1, 10, 300):
                listed = plain.rec.recommend(user, n)[: len(expected)]
                scores = [score for _, score in listed]
                assert_allclose(scores, [score for _, score in expected[:n]], atol=1e-4)
                assert_allclose(scores, list(map(dict(expected).get, items(listed))), atol=1e-4)


@pytest.mark.parametrize("protocol", ["owner", "merged"])
def test_recall_is_counted_as_the_protocol_says(protocol):
    events = pairs(streams.generate(streams.tastes, 3000, users=40, items=400))
    plain, hits = Plain(events, 2, 1), []
    for count, (user, item) in enumerate(events):
        worker = plain.worker(user, item)
        if count >= 1000 and (protocol == "merged" or user in plain.users[worker]):
            ranked = plain.merged(user) if protocol == "merged" else plain.ranked(user, [worker])
            hits.append(item in items(ranked[:5]))
        plain.learn(user, item)
    plain.rec.learn(table(events[:1000]))
    result = plain.rec.evaluate(table(events[1000:]), n=5, protocol=protocol)
    assert (result.tested, result.recall) == (len(hits), np.mean(hits))
    assert result.recall > 0


def test_the_start_is_normal_or_one_shared_draw():
    events = [(k, k) for k in range(500)]
    options = {"model": "disgd", "splits": 2, "learning_rate": 0}
    random, shared = (one_by_one(events, init=init, **options) for init in ("random", "shared"))
    draws = np.array([vectors(random, *event) for event in events])
    assert len(np.unique(draws.reshape(1000, 10), axis=0)) == 1000
    # Three standard errors, of a mean and of a proportion.
    assert_allclose([draws.mean(), draws.std()], [0, 0.1], atol=3 * 0.1 / np.sqrt(draws.size))
    error = np.sqrt(0.683 * 0.317 / draws.size)
    assert np.mean(np.abs(draws) < 0.1) == pytest.approx(0.683, abs=3 * error)
    same = np.concatenate([vectors(shared, *event) for event in events])
    assert len(np.unique(same, axis=0)) == 1
    assert state(one_by_one(events, seed=1, **options)) != state(random)


@pytest.mark.parametrize(("splits", "extra"), [(1, 0), (2, 0), (3, 2), (50, 0)])
def test_each_event_reaches_exactly_one_worker(splits, extra):
    load = relfit.Recommender(model="disgd", splits=splits, extra=extra).evaluate(STREAM).load
    assert len(load) == splits**2 + extra * splits
    expected = Counter(
        (partition_of(u, splits + extra), partition_of(i, splits)) for u, i in pairs(STREAM)
    )
    assert Counter({(w["row"], w["column"]): w["events"] for w in load.to_pylist()}) == expected


def test_the_hash_is_fixed_and_spreads_ids_that_share_a_factor():
    assert [partition_of(name, 1000) for name in (0, 7, "ann", "é", 10**30)] == [
        764,
        255,
        957,
        963,
        407,
    ]
    counts = Counter(partition_of(name, 8) for name in range(0, 64_000, 8))
    # Each count is binomial: 8,000 draws with a chance of 1/8.
    assert min(counts[part] for part in range(8)) > 1000 - 3 * np.sqrt(8000 / 8 * 7 / 8)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 30)), min_size=1, max_size=80))
def test_short_streams_too(events):
    plain = Plain(events, 2, rate=0.3)
    for event in events:
        plain.rec.learn_one(*event)
        assert_allclose(vectors(plain.rec, *event), plain.learn(*event), atol=1e-4)


def test_a_rate_that_diverges_still_gives_whole_lists():
    rec = relfit.Recommender(model="disgd", learning_rate=1, regularization=0).learn(STREAM)
    for listed in (rec.recommend(0), rec.similar(STREAM["item"][0])):
        assert len(listed) == 10
        assert np.isfinite([score for _, score in listed]).all()
