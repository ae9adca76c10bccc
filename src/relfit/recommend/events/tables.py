"""Events from a table or a file. All rows are checked before the first is learned."""

import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from relfit import progress
from relfit.arrays import Floats
from relfit.errors import DataError
from relfit.io import Data, Source, read
from relfit.io.arrow import batch_of, constant, decoded, is_number, is_text
from relfit.io.ordering import in_order
from relfit.recommend.events.batch import Batch, EventFields, Positions, checked_time
from relfit.recommend.events.columns import (
    is_event_time,
    resolve_fields,
    time_candidates,
    with_plain_ids,
)
from relfit.recommend.state.ids import EXACT_BELOW, MAX_ID_LENGTH, nonempty_id
from relfit.recommend.state.kinds import checked_kind

_WHOLE = r"^(0|-?[1-9][0-9]{0,18})$"
# pandas writes 7 as 7.0 once a column has had a gap.
_WHOLE_FLOAT = r"^(0|-?[1-9][0-9]{0,14})\.0$"
# As Excel saves a long number, or as C's %g does. R's short form, such as 1.2e+07, is exact.
_ROUNDED = r"^-?[0-9](([.,][0-9]+)?E|[.,][0-9]{5,}e)\+[0-9]{2,3}$"
_MAX_HELD_ROWS = 1 << 20
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def open_table(
    data: Data, fields: EventFields, positions: Positions, resumes: bool
) -> tuple[Generator[Batch], int]:
    """A table's events in time order, and their number. If it `resumes`, from `positions`."""
    source = read(with_plain_ids(data, fields))
    resolved = resolve_fields(fields, source)
    if fields.time is not None and resolved.time is None:
        table = _infer_time_order(source, resolved, positions if resumes else {})
    else:
        table = _EventTable(source, resolved)
    unfinished = {name: own for name, own in positions.items() if own.get("left")}
    if not resumes:
        given_up = {name: own | {"left": 0} for name, own in unfinished.items()}
        return (_as_batch(rows, given_up) for rows in table.batches()), table.events
    key = table.key_in(positions)
    if unfinished and key not in positions:
        raise DataError(
            f"this model stopped part of the way through a table, and {table.label} does not begin "
            "like it. If it is that table, changed, some events would count twice. Finish that one "
            "first, with the same options. To give it up, learn this one in Python without "
            "checkpoint=, and save the model."
        )
    position = positions.get(key, {"events": 0, "digest": 0})
    done = position["events"]
    return _resumed(table, key, done, position["digest"]), max(table.events - done, 0)


def _infer_time_order(source: Source, fields: EventFields, positions: Positions) -> "_EventTable":
    """Without a column `time`: sort by one such as `timestamp`, or else keep the order given.

    That order is refused if a column that may be the time contradicts it.
    """
    names = time_candidates(source, fields)
    if len(names) == 1 and is_event_time(names[0]):
        table = _EventTable(source, replace(fields, time=names[0]))
        if not positions or table.key_in(positions) in positions:
            return table
        if (as_given := _EventTable(source, fields)).key_in(positions) not in positions:
            return table
        if table.is_sorted:
            return as_given
        raise DataError(
            f"this model has learned {source.label} in the order given, which is not that of "
            f"{names[0]!r}. Learn a new model, or go on in that order with time=None or --time ''."
        )
    for name in names:
        with suppress(DataError):
            if _EventTable(source, replace(fields, time=name)).is_sorted:
                continue
        _EventTable(source, fields)  # A fault in the ids comes first.
        raise DataError(
            f"{source.label} has no column 'time', and its rows are not in the order of {name!r}. "
            "Say which is the time, with time= or --time. To keep the order given, write "
            "time=None or --time ''."
        )
    return _EventTable(source, fields)


def _resumed(table: "_EventTable", key: str, done: int, expected: int) -> Generator[Batch]:
    count = checksum = 0
    for batch in table.batches():
        old = batch.slice(0, max(done - count, 0))
        count, checksum = count + len(old), _checksum(_identity(old), checksum)
        if count == done and checksum != expected:
            break
        if len(new := batch.slice(len(old))):
            count, checksum = count + len(new), _checksum(_identity(new), checksum)
            position = {"events": count, "digest": checksum, "left": table.events - count}
            yield _as_batch(new, {key: position | {"earliest": table.earliest}})
    else:
        if count >= done:
            return
    raise DataError(
        f"{table.label} begins like a source of which this model has learned {done:,} events, "
        "but does not go on like it, so some might count twice. Use the same rows and options "
        "as before, or give the new events alone."
    )


def _as_batch(rows: pa.RecordBatch, positions: Positions) -> Batch:
    names = rows.schema.names
    times = rows["time"].to_numpy() if "time" in names else None
    return Batch(rows[0], rows[1], positions, 0, times, rows["kind"] if "kind" in names else None)


