"""A shop's routes on a real server, beside the same calls in Python."""

import random

import pytest

import relfit
from relfit.serve import recall_history
from tests.recommend.helpers import state
from tests.serve.serving import scored, served

WEIGHTS = {"view": 1, "purchase": 4, "return": -4}
ITEMS = [
    {"item": item, "category": ["tea", "jam", "a:b"][item % 3], "size": item % 2, "new": item > 50}
    for item in range(60)
]


def baskets():
    draw = random.Random(0)
    for time in range(300):
        user, kind = draw.choice([*range(20), "cookie"]), draw.choice([*WEIGHTS, "purchase"])
        for item in draw.sample(range(55), draw.randint(1, 6)):
            yield {"user": user, "item": item, "time": time, "kind": kind}


@pytest.fixture(scope="module")
def grocer(tmp_path_factory):
    """A server that has had every kind of change, and as `twin` a model that has had the same."""
    path = tmp_path_factory.mktemp("grocer") / "shop"
    twin, events = relfit.Recommender(weights=WEIGHTS), list(baskets())
    with served(path, "--new", "--weights", "view=1,purchase=4,return=-4") as client:
        client.put("/items", json=ITEMS).raise_for_status()
        twin.set_items(ITEMS)
        client.post("/events", json=events).raise_for_status()
        twin.learn_many([tuple(event.values()) for event in events])
        client.put("/items", json=[{"item": 3, "hidden": True}]).raise_for_status()
        twin.hide(3)
        client.post("/users/merge?visitor=cookie&user=1").raise_for_status()
        twin.merge("cookie", 1)
        client.delete("/users?user=2").raise_for_status()
        twin.forget(2)
        client.path, client.twin = path, twin
        yield client


def test_every_change_is_on_disk_once_it_is_answered(grocer):
    assert state(relfit.load(grocer.path)) == state(grocer.twin)


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ({}, {}),
        ({"n": 4, "offset": 3}, {"n": 4, "offset": 3}),
        ({"exclude": [*range(30), "unknown"]}, {"exclude": range(30)}),
        ({"among": [*range(0, 60, 4)]}, {"among": range(0, 60, 4)}),
        ({"where": "category:a:b"}, {"where": {"category": "a:b"}}),
        ({"where": "new:true"}, {"where": {"new": True}}),
        (
            {"where": ["category:tea", "size:1", "category:jam"]},
            {"where": {"category": ["tea", "jam"], "size": 1}},
        ),
    ],
    ids=str,
)
def test_filters_are_pythons(grocer, query, options):
    for user, seen in (1, False), (1, True), (2, False):
        listed = scored(grocer, "/recommendations", user=user, seen=seen, **query)
        assert listed == grocer.twin.recommend(user, seen=seen, **options) != []
    assert scored(grocer, "/similar", item=7, **query) == grocer.twin.similar(7, **options) != []


@pytest.mark.parametrize(
    ("route", "reason"),
    [
        ("GET /recommendations?user=1&category=tea", "'category' is no parameter"),
        ("GET /recommendations?user=1&user=2", "user: it may be given only once"),
        ("GET /recommendations?user=1&offset=-1", "offset: "),
        ("GET /recommendations?user=%ff", "UTF-8"),
        ("GET /recommendations?user=1&where=tea", "ATTRIBUTE:VALUE"),
        ("GET /recommendations?user=1&where=categroy:tea", "'category'"),
        ("GET /similar?item=1&seen=true", "'seen' is no parameter"),
        ("GET /stats?user=1", "It takes none"),
        ("POST /events?kind=view", "'kind' is no parameter"),
        ("DELETE /users", "user: "),
        ("POST /users/merge?user=1", "visitor: "),
    ],
)
def test_a_query_is_honoured_or_refused(grocer, route, reason):
    answer = grocer.request(*route.split())
    assert (answer.status_code, reason in answer.json()["detail"]) == (422, True), answer.text


@pytest.mark.parametrize(
    ("route", "row", "reason"),
    [
        ("POST /events", {"kind": "refund"}, "'purchase'"),
        ("POST /events", {"kind": None}, "kind"),
        ("PUT /items", {"item": None}, "item"),
        ("PUT /items", {"hidden": "yes"}, "hidden"),
        ("PUT /items", {"size": {"width": 1}}, "size"),
    ],
)
def test_a_bad_row_changes_nothing(grocer, route, row, reason):
    good = {"user": "new", "item": "new", "kind": "view"}
    answer = grocer.request(*route.split(), json=[good, good | row])
    assert (answer.status_code, answer.json()["index"]) == (422, 1)
    assert answer.json()["detail"].count("row ") == 1
    assert reason in answer.json()["detail"]
    assert not grocer.get("/items?item=new").json()[0]["known"]


def test_a_model_without_weights_does_not_take_a_return_for_a_sale(shop):
    answer = shop.post("/events", json=[{"user": 1, "item": 1, "kind": "return"}])
    assert (answer.status_code, "weights" in answer.json()["detail"]) == (422, True)


def test_a_late_retry_does_not_undo_a_later_change(shop):
    def hide(hidden, key):
        body = [{"item": "kettle", "hidden": hidden}]
        return shop.put("/items", json=body, headers={"Idempotency-Key": key})

    answers = [hide(True, "sold out"), hide(False, "restocked"), hide(True, "sold out")]
    assert [answer.json()["repeat"] for answer in answers] == [False, False, True]
    assert hide(True, "restocked").status_code == 409
    assert not shop.get("/items?item=kettle").json()[0]["hidden"]


def test_users_and_items_can_be_looked_up(grocer):
    history = grocer.twin.history(1)
    expected = {"user": "1", "known": True, "count": len(history), "items": history[:3]}
    assert grocer.get("/users?user=1&n=3").json() == expected
    for gone in "2", "cookie":
        assert not grocer.get("/users", params={"user": gone}).json()["known"]
    attributes = {"category": "tea", "size": 1, "new": False}
    hidden = {"item": 3, "known": True, "hidden": True, "attributes": attributes}
    unknown = {"item": "x", "known": False, "hidden": False, "attributes": {}}
    assert grocer.get("/items?item=x&item=3").json() == [unknown, hidden]
    assert grocer.get("/items?hidden=true").json() == [hidden]
    assert grocer.get("/items?n=1&offset=3").json() == [hidden]
    described = grocer.get("/model").json()
    assert described["weights"] == WEIGHTS
    assert sorted(described["attributes"]["category"]) == ["a:b", "jam", "tea"]
    assert grocer.get("/recall").json()[-1]["recall"] == grocer.twin.stats()["recall"] > 0


def test_recall_over_time_keeps_its_ends_in_bounded_room(monkeypatch):
    stats = {"events": 0, "tested": 1, "recall": 0.5, "popularity": 0.25}
    monkeypatch.setattr(recall_history, "monotonic", lambda: stats["events"])
    history = recall_history.RecallHistory(lambda: stats)
    for stats["events"] in range(5_000):
        history.sample()
        assert len(history.points()) <= recall_history.MAX_POINTS
    events = [point["events"] for point in history.points()]
    assert (events[0], events[-1], len(events) >= 250) == (0, 4_999, True)
    assert events == sorted(set(events))


def test_every_route_declares_its_reply_and_its_refusals(grocer):
    paths = grocer.get("/openapi.json").json()["paths"]
    for path in paths.keys() - {"/health", "/metrics"}:
        for method, operation in paths[path].items():
            statuses = {"200", "422"} | (set() if method == "get" else {"409", "429", "507"})
            for status in statuses:
                assert operation["responses"][status]["content"]["application/json"]["schema"]
