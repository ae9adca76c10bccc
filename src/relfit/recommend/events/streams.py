"""Events as JSON objects on a live stream, where a bad one is set aside and the rest go on."""

import heapq
import json
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from relfit.errors import DataError, StoreError, warn
from relfit.io.live import LONGEST_LINE, Message, PartitionOffset, Topic, input_lines
from relfit.recommend.events.batch import (
    Batch,
    Event,
    Feed,
    Fields,
    MissingKeyError,
    Positions,
    event_of,
)
from relfit.store import FilePath, refuse_served

_MAX_WARNINGS = 5
_MAX_MISFITS = 100
_CHECKSUM = " checksum"
_MAX_QUEUED_BYTES = 8 << 20
_BYTES_PER_MESSAGE = 200


def is_live(data: object) -> bool:
    return isinstance(data, str) and (data == "-" or data.startswith("kafka://"))


def live_feed(
    address: str, fields: Fields, positions: Positions, follow: bool, rejects: FilePath | None
) -> Feed:
    """The events on standard input, or those of a Kafka topic after `positions`."""
    sieve = _Sieve(fields, rejects)
    if address == "-":
        return Feed(_from_input(sieve), None)
    return Feed(_from_kafka(address, sieve, positions, follow), None)


def parse(text: bytes, fields: Fields) -> Event | None:
    """The event in a JSON object, or None if it is rated too low.

    A blank is no event and no fault either. That is how a Kafka tombstone comes.
    """
    if len(text) > LONGEST_LINE:
        raise DataError(f"it is longer than {LONGEST_LINE:,} bytes")
    if not text or text.isspace():
        return None
    try:
        row = json.loads(text)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise DataError("it is not one whole JSON object")
    event = event_of(row, fields)
    if fields.min_rating is None:
        return event
    rating: Any = row.get(fields.rating)
    if type(rating) not in (int, float) or rating != rating:
        raise DataError(f"the rating must be a number, not {rating!r:.80}")
    return event if rating >= fields.min_rating else None


class _Sieve:
    """Gathers good events into a batch, and counts and keeps the bad ones.

    If a stream starts with objects that all lack a key, the fault is more likely in the options.
    """

    def __init__(self, fields: Fields, rejects: FilePath | None):
        self._fields, self._rejects = fields, rejects
        self._events: list[Event] = []
        self._bad: list[bytes] = []
        self._warnings = 0
        self._misfits: list[str] = []
        self.is_trusted = False
        """Whether the stream is known to have the keys."""
        self._set_aside()

    def judge(self, text: bytes) -> Event | DataError | None:
        try:
            return parse(text, self._fields)
        except DataError as error:
            return error.with_traceback(None)

    def take(self, verdict: Event | DataError | None, text: bytes, place: str) -> None:
        if isinstance(verdict, MissingKeyError) and not self.is_trusted:
            self._misfits.append(f"in {place}, {verdict}")
            if len(self._misfits) >= _MAX_MISFITS:
                self.end()
        if isinstance(verdict, DataError):
            self._bad.append(text.replace(b"\n", b" ") + b"\n")
            self._warnings += 1
            if self._warnings <= _MAX_WARNINGS:
                last = ". No more will be named" * (self._warnings == _MAX_WARNINGS)
                warn(f"{place} is set aside: {verdict}{last}")
            return
        if verdict:
            self._events.append(verdict)
        if text.strip():
            self.is_trusted, self._misfits = True, []

    def end(self) -> None:
        if self._misfits:
            raise DataError(
                f"no row so far is an event: {self._misfits[0]}. Name the keys with user= and "
                "item=, or --user and --item."
            )

    def batch(self, positions: Positions) -> Batch:
        if self._misfits:  # No checkpoint may pass these rows while the options are in doubt.
            return Batch([], [], {})
        if self._bad:
            self._set_aside()
        events, rejected, self._events, self._bad = self._events, len(self._bad), [], []
        return Batch([e.user for e in events], [e.item for e in events], positions, rejected)

    def _set_aside(self) -> None:
        if self._rejects is None:
            return
        refuse_served(self._rejects)
        try:
            with Path(self._rejects).expanduser().open("ab") as file:
                file.writelines(self._bad)
        except OSError as error:
            raise StoreError(f"cannot write {self._rejects}: {error.strerror}") from error


def _from_input(sieve: _Sieve) -> Generator[Batch]:
    number = 0
    for lines in input_lines():
        for line in lines:
            number += 1
            sieve.take(sieve.judge(line), line, f"line {number:,} of standard input")
        yield sieve.batch({})
    sieve.end()


def _from_kafka(address: str, sieve: _Sieve, start: Positions, follow: bool) -> Generator[Batch]:
    with closing(Topic(address)) as topic:
        name = f"kafka {topic.identity}"
        position = dict(start.get(name, {}))
        marks = {
            int(key): PartitionOffset(offset, position.get(key + _CHECKSUM))
            for key, offset in position.items()
            if key.isdecimal()
        }
        sieve.is_trusted = bool(marks)
        lanes = {partition: _Lane() for partition in topic.start(marks, bounded=not follow)}
        while True:
            for message in topic.poll(patient=follow):
                lanes[message.partition].add(message, sieve)
            moved = {}
            for message, verdict in _merged(list(lanes.values())):
                place = f"offset {message.offset} of partition {message.partition}"
                sieve.take(verdict, message.value or b"", place)
                moved[str(message.partition)] = message
            for key, message in moved.items():
                position[key], position[key + _CHECKSUM] = message.offset + 1, message.checksum
            for partition, lane in lanes.items():
                if lane.size == 0 if lane.held else lane.size > _MAX_QUEUED_BYTES:
                    lane.held = not lane.held
                    topic.hold(partition, lane.held)
            yield sieve.batch({name: dict(sorted(position.items()))} if moved else {})
            if not follow and all(lane.at_end for lane in lanes.values()):
                sieve.end()
                return


class _Lane:
    """The messages of one partition that wait for their turn."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[float, Message, Event | DataError | None]] = deque()
        self.size = 0
        self.at_end = self.held = False

    def add(self, message: Message, sieve: _Sieve) -> None:
        self.at_end = message.value is None
        if message.value is not None:
            verdict = sieve.judge(message.value)
            time = verdict.time if isinstance(verdict, Event) else float("-inf")
            self.waiting.append(
                (message.milliseconds / 1000 if time is None else time, message, verdict)
            )
            self.size += len(message.value) + _BYTES_PER_MESSAGE


def _merged(lanes: list[_Lane]) -> Iterator[tuple[Message, Event | DataError | None]]:
    """The earliest of the partitions' next messages, for as long as all of those are known.

    So the order follows from the messages alone, and a restart repeats it.
    """
    if not all(lane.waiting or lane.at_end for lane in lanes):
        return
    heads = [(lane.waiting[0][0], number) for number, lane in enumerate(lanes) if lane.waiting]
    heapq.heapify(heads)
    while heads:
        number = heapq.heappop(heads)[1]
        lane = lanes[number]
        _, message, verdict = lane.waiting.popleft()
        lane.size -= len(message.value or b"") + _BYTES_PER_MESSAGE
        yield message, verdict
        if lane.waiting:
            heapq.heappush(heads, (lane.waiting[0][0], number))
        elif not lane.at_end:
            return
