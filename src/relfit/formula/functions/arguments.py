"""A call's arguments, matched to its function's parameters as R matches them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relfit.arrays import Floats
from relfit.errors import suggest
from relfit.formula.column_statistics import ColumnStatistics
from relfit.formula.expressions import NUMBERS, BindError, Constant, Expression, Text
from relfit.formula.operators import require_numbers, texts, vector
from relfit.formula.syntax import FunctionCall, Name, Node

Learn = Callable[[str, Callable[[ColumnStatistics], Any]], list[Any]]
"""Gives the named list of numbers or texts: found now in training, and recalled ever after."""


@dataclass(frozen=True)
class FormulaFunction:
    parameters: str
    """R's names, in R's order, with spaces between."""
    bind: Callable[["Arguments"], Expression]
    learns: bool = False
    """Whether `bind` may ask about whole columns, which training must then read first."""
    named_rest: bool = False
    """Whether `...` takes arguments with names too."""


class Arguments:
    """Matched by exact name, then by the start of a name, then by position."""

    def __init__(
        self,
        call: FunctionCall,
        function: FormulaFunction,
        values: Sequence[Expression],
        learn: Learn,
    ):
        self.function = call.function
        self.rest: list[Expression] = []
        """What `...` takes."""
        self.rest_keywords: list[str | None] = []
        self.rest_nodes: list[Node] = []
        self.learn = learn
        self._given: dict[str, Expression] = {}
        names = function.parameters.split()
        leading = names[: names.index("...")] if "..." in names else names
        keywords = [k if k in names else self._complete(k, leading, call) for k in call.keywords]
        free = [name for name in leading if name not in keywords]
        for keyword, node, value in zip(keywords, call.arguments, values, strict=True):
            keyword = keyword or (free.pop(0) if free else None)
            if keyword in self._given:
                raise BindError(f"{self.function}() is given {keyword} twice")
            if keyword in names and keyword != "...":
                self._given[str(keyword)] = value
            elif "..." in names and (keyword is None or function.named_rest):
                self.rest.append(value)
                self.rest_keywords.append(keyword)
                self.rest_nodes.append(node)
            elif keyword:
                known = [name for name in names if name != "..."]
                raise BindError(
                    f"{self.function}() has no argument {keyword}. {suggest(keyword, known)}"
                )
            else:
                raise BindError(f"too many arguments for {self.function}({', '.join(names)})")

    @property
    def rest_names(self) -> list[str]:
        """Each one's keyword, or else the name that it is, or else nothing."""
        pairs = zip(self.rest_keywords, self.rest_nodes, strict=True)
        return [keyword or (x.name if isinstance(x, Name) else "") for keyword, x in pairs]

    def __contains__(self, name: str) -> bool:
        return name in self._given and self._given[name].kind != "null"

    def __getitem__(self, name: str) -> Expression:
        if name not in self:
            raise BindError(f"{self.function}() needs its argument {name}")
        return self._given[name]

    def give(self, name: str, value: Expression) -> None:
        self._given[name] = value

    def column(self, name: str = "x") -> Expression:
        """An argument that is one number a row."""
        if isinstance(self[name], Constant):
            raise BindError(f"{name} of {self.function}() must come from a column")
        require_numbers(self[name])
        return vector(self[name])

    def constant(self, name: str) -> Constant:
        value = self[name]
        if not isinstance(value, Constant):
            raise BindError(f"{name} of {self.function}() must be a constant, not a column")
        return value

    def numbers(self, name: str, *, count: int | None = None, finite: bool = True) -> Floats:
        value = self.constant(name)
        numbers = np.array(value.values if value.kind in NUMBERS else [math.nan], float)
        usable = np.isfinite(numbers) if finite else ~np.isnan(numbers)
        if not usable.all() or count not in (None, len(numbers)):
            amount = {None: "numbers", 1: "one number"}.get(count, f"{count} numbers")
            raise BindError(f"{name} of {self.function}() must be {amount}")
        return numbers

    def number(self, name: str, default: float | None = None) -> float:
        if name not in self and default is not None:
            return default
        return float(self.numbers(name, count=1)[0])

    def whole(self, name: str, low: int, high: int, default: int | None = None) -> int:
        number = self.number(name, default)
        if not low <= number <= high or number % 1:
            raise BindError(
                f"{name} of {self.function}() must be a whole number from {low} to {high:,}"
            )
        return int(number)

    def flag(self, name: str, default: bool) -> bool:
        return bool(self.number(name, default))

    def texts(self, name: str) -> list[str]:
        """A constant's elements as text, less any NA."""
        return [text for text in texts(self.constant(name)) if text is not None]

    def learn_numbers(
        self, name: str, find: Callable[[ColumnStatistics], Any], count: int
    ) -> Floats:
        numbers = np.array(
            self.learn(name, lambda statistics: np.ravel(find(statistics)).tolist()), float
        )
        if numbers.shape != (count,) or not np.isfinite(numbers).all():
            raise BindError(f"{self.function}() finds no finite {name}")
        return numbers

    def levels(self, x: Expression, name: str = "levels") -> tuple[str, ...]:
        """All the levels of a factor, before incomplete rows are dropped."""
        if x.levels and not (isinstance(x, Text) and x.drops_unused):
            return x.levels
        return tuple(map(str, self.learn(name, lambda statistics: statistics.levels(x))))

    def _complete(self, start: str | None, names: list[str], call: FunctionCall) -> str | None:
        matches = [n for n in names if start and n.startswith(start) and n not in call.keywords]
        if len(matches) > 1:
            raise BindError(f"{start} could be {' or '.join(matches)} of {self.function}()")
        return matches[0] if matches else start
