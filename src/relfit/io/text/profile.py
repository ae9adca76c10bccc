"""Counts a column's cells by shape, over all the chunks of all its files."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from relfit.io.arrow import strings
from relfit.io.text.dates import ZONED_TIME, short_years
from relfit.io.text.labels import Label, Labels
from relfit.io.text.shapes import DATES, NUMBERS, by_shape
from relfit.io.text.sheet import Chunk, Sheet

FEW = 30
"""The most distinct values that still look like the levels of a factor."""


@dataclass
class ShapeCount:
    """The cells of one shape: their number, the first, and a sample of the distinct texts."""

    count: int
    first: Label
    distinct: set[str]


@dataclass
class ColumnProfile:
    shapes: dict[str, ShapeCount] = field(default_factory=dict)
    """In the order of the chunks in which they first occur."""
    flags: set[str] = field(default_factory=set)
    shortest_whole: int = 99
    longest_whole: int = 0
    longest_padded: int = 0
    short_years: dict[int, Label] = field(default_factory=dict)
    """A date for each year that is written with two digits."""
    labels: Labels = field(default_factory=Labels)

    def add(self, other: "ColumnProfile") -> None:
        for shape, seen in other.shapes.items():
            if own := self.shapes.get(shape):
                own.count += seen.count
                if len(own.distinct) <= FEW:
                    own.distinct |= seen.distinct
            else:
                self.shapes[shape] = replace(seen, distinct=set(seen.distinct))
        self.flags |= other.flags
        self.shortest_whole = min(self.shortest_whole, other.shortest_whole)
        self.longest_whole = max(self.longest_whole, other.longest_whole)
        self.short_years = other.short_years | self.short_years
        self.labels.add(other.labels)
        self.longest_padded = max(self.longest_padded, other.longest_padded)

    def examples(self, shapes: Iterable[str]) -> list[Label]:
        return [seen.first for seen in self.among(shapes)]

    def among(self, shapes: Iterable[str]) -> list[ShapeCount]:
        wanted = set(shapes)
        return [seen for shape, seen in self.shapes.items() if shape in wanted]

    def count(self, shapes: Iterable[str]) -> int:
        return sum(seen.count for seen in self.among(shapes))

    def distinct(self, shapes: Iterable[str]) -> int:
        """Exact up to `FEW`."""
        return sum(len(seen.distinct) for seen in self.among(shapes))


def blanks(sheet: Sheet) -> pa.Array:
    """The texts that a column of text may keep, but that are missing in any other."""
    return strings(["", "NA"] if "NA" in sheet.na else [""])


def profile_of(column: pa.Array, sheet: Sheet, chunk: Chunk, decimal: str) -> ColumnProfile:
    """`decimal` is the mark with which the column was parsed, if it came as numbers."""
    profile, chunk = ColumnProfile(), chunk.without_content()
    if column.null_count == len(column):
        return profile
    if column.type == pa.string() and not _plainly_whole(column):
        column = column.dictionary_encode()
    if not pa.types.is_dictionary(column.type):
        fraction = "point" if decimal == "." else "comma"
        shape = {pa.string(): "whole", pa.float64(): fraction}.get(column.type, "list")
        _note_details(profile, shape, column)
        count = len(column) - column.null_count
        first = str(next(value for value in column if value.is_valid).as_py())
        profile.shapes[shape] = ShapeCount(count, Label(first, sheet, chunk), {first})
        return profile

    texts, indices = sheet.cleaned(column, verbatim=False)
    blank = pc.is_in(texts, value_set=blanks(sheet))
    if blank.true_count:
        profile.flags.add("blank")
    cells = texts.filter(pc.invert(blank)).drop_null()
    for shape, values in by_shape(cells):
        if len(values) == len(texts):
            count = len(indices) - indices.null_count
        else:
            count = pc.is_in(texts, value_set=values).take(indices).true_count
        some = values.slice(0, FEW + 1).to_pylist()
        profile.shapes[shape] = ShapeCount(count, Label(some[0], sheet, chunk), set(some))
        _note_details(profile, shape, values)
        if shape in DATES:
            for year, date in short_years(values).items():
                profile.short_years.setdefault(year, Label(date, sheet, chunk))
    if profile.shapes.keys() - NUMBERS - DATES - {"logical"}:
        profile.labels = Labels([(cells, sheet, chunk)], len(cells))
    return profile


def _plainly_whole(texts: pa.Array) -> bool:
    try:
        return bool(texts.cast(pa.int64()).cast(pa.string()).equals(texts))
    except pa.ArrowInvalid:
        return False


def _note_details(profile: ColumnProfile, shape: str, values: pa.Array) -> None:
    if shape in ("whole", "padded"):
        lengths = pc.min_max(pc.binary_length(values)).as_py()
        profile.shortest_whole = min(profile.shortest_whole, lengths["min"])
        profile.longest_whole = max(profile.longest_whole, lengths["max"])
        if shape == "padded":
            profile.longest_padded = lengths["max"]
    elif shape == "long":
        try:
            pc.utf8_ltrim(values, "+").cast(pa.int64())
        except pa.ArrowInvalid:
            profile.flags.add("overflow")
    elif shape in DATES:
        clocks = pc.match_substring(values, ":").true_count
        zones = pc.match_substring_regex(values, ZONED_TIME).true_count
        counts = {"clock": clocks, "zone": zones, "no zone": clocks - zones}
        profile.flags.update(flag for flag, count in counts.items() if count)
