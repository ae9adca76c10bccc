"""Text as codes, and the order of a factor's levels."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Indices, Mask
from relfit.collation import sorted_levels
from relfit.formula import arrow
from relfit.formula.deparse import value_label

MAX_COLUMNS = 5_000_000
"""The most columns in a design, and so the most levels in a factor."""
MAX_CHARACTERS = 100 * MAX_COLUMNS
"""In all the labels of a factor that a formula makes, or in all the names of a design."""


@dataclass(frozen=True)
class Coded:
    """Row i holds `labels[codes[i]]`, or is missing where its code is -1.

    The labels are distinct and in no order, and some may be unused.
    """

    codes: Codes
    labels: pa.Array
    ids: Indices | None = None
    """The whole number of each label, if it has one. Those are far quicker to look up."""

    @classmethod
    def of_text(cls, array: pa.Array) -> Self:
        """From Arrow strings, or from a dictionary array of them."""
        if pa.types.is_dictionary(array.type):
            return cls.of_codes(arrow.to_codes(array.indices), array.dictionary)
        encoded = pc.dictionary_encode(array.cast(pa.large_string()))
        return cls(arrow.to_codes(encoded.indices), encoded.dictionary)

    @classmethod
    def of_codes(cls, codes: Codes, labels: pa.Array) -> Self:
        """From labels that may repeat, or be null."""
        distinct = cls.of_text(labels)
        if len(distinct.labels) < len(labels):
            codes = lookup(distinct.codes, codes, -1)
        return cls(codes, distinct.labels)

    @classmethod
    def of_numbers(cls, kind: str, values: Floats) -> Self:
        """Numbers, logicals or dates as R's `as.character` writes them."""
        encoded = pc.dictionary_encode(arrow.from_numpy(values))
        distinct = arrow.to_floats(encoded.dictionary)
        codes, known = arrow.to_codes(encoded.indices), ~np.isnan(distinct)
        if not known.all():
            codes = np.where(known, np.cumsum(known) - 1, -1).astype(np.int32)[codes]
        distinct = distinct[known]
        labels = _number_labels(kind, distinct)
        # Other numbers may round to the same label, and -0 has that of 0.
        is_plain = (np.rint(distinct) == distinct) & (distinct < 1e15) & ~np.signbit(distinct)
        if kind in ("integer", "numeric") and is_plain.all():
            return cls(codes, labels, distinct.astype(np.int64))
        return cls.of_codes(codes, labels)

    @classmethod
    def of_integers(cls, array: pa.Array) -> Self:
        """From Arrow integers, with every digit."""
        encoded = pc.dictionary_encode(array)
        return cls(arrow.to_codes(encoded.indices), encoded.dictionary.cast(pa.large_string()))

    @classmethod
    def of_range(cls, array: pa.Array) -> Self | None:
        """From Arrow integers that lie close together, which need no hashing. Otherwise None."""
        if array.type != pa.int64() or array.null_count or not len(array):
            return None
        values = np.frombuffer(array.buffers()[1], np.int64, len(array), 8 * array.offset)
        low, high = int(values.min()), int(values.max())
        if low < 0 or high >= min(low + len(values), 1e15):
            return None
        codes = np.subtract(values, low, out=np.empty(len(values), np.int32), casting="unsafe")
        ids = np.arange(low, high + 1)
        return cls(codes, _number_labels("integer", ids.astype(float)), ids)

    def composed(self) -> "Coded":
        """With one label for the spellings that Unicode holds equal, such as ö and o + ¨."""
        labels = composed(self.labels)
        return self if labels.equals(self.labels) else self.of_codes(self.codes, labels)

    def __getitem__(self, rows: Mask | slice) -> "Coded":
        return Coded(self.codes[rows], self.labels, self.ids)

    def among(self, levels: pa.Array) -> Codes:
        """Each row's position among `levels`; -1 if it is missing, or is none of them."""
        return lookup(arrow.positions(self.labels, levels), self.codes, -1)

    def label(self, row: int) -> str:
        return str(self.labels[int(self.codes[row])].as_py())


