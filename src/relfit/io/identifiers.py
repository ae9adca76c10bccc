"""Keeps integers above 2^53 exact, since float64 would round different ids to one value."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

_EXACT_BELOW = {pa.float64(): 2**53, pa.float32(): 2**24}


class Inexact(ValueError):
    """A column of floats is too large to hold identifiers exactly."""


def exact_type(
    kind: pa.DataType, stored: Sequence[pa.DataType], values: Iterable[pa.Array]
) -> pa.DataType:
    """`kind`, or int64 where float64 would round a column of whole numbers.

    `stored` are the column's types in its files. `values` is read only if one of them is exact and
    has room for such numbers.
    """
    if kind != pa.float64() or not any(map(_has_room, stored)):
        return kind
    large = False
    for column in values:
        if column.null_count == len(column):
            continue
        if not pa.types.is_integer(column.type) and _has_fractions(column):
            return kind
        large = large or (_has_room(column.type) and _largest(column) >= _EXACT_BELOW[kind])
    return pa.int64() if large else kind


def refuse_rounded(column: pa.Array) -> None:
    """Refuse floats so large that distinct whole numbers may have become one already."""
    if (limit := _EXACT_BELOW.get(column.type)) is None:
        return
    if (largest := _largest(column.filter(pc.is_finite(column)))) >= limit:
        raise Inexact(
            f"it holds floats as large as {largest:.17g}, which have lost their last digits, so "
            "distinct identifiers may be equal. Store the column as integers or as text"
        )


def _has_room(kind: pa.DataType) -> bool:
    if pa.types.is_decimal(kind):
        return bool(kind.precision - kind.scale > 15)
    return kind in (pa.int64(), pa.uint64())


def _has_fractions(column: pa.Array) -> bool:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.decimal256(76, column.type.scale))
    return bool(pc.less(pc.abs(pc.trunc(column)), pc.abs(column)).true_count)


def _largest(column: pa.Array) -> float:
    return max(abs(float(extreme.as_py() or 0)) for extreme in pc.min_max(column).values())
