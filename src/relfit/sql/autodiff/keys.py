"""Refuses a join on a column that GRADIENT has replaced with its derivative."""

from collections.abc import Sequence

from relfit.errors import SqlError
from relfit.sql.parse.query import Reference
from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import Node, Plan


def check_keys(plan: Plan, references: Sequence[Reference]) -> None:
    for node in plan.nodes():
        if node.op != ops.Predicate("="):
            continue
        first, second = map(_source, node.args)
        for field, other in ((first, second), (second, first)):
            match field, other.op:
                case Node(ops.Field(_, name), (Node(ops.Version(k)),)), ops.Field(_, same):
                    if references[k].parts and field.is_real and name.lower() == same.lower():
                        raise SqlError(
                            f"{name} is a {field.type}, so GRADIENT has its derivative there, and "
                            f"it cannot be a key. Make it a whole number or text, as in "
                            f"{name}::BIGINT, in the first rule of {references[k].parts[1].table}",
                            references[k].place,
                        )


def _source(column: Node) -> Node:
    while isinstance(column.op, ops.Gather | ops.Cast | ops.Broadcast | ops.Only):
        column = column.args[0]
    return column
