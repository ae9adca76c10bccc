"""Text files as a source: one pass over the cells infers the types, and later ones convert."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from relfit import progress
from relfit.errors import DataError
from relfit.io.arrow import batch_of, between
from relfit.io.options import Options
from relfit.io.source import RowReader, Segment, Source, all_names
from relfit.io.text.convert import converted
from relfit.io.text.kinds import ColumnFormat, TypeInference
from relfit.io.text.parallel import in_order
from relfit.io.text.profile import FEW, ColumnProfile, profile_of
from relfit.io.text.shapes import COMMA, NUMBERS, POINT, WHOLE, shape_of
from relfit.io.text.sheet import Chunk, ParseHints, Sheet


class TextSource(Source):
    def __init__(self, label: str, sheets: Sequence[Sheet], options: Options):
        self._sheets = sheets
        self._kinds: dict[str, list[ColumnFormat]] = {}
        self._chunks: list[list[Chunk]] | None = None
        self._guessed: frozenset[str] = frozenset()
        self._numbers: frozenset[str] = frozenset()
        super().__init__(label, all_names([sheet.names for sheet in sheets]), options)
        # Arrow would take a marker such as -999 for a number, were it quoted or padded.
        self._may_hint = not any(shape_of(marker) in NUMBERS for marker in options.na or ())

    @property
    def size_hint(self) -> int | None:
        if self._chunks is None:
            return None
        return sum(chunk.rows for chunks in self._chunks for chunk in chunks)

    def _empty_rows(self) -> list[int]:
        found: list[int] = []
        above = 0
        for chunks in self._chunks or ():
            # Empty rows at the end of a file are no rows.
            end = above + sum(chunk.rows for chunk in chunks)
            for chunk in chunks:
                found += (above + row for row in chunk.empty_rows if above + row < end)
                above += chunk.rows
        return found

    def _as_written(self, columns: Sequence[str], numbers: Sequence[str] = ()) -> Source:
        self._check([name for name in columns if name not in self._counts])
        if not columns and self._kinds.keys() >= set(numbers):
            return self
        types = dict.fromkeys(columns, "text") | dict(self._options.types)
        twin = TextSource(self._label, self._sheets, replace(self._options, types=types))
        twin._guessed = self._guessed | (frozenset(columns) - self._options.types.keys())
        twin._numbers = self._numbers.union(numbers)
        return twin

    def _dialect(self) -> tuple[str, str]:
        """The first file's separator, and the decimal mark that goes with it."""
        sheet, sep = self._sheets[0], self._sheets[0].sep
        usual = "," if sheet.comma_is_decimal else "."
        return sep, self._options.decimal or usual

    def _is_guessed(self, column: str) -> bool:
        self.schema([column])
        untyped = column in self._guessed or column not in self._options.types
        return untyped and not self._kinds[column][0].verbatim

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        for sheet in self._sheets:
            counts = Counter(sheet.names)
            if odd := [name for name in columns if counts[name] != 1]:
                problem = "more than one" if counts[odd[0]] else "no"
                raise DataError(
                    f"{sheet.label} has {problem} column {odd[0]!r}, unlike the other files"
                )
        scanned = self._scan(columns)
        for name in columns:
            profiles = [own[name] for own in scanned]
            self._kinds[name] = TypeInference(
                name, profiles, self._options, name in self._numbers
            ).kinds()
        return [self._kinds[name][0].type for name in columns]

    def _scan(self, columns: list[str]) -> list[dict[str, ColumnProfile]]:
        """Profile the columns of each sheet, and note its chunks."""
        profiles = [{name: ColumnProfile() for name in columns} for _ in self._sheets]
        found: list[list[Chunk]] = [[] for _ in self._sheets]
        sizes = [sheet.size for sheet in self._sheets]
        total = None if None in sizes else sum(filter(None, sizes))
        with progress.task("Checking types", total) as advance:
            for sheet, own, chunks in zip(self._sheets, profiles, found, strict=True):
                # A generator, so that each job gets the hints that the chunks before it gave.
                jobs = (
                    partial(_scan_chunk, sheet, chunk, columns, self._scan_hints(sheet, own))
                    for chunk in sheet.chunks()
                )
                for chunk, more in in_order(jobs):
                    chunks.append(chunk)
                    for name, profile in more.items():
                        own[name].add(profile)
                    advance(chunk.size)
        self._chunks = found
        return profiles

    def _scan_hints(self, sheet: Sheet, profiles: dict[str, ColumnProfile]) -> ParseHints:
        """Shortcuts for the columns that have so far held fractions, or many whole numbers."""
        decimal = self._options.decimal or ("," if sheet.comma_is_decimal else ".")
        own, other = (POINT, COMMA) if decimal == "." else (COMMA, POINT)
        if decimal == "." and sheet.point_is_decimal:
            own |= {"point or thousands"}
        floats = {
            name: pa.float64()
            for name, profile in profiles.items()
            if self._may_hint
            and "bare" in profile.flags
            and own & profile.shapes.keys()
            and profile.shapes.keys()
            <= NUMBERS - other - {"grouped by commas", "grouped by points"}
        }
        # Hashing such a column into a dictionary would cost more than it saves.
        wholes = {
            name: pa.string()
            for name, profile in profiles.items()
            if self._may_hint and set(profile.shapes) == {"whole"} and profile.distinct(WHOLE) > FEW
        }
        return ParseHints(floats | wholes, decimal)

    def _segments(self, schema: pa.Schema) -> list[Segment]:
        if self._chunks is None:
            self._scan([])
        assert self._chunks is not None
        segments = []
        for i, (sheet, chunks) in enumerate(zip(self._sheets, self._chunks, strict=True)):
            kinds = {name: self._kinds[name][i] for name in schema.names}
            rows = _ChunkRows(
                sheet, chunks, kinds, _read_hints(kinds) if self._may_hint else ParseHints()
            )
            segments.append(Segment(sum(chunk.rows for chunk in chunks), rows.narrowed))
        return segments


