"""A lenient grammar of delimited text: it allows padding, backslash escapes and stray quotes.

Arrow parses regular chunks. This finds where records end, and splits those that Arrow cannot.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relfit.io.text.stream import after_last_line

_QUOTE = ord('"')
_QUOTED = rb'"(?:[^"]++|"")*+"'
_BACKSLASHED = rb'"(?:[^"\\\r\n]++|\\.)*+"'


class CsvRecord(NamedTuple):
    """A row of a file. Its fields are trimmed, and keep their quotes."""

    start: int
    end: int
    fields: list[bytes]


class CsvGrammar:
    """A separator of one space means any run of spaces and tabs. `quote=""` turns quoting off."""

    def __init__(self, sep: str, quote: str | None):
        self.quoting = quote != ""
        self.sep = sep.encode()
        self.spaces = sep == " "
        between = rb"[ \t]++" if self.spaces else re.escape(self.sep)
        pad = b"" if self.spaces else rb" *+" if "\t" in sep else rb"[ \t]*+"
        if len(self.sep) == 1:
            bare = rb"[^%b\r\n]*+" % (rb" \t" if self.spaces else between)
        else:
            bare = rb"(?:(?!%b)[^\r\n])*+" % between
        ends = rb"%b(?=%b|[\r\n]|\Z)" % (pad, between)
        # Text may follow a closing quote only on the line of the opening one. Otherwise two stray
        # quotes would swallow the rows between them.
        field = rb'(?>%b(?:%b%b|%b%b|"[^"\r\n]*+"%b|(?!")%b))' % (
            *(pad, _QUOTED, ends, _BACKSLASHED, ends, bare, bare),
        )
        field = field if self.quoting else bare
        fields = rb"%b(?:%b%b)*+" % (field, between, field)
        self._field = re.compile(rb"(%b)(%b)?" % (field, between))
        self._record = re.compile(rb"(%b)(?:\r\n|\n|\r|\Z)" % fields)
        self._records = re.compile(rb"(?:%b[\r\n])*+" % fields)

    def records(self, text: bytes, start: int = 0) -> Iterator[CsvRecord]:
        """The records of the text, up to a quote that never closes."""
        for match in self._matches(text, start):
            yield CsvRecord(match.start(), match.end(), self._fields(match[1]))

    def multiline_records(self, text: bytes) -> Iterator[tuple[int, list[bytes]]]:
        """The start and the lines of each record that has a line end inside quotes."""
        for match in self._matches(text, 0):
            if len(lines := match[1].splitlines()) > 1:
                yield match.start(), lines

    def _matches(self, text: bytes, start: int) -> Iterator[re.Match[bytes]]:
        while start < len(text) and (match := self._record.match(text, start)):
            yield match
            start = match.end()

    def split(self, line: bytes) -> list[bytes]:
        """The fields of a line, with quotes taken as plain text."""
        if self.spaces:
            return line.split() or [b""]
        return [field.strip() for field in line.split(self.sep)]

    def _fields(self, record: bytes) -> list[bytes]:
        if b'"' not in record:
            return self.split(record)
        if not self.quoting:
            return [_quoted(field) if b'"' in field else field for field in self.split(record)]
        fields = []
        for match in self._field.finditer(record.strip() if self.spaces else record):
            fields.append(_requoted(match[1].strip()))
            if not match[2]:
                break
        return fields

    def cut(self, text: bytes) -> tuple[int, bool]:
        """Where the last whole record ends, and whether any quote is out of place."""
        end = after_last_line(text)
        has_quotes = text.find(b'"', 0, end) >= 0
        if not has_quotes or not self.quoting:
            return end, has_quotes
        data = np.frombuffer(text, np.uint8, end)
        quotes = np.flatnonzero(data == _QUOTE)
        beside = np.zeros(256, np.bool_)
        beside[[_QUOTE, *b"\r\n", *(self.sep if len(self.sep) == 1 else b"")]] = True
        # Index -1 is the final line end, which rightly stands in for the start of the text.
        if beside[data[quotes[::2] - 1]].all() and beside[data[quotes[1::2] + 1]].all():
            if len(quotes) % 2 == 0:
                return end, False
            breaks = np.flatnonzero((data == ord("\n")) | (data == ord("\r")))
            outside = breaks[np.searchsorted(quotes, breaks) % 2 == 0]
            return (int(outside[-1]) + 1 if len(outside) else 0), False
        whole = self._records.match(text)
        assert whole
        return whole.end(), True


def _requoted(field: bytes) -> bytes:
    """The field with its inner quotes doubled, if a backslash escaped them or text trails."""
    if not field.startswith(b'"') or field.count(b'"') == 2 == 1 + field.endswith(b'"'):
        return field
    if re.fullmatch(_QUOTED, field):
        return field
    if re.fullmatch(_BACKSLASHED, field):
        return field[:-1].replace(b'\\"', b'""') + b'"'
    return _quoted(field)


def _quoted(field: bytes) -> bytes:
    return b'"%b"' % field.replace(b'"', b'""')


def unquoted(field: bytes) -> str:
    return (field[1:-1].replace(b'""', b'"') if field[:1] == b'"' else field).decode().strip()


def is_blank(fields: list[bytes]) -> bool:
    # Alone on its line, "" is how a file of one column writes a missing value.
    return fields != [b'""'] and not any(field.decode().strip('" \t\u00a0') for field in fields)
