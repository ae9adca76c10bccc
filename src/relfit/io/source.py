"""`Source`, the interface of every opened table, and the `Part`s that workers read."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

import numpy as np
import pyarrow as pa

from relfit.arrays import Indices
from relfit.errors import DataError, suggest
from relfit.io.arrow import batch_of, rebatched
from relfit.io.options import Options

RowReader = Callable[[], Iterator[pa.RecordBatch]]
"""Reads some adjacent rows. It is picklable, and may be called again, from any thread."""
Transform = Callable[[pa.RecordBatch], pa.RecordBatch]


def mapped(transform: Transform, reader: RowReader) -> RowReader:
    """A reader that applies `transform`, which must be picklable, to each batch of another."""
    return partial(_map_batches, transform, reader)


def _map_batches(transform: Transform, reader: RowReader) -> Iterator[pa.RecordBatch]:
    return (transform(batch) for batch in reader())


@dataclass(frozen=True)
class Segment:
    """Rows that are decoded together, such as a row group. `reader(start, stop)` reads a range."""

    rows: int
    reader: Callable[[int, int], RowReader]
    held: float = 0
    """The bytes that each reader holds, beside its batches."""
    shared: float = 0
    """The bytes that its readers in one process hold between them."""
    lean: "Segment | None" = None
    """The same rows, read more slowly and in less memory."""

    def map(self, transform: Transform) -> "Segment":
        return self.wrap(lambda reader, start: mapped(transform, reader))

    def wrap(self, outer: Callable[[RowReader, int], RowReader]) -> "Segment":
        """With `outer(reader, start)` in the place of each reader."""
        lean = self.lean and self.lean.wrap(outer)
        return replace(
            self, reader=lambda start, stop: outer(self.reader(start, stop), start), lean=lean
        )


@dataclass(frozen=True)
class Part:
    """Adjacent rows of a source. It can be pickled, and read many times from any thread."""

    readers: Sequence[RowReader]
    rows: int
    held: float = 0
    """The largest `Segment.held`."""
    shared: tuple[tuple[float, int], ...] = ()
    """Each `Segment.shared`, with the segment's first row."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        return rebatched(batch for reader in self.readers for batch in reader())


class Source(ABC):
    """A table that can be read any number of times, in batches. `relfit.read` makes one."""

    def __init__(self, label: str, names: Sequence[str], options: Options):
        self._label = label
        self._options = options
        self._counts = Counter(names)
        self._names = list(names)
        self._types: dict[str, pa.DataType] = {}
        self._check([name for name in options.types if name not in self._counts])
        if options.columns is not None:
            self._check(options.columns)
            self._names = list(options.columns)
            self._counts = Counter(self._names)

    def __repr__(self) -> str:
        return f"<relfit source: {self._label}>"

    @property
    def names(self) -> list[str]:
        """The columns' names, exactly as written."""
        return list(self._names)

    @property
    @abstractmethod
    def size_hint(self) -> int | None:
        """The number of rows, if it is known without reading them."""

    def schema(self, columns: Sequence[str] | None = None) -> pa.Schema:
        """The types of these columns. For a text file, the first call reads all their values."""
        columns = self._names if columns is None else columns
        self._check(columns)
        if new := [name for name in dict.fromkeys(columns) if name not in self._types]:
            self._types.update(zip(new, self._infer_types(new), strict=True))
        return pa.schema([(name, self._types[name]) for name in columns])

    def levels(self, column: str) -> list[str] | None:
        """The declared levels of a categorical column, in order. None for any other column."""
        self._check([column])
        return None

    @property
    def label(self) -> str:
        """What messages call this source."""
        return self._label

    def _as_written(self, columns: Sequence[str], numbers: Sequence[str] = ()) -> "Source":
        """This source, reading a file's `columns` as text, and never its `numbers` as dates."""
        return self

    def _is_guessed(self, column: str) -> bool:
        """Whether a column's type is inferred from its cells' text, and was not declared."""
        return False

    def _parts(self, columns: Sequence[str] | None, n: int, lean: bool = False) -> list[Part]:
        """The rows in order, cut into at least one and at most `n` parts of near-equal size."""
        schema = self.schema(columns)
        distinct = list(dict.fromkeys(schema.names))
        segments = self._segments(self.schema(distinct))
        if len(distinct) < len(schema):
            segments = [segment.map(methodcaller("select", schema.names)) for segment in segments]
        return _cut([(lean and segment.lean) or segment for segment in segments], n)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """All rows in order, of these columns or of all."""
        return self._parts(columns, 1)[0].batches()

    def _with_empty_rows(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """As `batches`, with nulls for each empty row, so that results line up with the file."""
        batches = self.batches(columns)
        empty, first = np.array(self._empty_rows(), np.intp), 0
        for batch in batches:
            low, high = np.searchsorted(empty, [first, first + len(batch)])
            yield _with_null_rows(batch, empty[low:high] - first) if low < high else batch
            first += len(batch)

    def _empty_rows(self) -> list[int]:
        """For each empty row that was passed over, the number of rows above it."""
        return []

    @abstractmethod
    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        """The types of these columns. `schema` caches them."""

    @abstractmethod
    def _segments(self, schema: pa.Schema) -> list[Segment]:
        """All rows, in order. Their readers give batches of exactly this schema."""

    def _check(self, columns: Sequence[str]) -> None:
        for name in columns:
            if name not in self._counts:
                hint = suggest(str(name), self._names)
                raise DataError(f"{self._label} has no column {name!r}. {hint}")
            if self._counts[name] > 1:
                raise DataError(
                    f"{self._label} has {self._counts[name]} columns named {name!r}: "
                    "rename all but one"
                )


def _with_null_rows(batch: pa.RecordBatch, before: Indices) -> pa.RecordBatch:
    rows = np.insert(np.arange(len(batch)), before, -1)
    taken = pa.array(rows, mask=rows < 0)
    return batch_of([column.take(taken) for column in batch.columns], batch.schema.names, len(rows))


def all_names(by_file: Sequence[list[str]]) -> list[str]:
    """The first file's names, then those that only later files have."""
    first = set(by_file[0])
    later = dict.fromkeys(name for names in by_file[1:] for name in names if name not in first)
    return [*by_file[0], *later]


def _cut(segments: list[Segment], n: int) -> list[Part]:
    segments = [segment for segment in segments if segment.rows]
    edges = list(itertools.accumulate((segment.rows for segment in segments), initial=0))
    total = edges[-1]
    n = max(1, min(n, total))

    def cut_near(row: int) -> int:
        # Both neighbours decode a segment that is cut, so a slightly uneven cut is the cheaper.
        edge = min(edges, key=lambda edge: abs(edge - row))
        return edge if abs(edge - row) * 20 * n <= total else row

    parts = []
    for start, stop in itertools.pairwise(cut_near(total * i // n) for i in range(n + 1)):
        own = [
            (segment, first)
            for segment, first in zip(segments, edges, strict=False)
            if first < stop and start < first + segment.rows
        ]
        readers = [x.reader(max(start - first, 0), min(stop - first, x.rows)) for x, first in own]
        held = max((x.held for x, _ in own), default=0)
        shared = tuple((x.shared, first) for x, first in own if x.shared)
        parts.append(Part(readers, stop - start, held, shared))
    return parts
