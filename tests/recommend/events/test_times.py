"""A log whose time is not in a column `time` is sorted by it, or refused."""

import datetime

import pytest

import relfit
from tests.recommend.helpers import one_by_one, untimed

EVENTS = [("ann", "tea"), ("ann", "jam"), ("bob", "jam"), ("ann", "egg"), ("bob", "tea")]
DAYS = [datetime.date(2024, 1, day) for day in range(1, 6)]


def log(step, **columns):
    users, items = zip(*EVENTS, strict=True)
    return {k: list(x)[::step] for k, x in {"user": users, "item": items, **columns}.items()}


def learned(data, **options):
    return untimed(relfit.Recommender().learn(data, **options))


@pytest.mark.parametrize(
    "name", ["timestamp", "TIMESTAMP", "Date", "ts", "event_time", "eventTime", "timestamp_ms"]
)
def test_an_evident_time_sorts_the_events(name):
    data = log(-1, **{name: range(5)}, release_date=DAYS[::-1])
    assert learned(data) == untimed(one_by_one(EVENTS))
    assert learned(data, time=None) == untimed(one_by_one(EVENTS[::-1])) != learned(data)


@pytest.mark.parametrize(
    "columns",
    [
        {"created_at": range(5)},
        {"watch_time": range(5)},
        {"wann": DAYS},
        {"date": DAYS, "ts": DAYS},
    ],
    ids=lambda columns: " and ".join(columns),
)
def test_a_possible_time_is_refused_unless_the_rows_follow_it(columns):
    with pytest.raises(relfit.DataError, match="with time= or --time"):
        relfit.Recommender().evaluate(log(-1, **columns))
    assert learned(log(1, **columns)) == untimed(one_by_one(EVENTS))


def test_other_columns_leave_the_order_given():
    data = log(-1, format=range(5), runtime=range(5), candidate="abcde", hits=range(5))
    assert learned(data) == untimed(one_by_one(EVENTS[::-1]))


def test_a_checkpoint_from_the_order_given_counts_no_event_twice(tmp_path):
    for step in (1, -1):
        data, path = log(step, timestamp=range(5)), tmp_path / str(step)
        rec = relfit.Recommender().learn(data, time=None, checkpoint=path)
        if step == 1:
            rec.learn(data, checkpoint=path)
        else:
            with pytest.raises(relfit.DataError, match="in the order given"):
                rec.learn(data, checkpoint=path)
        assert rec.stats()["events"] == 5


def test_a_new_table_is_refused_while_another_is_unfinished(tmp_path):
    path, other = tmp_path / "model", {"user": ["cy"], "item": ["tea"]}
    rec = relfit.Recommender().learn(log(1), checkpoint=path).learn(log(-1), checkpoint=path)
    list(rec._grid.positions.values())[-1]["left"] = 3
    assert rec.learn(log(1), checkpoint=path).stats()["events"] == 10
    with pytest.raises(relfit.DataError, match="part of the way through"):
        rec.learn(other, checkpoint=path)
    rec.learn(other)
    assert rec.learn({"user": ["di"], "item": ["tea"]}, checkpoint=path).stats()["events"] == 12


def test_rows_of_separators_alone_are_no_events(tmp_path):
    lines = [f"{user},{item},{time}\n,,\n" for time, (user, item) in enumerate(EVENTS)]
    (tmp_path / "log.csv").write_text("user,item,timestamp\n" + "".join(lines[::-1]))
    assert learned(tmp_path / "log.csv") == untimed(one_by_one(EVENTS))
