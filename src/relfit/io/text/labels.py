"""The distinct texts of a column, kept to find one label that was typed in two ways."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from relfit.io.text.sheet import Chunk, Sheet

MAX_LABELS = 50_000
"""A column with more distinct texts holds ids or prose, in which letter case may well count."""
_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_INVISIBLE = re.compile("[\0\u00ad\u200b\u2060\ufeff]")


def plain(label: str) -> str:
    """The label with its letter case, spacing, punctuation and Unicode form normalised.

    >>> plain("St.  John\u2019s.")
    "st. john's"
    """
    if label.isascii() and label.isalnum():
        return label.lower()
    text = unicodedata.normalize("NFKC", label).casefold().translate(_PUNCTUATION)
    return " ".join(_INVISIBLE.sub("", text).split()).removesuffix(".")


class Label(NamedTuple):
    text: str
    sheet: Sheet
    chunk: Chunk


@dataclass
class Labels:
    """Each distinct text, with the chunk in which it first occurs."""

    found: list[tuple[pa.Array, Sheet, Chunk]] = field(default_factory=list)
    count: int = 0

    def add(self, other: "Labels") -> None:
        self.count += other.count - sum(len(texts) for texts, _, _ in other.found)
        for texts, sheet, chunk in other.found:
            if self.count <= MAX_LABELS and self.found:
                known = pa.chunked_array([known for known, _, _ in self.found])
                texts = texts.filter(pc.invert(pc.is_in(texts, value_set=known)))
            self.count += len(texts)
            if len(texts):
                self.found.append((texts, sheet, chunk))
        if self.count > MAX_LABELS:
            self.found.clear()

    def lookalikes(self) -> Iterator[tuple[str, Label]]:
        """Each label that looks like an earlier one, after that one's text."""
        firsts: dict[str, str] = {}
        for texts, sheet, chunk in self.found:
            for text in texts.to_pylist():
                if (first := firsts.setdefault(plain(text), text)) != text:
                    yield first, Label(text, sheet, chunk)
