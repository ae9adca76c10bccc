"""The algebra of a formula: from a syntax tree to R's list of terms."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from relfit.errors import FormulaError
from relfit.formula.deparse import deparse
from relfit.formula.syntax import (
    Formula,
    FunctionCall,
    Literal,
    Name,
    Node,
    OperatorChain,
    children,
    names_in,
)

MAX_TERMS = 200_000
MAX_ORDER = 50
# Powers and crossings form far more products than they keep.
_MAX_PRODUCTS = 2_000_000
_OPERATORS = {"+", "-", "*", "/", ":", "^", "%in%"}
_PLACES = {
    "Surv": "Surv() must be the whole response, on the left of ~",
    "cluster": "cluster() is for coxph: once, as a term by itself. For others, see robust().",
}

_Set = dict[frozenset[int], None]
"""Terms in order, without repeats. A term is the positions of its variables."""


@dataclass(frozen=True)
class Terms:
    """What R's `terms()` finds in a formula."""

    variables: dict[str, Node]
    """By label: the response, then the rest as they appear, even if their terms were removed."""
    response: str | None
    offsets: tuple[str, ...]
    terms: tuple[tuple[str, ...], ...]
    intercept: bool
    dot: tuple[str, ...]
    """The columns that `.` stands for."""
    absorbed: tuple[str, ...] = ()
    """The variables after `|`: fixed effects."""
    is_survival: bool = False
    """Whether the response is a `Surv`. Only then are `strata` and `cluster` special."""
    strata: tuple[str, ...] = ()
    """The `strata` variables. They have columns only in interactions."""
    stratum: str | None = None
    """The variable that combines those."""
    cluster: str | None = None

    @property
    def intercept_column(self) -> bool:
        """Absorbed effects take the intercept's place. Factors are coded as if it were there."""
        return self.intercept and not self.absorbed

    @property
    def groupings(self) -> tuple[str, ...]:
        """The variables that group the rows, and have codes but no columns."""
        return (*self.absorbed, self.stratum) if self.stratum else self.absorbed


def uses_dot(formula: Formula) -> bool:
    return any(name.name == "." for name in names_in(formula.right))


def expand(formula: Formula, dot: Sequence[str]) -> Terms:
    """Multiply a formula out. `dot` holds the columns that `.` stands for."""
    right, effects = _split_effects(formula)
    taken = {name.name for node in effects for name in names_in(node)}
    expander = _Expander(formula, [name for name in dot if name not in taken])
    if formula.left:
        expander.variable(formula.left)
    found = expander.expand(right, adding=True)
    absorbed = dict.fromkeys(i for node in effects for i in expander.variable(node))
    labels = list(expander.nodes)
    offsets = [i for i, node in enumerate(expander.nodes.values()) if _is_call_of("offset", node)]
    kept = sorted((sorted(term) for term in found if term.isdisjoint(offsets)), key=len)
    terms = Terms(
        variables=expander.nodes,
        response=labels[0] if formula.left else None,
        offsets=tuple(labels[i] for i in offsets if i or not formula.left),
        terms=tuple(tuple(labels[i] for i in term) for term in kept),
        intercept=expander.intercept,
        dot=tuple(dot),
        absorbed=tuple(labels[i] for i in absorbed),
    )
    return _with_specials(terms, formula)


def _with_specials(terms: Terms, formula: Formula) -> Terms:
    """Find a survival model's strata, and take its `cluster` out of the terms."""
    is_survival, variables = _is_call_of("Surv", formula.left), terms.variables
    used = set(itertools.chain(*terms.terms))
    clusters = [x for x in variables if _is_call_of("cluster", variables[x]) and x in used][:1]
    in_interaction = any(x in term and len(term) > 1 for x in clusters for term in terms.terms)
    placed = [terms.response, *([] if in_interaction else clusters)] if is_survival else []
    for label, node in variables.items():
        for part in children(node) if label in placed else [node]:
            _refuse_misplaced(part, formula.text)
    if not is_survival:
        return terms
    strata = tuple(x for x in variables if _is_call_of("strata", variables[x]) and x in used)
    stratum = strata[0] if strata else None
    if len(strata) > 1:
        nodes = tuple(variables[label] for label in strata)
        joint = FunctionCall("strata", nodes, (None,) * len(nodes), nodes[0].position)
        variables = variables | {(stratum := deparse(joint)): joint}
    return replace(
        terms,
        variables=variables,
        terms=tuple(term for term in terms.terms if term != tuple(clusters)),
        intercept=True,  # The baseline hazard stands for it, so factors are always contrasted.
        is_survival=True,
        strata=strata,
        stratum=stratum,
        cluster=clusters[0] if clusters else None,
    )


def _refuse_misplaced(node: Node, text: str) -> None:
    if isinstance(node, FunctionCall) and node.function in _PLACES:
        raise FormulaError(_PLACES[node.function], text, node.position)
    for child in children(node):
        _refuse_misplaced(child, text)


def _split_effects(formula: Formula) -> tuple[Node, tuple[Node, ...]]:
    """In `y ~ x | worker + firm`, the tree before the bar, and each effect after it."""
    right = formula.right
    if formula.legacy or not _is_chain_of("|", right):
        return right, ()
    terms, effects, *more = children(right)
    if more:
        message = "a formula has one | before its fixed effects. For a logical or, write I(a | b)."
        raise FormulaError(message, formula.text, more[0].position)
    nodes = children(effects) if _is_chain_of("+", effects) else (effects,)
    for node in nodes:
        _check_effect(node, formula.text)
    return terms, nodes


