"""R's `update.formula`: a new formula in which `.` stands for the same side of an old one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from relfit.errors import FormulaError
from relfit.formula.deparse import deparse
from relfit.formula.syntax import (
    Formula,
    FunctionCall,
    Literal,
    Name,
    Node,
    OperatorChain,
    names_in,
    parse,
)
from relfit.formula.terms import Terms, expand


def update_formula(old: str, change: str, dot: Sequence[str] = ()) -> str:
    """The new formula, multiplied out. `dot` holds the columns that `.` stands for in `old`.

    Absorbed effects stay wherever the terms have a dot, unless `change` has a bar of its own.

    >>> update_formula("y ~ a * b + offset(log(n))", "log(.) ~ . - b + c")
    'log(y) ~ a + c + a:b + offset(log(n))'
    >>> update_formula("y ~ x | firm", "~ . + z"), update_formula("y ~ x | firm", "~ . | . + year")
    ('y ~ x + z | firm', 'y ~ x | firm + year')
    """
    return write_formula(updated_terms(old, change, dot))


def updated_terms(old: str, change: str, dot: Sequence[str] = ()) -> Terms:
    before, after = parse(old), parse(change)
    (old_terms, old_effects), (terms, effects) = _split(before.right), _split(after.right)
    if dot:  # Now, since the new effects or the new response may be among those columns.
        old_terms = _substitute(old_terms, _sum([Name(name) for name in dot]))
    left = before.left if after.left is None else _substitute(after.left, before.left)
    if effects is None and any(name.name == "." for name in names_in(terms)):
        effects = Name(".")
    right = _substitute(terms, old_terms)
    if effects and (absorbed := _effects(_substitute(effects, old_effects), change)):
        right = OperatorChain((right, _sum(absorbed)), (Name("|"),), 0)
    new, gone = expand(Formula(change, left, right), ()), _subtracted(terms)
    # R keeps an offset even if it is subtracted, which no one means.
    offsets = tuple(label for label in new.offsets if label not in gone)
    return replace(new, offsets=offsets)


def write_formula(terms: Terms, removed: Iterable[str] = ()) -> str:
    """Those of the variables `removed` that no term has are taken off, as in `y ~ x - z`.

    They then still decide which rows are complete.
    """
    specials = [*terms.offsets, *filter(None, [terms.cluster])]
    used = {terms.response, terms.stratum, *specials, *terms.absorbed}.union(*terms.terms)
    parts = [":".join(map(as_operand, term)) for term in terms.terms] + specials
    right = " + ".join(parts) or "1"
    right += "".join(f" - {as_operand(label)}" for label in removed if label not in used)
    right += "" if terms.intercept else " - 1"
    right += " | " + " + ".join(terms.absorbed) if terms.absorbed else ""
    return f"{terms.response or ''} ~ {right}".lstrip()


def as_operand(label: str) -> str:
    """A variable as a part of a formula, in which `x > 1` needs parentheses."""
    if label.isidentifier():
        return label
    node = parse(f"~ {label}").right
    is_loose = isinstance(node, OperatorChain) or label.startswith("!")
    return f"({label})" if is_loose else label


def _split(right: Node) -> tuple[Node, Node | None]:
    """The trees before and after a bar."""
    if isinstance(right, OperatorChain) and [x.name for x in right.operators] == ["|"]:
        return right.operands[0], right.operands[1]
    return right, None


def _subtracted(tree: Node) -> list[str]:
    if not isinstance(tree, OperatorChain):
        return []
    pairs = zip(tree.operators, tree.operands[1:], strict=True)
    return [deparse(operand) for operator, operand in pairs if operator.name == "-"]


def _sum(nodes: Sequence[Node]) -> Node:
    plus = (Name("+"),) * (len(nodes) - 1)
    return OperatorChain(tuple(nodes), plus, 0) if plus else nodes[0]


def _effects(tree: Node, text: str) -> list[Node]:
    terms = expand(Formula(text, None, tree), ())
    if terms.offsets or any(len(term) > 1 for term in terms.terms):
        raise FormulaError(
            f"{deparse(tree)} cannot be absorbed: after | come variables, joined by +. For a:b, "
            "write interaction(a, b)."
        )
    return [terms.variables[label] for (label,) in terms.terms]


def _substitute(tree: Node, old: Node | None, is_operand: bool = False) -> Node:
    match tree:
        case Name(".", position):
            if is_operand and isinstance(old, OperatorChain):
                return FunctionCall("(", (old,), (None,), position)
            return old or Literal("null", None, position)
        case FunctionCall(function, arguments):
            is_prefix = function in ("+", "-", "!")
            return replace(tree, arguments=tuple(_substitute(x, old, is_prefix) for x in arguments))
        case OperatorChain(operands):
            return replace(tree, operands=tuple(_substitute(x, old, True) for x in operands))
    return tree
