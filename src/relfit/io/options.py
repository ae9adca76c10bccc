"""The options of `read`, checked once."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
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


def checked(**given: Any) -> Options:
    """Options from a user's arguments, each in its one canonical form."""
    return Options(**{k: _CHECKS[k](value) for k, value in given.items() if value is not None})


def _sep(sep: object) -> str:
    if not isinstance(sep, str) or not sep or set(sep) & set('"\r\n'):
        raise DataError(f'sep= must be the text between fields, such as ";", not {sep!r}')
    return _SEPARATOR_NAMES.get(sep, sep)


def _decimal(decimal: object) -> object:
    if decimal not in (".", ","):
        raise DataError(f'decimal= must be "." or ",", not {decimal!r}')
    return decimal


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


def _types(types: object) -> dict[str, str]:
    if not isinstance(types, Mapping):
        raise DataError(f'types= must map names to types, as in {{"zip": "text"}}, not {types!r}')
    kinds = {}
    for name, kind in types.items():
        word = str(getattr(kind, "__name__", kind))
        if word.lower() not in _KINDS:
            raise DataError(
                f"types= gives column {name!r} the unknown type {word!r}. "
                + suggest(word, _SPELLINGS)
            )
        kinds[name] = _KINDS[word.lower()]
    return kinds


def _na(na: object) -> tuple[str, ...]:
    markers = list(na) if isinstance(na, list | tuple | set | frozenset) else [na]
    if not all(isinstance(marker, str | int | float) for marker in markers):
        raise DataError(f'na= must list the texts that mean missing, as in ["", "?"], not {na!r}')
    return tuple(str(marker).strip() for marker in markers)


def _query(query: object) -> str:
    if not isinstance(query, str) or not query.strip():
        raise DataError(f"query= must be the text of a SELECT, not {query!r}")
    return query


def _lines(option: str, lines: object) -> int:
    if type(lines) is not int or lines < 0:
        raise DataError(f"{option}= must be a number of lines, 0 or more, not {lines!r}")
    return lines


def _quote(quote: object) -> object:
    if quote not in ('"', ""):
        raise DataError(f"""quote= must be '"', or "" for no quoting, not {quote!r}""")
    return quote


def _first_year(year: object) -> int:
    if type(year) is not int or not 1000 <= year <= 9900:
        raise DataError(f"first_year= must be a year of four digits, such as 1930, not {year!r}")
    return year


def _sheet(sheet: object) -> object:
    if not isinstance(sheet, str) and (type(sheet) is not int or sheet < 1):
        raise DataError(f"sheet= must be a sheet's name, or its number from 1, not {sheet!r}")
    return sheet


_CHECKS: dict[str, Any] = {
    "sep": _sep,
    "decimal": _decimal,
    "encoding": _encoding,
    "columns": _columns,
    "types": _types,
    "na": _na,
    "query": _query,
    "skip": partial(_lines, "skip"),
    "footer": partial(_lines, "footer"),
    "quote": _quote,
    "first_year": _first_year,
    "sheet": _sheet,
}
