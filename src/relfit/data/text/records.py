"""The grammar of delimited text, with the liberties that real files take.

Arrow parses regular chunks. This finds where records end, and splits those that Arrow cannot.
"""

import re
from collections.abc import Iterator

import numpy as np

from relfit.data.text.stream import after_last_line

_QUOTE = ord('"')
_QUOTED = rb'"(?:[^"]++|"")*+"'
_BACKSLASHED = rb'"(?:[^"\\\r\n]++|\\.)*+"'


class Grammar:
    """A separator of one space stands for any run of spaces and tabs."""

    def __init__(self, sep: str):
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
        fields = rb"%b(?:%b%b)*+" % (field, between, field)
        self._field = re.compile(rb"(%b)(%b)?" % (field, between))
        self._record = re.compile(rb"(%b)(?:\r\n|\n|\r|\Z)" % fields)
        self._records = re.compile(rb"(?:%b[\r\n])*+" % fields)

    def records(self, text: bytes, start: int = 0) -> Iterator[tuple[int, int, list[bytes]]]:
        """Each record's start, end and fields, trimmed but still quoted, up to an open quote."""
        while start < len(text) and (record := self._record.match(text, start)):
            yield start, record.end(), self._fields(record[1])
            start = record.end()

    def _fields(self, record: bytes) -> list[bytes]:
        if b'"' not in record:
            if self.spaces:
                return record.split() or [b""]
            return [field.strip() for field in record.split(self.sep)]
        fields = []
        for match in self._field.finditer(record.strip() if self.spaces else record):
            fields.append(_requoted(match[1].strip()))
            if not match[2]:
                break
        return fields

    def cut(self, text: bytes) -> tuple[int, bool]:
        """Where the last whole record ends, and whether any quote is out of place."""
        end = after_last_line(text)
        if text.find(b'"', 0, end) < 0:
            return end, False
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
    return b'"%b"' % field.replace(b'"', b'""')


def unquoted(field: bytes) -> str:
    quoted = field.startswith(b'"')
    return (field[1:-1].replace(b'""', b'"') if quoted else field).decode().strip()


def is_blank(fields: list[bytes]) -> bool:
    # Alone on its line, "" is how a file of one column writes a missing value.
    return fields != [b'""'] and not any(field.decode().strip('" \t\u00a0') for field in fields)
