"""Calls that feed one another, and a SUM or an AVG of them, become one kernel.

The back end then keeps no column between them. It makes GEMMs or one loop of the whole term, as its
shapes suit.
"""

from collections import Counter
from typing import Literal

from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import Node, Plan, ordered
from relfit.tensor.ops.call import CallTree

# The time to compile a loop grows faster than its length.
_MAX_CALLS = 128


def fuse_calls(plan: Plan) -> Plan:
    inside = _inside(plan)
    new: dict[Node, Node] = {}
    for node in plan.nodes():
        if node not in inside:
            new[node] = _fused(node, inside, new)
    return Plan(tuple(new[column] for column in plan.columns), new[plan.count])


def _inside(plan: Plan) -> set[Node]:
    """The calls that are computed within the kernels of those that read them."""
    readers, inside = plan.readers(), set[Node]()
    roots: dict[Node | None, set[Node]] = {}
    sizes: Counter[Node] = Counter()
    for node in reversed(plan.nodes()):
        if _takes_calls(node):
            roots[node] = {node}
        if not _is_fusible(node) or not all(reader in roots for reader in readers[node]):
            continue
        own = set().union(*(roots[reader] for reader in readers[node]))
        if (len(own) == 1 or is_cheap(node)) and all(sizes[x] < _MAX_CALLS for x in own):
            inside.add(node)
            roots[node] = own
            sizes.update(own)
    return inside


def _takes_calls(node: Node) -> bool:
    if isinstance(node.op, ops.Application):
        return node.op.call.function.stacks
    return _aggregate(node) is not None


def _aggregate(node: Node) -> Literal["sum", "avg"] | None:
    if isinstance(node.op, ops.Aggregate) and node.op.name in ("sum", "avg"):
        return "sum" if node.op.name == "sum" else "avg"
    return None


def _is_fusible(node: Node) -> bool:
    """A constant number is better computed once, before the kernels."""
    if not isinstance(node.op, ops.Application) or not _takes_calls(node) or not node.is_real:
        return False
    return not node.is_uniform or any(each.rank for each in (node, *node.args))


def is_cheap(node: Node) -> bool:
    """To compute `x - mu` again for each pair of a join costs less than to store it."""
    assert isinstance(node.op, ops.Application)
    function = node.op.call.function
    is_plain = function.loop and not function.fold and node.rank
    if function.name == "t" or not any(arg.rank for arg in node.args):
        return bool(is_plain)
    gathers = any(isinstance(arg.op, ops.Gather) for arg in node.args)
    return bool(
        is_plain and gathers and not any(isinstance(x.op, ops.Application) for x in node.args)
    )


def _fused(node: Node, inside: set[Node], new: dict[Node, Node]) -> Node:
    if inside.isdisjoint(node.args):
        return node.op(*(new[arg] for arg in node.args))
    aggregate = _aggregate(node)
    root, *groups = node.args if aggregate else (node,)
    columns: dict[Node, int] = {}
    terms: dict[Node, CallTree] = {}
    for call in ordered([root], new):
        assert isinstance(call.op, ops.Application)
        arguments = (terms.get(x) or columns.setdefault(x, len(columns)) for x in call.args)
        terms[call] = CallTree(call.op.call, tuple(arguments))
    return ops.Fused(terms[root], aggregate)(*(new[each] for each in (*columns, *groups)))
