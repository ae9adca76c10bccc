"""Index arithmetic, read into Python source.

A plan evaluates these expressions for each version, so they are compiled. Their source holds only
what this parser writes: digits, operators, and names of its own.
"""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from relfit.errors import Place, SqlError, suggest
from relfit.sql.parse.tokens import Cursor, Token, pass_condition, starts_search

Indices = tuple[int, ...]
Scope = Sequence[str | None]
"""The variables' names in lower case. The k-th is `v{k}` in the source."""

_FUNCTIONS = {"least": "least", "min": "least", "greatest": "greatest", "max": "greatest"}
_DIVISIONS = {"/": "divide", "//": "quotient", "%": "remainder"}
_MAX_TOKENS = 150
_MAX_VARIABLES = 64
_MAX_EMPTY_RANGES = 10_000_000


@dataclass(frozen=True, eq=False)
class FirstIndex:
    """`FIRST i IN 1...9 WHERE ...`. Two that have the same condition have the same `key`.

    `variables` are the outer ones that the condition names, and then its own. `tokens` start at
    WHERE. In an index's source it is `first(key, low, high, *outer_variables)`.
    """

    key: str
    variables: tuple[str, ...]
    tokens: Sequence[Token]
    heading: str
    place: Place


class Range(NamedTuple):
    """Both ends are included. `high` is None for an open range, and is `low` for one value.

    `searches` are the FIRSTs in its ends.
    """

    variable: str | None
    low: str
    high: str | None
    is_single: bool
    searches: tuple[FirstIndex, ...] = ()

    @property
    def grows(self) -> bool:
        """Whether it runs from a fixed start up to a FIRST."""
        return bool(self.searches) and not any(x.key in self.low for x in self.searches)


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
        for search in ranges[-1].searches if defines else ():
            message = "FIRST can choose a version to read, but not those that a rule defines"
            raise SqlError(message, search.place)
    return tuple(ranges)


def variable(cursor: Cursor, scope: Scope) -> str:
    place, name = cursor.place, cursor.name("an index variable")
    if name.lower() in scope:
        raise SqlError(f"the index variable {name} is already in use: choose another name", place)
    return name


def span(cursor: Cursor, scope: Scope, name: str | None) -> Range:
    if len(scope) >= _MAX_VARIABLES:
        raise SqlError(f"{_MAX_VARIABLES} indices and loops can be nested at most", cursor.place)
    searches: list[FirstIndex] = []
    low = _IndexParser(cursor, scope, searches).sum()
    if not cursor.accept("..."):
        return Range(name, low, low, True, tuple(searches))
    is_open = cursor.peek().key in ("]", ":", "where")
    high = None if is_open else _IndexParser(cursor, scope, searches).sum()
    return Range(name, low, high, False, tuple(searches))


class _IndexParser:
    def __init__(self, cursor: Cursor, scope: Scope, searches: list[FirstIndex]):
        self._cursor, self._scope, self._start = cursor, scope, cursor.at
        self._searches = searches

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
        if starts_search(cursor):
            return self._search()
        if token.key in ("select", "from", "with") and token.key not in self._scope:
            advice = "pass its value as a $parameter, or write FIRST i IN 0...99 WHERE condition"
            raise SqlError(f"an index cannot be a subquery: {advice}", place)
        name = cursor.name("a whole number, an index variable or a $parameter").lower()
        return self._call(name, place) if cursor.accept("(") else self._variable(name, place)

    def _search(self) -> str:
        cursor, place = self._cursor, self._cursor.place
        cursor.next()
        name = variable(cursor, self._scope).lower()
        cursor.next()
        tried = span(cursor, self._scope, name)
        heading = " ".join(cursor.script[place.position : cursor.peek(-1).end].split())
        start = cursor.at
        cursor.expect("where")
        pass_condition(cursor)
        tokens = cursor.tokens[start : cursor.at]
        if len(tokens) == 1:
            raise cursor.unexpected("a condition")
        self._start += len(tokens)
        named = {token.name.lower() for token in tokens if token.name}
        outer = {each: f"v{k}" for k, each in enumerate(self._scope) if each and each in named}
        words = [*outer, name, *(token.key or token.text for token in tokens)]
        key = hashlib.sha256(ascii(words).encode()).hexdigest()
        self._searches += [*tried.searches, FirstIndex(key, (*outer, name), tokens, heading, place)]
        return f"first({', '.join([repr(key), tried.low, str(tried.high), *outer.values()])})"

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
            if name == "first":
                hint = "To search for an index, write FIRST i IN 0...99 WHERE condition"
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


def compiled(
    body: str,
    arity: int,
    parameters: Mapping[str, object],
    first: Callable[..., int] = lambda key, low, high, *variables: low,
) -> Callable[..., Any]:
    """A function of `arity` variables. It raises `ArithmeticError` for an index that is none.

    `first` answers each FIRST. The default takes its lowest index, which is enough to learn types.
    """

    def parameter(name: str) -> int:
        if name not in parameters:
            raise ArithmeticError(f"${name} has no value: give it in params, or with --param")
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
        "first": first,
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
