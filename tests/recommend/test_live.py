"""Standard input, and Kafka's real protocol against librdkafka's mock cluster."""

import json
import signal
import subprocess
import sys
from contextlib import closing, suppress

import confluent_kafka
import pytest
from cluster.processes import eventually
from hypothesis import given, settings
from hypothesis import strategies as st
from recommend import streams
from recommend.helpers import kill_twice, one_by_one, pairs, state, table

import relfit
from relfit.data import live
from relfit.recommend.events import Fields
from relfit.recommend.events import streams as sources

EVENTS = pairs(streams.generate(streams.still, 40_000, users=300, items=300))
LEARN = [sys.executable, "-m", "relfit", "recommend", "learn", "--model", "disgd"]
BAD = [
    b"{oops",
    b"[1, 2]",
    b'{"user": 1}',
    b'{"user": true, "item": 1}',
    b'{"user": 1, "item": 1, "time": "noon"}',
    b"\xff\xfe\xfd",
    b"[" * 100_000,
]


def line(user, item, **more):
    return json.dumps({"user": user, "item": item} | more).encode()


def saved_events(path):
    return relfit.load(path).stats()["events"] if path.exists() else 0


@pytest.fixture
def feed(tmp_path, monkeypatch):
    """Put lines on standard input."""
    with (tmp_path / "input").open("w+b") as file:
        monkeypatch.setattr(sys, "stdin", file)
        yield lambda lines: (file.write(b"\n".join(lines)), file.seek(0))


def test_bad_lines_are_counted_and_set_aside(feed, tmp_path):
    feed([b"\xef\xbb\xbf" + line(1, "a"), *BAD, b"", line("1", "b") + b"\r", line(2, "a")])
    with pytest.warns(relfit.FitWarning) as warnings:
        rec = relfit.Recommender().learn("-", rejects=tmp_path / "rejects")
    assert "line 2 of standard input" in str(warnings[0].message)
    assert len(warnings) == 5
    assert rec.stats()["rejected"] == len(BAD)
    assert (tmp_path / "rejects").read_bytes().splitlines() == BAD
    assert state(rec) == state(one_by_one([(1, "a"), (1, "b"), (2, "a")]))


def test_an_endless_line_is_not_kept(feed):
    feed([b" " * (5 * live.LONGEST_LINE) + line(1, 1), line(2, 2, rating=5), line(3, 3, rating=4)])
    with pytest.warns(relfit.FitWarning, match="longer than"):
        rec = relfit.Recommender().learn("-", min_rating=5)
    assert state(rec) == state(one_by_one([(2, 2)]))


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just([1])


@settings(derandomize=True, deadline=None)
@given(st.binary() | st.builds(line, VALUES, VALUES, time=VALUES, rating=VALUES))
def test_any_message_is_an_event_or_is_refused(message):
    with suppress(relfit.Error):
        event = sources.parse(message, Fields("user", "item", "time", "rating", 0))
        assert event is None or {type(event.user), type(event.item)} <= {int, str}


