import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.kernels.jit import NO_ALLOC
from relfit.recommend.rankers.blend import reranker, state, tuning, weights
from tests.recommend import streams
from tests.recommend.helpers import items, one_by_one, pairs, part, saved_bytes


def only_shard(rec):
    return rec._grid._shards.ask(0, lambda shard: shard)


def test_the_counts_are_decayed_popularity_past_a_reset_of_the_unit():
    """An item's first user counts for no trend, and the last event's basket is still open."""
    chosen = streams.generate(streams.still, 12_001, items=50)["item"]
    rec = relfit.Recommender().learn({"user": np.arange(12_001), "item": chosen})
    model, order, chosen = only_shard(rec)._state, rec._grid.items.ids, chosen[:-1]
    is_first = np.isin(np.arange(12_000), np.unique(chosen, return_index=True)[1])
    for rate, half_life in enumerate(state.HALF_LIVES):
        counted = chosen if rate == state.EVER else chosen[~is_first]
        expected = np.bincount(counted, 0.5 ** (np.arange(len(counted))[::-1] / half_life))
        shares = model.counts[:50, rate] / model.decay[state.TOTAL, rate]
        assert_allclose(shares, expected[order] / expected.sum(), atol=1e-12)


@pytest.fixture(scope="module")
def tuned():
    """A model, and a user whose list is its trial. The fifth item of that was taken."""
    stream = streams.generate(streams.sessions, 3000, users=50, items=200)
    rec, user = relfit.Recommender().learn(stream), stream["user"][-1]
    rec.recommend(user)
    model = only_shard(rec)._state
    model.trial_slots[0], model.trial_rows[0] = model.draft_slots, model.draft_rows
    model.trial_sources[:], model.trial_amounts[:] = model.draft_sources, model.draft_amounts
    return rec, user, model, (np.arange(state.SHORTLIST) == 4).astype(np.float32)


def test_the_gradient_is_that_of_the_lists_likelihood(tuned):
    rec, user, model, taken = tuned

    def likelihood(weight, step):
        model.weights[weight] *= np.exp(step)
        rec.recommend(user)
        scores = dict(zip(model.draft_slots, model.draft_rows[state.BASE].tolist(), strict=True))
        powers = np.array([scores[slot] for slot in model.trial_slots[0, : tuning.HEAD]])
        powers **= model.weights[weights.SHARPNESS]
        model.weights[weight] /= np.exp(step)
        return np.log(powers[4] / powers.sum())

    h = 0.005
    expected = [(likelihood(w, h) - likelihood(w, -h)) / (2 * h) for w in range(weights.SIZE)]
    numba.njit(**NO_ALLOC)(tuning.compute_gradient)(model, tuning.HEAD, taken)
    # A central difference errs by a few h²/6 = 4e-6, and 32-bit scores by 1e-7 / 2h = 1e-5 each.
    tolerance = 1e-4
    assert_allclose(model.scratch_gradient, expected, atol=tolerance)
    starts = [weights.PULL, weights.STALENESS, weights.BY_FEATURE, weights.BY_AGE]
    starts += [weights.BY_SUPPORT, weights.BY_ABSENCE, weights.STEADY, weights.RISING]
    largest = np.maximum.reduceat(np.abs(expected), [*starts, weights.SHARPNESS])
    assert (largest > tolerance).all(), "a gradient of zero would pass for some group of weights"


def test_the_rerankers_scores_and_gradient_are_those_of_its_equation(tuned):
    rec, user, model, taken = tuned
    user = rec._grid.users.find(user)
    rows, net = model.trial_rows[0].astype(float), model.nets[0].astype(float)

    def finals(net):
        hidden, bias, output, linear = np.split(net, [weights.BIAS, weights.OUTPUT, weights.LINEAR])
        x = rows[: weights.FEATURES].T
        units = np.maximum(x @ hidden.reshape(weights.FEATURES, -1) + bias, 0)
        return rows[state.BASE] * np.exp(
            x @ (linear[:-1] + net[weights.GATE] * model.leanings[user]) + units @ output
        )

    def likelihood(net):
        return np.log(finals(net)[4] / finals(net).sum())

    # Sums of a few dozen 32-bit products, each of the order of 1.
    assert_allclose(rows[state.FINAL], finals(net), rtol=1e-5)
    steps = np.eye(len(net)) * 1e-7
    expected = [(likelihood(net + step) - likelihood(net - step)) / 2e-7 for step in steps]
    numba.njit(**NO_ALLOC)(reranker.compute_gradient)(model, 0, state.SHORTLIST, taken, user)
    assert_allclose(model.scratch_net_gradient, expected, atol=1e-5)


def standard_error(result):
    return np.sqrt(result.recall * (1 - result.recall) / result.tested)


def best_decayed_popularity(stream):
    return max(streams.decayed_popularity(stream, 4.0**power) for power in range(2, 9))


@pytest.mark.parametrize("kind", [streams.still, streams.wandering])
def test_it_draws_level_where_a_decayed_count_is_optimal(kind):
    """The best half-life is chosen in hindsight, so it may lead by the recall's sampling error."""
    stream = streams.generate(kind, 30_000)
    result = relfit.Recommender().evaluate(stream)
    assert result.recall >= best_decayed_popularity(stream) - standard_error(result)


@pytest.mark.parametrize("kind", [streams.slow, streams.sudden, streams.fast])
def test_it_beats_every_single_half_life_where_popularity_drifts(kind):
    stream = streams.generate(kind, 30_000)
    assert relfit.Recommender().evaluate(stream).recall > best_decayed_popularity(stream)


def test_it_draws_level_with_a_markov_chain_on_a_stream_that_is_one():
    stream = streams.generate(streams.sessions, 30_000)
    result = relfit.Recommender().evaluate(stream)
    assert result.recall >= streams.markov_chain(stream) - standard_error(result)


def test_it_beats_each_of_its_parts_where_tastes_differ():
    """By three standard errors, so that a blend which only matched its better part would fail."""
    stream = streams.generate(streams.tastes, 30_000)
    result = relfit.Recommender().evaluate(stream)
    baseline = max(best_decayed_popularity(stream), streams.markov_chain(stream))
    assert result.recall > baseline + 3 * standard_error(result)


def test_it_follows_a_change_of_habits():
    """Old habits must cost it less than they cost a Markov chain that never forgets."""
    before, after = (streams.generate(streams.sessions, 20_000, s, items=200) for s in (1, 2))
    after["user"] += 10_000
    both = {name: np.r_[before[name], after[name]] for name in before}
    changed = relfit.Recommender().learn(before).learn(part(after, 0, 8000))
    fresh = relfit.Recommender().learn(part(after, 0, 8000))
    rest = part(after, 8000)
    result = changed.evaluate(rest)
    loss = fresh.evaluate(rest).recall - result.recall
    chains_loss = streams.markov_chain(after, start=8000) - streams.markov_chain(both, start=28_000)
    assert loss < chains_loss - 3 * standard_error(result)


def test_a_stranger_gets_what_is_popular_now():
    """In 2,000 events the third item expects 67 and the ninth 30, over 3 standard errors apart."""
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
    # Only the seen pairs and the histories may grow, by a 64-bit key and an entry for each event.
    assert large - small <= (8 + 28) * len(many)


def test_a_frequent_neighbour_outlasts_a_flood_of_others():
    follows = ["butter" if user % 20 == 0 else f"other {user}" for user in range(1, 2000)]
    rec = one_by_one((user, item) for user, then in enumerate(follows) for item in ("bread", then))
    assert items(rec.similar("bread", 1)) == ["butter"]
