"""Small Arrow helpers.

Arrays are built from buffers because `pa.array` and `pa.scalar`, and so any compute call given a
Python value, import pandas, which takes longer than a small fit.
"""

import array
import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

MAX_ROWS = 65_536
MAX_BYTES = 16 << 20
TEXT = pa.dictionary(pa.int32(), pa.string())


def strings(values: Iterable[str]) -> pa.Array:
    encoded = list(map(str.encode, values))
    offsets = array.array("i", itertools.accumulate(map(len, encoded), initial=0))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def optional_strings(values: Iterable[str | None]) -> pa.Array:
    listed = list(values)
    present = strings("0" if value is None else "1" for value in listed).cast(pa.bool_())
    buffers = [present.buffers()[1], *strings(value or "" for value in listed).buffers()[1:]]
    return pa.Array.from_buffers(pa.string(), len(listed), buffers)


def constant(text: str, kind: pa.DataType) -> pa.Scalar:
    return strings([text]).cast(kind)[0]


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string()) or pa.types.is_dictionary(kind)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def batch_of(columns: Sequence[pa.Array], names: Sequence[str], rows: int) -> pa.RecordBatch:
    """A batch that knows its length even when it has no columns."""
    if not columns:
        return pa.RecordBatch.from_arrays([pa.nulls(rows)], names=[""]).select([])
    return pa.RecordBatch.from_arrays(list(columns), names=list(names))


def rows_per_batch(row_bytes: float) -> int:
    return max(1, min(MAX_ROWS, int(MAX_BYTES / max(row_bytes, 1))))


def between(batches: Iterable[pa.RecordBatch], start: int, stop: int) -> Iterator[pa.RecordBatch]:
    """Rows `start` to `stop` of the batches. Later batches are not pulled."""
    for batch in batches:
        if start < batch.num_rows:
            first = max(start, 0)
            yield batch.slice(first, min(stop, batch.num_rows) - first)
        start, stop = start - batch.num_rows, stop - batch.num_rows
        if stop <= 0:
            return


def rebatched(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, with large batches cut and runs of small ones joined."""
    held: list[pa.RecordBatch] = []
    fill = 0.0
    for batch in batches:
        if not batch.num_rows:
            continue
        step = rows_per_batch(_row_bytes(batch))
        if step < batch.num_rows <= min(1.1 * step, MAX_ROWS):
            step = batch.num_rows  # Its reader sized it, but did not count the masks of nulls.
        for start in range(0, batch.num_rows, step):
            piece = batch.slice(start, min(step, batch.num_rows - start))
            if held and fill + piece.num_rows / step > 1:
                yield _joined(held)
                held, fill = [], 0.0
            held.append(piece)
            fill += piece.num_rows / step
            if fill >= 0.25:
                yield _joined(held)
                held, fill = [], 0.0
    if held:
        yield _joined(held)


def _row_bytes(batch: pa.RecordBatch) -> float:
    # A dictionary is shared by every slice, so cutting would not make it smaller.
    plain = [i for i, kind in enumerate(batch.schema.types) if not pa.types.is_dictionary(kind)]
    codes = 4 * (batch.num_columns - len(plain))
    return float(codes + batch.select(plain).nbytes / batch.num_rows)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    if not batches[0].num_columns:
        return batch_of([], [], sum(batch.num_rows for batch in batches))
    return pa.concat_batches(batches)


def to_bytes(batch: pa.RecordBatch) -> pa.Buffer:
    """The batch's own rows, without the rest of the buffers that it is a slice of."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def from_bytes(stored: bytes | pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(stored).read_next_batch()
