"""Standard input, and Kafka's real protocol against librdkafka's mock cluster."""

import ctypes
import json
import signal
import subprocess
import sys
import warnings
from contextlib import closing, suppress
from pathlib import Path

import confluent_kafka
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relfit
from relfit.io import live
from relfit.recommend.events import streams as sources
from relfit.recommend.events.batch import EventFields
from tests.recommend import streams
from tests.recommend.helpers import kill_twice, one_by_one, pairs, table, untimed
from tests.runtime.ray.processes import eventually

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
    assert untimed(rec) == untimed(one_by_one([(1, "a"), (1, "b"), (2, "a")]))


def test_an_endless_line_is_not_kept(feed):
    feed([b" " * (5 * live.LONGEST_LINE) + line(1, 1), line(2, 2, rating=5), line(3, 3, rating=4)])
    with pytest.warns(relfit.FitWarning, match="longer than"):
        rec = relfit.Recommender().learn("-", min_rating=5)
    assert untimed(rec) == untimed(one_by_one([(2, 2)]))


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just([1])


@settings(derandomize=True, deadline=None)
@given(st.binary() | st.builds(line, VALUES, VALUES, time=VALUES, rating=VALUES))
def test_any_message_is_an_event_or_is_refused(message):
    with suppress(relfit.Error):
        event = sources.parse(message, EventFields("user", "item", "time", "rating", 0))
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


def librdkafka():
    """The library that confluent_kafka has loaded, whose mock cluster can be told to misbehave."""
    maps = Path("/proc/self/maps").read_text().split()
    return ctypes.CDLL(next(name for name in maps if "/librdkafka" in name))


class Cluster:
    def __init__(self):
        self._library = library = librdkafka()
        library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        self._client = ctypes.c_void_p(library.rd_kafka_new(0, None, None, ctypes.c_size_t(0)))
        self._mock = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._client, 1))
        self._server = self.call("cluster_bootstraps").decode()
        self.address = f"kafka://{self._server}/clicks"
        self.call("topic_create", b"clicks", 2, 1)

    def call(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._mock, *arguments)

    def send(self, start, stop):
        with closing(confluent_kafka.Producer({"bootstrap.servers": self._server})) as producer:
            for time, (user, item) in enumerate(EVENTS[start:stop], start):
                producer.produce("clicks", line(user, item, time=time), partition=time % 2)
            assert producer.flush(30) == 0

    def remake(self):
        assert self.call("topic_delete", b"clicks") == 0
        assert self.call("topic_create", b"clicks", 2, 1) == 0

    def close(self):
        self.call("cluster_destroy")
        self._library.rd_kafka_destroy(self._client)


@pytest.fixture
def cluster():
    with closing(Cluster()) as cluster:
        yield cluster


def test_evaluate_ends_at_the_offsets_that_it_saw_at_the_start(cluster, monkeypatch):
    cluster.send(0, 101)
    poll, sent = live.Topic.poll, [101]

    def busy(topic, **options):
        assert len(sent) < 100
        sent.append(sent[-1] + 10)
        cluster.send(*sent[-2:])
        return poll(topic, **options)

    rec = relfit.Recommender(model="disgd")
    with monkeypatch.context() as patch:
        patch.setattr(live.Topic, "poll", busy)
        assert rec.evaluate(cluster.address).events == 101
    rec.learn(cluster.address, follow=False)
    assert untimed(rec) == untimed(one_by_one(EVENTS[: sent[-1]], model="disgd"))


@pytest.mark.parametrize("count", [0, 98, 100, 300])
def test_a_topic_that_was_made_again_is_an_error(cluster, count):
    cluster.send(0, 100)
    rec = relfit.Recommender().learn(cluster.address, follow=False)
    cluster.remake()
    cluster.send(1000, 1000 + count)
    with pytest.raises(relfit.Error, match="deleted and made again"):
        rec.learn(cluster.address, follow=False)
    assert rec.stats()["events"] == 100


def test_a_topic_that_is_made_again_under_a_follower_is_an_error(cluster):
    cluster.send(0, 100)
    with closing(live.Topic(cluster.address)) as topic:
        topic.start({})
        seen = []
        eventually(lambda: seen.extend(topic.poll(patient=True)) or len(seen) >= 102)
        cluster.call("broker_set_down", 1)
        cluster.remake()
        cluster.call("broker_set_up", 1)
        cluster.send(1000, 1300)

        def follow():
            with warnings.catch_warnings(action="ignore"):
                assert not [x for x in topic.poll(patient=True) if x.value]

        with pytest.raises(relfit.Error, match="topic 'clicks'"):
            eventually(follow)


def test_a_checkpoint_with_offsets_alone_resumes(cluster):
    cluster.send(0, 100)
    rec = relfit.Recommender().learn(cluster.address, follow=False)
    (name,) = rec._grid.positions
    rec._grid.positions[name] = {"0": 50, "1": 50}
    cluster.send(100, 150)
    assert rec.learn(cluster.address, follow=False).stats()["events"] == 150


def test_a_model_resumes_when_its_last_message_has_expired(cluster):
    cluster.send(0, 100)
    rec = relfit.Recommender().learn(cluster.address, follow=False)
    cluster.send(100, 150)
    assert cluster.call("partition_delete_records", b"clicks", 0, ctypes.c_int64(50)) == 0
    assert rec.learn(cluster.address, follow=False).stats()["events"] == 150


def test_a_broker_that_denies_the_group_is_read(cluster):
    cluster.send(0, 100)
    find_coordinator, denied = 10, confluent_kafka.KafkaError.GROUP_AUTHORIZATION_FAILED
    errors = (ctypes.c_int * 100)(*[denied] * 100)
    cluster.call("push_request_errors_array", find_coordinator, ctypes.c_size_t(100), errors)
    assert relfit.Recommender().evaluate(cluster.address).events == 100


@pytest.mark.parametrize("count", [3, 300])
def test_a_stream_with_other_keys_is_refused_and_can_be_read_again(cluster, tmp_path, count):
    cluster.send(0, count)
    rec, options = relfit.Recommender(), {"checkpoint": tmp_path / "m", "checkpoint_seconds": 0}
    with pytest.warns(relfit.FitWarning), pytest.raises(relfit.Error, match="user= and item="):
        rec.learn(cluster.address, follow=False, user="visitor", **options)
    assert rec.learn(cluster.address, follow=False, **options).stats()["events"] == count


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
    assert untimed(relfit.load(path)) == untimed(one_by_one(EVENTS, model="disgd"))


def test_partitions_merge_by_time_in_bounded_memory(broker, monkeypatch):
    monkeypatch.setattr(sources, "_MAX_QUEUED_BYTES", 100_000)
    queued, add = [], sources._PartitionQueue.add
    monkeypatch.setattr(
        sources._PartitionQueue,
        "add",
        lambda queue, *more: (add(queue, *more), queued.append(queue.size)),
    )
    rec = relfit.Recommender(model="disgd")
    for start, stop in [(0, 12_000), (12_000, 12_001), (12_001, 12_001)]:
        broker.send(start, stop)
        rec.learn(broker.address, follow=False)
        assert untimed(rec) == untimed(one_by_one(EVENTS[:stop], model="disgd"))
    # A partition is paused only after the poll that takes it past the limit.
    message = len(line(299, 299, time=12_000)) + sources._BYTES_PER_MESSAGE
    assert max(queued) <= 100_000 + (1 + live._MAX_MESSAGES) * message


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
