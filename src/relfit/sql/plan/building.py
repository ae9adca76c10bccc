"""Makes the nodes that several stages need, each in its simplest form."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from relfit.sql.duck import types
from relfit.sql.duck.types import FLOATS, NULL, TENSORS, WHOLE
from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import Node
from relfit.tensor.ops.call import built_in

_MAX_EXACT_DIGITS = 15


def number(value: float) -> Node:
    return ops.Scalar(repr(value), "BIGINT" if isinstance(value, int) else "DOUBLE")()


def gather(column: Node, rows: Node) -> Node:
    """Successive choices of rows become one, so that a column is moved once."""
    match column:
        case Node(is_uniform=True):
            return column
        case Node(ops.Gather(), (source, earlier)):
            return ops.Gather()(source, ops.Compose()(earlier, rows))
    return ops.Gather()(column, rows)


def broadcast(column: Node, count: Node) -> Node:
    """A column with so many rows."""
    return ops.Broadcast()(column, count) if column.is_uniform else column


def every_row(count: Node) -> Node:
    return ops.Stretch()(ops.Total()(), count, count)


def negation(condition: Node) -> Node:
    return condition.args[0] if condition.op == ops.Logic("NOT") else ops.Logic("NOT")(condition)


def conjunction(conditions: Sequence[Node]) -> Node:
    return reduce(ops.Logic("AND"), conditions)


def is_not_true(condition: Node) -> Node:
    if isinstance(condition.op, ops.IsNull) or (
        condition.op == ops.Logic("NOT") and isinstance(condition.args[0].op, ops.IsNull)
    ):
        return negation(condition)
    return ops.Logic("OR")(negation(condition), ops.IsNull()(condition))


def call(name: str, *args: Node, dtype: Any = None) -> Node:
    """A built-in function, in the precision of its tensors unless another is given."""
    found = built_in(name, *(types.operand(arg.type) for arg in args))
    return ops.Application(replace(found, dtype=dtype or found.dtype))(*args)


def name_of(node: Node) -> str:
    """The built-in function that a node applies, if it applies one."""
    op = node.op
    return op.call.name if isinstance(op, ops.Application) and op.call.function.is_built_in else ""


def converted(value: Node, kind: str) -> Node | None:
    """A cast that the array engine does itself."""
    if value.type == kind:
        return value
    if value.type == NULL and (kind in WHOLE or kind in FLOATS or kind == "BOOLEAN"):
        return ops.Scalar(None, kind)()
    given, wanted = TENSORS.get(value.type), TENSORS.get(kind)
    if given and wanted and given.rank == wanted.rank:
        return call(wanted.dtype.__name__, value)
    is_decimal = types.is_decimal(value.type)
    if isinstance(value.op, ops.Scalar) and value.op.text and types.is_number(value.type):
        if kind == "DOUBLE" and (not is_decimal or len(value.op.text) <= _MAX_EXACT_DIGITS):
            return ops.Scalar(repr(float(value.op.text)), kind)()
        if kind in WHOLE and value.type in WHOLE:
            low, high = WHOLE[kind]
            return ops.Scalar(value.op.text, kind)() if low <= int(value.op.text) <= high else None
    is_whole = value.type in WHOLE or value.type == "BOOLEAN"
    if kind in FLOATS and (is_whole or value.type in FLOATS or (is_decimal and kind == "DOUBLE")):
        return ops.Cast(kind)(value)
    return ops.Cast(kind)(value) if is_whole and kind in WHOLE else None