def _check_effect(node: Node, text: str) -> None:
    """An operator would be taken for arithmetic, and its result for the levels."""
    is_operator = isinstance(node, FunctionCall) and node.function in ("(", "+", "-", "offset")
    is_dot = isinstance(node, Name) and node.name == "."
    if is_operator or is_dot or isinstance(node, OperatorChain | Literal):
        raise FormulaError(
            f"{deparse(node)} cannot be absorbed: after | come variables, joined by +. For a:b or "
            "a^b, write interaction(a, b). Varying slopes are not absorbed: put x:factor(g) "
            "before the |.",
            text,
            node.position,
        )


def _is_chain_of(operator: str, node: Node) -> bool:
    return isinstance(node, OperatorChain) and all(o.name == operator for o in node.operators)


def _is_call_of(function: str, node: Node | None) -> bool:
    return isinstance(node, FunctionCall) and node.function == function


class _Expander:
    def __init__(self, formula: Formula, dot: Sequence[str]):
        self.nodes: dict[str, Node] = {}
        self.intercept = True
        self._text = formula.text
        self._dot = dot
        self._positions: dict[str, int] = {}
        self._products = 0

    def variable(self, node: Node) -> frozenset[int]:
        label = deparse(node)
        self.nodes.setdefault(label, node)
        return frozenset([self._positions.setdefault(label, len(self._positions))])

    def expand(self, node: Node, *, adding: bool) -> _Set:
        """The terms of a tree. `adding` is false under an odd number of minus signs."""
        match node:
            case Name(".", position):
                self._spend(len(self._dot), node)
                return dict.fromkeys(self.variable(Name(name, position)) for name in self._dot)
            case Literal(_, 0.0 | 1.0 as value):
                self.intercept = bool(value) == adding
                return {}
            case Literal("null"):
                return {}
            case Literal():
                message = (
                    f"{deparse(node)} cannot be a term. Do arithmetic inside I(), "
                    "and put a column's name in `backquotes`."
                )
                raise FormulaError(message, self._text, node.position)
            case FunctionCall("(" | "+", (operand,)):
                return self.expand(operand, adding=adding)
            case FunctionCall("-", (operand,)):
                self.expand(operand, adding=not adding)
                return {}
            case OperatorChain((Literal(), *_), (Name("|"), *_)):
                message = "random effects such as (1 | group) are not supported"
                raise FormulaError(message, self._text, node.position)
            case OperatorChain(operands, operators) if any(o.name in _OPERATORS for o in operators):
                # In a %% b %in% c, all that comes before the last foreign operator is a variable.
                foreign = [i for i, o in enumerate(operators) if o.name not in _OPERATORS]
                first = foreign[-1] + 1 if foreign else 0
                head = OperatorChain(operands[: first + 1], operators[:first], node.position)
                terms = (
                    {self.variable(head): None}
                    if first
                    else self.expand(operands[0], adding=adding)
                )
                for operator, operand in zip(operators[first:], operands[first + 1 :], strict=True):
                    terms = self._combine(terms, operator, operand, adding)
                return terms
        return {self.variable(node): None}

    def _combine(self, left: _Set, operator: Name, operand: Node, adding: bool) -> _Set:
        if operator.name == "^":
            return self._power(left, operand)
        right = self.expand(operand, adding=adding != (operator.name == "-"))
        match operator.name:
            case "+":
                left |= right
            case "-":
                for term in right:
                    left.pop(term, None)
            case ":":
                left = self._interact(left, right, operator)
            case "%in%":
                left = self._interact(left, _union(right), operator)
            # To R, 1 * a and 1 / a have no terms at all.
            case "*" if left:
                left |= right | self._interact(left, right, operator)
            case "/" if left:
                left |= self._interact(_union(left), right, operator)
        return self._bounded(left, operator)

    def _power(self, base: _Set, exponent: Node) -> _Set:
        power = exponent.value if isinstance(exponent, Literal) else None
        if not isinstance(power, float) or not power >= 1:
            message = "the power of a term must be 1, 2, 3...; for arithmetic write I(x^p)"
            raise FormulaError(message, self._text, exponent.position)
        terms = base
        # Beyond this power the terms, and their order, stay the same.
        for _ in range(int(min(power, 2 * len(base))) - 1):
            terms = self._interact(base, terms, exponent)
        return terms

    def _interact(self, left: _Set, right: _Set, at: Node) -> _Set:
        self._spend(len(left) * len(right), at)
        terms: _Set = {}
        for first in left:
            terms |= dict.fromkeys(first | second for second in right)
            self._bounded(terms, at)
        if max(map(len, terms), default=0) > MAX_ORDER:
            message = f"an interaction may join at most {MAX_ORDER} variables"
            raise FormulaError(message, self._text, at.position)
        return terms

    def _spend(self, products: int, at: Node) -> None:
        self._products += products
        if self._products > _MAX_PRODUCTS:
            message = f"the formula multiplies out to more than {_MAX_PRODUCTS:,} products"
            raise FormulaError(message, self._text, at.position)

    def _bounded(self, terms: _Set, at: Node) -> _Set:
        if len(terms) > MAX_TERMS:
            message = f"the formula multiplies out to more than {MAX_TERMS:,} terms"
            raise FormulaError(message, self._text, at.position)
        return terms


def _union(terms: Iterable[frozenset[int]]) -> _Set:
    return {frozenset[int]().union(*terms): None}
