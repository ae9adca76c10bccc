"""How a delimited file is laid out, learned from its first lines by the rules in docs/data.md."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from relfit.io.options import Options
from relfit.io.text.header import MAX_TITLES, FirstLines, Line, empty_error
from relfit.io.text.records import CsvGrammar, CsvRecord, is_blank, unquoted
from relfit.io.text.shapes import COMMA, POINT, shape_of, value_kind
from relfit.io.text.sheet import SAMPLE_ROWS
from relfit.io.text.stream import LINE, TextStream, count_lines
from relfit.io.text.totals import refuse_leading_total

_SEPARATORS = ("\t", ";", "|", "::", ",")
_SPACES = " "
_ONE_COLUMN = "\x1f"
"""ASCII's unit separator, which no typed text has."""
_EXCEL_SEPARATOR = re.compile(rb'"?sep=([^\r\n])"?(?:\1*)(?:\r\n|\n|\r)')
_MAX_CELLS = 20_000
_MIN_ROWS = 20


@dataclass(frozen=True)
class TextLayout:
    sep: str
    start: int
    """The offset of the first row of values."""
    width: int
    """The number of fields in a regular row, with the empty ones that may trail."""
    needed: int
    """The number of fields that every row must have."""
    positions: list[tuple[str, int]]
    value_columns: list[int]
    header_is_quoted: bool
    quoted: frozenset[str]
    quoted_na_is_text: bool
    marks: frozenset[str]
    """The decimal marks that some number in the first rows shows beyond doubt."""


def find_layout(label: str, stream: TextStream, options: Options) -> TextLayout:
    text, ended = stream.head((options.skip or 0) + MAX_TITLES + _MIN_ROWS)
    declared = _EXCEL_SEPARATOR.match(text)
    skipped = itertools.islice(LINE.finditer(text), options.skip or bool(declared))
    start = max((line.end() for line in skipped), default=0)
    if sep := options.sep or (declared and declared[1].decode()):
        split = _Split(sep, text, start, options)
    else:
        split = _best_split(text, start, options)
    if not split.lines:
        end = split.records[-1].end if split.records else start
        if ended and end < len(text):
            raise stream.open_quote_error(stream.start + end)
        raise empty_error(label, options)

    header = split.sample.header(label, count_lines(text[:start]), row_names=split.has_row_names)
    if any("\0" in name for name, _ in header.positions):
        raise stream.encoding_error(stream.start + start, 0)
    rows = split.records[header.first_row :]
    body = [row.fields for row in rows if not is_blank(row.fields)]
    needed = 1 + max(i for _, i in header.positions)
    if options.footer is None:
        whole = [row for row in rows if len(row.fields) >= needed and not is_blank(row.fields)]
        cells = [list(map(unquoted, row.fields[:needed])) for row in whole]
        refuse_leading_total(cells, lambda i: stream.place(stream.start + whole[i].start))
    widths = Counter(len(row) for row in body if len(row) >= needed and not any(row[needed:]))
    columns = {
        name: [row[i] for row in body if i < len(row) and row[i] not in (b"", b'""')]
        for name, i in header.positions
    }
    return TextLayout(
        split.sep,
        stream.start + (rows[0].start if rows else split.records[-1].end),
        max(widths, key=widths.__getitem__, default=needed),
        needed,
        header.positions,
        list(split.sample.value_columns),
        split.header_is_quoted,
        *_quoting(columns, split.sep.encode(), split.header_is_quoted),
        _marks(columns),
    )


