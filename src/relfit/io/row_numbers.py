"""A source with one more column, which numbers its rows from 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from relfit.io.arrow import batch_of
from relfit.io.options import Options
from relfit.io.source import RowReader, Segment, Source

ROW_NUMBER = "relfit row number"


class Numbered(Source):
    def __init__(self, source: Source):
        self._source = source
        super().__init__(source.label, [*source.names, ROW_NUMBER], Options())

    @property
    def size_hint(self) -> int | None:
        return self._source.size_hint

    def levels(self, column: str) -> list[str] | None:
        return None if column == ROW_NUMBER else self._source.levels(column)

    def _empty_rows(self) -> list[int]:
        return self._source._empty_rows()

    def _stored(self, columns: list[str]) -> pa.Schema:
        return self._source.schema([name for name in columns if name != ROW_NUMBER])

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        schema = self._stored(columns).append(pa.field(ROW_NUMBER, pa.int64()))
        return [schema.field(name).type for name in columns]

    def _segments(self, schema: pa.Schema) -> list[Segment]:
        def numbered(first: int, reader: RowReader, start: int) -> RowReader:
            return _NumberedRows(reader, first + start, schema.names)

        segments = self._source._segments(self._stored(schema.names))
        firsts = accumulate((segment.rows for segment in segments), initial=1)
        return [x.wrap(partial(numbered, at)) for x, at in zip(segments, firsts, strict=False)]


@dataclass(frozen=True)
class _NumberedRows:
    read: RowReader
    first: int
    names: list[str]

    def __call__(self) -> Iterator[pa.RecordBatch]:
        first = self.first
        for batch in self.read():
            numbers = pa.array(np.arange(first, first := first + len(batch)))
            columns = [numbers if name == ROW_NUMBER else batch[name] for name in self.names]
            yield batch_of(columns, self.names, len(batch))
