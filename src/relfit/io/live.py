"""Unbounded streams: lines on standard input, and the messages of a Kafka topic.

Both are pulled a little at a time, so a fast producer waits, and fills no memory here.
"""

import math
import sys
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from relfit import system
from relfit.errors import DataError, require, warn

LONGEST_LINE = 1 << 20
_PATIENCE_SECONDS = 15.0
_WAIT_SECONDS = 0.2
_MAX_MESSAGES = 1000


def input_lines() -> Iterator[list[bytes]]:
    """Yield the new lines of standard input, or none after a timeout. Overlong ones are cut."""
    if sys.stdin is None:
        raise DataError("standard input is closed")
    reader, rest = system.TimedReader(sys.stdin.fileno(), LONGEST_LINE), b""
    while True:
        if (chunk := reader.read(_WAIT_SECONDS)) is None:
            yield []
        elif chunk:
            *lines, rest = (rest + chunk).split(b"\n")
            rest = rest[: LONGEST_LINE + 1]
            yield lines
        else:
            yield [rest]
            return


class PartitionOffset(NamedTuple):
    """A partition's next offset, and the checksum of the message before it, if that is known."""

    offset: int
    checksum: int | None = None


class Message(NamedTuple):
    """`value` is None where a partition has nothing more for now."""

    partition: int
    offset: int = 0
    milliseconds: int = 0
    value: bytes | None = None

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.value or b"", self.milliseconds % 2**32)


