"""Arrow arrays to NumPy and back, by their buffers: pyarrow's own converters import pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Mask
from relfit.io.arrow import strings


def to_floats(array: pa.Array) -> Floats:
    """Numbers or logicals, with NaN where they are missing. The result may be read-only."""
    if array.type != pa.float64():
        array = array.cast(pa.float64(), safe=False)
    return _filled(array, np.float64, np.nan)


def to_codes(array: pa.Array) -> Codes:
    """Indices, with -1 where they are missing. The result may be read-only."""
    return _filled(array.cast(pa.int32()), np.int32, -1)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """A vector of numbers as an Arrow array."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def from_strings(texts: Sequence[str]) -> pa.Array:
    return strings(texts).cast(pa.large_string())


def bitmap(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def from_mask(mask: Mask) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, bitmap(mask)])


def present(array: pa.Array) -> Mask:
    """Which elements are not null."""
    return to_codes(array.is_valid()).astype(bool)


def positions(wanted: pa.Array, among: pa.Array) -> Codes:
    """Where each of `wanted` stands in `among`, or -1. Neither may hold a value twice."""
    if len(among) <= len(wanted):
        return to_codes(pc.index_in(wanted, value_set=among))
    # Building the hash table costs more than probing it, so build it of the shorter array.
    found = np.full(len(wanted) + 1, -1, np.int32)
    found[to_codes(pc.index_in(among, value_set=wanted))] = np.arange(len(among))
    return found[:-1]


def _filled(array: pa.Array, dtype: type, missing: float) -> NDArray[Any]:
    if not len(array):
        return np.empty(0, dtype)
    values: NDArray[Any] = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))
    values = values[array.offset :]
    return np.where(present(array), values, dtype(missing)) if array.null_count else values
