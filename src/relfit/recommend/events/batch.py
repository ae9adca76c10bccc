"""Events, batches of them, and the checks on their fields."""

import datetime
import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from relfit.arguments import number
from relfit.arrays import Floats
from relfit.errors import DataError, some_of
from relfit.recommend.state.ids import Id, nonempty_id
from relfit.recommend.state.kinds import checked_kind

_NUMERAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")

_IdCheck = Callable[[Any, str], Id]

Positions = dict[str, dict[str, int]]
"""For each source, how far a model has read it. Saved files hold these keys."""


class MissingKeyError(DataError):
    """A JSON object lacks the key of the user, of the item or of the kind."""


@dataclass(frozen=True)
class EventFields:
    """The names of an event's columns or keys, the lowest rating that counts, and the kinds."""

    user: str
    item: str
    time: str | None
    rating: str
    min_rating: float | None
    kind: str | None = None
    kinds: tuple[str, ...] = ()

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
        if self.kind is not None:
            names["kind"] = self.kind
        if self.min_rating is not None:
            names["rating"] = self.rating
        return names


class Event(NamedTuple):
    user: Id
    item: Id
    time: float | None = None
    kind: str | None = None


class Batch(NamedTuple):
    """Events that have been checked, and the source's position after them."""

    users: pa.Array | list[Id]
    items: pa.Array | list[Id]
    positions: Positions
    rejected: int = 0
    times: Floats | list[float | None] | None = None
    kinds: pa.Array | list[str | None] | None = None


def batch_of_events(events: Sequence[Event], positions: Positions, rejected: int = 0) -> Batch:
    users, items, times, kinds = map(list, zip(*events, strict=True) if events else [()] * 4)
    return Batch(users, items, positions, rejected, times, kinds)


def checked_events(
    rows: Sequence[Any], kinds: Collection[str], check_id: _IdCheck = nonempty_id
) -> list[Event]:
    events = []
    for place, row in enumerate(rows, 1):
        try:
            if not isinstance(row, tuple | list) or not 2 <= len(row) <= 4:
                raise DataError(
                    f"it must be a pair (user, item), with perhaps a time and then a kind, not "
                    f"{row!r:.80}"
                )
            events.append(_checked_event(Event(*row), kinds, check_id))
        except DataError as error:
            raise DataError(f"row {place:,}: {error}. None was learned.") from None
    return events


def _checked_event(given: Event, kinds: Collection[str], check_id: _IdCheck = nonempty_id) -> Event:
    user, item = check_id(given.user, "user"), check_id(given.item, "item")
    time = None if given.time is None else checked_time(given.time)
    return Event(user, item, time, checked_kind(given.kind, kinds))


def event_from_json(row: dict[str, Any], fields: EventFields) -> Event:
    """The event in a JSON object."""
    for role, key in (("user", fields.user), ("item", fields.item)):
        if key not in row:
            raise MissingKeyError(f"the {role} is missing: {key!r} is not among {list(row)!r:.80}")
    time = None if fields.time is None else row.get(fields.time)
    kind = None if fields.kind is None else row.get(fields.kind)
    if fields.kinds and fields.kind not in row:
        raise MissingKeyError(
            f"the kind is missing: {fields.kind!r} is not among {list(row)!r:.80}. The kinds are "
            f"{some_of(fields.kinds, len(fields.kinds))}"
        )
    return _checked_event(Event(row[fields.user], row[fields.item], time, kind), fields.kinds)


def checked_time(given: Any) -> float:
    """A number as it is, or a timestamp in seconds. One without a zone is taken to be in UTC.

    >>> checked_time("1970-01-01T01:00:05+01:00"), checked_time(7)
    (5.0, 7.0)
    """
    if type(given) is float and math.isfinite(given):
        return given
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
