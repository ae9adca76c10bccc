"""Classifies a cell's text by its shape. The patterns suit both Python's `re` and Arrow's RE2."""

import re
from collections.abc import Iterator
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
GAP = "[ \u00a0\u202f\u2009'\u2019]"
ZONE = r" ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)"
_CLOCK = rf"(?:(?:T|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?:{ZONE})?)?"
_SIGN = "[+\\-\u2212]?"
_POWER = r"[eE][+-]?\d+"
_SPACED = rf"[1-9]\d{{0,2}}(?:{GAP}\d{{3}})+"
_LOOSE = r"\d[\d.,' ]*"
_UP_TO_12, _OVER_12 = r"(?:0?[1-9]|1[0-2])", r"(?:1[3-9]|2\d|3[01])"


def _slashed(first: str, second: str) -> str:
    return rf"(?:{first}/{second}/\d\d(?:\d\d)?|{first}-{second}-\d{{4}}){_CLOCK}"


# A cell has the first shape that fits it, and is a word if none does.
PATTERNS = {
    "whole": rf"{_SIGN}(?:0|[1-9]\d{{0,17}})",
    "point or thousands": rf"{_SIGN}[1-9]\d{{0,2}}\.\d{{3}}",
    "point": rf"{_SIGN}(?:(?:\d+|{_SPACED})\.\d*|\.\d+)(?:{_POWER})?",
    "comma or thousands": rf"{_SIGN}[1-9]\d{{0,2}},\d{{3}}",
    "comma": rf"{_SIGN}(?:\d*|{_SPACED}),\d+(?:{_POWER})?",
    "padded": rf"{_SIGN}0\d{{1,17}}",
    "long": rf"{_SIGN}\d+",
    "spaced": _SIGN + _SPACED,
    "power": rf"{_SIGN}\d+{_POWER}",
    "grouped by commas": rf"{_SIGN}[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}}(?:\.\d*)?",
    "grouped by points": rf"{_SIGN}[1-9]\d{{0,2}}(?:\.\d{{3}})+(?:,\d*)?",
    "special": rf"{_SIGN}(?i:inf|infinity|nan)",
    "logical": "TRUE|FALSE|True|False|true|false",
    "initial": "[TF]",
    "date": (
        rf"(?:\d{{4}}[-/.]{_UP_TO_12}[-/.]\d\d?|\d\d?\.{_UP_TO_12}\.\d{{4}}"
        r"|(?:0[1-9]|[12]\d|3[01])\.(?:0[1-9]|1[0-2])\.\d\d"
        rf"|\d\d?[- ]{MONTH}\.?[- ]\d\d(?:\d\d)?|{MONTH}\.? \d\d?,? \d{{4}}){_CLOCK}"
    ),
    "dmy": _slashed(_OVER_12, _UP_TO_12),
    "mdy": _slashed(_UP_TO_12, _OVER_12),
    "dmy or mdy": _slashed(_UP_TO_12, _UP_TO_12),
    "marker": (
        r"(?i:n/?a|n\.a\.?|null|none|nil|missing|unknown|<na>|\\N|#[a-z/0]+[!?]?)"
        "|[-.?*_\u2013\u2014]+"
    ),
    "decorated": (
        rf"{_SIGN}\(?[$€£¥₹]{GAP}?{_SIGN}{_LOOSE}\)?|{_SIGN}{_LOOSE}{GAP}?[%$€£¥₹]"
        rf"|\({_LOOSE}\)|{_SIGN}\d+[.,]\d+ ?[a-zA-Z]{{1,3}}|'{_SIGN}{_LOOSE}'?|{_LOOSE}-"
        rf"|{_SIGN}\d+ [a-z]{{1,3}}"
    ),
    "band": r"\d+ ?(?:\+|plus|(?:or )?more)|[<>≤≥]=? ?\d+|\d+ ?(?:-|to) ?\d+|[A-Z]",
}
WHOLE = frozenset({"whole", "padded", "long", "spaced"})
POINT = frozenset({"point", "grouped by commas"})
COMMA = frozenset({"comma", "grouped by points"})
NUMBERS = WHOLE | POINT | COMMA | {"point or thousands", "comma or thousands", "power", "special"}
LOGICALS = frozenset({"logical", "initial"})
DATES = frozenset({"date", "dmy", "mdy", "dmy or mdy"})


@cache
def _compiled(shape: str) -> re.Pattern[str]:
    return re.compile(PATTERNS[shape], re.ASCII)


def shape_of(text: str) -> str:
    """The shape of one cell.

    >>> [shape_of(text) for text in ("7", "1,5", "1.234", "5O.1")]
    ['whole', 'comma', 'point or thousands', 'word']
    """
    return next((shape for shape in PATTERNS if _compiled(shape).fullmatch(text)), "word")


def value_kind(cell: str) -> str | None:
    """Whether a cell is a "number" or a "date", as names seldom are."""
    shape = shape_of(cell) if any(map(str.isdigit, cell[:12])) else None
    return "number" if shape in NUMBERS else "date" if shape in DATES else None


def by_shape(values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """The values, which must not be null, sorted into the shapes that occur."""
    for shape, pattern in PATTERNS.items():
        if not len(values):
            return
        fits = pc.match_substring_regex(values, f"^(?:{pattern})$")
        if fits.true_count:
            yield shape, values.filter(fits)
            values = values.filter(pc.invert(fits))
    if len(values):
        yield "word", values
