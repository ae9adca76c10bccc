"""Nothing that was acknowledged is lost, and nothing counts twice."""

import asyncio
import resource
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

import relfit
from relfit.errors import FitWarning, StoreError
from relfit.loading import load_checkpoint
from relfit.serve import group_commit, journaled, recommending
from relfit.serve.app import make_app
from relfit.serve.journaled import WriteRequest, open_journaled
from relfit.store.journal import Journal
from tests.serve.serving import rows, served, survive_kills

SAMPLES = Path(__file__).parent.parent / "samples"


@pytest.fixture
def path(tmp_path):
    """A model whose journal has three batches that it has not been saved with."""
    with open_journaled(tmp_path / "shop") as kept:
        for user in range(3):
            kept.commit([WriteRequest([(user, "tea"), (user, f"cake {user}")], f"key {user}")])
    return tmp_path / "shop"


def journal_of(path):
    return path.with_name(f"{path.name}.journal")


def events(path):
    with open_journaled(path) as kept:
        return kept.model.stats()["events"]


@pytest.mark.parametrize("writers", [[3], [0, 1, 2]], ids=str)
def test_kills_under_load(writers, tmp_path):
    """At each restart, `survive_kills` holds the model's events against those acknowledged."""
    survive_kills(tmp_path / "shop", kills=2, writers=writers, seed=1)


def test_a_last_entry_torn_at_any_byte_is_dropped(path):
    whole = journal_of(path).read_bytes()
    last = whole.rindex(b"\n", 0, -1) + 1
    for end in range(last, len(whole)):
        journal_of(path).write_bytes(whole[:end] + b"\0" * (end % 3))
        assert len(Journal(journal_of(path)).read()) == 3
    with open_journaled(path) as kept:
        assert kept.commit([WriteRequest([(9, "jam")], "key 2")]) == ["learned"]
    assert events(path) == 5


def test_damage_before_the_end_is_not_passed_over(path):
    journal_of(path).write_bytes(journal_of(path).read_bytes().replace(b"cake 1", b"cake 7"))
    with pytest.raises(StoreError, match=r"line 3 of .* is damaged"):
        events(path)


def test_a_crash_between_saving_and_emptying_the_journal(path):
    full = journal_of(path).read_bytes()
    with open_journaled(path) as kept:
        kept.checkpoint()
    assert journal_of(path).read_bytes().count(b"\n") == 1
    for journal in journal_of(path).read_bytes(), full:
        journal_of(path).write_bytes(journal)
        with open_journaled(path) as kept:
            assert kept.commit([WriteRequest([(1, "tea"), (1, "cake 1")], "key 1")]) == ["repeat"]
            assert kept.model.stats()["events"] == 6


def test_another_model_does_not_inherit_the_journal(path):
    own, other = path.read_bytes(), path.with_name("other")
    relfit.Recommender().save(other)
    other.replace(path)
    assert relfit.load(path).stats()["events"] == 0
    with pytest.raises(StoreError, match="holds events for another model"):
        events(path)
    path.write_bytes(own)
    with open_journaled(path) as kept:
        kept.checkpoint()
    relfit.Recommender().save(path)
    assert events(path) == 0


def test_a_failed_checkpoint_loses_nothing(path, monkeypatch):
    def fail(*arguments):
        raise StoreError("no space")

    with open_journaled(path) as kept:
        monkeypatch.setattr(kept.model, "_save_served", fail)
        with pytest.warns(FitWarning, match="The events are safe"):
            kept.checkpoint()
    assert events(path) == 6


