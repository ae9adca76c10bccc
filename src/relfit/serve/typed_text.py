"""Reads what was typed in a field by the rules for a file's cell."""

from typing import Any

from relfit.errors import DataError
from relfit.formula.domains import Domain
from relfit.io.options import Options
from relfit.io.text.cells import typed_cells
from relfit.io.text.shapes import NUMBERS, WHOLE, shape_of

_DOUBTFUL_MARKS = {"point or thousands": ".", "comma or thousands": ","}
_TYPES = {"logical": "logical", "date": "date", "timestamp": "date"}
_EXPECTED = {
    "logical": "TRUE or FALSE",
    "date": "a date. Write the year first, as in 2024-03-31",
    "timestamp": "a time. Write the year first, as in 2024-03-31 14:30",
}


def read_typed(domain: Domain, text: str, decimal: str | None) -> Any:
    """The value, or None if the text means missing.

    A lone cell has no neighbours to tell whether `1.234` is near one or over a thousand. It is read
    only if its mark is `decimal`, the typist's own.
    """
    if text in domain.levels:
        return domain.of_level(text)
    if (text := text.strip()) in ("", "NA"):
        return None
    if domain.kind == "text":
        return text
    if domain.kind == "matrix":
        values = [_number(domain, part.strip(), decimal) for part in text.split(";")]
        if len(values) != domain.column.width:
            raise DataError(f"This needs {domain.column.width} numbers, with ; between them.")
        return values
    if domain.kind not in _TYPES:
        return _number(domain, text, decimal)
    if domain.kind != "logical" and shape_of(text) == "dmy or mdy":
        raise DataError(
            f"{text!r} could start with the day or the month. Write the year first, as in "
            "2024-03-31."
        )
    value = _cell(domain, text, _TYPES[domain.kind], None)
    if domain.kind == "logical":
        return value
    if not hasattr(value, "hour"):
        return value.isoformat()
    if domain.kind == "date":
        raise DataError("This takes a date without a time, as in 2024-03-31.")
    # Arrow gives a time that named its zone in UTC.
    return value.replace(tzinfo=None).isoformat()


def _number(domain: Domain, text: str, decimal: str | None) -> int | float:
    shape = shape_of(text)
    if shape not in NUMBERS - {"special"}:
        raise DataError(f"{text!r:.80} is not a number. Write digits, without units or symbols.")
    if (mark := _DOUBTFUL_MARKS.get(shape)) and mark != decimal:
        raise DataError(
            f"In {text!r}, {mark!r} could mark decimals or thousands. Write "
            f"{text.replace(mark, '')} or {text}0."
        )
    kind = "integer" if domain.kind == "integer" and shape in WHOLE else "number"
    value: int | float = _cell(domain, text, kind, mark)
    return value


def _cell(domain: Domain, text: str, kind: str, decimal: str | None) -> Any:
    options = Options(types={domain.name: kind}, decimal=decimal)
    try:
        return typed_cells(domain.name, [text], ["the field"], options)[0].as_py()
    except (DataError, UnicodeError, OverflowError):
        expected = _EXPECTED.get(domain.kind, "a number of at most 18 digits")
        raise DataError(f"{text!r:.80} is not {expected}.") from None