class _Split:
    """The first lines of a file, cut at one separator."""

    def __init__(self, sep: str, text: bytes, start: int, options: Options):
        self.sep, self._options = sep, options
        self.records: list[CsvRecord] = []
        self.lines: list[Line] = []
        cells, wide_rows = 0, 0
        for number, record in enumerate(CsvGrammar(sep, options.quote).records(text, start)):
            self.records.append(record)
            if any(texts := list(map(unquoted, record.fields))):
                spaced = text.count(f"{sep} ".encode(), record.start, record.end)
                self.lines.append(Line(number, texts, 0 < len(texts) - 1 <= spaced))
                cells += len(texts)
                wide_rows += cells > _MAX_CELLS
            if len(self.lines) == SAMPLE_ROWS or wide_rows == _MIN_ROWS:
                break

    @cached_property
    def sample(self) -> FirstLines:
        return FirstLines(self.lines, self._options)

    @property
    def header_is_quoted(self) -> bool:
        fields = self.records[self.lines[self.sample.at].number].fields
        return all(field.startswith(b'"') for field in fields if field)

    @property
    def _quotes_names(self) -> bool:
        return self.header_is_quoted and len(self.lines[self.sample.at].cells) > 1

    @property
    def has_row_names(self) -> bool:
        """As R's `write.table` leaves them. Elsewhere, a short header is a fault of the file."""
        return (self.sep in " \t" or self._quotes_names) and self.sample.has_row_names()

    @property
    def splits_half(self) -> bool:
        return 2 * sum(len(line.cells) > 1 for line in self.lines) >= len(self.lines)

    @property
    def fits_header(self) -> bool:
        """False if only the rows are split, and not the line of names above them."""
        first = self.lines[self.sample.rival or self.sample.at]
        if self.sample.is_data(first):
            return not self.sample.at or self._options.columns is not None
        return len(first.cells) > 1 or self.sep == _ONE_COLUMN or self.has_row_names

    @property
    def is_possible(self) -> bool:
        if not self.lines:
            return False
        if self.sep == _ONE_COLUMN:
            return bool(self.sample.value_columns)
        if not self.splits_half and any(len(line.cells) == 1 for line in self.lines[-2:]):
            return False
        # Spaces also stand between words, so they need a column of values, or quoted names.
        named = self.sample.value_columns.keys() - ({0} if self.has_row_names else set())
        return self.sep != _SPACES or (self.fits_header and (bool(named) or self._quotes_names))

    @property
    def merit(self) -> tuple[int, ...]:
        """Compared in this order: the greater, the likelier that this is the separator."""
        return (
            self.fits_header,
            self.sep in _SEPARATORS and self.splits_half,
            len({len(line.cells) for line in self.lines[self.sample.at + 1 :]}) <= 1,
            len(self.sample.value_columns),
            -self.sample.at,
        )


def _best_split(text: bytes, start: int, options: Options) -> _Split:
    present = [sep for sep in _SEPARATORS if sep.encode() in text]
    splits = [_Split(sep, text, start, options) for sep in present]
    # These two cannot beat a mark that splits the header and half the lines.
    if not any(split.is_possible and split.fits_header and split.splits_half for split in splits):
        splits += [_Split(sep, text, start, options) for sep in (_ONE_COLUMN, _SPACES)]
    if possible := [split for split in splits if split.is_possible]:
        return max(possible, key=lambda split: split.merit)
    # One column of text, unless the file has nothing but separators.
    return next((split for split in splits if not split.lines), splits[len(present)])


def _quoting(
    columns: dict[str, list[bytes]], sep: bytes, header_quoted: bool
) -> tuple[frozenset[str], bool]:
    """The columns that quotes mark as text, and whether they mark "NA" as text."""
    fields = {field for column in columns.values() for field in column}
    bare = {field for field in fields if not field.startswith(b'"')}
    if not bare & {b"TRUE", b"FALSE"} and not any(value_kind(f.decode()) for f in bare):
        quotes_numbers = any(value_kind(unquoted(field)) for field in fields - bare)
        return frozenset(), b"NA" in bare or not quotes_numbers
    quoted = set()
    for name, column in columns.items():
        values = [field for field in column if field != b"NA"]
        # A spreadsheet has to quote "1,234.5", and means nothing by it.
        needless = header_quoted or not values or any(sep not in field for field in values)
        if needless and all(field.startswith(b'"') for field in values):
            quoted.add(name)
    return frozenset(quoted), True


def _marks(columns: dict[str, list[bytes]]) -> frozenset[str]:
    marks = set()
    for column in itertools.islice(columns.values(), 200):
        texts = [unquoted(field) for field in column[:100] if b"." in field or b"," in field]
        if texts and all(map(value_kind, texts[:3])):
            shapes = set(map(shape_of, texts))
            marks |= {mark for mark, own in ((".", POINT), (",", COMMA)) if shapes & own}
    return frozenset(marks)