def _identity(rows: pa.RecordBatch) -> pa.RecordBatch:
    """The columns by which saved positions know the events that have been learned."""
    return rows.select([name for name in rows.schema.names if name != "time"])


def _whole_baskets(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, cut only where the time changes, unless too many rows have one time."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        times = batch["time"].to_numpy()
        cut = int(np.searchsorted(times, times[-1]))
        goes_on = held and not cut and held[0]["time"][0].as_py() == times[0]
        if goes_on and sum(map(len, held)) < _MAX_HELD_ROWS:
            held.append(batch)
            continue
        if ready := list(filter(len, [*held, batch.slice(0, cut)])):
            yield pa.concat_batches(ready)
        held = [batch.slice(cut)]
    if held:
        yield pa.concat_batches(held)


def _checksum(batch: pa.RecordBatch, so_far: int) -> int:
    """A checksum of the rows so far, which does not depend on how they are cut into batches."""
    if not len(batch):
        return so_far
    texts = [column.cast(pa.string()) for column in batch.columns]
    rows = pc.binary_join_element_wise(*texts, *(constant(c, pa.string()) for c in "\n\t"))
    return zlib.crc32(rows.buffers()[2][: pc.sum(pc.binary_length(rows)).as_py()], so_far)


class _EventTable:
    """One pass finds bad rows, the ids' types, and whether the rows are in order already.

    A source is recognised by the checksum of its first row (`key`) or of its `earliest` event, so
    a file may be moved, and may grow.
    """

    def __init__(self, source: Source, fields: EventFields):
        texts = [fields.user, fields.item, fields.kind]
        self._source = source = source._as_written([name for name in texts if name is not None])
        self._fields, self._time, self.label = fields, fields.time, source.label
        self._columns = list(fields.in_use().values())
        self._schema = source.schema(self._columns)
        self._ids = [IdColumn(source, fields.user, "user"), IdColumn(source, fields.item, "item")]
        self.events, self.key, self.earliest, self.is_sorted = 0, "", 0, True
        with progress.task("Checking events", source.size_hint) as advance:
            first, least, latest = 0, None, None
            for batch in filter(len, source.batches(self._columns)):
                for ids, column in zip(self._ids, batch.columns, strict=False):
                    ids.check(column, first)
                if fields.kind is not None:
                    self._check_kinds(batch[fields.kind], first)
                if not first:
                    self.earliest = _checksum(self._decoded_events(batch[:1], 0), 0)
                    self.key = f"table {self.earliest:08x}"
                if self._time is not None:
                    times = self._times(batch, first).to_numpy(zero_copy_only=False)
                    rising = latest is None or latest <= times[0]
                    self.is_sorted &= bool(rising and (times[1:] >= times[:-1]).all())
                    latest = times[-1]
                    if least is None or times.min() < least:
                        least, row = times.min(), batch.slice(times.argmin(), 1)
                        self.earliest = _checksum(self._decoded_events(row, 0), 0)
                self.events += len(self._filter_ratings(batch, first))
                first += len(batch)
                advance(len(batch))

    def key_in(self, positions: Positions) -> str:
        """Its key in `positions`. `earliest` finds a file that has grown at the top."""
        alike = (key for key, own in positions.items() if own.get("earliest") == self.earliest)
        return self.key if self.key in positions else next(alike, self.key)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Users, items, and any times and kinds, in stable time order."""
        batches = map(self._converted, filter(len, self._in_time_order()))
        return batches if self._time is None else _whole_baskets(batches)

    def _in_time_order(self) -> Iterator[pa.RecordBatch]:
        batches = self._in_source_order()
        if not self.is_sorted and self.events:
            schema = next(self._in_source_order()).schema
            batches = in_order(batches, schema, 2)
        return batches

    def _converted(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [ids.converted(batch[i]) for i, ids in enumerate(self._ids)]
        if self._time is not None:
            columns.append(pa.array(_seconds(batch[2].to_numpy(False), self._schema.field(2).type)))
        columns += batch.columns[len(columns) :]
        return batch_of(columns, batch.schema.names, len(batch))

    def _check_kinds(self, column: pa.Array, first: int) -> None:
        known, kinds = self._fields.kinds, decoded(column).cast(pa.string())
        if not {*kinds.unique().to_pylist()} <= {*known}:
            checker = _ColumnChecker(self._source, str(self._fields.kind), "kind")
            checker.map(partial(checked_kind, known=known), kinds.to_pylist(), first)

    def _in_source_order(self) -> Iterator[pa.RecordBatch]:
        first = 0
        for batch in self._source.batches(self._columns):
            yield self._decoded_events(self._filter_ratings(batch, first), first)
            first += len(batch)

    def _decoded_events(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        columns = {"user": decoded(batch[0]), "item": decoded(batch[1])}
        if self._time is not None:
            columns["time"] = self._times(batch, first)
        if self._fields.kind is not None:
            columns["kind"] = decoded(batch[self._fields.kind]).cast(pa.string())
        return batch_of(list(columns.values()), list(columns), len(batch))

    def _times(self, batch: pa.RecordBatch, first: int) -> pa.Array:
        """Numbers in the order of the times, with all their precision."""
        times = batch[2]
        column = _ColumnChecker(self._source, self._columns[2], "time")
        column.refuse_missing(times, first)
        if is_number(times.type):
            return times
        if pa.types.is_temporal(times.type):
            return times.view(pa.int64() if times.type.bit_width == 64 else pa.int32())
        return pa.array(column.map(checked_time, decoded(times).to_pylist(), first), pa.float64())

    def _filter_ratings(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        if self._fields.min_rating is None or not len(batch):
            return batch
        ratings, name = batch[len(self._columns) - 1], self._fields.rating
        _ColumnChecker(self._source, name, "rating").refuse_missing(ratings, first)
        if not is_number(ratings.type):
            raise DataError(f"column {name!r} of {self.label} must hold numbers, for min_rating")
        # NumPy compares in the column's own precision, so that 3.3 reaches a minimum of 3.3.
        return batch.filter(ratings.to_numpy() >= float(self._fields.min_rating))


def _seconds(times: NDArray[Any], original: pa.DataType) -> Floats:
    """What `checked_time` gives for the same times, so that tables and single events agree."""
    if not pa.types.is_temporal(original):
        return times.astype(np.float64)
    if pa.types.is_date32(original):
        return np.asarray(times * 86400.0)
    per_second = _PER_SECOND[getattr(original, "unit", "ms")]
    if per_second < 10**9:
        return np.asarray(times / per_second)
    micros, nanos = np.divmod(times, 1000)
    return np.asarray(micros / 10**6 + nanos / 10**9)


class _ColumnChecker:
    """Checks on a column, whose errors name the row. `first` is a batch's first row, from 0."""

    def __init__(self, source: Source, name: str, role: str):
        self._where, self._role = f"{source.label}, column {name!r}", role

    def refuse_missing(self, column: pa.Array, first: int) -> None:
        if (missing := column.is_null(nan_is_null=True)).true_count:
            row = first + pc.indices_nonzero(missing)[0].as_py()
            raise self._error(row, f"the {self._role} is missing. Mend the row, or leave it out")

    def map(self, check: Callable[[Any], Any], values: Iterable[Any], first: int) -> list[Any]:
        checked = []
        for row, value in enumerate(values, first):
            try:
                checked.append(check(value))
            except DataError as error:
                raise self._error(row, error) from None
        return checked

    def _error(self, row: int, problem: object) -> DataError:
        return DataError(f"row {row + 1:,} of {self._where}: {problem}")


class IdColumn(_ColumnChecker):
    """A column of ids. A text file's are integers if every one is written as a plain integer."""

    def __init__(self, source: Source, name: str, role: str):
        super().__init__(source, name, role)
        self._patterns = [_WHOLE, _WHOLE_FLOAT] if source._is_guessed(name) else []

    def check(self, column: pa.Array, first: int) -> None:
        self.refuse_missing(column, first)
        if is_text(column.type):
            texts = column.dictionary if pa.types.is_dictionary(column.type) else column
            self._patterns = [own for own in self._patterns if _all_match(texts, own)]
            if not self._patterns and pc.match_substring_regex(texts, _ROUNDED).true_count:
                self.map(self._refuse_rounded, column.to_pylist(), first)
            lengths = pc.min_max(pc.utf8_length(texts)).as_py()
            if lengths["min"] != 0 and (lengths["max"] or 0) <= MAX_ID_LENGTH:
                return
            values: Iterable[Any] = column.to_pylist()
        elif pa.types.is_integer(column.type):
            return
        elif pa.types.is_floating(column.type):
            values = numbers = column.to_numpy()
            exact = np.abs(numbers) < EXACT_BELOW[numbers.dtype.type]
            if (exact & (numbers == np.rint(numbers))).all():
                return
        else:
            values = column.to_pylist()
        self.map(partial(nonempty_id, role=self._role), values, first)

    def converted(self, column: pa.Array) -> pa.Array:
        column = decoded(column)
        if is_text(column.type) and self._patterns == [_WHOLE_FLOAT]:
            column = column.cast(pa.float64())
        elif is_text(column.type) and not self._patterns:
            return column
        return column if pa.types.is_integer(column.type) else column.cast(pa.int64())

    def _refuse_rounded(self, text: str) -> None:
        if re.fullmatch(_ROUNDED, text):
            raise DataError(
                f"the {self._role} {text} has been rounded, as Excel does to a long number, so "
                "different ids may have become one. Export the ids again, as text"
            )


def _all_match(texts: pa.Array, pattern: str) -> bool:
    if pc.match_substring_regex(texts, pattern).false_count:
        return False
    longest = texts.filter(pc.match_substring_regex(texts, "[0-9]{19}"))
    try:
        longest.cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return True
