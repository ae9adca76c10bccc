"""Dates as people spell them, rewritten to ISO 8601 for Arrow to parse."""

import datetime
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from relfit.io.arrow import constant
from relfit.io.text.shapes import MONTH, MONTHS, ZONE

_REST = r"((?:[T, ].*)?)$"
_SHORT_YEAR = rf"^(?:\d\d?/\d\d?/|\d\d\.\d\d\.|\d\d?[- ]{MONTH}\.?[- ])(?P<year>\d\d)(?:\D|$)"
ZONED_TIME = rf":\d\d(?:\.\d+)?(?: ?[APap][Mm])?{ZONE}$"
FIRST_YEAR = 1969
"""By default, two digits stand for the years from this one on, as in POSIX and R."""
_MAX_YEARS_AHEAD = 5
_MAX_YEARS_ACROSS_2000 = 30
_DATE_NAME = re.compile(
    r"\b(?:\w*(?:datum|birthdate|startdate|enddate)|dates?|dt|dob|fecha|born|birthday)\b"
    r"|(?<!per )\b(?:day|start|end|begin|birth|expiry|inception|renewal|since|until|when|created"
    r"|updated|opened|closed|hired|joined|issued|timestamp|datetime|\w+ed (?:on|at))$"
)
# The years 1927 to 2064.
_SERIAL = re.compile(r"[1-5]\d{4}(?:[.,]\d+)?")
_SERIAL_OF_1970 = "25569"
_SERIALS = "61", "2958466"


def look_like_serials(name: str, cells: Iterable[str]) -> bool:
    """Whether a column of numbers may be dates that lost their format in Excel.

    >>> [look_like_serials(name, ["45292"]) for name in ("StartDate", "candidate", "end_price")]
    [True, False, False]
    """
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    return bool(_DATE_NAME.search(words)) and all(map(_SERIAL.fullmatch, cells))


def short_years(dates: pa.Array) -> dict[int, str]:
    """The years that are written with two digits, each with one of its dates."""
    short = dates.filter(pc.match_substring_regex(dates, _SHORT_YEAR))
    years = pc.struct_field(pc.extract_regex(short, _SHORT_YEAR), "year")
    distinct = pc.unique(years)
    examples = short.take(pc.index_in(distinct, value_set=years))
    return dict(zip(map(int, distinct.to_pylist()), examples.to_pylist(), strict=True))


def doubtful_year(short: Iterable[int]) -> int | None:
    """A year of two digits whose century is a guess, if there is one.

    >>> doubtful_year([98, 99, 0, 1]), doubtful_year([55, 63]), doubtful_year([10, 75])
    (None, 63, 10)
    """
    years = sorted(FIRST_YEAR + (year - FIRST_YEAR) % 100 for year in short)
    if not years:
        return None
    far_ahead = years[-1] > datetime.date.today().year + _MAX_YEARS_AHEAD
    far_apart = years[0] < 2000 <= years[-1] and years[-1] - years[0] > _MAX_YEARS_ACROSS_2000
    return years[-1] % 100 if far_ahead or far_apart else None


def from_serials(days: pa.Array, kind: pa.DataType) -> pa.Array:
    """Excel's day numbers, to the second. They are a day off before March 1900, and refused."""
    first, end, epoch, day = (
        constant(text, pa.float64()) for text in (*_SERIALS, _SERIAL_OF_1970, "86400")
    )
    if pc.or_(pc.less(days, first), pc.greater_equal(days, end)).true_count:
        raise pa.ArrowInvalid("not a day from March 1900 to the year 9999")
    seconds = pc.round(pc.multiply(pc.subtract(days, epoch), day))
    return seconds.cast(pa.int64()).cast(pa.timestamp("s")).cast(kind)


def to_dates(
    values: pa.Array, kind: pa.DataType, *, month_first: bool, first_year: int
) -> pa.Array:
    """Raises `ArrowInvalid` for a day or a time that does not exist."""
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        pass
    for pattern, replacement in _rewrites(month_first, first_year):
        values = pc.replace_substring_regex(values, pattern, replacement)
    if pa.types.is_timestamp(kind) and kind.tz:
        # Among times that name their zone, a plain date is midnight in UTC.
        values = pc.replace_substring_regex(values, r"^(.{10})$", r"\1 00:00Z")
    return values.cast(kind)


def _rewrites(month_first: bool, first_year: int) -> list[tuple[str, str]]:
    slashed = r"\3-\1-\2\4" if month_first else r"\3-\2-\1\4"
    century, pivot = divmod(first_year, 100)
    early = "|".join(f"{year:02}" for year in range(pivot, 100))
    return [
        (rf"^({MONTH})\.? (\d\d?),? (\d{{4}})", r"\3-\1-\2"),
        (rf"^(\d\d?)[- ]({MONTH})\.?[- ](\d+)", r"\3-\2-\1"),
        (rf"^(\d\d?)[/.-](\d\d?)[/.-](\d{{4}}|\d\d){_REST}", slashed),
        *((rf"-(?i:{name}[a-z]*)-", f"-{number}-") for number, name in enumerate(MONTHS, 1)),
        (rf"^({early})-", rf"{century}\1-"),
        (r"^(\d\d)-", rf"{century + 1}\1-"),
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
