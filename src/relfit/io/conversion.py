"""Converts typed Arrow columns to the few types that the layers above handle."""

import datetime
import math
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from relfit.errors import DataError
from relfit.io.arrow import TEXT, batch_of, constant, is_number, is_text, optional_strings
from relfit.io.identifiers import Inexact, exact_type, refuse_rounded

_ASKED = {
    "text": TEXT,
    "number": pa.float64(),
    "integer": pa.int64(),
    "logical": pa.bool_(),
    "date": pa.timestamp("us"),
}
_SUBSTITUTES = {
    pa.string_view(): pa.large_string(),
    pa.binary_view(): pa.large_string(),
    pa.binary(): pa.string(),
    pa.large_binary(): pa.large_string(),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


def column_type(
    label: str, name: str, stored: pa.DataType, asked: str | None, values: Iterable[pa.Array]
) -> pa.DataType:
    """`output_type`, but int64 where float64 would round the column's whole numbers."""
    kind = output_type(label, name, stored, asked)
    return kind if asked else exact_type(kind, [stored], values)


def output_type(label: str, name: str, stored: pa.DataType, asked: str | None) -> pa.DataType:
    """The type in which a column comes out, given what `types=` asks of it."""
    plain = _plain(stored)
    if asked in ("dmy", "mdy", "excel-date"):
        raise DataError(
            f"types= gives {name!r} the type {asked!r}, which is for text files and workbooks only"
        )
    if asked and not (asked == "date" and plain and pa.types.is_temporal(plain)):
        return _ASKED[asked]
    if plain is None:
        raise DataError(
            f"column {name!r} of {label} has the type {stored}, which relfit cannot use: "
            "convert it to numbers or text, or leave it out"
        )
    return plain


def _plain(stored: pa.DataType) -> pa.DataType | None:
    types = pa.types
    if isinstance(stored, pa.BaseExtensionType):
        # The bytes under these mean something only to the library that wrote them.
        if stored.extension_name.startswith(("pandas.", "arrow.opaque")):
            return None
        known = {"arrow.uuid": pa.string(), "arrow.bool8": pa.bool_()}
        return known.get(stored.extension_name) or _plain(stored.storage_type)
    if types.is_run_end_encoded(stored):
        return _plain(stored.value_type)
    if types.is_dictionary(stored):
        return TEXT
    if types.is_decimal(stored):
        return pa.float64() if stored.scale > 0 else pa.int64()
    if types.is_list(stored) or types.is_large_list(stored) or types.is_fixed_size_list(stored):
        item = pa.float64() if types.is_decimal(stored.value_type) else _plain(stored.value_type)
        if item is None or not (is_number(item) or item in (pa.null(), pa.bool_())):
            return None
        item = item if is_number(item) else pa.float64()
        if types.is_fixed_size_list(stored):
            return pa.list_(item, stored.list_size)
        return pa.list_(item) if types.is_list(stored) else pa.large_list(item)
    if is_number(stored) or is_text(stored) or types.is_timestamp(stored):
        return _SUBSTITUTES.get(stored, stored)
    return stored if stored in (pa.null(), pa.bool_(), pa.date32()) else _SUBSTITUTES.get(stored)


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """The type that holds a column of two files, if there is one."""
    if is_text(first) and is_text(second):
        return TEXT
    if is_number(first) and is_number(second) and first != second:
        whole = all(pa.types.is_integer(kind) for kind in (first, second))
        return pa.int64() if whole else pa.float64()
    try:
        schemas = [pa.schema([("", first)]), pa.schema([("", second)])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def conformed(schema: pa.Schema, label: str, batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch's columns, converted to the types of `schema`."""
    needs_a_look = any(kind == TEXT or _is_temporal(kind) for kind in schema.types)
    if not needs_a_look and batch.schema.equals(schema, check_metadata=True):
        return batch
    columns = []
    for field in schema:
        try:
            columns.append(converted(batch.column(field.name), field.type))
        except (pa.ArrowException, Inexact) as error:
            wanted = "text" if is_text(field.type) else field.type
            advice = ""
            if field.type == pa.int64() and not isinstance(error, Inexact):
                advice = f'. Give types={{"{field.name}": "text"}} for codes, or "number" to round'
            raise DataError(
                f"column {field.name!r} of {label} cannot be read as {wanted}: {error}{advice}"
            ) from None
    return batch_of(columns, schema.names, batch.num_rows)


def converted(column: pa.Array, target: pa.DataType) -> pa.Array:
    """The column in the target type. Only a conversion to float64 may round."""
    if column.type == pa.uuid():
        column = as_text(column)
    elif isinstance(column, pa.ExtensionArray):
        column = column.storage
    elif pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if _is_temporal(column.type):
        column = _finite(column)
    if target in (TEXT, pa.int64()):
        refuse_rounded(column)
    if target == TEXT:
        return _encoded(column)
    if column.type == target:
        return column
    if pa.types.is_dictionary(column.type):
        column = _encoded(column).dictionary_decode()
    # Arrow's direct cast of a decimal can miss the nearest double, and `x == 0.3` finds nothing.
    if pa.types.is_decimal(column.type) and target == pa.float64():
        column = column.cast(pa.string())
    elif pa.types.is_nested(column.type) and pa.types.is_decimal(column.type.value_type):
        column = column.cast(pa.large_list(pa.string()))
    return column.cast(target, safe=target != pa.float64())


def _is_temporal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date32(kind) or pa.types.is_timestamp(kind))


def _finite(moments: pa.Array) -> pa.Array:
    """DuckDB gives 'infinity' as the largest number that fits. It is missing here."""
    bits = moments.type.bit_width
    ticks = moments.view(pa.int32() if bits == 32 else pa.int64())
    infinite = pc.equal(pc.abs(ticks), constant(str(2 ** (bits - 1) - 1), ticks.type))
    return pc.if_else(infinite, pa.nulls(len(ticks)), moments) if infinite.true_count else moments


def _encoded(column: pa.Array) -> pa.Array:
    if pa.types.is_decimal32(column.type) or pa.types.is_decimal64(column.type):
        column = column.cast(pa.decimal128(column.type.precision, column.type.scale))
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    if column.type == TEXT and not column.dictionary.null_count:
        return column
    # Encoding the labels drops a null among them, and merges those that print alike.
    return as_text(column.dictionary).dictionary_encode().take(column.indices)


def as_text(values: pa.Array) -> pa.Array:
    """Values as R would print them. NaN becomes missing."""
    texts = pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null()
    if values.type in texts or pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if values.type == pa.float32():
        values = values.cast(pa.string()).cast(pa.float64())
    return optional_strings(map(label_of, values.to_pylist()))


def label_of(value: object) -> str | None:
    """One value as R would print it, but with every digit of a whole number that R would round.

    >>> label_of(1e15), label_of(1e15 + 1)
    ('1e+15', '1000000000000001')
    """
    text = printed(value)
    if text and isinstance(value, float) and value.is_integer() and float(text) != value:
        return str(int(value))
    return text


def printed(value: object) -> str | None:
    """One value as R would print it.

    >>> [printed(value) for value in (True, 2.0, 0.1 + 0.2, 100000.0, 0.0001)]
    ['TRUE', '2', '0.3', '1e+05', '1e-04']
    """
    if value is None or value != value:
        return None
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
    if not isinstance(value, float):
        return str(value)
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value + 0.0:.14e}".split("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    decimals = len(mantissa.partition(".")[2]) - int(exponent)
    return min(f"{value + 0.0:.{max(decimals, 0)}f}", f"{mantissa}e{exponent}", key=len)
