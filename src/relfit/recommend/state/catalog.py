"""The items' attributes, and the items that a filter lets through."""

import datetime
import heapq
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Mask
from relfit.errors import DataError, suggest
from relfit.recommend.state import popularity
from relfit.recommend.state.ids import checked_id
from relfit.recommend.state.interactions import TRAITS, Traits
from relfit.recommend.state.popularity import Popularity

Row = dict[str, Any]
Conditions = tuple[tuple[str, tuple[str, ...]], ...]
"""For each attribute, the texts of the values that pass."""

HEAD = 256
_RESERVED = ("item", "hidden")
_SEVERAL = (list, tuple, set, frozenset, np.ndarray)
_TRAILING_ZERO = re.compile(r"-?[0-9]{1,18}\.[0-9]*0")
_MAX_CACHED = 4096
_MAX_CACHED_BYTES = 64 << 20


class ItemFilter(NamedTuple):
    """The items that a list may have. With no `members`, there is no filter."""

    members: Codes  # the `HEAD` most popular come first
    bits: NDArray[np.uint8]  # a bit for each item, if there are more members than that

    def passes(self, items: Codes) -> Mask:
        if not len(self.bits):
            return np.isin(items, self.members)
        bytes_ = self.bits.take(items >> 3, mode="clip")
        return np.asarray((items >> 3 < len(self.bits)) & (bytes_ >> (items & 7) & 1 > 0))


NO_FILTER = ItemFilter(np.empty(0, np.int32), np.empty(0, np.uint8))


def filter_of(items: Iterable[int], charts: Popularity) -> ItemFilter:
    members = np.sort(np.fromiter(items, np.int32))
    if len(members) <= HEAD:
        return ItemFilter(members, NO_FILTER.bits)
    is_member = np.zeros(members[-1] + 1, np.bool_)
    is_member[members] = True
    members = members[np.argsort(-charts.settled[members], kind="stable")]
    return ItemFilter(members, np.packbits(is_member, bitorder="little"))


