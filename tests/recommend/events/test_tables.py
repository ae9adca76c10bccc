"""Events from files and tables."""

import datetime
import re

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relfit
from relfit.io import ordering
from tests.recommend import streams
from tests.recommend.helpers import items, one_by_one, pairs, untimed

FRAME = pd.DataFrame(streams.generate(streams.still, 600, users=20, items=50)).assign(
    rating=np.arange(600) % 10 / 2 + 0.5, time=np.random.default_rng(0).integers(40, size=600)
)
IN_ORDER = FRAME.sort_values("time", kind="stable")


def learned(data, **options):
    return untimed(relfit.Recommender(model="disgd").learn(data, **options))


def expected(frame):
    return untimed(one_by_one(pairs(frame), model="disgd"))


def test_every_source_gives_the_stable_order_of_time(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv.gz", index=False)
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    FRAME.to_excel(tmp_path / "a.xlsx", index=False)
    sources = [*tmp_path.iterdir(), FRAME, pl.from_pandas(FRAME), duckdb.from_df(FRAME)]
    coded = FRAME.astype({"user": float, "item": "category"})
    sources += [coded, pa.table(coded)]
    for source in sources:
        assert learned(source) == expected(IN_ORDER), source


def test_a_movielens_file_with_the_papers_filter(tmp_path):
    path = tmp_path / "ratings.dat"
    path.write_text(FRAME.to_csv(header=False, index=False).replace(",", "::"))
    source = relfit.read(path, sep="::", columns=["who", "film", "stars", "when"])
    names = {"user": "who", "item": "film", "rating": "stars", "time": "when"}
    assert learned(source, min_rating=4.5, **names) == expected(IN_ORDER[IN_ORDER.rating >= 4.5])


@pytest.mark.parametrize(
    "header", ["User,Item,Rating,Time", "user,item,rating,Time", "user,ITEM,RATING,TIME "]
)
def test_default_names_match_in_any_case(tmp_path, header):
    frame = FRAME.set_axis(header.split(","), axis=1)
    frame.to_csv(tmp_path / "a.csv", index=False)
    coded = frame.astype({frame.columns[1]: "category"})
    for source in (tmp_path / "a.csv", coded, pa.table(coded)):
        assert learned(source, min_rating=2) == expected(IN_ORDER[IN_ORDER.rating >= 2])


def test_given_names_match_a_header_in_capitals():
    frame = FRAME.set_axis(["USERID", "FILM", "STARS", "WHEN"], axis=1)
    assert learned(frame, user="userId", item="film", time="when") == expected(IN_ORDER)


def test_an_exact_name_wins_and_two_others_are_refused():
    assert learned(FRAME.assign(Time=-FRAME.time)) == expected(IN_ORDER)
    with pytest.raises(relfit.Error, match=r"'Time' and 'TIME'\. Say which is the time"):
        learned(FRAME.rename(columns={"time": "Time"}).assign(TIME=0))


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_a_column_may_mix_integers_and_text(kind):
    events = {"user": [7, "7", "007", np.int64(7)], "item": [2**70, 1, 1, 2]}
    as_text = {name: list(map(str, column)) for name, column in events.items()}
    assert learned(kind(events)) == learned(as_text)
    with pytest.raises(relfit.Error, match=r"row 2 .*the user is missing"):
        learned(kind({"user": [7, None, "ann"], "item": [1, 2, 3]}))


def test_without_a_time_the_order_given_holds():
    assert learned(FRAME, time=None) == learned(FRAME.drop(columns="time")) == expected(FRAME)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t / 7,
        lambda t: t + 2**62,
        lambda t: pd.to_datetime(t + 2**60, unit="ns", utc=True),
        lambda t: t.map(lambda day: datetime.date(2020, 1, 1) + datetime.timedelta(day)),
        lambda t: t.map(lambda k: f"2020-01-01T{k % 3:02}:{k:02}:00+0{k % 3}:00"),
        lambda t: t.astype(str),
        lambda t: (t - 20).astype("category"),
        lambda t: t.map("{:e}".format),
    ],
)
def test_times_may_be_numbers_or_timestamps(convert):
    assert learned(FRAME.assign(time=convert(FRAME.time))) == expected(IN_ORDER)


