"""What users expect of either model, on one worker and on a grid."""

import copy
import pickle
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from matplotlib import pyplot

import relfit
from relfit.recommend import changes
from relfit.recommend.rankers import RANKERS
from relfit.recommend.state.ids import partition_of
from relfit.registry import KINDS
from tests.recommend import streams
from tests.recommend.helpers import (
    MODELS,
    items,
    one_by_one,
    pairs,
    part,
    saved_bytes,
    served_recall,
    state,
    table,
)

STREAM = streams.generate(streams.repeats, 4000, users=100, items=400)
EVERY_ITEM = set(STREAM["item"].tolist())
OWN = {item for user, item in pairs(STREAM) if user == 3}


@pytest.fixture(params=[(m, s) for m in MODELS for s in (1, 3)], ids=str)
def options(request):
    return dict(zip(("model", "splits"), request.param, strict=True))


@pytest.fixture
def rec(options):
    return relfit.Recommender(**options).learn(STREAM)


def test_create_model_knows_every_ranker():
    assert set(KINDS["recommender"].model_types) == {"recommender", *RANKERS}


def test_calls_reach_only_the_shards_that_they_need(monkeypatch):
    rec = relfit.Recommender(splits=4).learn(STREAM)
    shards, reached = rec._grid._shards, set()

    def spy(name, keys_of):
        method = getattr(shards, name)

        def call(*arguments):
            reached.update(keys_of(*arguments))
            return method(*arguments)

        monkeypatch.setattr(shards, name, call)

    for name in ("ask", "tell"):
        spy(name, lambda key, *more: [key])
    for name in ("ask_each", "change_each"):
        spy(name, lambda function, arguments: arguments)
    one = table([(3, "new")])
    for call in (
        lambda: rec.learn_one(3, 1),
        lambda: rec.learn_many([(3, 2)]),
        lambda: rec.learn(one),
        lambda: rec.evaluate(one),
        lambda: rec.recommend(3, 1000),
        lambda: rec.recommend_many([3]),
        lambda: rec.forget(3),
    ):
        reached.clear()
        call()
        assert reached == {partition_of(3, 4)}


def test_the_model_is_the_same_however_the_events_come(options, rec):
    pieces, tested = relfit.Recommender(threads=1, **options), relfit.Recommender(**options)
    for start, stop in [(0, 1), (1, 8), (8, 1000), (1000, None)]:
        pieces.learn(part(STREAM, start, stop))
        tested.evaluate(part(STREAM, start, stop), protocol="owner")
    single = one_by_one(pairs(STREAM), **options)
    assert saved_bytes(rec) == saved_bytes(pieces) == saved_bytes(tested) == saved_bytes(single)


@pytest.mark.parametrize("n", [1, 10, 50])
def test_evaluate_counts_what_recommend_serves(options, n):
    evaluated, served = relfit.Recommender(**options), relfit.Recommender(**options)
    for rec in (evaluated, served):
        rec.hide(Counter(STREAM["item"]).most_common(1)[0][0])
    assert evaluated.evaluate(STREAM, n=n).recall == served_recall(served, pairs(STREAM), n)
    assert saved_bytes(evaluated) == saved_bytes(served)


def test_the_baseline_lies_between_the_worst_and_best_order_of_ties(options):
    counts, seen, bounds = Counter(), defaultdict(set), []
    for user, item in pairs(STREAM):
        if seen[user]:
            others = np.array([c for i, c in counts.items() if i != item and i not in seen[user]])
            possible = counts[item] and item not in seen[user]
            ahead = (others >= counts[item]).sum(), (others > counts[item]).sum()
            bounds.append([bool(possible) and count < 10 for count in ahead])
        counts[item] += 1
        seen[user].add(item)
    result = relfit.Recommender(**options).evaluate(STREAM)
    hits = result.moving_average(window=1)["popularity"].to_numpy()
    must_hit, may_hit = np.array(bounds).T
    assert hits[must_hit].all()
    assert not hits[~may_hit].any()
    assert result.popularity == hits.mean() > 0
    assert (result.events, result.tested) == (4000, len(bounds))


def test_the_moving_average_and_its_plot():
    events = [("ann", "tea"), ("ann", "cake"), ("bob", "tea"), ("bob", "cake"), ("bob", "cake")]
    result = relfit.Recommender().evaluate(table(events))
    assert (result.tested, result.recall) == (3, 1 / 3)
    averages = result.moving_average(window=2).to_pydict()
    assert averages == {"event": [4, 5], "recall": [0.5, 0.5], "popularity": [0.5, 0.5]}
    figure = result.plot(window=2)
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[4, 0.5], [5, 0.5]]
    pyplot.close(figure)


