"""JSON events from standard input or Kafka. A bad one is rejected, and the stream goes on."""

import heapq
import json
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from relfit.errors import DataError, StoreError, warn
from relfit.io.live import LONGEST_LINE, Message, PartitionOffset, Topic, input_lines
from relfit.recommend.events.batch import (
    Batch,
    Event,
    EventFields,
    MissingKeyError,
    Positions,
    batch_of_events,
    event_from_json,
)
from relfit.store import FilePath, refuse_served

_MAX_WARNINGS = 5
_MAX_MISSING_KEYS = 100
_CHECKSUM = " checksum"
_MAX_QUEUED_BYTES = 8 << 20
_BYTES_PER_MESSAGE = 200

_Parsed = Event | DataError | None


def is_live(data: object) -> bool:
    return isinstance(data, str) and (data == "-" or data.startswith("kafka://"))


def open_stream(
    address: str,
    fields: EventFields,
    positions: Positions,
    follow: bool,
    rejects: FilePath | None,
    on_poll: Callable[[Topic], None] = lambda topic: None,
) -> Generator[Batch]:
    """The events on standard input, or those of a Kafka topic after `positions`."""
    builder = _BatchBuilder(fields, rejects)
    if address == "-":
        return _from_stdin(builder)
    return _from_kafka(address, builder, positions, follow, on_poll)


def parse(text: bytes, fields: EventFields) -> Event | None:
    """The event in a JSON object, or None if it is rated too low.

    Blank text, such as a Kafka tombstone, also gives None.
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
    event = event_from_json(row, fields)
    if fields.min_rating is None:
        return event
    rating: Any = row.get(fields.rating)
    if type(rating) not in (int, float) or rating != rating:
        raise DataError(f"the rating must be a number, not {rating!r:.80}")
    return event if rating >= fields.min_rating else None


class _BatchBuilder:
    """Gathers good events into a batch, and counts and keeps the bad ones.

    If a stream starts with objects that all lack a key, the fault is more likely in the options.
    """

    def __init__(self, fields: EventFields, rejects: FilePath | None):
        self._fields, self._rejects = fields, rejects
        self._events: list[Event] = []
        self._rejected: list[bytes] = []
        self._warnings = 0
        self._missing_keys: list[str] = []
        self.has_keys = False
        self._write_rejects()  # A path that cannot be written is refused at once.

    def try_parse(self, text: bytes) -> _Parsed:
        try:
            return parse(text, self._fields)
        except DataError as error:
            return error.with_traceback(None)

    def add(self, parsed: _Parsed, text: bytes, place: str) -> None:
        if isinstance(parsed, MissingKeyError) and not self.has_keys:
            self._missing_keys.append(f"in {place}, {parsed}")
            if len(self._missing_keys) >= _MAX_MISSING_KEYS:
                self.check_keys()
        if isinstance(parsed, DataError):
            self._rejected.append(text.replace(b"\n", b" ") + b"\n")
            self._warnings += 1
            if self._warnings <= _MAX_WARNINGS:
                last = ". No more will be named" * (self._warnings == _MAX_WARNINGS)
                warn(f"{place} is set aside: {parsed}{last}")
            return
        if parsed:
            self._events.append(parsed)
        if text.strip():
            self.has_keys, self._missing_keys = True, []

    def check_keys(self) -> None:
        if self._missing_keys:
            raise DataError(
                f"no row so far is an event: {self._missing_keys[0]}. Name the keys with user= and "
                "item=, or --user and --item."
            )

    def batch(self, positions: Positions) -> Batch:
        if self._missing_keys:  # The options may be wrong, so no checkpoint may pass these rows.
            return Batch([], [], {})
        if self._rejected:
            self._write_rejects()
        events, rejected, self._events, self._rejected = self._events, len(self._rejected), [], []
        return batch_of_events(events, positions, rejected)

    def _write_rejects(self) -> None:
        if self._rejects is None:
            return
        refuse_served(self._rejects)
        try:
            with Path(self._rejects).expanduser().open("ab") as file:
                file.writelines(self._rejected)
        except OSError as error:
            raise StoreError(f"cannot write {self._rejects}: {error.strerror}") from error


def _from_stdin(builder: _BatchBuilder) -> Generator[Batch]:
    number = 0
    for lines in input_lines():
        for line in lines:
            number += 1
            builder.add(builder.try_parse(line), line, f"line {number:,} of standard input")
        yield builder.batch({})
    builder.check_keys()


def _from_kafka(
    address: str,
    builder: _BatchBuilder,
    start: Positions,
    follow: bool,
    on_poll: Callable[[Topic], None],
) -> Generator[Batch]:
    with closing(Topic(address)) as topic:
        name = f"kafka {topic.identity}"
        position = dict(start.get(name, {}))
        offsets = {
            int(key): PartitionOffset(offset, position.get(key + _CHECKSUM))
            for key, offset in position.items()
            if key.isdecimal()
        }
        builder.has_keys = bool(offsets)
        queues = {
            partition: _PartitionQueue() for partition in topic.start(offsets, bounded=not follow)
        }
        while True:
            for message in topic.poll(patient=follow):
                queues[message.partition].add(message, builder)
            on_poll(topic)
            moved = {}
            for message, parsed in _merge_by_time(list(queues.values())):
                place = f"offset {message.offset} of partition {message.partition}"
                builder.add(parsed, message.value or b"", place)
                moved[str(message.partition)] = message
            for key, message in moved.items():
                position[key], position[key + _CHECKSUM] = message.offset + 1, message.checksum
            for partition, queue in queues.items():
                if queue.size == 0 if queue.paused else queue.size > _MAX_QUEUED_BYTES:
                    queue.paused = not queue.paused
                    topic.hold(partition, queue.paused)
            yield builder.batch({name: dict(sorted(position.items()))} if moved else {})
            if not follow and all(queue.at_end for queue in queues.values()):
                builder.check_keys()
                return


class _PartitionQueue:
    """The messages of one Kafka partition that have yet to be merged, and their size in bytes."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[float, Message, _Parsed]] = deque()
        self.size = 0
        self.at_end = self.paused = False

    def add(self, message: Message, builder: _BatchBuilder) -> None:
        self.at_end = message.value is None
        if message.value is not None:
            parsed = builder.try_parse(message.value)
            time = parsed.time if isinstance(parsed, Event) else float("-inf")
            order = message.milliseconds / 1000 if time is None else time
            self.waiting.append((order, message, parsed))
            self.size += len(message.value) + _BYTES_PER_MESSAGE


def _merge_by_time(queues: list[_PartitionQueue]) -> Iterator[tuple[Message, _Parsed]]:
    """A k-way merge by time, which stops when a partition's next message has yet to arrive.

    So the order depends on the messages alone, and a restart repeats it.
    """
    if not all(queue.waiting or queue.at_end for queue in queues):
        return
    heads = [(queue.waiting[0][0], number) for number, queue in enumerate(queues) if queue.waiting]
    heapq.heapify(heads)
    while heads:
        number = heapq.heappop(heads)[1]
        queue = queues[number]
        _, message, parsed = queue.waiting.popleft()
        queue.size -= len(message.value or b"") + _BYTES_PER_MESSAGE
        yield message, parsed
        if queue.waiting:
            heapq.heappush(heads, (queue.waiting[0][0], number))
        elif not queue.at_end:
            return
