"""A slow, plain interpreter of rules. It shares no code with the engine.

A program is built from the classes here, each of which can write itself as SQL and can evaluate
itself, a row at a time. Every table has the columns k (whole), x (number), v (vector), m (matrix).
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

COLUMNS = ("k", "x", "v", "m")


def strict(function):
    return lambda *values: None if any(x is None for x in values) else function(*values)


def softmax(x):
    return np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True))


def both(a, b):
    return False if a is False or b is False else None if a is None or b is None else True


def negated(a):
    return None if a is None else not a


MEANINGS = {
    "({} + {})": strict(lambda a, b: a + b),
    "({} - {})": strict(lambda a, b: a - b),
    "({} * {})": strict(lambda a, b: a * b),
    "({} / {})": strict(lambda a, b: a / b),
    "({} % {})": strict(lambda a, b: int(math.fmod(a, b))),
    "({} // {})": strict(lambda a, b: int(a / b)),
    "(- {})": strict(lambda a: -a),
    "({} = {})": strict(lambda a, b: bool(a == b)),
    "({} < {})": strict(lambda a, b: bool(a < b)),
    "({} AND {})": both,
    "({} OR {})": lambda a, b: negated(both(negated(a), negated(b))),
    "(NOT {})": negated,
    "({} IS NULL)": lambda a: a is None,
    "({} IS NOT NULL)": lambda a: a is not None,
    "CASE WHEN {} THEN {} ELSE {} END": lambda test, a, b: a if test else b,
    "CASE WHEN {} THEN {} END": lambda test, a: a if test else None,
    "coalesce({}, {})": lambda a, b: b if a is None else a,
    "least({}, {})": lambda a, b: min((x for x in (a, b) if x is not None), default=None),
    "{}::DOUBLE": strict(float),
    "abs({})": strict(abs),
    "bit_count({})::BIGINT": strict(lambda a: (a % 2**64).bit_count()),
    "tanh({})": strict(np.tanh),
    "sigmoid({})": strict(lambda a: 1 / (1 + np.exp(-a))),
    "relu({})": strict(lambda a: np.maximum(a, 0)),
    "softmax({})": strict(softmax),
    "t({})": strict(np.transpose),
    "matmul({}, {})": strict(np.matmul),
    "inner_product({}, {})": strict(np.dot),
    "outer_product({}, {})": strict(np.outer),
    "total({})": strict(np.sum),
    "row_sums({})": strict(lambda a: a.sum(1)),
    "col_sums({})": strict(lambda a: a.sum(0)),
    "one_hot({}, {})": strict(lambda k, n: np.eye(n)[k]),
    "zeros({})": np.zeros,
    "vector([{}, 1, 2])": lambda a: np.array([a, 1, 2]),
    "({})[2]": strict(lambda a: a[1]),
}
AGGREGATES = {
    "sum": lambda values: sum(values) if values else None,
    "avg": lambda values: sum(values) / len(values) if values else None,
    "max": lambda values: functools.reduce(np.maximum, values) if values else None,
    "count": len,
}


@dataclass(frozen=True)
class Name:
    text: str

    def sql(self):
        return self.text

    def value(self, row):
        return row[self.text]


@dataclass(frozen=True)
class Number:
    number: float

    def sql(self):
        return f"({self.number!r}{'e0' * isinstance(self.number, float)})"

    def value(self, row):
        return self.number


class Apply:
    def __init__(self, form, *arguments):
        self.form, self.arguments = form, arguments

    def sql(self):
        return self.form.format(*(each.sql() for each in self.arguments))

    def value(self, row):
        return MEANINGS[self.form](*(each.value(row) for each in self.arguments))


@dataclass(frozen=True)
class Aggregate:
    name: str
    argument: object

    def sql(self):
        return f"{self.name}({self.argument.sql()})"

    def value(self, row):
        values = [self.argument.value(member) for member in row["group"]]
        return AGGREGATES[self.name]([each for each in values if each is not None])


@dataclass(frozen=True)
class Stored:
    name: str

    def sql(self):
        return self.name

    def rows(self, world, i):
        return world.stored[self.name]


@dataclass(frozen=True)
class Versions:
    """`table[i - back]` or, with `span`, the union of it and so many versions before it."""

    table: str
    back: int
    span: int = 0

    def sql(self):
        if not self.span:
            return f"{self.table}[i-{self.back}]"
        return f"UNION {self.table}[greatest(0, i-{self.back + self.span})...i-{self.back}]"

    def rows(self, world, i):
        indices = range(max(0, i - self.back - self.span), i - self.back + 1)
        return [row for index in indices for row in world.version(self.table, index)]


@dataclass(frozen=True)
class UnionAll:
    first: object
    second: object

    def sql(self):
        return f"(FROM {self.first.sql()} UNION ALL FROM {self.second.sql()})"

    def rows(self, world, i):
        return self.first.rows(world, i) + self.second.rows(world, i)


@dataclass(frozen=True)
class Select:
    """Reads `a`, and `b` if there is a `join`: "JOIN", "LEFT JOIN" or ",". `key` is GROUP BY's."""

    items: tuple
    a: object
    join: str | None = None
    b: object = None
    on: object = None
    where: object = None
    key: object = None

    def sql(self):
        items = ", ".join(f"{x.sql()} AS {c}" for x, c in zip(self.items, COLUMNS, strict=True))
        text, conditions = f"SELECT {items} FROM {self.a.sql()} AS a", [self.where]
        if self.join:
            text += f" {self.join} {self.b.sql()} AS b"
            text += "" if self.join == "," else f" ON {self.on.sql()}"
            conditions.append(self.on if self.join == "," else None)
        if any(conditions):
            text += " WHERE " + " AND ".join(each.sql() for each in conditions if each)
        return f"({text} GROUP BY {self.key.sql()})" if self.key else f"({text})"

    def rows(self, world, i):
        def named(alias, row):
            return {f"{alias}.{c}": value for c, value in zip(COLUMNS, row, strict=True)}

        rows = [{"i": i, "$rate": world.rate} | named("a", row) for row in self.a.rows(world, i)]
        if self.join:
            others = [named("b", row) for row in self.b.rows(world, i)]
            padding = [named("b", [None] * 4)] * (self.join == "LEFT JOIN")
            rows = [
                row | other
                for row in rows
                for other in [x for x in others if self.on.value(row | x)] or padding
            ]
        rows = [row for row in rows if not self.where or self.where.value(row)]
        if self.key:
            groups = {}
            for row in rows:
                groups.setdefault(self.key.value(row), []).append(row)
            rows = [group[0] | {"group": group} for group in groups.values()]
        return [tuple(item.value(row) for item in self.items) for row in rows]


class World:
    """`rules` gives each table's query for version 0, and its query for the rest."""

    def __init__(self, rules, stored, rate):
        self.rules, self.stored, self.rate = rules, stored, rate
        self.version = functools.cache(lambda table, i: rules[table][i > 0].rows(self, i))
