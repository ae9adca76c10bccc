"""No event is lost or learned twice, whatever stops."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import relfit
from relfit import store
from relfit.runtime.tolerant import keyed
from tests.recommend import streams
from tests.recommend.helpers import MODELS, items, kill_twice, pairs, part, saved_bytes, state
from tests.runtime.ray.processes import eventually

SAMPLES = Path(__file__).parents[2] / "samples"
STREAM = streams.generate(streams.sessions, 6000, users=100, items=300)
_COUNT = np.arange(3000)  # No random generator, whose numbers a later NumPy might change.
OLD_STREAM = {
    "user": _COUNT * _COUNT // 7 % 30,
    "item": _COUNT**3 // 11 % 97 % (20 + _COUNT % 41),
    "time": _COUNT // 3,
}


@pytest.mark.parametrize("model", MODELS)
def test_a_loaded_model_has_the_same_future(model, tmp_path):
    rec = relfit.Recommender(model=model, splits=2, extra=1, seed=5).learn(part(STREAM, 0, 3000))
    rec.hide(STREAM["item"][0])
    rec.forget(STREAM["user"][0])
    rec.save(tmp_path / "model")
    loaded = relfit.load(tmp_path / "model")
    assert loaded.recommend_many() == rec.recommend_many()
    assert loaded.evaluate(part(STREAM, 3000)).recall == rec.evaluate(part(STREAM, 3000)).recall
    assert saved_bytes(loaded) == saved_bytes(rec)


@pytest.mark.parametrize("version", range(1, store.FORMAT + 1))
@pytest.mark.parametrize("model", MODELS)
def test_every_format_opens(model, version):
    """The samples are never written again: every later version must read them as they are."""
    rec = relfit.load(SAMPLES / f"{model}-{version}.relfit")
    assert (rec.stats()["events"], rec.stats()["position"]) == (7, 7)
    assert set(items(rec.recommend("bob"))) == {"cake", 7}
    assert items(rec.recommend("stranger", 1)) == ["tea"]
    rec.learn_one("bob", "7")
    assert items(rec.recommend("bob")) == ["cake"]


@pytest.mark.parametrize("model", MODELS)
def test_the_stored_keys_are_those_of_the_samples(model, tmp_path):
    """Whatever the fields are called in the source, each array goes back under its own key."""
    path = SAMPLES / f"{model}-shop-{store.FORMAT}.relfit"
    relfit.load(path).save(tmp_path / "model")
    sample, saved = store.load(path), store.load(tmp_path / "model")
    assert saved.fields == sample.fields
    assert saved.arrays.keys() == sample.arrays.keys()
    for key, array in sample.arrays.items():
        np.testing.assert_array_equal(saved.arrays[key], array, key, strict=True)


@pytest.mark.parametrize("model", MODELS)
def test_a_checkpoint_of_the_first_layout_resumes_where_it_stopped(model, tmp_path):
    """The first release learned 1,500 events on 2 × 2, hid the item 0, and gave these lists."""
    path = shutil.copy(SAMPLES / f"{model}-checkpoint-1.relfit", tmp_path / "model")
    old = json.loads((SAMPLES / "checkpoint-lists-1.json").read_text())[model]
    rec, learned = relfit.load(path), pairs(part(OLD_STREAM, 0, 1500))
    listed = [items(rec.recommend(user)) for user in range(30)]
    if model == "disgd":
        assert listed == old
    else:  # The scores are the old ones, but for items that have had one user.
        assert np.mean([len({*x} & {*y}) for x, y in zip(listed, old, strict=True)]) > 9.5
    for user in range(30):
        own = [item for who, item in learned if who == user]
        history = [event["item"] for event in rec.history(user)]
        assert {*history} == {*own}
        assert model == "disgd" or history[:8] == own[::-1][:8]
    assert [row["item"] for row in rec.get_items(hidden=True)] == [0]
    assert rec.learn(OLD_STREAM, checkpoint=path).stats()["events"] == 3000
    assert saved_bytes(relfit.load(path)) == saved_bytes(rec)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("0/history.entries", lambda array: array + 1000),
        ("0/history.entries", lambda array: array * 0),
        ("0/history.chains", lambda array: array + 1000),
        ("0/basket.fields", lambda array: array + 1000),
        ("0/basket.slots", lambda array: array + 1000),
        ("0/trial.sources", lambda array: array + 1000),
        ("0/model.fans", lambda array: array + 1000),
        ("charts.counts", lambda array: array[:, :1]),
    ],
)
def test_a_file_of_the_second_layout_is_checked_too(tmp_path, name, change):
    record = store.load(SAMPLES / "blend-shop-2.relfit")
    arrays = record.arrays | {name: change(record.arrays[name])}
    store.save(tmp_path / "model", replace(record, arrays=arrays))
    with pytest.raises(relfit.Error, match="damaged"):
        relfit.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("0/model.neighbours", lambda array: array + 1000),
        ("0/model.history", lambda array: array[:, :2]),
        ("0/ledger.homes", lambda array: array + 1000),
        ("0/ledger.sizes", lambda array: array + 1000),
        ("chart", lambda array: array + 1000),
        ("user parts", lambda array: array + 1000),
    ],
)
def test_a_file_that_points_outside_itself_is_refused(tmp_path, name, change):
    record = store.load(SAMPLES / "blend-1.relfit")
    arrays = record.arrays | {name: change(record.arrays[name])}
    store.save(tmp_path / "model", replace(record, arrays=arrays))
    with pytest.raises(relfit.Error, match="damaged"):
        relfit.load(tmp_path / "model")


def test_a_file_may_grow_but_not_change(tmp_path):
    def resumed(data):
        return relfit.load(tmp_path / "model").learn(data, checkpoint=tmp_path / "model")

    relfit.Recommender().learn(part(STREAM, 0, 2000), checkpoint=tmp_path / "model")
    for changed in (part(STREAM, 0, 1999), STREAM | {"user": np.r_[STREAM["user"][:1], 1:6000]}):
        with pytest.raises(relfit.Error, match="might count twice"):
            resumed(changed)
    whole = state(relfit.Recommender().learn(STREAM))
    assert state(resumed(STREAM)) == whole
    assert state(resumed(STREAM)) == whole
    assert resumed(part(STREAM, 5900)).stats()["events"] == 6100


def test_a_file_with_the_newest_first_may_grow(tmp_path):
    rec, options = relfit.Recommender(), {"checkpoint": tmp_path / "model"}
    for length in (100_000, 100_000, 100_005):
        times = np.arange(length)[::-1]
        table = {"user": times % 7, "item": times % 11, "time": times}
        assert rec.learn(table, **options).stats()["events"] == length
    assert state(rec) == state(relfit.Recommender().learn(table))


def test_kill_9_in_the_middle_of_an_unsorted_file(tmp_path):
    events = 1_000_000
    stream = streams.generate(streams.still, events)
    stream["time"] = np.random.default_rng(0).integers(5000, size=events)
    data, path = tmp_path / "events.parquet", tmp_path / "model"
    parquet.write_table(pa.table(stream), data)
    options = {"model": "disgd", "splits": 2}
    unbroken = relfit.Recommender(**options).learn(data, checkpoint=tmp_path / "unbroken")
    command = [sys.executable, "-m", "relfit", "recommend", "learn", data, "--save", path]
    command += ["--model", "disgd", "--splits", "2", "--checkpoint-seconds", "0"]
    kill_twice(command, path, events)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    assert path.read_bytes() == saved_bytes(unbroken)


@pytest.fixture(scope="module")
def cluster():
    with relfit.Cluster(workers=2, stragglers=0) as cluster:
        yield cluster


@pytest.mark.parametrize("model", MODELS)
def test_ray_gives_the_same_model_although_a_worker_dies(cluster, model, monkeypatch):
    monkeypatch.setattr(keyed, "MIN_LOG_BYTES", 20_000)
    options = {"model": model, "splits": 2, "extra": 1}
    here, there = relfit.Recommender(**options), relfit.Recommender(cluster=cluster, **options)
    for rec in (here, there):
        rec.learn(part(STREAM, 0, 3000)).learn(part(STREAM, 3000, 3200))
        rec.hide(STREAM["item"][0])
        rec.set_items({"item": range(400), "shelf": np.arange(400) % 3})
        rec.learn_many([(1, 5, 10), (1, 9, 10), (1, 7, 2)])
        rec.merge(1, 2), rec.merge(4, "ann"), rec.forget(5)
        for event in pairs(part(STREAM, 3200, 3300)):
            rec.learn_one(*event)
    assert there.recommend(3) == here.recommend(3)
    victim = cluster.workers[0]
    os.kill(victim.pid, signal.SIGKILL)
    assert there.evaluate(part(STREAM, 3300)).recall == here.evaluate(part(STREAM, 3300)).recall
    eventually(lambda: victim not in cluster.workers)
    assert there.recommend_many() == here.recommend_many()
    assert there.recommend(2, 200, where={"shelf": 1}) == here.recommend(2, 200, where={"shelf": 1})
    assert there.similar(5) == here.similar(5)
    assert saved_bytes(there) == saved_bytes(here)


def test_a_model_moves_to_a_cluster_and_outlives_it(cluster):
    rec = relfit.Recommender(splits=2).learn(part(STREAM, 0, 1000)).run_on(cluster=cluster)
    rec.learn(part(STREAM, 1000, 2000))
    cluster.close()
    whole = relfit.Recommender(splits=2).learn(STREAM)
    assert saved_bytes(rec.learn(part(STREAM, 2000))) == saved_bytes(whole)
