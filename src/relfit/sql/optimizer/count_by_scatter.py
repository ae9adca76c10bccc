"""`SUM(one_hot(a, n) - one_hot(b, n))` touches two elements for each row, not n."""

from dataclasses import replace

from relfit.sql.optimizer.scales import negated, peeled, replaced
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import name_of, number
from relfit.sql.plan.nodes import Node, Plan


def count_by_scatter(plan: Plan) -> Plan:
    return plan.rewritten(_scattered)


def _scattered(value: Node) -> Node | None:
    match value:
        case Node(ops.Application() as cast, (Node(ops.ScatterAdd() as op, args),)):
            if name_of(value) == "float32":
                rest = op.replaced._replace(output=cast(op.replaced.output))
                return replace(op, type=value.type, replaced=rest)(*args)
        case Node(ops.Aggregate("sum"), (terms, groups)) if value.rank == 1:
            if entries := _entries(terms):
                rest = replaced(value, [groups, *entries[::3]])
                return ops.ScatterAdd(len(entries) // 3, value.type, rest)(
                    groups, *entries, *rest.given
                )
    return None


def _entries(terms: Node) -> list[Node]:
    """A position, a size and a scale for each term, if all of them are `one_hot`s."""
    entries: list[Node] = []
    for term, outer in (pending := [(terms, number(1.0))]):
        term, scale = peeled(term, outer)
        name = name_of(term)
        if name in ("+", "-") and len(term.args) == 2 and all(arg.rank for arg in term.args):
            first, second = term.args
            pending += [(first, scale), (second, negated(scale) if name == "-" else scale)]
        elif name in ("float32", "float64"):
            pending.append((term.args[0], scale))
        elif name == "one_hot":
            entries += [*term.args, scale]
        else:
            return []
    return entries
