"""The order of text: Unicode collation, which is R's order in an English locale."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache


def collated(texts: Iterable[str]) -> list[str]:
    """The texts in order, whatever the machine's locale. Those that tie go by code point.

    >>> collated(["SUV", "hatch", "Zürich", "zoo", "Hatch"])
    ['hatch', 'Hatch', 'SUV', 'zoo', 'Zürich']
    """
    ordered = sorted(texts)
    return sorted(ordered, key=_sort_key()) if len(ordered) > 1 else ordered


_level_sorter: ContextVar[Callable[[list[str]], list[str]]] = ContextVar("sorter", default=collated)


def sorted_levels(texts: Iterable[str]) -> list[str]:
    """The order of a factor's levels: `collated`, unless the caller has a locale of its own."""
    ordered = sorted(texts)
    return _level_sorter.get()(ordered) if len(ordered) > 1 else ordered


@contextmanager
def levels_sorted_by(sorter: Callable[[list[str]], list[str]]) -> Iterator[None]:
    token = _level_sorter.set(sorter)
    try:
        yield
    finally:
        _level_sorter.reset(token)


@cache
def _sort_key() -> Callable[[str], bytes]:
    import icu

    key: Callable[[str], bytes] = icu.Collator.createInstance(icu.Locale("en_US")).getSortKey
    return key
