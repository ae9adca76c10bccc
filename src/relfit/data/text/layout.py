"""How a delimited file is laid out, learned from its first lines."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from relfit.data.options import Options
from relfit.data.text.header import find_header, is_value
from relfit.data.text.records import Grammar, is_blank, unquoted
from relfit.data.text.shapes import COMMA, POINT, shape_of
from relfit.data.text.sheet import SAMPLE_ROWS
from relfit.data.text.stream import BOM, TextStream
from relfit.errors import DataError

_SEPARATORS = ("\t", ";", "|", "::", ",")
_MOST_CELLS = 20_000
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Layout:
    sep: str
    start: int
    """The offset of the first row of values."""
    width: int
    """The number of fields in a regular row, with the empty ones that may trail."""
    needed: int
    """The number of fields that every row must have."""
    positions: list[tuple[str, int]]
    quoted: frozenset[str]
    quoted_na_is_text: bool
    marks: frozenset[str]
    """The decimal marks that some number in the first rows shows beyond doubt."""


def find_layout(label: str, stream: TextStream, options: Options) -> Layout:
    skip = options.skip or 0
    text, ended = stream.head(skip + 3 * _FEWEST_ROWS)
    start = len(BOM) if text.startswith(BOM) else 0
    sep = options.sep
    if declared := re.compile(rb'"?sep=([^\r\n])"?(?:\1*)(?:\r\n|\n|\r)').match(text, start):
        sep = sep or declared[1].decode()
        start = start if skip else declared.end()
    for line in itertools.islice(
        re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)?").finditer(text, start), skip
    ):
        start = line.end()
    sep = sep or _find_sep(text, start)
    records = _sample(sep, text, start)
    end = records[-1][1] if records else start
    if ended and end < len(text) and len(records) < 2:
        raise DataError(f"{stream.place(end)} opens a quote that never closes")

    rows = [[unquoted(field) for field in fields] for _, _, fields in records]
    if rows and rows[0][0].startswith("\ufeff"):
        rows[0][0] = rows[0][0].lstrip("\ufeff")
    first = next((fields for _, _, fields in records if not is_blank(fields)), [])
    header = find_header(label, rows, options, row_names=sep in " \t" or _all_quoted(first))
    above = records[header.first_row - 1] if header.first_row else (start, start, [])
    body = [fields for _, _, fields in records[header.first_row :] if not is_blank(fields)]
    needed = 1 + max(i for _, i in header.positions)
    widths = Counter(len(row) for row in body if len(row) >= needed and not any(row[needed:]))
    columns = {
        name: [row[i] for row in body if i < len(row) and row[i] not in (b"", b'""')]
        for name, i in header.positions
    }
    return Layout(
        sep,
        above[1],
        max(widths, key=widths.__getitem__, default=needed),
        needed,
        header.positions,
        *_quoting(columns, sep.encode(), _all_quoted(above[2])),
        _marks(columns),
    )


def _sample(sep: str, text: bytes, start: int) -> list[tuple[int, int, list[bytes]]]:
    records, cells, filled = [], 0, 0
    for record in Grammar(sep).records(text, start):
        records.append(record)
        cells, filled = cells + len(record[2]), filled + (not is_blank(record[2]))
        if filled == SAMPLE_ROWS or (cells > _MOST_CELLS and filled >= _FEWEST_ROWS):
            break
    return records


def _find_sep(text: bytes, start: int) -> str:
    """The separator that gives the most rows one width and then, of equals, the most numbers."""

    def rows_of(sep: str) -> list[list[str]]:
        records = (r[2] for r in Grammar(sep).records(text, start) if not is_blank(r[2]))
        return [list(map(unquoted, fields)) for fields in itertools.islice(records, 60)]

    def merit(sep: str) -> tuple[int, float]:
        rows = rows_of(sep)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width = max(widths, key=widths.__getitem__, default=0)
        # A header can differ from its rows by row names or a trailing separator.
        alike = [row for row in rows if len(row) > 1 and abs(len(row) - width) <= 1]
        if 2 * len(alike) < len(rows) and not (alike and alike[-1] is rows[-1]):
            return 0, 0
        cells = [cell for row in alike[-10:] for cell in row[:50] if cell]
        numbers = sum(map(is_value, cells)) / max(len(cells), 1)
        # Such a separator is only part of the values in a file of one column.
        if alike and alike[0] is not rows[0] and _is_one_column(sep, alike):
            return 0, 0
        if sep == " " and (not numbers or (len(alike) < len(rows) and len(alike) < 3)):
            return 0, 0
        return len(alike), numbers

    merits = {sep: merit(sep) for sep in _SEPARATORS if sep.encode() in text}
    best = max(merits, key=merits.__getitem__, default=",")
    if merits.get(best, (0, 0))[0]:
        return best
    if b" " in text and merit(" ")[0]:
        return " "
    # One column, in which a comma is part of a value.
    return ";" if any(len(row) > 1 for row in rows_of(",")) else ","


def _is_one_column(sep: str, rows: list[list[str]]) -> bool:
    """Whether rows that split, under a first line that does not, are single values."""
    if all(is_value(sep.join(row)) for row in rows):
        return True
    return sep == " " and not all(is_value(row[-1]) for row in rows[1:])


def _all_quoted(fields: list[bytes]) -> bool:
    return any(fields) and all(field.startswith(b'"') for field in fields if field)


def _quoting(
    columns: dict[str, list[bytes]], sep: bytes, header_quoted: bool
) -> tuple[frozenset[str], bool]:
    """The columns that quotes mark as text, and whether they mark "NA" as text."""
    fields = {field for column in columns.values() for field in column}
    bare = {field for field in fields if not field.startswith(b'"')}
    if not bare & {b"TRUE", b"FALSE"} and not any(is_value(f.decode()) for f in bare):
        quotes_numbers = any(is_value(unquoted(field)) for field in fields - bare)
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
        if texts and all(map(is_value, texts[:3])):
            shapes = set(map(shape_of, texts))
            marks |= {mark for mark, own in ((".", POINT), (",", COMMA)) if shapes & own}
    return frozenset(marks)
