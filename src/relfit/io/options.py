"""The options of `read`, checked once."""

import codecs
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from relfit.errors import DataError, suggest

_SPELLINGS = {
    "text": "str string character factor category categorical varchar utf8 large_string object",
    "number": "numeric float double real decimal float32 float64",
    "integer": "int bigint int32 int64",
    "logical": "bool boolean",
    "date": "datetime timestamp date32 date32[day] ymd",
    "dmy": "",
    "mdy": "",
    "excel-date": "",
}
_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in [kind, *words.split()]}
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "\\s+": " "}


@dataclass(frozen=True)
class Options:
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    columns: tuple[str, ...] | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    na: tuple[str, ...] | None = None
    query: str | None = None
    skip: int | None = None
    footer: int | None = None
    quote: str | None = None
    first_year: int | None = None
    sheet: str | int | None = None

    @property
    def given(self) -> list[str]:
        return [f.name for f in fields(self) if getattr(self, f.name) not in (None, {})]

    def allow(self, what: str, *more: str) -> None:
        """Refuse the options that `what` would silently ignore."""
        for name in self.given:
            if name not in ("columns", "types", *more):
                raise DataError(f"{name}= does not apply to {what}")


def checked(given: dict[str, Any]) -> Options:
    """Options from a user's arguments, each in its one canonical form."""
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        if name in _RULES and not _RULES[name][1](value):
            raise DataError(f"{name}= must {_RULES[name][0]}, not {value!r}")
        if name in _PARSERS:
            options[name] = _PARSERS[name](value)
    return Options(**options)


def _encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except (LookupError, TypeError, ValueError):
        raise DataError(
            f'encoding= must name a text encoding, such as "cp1252" or "utf-16", not {encoding!r}'
        ) from None


def _columns(columns: object) -> tuple[str, ...]:
    listed = [columns] if isinstance(columns, str) else columns
    names = tuple(listed) if isinstance(listed, Iterable) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise DataError(f"columns= must be a list of names, not {columns!r}")
    if len(set(names)) < len(names):
        raise DataError(f"columns= gives a name twice: {columns!r}")
    return names


def _kind(name: str, kind: object) -> str:
    word = str(getattr(kind, "__name__", kind))
    if word.lower() not in _KINDS:
        raise DataError(
            f"types= gives column {name!r} the unknown type {word!r}. {suggest(word, _SPELLINGS)}"
        )
    return _KINDS[word.lower()]


def _na(na: object) -> tuple[str, ...]:
    markers = list(na) if isinstance(na, list | tuple | set | frozenset) else [na]
    if not all(isinstance(marker, str | int | float) for marker in markers):
        raise DataError(f'na= must list the texts that mean missing, as in ["", "?"], not {na!r}')
    return tuple(str(marker).strip() for marker in markers)


# What each option must be, in words and as a test.
_RULES: dict[str, tuple[str, Callable[[Any], object]]] = {
    "sep": (
        'be the text between fields, such as ";"',
        lambda x: isinstance(x, str) and x and set(x).isdisjoint('"\r\n'),
    ),
    "decimal": ('be "." or ","', lambda x: x in (".", ",")),
    "types": ('map names to types, as in {"zip": "text"}', lambda x: isinstance(x, Mapping)),
    "query": ("be the text of a SELECT", lambda x: isinstance(x, str) and x.strip()),
    "skip": ("be a number of lines, 0 or more", lambda x: type(x) is int and x >= 0),
    "footer": ("be a number of lines, 0 or more", lambda x: type(x) is int and x >= 0),
    "quote": ("""be '"', or "" for no quoting""", lambda x: x in ('"', "")),
    "first_year": (
        "be a year of four digits, such as 1930",
        lambda x: type(x) is int and 1000 <= x <= 9900,
    ),
    "sheet": (
        "be a sheet's name, or its number from 1",
        lambda x: isinstance(x, str) or (type(x) is int and x >= 1),
    ),
}
_PARSERS: dict[str, Callable[[Any], object]] = {
    "sep": lambda sep: _SEPARATOR_NAMES.get(sep, sep),
    "encoding": _encoding,
    "columns": _columns,
    "types": lambda types: {name: _kind(name, kind) for name, kind in types.items()},
    "na": _na,
}
