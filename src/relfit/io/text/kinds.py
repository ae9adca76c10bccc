"""Infers a text column's type from the shapes of its cells, or raises if that is ambiguous."""

import json
import re
import unicodedata
from dataclasses import dataclass, replace

import pyarrow as pa

from relfit.errors import DataError
from relfit.io.arrow import TEXT, is_number
from relfit.io.options import Options
from relfit.io.text.dates import FIRST_YEAR, doubtful_year, look_like_serials
from relfit.io.text.labels import Label
from relfit.io.text.profile import FEW, ColumnProfile
from relfit.io.text.shapes import COMMA, DATES, LOGICALS, NUMBERS, POINT, WHOLE


@dataclass(frozen=True)
class ColumnFormat:
    """A column's type, and how to read its cells."""

    type: pa.DataType
    decimal: str = "."
    month_first: bool = False
    verbatim: bool = False
    composed: bool = False
    """Whether accents are typed in two ways, and so are all brought to Unicode's form NFC."""
    first_year: int = FIRST_YEAR
    serial: bool = False
    """Whether the cells count days as Excel does."""


class TypeInference:
    """Infers one column's type, from a profile for each of its files.

    With `no_dates`, numbers are known not to be Excel's day numbers, whatever the column's name.
    """

    def __init__(
        self, name: str, profiles: list[ColumnProfile], options: Options, no_dates: bool = False
    ):
        self._no_dates = no_dates
        self._name = name
        self._by_file = profiles
        self._profile = ColumnProfile()
        for profile in profiles:
            self._profile.add(profile)
        self._shapes = set(self._profile.shapes)
        self._options = options
        self._quoted = "bare" not in self._profile.flags

    def kinds(self) -> list[ColumnFormat]:
        """One for each file. They share a type, but each has its own decimal mark."""
        kind = self._kind()
        if not is_number(kind.type) and not kind.serial:
            return [kind] * len(self._by_file)
        return [replace(kind, decimal=self._decimal(profile)) for profile in self._by_file]

    def _kind(self) -> ColumnFormat:
        shapes = self._shapes
        if "list" in shapes:
            self._refuse_all_but({"list"}, "lists")
            return ColumnFormat(pa.list_(pa.float64()))
        if asked := self._options.types.get(self._name):
            return self._asked(asked)
        if not shapes:
            return ColumnFormat(
                TEXT if "blank" in self._profile.flags and self._quoted else pa.null()
            )
        if self._quoted:
            return self._text()
        # A column of F alone is more likely to tell a sex than a falsehood.
        if shapes <= LOGICALS and ("logical" in shapes or self._profile.distinct(shapes) > 1):
            return ColumnFormat(pa.bool_())
        if 2 * self._profile.count(DATES) > self._profile.count(shapes):
            return self._dates(None)
        if self._is_text():
            return self._text()
        return self._codes() or self._numbers()

    def _asked(self, asked: str) -> ColumnFormat:
        if asked == "text":
            return ColumnFormat(TEXT, verbatim=self._quoted)
        if asked == "logical":
            digits = {"whole"} if self._distinct("whole") <= {"0", "1"} else set()
            self._refuse_all_but(LOGICALS | digits, "logicals")
            return ColumnFormat(pa.bool_())
        if asked in ("number", "integer"):
            self._refuse_all_but(NUMBERS, "numbers")
            return ColumnFormat(pa.float64() if asked == "number" else pa.int64())
        if asked == "excel-date":
            self._refuse_all_but(NUMBERS - {"special"}, "Excel's day numbers")
            return ColumnFormat(
                pa.date32() if self._shapes <= WHOLE else pa.timestamp("us"), serial=True
            )
        if self._shapes and self._shapes <= NUMBERS:
            advice = f"If the column counts days as Excel does, give {self._types('excel-date')}"
            raise self._error(self._profile.examples(NUMBERS)[0], "in place of dates", advice)
        return self._dates(None if asked == "date" else asked)

    def _text(self) -> ColumnFormat:
        composed = False
        for first, label in self._profile.labels.lookalikes():
            if unicodedata.normalize("NFC", first) != unicodedata.normalize("NFC", label.text):
                raise self._error(
                    label,
                    f"but also {first[:80]!r}, which differs only in letter case, spacing or how "
                    "a character is typed",
                    f"Spell them alike, or give {self._types('text')} if they are two values",
                )
            composed = True
        return ColumnFormat(TEXT, verbatim=self._quoted, composed=composed)

    def _distinct(self, shape: str) -> set[str]:
        return self._profile.shapes[shape].distinct if shape in self._shapes else set()

    def _is_text(self) -> bool:
        """Whether the cells that are no numbers belong in the column, or are strays."""
        profile, shapes = self._profile, self._shapes
        if shapes <= NUMBERS:
            return False
        numeric = NUMBERS - {"special"}
        worded = shapes - NUMBERS - {"marker", "decorated"}
        numbers, words = profile.count(numeric), profile.count(worded)
        if not numbers:
            # Prices and shares are numbers in disguise, unless they are a few repeated labels.
            decorated, distinct = profile.count({"decorated"}), profile.distinct({"decorated"})
            return decorated <= words or (distinct <= 12 and decorated >= 2 * distinct)
        few_numbers, many_words = profile.distinct(numeric) <= FEW, profile.distinct(worded) > FEW
        whole = shapes & numeric <= WHOLE | {"power"}
        if words > numbers and (few_numbers or many_words):
            return many_words or whole or profile.distinct(worded) >= profile.distinct(numeric)
        if not whole:
            return False
        if many_words:
            # Codes, such as tickets, of which some happen to have no letter.
            return 10 * words >= numbers
        # Levels such as 1, 2, 3, 4+. A letter, as in the chromosomes 1 to 22 and X, must recur.
        letters = sum(len(band) == 1 for band in self._distinct("band"))
        recurs = words > letters and 50 * words >= numbers
        return few_numbers and shapes - WHOLE == {"band"} and (not letters or recurs)

    def _codes(self) -> ColumnFormat | None:
        """Text, or an error, for whole numbers that have leading zeros or overflow 64 bits."""
        profile = self._profile
        if not self._shapes <= WHOLE:
            return None
        if "overflow" in profile.flags:
            raise self._error(
                profile.shapes["long"].first,
                "among whole numbers too long to keep exactly",
                f'Give {self._types("text")} for codes, or "number" to round them',
            )
        if (padded := profile.shapes.get("padded")) is None:
            return None
        if padded.first.sheet.padding_is_text:
            return ColumnFormat(TEXT)
        if profile.longest_padded > profile.shortest_whole:
            raise self._error(
                padded.first,
                "with leading zeros, beside shorter numbers",
                f'Give {self._types("text")} for codes, or "number" to drop the zeros',
            )
        return None

    def _numbers(self) -> ColumnFormat:
        self._refuse_all_but(NUMBERS, "numbers")
        profile = self._profile
        cells = [cell for seen in profile.shapes.values() for cell in seen.distinct]
        five_digits = profile.shortest_whole >= 5 >= profile.longest_whole
        if not self._no_dates and five_digits and look_like_serials(self._name, cells):
            raise self._error(
                profile.examples(NUMBERS)[0],
                "and only such numbers, which is how Excel counts days",
                f'Give {self._types("excel-date")} for dates, or "number" if they are not',
            )
        grouping = {".": "comma or thousands", ",": "point or thousands"}
        whole = all(t.shapes.keys() <= WHOLE | {grouping[self._decimal(t)]} for t in self._by_file)
        return ColumnFormat(pa.int64() if whole else pa.float64())

    def _decimal(self, profile: ColumnProfile) -> str:
        shapes = set(profile.shapes)
        if given := self._options.decimal:
            if wrong := profile.examples(COMMA if given == "." else POINT):
                raise self._error(wrong[0], f'which is no number with decimal="{given}"', "Mend it")
            return given
        dots, commas = POINT | {"point or thousands"}, COMMA | {"comma or thousands"}
        if shapes & POINT and not shapes & COMMA and "grouped by commas" in shapes:
            return "."
        if shapes & COMMA and not shapes & POINT and "grouped by points" in shapes:
            return ","
        advice = 'Give the decimal mark with decimal="." or decimal=","'
        if shapes & dots and shapes & commas:
            rare, usual = sorted((dots, commas), key=profile.count)
            beside = f"among numbers such as {profile.examples(usual)[0].text!r}"
            raise self._error(profile.examples(rare)[0], beside, f"{advice}, or mend the cell")
        if shapes & (POINT | COMMA) or not shapes & (dots | commas):
            return "," if shapes & COMMA else "."
        [seen] = profile.among(dots | commas)
        own, other = (".", ",") if shapes & dots else (",", ".")
        sheet = seen.first.sheet
        is_decimal = sheet.point_is_decimal if own == "." else sheet.comma_is_decimal
        # No format for decimals writes both 12,500 and 987, but one for thousands does.
        wholes = {cell for each in profile.among({"whole"}) for cell in each.distinct} - {"0"}
        padded = wholes and any(cell.endswith("0") for cell in seen.distinct)
        if is_decimal is None or (is_decimal and padded):
            raise self._error(seen.first, f"where {own!r} could mark decimals or thousands", advice)
        return own if is_decimal else other

    def _dates(self, order: str | None) -> ColumnFormat:
        profile, shapes = self._profile, self._shapes
        self._refuse_all_but(DATES, "dates")
        if order is None and {"dmy", "mdy"} <= shapes:
            first, second = profile.examples({"dmy", "mdy"})
            raise self._error(second, f"but also {first.text!r}", "Spell the dates in one way")
        if order is None and "dmy or mdy" in shapes and not shapes & {"dmy", "mdy"}:
            raise self._error(
                profile.shapes["dmy or mdy"].first,
                "which could start with the day or the month",
                f'Give {self._types("dmy")}, "mdy" or "text"',
            )
        first_year = self._options.first_year
        if first_year is None and (year := doubtful_year(profile.short_years)) is not None:
            raise self._error(
                profile.short_years[year],
                f"which could be in 19{year:02} or 20{year:02}",
                "Write the years in full, or give the earliest that two digits can stand for, as "
                "in first_year=1930",
            )
        if {"zone", "no zone"} <= profile.flags:
            raise self._error(
                profile.examples(DATES)[0],
                "among times of which only some name their zone",
                "Give every time a zone, or none",
            )
        zone = "UTC" if "zone" in profile.flags else None
        kind = pa.timestamp("us", zone) if "clock" in profile.flags else pa.date32()
        month_first = order == "mdy" if order else "mdy" in shapes
        return ColumnFormat(kind, month_first=month_first, first_year=first_year or FIRST_YEAR)

    def _refuse_all_but(self, allowed: frozenset[str] | set[str], what: str) -> None:
        strays = self._profile.among(self._shapes - allowed)
        if not strays:
            return
        stray, count = strays[0].first, sum(seen.count for seen in strays)
        problem = f"among {what}" if self._shapes & allowed else f"in place of {what}"
        if count > 1:
            problem += f" ({count:,} such cells in all)"
        mend = "Remove the symbols and units" if "decorated" in self._shapes else "Mend it"
        markers = json.dumps([*stray.sheet.na, stray.text[:80]], ensure_ascii=False)
        advice = (
            f"{mend}, or give na={markers} if it means missing, "
            f"or {self._types('text')} to make the column text on purpose"
        )
        if not re.search(r"\d", stray.text) and stray.chunk.start < 1000 and count == 1:
            advice += ". If it is the column's real name, give the lines above it with skip="
        if " " in stray.text:
            advice += ". For notes under the table, give their number of lines with footer="
        raise self._error(stray, problem, advice)

    def _types(self, kind: str) -> str:
        return f'types={{"{self._name}": "{kind}"}}'

    def _error(self, cell: Label, problem: str, advice: str) -> DataError:
        place = cell.sheet.locate(cell.chunk, self._name, cell.text)
        return DataError(
            f"{place}: column {self._name!r} has {cell.text[:80]!r} {problem}. {advice}"
        )
