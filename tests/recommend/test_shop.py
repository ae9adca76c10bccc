"""Events as a shop has them: kinds, baskets, repeats, late events, logins and floods."""

import copy
import datetime
from collections import Counter, defaultdict

import numpy as np
import pytest

import relfit
from tests.recommend import streams
from tests.recommend.helpers import MODELS, items, pairs, part, saved_bytes, state

WEIGHTS = {"view": 1, "purchase": 4, "return": -4}
GROCERY = streams.generate(streams.baskets, 12_000, users=150, items=600)
TASTES = streams.generate(streams.tastes, 10_000, users=300, items=300) | {"time": range(10_000)}


def rows(stream):
    return list(zip(*(np.asarray(column).tolist() for column in stream.values()), strict=True))


def shuffled(stream, keys):
    order = np.lexsort((np.random.default_rng(1).random(len(stream["time"])), keys))
    return {name: column[order] for name, column in stream.items()}


@pytest.fixture(scope="module")
def trained():
    return relfit.Recommender().learn(TASTES)


@pytest.fixture
def rec(trained):
    return copy.deepcopy(trained)


@pytest.mark.parametrize("model", MODELS)
def test_the_heaviest_and_the_negative_kinds_make_an_item_seen(model):
    def listed(**options):
        rec = relfit.Recommender(model=model, weights=WEIGHTS, **options)
        rec.learn_many([("ann", kind, None, kind) for kind in WEIGHTS])
        return set(items(copy.deepcopy(rec).recommend("ann")))

    assert listed() == {"view"}
    assert listed(seen_kinds=["view", "purchase"]) == {"return"}
    assert listed(seen_kinds=[]) == set(WEIGHTS)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("scale", [1, 20])
def test_each_kind_counts_by_its_weight(model, scale):
    """Below 1,000 events a stranger gets the fallback's list, and above that the ranker's."""
    sent = [("tea", "purchase")] * 10 + [("jam", "view")] * 24 + [("egg", "purchase")] * 14
    sent = np.random.default_rng(0).permutation((sent + [("egg", "return")] * 12) * scale).tolist()
    rec = relfit.Recommender(model=model, weights=WEIGHTS)
    rec.learn_many([(user, item, None, kind) for user, (item, kind) in enumerate(sent)])
    assert items(rec.recommend("stranger")) == ["tea", "jam", "egg"]


def test_a_return_cancels_a_purchase_and_a_dislike_repels():
    rec = relfit.Recommender(weights=WEIGHTS).learn(TASTES | {"kind": ["purchase"] * 10_000})
    item = Counter(TASTES["item"][TASTES["user"] % 10 == 3].tolist()).most_common(1)[0][0]
    alike, ranks = items(rec.similar(item, 5)), []
    for kinds in ["purchase"], ["purchase", "return"], ["return"]:
        own = copy.deepcopy(rec)
        own.learn_many([("ann", item, None, kind) for kind in kinds])
        ranks.append(sum(map(items(own.recommend("ann", 300)).index, alike)))
        assert (item in items(own.recommend("ann", 1, seen=True))) <= (kinds == ["purchase"])
    assert ranks[0] < ranks[1] < ranks[2]


def test_a_new_shop_follows_a_single_users_example():
    rec = relfit.Recommender()
    rec.learn_many([("bob", "jam"), ("bob", "egg"), ("ann", "tea"), ("ann", "cake"), ("cy", "tea")])
    assert items(rec.recommend("cy", 1)) == ["cake"]


def test_kinds_come_from_a_table_as_from_single_events(tmp_path):
    kinds = np.random.default_rng(0).choice([*WEIGHTS], 2000, p=[0.7, 0.25, 0.05])
    stream = part(GROCERY, 0, 2000) | {"type": kinds}
    single, table = relfit.Recommender(weights=WEIGHTS), relfit.Recommender(weights=WEIGHTS)
    for row in rows(stream):
        single.learn_one(*row)
    result = table.evaluate(stream, kind="type")
    assert state(single) == state(table)
    assert result.tested <= np.count_nonzero(kinds != "return")


