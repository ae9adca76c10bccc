import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.kernels.jit import NO_ALLOC
from relfit.recommend.rankers.blend import state, tuning, weights
from tests.recommend import streams
from tests.recommend.helpers import items, one_by_one, pairs, part, saved_bytes


def only_shard(rec):
    return rec._grid._shards.ask(0, lambda shard: shard)


def test_the_counts_are_decayed_popularity_past_a_reset_of_the_unit():
    stream = streams.generate(streams.still, 12_000, items=50)
    rec = relfit.Recommender().learn(stream)
    model, order = only_shard(rec)._state, rec._grid.items.ids
    for rate, half_life in enumerate(state.HALF_LIVES):
        expected = np.bincount(stream["item"], 0.5 ** (np.arange(12_000)[::-1] / half_life))
        shares = model.counts[:50, rate] / model.decay[state.TOTAL, rate]
        assert_allclose(shares, expected[order] / expected.sum(), atol=1e-12)


def test_the_gradient_is_that_of_the_lists_likelihood():
    stream = streams.generate(streams.sessions, 3000, users=50, items=200)
    rec = relfit.Recommender().learn(stream)
    row, user = only_shard(rec), stream["user"][-1]
    listed, model = items(rec.recommend(user, 200))[:30], row._state

    def likelihood(weight, step):
        model.weights[weight] *= np.exp(step)
        scores = dict(rec.recommend(user, 200))
        powers = np.array([scores[item] for item in listed]) ** model.weights[weights.SHARPNESS]
        model.weights[weight] /= np.exp(step)
        return np.log(powers[4] / powers.sum())

    expected = [(likelihood(w, 0.01) - likelihood(w, -0.01)) / 0.02 for w in range(weights.SIZE)]
    rec.recommend(user, 30)
    event = rec._grid.users.find(user), rec._grid.items.find(listed[4])
    numba.njit(**NO_ALLOC)(tuning.compute_gradient)(model, row._index, row._top, 30, *event)
    assert np.count_nonzero(np.abs(expected) > 1e-3) > 20
    assert_allclose(model.scratch_gradient, expected, atol=1e-4)


# Where appeal takes a random walk, or stands still, a decayed count is as good as can be had,
# and the best of several in hindsight is partly luck. So there the blend can only draw level.
@pytest.mark.parametrize(
    ("kind", "least"),
    [
        (streams.still, 0.99),
        (streams.wandering, 0.99),
        (streams.slow, 1),
        (streams.sudden, 1),
        (streams.fast, 1),
        (streams.sessions, 3),
        (streams.tastes, 1.3),
    ],
)
def test_it_holds_its_own_against_the_best_decayed_popularity(kind, least):
    stream = streams.generate(kind, 30_000)
    best = max(streams.decayed_popularity(stream, 4.0**power) for power in range(2, 9))
    assert relfit.Recommender().evaluate(stream).recall >= least * best


def test_it_follows_a_change_of_habits():
    before, after = (streams.generate(streams.sessions, 20_000, s, items=200) for s in (1, 2))
    after["user"] += 10_000
    changed = relfit.Recommender().learn(before).learn(part(after, 0, 8000))
    fresh = relfit.Recommender().learn(part(after, 0, 8000))
    rest = part(after, 8000)
    assert changed.evaluate(rest).recall > 0.95 * fresh.evaluate(rest).recall


def test_a_stranger_gets_what_is_popular_now():
    stream = streams.generate(streams.sudden, 20_000, changes=0)
    later = streams.generate(streams.sudden, 2000, seed=1, changes=0)
    rec = relfit.Recommender()
    for events in (stream, later):
        leaders = np.argsort(-np.bincount(events["item"]))[:8]
        assert set(items(rec.learn(events).recommend("stranger", 3))) <= set(leaders)


def test_an_item_takes_the_same_room_however_many_it_meets():
    few = [(user, (user + step) % 2000) for user in range(2000) for step in range(2)]
    many = pairs(streams.generate(streams.still, 20_000, users=2000, items=2000))
    small, large = (len(saved_bytes(one_by_one(events))) for events in (few, few + many))
    assert large - small <= 8 * len(many)


def test_a_frequent_neighbour_outlasts_a_flood_of_others():
    follows = ["butter" if user % 20 == 0 else f"other {user}" for user in range(1, 2000)]
    rec = one_by_one((user, item) for user, then in enumerate(follows) for item in ("bread", then))
    assert items(rec.similar("bread", 1)) == ["butter"]
