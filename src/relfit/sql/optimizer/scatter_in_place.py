"""Counts that are grouped, joined to a table and added to it go straight to that table's rows.

In `coalesce(n + change, n) FROM T LEFT JOIN (SELECT k, SUM(one_hot(...)) AS change ... GROUP BY k)
USING (k)`, each row of the subquery looks up its k in T. That saves the grouping and the join.
"""

from relfit.sql.duck.types import WHOLE
from relfit.sql.optimizer.scales import replaced
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import gather
from relfit.sql.plan.nodes import Node, Plan, ordered


def scatter_in_place(plan: Plan) -> Plan:
    return plan.rewritten(_scattered).rewritten(_left_side)


def _scattered(value: Node) -> Node | None:
    if not isinstance(value.op, ops.Update) or value.op.keeps != "always":
        return None
    match value.args:
        case (
            Node(ops.Gather(), (base, Node(ops.Side(0), (pairs,)))),
            Node(ops.Gather(), (Node(ops.ScatterAdd(terms), (groups, *entries)), right)),
            Node(is_uniform=True) as scale,
            *_,
        ) if right is ops.Side(1)(pairs) and _grouping(pairs) is groups:
            args = base, pairs.args[0], scale, groups.args[0], *entries[: 3 * terms]
            if args[1].type in WHOLE:
                rest = replaced(value, [base, args[1], args[3]])
                return ops.ScatterUpdate(terms, rest)(*args, *rest.given)
    return None


def _grouping(pairs: Node) -> Node | None:
    """The groups, for a left join to their one key. It gives each left row once, in order."""
    if pairs.op == ops.Join(True) and len(pairs.args) == 2:
        for groups in ordered(pairs.args[1:]):
            is_by_one_key = groups.op == ops.Group() and len(groups.args) == 1
            if is_by_one_key and pairs.args[1] is gather(groups.args[0], ops.Samples()(groups)):
                return groups
    return None


def _left_side(value: Node) -> Node | None:
    """The table's other columns, and its count, need no join either."""
    match value:
        case Node(ops.Gather(), (column, Node(ops.Side(0), (pairs,)))) if _grouping(pairs):
            return column
        case Node(ops.Length(), (Node(ops.Side(0), (pairs,)),)) if _grouping(pairs):
            return ops.Length()(pairs.args[0])
    return None