def test_a_full_disk_refuses_the_request(path):
    """A limit on the size of files fails a write halfway, as a full disk does."""
    with served(path) as client:
        limits = resource.prlimit(client.server.pid, resource.RLIMIT_FSIZE)
        room = journal_of(path).stat().st_size + 100
        resource.prlimit(client.server.pid, resource.RLIMIT_FSIZE, (room, limits[1]))
        batch = {"json": rows([(5, i) for i in range(100)]), "headers": {"Idempotency-Key": "k"}}
        assert client.post("/events", **batch).status_code == 507
        assert client.get("/stats").json()["events"] == 6
        resource.prlimit(client.server.pid, resource.RLIMIT_FSIZE, limits)
        assert client.post("/events", **batch).json() == {"accepted": 100, "repeat": False}
        client.server.kill()
    assert events(path) == 106


def test_waiting_batches_share_a_write_up_to_a_limit(path, monkeypatch):
    monkeypatch.setattr(group_commit, "MAX_WAITING", 5)

    async def flood(kept):
        queue = group_commit.GroupCommitter(kept)
        async with queue.running(None):
            sent = (queue.submit(WriteRequest([(i % 4, "jam")], str(i % 4))) for i in range(6))
            outcomes = await asyncio.gather(*sent, return_exceptions=True)
            return outcomes, len(Journal(journal_of(path)).read())

    with open_journaled(path) as kept:
        (*outcomes, refusal), entries = asyncio.run(flood(kept))
    assert outcomes == ["learned"] * 4 + ["repeat"]
    assert (refusal.response().status_code, entries, events(path)) == (429, 5, 10)


def test_checkpoints_keep_the_journal_short(path, monkeypatch):
    monkeypatch.setattr(journaled, "CHECKPOINT_BYTES", 1000)

    async def send(kept):
        queue = group_commit.GroupCommitter(kept)
        async with queue.running(None):
            await queue.submit(WriteRequest([(i, "jam") for i in range(200)], None))
            await queue.submit(WriteRequest([(0, "tea")], None))
            return journal_of(path).stat().st_size, load_checkpoint(path).stats()["events"]

    with open_journaled(path) as kept:
        size, saved = asyncio.run(send(kept))
    assert size < 1000
    assert saved == 206


def test_other_routes_answer_while_a_large_batch_is_learned(path, monkeypatch):
    begun, checked = threading.Event(), threading.Event()

    def learn_slowly(self, entry):
        with self.model._lock:
            begun.set()
            assert checked.wait(30)

    async def ask(kept):
        router = recommending.routes(kept)
        transport = httpx.ASGITransport(make_app(router, None))
        client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
        monkeypatch.setattr(journaled.JournaledRecommender, "_learn", learn_slowly)
        async with router.lifespan_context(None), client:
            write = asyncio.create_task(client.post("/events", json=rows([(1, 1)] * 2000)))
            await asyncio.to_thread(begun.wait)
            read = asyncio.create_task(client.get("/recommendations?user=0"))
            await asyncio.sleep(0.05)
            health = await client.get("/health")
            checked.set()
            return [answer.status_code for answer in (health, await write, await read)]

    with open_journaled(path) as kept:
        assert asyncio.run(ask(kept)) == [200] * 3


def test_the_command_line_does_not_learn_into_a_served_model(path):
    learn = [sys.executable, "-m", "relfit", "recommend", "learn", "-", "--save", path]
    options = {"input": '{"user": 1, "item": 2}', "capture_output": True, "text": True}
    with open_journaled(path):
        assert "a server is serving" in subprocess.run(learn, **options).stderr
    assert "learned 1 event" in subprocess.run(learn, **options).stdout


def test_the_sample_journal_opens():
    first, entry = Journal(SAMPLES / "shop-1.journal").read()
    assert entry["position"] == first["position"] + 1
    assert entry["events"] == [["ann", "tea"], [7, "\u00e9clair"]]


def test_a_newer_journal_is_refused(path, monkeypatch):
    shutil.copy(SAMPLES / "shop-1.journal", journal_of(path))
    monkeypatch.setattr("relfit.store.journal.FORMAT", 0)
    with pytest.raises(StoreError, match="Upgrade relfit"):
        events(path)
