"""`old + scale * change` is written over `old`, in the rows that have a change."""

from typing import Literal

from relfit.sql.optimizer.scales import peeled, replaced
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import is_not_true, name_of, negation, number
from relfit.sql.plan.nodes import Node, Plan

Keeps = Literal["never", "always", "if zeros", "if true"]


def update_in_place(plan: Plan) -> Plan:
    """It may be wrapped in the usual ways to keep the rows that an outer join leaves unmatched."""
    readers = plan.readers()
    columns = ((readers[x] == [None] and x.rank and _update(x)) or x for x in plan.columns)
    return Plan(tuple(columns), plan.count)


def _update(value: Node) -> Node | None:
    keeps: Keeps = "never"
    total, kept, more = value, None, list[Node]()
    if isinstance(value.op, ops.Case):
        test, total, kept = value.args
        if _is_coalesce(value):
            keeps = "always"
        elif _is_input(total):
            keeps, more, total, kept = "if true", [test], kept, total
        else:
            keeps, more = "if true", [is_not_true(test)]
    if name_of(total) not in ("+", "-") or len(total.args) != 2:
        return None
    base, change = total.args
    if keeps == "if true":
        base, change = (x.args[0] if isinstance(x.op, ops.Guard) else x for x in total.args)
    if name_of(total) == "+" and (kept is change or not _is_input(base)):
        base, change = change, base
    if not _is_input(base) or kept not in (None, base) or not change.rank:
        return None
    change, scale = peeled(change, number(1.0 if name_of(total) == "+" else -1.0))
    if kept is None and _is_coalesce(change) and _is_zeros(change.args[2]):
        keeps, (change, *more) = "if zeros", change.args[1:]
    if not base.type == change.type == value.type:
        return None
    rest = replaced(value, [base, change])
    return ops.Update(keeps, rest)(base, change, scale, *more, *rest.given)


def _is_coalesce(value: Node) -> bool:
    return value.op == ops.Case() and value.args[0] is negation(ops.IsNull()(value.args[1]))


def _is_input(value: Node) -> bool:
    return isinstance((value.args[0] if isinstance(value.op, ops.Gather) else value).op, ops.Field)


def _is_zeros(value: Node) -> bool:
    if name_of(value) == "float32" or isinstance(value.op, ops.Guard):
        return _is_zeros(value.args[0])
    return name_of(value) == "zeros"
