"""Quicker ways to find the rows that a condition selects."""

from relfit.sql.duck.types import WHOLE
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import number
from relfit.sql.plan.nodes import Node, Plan


def look_up_equal(plan: Plan) -> Plan:
    """`WHERE t = i` searches an index of `t`, which is built once."""

    def rule(node: Node) -> Node | None:
        match node:
            case Node(ops.Filter(), (Node(ops.Predicate("="), sides),)):
                column, value = sorted(sides, key=lambda side: side.is_uniform)
                if value.is_uniform and column.type in WHOLE:
                    return ops.Seek()(column, value)
        return None

    return plan.rewritten(rule)


def take_first_of_each(plan: Plan) -> Plan:
    """`QUALIFY row_number() OVER (...) = 1`, and `ORDER BY ... LIMIT 1`, need no sorting."""

    def rule(node: Node) -> Node | None:
        match node:
            case Node(ops.Filter(), (Node(ops.Predicate("=" | "<="), (place, one)),)) if _is_one(
                one
            ):
                match place:
                    case Node(ops.RowNumber(), (groups, Node(ops.Sort(directions), keys))):
                        return _present(ops.Top(directions)(groups, *keys))
                    case Node(ops.RowNumber(), (groups, Node(ops.Stretch()))):
                        return _present(ops.Samples()(groups))
            case Node(
                ops.Compose(),
                (Node(ops.Sort(directions), keys), Node(ops.Limit(), (one, skipped, n))),
            ) if _is_one(one) and skipped is number(0):
                return _present(ops.Top(directions)(ops.OneGroup()(n), *keys))
        return None

    return plan.rewritten(rule)


def _is_one(node: Node) -> bool:
    return isinstance(node.op, ops.Scalar) and node.op.text == "1"


def _present(rows: Node) -> Node:
    return ops.Compose()(rows, ops.Matched()(rows))