class ItemCatalog:
    """Items are codes here. An attribute is indexed by its values once a filter has named it."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Any]] = {}
        """Each attribute's value by item, or None. A column may end before the last item."""
        self._postings: dict[str, defaultdict[str, set[int]]] = {}
        self._cache: dict[Conditions, ItemFilter] = {}
        self._changed: set[tuple[str, str]] = set()  # since the cache was last checked
        self._cached_bytes = self._epoch = 0

    def update(self, item: int, row: Row, shared: dict[str, str]) -> bool:
        """Take a row from `checked_items`, and return whether any attribute has changed.

        Equal texts are stored once, through `shared`.
        """
        changed = False
        for name, value in row.items():
            if name in _RESERVED:
                continue
            column = self.columns.setdefault(name, [])
            column.extend([None] * (item + 1 - len(column)))
            old, column[item] = (
                column[item],
                shared.setdefault(value, value) if type(value) is str else value,
            )
            if (before := _texts(old)) == (after := _texts(value)):
                if before and repr(old) != repr(value):  # as from "2.5" to 2.5, which "2.50" finds
                    self._cache, self._cached_bytes = {}, 0
                continue
            changed = True
            if (postings := self._postings.get(name)) is not None:
                for text in before:
                    postings[text].discard(item)
                    if not postings[text]:
                        del postings[text]
                for text in after:
                    postings[text].add(item)
                if len(self._changed) > _MAX_CACHED:
                    self._cache, self._changed = {}, set()
                if self._cache:
                    self._changed.update((name, text) for text in {*before} ^ {*after})
        return changed

    def attributes_of(self, item: int) -> Row:
        values = {name: own[item] for name, own in self.columns.items() if item < len(own)}
        return {k: x.copy() if type(x) is list else x for k, x in values.items() if x is not None}

    def traits_of(self, items: list[int]) -> Traits:
        """Hashes of each item's first `TRAITS` attribute values."""
        traits = np.zeros((len(items), TRAITS), np.uint16)
        for own, item in zip(traits, items, strict=True):
            hashes = [
                zlib.crc32(f"{name}\0{text}".encode(errors="surrogatepass")) % 0xFFFF + 1
                for name, text in islice(self._values_of(item), TRAITS)
            ]
            own[: len(hashes)] = hashes
        return traits

    def commonest(self, name: str, n: int) -> list[str]:
        postings = self._postings_of(name)
        return heapq.nsmallest(n, postings, key=lambda text: (-len(postings[text]), text))

    def matching(self, conditions: Conditions, charts: Popularity) -> ItemFilter:
        """The items that meet all the conditions. The time is that of the rarest, or none."""
        if self._epoch != (epoch := charts.clock[popularity.EPOCH_END]):
            self._cache, self._cached_bytes, self._epoch = {}, 0, epoch
        if self._changed:
            self._evict()
        if (found := self._cache.get(conditions)) is not None:
            return found
        groups = [self._groups(name, texts) for name, texts in conditions]
        rarest, *others = sorted(groups, key=lambda own: sum(map(len, own)))
        members = set[int]().union(*rarest)
        for own in others:
            members = set[int]().union(*(members & group for group in own))
        if len(self._cache) >= _MAX_CACHED or self._cached_bytes >= _MAX_CACHED_BYTES:
            self._cache, self._cached_bytes = {}, 0
        found = self._cache[conditions] = filter_of(members, charts)
        self._cached_bytes += found.members.nbytes + found.bits.nbytes
        return found

    def meeting(self, items: set[int], conditions: Conditions) -> set[int]:
        """Those of some items that meet all the conditions."""
        for name, texts in conditions:
            items = set[int]().union(*(items & group for group in self._groups(name, texts)))
        return items

    def alike(self, item: int) -> list[Conditions]:
        """For each of an item's values, the conditions that find the others that have it."""
        return [((name, (text,)),) for name, text in islice(self._values_of(item), TRAITS)]

    def _values_of(self, item: int) -> Iterable[tuple[str, str]]:
        """Single values come first, so that a long list of tags cannot crowd them out."""
        own = sorted(self.attributes_of(item).items(), key=lambda pair: type(pair[1]) is list)
        return ((name, text) for name, value in own for text in _texts(value))

    def _groups(self, name: str, texts: Iterable[str]) -> list[set[int]]:
        postings = self._postings_of(name)
        groups, column = [], self.columns[name]
        for text in texts:
            if text in postings:
                groups.append(postings[text])
            # Text stays as written: "1.10" finds the number 1.1, but not the text "1.1".
            if (plain := _respelled(text)) != text and plain in postings:
                groups.append({x for x in postings[plain] if not _has_text(column[x], plain)})
        return groups

    def _postings_of(self, name: str) -> defaultdict[str, set[int]]:
        if name not in self._postings:
            if name not in self.columns:
                hint = suggest(name, self.columns) if self.columns else "No item has any yet."
                raise DataError(f"there is no attribute {name!r:.80}. {hint}")
            postings = defaultdict(set)
            for item, value in enumerate(self.columns[name]):
                for text in _texts(value):
                    postings[text].add(item)
            self._postings[name] = postings
        return self._postings[name]

    def _evict(self) -> None:
        for key in list(self._cache):
            named = ((name, x) for name, texts in key for x in (*texts, *map(_respelled, texts)))
            if not self._changed.isdisjoint(named):
                del self._cache[key]
        self._changed.clear()


def checked_conditions(where: Any) -> Conditions:
    """
    >>> checked_conditions({"category": "tea", "size": [1, 2.0]})
    (('category', ('tea',)), ('size', ('1', '2')))
    """
    if not isinstance(where, Mapping):
        raise DataError(f"where must be a dict such as {{'category': 'tea'}}, not {where!r:.80}")
    conditions = []
    for name, given in where.items():
        if not isinstance(name, str):
            raise DataError(f"an attribute's name must be text, not {name!r:.80}")
        if (value := given if type(given) is str else _checked_value(given, name)) is None:
            raise DataError(f"where needs a value for {name!r}")
        conditions.append((name, _texts(value)))
    return tuple(conditions)


