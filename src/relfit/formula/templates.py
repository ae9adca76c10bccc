"""SQL trees from short templates, in double precision whatever the dialect."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import sqlglot
from sqlglot import exp

from relfit.errors import FormulaError

_MAX_REPEATED = 100_000
_IN_A_ROW = 16


def fill(template: str, *operands: exp.Expr | float) -> exp.Expr:
    """The template with copies of the operands in place of `a`, `b`, `c` and `d`."""
    trees = [number(x) if isinstance(x, float | int) else x for x in operands]
    holder = exp.Paren(this=_parsed(template).copy())
    holes = [(hole, trees["abcd".index(hole.name)]) for hole in holder.find_all(exp.Column)]
    if len(holes) > len(trees) and sum(nodes(x) for _, x in holes) > _MAX_REPEATED:
        raise too_large()
    for hole, tree in holes:
        hole.replace(_enclosed(tree.copy()) if _is_operator(hole.parent) else tree.copy())
    filled: exp.Expr = holder.this.pop()
    return double(filled) if isinstance(filled, exp.Case) else filled


def number(value: float) -> exp.Expr:
    """A literal that gives back the same double. Without an exponent it would be a decimal."""
    if math.isnan(value):
        return double(exp.Null())
    digits = "1.7976931348623157e308" if math.isinf(value) else repr(abs(float(value)))
    literal = exp.Literal(
        this=digits if "e" in digits else digits.removesuffix(".0") + "e0", is_string=False
    )
    return exp.Neg(this=literal) if value < 0 else literal


def double(tree: exp.Expr) -> exp.Expr:
    return exp.Cast(this=tree, to=exp.DataType.build("DOUBLE"))


def case(
    subject: exp.Expr | None,
    branches: Sequence[tuple[exp.Expr, exp.Expr]],
    otherwise: exp.Expr | None = None,
) -> exp.Expr:
    if not branches:
        return otherwise or number(math.nan)
    ifs = [exp.If(this=test, true=value) for test, value in branches]
    return double(exp.Case(this=subject, ifs=ifs, default=otherwise))


def add(left: exp.Expr, right: exp.Expr) -> exp.Expr:
    return exp.Add(this=left, expression=exp.Paren(this=right) if type(right) is exp.Add else right)


def multiply(left: exp.Expr, right: exp.Expr) -> exp.Expr:
    return exp.Mul(this=_enclosed(left), expression=_enclosed(right))


def fold(
    join: Callable[[exp.Expr, exp.Expr], exp.Expr], trees: Sequence[exp.Expr], run: int = _IN_A_ROW
) -> exp.Expr:
    """Join from the left in short runs, and the runs in pairs: databases limit a tree's depth."""
    if len(trees) == 1:
        return trees[0]
    cut = len(trees) - 1 if len(trees) <= run else len(trees) // 2
    return join(fold(join, trees[:cut], run), fold(join, trees[cut:], run))


def nodes(tree: exp.Expr) -> int:
    return sum(1 for _ in tree.walk())


def repeatable(tree: exp.Expr, times: int) -> exp.Expr:
    """SQL cannot name a value, but only repeat it, so nested functions grow exponentially."""
    if times * nodes(tree) > _MAX_REPEATED:
        raise too_large()
    return tree


def too_large() -> FormulaError:
    return FormulaError("this model is too large for one SQL expression; use predict() instead")


@cache
def _parsed(template: str) -> exp.Expr:
    tree = sqlglot.parse_one(template, read="duckdb")
    for literal in list(tree.find_all(exp.Literal)):
        if literal.is_number:
            literal.replace(number(float(literal.this)))
    return tree


def _is_operator(tree: exp.Expr | None) -> bool:
    return isinstance(tree, exp.Binary | exp.Neg) and not isinstance(tree, exp.Pow)


def _enclosed(tree: exp.Expr) -> exp.Expr:
    return exp.Paren(this=tree) if _is_operator(tree) else tree
