"""Integers too large for a double to hold, such as 64-bit ids.

Formulas compute in doubles. Where a value is an identity, in a factor or a comparison, they go
back to the column's own integers.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from relfit.arrays import Floats
from relfit.errors import DataError

FIRST_INEXACT = 2**53
"""From here on, two integers may round to one double."""


def large_integers(name: str, array: pa.Array) -> pa.Array | None:
    """A column that should hold integers, if some of them are too large for doubles."""
    if not (pa.types.is_int64(array.type) or array.type in (pa.uint64(), pa.float64())):
        return None
    largest = max(abs(end or 0) for end in pc.min_max(array).as_py().values())
    if not FIRST_INEXACT <= largest <= 2**64:
        return None
    if pa.types.is_floating(array.type):
        raise _already_rounded(name, largest)
    return array


def refuse_rounded_ids(name: str, values: Floats) -> None:
    """Among floats that are to be levels, 1e17 is a quantity, but 17 digits are a rounded id."""
    for value in np.unique(values[(np.abs(values) >= FIRST_INEXACT) & (np.abs(values) <= 2.0**64)]):
        if float(f"{value:.15g}") != value:
            raise _already_rounded(name, value)


def _already_rounded(name: str, example: float) -> DataError:
    return DataError(
        f"column {name!r} holds floats such as {example:.0f}, which have lost their last digits, "
        "so it is not known which integers they stand for. Pass them as integers or as text: in "
        "pandas, the type Int64 allows missing values."
    )


def as_objects(array: pa.Array) -> NDArray[Any]:
    """Python's integers, which compare exactly with each other and with floats. NaN is missing."""
    return np.array([np.nan if value is None else value for value in array.to_pylist()], object)


def order(left: NDArray[Any], right: NDArray[Any]) -> Floats:
    """-1, 0 or 1, as `left` is below, at or above `right`; NaN where either is missing."""
    return np.select([left < right, left == right, left > right], [-1.0, 0.0, 1.0], np.nan)


def rounding_error(name: str) -> DataError:
    return DataError(
        f"column {name!r} holds integers beyond 2^53, whose last digits arithmetic in a formula "
        "would lose. Use the column itself, or compute the result as a column of the table."
    )
