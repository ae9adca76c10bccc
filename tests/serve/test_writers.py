"""No other writer undoes what a server has acknowledged, whether it is running or was killed."""

import shutil
from pathlib import Path

import pytest

import relfit
from relfit import store
from relfit.recommend.grid import WorkerGrid
from relfit.serve.journaled import open_journaled
from tests.cli.test_regression import run  # noqa: F401
from tests.serve.serving import commit, learning, rows, served

LOG = {"user": ["cy"], "item": ["jam"]}
POINTS = {"x": [1, 2, 3], "y": [1, 2, 4]}


def in_sql(script, path):
    with relfit.connect() as db:
        db.register("m", relfit.lm("y ~ x", POINTS))
        db.sql(script.format(path))


WRITERS = {
    "save": lambda path: relfit.Recommender().save(path),
    "learn": lambda path: relfit.Recommender().learn(LOG, checkpoint=path),
    "evaluate": lambda path: relfit.Recommender().evaluate(LOG, checkpoint=path),
    "regression": lambda path: relfit.lm("y ~ x", POINTS).save(path),
    "export": lambda path: in_sql("EXPORT MODEL m OPTIONS (uri = '{}')", path),
    "copy": lambda path: in_sql("COPY (SELECT 1) TO '{}'", path),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def post(kept):
    commit(kept, learning([("ann", "tea"), ("bob", "tea")], "key"))


@pytest.fixture
def killed():
    """A server that leaves without a checkpoint, as a killed one does."""
    with open_journaled(Path("shop")) as kept:
        post(kept)


def counts():
    with open_journaled(Path("shop")) as kept:
        return [kept.model.stats()[name] for name in ("events", "users")]


@pytest.mark.parametrize("writer", WRITERS)
def test_every_writer_of_a_served_path_is_refused(writer, tmp_path):
    Path("link").symlink_to("shop")
    with open_journaled(Path("shop")) as kept:
        post(kept)
        kept.checkpoint()
        for path in ("link", f"../{tmp_path.name}/shop", "shop.journal"):
            with pytest.raises(relfit.Error, match="a server is serving"):
                WRITERS[writer](path)
    assert counts() == [2, 2]
    WRITERS[writer]("shop")


def test_a_server_in_another_process_keeps_its_file(run, tmp_path):  # noqa: F811
    relfit.Recommender().save("shop")
    Path("t.csv").write_text("x,y\n1,1\n2,2\n3,4\n")
    with served(tmp_path / "shop") as client:
        client.post("/events", json=rows([("ann", "tea")]))
        copy = relfit.load("shop")
        assert copy.stats()["events"] == 1
        copy.forget("ann")
        with pytest.raises(relfit.StoreError, match="a server is serving"):
            copy.save("shop")
        assert (
            "a server is serving" in run("glm", "y ~ x", "t.csv", "--save", "shop", fails=True)[1]
        )
        with pytest.raises(relfit.StoreError, match="a server is serving"):
            relfit.Recommender().learn("-", rejects="shop")
        learn = "recommend", "learn", "t.csv", "--user", "x", "--item", "y", "--save", "shop"
        assert "a server is serving" in run(*learn, fails=True)[1]
        client.server.kill()
    assert counts() == [1, 1]
    assert "learned 3 events" in run(*learn)[0]


def test_a_served_regression_may_be_replaced(tmp_path):
    relfit.lm("y ~ 1", {"y": [1, 3]}).save("fit")
    with served(tmp_path / "fit") as client:
        relfit.lm("y ~ 1", {"y": [5, 7]}).save("fit")
        assert client.post("/predict", json=[{}]).json() == [pytest.approx(2)]


def test_no_server_starts_while_a_writer_is_at_work(monkeypatch):
    def serve(*arguments):
        with pytest.raises(relfit.StoreError, match="is being written"):
            counts()
        tried.append(True)

    tried = []
    with store.replacing("shop"):
        serve()
    monkeypatch.setattr(WorkerGrid, "learn", serve)
    relfit.Recommender().learn(LOG, checkpoint="shop")
    assert (len(tried), counts()) == (2, [0, 0])


@pytest.mark.parametrize("writer", WRITERS)
def test_a_killed_servers_events_are_not_written_over(killed, writer):
    with pytest.raises(relfit.Error, match="events that its server acknowledged"):
        WRITERS[writer]("shop")
    assert counts() == [2, 2]


def test_a_user_who_is_erased_after_a_crash_stays_erased(killed):
    model = relfit.load("shop")
    model.forget("ann")
    model.learn(LOG, checkpoint="shop")
    assert b"ann" not in Path("shop.journal").read_bytes()
    with open_journaled(Path("shop")) as kept:
        post(kept)  # Its key is remembered.
        assert set(kept.model.recommend_many(seen=True)["user"].to_pylist()) == {"bob", "cy"}
    assert counts() == [3, 2]


def test_a_copy_that_lacks_later_events_is_refused(killed):
    copy = relfit.load("shop")
    with open_journaled(Path("shop")) as kept:
        commit(kept, learning([("cy", "jam")]))
    with pytest.raises(relfit.StoreError, match="would be lost"):
        copy.save("shop")
    shutil.move("shop.journal", "given up")
    copy.save("shop")
    assert counts() == [2, 2]