def _read_hints(kinds: dict[str, ColumnFormat]) -> ParseHints:
    decimal = "," if any(kind.decimal == "," for kind in kinds.values()) else "."
    types = {
        name: kind.type
        for name, kind in kinds.items()
        if kind.type == pa.int64() or (kind.type == pa.float64() and kind.decimal == decimal)
    }
    return ParseHints(types, decimal)


def _scan_chunk(
    sheet: Sheet, chunk: Chunk, columns: list[str], hints: ParseHints
) -> tuple[Chunk, dict[str, ColumnProfile]]:
    cells = sheet.cells(chunk, columns, hints)
    chunk.rows = cells.num_rows
    sheet.check(chunk)
    profiles = {name: profile_of(cells[name], sheet, chunk, hints.decimal) for name in columns}
    filled = {name: set(profile.shapes) for name, profile in profiles.items() if profile.shapes}
    # Words are text with or without quotes, so they are not worth a second look.
    doubtful = [name for name in filled if name in sheet.quoted and filled[name] - {"word", "band"}]
    bare = filled.keys() - sheet.quoted
    bare |= {name for name in filled if sheet.must_quote_dates and filled[name] == {"date"}}
    for name in bare | (sheet.unquoted(chunk, doubtful) if doubtful else set()):
        profiles[name].flags.add("bare")
    return chunk.without_content(), profiles


@dataclass(frozen=True)
class _ChunkRows:
    """Rows `start` to `stop` of some adjacent chunks."""

    sheet: Sheet
    chunks: list[Chunk]
    kinds: dict[str, ColumnFormat]
    hints: ParseHints
    start: int = 0
    stop: int = 0

    def narrowed(self, start: int, stop: int) -> RowReader:
        chunks, first, dropped = [], 0, 0
        for chunk in self.chunks:
            if first + chunk.rows <= start:
                dropped += chunk.rows
            elif first < stop:
                chunks.append(chunk)
            first += chunk.rows
        return replace(self, chunks=chunks, start=start - dropped, stop=stop - dropped)

    def __call__(self) -> Iterator[pa.RecordBatch]:
        return between(map(self._batch, self.sheet.reread(self.chunks)), self.start, self.stop)

    def _batch(self, chunk: Chunk) -> pa.RecordBatch:
        names = list(self.kinds)
        if not names:
            return batch_of([], [], chunk.rows)
        cells = self.sheet.cells(chunk, names, self.hints)
        columns = [converted(n, cells[n], self.kinds[n], self.sheet, chunk) for n in names]
        return batch_of(columns, names, cells.num_rows)