def test_nothing_to_list_or_test_is_no_error(options):
    rec = relfit.Recommender(**options)
    assert rec.recommend("ann") == rec.similar("tea") == rec.recommend_many().to_pylist() == []
    for events in (part(STREAM, 0, 0), part(STREAM, 0, 1)):
        result = rec.evaluate(events)
        assert (result.recall, result.popularity, len(result.moving_average())) == (0, 0, 0)
        assert "no recall" in result.summary()
        pyplot.close(result.plot())


def test_lists_are_whole_in_order_and_without_seen_items(rec):
    for n in (0, 1, 10, 10**9):
        listed = rec.recommend(3, n)
        assert len(set(items(listed))) == len(listed) == min(n, len(EVERY_ITEM - OWN))
        assert not OWN & set(items(listed))
        assert listed == sorted(listed, key=lambda pair: -pair[1])
    assert sorted(items(rec.recommend(3, 10**9, seen=True))) == sorted(EVERY_ITEM)


def test_asking_changes_nothing(rec):
    before = saved_bytes(rec)
    rec.recommend(3, 1000, exclude=["new"]), rec.recommend("stranger"), rec.similar("new")
    rec.recommend_many([3, "stranger"]), rec.unhide("new"), rec.forget("stranger")
    assert saved_bytes(rec) == before


def test_an_exclusion_list_still_leaves_n(rec):
    listed = rec.recommend(3, 15)
    assert rec.recommend(3, 10, exclude=[*map(str, items(listed[:5])), "new"]) == listed[5:]


def test_a_stranger_gets_popular_items(options):
    counts = {"tea": 30, "cake": 20, "jam": 10}
    rec = one_by_one(((f"{i}{k}", i) for i, n in counts.items() for k in range(n)), **options)
    assert items(rec.recommend("stranger")) == list(counts)


def test_new_users_and_items_count_at_once(rec):
    rec.learn_one("ann", "new")
    assert "new" in items(rec.recommend(3, 1000))
    assert "new" not in items(rec.recommend("ann", 1000))


def test_a_user_who_has_seen_everything_breaks_no_table(options):
    rec = one_by_one([(1, "a"), (1, "b"), (2, "a")], **options)
    lists = rec.recommend_many().select(["user", "rank", "item"])
    assert lists.to_pylist() == [{"user": 2, "rank": 1, "item": "b"}]


def test_a_table_has_the_same_lists_in_the_order_asked(rec):
    users = [7, 3, 1000, 50, 7]
    expected = [
        {"user": user, "rank": rank, "item": item, "score": score}
        for user in users
        for rank, (item, score) in enumerate(rec.recommend(user, 4), 1)
    ]
    assert rec.recommend_many(pa.array(users), n=4).to_pylist() == expected


def test_a_hidden_item_leaves_every_list(rec):
    def everything():
        lists = [rec.recommend(3, 1000, True), rec.recommend("stranger", 1000)]
        lists += [rec.similar(item, 1000) for item in sorted(OWN)]
        return lists, rec.recommend_many()["item"].to_pylist()

    before = everything()
    hidden = {before[0][0][0][0], before[0][1][0][0], before[0][2][0][0]}
    for item in hidden:
        rec.hide(str(item))
    lists, column = everything()
    assert not hidden & {*column, *(item for listed in lists for item in items(listed))}
    assert len(column) == len(before[1])
    for item in hidden:
        rec.unhide(item)
    assert everything() == before
    rec.hide("yet to come")
    rec.learn_one(1, "yet to come")
    assert "yet to come" not in items(rec.recommend(3, 1000))


def test_a_forgotten_user_is_a_stranger_and_is_in_no_file(rec):
    twin = copy.deepcopy(rec)
    for item in sorted(OWN):
        rec.learn_one("Ann Private", item)
    assert b"Ann Private" in saved_bytes(rec)
    rec.forget("Ann Private")
    assert b"Ann Private" not in saved_bytes(rec)
    assert len(rec.recommend("Ann Private", 1000)) == len(EVERY_ITEM)
    kept = {name: array for name, array in state(rec).items() if name.endswith("pairs")}
    assert kept.items() <= state(twin).items()
    rec.learn_one("Ann Private", min(OWN))
    assert set(items(rec.recommend("Ann Private", 1000))) == EVERY_ITEM - {min(OWN)}


def test_similar_items_share_their_users(options):
    random = np.random.default_rng(0)
    users = random.integers(60, size=20_000)
    stream = {"user": users, "item": users % 2 + 2 * random.integers(30, size=20_000)}
    similar = items(relfit.Recommender(**options).learn(stream).similar(0, 5))
    assert len(similar) == 5
    assert all(item % 2 == 0 and item != 0 for item in similar)


def test_ids_come_back_as_they_were_first_given(options):
    names = [7, "8", "007", "-0", " ", " 7", "é\0'\"", 2**70, -3, "7.0"]
    rec = one_by_one([("ann", name) for name in names], **options)
    for again in ("7", 8, np.int8(7), 7.0, str(2**70), "-3"):
        rec.learn_one("ann", again)
    for model in (rec, pickle.loads(pickle.dumps(rec))):
        listed = items(model.recommend("bob", 100))
        assert sorted(map(repr, listed)) == sorted(map(repr, names))


