"""The order of text: Unicode collation, which is R's order in an English locale."""

from collections.abc import Callable, Iterable
from functools import cache


def collated(texts: Iterable[str]) -> list[str]:
    """The texts in order, whatever the machine's locale. Those that tie go by code point.

    >>> collated(["SUV", "hatch", "Zürich", "zoo", "Hatch"])
    ['hatch', 'Hatch', 'SUV', 'zoo', 'Zürich']
    """
    ordered = sorted(texts)
    return sorted(ordered, key=_sort_key()) if len(ordered) > 1 else ordered


@cache
def _sort_key() -> Callable[[str], bytes]:
    import icu

    key: Callable[[str], bytes] = icu.Collator.createInstance(icu.Locale("en_US")).getSortKey
    return key
