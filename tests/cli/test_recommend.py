import io
import json
import sys

import numba
import pandas as pd
import pytest

import relfit
from relfit.kernels import jit
from relfit.serve.journaled import open_journaled
from tests.cli.test_regression import run  # noqa: F401
from tests.recommend import streams
from tests.serve.serving import commit, learning

FRAME = pd.DataFrame(streams.generate(streams.tastes, 2000, users=50, items=200))


@pytest.fixture
def recommend(run, tmp_path):  # noqa: F811
    FRAME.to_csv(tmp_path / "clicks.csv", index=False)
    return lambda *arguments, **options: run("recommend", *arguments, **options)


def test_learn_and_top(recommend):
    assert "learned 2,000 events" in recommend("learn", "clicks.csv", "--save", "m")[0]
    assert "learned 0 events" in recommend("learn", "clicks.csv", "--save", "m")[0]
    expected = relfit.Recommender().learn(FRAME).recommend_many([3, 999], n=4).to_pandas()
    printed = pd.read_csv(io.StringIO(recommend("top", "m", 3, 999, "-n", 4)[0]))
    pd.testing.assert_frame_equal(printed, expected)
    recommend("top", "m", "-o", "all.parquet")
    assert len(pd.read_parquet("all.parquet")) == 500


def test_evaluate_prints_and_draws(recommend, tmp_path):
    flags = "--model", "disgd", "--splits", 2, "--protocol", "owner", "-n", 5
    out, _ = recommend("evaluate", "clicks.csv", *flags, "--json", "--plot", "recall.png")
    result = relfit.Recommender(model="disgd", splits=2).evaluate(FRAME, n=5, protocol="owner")
    assert json.loads(out)["recall"] == result.recall
    assert json.loads(out)["load"] == result.load.to_pylist()
    assert (tmp_path / "recall.png").read_bytes().startswith(b"\x89PNG")
    assert recommend("evaluate", "clicks.csv", *flags)[0] == result.summary() + "\n"


def test_a_time_column_by_another_name_orders_the_events(recommend):
    FRAME.assign(Timestamp=range(2000))[::-1].to_csv("timed.csv", index=False)
    assert recommend("evaluate", "timed.csv") == recommend("evaluate", "clicks.csv")
    assert recommend("evaluate", "timed.csv", "--time", "") != recommend("evaluate", "clicks.csv")


def test_a_column_by_another_name_leads_to_its_flag(recommend):
    FRAME.rename(columns={"item": "sku"}).to_csv("skus.csv", index=False)
    assert "with item= or --item" in recommend("evaluate", "skus.csv", fails=True)[1]


def test_top_has_the_events_of_a_servers_journal(recommend, tmp_path):
    with open_journaled(tmp_path / "m") as kept:
        commit(kept, learning([("ann", "tea")]))
        out, err = recommend("top", "m", "bob")
    assert ("tea" in out, err) == (True, "")


def test_a_shop_is_run_from_the_command_line(recommend, tmp_path):
    lines = "ann,tea,1,buy", "ann,jam,1,buy", "Visitor,egg,2,buy", "Bob B,tea,3,view"
    (tmp_path / "log.csv").write_text("\n".join(["user,item,time,type", *lines]))
    (tmp_path / "items.csv").write_text("item,shelf\ntea,drink\ncola,drink\njam,food\n")
    for _ in range(2):
        recommend("learn", "log.csv", "--save", "m", "--weights", "view=1,buy=4", "--kind", "type")
    assert "4 items" in recommend("items", "m", "items.csv")[0]

    def column(name, *arguments):
        return pd.read_csv(io.StringIO(recommend(*arguments)[0]))[name].tolist()

    assert column("similar", "similar", "m", "tea") == ["jam", "cola"]
    assert column("item", "top", "m", "Bob B", "--where", "shelf:drink") == ["tea", "cola"]
    assert "Yet to appear: 'ham'" in recommend("hide", "m", "jam", "ham")[0]
    recommend("merge", "m", "Visitor", "ann")
    assert column("item", "top", "m", "ann") == ["cola"]
    recommend("unhide", "m", "jam")
    assert column("similar", "similar", "m", "tea", "--among", "jam") == ["jam"]
    assert "erased 1 user. Not in m: 'cy'" in recommend("erase", "m", "Bob B", "cy")[0]
    assert not any(name in (tmp_path / "m").read_bytes() for name in (b"Bob B", b"Visitor"))
    for arguments, message in [
        (("similar", "m", "tee"), "no item 'tee'"),
        (("top", "m", "--where", "drink"), "NAME:VALUE"),
        (("evaluate", "log.csv", "--weights", "view:1"), "view=1"),
        (("hide", "absent", "tea"), "cannot open"),
    ]:
        assert message in recommend(*arguments, fails=True)[1]


def test_a_terminal_is_told_once_that_kernels_are_compiled(capsys, monkeypatch):
    monkeypatch.setattr(jit._Notice, "told", False)
    for terminal, told in [(False, 0), (True, 1), (True, 0)]:
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        assert numba.njit(**jit.NO_ALLOC)(lambda: 1)() == 1
        assert capsys.readouterr().err.count("compiling") == told


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["learn", "clicks.csv", "--save", "m", "--splits", 2], "other options cannot change"),
        (["learn", "clicks.csv", "--save", "clicks.csv"], "would destroy"),
        (["learn", "clicks.csv", "--save", "n", "--user", "usr"], "Did you mean 'user'"),
        (["learn", "-", "--save", "n", "--sep", ";"], "JSON Lines"),
        (["evaluate", "clicks.csv", "--plot", "a.txt"], "name a .png"),
        (["top", "clicks.csv"], "not a relfit model"),
    ],
)
def test_mistakes_are_explained(recommend, arguments, message):
    recommend("learn", "clicks.csv", "--save", "m")
    assert message in recommend(*arguments, fails=True)[1]