@pytest.mark.parametrize(
    "call",
    [
        lambda rec: rec.learn_one("ann", "tea", kind="buy"),
        lambda rec: rec.learn_one("ann", "tea"),
        lambda rec: rec.learn_many([("ann", "tea", 1, "view"), ("ann", "jam", 1, 4)]),
        lambda rec: rec.learn({"user": [1, 1], "item": [1, 2], "kind": ["view", "View"]}),
        lambda rec: rec.evaluate({"user": [1, 1], "item": [1, 2], "kind": ["view", None]}),
    ],
)
def test_an_unknown_kind_is_refused_with_the_known_ones(call):
    rec = relfit.Recommender(weights=WEIGHTS)
    with pytest.raises(relfit.DataError, match="'purchase', 'return', 'view'"):
        call(rec)
    assert saved_bytes(rec) == saved_bytes(relfit.Recommender(weights=WEIGHTS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: relfit.Recommender(weights=["view"]), "must map"),
        (lambda: relfit.Recommender(weights={"view": np.nan}), "weight of 'view'"),
        (lambda: relfit.Recommender(weights={"return": -1}), "positive weight"),
        (lambda: relfit.Recommender(weights=WEIGHTS, seen_kinds=["buy"]), "'buy' is unknown"),
        (lambda: relfit.Recommender(seen_kinds=["view"]), "needs weights"),
        (lambda: relfit.Recommender().learn_one(1, 1, kind="view"), "weights="),
        (lambda: relfit.Recommender().learn(TASTES, kind="type"), "weights="),
        (lambda: relfit.Recommender(weights=WEIGHTS).learn(TASTES), "with kind= or --kind"),
    ],
)
def test_bad_kinds_are_explained(call, message):
    with pytest.raises(relfit.Error, match=message):
        call()


def test_the_order_of_a_baskets_lines_changes_nothing():
    models = relfit.Recommender(), relfit.Recommender()
    orders = GROCERY, shuffled(GROCERY, GROCERY["time"])
    one, other = (rec.evaluate(own, seen=True) for rec, own in zip(models, orders, strict=True))
    assert (one.recall, one.coverage) == (other.recall, other.coverage)
    for user in range(150):
        assert models[0].recommend(user) == models[1].recommend(user)
    assert models[0].similar(5) == models[1].similar(5)


