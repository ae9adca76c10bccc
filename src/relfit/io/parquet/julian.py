"""Dates before 15 October 1582, which Spark 2 stores by the Julian calendar."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from relfit.io.arrow import constant

_FIRST_GREGORIAN_DAY = -141_427
_JULIAN_MARCH_OF_YEAR_0 = -719_470
_TICKS_A_DAY = {"ms": 86_400_000, "us": 86_400_000_000}


def julian_columns(properties: Mapping[bytes, bytes], columns: Sequence[Any]) -> list[str]:
    """Those of a Parquet file's columns whose early dates are Julian, by what Spark noted there."""
    if not (written_by := properties.get(b"org.apache.spark.version")):
        return []
    version = [int(number) for number in re.findall(rb"\d+", written_by)]
    int96 = version < [3, 1] or b"org.apache.spark.legacyINT96" in properties
    others = version < [3] or b"org.apache.spark.legacyDateTime" in properties
    return [
        column.path
        for column in columns
        if (int96 and column.physical_type == "INT96")
        or (others and column.logical_type.type in ("DATE", "TIMESTAMP"))
    ]


def from_julian(moments: pa.Array) -> pa.Array:
    """The Gregorian dates or timestamps with the same year, month and day."""

    def number(value: int) -> pa.Scalar:
        return constant(str(value), pa.int64())

    is_date = moments.type == pa.date32()
    day = 1 if is_date else _TICKS_A_DAY[moments.type.unit]
    storage = pa.int32() if is_date else pa.int64()
    ticks = moments.view(storage).cast(pa.int64())
    elapsed = pc.subtract(ticks, number(_JULIAN_MARCH_OF_YEAR_0 * day))
    centuries = pc.divide(elapsed, number(36_525 * day))
    # The calendars drift apart by a day in three centuries of four, and agree in the third.
    drift = pc.subtract(pc.subtract(centuries, pc.divide(centuries, number(4))), number(2))
    early = pc.less(ticks, number(_FIRST_GREGORIAN_DAY * day))
    moved = pc.if_else(early, pc.subtract(ticks, pc.multiply(drift, number(day))), ticks)
    return moved.cast(storage).view(moments.type)