def checked_items(rows: Iterable[Any]) -> list[Row]:
    """Rows for the catalogue, with values that JSON can hold. No model can refuse them."""
    checked = []
    for number, row in enumerate(rows, 1):
        try:
            checked.append(checked_item(row))
        except DataError as error:
            raise DataError(f"row {number:,}: {error}. No item was changed.") from None
    return checked


def checked_column(name: Any, values: Any, items: int) -> list[Any]:
    """An attribute's values from a saved file."""
    if not isinstance(name, str) or not isinstance(values, list) or len(values) > items:
        raise ValueError("an attribute does not fit the items")
    shared: dict[str, str] = {}
    return [shared.setdefault(x, x) if type(x) is str else _checked_value(x, name) for x in values]


def checked_item(row: Any) -> Row:
    if not isinstance(row, Mapping):
        raise DataError(f"it must be a dict with the key 'item', not {row!r:.80}")
    own: Row = {"item": checked_id(row.get("item"), "item")}
    for name, given in row.items():
        if not isinstance(name, str) or not name:
            raise DataError(f"an attribute's name must be text, not {name!r:.80}")
        if name != "item":
            own[name] = _checked_value(given, name)
        if name not in _RESERVED and name.strip().casefold() in _RESERVED:
            raise DataError(f"write {name.strip().casefold()!r}, not {name!r}")
    if (hidden := own.pop("hidden", None)) is not None:
        if hidden not in (True, False):
            raise DataError(f"hidden must be true or false, not {hidden!r:.80}")
        own["hidden"] = bool(hidden)
    return own


def _checked_value(given: Any, name: str) -> Any:
    if isinstance(given, _SEVERAL):
        values = (_checked_scalar(each, name) for each in given)
        own = [value for value in values if value is not None]
        return sorted(own, key=_text) if isinstance(given, set | frozenset) else own
    return _checked_scalar(given, name)


def _checked_scalar(given: Any, name: str) -> Any:
    if given is None or isinstance(given, str):
        return given if given is None else str.__str__(given)
    if isinstance(given, bool | np.bool_):
        return bool(given)
    if isinstance(given, Integral) and abs(int(given)) < 2**64:
        return int(given)
    if isinstance(given, datetime.date | datetime.time):
        return given.isoformat()
    is_fraction = isinstance(given, Real | Decimal) and not isinstance(given, Integral)
    if is_fraction and not math.isinf(given):
        return None if math.isnan(given) else float(given)
    raise DataError(
        f"{name!r} must be text, a finite number, true or false, or a list of those, not "
        f"{_shown(given)}"
    )


def _shown(given: Any) -> str:
    return "an integer beyond 64 bits" if isinstance(given, Integral) else f"{given!r:.80}"


def _texts(value: Any) -> tuple[str, ...]:
    """What a value is matched by, so that "7" from a URL finds 7 and 7.0."""
    if type(value) is str:
        return (value,)
    values = value if type(value) is list else [] if value is None else [value]
    return tuple(dict.fromkeys(map(_text, values)))


def _respelled(text: str) -> str:
    """The text that a number or a boolean is matched by, from the way that a file may spell it.

    >>> [_respelled(text) for text in ("2.50", "3.00", "TRUE", "007", "Tea")]
    ['2.5', '3', 'true', '007', 'Tea']
    """
    if _TRAILING_ZERO.fullmatch(text):
        return _text(float(text))
    return text.lower() if text.lower() in ("true", "false") else text


def _has_text(value: Any, text: str) -> bool:
    return text in (value if type(value) is list else [value])


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
