"""Reads a function's derivative, a formula such as `g * (1 - y * y)`, into nodes."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from relfit.sql.duck import types
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import call, name_of, number
from relfit.sql.plan.nodes import Node
from relfit.tensor.ops.call import Call, resolve
from relfit.tensor.ops.function import Function
from relfit.tensor.ops.functions import BUILT_IN
from relfit.tensor.ops.linear_algebra import einsum
from relfit.tensor.ops.shapes import SIZES
from relfit.tensor.ops.signature import Role

_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.USub: "-"},
    **{ast.Gt: ">", ast.GtE: ">=", ast.Lt: "<", ast.LtE: "<="},
}


def formula_of(forward: Call, k: int) -> str | None:
    """The gradient of the k-th argument. None if that is a constant."""
    formulas = forward.function.derivatives or ()
    is_real = k < len(forward.roles) and forward.roles[k] in (Role.NUMBER, Role.TENSOR)
    return formulas[k] if is_real and k < len(formulas) and formulas[k] != "0" else None


def derivative(node: Node, formula: str, gradient: Node) -> Node:
    """The formula's value, for an application and the gradient of its result."""
    assert isinstance(node.op, ops.Application)
    forward = node.op.call
    names = {"y": node, "g": gradient, **dict(zip("abcdef", node.args, strict=False))}

    def value(tree: ast.expr) -> Node:
        match tree:
            case ast.Name(name):
                return names[name]
            case ast.Constant(int(whole)):
                return number(whole)
            case ast.UnaryOp(op, a):
                return applied(BUILT_IN[_OPERATORS[type(op)]], [a])
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return applied(BUILT_IN[_OPERATORS[type(op)]], [a, b])
            case ast.Call(ast.Name("einsum"), [ast.Constant(str(subscripts)), *tensors]):
                return applied([einsum(subscripts)], tensors)
            case ast.Call(ast.Name(name), [tensor]) if name in SIZES:
                return size_of(value(tensor), SIZES[name])
            case ast.Call(ast.Name(name), arguments):
                own = [x for x in forward.function.helpers if x.name == name]
                return applied(own or BUILT_IN[name], arguments)
        raise AssertionError(f"cannot read the derivative {formula}")

    def applied(functions: Sequence[Function], trees: Sequence[ast.expr]) -> Node:
        args = list(map(value, trees))
        kinds = [kind for arg in args if (kind := types.operand(arg.type))]
        found = resolve(functions, kinds, [False] * len(args), 0)
        assert found is not None, (formula, kinds)
        if any(kind.rank for kind in (found.result, *kinds)):
            found = replace(found, dtype=forward.dtype)
        return _folded(ops.Application(found)(*args))

    return value(_parsed(formula))


@cache
def _parsed(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def _folded(node: Node) -> Node:
    """So that the derivative of `pow(x, 2)` is a plain product."""
    assert isinstance(node.op, ops.Application)
    texts = [arg.op.text if isinstance(arg.op, ops.Scalar) else None for arg in node.args]
    if name_of(node) == "if_else" and texts[0] and float(texts[0]):
        return node.args[1] if node.args[1].type == node.type else node
    function = node.op.call.function
    if not all(texts) or not (function.is_elementwise and function.is_built_in):
        return node
    with np.errstate(all="ignore"):
        return number(node.op.call.apply(*(float(text or 0) for text in texts)))


def size_of(tensor: Node, axis: int) -> Node:
    """A size of a tensor, read from one that it is made of, so that it need not be computed."""
    if isinstance(tensor.op, ops.Application) and not tensor.op.call.function.shape:
        made = tensor.op.call
        letter = made.signature.result.sizes[axis]
        for parameter, arg in zip(made.signature.parameters, tensor.args, strict=False):
            if parameter.role is Role.TENSOR and letter in parameter.sizes:
                return size_of(arg, 0 if parameter.sizes.index(letter) + 1 < arg.rank else -1)
            if parameter.sizes == (letter,) and not made.function.locate:
                return arg
        if letter.isdigit():
            return number(int(letter))
        if made.name in ("_slice", "submatrix"):
            return _located_size(tensor, axis)
    return call("n_rows" if axis == 0 and tensor.rank == 2 else "n_cols", tensor)


def _located_size(part: Node, axis: int) -> Node:
    """The size of a slice, from its ends."""
    whole, *ends = part.args
    k = 0 if axis == 0 or part.rank == 1 else 1
    first, last = ends[2 * k : 2 * k + 2]
    return call("_length", first, last, size_of(whole, axis))
