"""From a syntax tree to a typed expression, learning what its functions need on the way."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relfit.errors import FormulaError, suggest
from relfit.formula.column_statistics import ColumnStatistics
from relfit.formula.columns import Column
from relfit.formula.deparse import deparse
from relfit.formula.expressions import BindError, Compare, Constant, Expression
from relfit.formula.functions import ADVICE, FUNCTIONS, PACKAGES, Arguments
from relfit.formula.functions.arithmetic import CONSTANTS
from relfit.formula.operators import apply, binary, constant
from relfit.formula.syntax import (
    MAX_DEPTH,
    Formula,
    FunctionCall,
    Literal,
    Name,
    Node,
    OperatorChain,
    children,
    names_in,
)

_MAX_STEPS = 50_000
_MAX_SIZE = 10_000_000

Learned = dict[str, dict[str, list[Any]]]
"""By the text of a call, the named lists of numbers or texts that training found for it."""


def check_names(text: str, node: Node, columns: Collection[str]) -> None:
    """Refuse an unknown column or function, before any row is read."""
    if isinstance(node, Name) and node.name not in columns and node.name not in CONSTANTS:
        message = f"there is no column {node.name!r}. {suggest(node.name, columns)}"
        if node.name == ".":
            message = ". stands for the other columns only as a term on the right of ~"
        raise FormulaError(message, text, node.position)
    if isinstance(node, FunctionCall) and node.function[0].isalpha():
        if node.function not in FUNCTIONS:
            advice = ADVICE.get(node.function) or suggest(node.function, FUNCTIONS)
            message = f"unknown function {node.function}(). {advice}"
            raise FormulaError(message, text, node.position)
        if node.package not in (None, *PACKAGES):
            message = f"unknown package {node.package}. {suggest(str(node.package), PACKAGES)}"
            raise FormulaError(message, text, node.position)
        if node.package and node.function == "offset":
            message = "write offset() without a package: R would take this for an ordinary term"
            raise FormulaError(message, text, node.position)
    for child in children(node):
        check_names(text, child, columns)


def columns_to_learn_from(node: Node, columns: Mapping[str, Column]) -> list[Column]:
    """The columns that functions in a tree may ask about."""
    function = FUNCTIONS.get(node.function) if isinstance(node, FunctionCall) else None
    if function and function.learns:
        return [columns[name.name] for name in names_in(node) if name.name in columns]
    return [x for child in children(node) for x in columns_to_learn_from(child, columns)]


class Binder:
    """Binds trees to columns. Training, with `statistics`, fills `learned` for prediction."""

    def __init__(
        self,
        formula: Formula,
        columns: Mapping[str, Column],
        learned: Learned,
        statistics: ColumnStatistics | None,
    ):
        self._formula = formula
        self._columns = columns
        self._learned = learned
        self._statistics = statistics
        self._size = 0

    def bind(self, node: Node) -> Expression:
        inputs = [self.bind(child) for child in children(node)]
        if not isinstance(node, OperatorChain):
            return self._at(node, self._simple, node, inputs)
        result = inputs[0]
        for operator, operand in zip(node.operators, inputs[1:], strict=True):
            result = self._at(operator, binary, operator.name, result, operand)
            if self._formula.legacy and isinstance(result, Compare):
                result = replace(result, by_code_point=True)
        return result

    def _at(self, node: Node, build: Callable[..., Expression], *arguments: Any) -> Expression:
        try:
            with np.errstate(all="ignore"):
                expression = build(*arguments)
            if expression.depth > 2 * MAX_DEPTH or expression.steps > _MAX_STEPS:
                raise BindError("this expression nests too deeply, or has too many parts")
            self._size += expression.size
            if self._size > _MAX_SIZE:
                raise BindError("the formula is too large: make some of it columns of the table")
        except BindError as error:
            raise FormulaError(str(error), self._formula.text, node.position) from None
        return expression

    def _simple(self, node: Name | Literal | FunctionCall, inputs: list[Expression]) -> Expression:
        match node:
            case Name(name):
                x = self._columns.get(name) or CONSTANTS[name]
                if x.kind == "other":
                    raise BindError(
                        f"column {name!r} holds neither numbers, logicals, dates nor text"
                    )
                return x
            case Literal("null" | "empty"):
                return Constant("null", (), ())
            case Literal("text" | "symbol" as kind, value):
                return Constant(kind, (), (value,))
            case Literal(kind, int(value)):
                return Constant(kind, (), (value,))
            case FunctionCall("-", (Literal() as operand,)) if isinstance(operand.value, int):
                return Constant(operand.kind, (), (-operand.value,))
            case Literal(kind, value):
                return constant(value, kind)
            case FunctionCall("(" | "+"):
                return inputs[0]
            case FunctionCall("-" | "!" as operator):
                return apply("negate" if operator == "-" else "!", *inputs)
        assert isinstance(node, FunctionCall)
        function = FUNCTIONS[node.function]
        return function.bind(Arguments(node, function, inputs, partial(self._learn, node)))

    def _learn(
        self, call: FunctionCall, name: str, find: Callable[[ColumnStatistics], list[Any]]
    ) -> list[Any]:
        label = deparse(call)
        if name not in self._learned.get(label, {}):
            if self._statistics is None:
                raise BindError(f"nothing is recorded as the {name} of {label}")
            self._learned.setdefault(label, {})[name] = find(self._statistics)
        return self._learned[label][name]
