"""Finding the columns of a table that hold the user, item, time and rating."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.errors import DataError, suggest
from relfit.io import Source
from relfit.io.letter_case import spellings
from relfit.recommend.events.batch import EventFields
from relfit.recommend.state.ids import fits_64_bits

# Both match names as `_words` spells them.
_UNIT = r"( ?(s|ms|us|ns|secs?|seconds|millis|utc|unix|epoch))?"
_EVENT_TIME = re.compile(
    rf"(event ?|unix ?)?(time ?stamp|date ?time|date|ts){_UNIT}|(event|unix) ?time{_UNIT}"
)
_MAYBE_A_TIME = re.compile(
    rf"(time ?stamp|(?<!run)(?<!life)time|(?<!up)(?<!candi)date|\b(ts|dt|at|day|epoch)){_UNIT}$"
)


def resolve_fields(fields: EventFields, source: Source) -> EventFields:
    """The fields as the header spells them, and with no time if the default column is absent.

    A default name matches in any letter case, since a missed `Time` would go unnoticed.
    """
    wanted = fields.in_use()
    respelled = spellings(source.names, wanted.values())
    own: dict[str, Any] = {option: respelled.get(name, name) for option, name in wanted.items()}
    for option in wanted:
        if own[option] != option or option in source.names:
            continue
        others = [n for n in source.names if _normalized(n) == option and n not in own.values()]
        advice = f"Say which is the {option}, with {option}= or --{option}."
        if len(others) > 1:
            both = f"{others[0]!r} and {others[1]!r}"
            raise DataError(f"{source.label} has the columns {both}. {advice}")
        if not others and option != "time":
            hint = suggest(option, source.names)
            raise DataError(f"{source.label} has no column {option!r}. {hint} {advice}")
        own[option] = others[0] if others else None
    return replace(fields, **own)


def time_candidates(source: Source, fields: EventFields) -> list[str]:
    """In a table with no column `time`, those that may hold the events' times.

    A name such as `timestamp` comes before one such as `release_date`, or a column of dates.
    """
    others = [name for name in source.names if name not in fields.in_use().values()]
    if evident := list(filter(is_event_time, others)):
        return evident
    named = [name for name in others if _MAYBE_A_TIME.search(_words(name))]
    rest = [name for name in others if name not in named]
    with suppress(DataError):
        source.schema(rest)  # One reading of a text file, in place of one for each column.
    return named + [name for name in rest if _holds_dates(source, name)]


def is_event_time(name: str) -> bool:
    """Whether a column's name can only mean the time of the event.

    >>> [is_event_time(name) for name in ("Timestamp", "eventTime", "ts_ms", "watch_time")]
    [True, True, True, False]
    """
    return bool(_EVENT_TIME.fullmatch(_words(name)))


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().casefold()


def _holds_dates(source: Source, name: str) -> bool:
    with suppress(DataError):
        return bool(pa.types.is_temporal(source.schema([name]).field(0).type))
    return False


def with_plain_ids(data: Any, fields: EventFields) -> Any:
    """Data in memory, with its id columns converted to types that `read` leaves unchanged.

    `read` would turn categorical integers into text, and refuse integers mixed with text.
    """
    ids = {_normalized(fields.user), _normalized(fields.item)}

    def among(names: Iterable[Any]) -> list[str]:
        return [name for name in names if isinstance(name, str) and _normalized(name) in ids]

    if isinstance(data, pa.Table):
        for at, field in enumerate(data.schema):
            if among([field.name]) and pa.types.is_dictionary(field.type):
                data = data.set_column(at, field.name, data[at].cast(field.type.value_type))
    elif isinstance(data, Mapping):
        return {**data, **{name: _decode_ids(data[name]) for name in among(data)}}
    elif hasattr(data, "assign") and hasattr(data, "iloc") and data.columns.is_unique:
        return data.assign(**{name: _decode_ids(data[name]) for name in among(data.columns)})
    return data


def _decode_ids(column: Any) -> Any:
    """Decode a categorical. Integers become text if they are mixed with text or pass 64 bits."""
    if hasattr(column, "iloc") and hasattr(column, "cat"):
        column = column.to_numpy()
    if not (isinstance(column, list | tuple) or getattr(column, "dtype", None) is np.dtype(object)):
        return column
    kinds = set(map(type, column))
    whole = {kind for kind in kinds if kind is int or issubclass(kind, np.integer)}
    if not whole or (str not in kinds and all(fits_64_bits(x) for x in column if type(x) is int)):
        return column
    return [str(x) if type(x) in whole else x for x in column]


def _normalized(name: str) -> str:
    return name.strip().casefold()
