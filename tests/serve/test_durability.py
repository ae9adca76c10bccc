"""Nothing that was acknowledged is lost, and nothing counts twice."""

import asyncio
import resource
import shutil
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest

import relfit
from relfit import store
from relfit.errors import FitWarning, StoreError
from relfit.loading import load_checkpoint
from relfit.recommend import changes, saving
from relfit.serve import group_commit, journaled, recommending
from relfit.serve.app import make_app
from relfit.serve.journaled import WriteRequest, open_journaled
from relfit.store.journal import Journal
from tests.recommend.helpers import state
from tests.runtime.ray.processes import eventually
from tests.serve.serving import commit, learning, rows, served, survive_kills

SAMPLES = Path(__file__).parent.parent / "samples"


@pytest.fixture
def path(tmp_path):
    """A model whose journal has three batches that it has not been saved with."""
    with open_journaled(tmp_path / "shop") as kept:
        for user in range(3):
            commit(kept, learning([(user, "tea"), (user, f"cake {user}")], f"key {user}"))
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
        assert commit(kept, learning([(9, "jam")], "key 2")) == ["applied"]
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
            assert commit(kept, learning([(1, "tea"), (1, "cake 1")], "key 1")) == ["repeat"]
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
    def fail(*arguments, **options):
        raise StoreError("no space")

    with open_journaled(path) as kept:
        monkeypatch.setattr(store, "save", fail)
        with pytest.warns(FitWarning, match="The changes are safe"):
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
        queue = group_commit.GroupCommitter(kept, lambda: None)
        async with queue.running():
            sent = (queue.submit(learning([(i % 4, "jam")], str(i % 4))) for i in range(6))
            outcomes = await asyncio.gather(*sent, return_exceptions=True)
            return outcomes, len(Journal(journal_of(path)).read())

    with open_journaled(path) as kept:
        (*outcomes, refusal), entries = asyncio.run(flood(kept))
    assert outcomes == ["applied"] * 4 + ["repeat"]
    assert (refusal.response().status_code, entries, events(path)) == (429, 5, 10)


@asynccontextmanager
async def in_this_process(kept):
    router = recommending.routes(kept)
    transport = httpx.ASGITransport(make_app(router, None))
    async with (
        router.lifespan_context(None),
        httpx.AsyncClient(transport=transport, base_url="http://localhost") as client,
    ):
        yield client


def held(monkeypatch, owner, name):
    """Make a function wait at its start. Returns events: that it has begun, and to let it go."""
    begun, go, function = threading.Event(), threading.Event(), getattr(owner, name)

    def waiting(*arguments, **options):
        begun.set()
        assert go.wait(60)
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, waiting)
    return begun, go


def test_lists_go_on_through_a_checkpoint_and_events_while_it_is_written(path, monkeypatch):
    async def work(kept):
        copying, copy = held(monkeypatch, saving, "to_record")
        writing, write = held(monkeypatch, store, "save")
        async with in_this_process(kept) as client:
            await client.post("/events", json=rows([(i, "jam") for i in range(200)]))
            assert await asyncio.to_thread(copying.wait, 60)
            for route in "/recommendations?user=0", "/similar?item=tea", "/users?user=0", "/stats":
                (await client.get(route)).raise_for_status()
            copy.set()
            assert await asyncio.to_thread(writing.wait, 60)
            (await client.post("/events", json=rows([("late", "tea")]))).raise_for_status()
            write.set()
            await asyncio.to_thread(eventually, lambda: journal_of(path).stat().st_size < 1000)
            return [load(path).stats()["events"] for load in (load_checkpoint, relfit.load)]

    monkeypatch.setattr(journaled, "CHECKPOINT_BYTES", 1000)
    with open_journaled(path) as kept:
        assert asyncio.run(work(kept)) == [206, 207]


def test_a_checkpoint_with_no_memory_is_put_off(path, monkeypatch):
    def fail():
        raise MemoryError

    async def work(kept):
        async with in_this_process(kept) as client:
            with monkeypatch.context() as patch:
                patch.setattr(kept.model, "_snapshot", fail)
                await client.delete("/users?user=0")
                return await client.post("/events", json=rows([(1, "jam")]))

    with open_journaled(path) as kept, pytest.warns(FitWarning, match="no memory"):
        assert asyncio.run(work(kept)).status_code == 200


