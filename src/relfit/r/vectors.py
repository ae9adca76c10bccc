"""R's vectors to Arrow and back.

They cross as bytes, since reticulate's own conversions corrupt missing values and need a NumPy
that matches its build. A vector is a dict of its `type` and `bytes`, with `levels` for text.
"""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.io.conversion import as_text

Vector = dict[str, Any]

_NA_INTEGER = np.iinfo(np.int32).min
_NA_INTEGER64 = np.iinfo(np.int64).min
_MAX_EXACT_INTEGER = 2**53
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def from_r(vector: Vector) -> pa.Array:
    kind, data = vector["type"], vector["bytes"]
    if kind in ("integer", "logical", "factor", "character"):
        numbers = np.frombuffer(data, np.int32)
        array = pa.array(numbers, mask=numbers == _NA_INTEGER)
        if kind in ("integer", "logical"):
            return array if kind == "integer" else array.cast(pa.bool_())
        codes, levels = pc.subtract(array, np.int32(1)), pa.array(vector["levels"], pa.string())
        is_factor = kind == "factor"
        return pa.DictionaryArray.from_arrays(codes, levels) if is_factor else levels.take(codes)
    if kind == "integer64":
        numbers = np.frombuffer(data, np.int64)
        return pa.array(numbers, mask=numbers == _NA_INTEGER64)
    values = np.frombuffer(data, np.float64)
    if kind == "matrix":
        rows = values.reshape(vector["columns"], -1).T
        return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), vector["columns"])
    if kind == "double":
        return pa.array(values, from_pandas=True)
    missing = ~np.isfinite(values)
    values = np.where(missing, 0, values)
    if kind == "Date":
        return pa.array(np.floor(values).astype(np.int32), mask=missing).view(pa.date32())
    ticks = pa.array(np.round(values * 1e6).astype(np.int64), mask=missing)
    return ticks.view(pa.timestamp("us", "UTC"))


def to_r(value: Any) -> Any:
    """Arrays and tables as vectors, at any depth. R's integers are too short for Python's."""
    if isinstance(value, pa.Table):
        columns = [_column(column.combine_chunks()) for column in value.columns]
        return {"type": "table", "names": value.column_names, "columns": columns}
    if isinstance(value, pa.Array):
        return _column(value)
    if isinstance(value, np.ndarray) and value.ndim:
        shape = {"dim": list(value.shape)} if value.ndim > 1 else {}
        return _column(pa.array(value.ravel("F"), from_pandas=True)) | shape
    if isinstance(value, Mapping):
        return {"type": "list", "names": list(value), "items": [to_r(x) for x in value.values()]}
    if isinstance(value, list | tuple):
        if value and all(isinstance(item, str) for item in value):
            return list(value)
        return {"type": "list", "names": None, "items": [to_r(item) for item in value]}
    if isinstance(value, np.generic):
        value = value.item()
    return float(value) if type(value) is int else value


def parameter(vector: Vector) -> Any:
    """A vector as the value of a SQL parameter: a scalar if it has one element."""
    values = from_r(vector).to_pylist()
    values = [x.replace(tzinfo=None) if isinstance(x, datetime.datetime) else x for x in values]
    return values[0] if len(values) == 1 and vector["type"] != "matrix" else values


def _column(array: pa.Array) -> Vector:
    kind, types = array.type, pa.types
    if types.is_boolean(kind) or types.is_null(kind):
        return _integers("logical", array)
    if types.is_signed_integer(kind) and kind.bit_width <= 32:
        return _integers("integer", array)
    if kind == pa.int64() and (pc.max(pc.abs(array)).as_py() or 0) > _MAX_EXACT_INTEGER:
        return {"type": "integer64", "bytes": _bytes(array.fill_null(_NA_INTEGER64))}
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return _doubles("double", array)
    if types.is_date(kind):
        return _doubles("Date", array.cast(pa.date32()).view(pa.int32()))
    if types.is_timestamp(kind):
        return _doubles("POSIXct", array.view(pa.int64()), _TICKS_A_SECOND[kind.unit])
    if types.is_struct(kind):
        return dict(to_r(pa.Table.from_struct_array(array)))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = _integers("integer", pc.list_value_length(array))
        return {"type": "lists", "lengths": lengths, "values": _column(array.flatten())}
    is_factor = types.is_dictionary(kind)
    coded = array if is_factor else as_text(array).dictionary_encode()
    codes = _integers("factor" if is_factor else "character", pc.add(coded.indices, 1))
    return codes | {"levels": as_text(coded.dictionary).to_pylist()}


def _integers(kind: str, array: pa.Array) -> Vector:
    return {"type": kind, "bytes": _bytes(array.cast(pa.int32()).fill_null(_NA_INTEGER))}


def _doubles(kind: str, array: pa.Array, divisor: float = 1) -> Vector:
    values = np.array(array.cast(pa.float64(), safe=False)) / divisor
    missing = _integers("integer", pc.indices_nonzero(array.is_null()))
    return {"type": kind, "bytes": bytearray(values), "missing": missing}


def _bytes(array: pa.Array) -> bytearray:
    return bytearray(array.to_numpy())
