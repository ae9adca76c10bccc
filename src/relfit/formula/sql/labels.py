"""The values in a database that have a given label."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache

from relfit.formula.arrow import from_strings
from relfit.formula.columns import parse_temporal
from relfit.formula.deparse import value_label
from relfit.formula.labels import parse_number

MAX_SPELLINGS = 32


@lru_cache(10_000)
def spellings(text: str) -> list[str]:
    """Texts that Unicode holds equal to this one: composed, decomposed, and up to 30 mixtures.

    >>> [len(each) for each in spellings("Malmö")]
    [5, 6]
    """
    if text.isascii():
        return [text]
    composed = unicodedata.normalize("NFC", text)
    found = list(dict.fromkeys([text, composed, unicodedata.normalize("NFD", text)]))
    for known in found:
        for other in _respelled(known):
            if len(found) >= MAX_SPELLINGS:
                return found
            if other not in found and unicodedata.normalize("NFC", other) == composed:
                found.append(other)
    return found


def _respelled(text: str) -> Iterator[str]:
    """The text with two accents swapped, or with one or two characters joined into another."""
    for at in range(len(text)):
        for part in (text[at], text[at : at + 2]):
            others = _compositions().get(part, [])
            if all(map(unicodedata.combining, part)):
                others = [*others, part[::-1]]
            yield from sorted(text[:at] + other + text[at + len(part) :] for other in others)


@cache
def _compositions() -> dict[str, list[str]]:
    compositions = defaultdict(list)
    for character in map(chr, range(0xC0, 0x2FA1E)):
        parts = unicodedata.decomposition(character)
        if parts and not parts.startswith("<"):
            compositions["".join(chr(int(code, 16)) for code in parts.split())].append(character)
    return dict(compositions)


def labelled_value(kind: str, label: str) -> float:
    """The number that has this label, or NaN. An integer keeps every digit."""
    if kind == "logical":
        return {"FALSE": 0.0, "TRUE": 1.0}.get(label, math.nan)
    if kind in ("date", "timestamp"):
        try:
            return float(parse_temporal(from_strings([label]), kind)[0])
        except ValueError:
            return math.nan
    value = parse_number(label)
    if kind == "integer" and abs(value) <= 2**64 and label.removeprefix("-").isdecimal():
        return int(label) if str(int(label)) == label else math.nan
    return value if not math.isnan(value) and value_label(kind, value) == label else math.nan


def labelled_range(value: float) -> tuple[float, float]:
    """The least and the greatest double that are printed as `value` is, to 15 digits."""
    if not value or math.isinf(value):
        return value, value
    label, ends = value_label("numeric", value), []
    mantissa, exponent = f"{abs(value):.14e}".replace(".", "").split("e")
    middle = int(mantissa) * 100
    # Below a power of 10, the digits are ten times as fine.
    for step in (-5 if middle == 10**16 else -50, 50):
        end = math.copysign(float(f"{middle + step}e{int(exponent) - 16}"), value)
        if value_label("numeric", end) != label:
            end = math.nextafter(end, value)
        # From 1e15 on, a label in fixed notation shows every digit.
        ends.append(end if value_label("numeric", end) == label else value)
    return min(ends), max(ends)