@pytest.mark.parametrize("bad", [None, float("nan"), 1.5, True, b"7", (1,), "x" * 5000, 2.0**60])
def test_a_bad_id_is_refused_and_leaves_no_trace(bad):
    rec = one_by_one([(1, 1)])
    before = saved_bytes(rec)
    for call in (
        lambda: rec.learn_one("new", bad),
        lambda: rec.learn_one(bad, "new"),
        lambda: rec.learn_many([("new", "new"), (2, bad)]),
        lambda: rec.recommend(bad),
        lambda: rec.hide(bad),
    ):
        with pytest.raises(relfit.Error, match=r"the (user|item)"):
            call()
    assert saved_bytes(rec) == before


def test_integer_ids_in_columns_are_those_of_single_events():
    random, chosen = (
        np.random.default_rng(0),
        np.array([-1, 0, 2**63 - 1, -(2**63), *range(1, 900)]),
    )
    batched, single = relfit.Recommender(model="disgd"), relfit.Recommender(model="disgd")
    for size in 5, 40, 3000, 20, 3000:
        stream = {name: random.choice(chosen[:size], size) for name in ("user", "item")}
        batched.learn(stream)
        for event in pairs(stream):
            single.learn_one(*event)
        for rec in (batched, single) if size == 20 else ():
            rec.forget(0)
            rec.learn_one("2000", "-1")
        assert state(batched) == state(single)
        assert batched.recommend("a stranger", 50) == single.recommend("a stranger", 50)
    assert (
        batched.evaluate(stream, seen=True).summary()
        == single.evaluate(stream, seen=True).summary()
    )


def test_an_empty_id_is_not_learned_but_an_old_journals_is_kept():
    rec = one_by_one([(1, 1)])
    before = saved_bytes(rec)
    for call in (
        lambda: rec.learn_one("new", ""),
        lambda: rec.learn_many([("new", "new"), ("", 1)]),
        lambda: rec.learn({"user": ["new", ""], "item": [1, 2]}),
        lambda: rec.merge(1, ""),
    ):
        with pytest.raises(relfit.DataError, match=r"the (user|item) is empty"):
            call()
    assert saved_bytes(rec) == before
    assert rec.recommend("") == rec.recommend("a stranger")
    changes.replay(rec, {"position": 1, "changes": [{"op": "events", "rows": [["", 1]]}]})
    again = pickle.loads(pickle.dumps(rec))
    assert [event["item"] for event in again.history("")] == [1]
    again.forget("")
    assert again.stats()["users"] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: relfit.Recommender(model="disgb"), "Did you mean 'disgd'"),
        (lambda: relfit.Recommender(splits=0), "splits must be"),
        (lambda: relfit.Recommender(extra=-1), "extra must be"),
        (lambda: relfit.Recommender(factors=5), "option of the model 'disgd'"),
        (lambda: relfit.Recommender(model="disgd", learning_rate=np.nan), "learning_rate must"),
        (lambda: relfit.Recommender(cluster="auto"), "relfit.Cluster"),
        (lambda: relfit.Recommender().recommend(1, -1), "n must be"),
        (lambda: relfit.Recommender().recommend(1, exclude="tea"), "list of ids"),
        (lambda: relfit.Recommender().recommend(1, seen=["tea"]), "exclude= leaves items out"),
        (lambda: relfit.Recommender().recommend_many(seen="no"), "True or False"),
        (lambda: relfit.Recommender().learn_one(1, 1, "noon"), "number or a timestamp"),
        (lambda: relfit.Recommender().evaluate(STREAM, protocol="paper"), "no protocol"),
        (lambda: relfit.Recommender().learn(STREAM, checkpoint=True), "must be a path"),
    ],
)
def test_bad_options_are_explained(call, message):
    with pytest.raises(relfit.Error, match=message):
        call()


def test_small_batches_keep_a_rolling_recall_and_a_position(options):
    events = pairs(streams.generate(streams.tastes, 6000, users=100))
    rec = relfit.Recommender(**options)
    for start in range(0, 6000, 75):
        rec.learn_many(events[start : start + 75], position=start + 75)
    last = relfit.Recommender(**options).evaluate(table(events)).moving_average().to_pylist()[-1]
    stats = copy.deepcopy(rec).stats()
    assert (stats["recall"], stats["popularity"]) == (last["recall"], last["popularity"])
    assert stats["position"] == stats["events"] == np.sum(stats["load"]) == 6000


def test_threads_may_share_a_model(options):
    rec = relfit.Recommender(**options)

    def visit(user):
        for item in range(200):
            rec.learn_one(user, item * user)
            assert item * user not in items(rec.recommend(user))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(visit, range(1, 9)))
    assert np.sum(rec.stats()["load"]) == 1600
