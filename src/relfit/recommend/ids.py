"""Users and items as they are named outside, and the small numbers that stand for them inside."""

import hashlib
import re
from array import array
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Codes
from relfit.errors import DataError

Id = int | str

LONGEST = 4000
# From these on, a float stands for several whole numbers.
EXACT_BELOW = {np.float32: 2**24, np.float64: 2**53, float: 2**53}
_TOO_LARGE = 10**LONGEST
_KEYED_AS_TEXT = 10**18
_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def checked_id(given: Any, what: str) -> Id:
    """An id as plain text or a plain integer.

    >>> checked_id(np.int32(7), "user"), checked_id(7.0, "user"), checked_id("007", "user")
    (7, 7, '007')
    """
    if type(given) is int and abs(given) < _TOO_LARGE:
        return given
    if isinstance(given, str):
        if len(given) <= LONGEST:
            return str.__str__(given)
    elif isinstance(given, Integral) and not isinstance(given, bool):
        if abs(int(given)) < _TOO_LARGE:
            return int(given)
    elif type(given) in EXACT_BELOW and given.is_integer():
        if abs(given) < EXACT_BELOW[type(given)]:
            return int(given)
        raise DataError(f"the {what} {given} is a float too large to be exact: give it as text")
    elif given is None or (isinstance(given, float) and given != given):
        raise DataError(f"the {what} is missing")
    else:
        shown = given.item() if isinstance(given, np.generic) else given
        raise DataError(f"the {what} must be text or an integer, not {shown!r:.80}")
    raise DataError(f"the {what} is longer than {LONGEST:,} characters")


def fits_64_bits(name: Id) -> bool:
    return isinstance(name, int) and -(2**63) <= name < 2**63


def _key(name: Id) -> Id:
    """The one spelling that `7` and `"7"` share."""
    if isinstance(name, str):
        return int(name) if _PLAIN_NUMBER.fullmatch(name) else name
    return name if abs(name) < _KEYED_AS_TEXT else str(name)


def part_of(name: Id, parts: int) -> int:
    """The row of a user, or the column of an item. It is the same on every machine.

    >>> part_of(7, 50), part_of("7", 50), part_of("007", 50)
    (5, 5, 17)
    """
    if parts == 1:
        return 0
    digest = hashlib.blake2b(str(name).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little") % parts


class Ids:
    """Gives each id a code, in order of arrival, and a part of the grid with a place in it."""

    def __init__(self, what: str, parts: int):
        self.what = what
        self.names: list[Any] = []
        self.parts = array("i")
        self.places = array("i")
        self._codes: dict[Id, int] = {}
        self.sizes = [0] * parts

    def restore(self, names: Iterable[Id | None], parts: Iterable[int]) -> None:
        """Take back the `names` and `parts` of a saved model."""
        for name, part in zip(names, parts, strict=True):
            if part < 0 or (name is not None and self.find(name) is not None):
                raise ValueError(f"the {self.what} {name!r} is out of place")
            if name is not None:
                self._codes[_key(name)] = len(self.names)
            self._append(name, part)

    def __len__(self) -> int:
        return len(self._codes)

    def find(self, given: Any) -> int | None:
        """The code of an id, if it has one."""
        # True and 1 are one key to a dict, so other types take the long way.
        kind = type(given)
        if (kind is int or kind is str) and (code := self._codes.get(given)) is not None:
            return code
        return self._codes.get(_key(checked_id(given, self.what)))

    def add(self, given: Any) -> int:
        """The code of an id, which is new if the id is."""
        name, new = checked_id(given, self.what), len(self.names)
        if (code := self._codes.setdefault(_key(name), new)) == new:
            self._append(name, part_of(name, len(self.sizes)))
        return code

    def add_all(self, given: pa.Array | list[Id]) -> Codes:
        """The codes of ids that have been checked."""
        if isinstance(given, list):
            return self._add_each(given)
        encoded = given.dictionary_encode()
        codes = self._add_each(encoded.dictionary.to_pylist())
        return codes.take(np.from_dlpack(encoded.indices).view(np.int32))

    def locate(self, given: Any) -> tuple[int, int]:
        """The part of an id, and its place there or, if it is unknown, -1."""
        if (code := self.find(given)) is None:
            return part_of(checked_id(given, self.what), len(self.sizes)), -1
        return self.parts[code], self.places[code]

    def remove(self, code: int) -> None:
        """Drop an id. Its code and its place are never used again."""
        del self._codes[_key(self.names[code])]
        self.names[code] = None

    def _add_each(self, names: list[Id]) -> Codes:
        known = zip(names, map(self._codes.get, names), strict=True)
        return np.array(
            [self.add(name) if code is None else code for name, code in known], np.int32
        )

    def _append(self, name: Id | None, part: int) -> None:
        self.names.append(name)
        self.parts.append(part)
        self.places.append(self.sizes[part])
        self.sizes[part] += 1
