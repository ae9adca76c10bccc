"""The ids of users and items, and the dense integer codes that kernels use for them."""

import hashlib
import re
import zlib
from array import array
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Codes
from relfit.errors import DataError
from relfit.recommend.state.code_cache import UNKNOWN, CodeCache
from relfit.recommend.state.interactions import Counts

Id = int | str

MAX_ID_LENGTH = 4000
# From these on, several integers round to one float.
EXACT_BELOW = {np.float32: 2**24, np.float64: 2**53, float: 2**53}
_TOO_LARGE = 10**MAX_ID_LENGTH
_KEYED_AS_TEXT = 10**18
_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def checked_id(given: Any, role: str) -> Id:
    """An id as plain text or a plain integer.

    >>> checked_id(np.int32(7), "user"), checked_id(7.0, "user"), checked_id("007", "user")
    (7, 7, '007')
    """
    if type(given) is int and abs(given) < _TOO_LARGE:
        return given
    if isinstance(given, str):
        if len(given) <= MAX_ID_LENGTH:
            return str.__str__(given)
    elif isinstance(given, Integral) and not isinstance(given, bool):
        if abs(int(given)) < _TOO_LARGE:
            return int(given)
    elif type(given) in EXACT_BELOW and given.is_integer():
        if abs(given) < EXACT_BELOW[type(given)]:
            return int(given)
        raise DataError(f"the {role} {given} is a float too large to be exact: give it as text")
    elif given is None or (isinstance(given, float) and given != given):
        raise DataError(f"the {role} is missing")
    else:
        shown = given.item() if isinstance(given, np.generic) else given
        raise DataError(f"the {role} must be text or an integer, not {shown!r:.80}")
    raise DataError(f"the {role} is longer than {MAX_ID_LENGTH:,} characters")


def nonempty_id(given: Any, role: str) -> Id:
    """An id that may be learned. Empty text would make all who lack an id into one."""
    if (id_ := checked_id(given, role)) == "":
        raise DataError(f"the {role} is empty")
    return id_


def fits_64_bits(id_: Id) -> bool:
    return isinstance(id_, int) and -(2**63) <= id_ < 2**63


def id_column(ids: list[Id]) -> pa.Array:
    """Integers if all of them fit 64 bits, and otherwise text, which names the same ids."""
    if all(map(fits_64_bits, ids)):
        return pa.array(ids, pa.int64())
    return pa.array([str(id_).encode(errors="replace") for id_ in ids], pa.string())


def _int64(column: pa.Array) -> Counts:
    """A copy, since a kernel would be compiled again for a view that is read-only."""
    return np.from_dlpack(column).astype(np.int64)


def _canonical(id_: Id) -> Id:
    """The dictionary key that `7` and `"7"` share."""
    if isinstance(id_, str):
        return int(id_) if _PLAIN_NUMBER.fullmatch(id_) else id_
    return id_ if abs(id_) < _KEYED_AS_TEXT else str(id_)


def partition_of(id_: Id, partitions: int) -> int:
    """The row of a user, or the column of an item. It is the same on every machine.

    >>> partition_of(7, 50), partition_of("7", 50), partition_of("007", 50)
    (5, 5, 17)
    """
    if partitions == 1:
        return 0
    digest = hashlib.blake2b(str(id_).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little") % partitions


def key_of(id_: Id | None) -> int:
    """31 bits that depend on the id alone."""
    return zlib.crc32(str(id_).encode(errors="surrogatepass")) >> 1


class IdIndex:
    """Numbers ids in order of arrival: with a code among all, and a local code in its partition."""

    def __init__(self, role: str, partitions: int):
        self.role = role
        self.ids: list[Any] = []
        self.partitions = array("i")
        self.local_codes = array("i")
        self._codes: dict[Id, int] = {}
        self._cache: CodeCache | None = None
        self.sizes = [0] * partitions

    def restore(self, ids: Iterable[Id | None], partitions: Iterable[int]) -> None:
        """Load the `ids` and `partitions` of a saved model."""
        for id_, partition in zip(ids, partitions, strict=True):
            if partition < 0 or (id_ is not None and self.find(id_) is not None):
                raise ValueError(f"the {self.role} {id_!r} is repeated or misplaced")
            if id_ is not None:
                self._codes[_canonical(id_)] = len(self.ids)
            self._append(id_, partition)

    def __len__(self) -> int:
        return len(self._codes)

    def find(self, given: Any) -> int | None:
        """The code of an id, if it has one."""
        # True and 1 are one key to a dict, so other types are checked first.
        kind = type(given)
        if (kind is int or kind is str) and (code := self._codes.get(given)) is not None:
            return code
        return self._codes.get(_canonical(checked_id(given, self.role)))

    def add(self, given: Any) -> int:
        """The code of an id, which is new if the id is."""
        id_, new = checked_id(given, self.role), len(self.ids)
        if (code := self._codes.setdefault(_canonical(id_), new)) == new:
            self._append(id_, partition_of(id_, len(self.sizes)))
        return code

    def add_all(self, given: pa.Array | list[Id]) -> Codes:
        """The codes of ids that have been checked."""
        if isinstance(given, list):
            known = zip(given, map(self._codes.get, given), strict=True)
            found = [self.add(id_) if code is None else code for id_, code in known]
            return np.array(found, np.int32)
        if not pa.types.is_signed_integer(given.type):
            _, distinct, places = self._add_distinct(given)
            return distinct.take(places)
        cache = self._cache = self._cache or CodeCache()
        codes = cache.find(numbers := _int64(given))
        if len(new := numbers[is_missing := codes == UNKNOWN]):
            # `pa.array` would import pandas.
            column = pa.Array.from_buffers(pa.int64(), len(new), [None, pa.py_buffer(new)])
            ids, distinct, places = self._add_distinct(column)
            cache.add(_int64(ids), distinct)
            codes[is_missing] = distinct.take(places)
        return codes

    def locate(self, given: Any) -> tuple[int, int]:
        """The partition of an id, and its local code, or -1 if it is unknown."""
        if (code := self.find(given)) is None:
            return partition_of(checked_id(given, self.role), len(self.sizes)), -1
        return self.partitions[code], self.local_codes[code]

    def remove(self, given: Any) -> None:
        """Drop a known id. Its codes are never used again."""
        self.ids[self._codes.pop(_canonical(checked_id(given, self.role)))] = None
        self._cache = None

    def _add_distinct(self, given: pa.Array) -> tuple[pa.Array, Codes, Codes]:
        """The distinct ids in order of arrival, their codes, and each row's place among them."""
        encoded = given.dictionary_encode()
        codes = self.add_all(encoded.dictionary.to_pylist())
        return encoded.dictionary, codes, np.from_dlpack(encoded.indices).view(np.int32)

    def _append(self, id_: Id | None, partition: int) -> None:
        self.ids.append(id_)
        self.partitions.append(partition)
        self.local_codes.append(self.sizes[partition])
        self.sizes[partition] += 1
