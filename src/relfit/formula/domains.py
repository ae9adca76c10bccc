"""The values that each source column of a design can take, as far as training tells."""

import datetime
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from relfit.errors import DataError
from relfit.formula.columns import KINDS, Column
from relfit.formula.design import Design
from relfit.formula.expressions import (
    TEXTS,
    Bin,
    Choose,
    Compare,
    Constant,
    Expression,
    IsIn,
    Piecewise,
    Position,
    Text,
)
from relfit.formula.labels import parse_number
from relfit.formula.variables import LOGICAL_LEVELS

_EPOCH = datetime.datetime(1970, 1, 1)
_SECONDS = {"date": 86400, "timestamp": 1}


@dataclass(frozen=True)
class Domain:
    """One column. Its values are JSON's: a date or a timestamp is its text in ISO 8601."""

    column: Column
    levels: tuple[str, ...] = ()
    closed: bool = False
    """Whether only `levels` can be scored. If not, they are texts that the formula looks for."""
    range: tuple[float, float] | None = None
    """In the fitted rows; or, for a model that did not record that, of its knots or breaks."""
    is_observed: bool = False
    """Whether `range` is that of the fitted rows."""

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def kind(self) -> str:
        return "text" if self.column.kind in TEXTS else self.column.kind

    def of_level(self, level: str) -> Any:
        """The value that has this label."""
        if self.kind == "integer" and level.lstrip("-").isdecimal():
            return int(level)
        if self.kind in ("integer", "numeric"):
            return self.of_number(float(level))
        return level == "TRUE" if self.kind == "logical" else level

    def of_number(self, number: float) -> Any:
        """The value that formulas see as this number."""
        if self.kind not in _SECONDS:
            return int(number) if self.kind == "integer" and number % 1 == 0 else number
        try:
            time = _EPOCH + datetime.timedelta(seconds=number * _SECONDS[self.kind])
        except OverflowError:  # As for a database's "infinity".
            time = datetime.datetime.max if number > 0 else datetime.datetime.min
        return (time.date() if self.kind == "date" else time).isoformat()

    def typical(self, count: int) -> list[Any]:
        """Up to `count` likely values. First is the first level, or a round number in mid-range."""
        if self.levels:
            return [self.of_level(level) for level in self.levels[:count]]
        if self.kind in ("text", "matrix"):
            return ["1" if self.kind == "text" else [1.0] * self.column.width]
        low, high = self.range or (1.0, 1.0)
        middle = low / 2 + high / 2
        if self.kind == "numeric":
            middle = round(middle, 1 - math.floor(math.log10(high / 2 - low / 2 or 1e-300)))
        else:
            middle = middle // 1
        return [self.of_number(x) for x in dict.fromkeys([middle, low, high])][:count]

    def array(self, values: list[Any]) -> pa.Array:
        """A column to score. An error blames the last value."""
        try:
            if self.kind == "text":
                return pa.array([str(x) if type(x) is int else x for x in values])
            known = [x for x in values if x is not None]
            if self.kind == "integer" and all(type(x) is int and abs(x) < 2**64 for x in known):
                is_large = max(known, default=0) >= 2**63
                return pa.array(values, pa.uint64() if is_large else pa.int64())
            return pa.array([float(x) if isinstance(x, int) else x for x in values])
        except (pa.ArrowException, OverflowError, UnicodeError, RecursionError):
            holds = KINDS[self.kind]
            raise DataError(f"{self.name!r} must hold {holds}, not {values[-1]!r:.80}") from None


def column_domains(design: Design) -> dict[str, Domain]:
    """Of each column that a prediction needs, in the order of the formula."""
    variables = design.variables
    allowed: dict[str, tuple[str, ...]] = {}
    named: dict[str, dict[str, None]] = {}
    spans: dict[str, tuple[float, float]] = {}

    def allow(x: Expression, levels: tuple[str, ...]) -> None:
        if name := _relabelled_column(x):
            known = set(levels)
            allowed[name] = tuple(level for level in allowed.get(name, levels) if level in known)

    for label in variables.labels(False):
        if label in variables.factors:
            allow(variables.expressions[label], design.levels[label])
        for x in _nodes(variables.expressions[label]):
            if isinstance(x, Position):
                allow(x.inputs[0], x.among)
            elif isinstance(x, Compare | IsIn):
                texts = x.among if isinstance(x, IsIn) else ()
                texts += tuple(v for y in x.inputs if isinstance(y, Constant) for v in y.values)
                for y in x.inputs:
                    if (name := _relabelled_column(y)) and variables.columns[name].kind in TEXTS:
                        named.setdefault(name, {}).update(dict.fromkeys(filter(None, texts)))
            elif isinstance(x, Bin | Piecewise) and isinstance(y := x.inputs[0], Column):
                ends = [float(end) for end in x.breaks if math.isfinite(end)]
                spans |= {y.name: (min(ends), max(ends))} if len(ends) > 1 else {}

    def domain(x: Column) -> Domain:
        if x.kind == "logical":
            return Domain(x, LOGICAL_LEVELS, closed=True)
        if levels := _possible(Domain(x), allowed.get(x.name, ())):
            return Domain(x, levels, closed=True)
        ends = design.ranges.get(x.name, spans.get(x.name))
        levels = x.levels or tuple(named.get(x.name, ()))
        return Domain(x, levels, range=ends, is_observed=x.name in design.ranges)

    return {name: domain(variables.columns[name]) for name in design.columns()}


def _nodes(x: Expression) -> Iterator[Expression]:
    yield x
    for part in x.inputs:
        yield from _nodes(part)


def _relabelled_column(x: Expression) -> str | None:
    """The column whose own values are the labels of `x`, as after `factor` or `addNA`."""
    while isinstance(x, Text) or _fills_missing(x):
        x = x.inputs[-1]
    return x.name if isinstance(x, Column) else None


def _fills_missing(x: Expression) -> bool:
    if not isinstance(x, Choose) or not isinstance(test := x.inputs[0], IsIn):
        return False
    return not test.among and test.inputs[0] is x.inputs[-1]


def _possible(domain: Domain, levels: tuple[str, ...]) -> tuple[str, ...]:
    """Without labels that no value of the column has, such as the "NA" of `addNA(number)`."""
    if domain.kind == "text":
        return levels
    if domain.kind in _SECONDS:
        return tuple(level for level in levels if level[:1].isdecimal())
    return tuple(level for level in levels if math.isfinite(parse_number(level)))
