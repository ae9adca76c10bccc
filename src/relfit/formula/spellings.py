"""Levels that are probably not what was meant. They are fitted as they are, as in R."""

import re
from collections.abc import Sequence

from relfit.errors import warn
from relfit.io.text.labels import plain

# In short codes and in ids, which have many levels, letter case often does tell two things apart.
_SHORTEST_WORD = 3
_MAX_LEVELS = 10_000
_MANY_LEVELS = 30
_AMOUNT = re.compile(r"(\D{1,8} )?[-+$€£]?\d+[.,]\d+\D{0,8}")


def warn_of_numbers(column: str, levels: Sequence[str]) -> None:
    """One stray cell makes pandas, or DuckDB, read a whole column of numbers as text."""
    sample = levels[:: 1 + len(levels) // _MAX_LEVELS]
    amounts = sum(bool(_AMOUNT.fullmatch(level)) for level in sample)
    wholes = sum(level.isdecimal() for level in sample)
    if len(levels) > _MANY_LEVELS and (
        2 * amounts > len(sample) or 0.9 * len(sample) < amounts + wholes < len(sample)
    ):
        warn(
            f"{column} holds text, and so is a factor with {len(levels):,} levels, though most "
            f"look like numbers: from {levels[0]!r} to {levels[-1]!r}. Make the column numeric, "
            f"or write factor({column}) if a factor is meant."
        )


def lookalike(level: str, levels: Sequence[str]) -> str | None:
    """The first of `levels` that a reader would take for `level`."""
    word = plain(level)
    return next((other for other in levels[:_MAX_LEVELS] if plain(other) == word), None)


def warn_of_lookalikes(factor: str, levels: Sequence[str]) -> None:
    if len(levels) > _MAX_LEVELS:
        return
    firsts: dict[str, str] = {}
    for level in levels:
        word = plain(level)
        first = firsts.setdefault(word, level)
        if first != level and len(word) >= _SHORTEST_WORD:
            warn(
                f"{factor} has the levels {first!r} and {level!r}, which differ only in letter "
                "case, spacing or how a character is typed. They count as two. If they are one, "
                "spell them alike."
            )
            return
