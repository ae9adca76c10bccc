"""Puts tensor functions in forms that are cheaper, or that a compiled loop has."""

from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import call, name_of, number
from relfit.sql.plan.nodes import Node, Plan
from relfit.tensor.ops.elementwise import POWERS


def simplify_calls(plan: Plan) -> Plan:
    """For example, `pow(x, 2)` becomes `x * x`, and `norm(v)` the root of an inner product."""
    return plan.rewritten(_simplified)


def _simplified(node: Node) -> Node | None:
    name, args = name_of(node), node.args
    if name in ("vector", "matrix", "float32", "float64", "stop_gradient"):
        return args[0] if args[0].type == node.type else None
    if name == "t" and name_of(args[0]) == "t":
        return _same_type(node, args[0].args[0])
    if name in POWERS and isinstance(args[1].op, ops.Scalar):
        if args[1].op.text in ("2", "2.0"):
            return _same_type(node, call("*", args[0], args[0]))
        if args[1].op.text in ("1", "1.0"):
            return _same_type(node, args[0])
    if name == "norm":
        (x,) = args
        return call("sqrt", call("total", call("*", x, x)))
    if name == "*" and sorted(arg.rank for arg in args) == [0, 2]:
        scale, product = sorted(args, key=lambda arg: arg.rank)
        # The scale then costs a vector's work, and a sum of them is one GEMM.
        if name_of(product) == "outer_product" and scale is not number(1.0):
            left, right = product.args
            return _same_type(node, product.op(call("*", scale, left), right))
    return None


def _same_type(old: Node, new: Node) -> Node | None:
    return new if new.type == old.type and new.is_uniform == old.is_uniform else None
