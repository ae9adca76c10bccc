"""A source of the reader as a dataset, from which DuckDB streams the columns that it needs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from relfit.errors import DataError
from relfit.io import Source


class SourceDataset(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """The source's columns as `c1`, `c2` and so on. `c0` is empty: DuckDB counts rows by it.

    A column that is `refused` passes for text, and fails if it is read. `fail` is given any
    failure, and returns what to raise into DuckDB.
    """

    def __init__(
        self,
        source: Source,
        refused: Mapping[str, DataError],
        fail: Callable[[BaseException], Exception],
    ):
        self._source, self._refused, self._fail = source, refused, fail
        self._names = {f"c{k}": name for k, name in enumerate(source.names, 1)}
        self._schema = pa.schema([("c0", pa.bool_()), *map(self._field, self._names)])

    def _field(self, column: str) -> pa.Field:
        if (name := self._names[column]) in self._refused:
            return pa.field(column, pa.string())
        return self._source.schema([name]).field(0).with_name(column)

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def scanner(self, columns: Sequence[str] | None = None, filter: Any = None) -> Any:
        """DuckDB leaves the filter to the scanner, and calls nothing but its `to_reader`."""
        schema = pa.schema(map(self._schema.field, columns or self._schema.names))
        reader = pa.RecordBatchReader.from_batches(schema, self._batches(schema.names, filter))
        return SimpleNamespace(to_reader=lambda: reader)

    def _batches(self, columns: list[str], condition: Any) -> Iterator[pa.RecordBatch]:
        # An Arrow expression names its columns in its text alone.
        wanted = {
            *columns,
            *re.findall(r"\bc\d+\b", re.sub(r'"(\\.|[^"\\])*"', "", str(condition))),
        }
        names = {column: name for column, name in self._names.items() if column in wanted}
        try:
            for name in names.values():
                if name in self._refused:
                    raise self._refused[name]
            for batch in self._source.batches(list(names.values())):
                arrays = [pa.nulls(batch.num_rows, pa.bool_()), *batch.columns]
                rows = pa.Table.from_arrays(arrays, ["c0", *names])
                rows = rows if condition is None else rows.filter(condition)
                yield from rows.select(columns).to_batches()
        except (Exception, KeyboardInterrupt) as error:
            raise self._fail(error) from None
