"""A table a few rows at a time, since workers may hold more of it than this process can."""

import math
from collections.abc import Iterator

import numpy as np

from relfit.sql.duck.table import Column, Table
from relfit.tensor.columns.column import Tensors
from relfit.tensor.columns.rows import Rows

_PIECE_BYTES = 32 << 20


def pieces(table: Table) -> Iterator[Table]:
    columns = table.columns
    shapes = [column.first_shape for column in columns if isinstance(column, Tensors)]
    row_bytes = sum(8 * math.prod(shape) for shape in shapes if shape)
    step = max(1, _PIECE_BYTES // max(row_bytes, 1))
    for start in range(0, table.count, step):
        rows = Rows(np.arange(start, min(start + step, table.count)))
        yield Table(table.schema, len(rows), [_apart(column.take(rows)) for column in columns])


def _apart(column: Column) -> Column:
    """The column, such that reading it fetches no other block from the workers."""
    if isinstance(column, Tensors) and column.store.is_remote:
        return column.store.joined([column])
    return column
