"""Python values as SQL, for `$parameters`."""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from relfit.errors import SqlError
from relfit.tensor.columns.arrow import as_tensor


class Spelled(str):
    """A value that is known by its SQL alone."""


def checked(params: Mapping[str, object] | None) -> dict[str, Any]:
    """A snapshot of the values, by their names in lower case, with NumPy's scalars as Python's."""
    if params is None:
        return {}
    if not isinstance(params, Mapping):
        raise SqlError(f"params must be a dict, such as {{'rate': 0.1}}, not {params!r}")
    return {str(name).lower().removeprefix("$"): _plain(value) for name, value in params.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64) and isinstance(value.item(), int):
        return value.astype(f"{value.dtype.kind}8[us]").item()  # In nanoseconds, it gives a number.
    if isinstance(value, np.generic | np.ndarray):
        return value.copy() if value.ndim else value.item()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return {k: _plain(item) for k, item in value.items()} if isinstance(value, dict) else value


def literal(value: Any) -> str:
    """An expression for a value. A NumPy array is a tensor, and a list is a list.

    >>> print(literal(["it's", None]), literal(0.1))
    ['it''s', NULL] CAST('0.1' AS DOUBLE)
    """
    match value:
        case Spelled():
            return value
        case None:
            return "NULL"
        case bool() | int():
            return f"({value})"
        case float():
            return f"CAST('{value}' AS DOUBLE)"
        case Decimal() if value.is_finite():
            return f"({value:f})"
        case str():
            return " || chr(0) || ".join(
                f"'{part}'" for part in value.replace("'", "''").split("\0")
            )
        case UUID():
            return f"UUID '{value}'"
        case bytes():
            return f"from_hex('{value.hex()}')"
        case datetime.datetime():
            return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value}'"
        case datetime.date() | datetime.time():
            return f"{'DATE' if isinstance(value, datetime.date) else 'TIME'} '{value}'"
        case datetime.timedelta():
            return f"to_microseconds({value // datetime.timedelta(microseconds=1)})"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case dict() if value:
            return f"{{{', '.join(f'{literal(str(k))}: {literal(v)}' for k, v in value.items())}}}"
        case np.ndarray():
            array = as_tensor(value, "a parameter")
            kind = ("FLOAT" if array.itemsize == 4 else "DOUBLE") + "[]" * array.ndim
            return (
                f"{'vector' if array.ndim == 1 else 'matrix'}(CAST('{array.tolist()}' AS {kind}))"
            )
    raise SqlError(f"a parameter cannot be of type {type(value).__name__}")
