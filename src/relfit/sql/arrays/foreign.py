"""Pieces of a rule that the array engine hands to DuckDB."""

from collections.abc import Sequence

from relfit.sql.arrays.relational import spread
from relfit.sql.duck import types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.table import Column, Table, UnsupportedError
from relfit.sql.duck.types import Schema
from relfit.tensor.columns.column import common_length

# The most that the array engine takes from DuckDB, which can stream a larger table.
MAX_BYTES = 1 << 30


def expression(duck: Duck, template: str, given: Schema, *columns: Column) -> Column:
    """One expression over `columns`."""
    count = common_length(columns)
    full = [column if len(column) == count else spread(column, count) for column in columns]
    return duck.apply(template, [Table(given, count, full)] if columns else []).columns[0]


def subquery(
    duck: Duck,
    template: str,
    schema: Schema,
    reads: Sequence[int],
    tables: Sequence[Table] = (),
    values: Sequence[int] = (),
) -> Table:
    """An item of a FROM clause. Its template's tables are numbered as `reads` are."""
    table = duck.apply(template, [tables[k] for k in reads], values, MAX_BYTES)
    if table.schema.types != schema.types:
        raise UnsupportedError("types that depend on an index")
    return table


QUERIES = (expression, subquery)


def null(duck: Duck, kind: str) -> Column:
    return duck.query(f"SELECT {types.cast('NULL', kind)}").columns[0]
