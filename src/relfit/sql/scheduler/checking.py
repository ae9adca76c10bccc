"""`SET check_values`: stops at the first version that is empty, or holds NULL, NaN or infinity."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from relfit.errors import SqlError
from relfit.sql.duck.table import Table
from relfit.sql.storage.pieces import pieces
from relfit.sql.versions.graph import VersionGraph


def check_values(graph: VersionGraph, version: int, table: Table) -> None:
    """A statement's own query is no version, and may give what it likes."""
    if graph.rule(version).table and (problem := next(_problems(table), None)):
        message = f"{graph.label(version)} {problem}, and check_values is on"
        raise SqlError(message, graph.rule(version).place)


def _problems(table: Table) -> Iterator[str]:
    if not table.count:
        yield "is empty"
    for piece in pieces(table):
        for name, array in zip(table.schema.names, piece.arrays, strict=True):
            yield from (f"holds {value} in its column {name}" for value in _bad_values(array))


def _bad_values(array: pa.Array) -> Iterator[str]:
    kind = array.type
    if array.null_count:
        yield "NULL"
    elif pa.types.is_floating(kind):
        if not np.isfinite(values := array.to_numpy()).all():
            yield "NaN" if np.isnan(values).any() else "infinity"
    elif pa.types.is_struct(kind):
        for field in array.flatten():
            yield from _bad_values(field)
    elif pa.types.is_map(kind):
        yield from _bad_values(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    elif (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    ):
        yield from _bad_values(array.flatten())