def test_a_quiet_stream_is_saved_and_a_request_to_stop_is_obeyed(tmp_path):
    path = tmp_path / "model"
    command = [*LEARN, "-", "--save", path, "--checkpoint-seconds", "0.1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(line(1, 2) + b"\n")
        process.stdin.flush()
        eventually(lambda: saved_events(path) == 1)
        process.send_signal(signal.SIGTERM)
        assert process.stdout.readline() == b"learned 1 event\n"
        process.wait()


def test_ctrl_c_ends_the_test_of_an_endless_stream(monkeypatch):
    def interrupted():
        yield [line(*event) for event in EVENTS[:1000]]
        raise KeyboardInterrupt

    monkeypatch.setattr(sources, "input_lines", interrupted)
    expected = relfit.Recommender().evaluate(table(EVENTS[:1000]))
    assert relfit.Recommender().evaluate("-").summary() == expected.summary()
    with pytest.raises(KeyboardInterrupt):
        relfit.Recommender().learn("-")


class Broker:
    def __init__(self):
        self.producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self.producer.list_topics("clicks", 30).brokers.values()
        self.address = f"kafka://{broker.host}:{broker.port}/clicks"

    def send(self, start, stop):
        for time, (user, item) in enumerate(EVENTS[start:stop], start):
            self.producer.produce("clicks", line(user, item, time=time), partition=user % 4)
        assert self.producer.flush(30) == 0


@pytest.fixture
def broker():
    broker = Broker()
    yield broker
    broker.producer.close()


def test_kill_9_in_the_middle_of_a_topic(broker, tmp_path):
    broker.send(0, 30_000)
    broker.producer.produce("clicks", b"{oops", partition=0)
    broker.send(30_000, 40_000)
    path = tmp_path / "model"
    command = [*LEARN, broker.address, "--save", path, "--checkpoint-seconds", "0"]
    kill_twice(command, path, 40_000)
    subprocess.run([*command, "--no-follow"], check=True, capture_output=True)
    assert relfit.load(path).stats()["rejected"] == 1
    assert state(relfit.load(path)) == state(one_by_one(EVENTS, model="disgd"))


def test_partitions_merge_by_time_in_bounded_memory(broker, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_QUEUED_BYTES", 100_000)
    queued, add = [], sources._Lane.add
    monkeypatch.setattr(
        sources._Lane, "add", lambda lane, *more: (add(lane, *more), queued.append(lane.size))
    )
    rec = relfit.Recommender(model="disgd")
    for start, stop in [(0, 12_000), (12_000, 12_001), (12_001, 12_001)]:
        broker.send(start, stop)
        rec.learn(broker.address, follow=False)
        assert state(rec) == state(one_by_one(EVENTS[:stop], model="disgd"))
    assert max(queued) < 400_000


def test_tombstones_are_passed_over_and_evaluate_stops_at_the_end(broker):
    broker.send(0, 100)
    broker.producer.produce("clicks", None, key=b"gone", partition=0)
    broker.send(100, 200)
    rec = relfit.Recommender()
    assert rec.evaluate(broker.address).events == 200
    assert rec.stats()["rejected"] == 0
    assert rec.evaluate(broker.address).events == 0


def test_offsets_belong_to_one_cluster_and_must_still_exist(broker):
    broker.send(0, 100)
    rec, other = relfit.Recommender().learn(broker.address, follow=False), Broker()
    other.send(100, 150)
    assert rec.learn(other.address, follow=False).stats()["events"] == 150
    other.producer.close()
    next(iter(rec._grid.positions.values()))["0"] = 10_000
    with pytest.raises(relfit.Error, match="no longer has the next event"):
        rec.learn(broker.address, follow=False)


def test_a_broker_that_is_gone_is_an_error(monkeypatch):
    monkeypatch.setattr(live, "_PATIENCE_SECONDS", 0.5)
    broker = Broker()
    broker.producer.close()
    with pytest.raises(relfit.Error, match="cannot read topic 'clicks'"):
        relfit.Recommender().learn(broker.address)
    with pytest.raises(relfit.Error, match="looks like kafka://"):
        relfit.Recommender().learn(broker.address.removesuffix("clicks"))


def test_a_failed_connection_gives_its_reason(broker, monkeypatch):
    monkeypatch.setattr(live, "_PATIENCE_SECONDS", 1)
    with pytest.raises(relfit.Error, match="SSL"):
        relfit.Recommender().learn(f"{broker.address}?security.protocol=SSL")
    with pytest.raises(relfit.Error, match=r'"a\+b"'):
        relfit.Recommender().learn(f"{broker.address}?security.protocol=a+b")


def test_a_follower_is_told_that_its_broker_has_gone():
    broker = Broker()
    with closing(live.Topic(broker.address)) as topic:
        topic.start({})
        eventually(lambda: topic.poll(patient=True))
        broker.producer.close()
        with pytest.warns(relfit.FitWarning, match="waiting for a broker") as told:
            eventually(lambda: not topic.poll(patient=True) and len(told))
