"""CSV and other delimited text. Arrow parses each chunk, normalised first if it is irregular."""

import array
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from relfit.errors import DataError
from relfit.io.arrow import TEXT, batch_of
from relfit.io.options import Options
from relfit.io.storage.files import File
from relfit.io.text.layout import find_layout
from relfit.io.text.records import CsvGrammar, is_blank, unquoted
from relfit.io.text.shapes import value_kind
from relfit.io.text.sheet import SAMPLE_ROWS, Chunk, ParseHints, Sheet
from relfit.io.text.stream import FILLED, TextStream, last_lines
from relfit.io.text.totals import refuse_totals

# ASCII's unit separator stands in for a longer one, which Arrow cannot take.
_STAND_IN = b"\x1f"
_BLANK_LINE = re.compile(rb"\A[\r\n]|\n[\r\n]|\r\r")
_WIDE_GAPS = (b"\t", b"  ", b"\n ", b"\r ", b" \n", b" \r")


class Delimited(Sheet):
    def __init__(self, file: File, options: Options):
        options.allow(
            "a CSV file",
            "sep",
            "decimal",
            "encoding",
            "na",
            "skip",
            "footer",
            "quote",
            "first_year",
        )
        super().__init__(file.label, options)
        self._stream = TextStream(file, options)
        self.size = self._stream.size
        self._layout = layout = find_layout(file.label, self._stream, options)
        self._grammar = CsvGrammar(layout.sep, options.quote)
        self._options, self.sep = options, layout.sep
        self._sep = self._grammar.sep if len(self._grammar.sep) == 1 else _STAND_IN
        self._positions = dict(layout.positions)
        self.names = [name for name, _ in layout.positions]
        self.quoted, self.quoted_na_is_text = layout.quoted, layout.quoted_na_is_text
        if len(layout.marks) == 1:
            self.point_is_decimal = "." in layout.marks
            self.comma_is_decimal = "," in layout.marks
            if layout.sep != ";" and "," in layout.marks:
                self.point_is_decimal = None
        elif layout.sep == ";":
            self.point_is_decimal, self.comma_is_decimal = None, None if layout.marks else True

    def chunks(self) -> Iterator[Chunk]:
        layout = self._layout
        last: deque[Chunk] = deque(maxlen=2)
        for chunk in self._stream.chunks(layout.start, self._grammar.cut, layout.width):
            if FILLED.search(chunk.content):
                last.append(chunk)
            yield chunk
        if self._options.footer is None and last:
            self._refuse_totals(last)

    def _refuse_totals(self, last: Iterable[Chunk]) -> None:
        lines = [line for c in last for line in last_lines(c.start, c.content, SAMPLE_ROWS)]
        records = (
            (start, record.fields)
            for start, line in lines[-SAMPLE_ROWS:]
            for record in self._grammar.records(line)
        )
        needed = self._layout.needed
        rows = {
            start: list(map(unquoted, fields[:needed]))
            for start, fields in records
            if len(fields) >= needed and not is_blank(fields)
        }
        whole = len(lines) <= SAMPLE_ROWS and self._layout.start in dict(lines)
        refuse_totals(list(rows.values()), lambda i: self._stream.place(list(rows)[i]), whole=whole)

    def reread(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        return self._stream.reread(chunks)

    def cells(self, chunk: Chunk, names: list[str], hints: ParseHints) -> pa.RecordBatch:
        if chunk.irregular is None:
            chunk.irregular = self._looks_irregular(chunk.content)
        text = self._regular(chunk)
        for attempt in (hints, ParseHints()) if hints.types else (hints,):
            try:
                return self._parse(text, names, attempt)
            except pa.ArrowInvalid as error:
                failure = error
        if chunk.irregular:
            raise DataError(f"cannot read on from {self._stream.place(chunk.start)}: {failure}")
        chunk.irregular = True
        return self.cells(chunk, names, hints)

    def check(self, chunk: Chunk) -> None:
        """Refuse a field of several lines if two stray quotes, in two rows, may have made it."""
        layout = self._layout
        if self._options.quote is not None or layout.header_is_quoted or b'"' not in chunk.content:
            return
        if _count_line_ends(chunk.content) <= chunk.rows - (chunk.content[-1] not in b"\r\n"):
            return
        for start, lines in self._grammar.multiline_records(chunk.content):
            rows = (self._grammar.split(line) for line in lines if line.strip())
            if all(map(self._is_whole_row, rows)):
                raise DataError(
                    f"{self._stream.place(chunk.start + start)} opens a quote that closes "
                    f"{len(lines) - 1:,} lines further down, but each of those lines is a whole "
                    """row. Give quote="" if quotes are plain text in this file, or quote='"' if """
                    "the lines are one row"
                )

    def _is_whole_row(self, fields: list[bytes]) -> bool:
        layout = self._layout
        if len(fields) < layout.needed or not _are_empty(fields[layout.needed :]):
            return False
        cells = [fields[i].decode() for i in layout.value_columns if i < layout.needed]
        return all(cell in self.na or not cell or value_kind(cell) for cell in cells)

    def unquoted(self, chunk: Chunk, names: list[str]) -> set[str]:
        if b'"' not in chunk.content:
            return set(names)
        # Tripling each quote leaves the fields as they are, but keeps a quote at their ends.
        cells = self._parse(self._regular(chunk).replace(b'"', b'"""'), names, ParseHints())
        values = {n: self.cleaned(cells[n], verbatim=False)[0].drop_null() for n in names}
        return {name for name in names if pc.starts_with(values[name], '"').false_count}

    def locate(self, chunk: Chunk, name: str, value: str) -> str:
        [chunk] = self.reread([chunk])
        at = self._positions[name]
        records = self._grammar.records(chunk.content)
        value = value.strip()
        starts = (s for s, _, row in records if at < len(row) and unquoted(row[at]) == value)
        return self._stream.place(chunk.start + next(starts, 0))

    def _parse(self, text: bytes, names: list[str], hints: ParseHints) -> pa.RecordBatch:
        types = {str(self._positions[name]): hints.types.get(name, TEXT) for name in names}
        wanted = list(types)
        trailing = [str(i) for i in range(self._layout.needed, self._layout.width)]
        types = (types or {"0": pa.string()}) | dict.fromkeys(trailing, pa.null())
        table = pyarrow.csv.read_csv(
            # Arrow would take a quoted line end in an unended last row for the end of the rows.
            pa.BufferReader(text if text.endswith((b"\n", b"\r")) else text + b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(text) + 2,
                column_names=[str(i) for i in range(self._layout.width)],
            ),
            pyarrow.csv.ParseOptions(delimiter=self._sep.decode()),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                include_columns=list(types),
                column_types=types,
                null_values=list(self.na),
                strings_can_be_null=True,
                quoted_strings_can_be_null=not self.quoted_na_is_text,
                decimal_point=hints.decimal,
            ),
        )
        columns = [table[key] for key in wanted]
        whole = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in columns]
        return batch_of(whole, names, table.num_rows)

    def _looks_irregular(self, text: bytes) -> bool:
        """Whether Arrow might accept the text and still misread it."""
        sep = self._grammar.sep
        if self._grammar.spaces and any(gap in b"\n%b\n" % text for gap in _WIDE_GAPS):
            return True
        if len(sep) > 1 and _STAND_IN in text:
            return True
        if self._layout.needed == 1 and _BLANK_LINE.search(text):
            return True
        data = np.frombuffer(text, np.uint8)
        controls = np.flatnonzero(data[:-1] <= ord("\r"))
        starts = np.append(0, controls[data[controls] != ord("\t")] + 1)
        first, second = data[starts], data[np.minimum(starts + 1, len(data) - 1)]
        spacing = np.isin(first, [sep[0], *b" \t"])
        doubtful = spacing | ((first == ord('"')) & np.isin(second, list(b'" ')))
        if not doubtful.any():
            return False
        blank = re.compile(rb'(?<![^\r\n])[%b \t"]++(?![^\r\n])' % re.escape(sep))
        return any(blank.match(text, start) for start in starts[doubtful].tolist())

    def _regular(self, chunk: Chunk) -> bytes:
        """The chunk with a one-byte separator, rows of one width, and no blank rows."""
        if not chunk.irregular:
            sep = self._grammar.sep
            return bytes(
                chunk.content if sep == self._sep else chunk.content.replace(sep, self._sep)
            )
        needed, empty_rows = self._layout.needed, array.array("q")
        lines: list[bytes] = []
        trailing = self._sep * (self._layout.width - needed)
        for start, _, fields in self._grammar.records(chunk.content):
            if is_blank(fields):
                # A blank line is no row, unless the table has one column.
                if len(fields) >= min(needed, 2):
                    empty_rows.append(len(lines))
                continue
            if len(fields) != needed and (len(fields) < needed or not _are_empty(fields[needed:])):
                raise self._ragged(chunk.start + start, fields)
            lines.append(self._sep.join(fields[:needed]) + trailing)
        chunk.empty_rows = empty_rows
        return b"\n".join(lines)

    def _ragged(self, offset: int, fields: list[bytes]) -> DataError:
        shown = self._grammar.sep.join(fields).decode()[:80]
        count = f"{len(fields)} field{'s' * (len(fields) > 1)}"
        return DataError(
            f"{self._stream.place(offset)} has {count} where {self._layout.needed} are expected: "
            f"{shown!r}. Mend or remove the line. If it is a note under the table, give footer=. "
            f"If the separator is not {self._layout.sep!r}, or the header is not the line with "
            f"{self.names[0]!r}, give sep= or skip="
        )


def _count_line_ends(text: bytes) -> int:
    data = np.frombuffer(text, np.uint8)
    return max(int(np.count_nonzero(data == end)) for end in b"\r\n")


def _are_empty(fields: list[bytes]) -> bool:
    return all(field in (b"", b'""') for field in fields)