def test_a_sort_beyond_memory_is_stable(monkeypatch):
    monkeypatch.setattr(ordering, "MEMORY_LIMIT", "40MB")
    times = np.random.default_rng(0).integers(1000, size=3_000_000)
    source = relfit.read({"row": np.arange(len(times)), "time": times})
    batches = ordering.in_order(source.batches(), source.schema(), 1)
    assert (np.concatenate([b["row"] for b in batches]) == np.argsort(times, kind="stable")).all()


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["7", "-8"], [7, -8]),
        (["7", str(2**63 - 1), str(-(2**63))], [7, 2**63 - 1, -(2**63)]),
        (["7", str(2**63)], ["7", str(2**63)]),
        (["7", "007"], ["7", "007"]),
        (["7.0", "8.0"], [7, 8]),
        (["1.10", "1.1", "1e3"], ["1.10", "1.1", "1e3"]),
        (["99999", "1e+05", "1.2e+07"], ["99999", "1e+05", "1.2e+07"]),
        (["12E15", "1E15", "A1.2E+15"], ["12E15", "1E15", "A1.2E+15"]),
        (["9" * 20, "9" * 19 + "8"], ["9" * 20, "9" * 19 + "8"]),
        (["2020-01-01", "TRUE"], ["2020-01-01", "TRUE"]),
    ],
)
def test_a_files_ids_are_as_written(tmp_path, cells, names):
    (tmp_path / "a.csv").write_text("user,item\n" + "".join(f"5,{cell}\n" for cell in cells))
    rec = relfit.Recommender().learn(tmp_path / "a.csv")
    assert set(items(rec.recommend("stranger"))) == set(names)
    assert rec.recommend(5) == rec.recommend("5") == []


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize("cell", ["1.23457E+15", "1,23457E+11", "1E+15", "1.23457e+06"])
def test_ids_that_a_spreadsheet_has_rounded_are_refused(tmp_path, role, cell):
    frame = pd.DataFrame({"user": "7", "item": "8", role: ["5", cell, cell]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for source in (*tmp_path.iterdir(), frame):
        rec = relfit.Recommender()
        with pytest.raises(
            relfit.DataError, match=rf"row 2 .*the {role} {re.escape(cell)} .*Excel"
        ):
            rec.learn(source)
        assert rec.stats()["events"] == 0


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.integers() | st.text("07-.e+ ", min_size=1, max_size=3), min_size=1, max_size=12)
)
def test_two_ids_are_one_exactly_when_they_print_alike(names):
    rec = one_by_one([("ann", name) for name in names], model="disgd", splits=2)
    rec.learn({"user": ["bob"] * len(names), "item": list(map(str, names))})
    assert rec.stats()["items"] == len(set(map(str, names)))


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        (",2,3,4", {}, r"row 3 of .*a.csv, column 'user': the user is missing"),
        ("1,2,,4", {}, r"row 3 of .*column 'time': the time is missing"),
        ("1,2,noon,4", {}, r"(row 3|line 4).*noon"),
        ("1,2,3,", {"min_rating": 1}, r"row 3 of .*the rating is missing"),
        ("1,2,3,good", {"min_rating": 1}, r"(row 3|line 4).*good"),
        ("1,2,3,4,5", {}, "line 4"),
        ("1,2,3,4", {"item": "itme"}, "Did you mean .*'item'"),
        ("1,2,3,4", {"time": "when"}, "no column 'when'"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_learned(tmp_path, row, options, message):
    (tmp_path / "a.csv").write_text(f"user,item,time,rating\n1,2,3,4\n1,3,4,5\n{row}\n2,2,9,1\n")
    rec = relfit.Recommender()
    with pytest.raises(relfit.Error, match=message):
        rec.learn(tmp_path / "a.csv", **options)
    assert rec.stats()["events"] == rec.stats()["users"] == 0
