"""A server that follows a Kafka topic, on librdkafka's mock cluster."""

import asyncio
import json
from contextlib import closing
from functools import partial

import pytest

import relfit
from relfit.errors import StoreError
from relfit.serve import following
from relfit.serve.following import TopicFollower, TopicOptions
from relfit.serve.group_commit import GroupCommitter
from relfit.serve.journaled import open_journaled
from relfit.store.journal import Journal
from tests.cli.test_regression import run  # noqa: F401
from tests.recommend.events.test_live import Broker, Cluster
from tests.recommend.helpers import state
from tests.runtime.ray.processes import eventually
from tests.serve.serving import served


@pytest.fixture
def broker():
    broker = Broker()
    with closing(broker.producer):
        yield broker


@pytest.mark.filterwarnings("ignore:offset .* is set aside")
def test_no_event_is_lost_or_counted_twice_across_kills(broker, tmp_path):
    """`learn` and the server hand the offsets to each other, in the model."""
    path, rejects = tmp_path / "shop", tmp_path / "rejects"
    broker.send(0, 1_000)
    relfit.Recommender().learn(broker.address, follow=False, checkpoint=path)
    broker.producer.produce("clicks", b"{oops", partition=0)
    for start in 1_000, 13_000:
        broker.send(start, start + 12_000)
        before = relfit.load(path).stats()["events"]
        with served(path, "--follow", broker.address, "--rejects", rejects) as client:
            eventually(lambda before=before: client.get("/stats").json()["events"] > before)
            assert client.get("/stats").json()["topic"] == {"name": "clicks", "error": None}
            client.server.kill()
    resumed = relfit.load(path).learn(broker.address, follow=False)
    unbroken = relfit.Recommender().learn(broker.address, follow=False)
    assert (resumed.stats()["events"], resumed.stats()["rejected"]) == (25_000, 1)
    assert set(rejects.read_bytes().split()) == {b"{oops"}
    assert state(resumed) | {"recent": 0} == state(unbroken) | {"recent": 0}


def follow(kept, address, *stages, **fields):
    """Follow in this process, and wait for each stage in turn to be true of the follower."""

    async def work():
        committer = GroupCommitter(kept, lambda: None)
        async with committer.running(), follower.running(committer):
            for stage in stages:
                await asyncio.to_thread(eventually, lambda stage=stage: stage(follower))

    follower = TopicFollower(TopicOptions(address, fields, None), kept.model)
    asyncio.run(work())
    return follower


def test_a_topic_has_its_own_keys_and_kinds(broker, tmp_path):
    for time, kind in enumerate(["view", "refund", "purchase"]):
        event = {"who": "ann", "item": kind, "time": time, "type": kind}
        broker.producer.produce("clicks", json.dumps(event), partition=0)
    broker.producer.flush(30)
    model = relfit.Recommender(weights={"view": 1, "purchase": 4})
    with (
        open_journaled(tmp_path / "shop", lambda path: model) as kept,
        pytest.warns(relfit.FitWarning, match="offset 1 of partition 0 is set aside"),
    ):
        follow(
            kept, broker.address, lambda _: model.stats()["events"] == 2, user="who", kind="type"
        )
    assert [(x["time"], x["kind"]) for x in model.history("ann")] == [(2, "purchase"), (0, "view")]


def test_events_wait_for_a_full_disk(broker, tmp_path, monkeypatch):
    def fail(*arguments):
        raise StoreError("no space")

    def make_room(follower):
        if follower.error == "no space":
            monkeypatch.undo()
            return True
        return False

    def is_done(follower):
        return kept.model.stats()["events"] == 100 and follower.error is None

    broker.send(0, 100)
    with open_journaled(tmp_path / "shop") as kept:
        monkeypatch.setattr(following, "_RETRY_SECONDS", 0.01)
        monkeypatch.setattr(Journal, "append", fail)
        follow(kept, broker.address, make_room, is_done)


def test_a_lost_broker_and_a_topic_that_was_made_again_are_reported(tmp_path):
    def has(events):
        return lambda follower: (kept.model.stats()["events"], follower.error) == (events, None)

    def says(words):
        return lambda follower: words in (follower.error or "")

    def after(*calls):
        return lambda follower: [call() for call in calls]

    with closing(Cluster()) as cluster, open_journaled(tmp_path / "shop") as kept:
        down, up = (partial(cluster.call, f"broker_set_{state}", 1) for state in ("down", "up"))
        stages = [
            *(after(partial(cluster.send, 0, 100)), has(100)),
            *(after(down), says("waiting for a broker")),
            *(after(up, partial(cluster.send, 100, 150)), has(150)),
            after(down, cluster.remake, up, partial(cluster.send, 1000, 1300)),
            says("topic 'clicks'"),
        ]
        with pytest.warns(relfit.FitWarning) as warnings:
            follow(kept, cluster.address, *stages)
    assert "no longer followed" in str(warnings[-1].message)
    assert relfit.load(tmp_path / "shop").stats()["events"] == 150


def test_flags_that_would_do_nothing_are_refused(run, tmp_path):  # noqa: F811
    relfit.lm("y ~ 1", {"y": [1, 3]}).save(fit := tmp_path / "fit")
    relfit.Recommender().save(shop := tmp_path / "shop")
    for arguments, reason in [
        ([shop, "--kind", "type"], "need --follow"),
        ([shop, "--follow", "-"], "takes a Kafka address"),
        ([shop, "--follow", "kafka://127.0.0.1"], "looks like kafka://"),
        ([shop, "--weights", "view=1"], "other options cannot change"),
        ([fit, "--follow", "kafka://127.0.0.1:1/clicks"], "is a regression"),
    ]:
        assert reason in run("serve", *arguments, "--port", 0, fails=True)[1]
