"""Levels that are probably one level, typed in two ways. They stay apart, as in R."""

import unicodedata
from collections.abc import Sequence

from relfit.errors import warn

# In short codes and in ids, which have many levels, letter case often does tell two things apart.
_SHORTEST_WORD = 3
_MOST_LEVELS = 10_000
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def warn_of_lookalikes(factor: str, levels: Sequence[str]) -> None:
    if len(levels) > _MOST_LEVELS:
        return
    firsts: dict[str, str] = {}
    for level in levels:
        plain = unicodedata.normalize("NFKC", level).casefold().translate(_PLAIN)
        word = " ".join(plain.split()).removesuffix(".")
        first = firsts.setdefault(word, level)
        if first != level and len(word) >= _SHORTEST_WORD:
            warn(
                f"{factor} has the levels {first!r} and {level!r}, which differ only in letter "
                "case, spacing or how a character is typed. They count as two. If they are one, "
                "spell them alike."
            )
            return