class Topic:
    """A topic at `kafka://host:port/topic?setting=value`. The caller keeps the offsets."""

    def __init__(self, address: str):
        self._kafka = require("confluent_kafka", "kafka")
        try:
            url = urlsplit(address)
        except ValueError as error:
            raise DataError(f"cannot read the Kafka address: {error}") from None
        self.name, self._brokers = url.path.removeprefix("/"), url.netloc
        if not self.name or not self._brokers or "@" in self._brokers:
            raise DataError("a Kafka address looks like kafka://host:9092/topic?setting=value")
        settings = {"group.id": "relfit", "queued.max.messages.kbytes": 16384, "log_level": 0}
        settings |= {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
        self.trouble = ""
        """Why no broker answers. It is empty while one does."""
        self._must_assign = False
        # A plus is no space here: secrets often have one.
        settings |= dict(parse_qsl(url.query.replace("+", "%2B"))) | {
            "error_cb": self._note,
            "bootstrap.servers": self._brokers,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
        }
        try:
            self._consumer = self._kafka.Consumer(settings)
        except self._kafka.KafkaException as error:
            raise self._error(error.args[0].str()) from None
        try:
            cluster = self._consumer.list_topics(self.name, _PATIENCE_SECONDS)
            if problem := cluster.topics[self.name].error:
                raise self._kafka.KafkaException(problem)
        except self._kafka.KafkaException as error:
            self._consumer.poll(0)  # delivers the connection's errors
            self.close()
            raise self._error(error.args[0].str()) from None
        # Offsets mean nothing in another cluster, and a cluster may have many addresses.
        self.identity = f"{cluster.cluster_id}/{self.name}"
        self._partitions = sorted(cluster.topics[self.name].partitions)
        self._silence = 0.0
        self._warned = False
        self._ends: dict[int, int] = {}
        self._ended: set[int] = set()
        self._marks: dict[int, PartitionOffset] = {}

    def start(self, marks: dict[int, PartitionOffset], *, bounded: bool = False) -> list[int]:
        """Resume at these offsets, or else at each partition's oldest. Returns the partitions.

        If `bounded`, each partition ends where it ends now, whatever is written to it later.
        """
        ends = {partition: self._end_of(partition) for partition in self._partitions}
        for partition, mark in marks.items():
            if mark.offset > ends.get(partition, 0):
                raise self._recreated(partition)
        self._marks, self._ends = dict(marks), ends if bounded else {}
        self._assign()
        return self._partitions

    def poll(self, *, patient: bool) -> list[Message]:
        """What has arrived, after a short wait. Unless `patient`, a long silence is an error."""
        arrived = self._consumer.consume(1, _WAIT_SECONDS)
        arrived += self._consumer.consume(_MAX_MESSAGES, 0)
        codes, messages = self._kafka.KafkaError, list[Message]()
        for message in arrived:
            partition, error = message.partition(), message.error()
            if self._must_assign or partition in self._ended:
                continue
            if error is None:
                stamp, value = message.timestamp()[1], message.value() or b""
                messages += self._taken(Message(partition, message.offset(), stamp, value))
            elif error.code() == codes._PARTITION_EOF:
                messages.append(Message(partition))
            elif error.code() == codes._AUTO_OFFSET_RESET:
                self._after_expiry(partition)
            # librdkafka looks up the group's coordinator, although nothing here needs one.
            elif error.code() != codes.GROUP_AUTHORIZATION_FAILED:
                raise self._error(error.str())
        if self._must_assign:
            self._assign()
        self._silence = 0 if messages else self._silence + _WAIT_SECONDS
        if messages:
            self.trouble, self._warned = "", False
        if self._silence > _PATIENCE_SECONDS and not patient:
            raise self._error("it has stopped answering")
        if self.trouble and not self._warned:
            self._warned = True
            warn(f"topic {self.name!r} is waiting for a broker, and keeps trying: {self.trouble}")
        return messages

    def hold(self, partition: int, held: bool) -> None:
        """Pause or resume the fetching of a partition."""
        if partition not in self._ended:
            (self._consumer.pause if held else self._consumer.resume)([self._at(partition, 0)])

    def close(self) -> None:
        self._consumer.close()

    def _assign(self) -> None:
        """Seek to each partition's last message read, whose checksum detects a recreated topic."""
        offsets = dict.fromkeys(self._partitions, self._kafka.OFFSET_BEGINNING)
        for partition, (offset, checksum) in self._marks.items():
            offsets[partition] = offset if checksum is None else offset - 1
        self._consumer.assign(
            [self._at(p, at) for p, at in offsets.items() if p not in self._ended]
        )
        self._must_assign = False

    def _taken(self, message: Message) -> Iterator[Message]:
        """Yield the message if it is new and within bounds, and a marker at the partition's end."""
        partition, end = message.partition, self._ends.get(message.partition, math.inf)
        last = self._marks.get(partition)
        if last and message.offset < last.offset:
            if message.checksum != last.checksum:
                raise self._recreated(partition)
        elif message.offset < end:
            self._marks[partition] = PartitionOffset(message.offset + 1, message.checksum)
            yield message
        if message.offset + 1 >= end:
            self.hold(partition, True)
            self._ended.add(partition)
            yield Message(partition)

    def _after_expiry(self, partition: int) -> None:
        """Resume if only the message to be reread has expired. Raise if an unread one has."""
        mark = self._marks.get(partition)
        if mark is None or mark.checksum is None:
            raise DataError(
                f"partition {partition} of topic {self.name!r} no longer has the next event "
                "that this model needs. Keep messages for longer, and learn a new model."
            )
        self._marks[partition], self._must_assign = PartitionOffset(mark.offset), True

    def _end_of(self, partition: int) -> int:
        try:
            found = self._consumer.get_watermark_offsets(self._at(partition, 0), _PATIENCE_SECONDS)
        except self._kafka.KafkaException as error:
            raise self._error(error.args[0].str()) from None
        if found is None:
            raise self._error("it has stopped answering")
        return int(found[1])

    def _recreated(self, partition: int) -> DataError:
        return DataError(
            f"partition {partition} of topic {self.name!r} no longer has the next event that this "
            "model needs: the topic was deleted and made again, or lost its latest messages. "
            "Learn a new model, or send the events to another topic."
        )

    def _at(self, partition: int, offset: int) -> Any:
        return self._kafka.TopicPartition(self.name, partition, offset)

    def _note(self, error: Any) -> None:
        """librdkafka tries a failed connection again for ever, and gives the reason only here."""
        self._must_assign = True  # While it is cut off, the topic may be made again.
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN or not self.trouble:
            self.trouble = error.str()

    def _error(self, reason: str) -> DataError:
        cause = f" ({self.trouble})" if self.trouble else ""
        return DataError(f"cannot read topic {self.name!r} at {self._brokers}: {reason}{cause}")
