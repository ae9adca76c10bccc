"""What the rewrites share that look for a number times a tensor."""

from collections.abc import Sequence

from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import call, converted, name_of, number
from relfit.sql.plan.nodes import Node, following, ordered


def peeled(value: Node, scale: Node) -> tuple[Node, Node]:
    """A tensor less the numbers that multiply or divide it, and `scale` times those."""
    while (name := name_of(value)) in ("*", "/") or (name == "-" and len(value.args) == 1):
        tensors = [arg for arg in value.args if arg.rank]
        if tensors[1:] or tensors[0].type != value.type or (name == "/" and value.args[1].rank):
            break
        factor = next((converted(arg, "DOUBLE") for arg in value.args if not arg.rank), None)
        if factor is None:
            scale = negated(scale)
        else:
            scale = factor if name == "*" and scale is number(1.0) else call(name, scale, factor)
        value = tensors[0]
    return value, scale


def negated(scale: Node) -> Node:
    op = scale.op
    return number(-float(op.text)) if isinstance(op, ops.Scalar) and op.text else call("-", scale)


def replaced(output: Node, args: Sequence[Node]) -> ops.Replaced:
    """The nodes between these and `output`. Their other arguments are given too."""
    inside = following(ordered([output], args), args) - {*args}
    given = (arg for node in ordered([output], args) if node in inside for arg in node.args)
    return ops.Replaced(tuple(dict.fromkeys(arg for arg in given if arg not in inside)), output)