def test_lists_go_on_while_a_large_batch_is_learned(path):
    async def watch(kept):
        async with in_this_process(kept) as client:
            batch = rows([(i % 50, i % 70) for i in range(5_000)])
            write, counts = asyncio.create_task(client.post("/events", json=batch)), set()
            while not write.done():
                counts.add((await client.get("/stats")).json()["events"])
                await asyncio.sleep(0)
            return counts

    with open_journaled(path) as kept:
        assert asyncio.run(watch(kept)) - {6, 5_006}


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_erased_user_soon_leaves_the_files_of_a_quiet_server(path, is_killed):
    def is_named():
        return any(b"Annika" in file.read_bytes() for file in (path, journal_of(path)))

    async def wait(kept):
        async with in_this_process(kept) as client:
            if not is_killed:
                await client.delete("/users?user=Annika")
            await asyncio.to_thread(eventually, lambda: not is_named())

    with open_journaled(path) as kept:
        commit(kept, learning([("Annika's phone", "tea"), ("Annika", "tea")], "Annika 1"))
        kept.checkpoint()
        commit(kept, WriteRequest({"op": "merge", "visitor": "Annika's phone", "user": "Annika"}))
        if is_killed:
            commit(kept, WriteRequest({"op": "forget", "user": "Annika"}))
    assert is_named()
    with open_journaled(path) as kept:
        asyncio.run(wait(kept))
    assert relfit.load(path).stats()["users"] == 3


def test_a_journal_of_format_1_resumes_with_its_keys(tmp_path):
    """A server of 0.1.0 saved the first batch, journalled the second, and was killed."""
    sent = {
        "saved": [("ann", "tea", 1), ("bob", "tea", 2)],
        "journalled": [("bob", "jam", 3), (7, "\u00e9clair", 4)],
    }

    async def resume(kept):
        async with in_this_process(kept) as client:

            async def post(key, events):
                body = [dict(zip(["user", "item", "time"], x, strict=True)) for x in events]
                return await client.post("/events", json=body, headers={"Idempotency-Key": key})

            assert [(await post(*batch)).json()["repeat"] for batch in sent.items()] == [True] * 2
            assert (await post("saved", sent["journalled"])).status_code == 409
            await post("new", [("cy", "tea", 5)])
            return relfit.load(path)

    path = tmp_path / "shop"
    shutil.copy(SAMPLES / "killed-1.relfit", path)
    shutil.copy(SAMPLES / "killed-1.relfit.journal", journal_of(path))
    expected = load_checkpoint(path)
    expected.learn_many([event[:2] for event in sent["journalled"]])
    assert state(relfit.load(path)) == state(expected)
    with open_journaled(path) as kept:
        assert journal_of(path).read_bytes()[9:].startswith(b'{"format":2,')
        resumed = asyncio.run(resume(kept))
    expected.learn_many([("cy", "tea", 5)])
    assert (state(resumed), resumed.stats()["events"]) == (state(expected), 5)


def test_a_journal_of_format_1_has_events_alone():
    first, entry = Journal(SAMPLES / "shop-1.journal").read()
    assert entry["position"] == first["position"] + 1
    assert entry["changes"] == [{"op": "events", "rows": [["ann", "tea"], [7, "\u00e9clair"]]}]


def test_a_journal_of_format_2_has_every_kind_of_change():
    model = relfit.Recommender(weights={"view": 1, "purchase": 4})
    for entry in Journal(SAMPLES / "shop-2.journal").read()[1:]:
        changes.replay(model, entry)
    assert model.history("ann") == [
        {"item": "jam", "time": 2, "kind": "purchase"},
        {"item": "tea", "time": 1, "kind": "view"},
    ]
    assert model.get_items(["tea"]) == [{"item": "tea", "hidden": True, "category": "drinks"}]
    assert [model.stats()[name] for name in ("events", "rejected", "users")] == [4, 1, 2]
    assert model._grid.positions["kafka cluster/clicks"] == {"0": 2, "0 checksum": 7}


def test_a_newer_journal_is_refused(path, monkeypatch):
    monkeypatch.setattr("relfit.store.journal.FORMAT", 1)
    with pytest.raises(StoreError, match="Upgrade relfit"):
        events(path)
