"""Pieces of a rule that the array engine hands to DuckDB."""

from typing import Any

import numpy as np

from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.duck.table import Column, Table, joined
from relfit.sql.duck.types import quoted
from relfit.sql.execute.relational import broadcast
from relfit.sql.plan import operators as ops
from relfit.tensor.columns.column import Numbers, common_length
from relfit.tensor.columns.rows import Rows
from relfit.tensor.sharding.pieces import pieces
from relfit.tensor.types import UnsupportedError

# The most that the array engine takes from DuckDB, which can stream a larger table.
MAX_BYTES = 1 << 30


def operation(duck: Duck, op: ops.Sql, *values: Any) -> Column:
    template, columns = op.template, list(values)
    last = quoted(op.given.names[-1]) if columns else ""
    if op.kind == "window":
        template += f" ORDER BY {last}"
    elif op.kind == "aggregate":
        groups = values[-1]
        columns[-1] = Numbers(groups.ids)
        template += f" GROUP BY {last} ORDER BY {last}" * (groups.count != 1)
    count = common_length(columns)
    columns = [broadcast(column, count) for column in columns]
    if op.kind != "expression":
        return _applied(duck, template, Table(op.given, count, columns))
    # DuckDB gets a copy of each row's tensors, even of one that all rows share.
    order, parts = [], []
    for rows, own in pieces(columns, count):
        order.append(rows)
        parts.append(_applied(duck, template, Table(op.given, len(rows), own)))
    if len(parts) == 1:
        return parts[0]
    back = Rows(np.concatenate([rows.index for rows in order])).undone(count)
    return joined(op.type, *parts).take(back)


def _applied(duck: Duck, template: str, table: Table) -> Column:
    try:
        return duck.apply(template, [table] if table.columns else []).columns[0]
    except DuckError as error:
        # In the whole query it might have skipped the row, as by moving a filter before this.
        raise UnsupportedError(str(error)) from None


def subquery(duck: Duck, op: ops.Subquery, *values: Any) -> Table:
    tables = [each for each in values if isinstance(each, Table)]
    indices = [int(each.values[0]) for each in values[len(tables) :]]
    table = duck.apply(op.template, tables, indices, MAX_BYTES)
    if table.schema.types != op.schema.types:
        raise UnsupportedError("types that depend on an index")
    return table
