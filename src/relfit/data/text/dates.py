"""Dates as people spell them, rewritten to ISO 8601 for Arrow to parse."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from relfit.data.arrow import constant
from relfit.data.text.shapes import MONTH, MONTHS, ZONE

_REST = r"((?:[T, ].*)?)$"
_DATE_WORD = re.compile(
    r"(?:(?i:(?<![a-z])(?:date|dob|fecha)|datum)|Date)(?![a-z])"
    r"|(?i:(?<![a-z])(?:day|start|end|expiry|inception))$"
)
# The years 1927 to 2064.
_SERIAL = re.compile(r"[1-5]\d{4}(?:[.,]\d+)?")
_SERIAL_OF_1970 = "25569"
_SERIALS = "61", "2958466"


def look_like_serials(name: str, cells: Iterable[str]) -> bool:
    """Whether a column of numbers is probably dates that lost their format in Excel.

    >>> [look_like_serials(name, ["45292"]) for name in ("StartDate", "candidate", "end_price")]
    [True, False, False]
    """
    return bool(_DATE_WORD.search(name)) and all(map(_SERIAL.fullmatch, cells))


def from_serials(days: pa.Array, kind: pa.DataType) -> pa.Array:
    """Excel's day numbers, to the second. It counts 29 February 1900, so they start after that."""
    first, end, epoch, day = (
        constant(text, pa.float64()) for text in (*_SERIALS, _SERIAL_OF_1970, "86400")
    )
    if pc.or_(pc.less(days, first), pc.greater_equal(days, end)).true_count:
        raise pa.ArrowInvalid("not a day from March 1900 to the year 9999")
    seconds = pc.round(pc.multiply(pc.subtract(days, epoch), day))
    return seconds.cast(pa.int64()).cast(pa.timestamp("s")).cast(kind)


def to_dates(values: pa.Array, kind: pa.DataType, *, month_first: bool) -> pa.Array:
    """Raises `ArrowInvalid` for a day or a time that does not exist."""
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        pass
    for pattern, replacement in _rewrites(month_first):
        values = pc.replace_substring_regex(values, pattern, replacement)
    if pa.types.is_timestamp(kind) and kind.tz:
        # Among times that name their zone, one that does not is taken as UTC.
        values = pc.replace_substring_regex(values, r"^(.{10})$", r"\1 00:00")
        values = pc.replace_substring_regex(values, r"^(.{10} [\d:.]+)$", r"\1Z")
    return values.cast(kind)


def _rewrites(month_first: bool) -> list[tuple[str, str]]:
    slashed = r"\3-\1-\2\4" if month_first else r"\3-\2-\1\4"
    return [
        (rf"^({MONTH})\.? (\d\d?),? (\d{{4}})", r"\3-\1-\2"),
        (rf"^(\d\d?)[- ]({MONTH})\.?[- ](\d+)", r"\3-\2-\1"),
        (r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1" if not month_first else r"\3-\1-\2"),
        (rf"^(\d\d?)[/-](\d\d?)[/-](\d{{4}}|\d\d){_REST}", slashed),
        *((rf"-(?i:{name}[a-z]*)-", f"-{number}-") for number, name in enumerate(MONTHS, 1)),
        # Two-digit years run from 1969 to 2068, as in POSIX and R.
        (r"^(69|[7-9]\d)-", r"19\1-"),
        (r"^(\d\d)-", r"20\1-"),
        (r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:T|,? +)", r"\1-\2-\3 "),
        (r"^(\d{4})[-/.](\d\d?)[-/.]", r"\1-\2-"),
        (r"([- ])(\d)\b", r"\10\2"),
        (r"(\.\d{6})\d+", r"\1"),
        (r" 12(:[\d:.]+) ?(?i:am)", r" 00\1"),
        *((rf" {hour:02}(:[\d:.]+) ?(?i:pm)", rf" {hour + 12}\1") for hour in range(1, 12)),
        (r" ?(?i:[ap]m)", ""),
        (rf"(:\d\d(?:\.\d+)?) ({ZONE})$", r"\1\2"),
        ("UTC|GMT", "Z"),
    ]
