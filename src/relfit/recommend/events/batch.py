"""Events, batches of them, and the checks on their fields."""

import datetime
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from relfit.arguments import number
from relfit.errors import DataError
from relfit.recommend.state.ids import Id, checked_id

_NUMERAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")

Positions = dict[str, dict[str, int]]
"""For each source, how far a model has read it. Saved files hold these keys."""


class MissingKeyError(DataError):
    """A JSON object lacks the key of the user or of the item."""


@dataclass(frozen=True)
class EventFields:
    """The names of an event's columns or keys, and the lowest rating that counts."""

    user: str
    item: str
    time: str | None
    rating: str
    min_rating: float | None

    def __post_init__(self) -> None:
        for option, name in self.in_use().items():
            if not isinstance(name, str):
                raise DataError(f"{option}= must name a column, not {name!r:.80}")
        if self.user == self.item:
            raise DataError(f"user= and item= both name the column {self.user!r}")
        if self.min_rating is not None:
            number("min_rating", self.min_rating, (-math.inf, math.inf))

    def in_use(self) -> dict[str, Any]:
        """The name that each option gives, for the options that are needed."""
        names = {"user": self.user, "item": self.item}
        if self.time is not None:
            names["time"] = self.time
        if self.min_rating is not None:
            names["rating"] = self.rating
        return names


class Event(NamedTuple):
    user: Id
    item: Id
    time: float | None


class Batch(NamedTuple):
    """Events whose ids have been checked, and the source's position after them."""

    users: pa.Array | list[Id]
    items: pa.Array | list[Id]
    positions: Positions
    rejected: int = 0


def batch_of_pairs(pairs: list[Any]) -> Batch:
    batch = Batch([], [], {})
    for row, pair in enumerate(pairs, 1):
        try:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise DataError(f"it must be a pair (user, item), not {pair!r:.80}")
            batch.users.append(checked_id(pair[0], "user"))
            batch.items.append(checked_id(pair[1], "item"))
        except DataError as error:
            raise DataError(f"row {row:,}: {error}. None was learned.") from None
    return batch


def event_from_json(row: dict[str, Any], fields: EventFields) -> Event:
    """The event in a JSON object."""
    for role, key in (("user", fields.user), ("item", fields.item)):
        if key not in row:
            raise MissingKeyError(f"the {role} is missing: {key!r} is not among {list(row)!r:.80}")
    time = None if fields.time is None else row.get(fields.time)
    user, item = checked_id(row[fields.user], "user"), checked_id(row[fields.item], "item")
    return Event(user, item, None if time is None else checked_time(time))


def checked_time(given: Any) -> float:
    """A number as it is, or a timestamp in seconds. One without a zone is taken to be in UTC.

    >>> checked_time("1970-01-01T01:00:05+01:00"), checked_time(7)
    (5.0, 7.0)
    """
    time = given
    with suppress(ValueError, OverflowError):
        if isinstance(time, np.datetime64):
            time = time.astype("datetime64[us]").item()
        if isinstance(time, str):
            is_number = _NUMERAL.fullmatch(time)
            time = float(time) if is_number else datetime.datetime.fromisoformat(time)
        if type(time) is datetime.date:
            time = datetime.datetime.combine(time, datetime.time())
        if isinstance(time, datetime.datetime):
            time = time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
        if isinstance(time, Real | Decimal) and not isinstance(time, bool) and math.isfinite(time):
            return float(time)
    raise DataError(f"the time must be a number or a timestamp, not {given!r:.80}")
