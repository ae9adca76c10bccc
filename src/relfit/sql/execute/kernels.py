"""The function that computes each operator's value from the values of its arguments."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from relfit.sql.duck import types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.table import joined
from relfit.sql.execute import (
    foreign,
    grouping,
    joins,
    ordering,
    relational,
    scalars,
    tensors,
    windows,
)
from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import TABLE, Node
from relfit.tensor.columns.column import Numbers
from relfit.tensor.columns.rows import Rows
from relfit.tensor.ops.call import CallTree, built_in


class Kernel(NamedTuple):
    """If it `takes_backend`, that comes before the arguments."""

    function: Callable[..., Any]
    takes_backend: bool = False


_PLAIN: dict[type, Callable[..., Any]] = {
    ops.GroupCount: attrgetter("count"),
    ops.Stretch: relational.stretch,
    ops.Filter: relational.where,
    ops.Seek: joins.where_equal,
    ops.Limit: relational.limit,
    ops.Compose: Rows.then,
    ops.Matched: relational.matched,
    ops.Invert: relational.invert,
    ops.AsRows: relational.as_rows,
    ops.Cross: joins.cross,
    ops.KeepUnmatched: joins.keep_unmatched,
    ops.Group: grouping.group,
    ops.Refine: grouping.refine,
    ops.OneGroup: grouping.one_group,
    ops.GroupsOf: Rows.grouped,
    ops.Samples: attrgetter("samples"),
    ops.Members: attrgetter("rows"),
    ops.MembersWith: grouping.members_with,
    ops.Seed: tensors.seed,
    ops.Gather: lambda column, rows: column.take(rows),
    ops.Broadcast: relational.broadcast,
    ops.Only: relational.only,
    ops.Guard: relational.guard,
    ops.NotNull: relational.not_null,
    ops.Numbering: lambda count: Numbers(np.arange(count)),
    ops.RowNumber: ordering.row_number,
    ops.IsNull: relational.is_null,
    ops.InSubquery: joins.is_in,
    ops.GroupSizes: lambda groups: Numbers(groups.sizes),
}


def kernel(node: Node, duck: Duck) -> Kernel:
    if function := _on_backend(node):
        return Kernel(function, True)
    return Kernel(_PLAIN.get(type(node.op)) or _in_driver(node, duck))


def _in_driver(node: Node, duck: Duck) -> Callable[..., Any]:
    match op := node.op:
        case ops.Subquery():
            return partial(foreign.subquery, duck, op)
        case ops.Sql():
            return partial(foreign.operation, duck, op)
        case ops.Scalar(text, kind):
            return partial(scalars.literal, text, kind)
        case ops.Length():
            return attrgetter("count") if node.args[0].type == TABLE else len
        case ops.Total(start):
            return lambda *counts: start + sum(counts)
        case ops.Sort(directions):
            return partial(ordering.sort, directions)
        case ops.Top(directions, skips_nulls):
            return partial(ordering.top, directions, skips_nulls)
        case ops.Join(is_outer):
            return partial(joins.join, is_outer)
        case ops.Side(number):
            return itemgetter(number)
        case ops.Concatenate():
            return partial(joined, node.type)
        case ops.Case():
            return partial(relational.choose, node.type)
        case ops.Logic(name):
            return partial(scalars.logic, name)
        case ops.Predicate(name):
            return partial(scalars.compare, name)
        case ops.Cast(kind):
            return partial(scalars.cast, kind)
        case ops.IntegerOperation(name):
            return partial(scalars.arithmetic, name, node.type)
        case ops.Extreme(name):
            return partial(scalars.extreme, name)
        case ops.Aggregate(name):
            return scalars.count if name == "count" else partial(scalars.aggregate, name)
        case ops.Update(keeps):
            return lambda base, change, scales, other, *rest: tensors.update(
                keeps, base, change, scales, other
            )
        case ops.ScatterAdd(terms, kind):
            return lambda *values: tensors.scatter_add(kind, *values[: 1 + 3 * terms])
        case ops.ScatterUpdate(terms):
            return lambda *values: tensors.scatter_update(node.type, *values[: 4 + 3 * terms])
    raise AssertionError(f"no kernel for {op}")


def _on_backend(node: Node) -> Callable[..., Any] | None:
    kind = types.operand(node.type)
    match node.op:
        case ops.Application(call):
            term = CallTree.of(call)
            return lambda backend, *columns: backend.evaluate(term, columns)
        case ops.Fused(term, None):
            return lambda backend, *columns: backend.evaluate(term, columns)
        case ops.Fused(term, aggregate):
            averages = aggregate == "avg"
            return lambda backend, *given: backend.evaluate(term, given[:-1], given[-1], averages)
        case ops.Aggregate(name) if node.rank or (name in ("sum", "avg") and node.args[0].is_real):
            return lambda backend, column, groups: backend.reduce(name, column, kind, groups)
        case ops.FrameSum() as op:
            return partial(windows.frame_sum, op, node.type)
        case ops.FrameExtreme(name):
            return partial(windows.frame_extreme, name, node.type)
        case ops.AddPresent():
            return partial(tensors.add_present, CallTree.of(built_in("+", kind, kind)), node.type)
        case ops.Collect(collected):
            return partial(tensors.stack, collected)
        case ops.ZeroFill():
            return partial(tensors.zero_fill, node.type)
    return None
