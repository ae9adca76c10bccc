"""Index arithmetic, read into Python source.

A plan evaluates these expressions for each version, so they are compiled. Their source holds only
what this parser writes: digits, operators, and names of its own.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from relfit.errors import Place, SqlError, suggest
from relfit.sql.parse.tokens import Cursor

Indices = tuple[int, ...]
Scope = Sequence[str | None]
"""The variables' names in lower case. The k-th is `v{k}` in the source."""

_FUNCTIONS = {"least": "least", "min": "least", "greatest": "greatest", "max": "greatest"}
_DIVISIONS = {"/": "divide", "//": "quotient", "%": "remainder"}
_MAX_TOKENS = 150
_MAX_VARIABLES = 64
_MAX_EMPTY_RANGES = 10_000_000


class Range(NamedTuple):
    """Both ends are included. `high` is None for an open range, and is `low` for one value."""

    variable: str | None
    low: str
    high: str | None
    is_single: bool


def label(table: str, indices: Indices) -> str:
    return table + "".join(f"[{index}]" for index in indices)


def scope_of(ranges: Sequence[Range]) -> Scope:
    return [each.variable and each.variable.lower() for each in ranges]


def brackets(cursor: Cursor, scope: Scope, defines: bool = False) -> tuple[Range, ...]:
    """Read `[i:1...][0...i]`. Each range adds a variable to the scope of those after it."""
    ranges: list[Range] = []
    while cursor.accept("["):
        inner = [*scope, *scope_of(ranges)]
        name = cursor.peek().name
        if defines and name and cursor.peek(1).key == "]" and name.lower() not in inner:
            ranges.append(Range(variable(cursor, inner), "0", None, False))
        elif name and cursor.peek(1).key == ":":
            named = variable(cursor, inner)
            cursor.next()
            ranges.append(span(cursor, inner, named))
        else:
            ranges.append(span(cursor, inner, None))
        cursor.expect("]")
    return tuple(ranges)


def variable(cursor: Cursor, scope: Scope) -> str:
    place, name = cursor.place, cursor.name("an index variable")
    if name.lower() in scope:
        raise SqlError(f"the index variable {name} is already in use: choose another name", place)
    return name


def span(cursor: Cursor, scope: Scope, name: str | None) -> Range:
    if len(scope) >= _MAX_VARIABLES:
        raise SqlError(f"{_MAX_VARIABLES} indices and loops can be nested at most", cursor.place)
    low = _IndexParser(cursor, scope).sum()
    if not cursor.accept("..."):
        return Range(name, low, low, True)
    is_open = cursor.peek().key in ("]", ":")
    return Range(name, low, None if is_open else _IndexParser(cursor, scope).sum(), False)


class _IndexParser:
    def __init__(self, cursor: Cursor, scope: Scope):
        self._cursor, self._scope, self._start = cursor, scope, cursor.at

    def sum(self) -> str:
        source = self._product()
        while self._cursor.peek().key in ("+", "-"):
            source = f"({source} {self._cursor.next().key} {self._product()})"
        return source

    def _product(self) -> str:
        source = self._factor()
        while self._cursor.peek().key in ("*", *_DIVISIONS):
            key, right = self._cursor.next().key, self._factor()
            source = (
                f"({source} * {right})" if key == "*" else f"{_DIVISIONS[key]}({source}, {right})"
            )
        return source

    def _factor(self) -> str:
        cursor = self._cursor
        place, token = cursor.place, cursor.peek()
        if cursor.at - self._start > _MAX_TOKENS:
            raise SqlError(f"an index may have {_MAX_TOKENS} tokens at most", place)
        if token.key in ("-", "+"):
            return f"({cursor.next().key}{self._factor()})"
        if cursor.accept("("):
            source = self.sum()
            cursor.expect(")")
            return source
        if token.kind == "number" and (digits := token.text.replace("_", "")).isdigit():
            cursor.next()
            if len(digits) > 19:
                raise SqlError("an index must fit in 64 bits", place)
            return str(int(digits))
        if token.kind == "parameter":
            return f"parameter({cursor.next().key[1:]!r})"
        name = cursor.name("a whole number, an index variable or a $parameter").lower()
        return self._call(name, place) if cursor.accept("(") else self._variable(name, place)

    def _call(self, name: str, place: Place) -> str:
        arguments = [self.sum()]
        while self._cursor.accept(","):
            arguments.append(self.sum())
        self._cursor.expect(")")
        if name == "abs" and len(arguments) == 1:
            return f"abs({arguments[0]})"
        if name not in _FUNCTIONS:
            raise SqlError(f"an index can call least, greatest and abs, but not this {name}", place)
        return f"{_FUNCTIONS[name]}(({', '.join(arguments)},))"

    def _variable(self, name: str, place: Place) -> str:
        if name not in self._scope:
            hint = suggest(name, filter(None, self._scope))
            raise SqlError(f"{name} is not an index variable here. {hint}", place)
        return f"v{self._scope.index(name)}"


def _quotient(a: int, b: int) -> int:
    """Rounds towards zero, as DuckDB's `//` does."""
    if not b:
        raise ArithmeticError("an index divides by zero")
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _divide(a: int, b: int) -> int:
    if (quotient := _quotient(a, b)) * b != a:
        raise ArithmeticError(f"the index {a} / {b} is not whole: write // to round it down")
    return quotient


def compiled(body: str, arity: int, parameters: Mapping[str, object]) -> Callable[..., Any]:
    """A function of `arity` variables. It raises `ArithmeticError` for an index that is none."""

    def parameter(name: str) -> int:
        if name not in parameters:
            raise ArithmeticError(f"${name} has no value: give it in params")
        value = parameters[name]
        if not isinstance(value, int) or isinstance(value, bool):
            raise ArithmeticError(f"${name} is in an index, so it must be whole, not {value!r}")
        return value

    def inner(start: int, stop: int) -> range:
        """An empty range gives no version, so the limit on those would never end its loops."""
        if start >= stop and next(empty) >= _MAX_EMPTY_RANGES:
            raise ArithmeticError(f"over {_MAX_EMPTY_RANGES:,} ranges are empty: narrow the first")
        return range(start, stop)

    empty = itertools.count()
    names = {
        "__builtins__": {"abs": abs, "range": range},
        "inner": inner,
        "least": min,
        "greatest": max,
        "divide": _divide,
        "quotient": _quotient,
        "remainder": lambda a, b: a - _quotient(a, b) * b,
        "parameter": parameter,
    }
    for name, value in parameters.items():
        if type(value) is int:
            body = body.replace(f"parameter({name!r})", f"({value})")
    variables = ", ".join(f"v{k}" for k in range(arity))
    function: Callable[..., Any] = eval(f"lambda {variables}: {body}", names)
    return function


def membership(ranges: Sequence[Range]) -> str:
    """Source that tells whether the variables lie in their ranges."""
    return " and ".join(
        f"{each.low} <= v{k}" + (f" <= {each.high}" if each.high else "")
        for k, each in enumerate(ranges)
    )


def enumeration(ranges: Sequence[Range], arity: int) -> str:
    """Source that yields the indices in closed ranges, which follow `arity` other variables."""
    if all(each.is_single and not each.variable for each in ranges):
        return f"(({''.join(f'{each.low}, ' for each in ranges)}),)"
    numbered = list(enumerate(ranges, arity))
    loops = " ".join(
        f"for v{k} in {'inner' if k > arity else 'range'}({each.low}, {each.high} + 1)"
        for k, each in numbered
    )
    return f"(({''.join(f'v{k}, ' for k, _ in numbered)}) {loops})"