class Vocabulary:
    """The labels met so far, numbered as they come."""

    def __init__(self) -> None:
        self.labels = arrow.from_strings([])
        # The ids in order, and their numbers. They cover all labels as long as each has had an id.
        self._ids, self._numbers = np.empty(0, np.int64), np.empty(0, np.int32)

    def add(self, coded: Coded) -> Codes:
        """Take in the labels that the rows use, and return each row's number."""
        ids = coded.ids if len(self._ids) == len(self.labels) else None
        if ids is None:
            numbers = arrow.positions(coded.labels, self.labels).copy()
        else:
            numbers = self._find(ids)
        codes = coded.codes.astype(np.intp)  # Or NumPy would convert them for each use.
        if (numbers < 0).any():
            used = np.zeros(len(numbers) + 1, bool)
            used[codes] = True
            new = np.flatnonzero(used[:-1] & (numbers < 0))
            numbers[new] = len(self.labels) + np.arange(len(new))
            self.labels = pa.concat_arrays([self.labels, coded.labels.take(arrow.from_numpy(new))])
            if ids is not None:
                new = new[np.argsort(ids[new])]
                at = np.searchsorted(self._ids, ids[new])
                self._ids = np.insert(self._ids, at, ids[new])
                self._numbers = np.insert(self._numbers, at, numbers[new])
        return lookup(numbers, codes, -1)

    def _find(self, ids: Indices) -> Codes:
        """The number of each id, or -1."""
        numbers = np.full(len(ids), -1, np.int32)
        if len(self._ids):
            order = np.argsort(ids)  # Searches in order stay in the cache.
            at = np.minimum(np.searchsorted(self._ids, ids[order]), len(self._ids) - 1)
            numbers[order] = np.where(self._ids[at] == ids[order], self._numbers[at], -1)
        return numbers


def composed(texts: pa.Array) -> pa.Array:
    """Texts in Unicode's normal form C."""
    is_ascii = not pc.string_is_ascii(texts).false_count
    return texts if is_ascii else pc.utf8_normalize(texts, "NFC")


def distinct(parts: Iterable[pa.Array]) -> pa.Array:
    return pc.unique(pa.concat_arrays([arrow.from_strings([]), *parts]))


def sort_levels(labels: Iterable[str], declared: Sequence[str], by_number: bool) -> list[str]:
    """Labels in their declared order; failing that, by their number or as text."""
    rest = dict.fromkeys(labels)
    first = [level for level in declared if level in rest]
    for level in first:
        rest.pop(level, None)
    return first + (_sorted_by_number(list(rest)) if by_number else sorted_levels(rest))


def _sorted_by_number(labels: list[str]) -> list[str]:
    with suppress(ValueError):
        values = np.array(labels, float)
        order = np.argsort(values)
        if (np.diff(values[order]) > 0).all():  # Large integers may tie as doubles.
            return [labels[i] for i in order.tolist()]
    return sorted(sorted(labels), key=_exact_number)


def _exact_number(label: str) -> float:
    return int(label) if label.removeprefix("-").isdecimal() else parse_number(label)


def other_spellings(levels: Sequence[str]) -> dict[str, str]:
    """How files and databases write levels that are all R's labels of numbers, or of logicals.

    >>> other_spellings(["0.5", "1e+05"])
    {'100000.0': '1e+05', '100000': '1e+05'}
    """
    if set(levels) <= {"FALSE", "TRUE"}:
        digits = {"FALSE": "0", "TRUE": "1"}
        return {other: x for x in levels for other in (x.lower(), x.title(), digits[x])}
    spellings: dict[str, str] = {}
    for level in levels:
        value = parse_number(level)
        if not math.isfinite(value) or value_label("numeric", value) != level:
            return {}
        others = repr(value), repr(value).removesuffix(".0")
        spellings |= {other: level for other in others if other != level}
    return spellings


def parse_number(text: str) -> float:
    """The number that a text spells, or NaN."""
    try:
        return float(text) if text.isascii() and "_" not in text else math.nan
    except ValueError:
        return math.nan


def lookup(table: NDArray[Any], codes: Codes | Indices, missing: float) -> NDArray[Any]:
    """`table[codes]`, with `missing` for the code -1."""
    return np.append(table, table.dtype.type(missing)).take(codes)


def _number_labels(kind: str, values: Floats) -> pa.Array:
    if kind in ("date", "timestamp"):
        moments = np.floor(values).astype(np.int64).astype("M8[D]" if kind == "date" else "M8[s]")
        return arrow.from_strings([t.replace("T", " ") for t in np.datetime_as_string(moments)])
    # A factor of ids has a great many labels, and nearly all are plain whole numbers.
    plain = (np.abs(values) < 1e15) & (kind != "logical")
    whole = np.where(plain, values, 0).astype(np.int64)
    plain &= (whole == values) & (whole % 100_000 != 0)
    rest = arrow.from_strings([_number_label(kind, value) for value in values[~plain].tolist()])
    labels = pa.concat_arrays([arrow.from_numpy(whole[plain]).cast(pa.large_string()), rest])
    order = np.where(plain, np.cumsum(plain), plain.sum() + np.cumsum(~plain)) - 1
    return labels.take(arrow.from_numpy(order))


def _number_label(kind: str, value: float) -> str:
    """`value_label`, with a short cut for fractions, of which a continuous column has millions."""
    label = f"{value:.15g}"
    return label if 1e-3 <= abs(value) < 1e14 and "." in label else value_label(kind, value)