def test_evaluate_tests_a_basket_on_the_list_before_it():
    """Even where several users' baskets have one time, and their lines are mixed."""
    stream = part(GROCERY, 0, 3000)
    stream = shuffled(stream | {"time": stream["time"] // 3}, stream["time"] // 3)
    rec, lists, ranks = relfit.Recommender(), {}, []
    for user, item, time in rows(stream):
        if (user, time) not in lists:
            lists[user, time] = rec.history(user, 1) and items(rec.recommend(user, seen=True))
        if listed := lists[user, time]:
            ranks.append(listed.index(item) + 1 if item in listed else np.inf)
        rec.learn_one(user, item, time)
    result = relfit.Recommender().evaluate(stream, seen=True)
    assert (result.tested, result.recall) == (len(ranks), np.isfinite(ranks).mean())
    assert result.ndcg == pytest.approx(np.mean(1 / np.log2(1 + np.array(ranks))))
    assert result.coverage == len({x for own in lists.values() for x in own}) / rec.stats()["items"]


def test_a_basket_is_not_cut_between_a_tables_batches():
    stream = {"user": np.arange(140_000) // 7 % 50, "time": np.arange(140_000) // 7}
    result = relfit.Recommender(model="disgd").evaluate(stream | {"item": np.arange(140_000) % 99})
    assert result.tested == 140_000 - 50 * 7


def test_the_decayed_baseline_is_the_best_of_its_half_lives():
    stream = streams.generate(streams.slow, 6000, users=300, items=100)
    result = relfit.Recommender(model="disgd", splits=2).evaluate(stream)
    recalls = {life: streams.decayed_popularity(stream, life) for life in (256, 2048, 16384)}
    assert result.half_life == max(recalls, key=recalls.get)
    assert result.decayed_popularity == recalls[result.half_life] > result.popularity


def test_every_baseline_is_exact_on_a_long_stream_of_sessions():
    """Most tests are settled by a floor, and the counts are scaled down after 102,400 events."""
    stream = streams.generate(streams.slow, 110_000, users=3000, items=200)
    stream["user"] = stream["user"][np.arange(110_000) // 4]
    result = relfit.Recommender(model="disgd", splits=2).evaluate(stream)
    expected = [streams.decayed_popularity(stream, life) for life in (16384, 2048, 256)]
    assert (result._baseline_hits[1:] / result.tested).tolist() == expected


def test_buy_again_beats_the_users_most_frequent_items():
    counts, hits = defaultdict(Counter), []
    for time in np.unique(GROCERY["time"]):
        lines = GROCERY["time"] == time
        own, basket = counts[GROCERY["user"][lines][0]], GROCERY["item"][lines].tolist()
        hits += [item in dict(own.most_common(10)) for item in basket if own]
        own.update(basket)
    assert relfit.Recommender().evaluate(GROCERY, seen=True).recall > np.mean(hits)


def test_similar_finds_the_item_that_shares_baskets():
    """Each even item brings the item 300 further on, half of the time."""
    rec = relfit.Recommender().learn(GROCERY)
    common = [x for x, _ in Counter(GROCERY["item"].tolist()).most_common(200) if x < 300][:40]
    assert all(item + 300 in items(rec.similar(item, 3)) for item in common if item % 2 == 0)


def test_late_events_count_as_old(trained):
    """They are of another taste, and come after some 30 of the user's own."""
    before, history = items(trained.recommend(3, 30)), trained.history(3)
    others = [item for item in items(trained.recommend(4, 100)) if item not in before][:8]
    late, new = copy.deepcopy(trained), copy.deepcopy(trained)
    for k, item in enumerate(others):
        late.learn_one(3, item, time=k - 100)
        new.learn_one(3, item, time=k + 10_000)
    assert late.history(3)[: len(history)] == history
    kept = [len({*items(rec.recommend(3))} & {*before[:10]}) for rec in (late, new)]
    assert kept[0] >= 8 > 5 >= kept[1]
    assert not {*others} & {*items(late.recommend(3, 300))}


@pytest.mark.parametrize(("time", "trends"), [(10_000, True), (5, False)])
def test_late_events_make_no_trend_and_a_stray_time_makes_none_late(rec, time, trends):
    rec.learn_one("clock", 0, time=1e15)
    rec.learn_many([(f"new {k}", "fad", time) for k in range(25)])
    assert ("fad" in items(rec.recommend(3))) == trends


def test_a_tables_timestamps_are_in_the_units_of_single_events():
    noon = datetime.datetime(2024, 1, 1, 12, 0, 0, 123456)
    for time in noon, noon.date(), np.datetime64(noon, "ns"), noon.isoformat():
        rec = relfit.Recommender().learn({"user": [1], "item": [1], "time": np.array([time])})
        rec.learn_one(1, 2, time)
        assert len({event["time"] for event in rec.history(1)}) == 1


@pytest.mark.parametrize("attack", ["repeats", "beside best sellers", "in baskets"])
def test_one_user_puts_an_item_into_no_list(rec, attack):
    best = [item for item, _ in Counter(TASTES["item"].tolist()).most_common(30)]
    sent = {
        "repeats": [("spam", None)] * 300,
        "beside best sellers": [(x, None) for item in best * 5 for x in (item, "spam")],
        "in baskets": [(x, 10_000 + k) for k, item in enumerate(best * 5) for x in (item, "spam")],
    }
    rec.learn_many([("mallory", *event) for event in sent[attack]] + [("ann", best[0])])
    for seen in False, True:
        assert (
            "spam"
            not in rec.recommend_many([*range(300), "stranger"], seen=seen)["item"].to_pylist()
        )


def test_one_user_moves_the_fallback_once():
    rec = relfit.Recommender(model="disgd").learn(TASTES)
    rec.learn_many([("mallory", "spam")] * 1000)
    assert "spam" not in items(rec.recommend("stranger", 100))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("splits", [1, 4])
def test_a_visitor_becomes_the_user(model, splits):
    rec = relfit.Recommender(model=model, splits=splits).learn(TASTES)
    own = [item for user, item in pairs(TASTES) if user % 10 == 3][:600]
    rec.learn_many([("Visitor", item, 10_000 + 2 * k) for k, item in enumerate(own * 2)])
    rec.learn_one("ann", "jam", 12_397)
    events, stranger = rec.stats()["events"], rec.recommend("stranger")
    rec.merge("Visitor", "ann")
    rec.merge("Visitor", "ann"), rec.merge("ann", "ann")
    assert [event["time"] for event in rec.history("ann", 3)] == [12_398, 12_397, 12_396]
    assert set(items(rec.recommend("ann", 1000))) == {*TASTES["item"].tolist()} - {*own}
    assert (rec.history("Visitor"), rec.stats()["events"]) == ([], events)
    assert b"Visitor" not in saved_bytes(rec)
    assert {*items(rec.recommend("stranger", 15))} >= {*items(stranger[:5])}


def test_a_new_user_gets_the_visitors_list(rec):
    rec.learn_one(4, 0)
    listed = items(rec.recommend(3))
    rec.merge(3, "ann")
    assert len({*items(rec.recommend("ann"))} & {*listed}) >= 7


def test_a_long_history_is_cut_and_its_room_is_used_again():
    rec = relfit.Recommender(model="disgd").learn({"user": [1] * 3000, "item": range(3000)})
    assert [event["item"] for event in rec.history(1, 512)] == list(range(2999, 2487, -1))
    assert state(rec)["0/history.times"][0] == (768,)
    assert rec.recommend(1) == []
