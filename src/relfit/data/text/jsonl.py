"""JSON Lines. Arrow parses each chunk, unless a key changes type in it: then Python does."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.json

from relfit.data.arrow import batch_of
from relfit.data.files import File
from relfit.data.options import Options
from relfit.data.text.sheet import SAMPLE_ROWS, Chunk, Hints, Sheet
from relfit.data.text.stream import BOM, TextStream, after_last_line
from relfit.errors import DataError

_LIST = pa.list_(pa.float64())


class _Number(str):
    """A number as it was written, so that no digit is lost."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number)


class JsonLines(Sheet):
    quoted_na_is_text = True

    def __init__(self, file: File, options: Options):
        options.allow("JSON Lines", "decimal", "encoding", "na")
        super().__init__(file.label, options)
        self._stream = TextStream(file, options.encoding)
        self._decimal = options.decimal or "."
        self.size = self._stream.size
        self._start = len(BOM) if self._stream.head(1)[0].startswith(BOM) else 0
        rows = (row for chunk in self.chunks() for _, row in self._objects(chunk))
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        self._text = {key for row in sample for key, value in row.items() if type(value) is str}
        # Any line may bring a new key.
        self.names = list(dict.fromkeys(key for c in self.chunks() for key in self._keys(c)))
        if not self.names:
            raise DataError(f"{file.label} is empty")
        bare = {k for row in sample for k, v in row.items() if isinstance(v, _Number)}
        self.quoted = frozenset(self.names) - bare if bare else frozenset()

    def chunks(self) -> Iterator[Chunk]:
        return self._stream.chunks(self._start, lambda text: (after_last_line(text), False))

    def refilled(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        return self._stream.refilled(chunks)

    def cells(self, chunk: Chunk, names: list[str], hints: Hints) -> pa.RecordBatch:
        if (table := self._table(chunk)) is not None:
            present = set(table.column_names)
            absent = pa.chunked_array([pa.nulls(table.num_rows)])
            stored = [(table[n] if n in present else absent).combine_chunks() for n in names]
            columns = [_cells(c, hints.types.get(n)) for n, c in zip(names, stored, strict=True)]
            if all(column is not None for column in columns):
                return batch_of(columns, names, table.num_rows)
        rows = list(self._objects(chunk))
        return batch_of([self._column(chunk, rows, name) for name in names], names, len(rows))

    def unquoted(self, chunk: Chunk, names: list[str]) -> set[str]:
        if (table := self._table(chunk)) is not None:
            text = (pa.string(), pa.null(), pa.timestamp("s"))
            return {name for name in names if table.field(name).type not in text}
        rows = [row for _, row in self._objects(chunk)]
        return {n for n in names if any(type(r.get(n)) not in (str, type(None)) for r in rows)}

    def locate(self, chunk: Chunk, name: str, value: str) -> str:
        [chunk] = self.refilled([chunk])
        found = (at for at, row in self._objects(chunk) if str(row.get(name)).strip() == value)
        return self._stream.place(chunk.start + next(found, 0))

    def _keys(self, chunk: Chunk) -> list[str]:
        table = self._table(chunk)
        # Arrow puts the keys that it was told of first, so Python reads the first chunk.
        if table is None or chunk.start == self._start:
            return [key for _, row in self._objects(chunk) for key in row]
        return list(table.column_names)

    def _table(self, chunk: Chunk) -> pa.Table | None:
        # Arrow would turn text that looks like a date into a timestamp.
        schema = pa.schema([(name, pa.string()) for name in sorted(self._text)])
        if not chunk.content.lstrip().startswith(b"{") or b"[" * 50 in chunk.content:
            return None
        try:
            return pyarrow.json.read_json(
                pa.BufferReader(chunk.content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=chunk.size + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema),
            )
        except pa.ArrowException:
            return None

    def _objects(self, chunk: Chunk) -> Iterator[tuple[int, dict[str, Any]]]:
        offset = 0
        for line in chunk.content.splitlines(keepends=True):
            if line.strip():
                try:
                    row = _DECODER.decode(line.decode())
                except (ValueError, RecursionError):
                    row = None
                if not isinstance(row, dict):
                    raise DataError(
                        f"{self._stream.place(chunk.start + offset)} is not one whole JSON object, "
                        f"as each line must be: {line.decode().strip()[:80]!r}"
                    )
                yield offset, row
            offset += len(line)

    def _column(self, chunk: Chunk, rows: list[tuple[int, dict[str, Any]]], name: str) -> pa.Array:
        values = [row.get(name) for _, row in rows]
        lists = any(isinstance(value, list) for value in values)
        for (offset, _), value in zip(rows, values, strict=True):
            if value is not None and not _fits(value, lists):
                raise DataError(
                    f"{self._stream.place(chunk.start + offset)}: column {name!r} must hold plain "
                    f"values or else lists of numbers throughout, but has {str(value)[:80]}"
                )
        if lists:
            return pa.array(values, pa.list_(pa.string())).cast(_LIST)
        values = [v.replace(".", self._decimal) if isinstance(v, _Number) else v for v in values]
        texts = [None if v is None else str(v).encode(errors="replace") for v in values]
        return pa.array(texts, pa.string()).dictionary_encode()


def _fits(value: object, lists: bool) -> bool:
    if not lists:
        return not isinstance(value, dict)
    return isinstance(value, list) and all(v is None or isinstance(v, _Number) for v in value)


def _cells(column: pa.Array, hint: pa.DataType | None) -> pa.Array | None:
    """The column as cells, or None if Arrow's reading of it has lost its spelling."""
    kind = column.type
    if kind == hint or (kind, hint) == (pa.int64(), pa.string()):
        return column.cast(hint)
    if kind in (_LIST, pa.list_(pa.int64())):
        return column.cast(_LIST, safe=False)
    if kind in (pa.string(), pa.int64(), pa.bool_(), pa.null()):
        return column.cast(pa.string()).dictionary_encode()
    return None
