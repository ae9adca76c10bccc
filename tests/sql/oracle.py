"""A slow, plain interpreter of rules. It shares no code with the engine.

A program is built from the classes here, each of which can write itself as SQL and can evaluate
itself, a row at a time. Every table has the columns k (whole), x (number), v (vector), m (matrix).
"""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

COLUMNS = ("k", "x", "v", "m")
MAX_ROWS = 200


class UnsuitableError(Exception):
    """The program is too large, or its answer depends on how a tie is broken."""


def strict(function):
    return lambda *values: None if any(x is None for x in values) else function(*values)


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def item(x, subscript):
    return x[subscript - (subscript > 0)] if abs(subscript) <= len(x) else None


def part(x, first, last):
    first, last = (end if end > 0 else len(x) + 1 + end for end in (first, last))
    return x[[k for k in range(len(x)) if first <= k + 1 <= last]]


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
    "softmax({})": strict(lambda a: np.exp(log_softmax(a))),
    "log_softmax({})": strict(log_softmax),
    "logsumexp({})": strict(lambda a: np.logaddexp.reduce(a, axis=-1)),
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
    "({})[{}]": strict(item),
    "total(({})[{}:{}])": strict(lambda *arguments: part(*arguments).sum()),
    "col_sums(({})[{} + 1:])": strict(lambda a, k: a[k:].sum(0)),
    "(({0})[{2} + 1:] || ({1})[:{2}])": strict(lambda a, b, k: np.concatenate([a[k:], b[:k]])),
    "total(submatrix({0}, {1} + 1, 3, 1, {2} + 1))": strict(lambda a, j, k: a[j:, : k + 1].sum()),
    "row_sums(submatrix({}, 1, 3, {} + 1, 3))": strict(lambda a, k: a[:, k:].sum(1)),
    "gather({}, {})": strict(lambda a, k: a[k]),
    "gather({}, vector([2, 0, 2]))": strict(lambda a: a[[2, 0, 2]]),
    "reshape({} || {} || {}, 3, 3)": strict(lambda *rows: np.array(rows)),
    "reshape({}, 9)[3:5]": strict(lambda a: a.ravel()[2:5]),
    "({} > {})": strict(lambda a, b: 1.0 * (a > b)),
    "({} <= {})": strict(lambda a, b: 1.0 * (a <= b)),
    "if_else({}, {}, {})": strict(np.where),
    "fmod({}, {})": strict(np.mod),
    "sin({})": strict(np.sin),
    "cos({})": strict(np.cos),
    "atan({})": strict(np.arctan),
    "atan2({}, 2 + sin({}))": strict(lambda a, b: np.arctan2(a, 2 + np.sin(b))),
    "diag({})": strict(np.diag),
    "(tanh({}) + 4 * identity(3))": strict(lambda a: np.tanh(a) + 4 * np.eye(3)),
    "({0} + t({0}))": strict(lambda a: a + a.T),
    "inverse({})": strict(np.linalg.inv),
    "logdet({})": strict(lambda a: np.log(np.linalg.det(a))),
    "cholesky({})": strict(np.linalg.cholesky),
    "solve({}, {})": strict(np.linalg.solve),
    "einsum('ii', {})": strict(np.trace),
    "einsum('i,ij,j', {}, {}, {})": strict(lambda a, b, c: a @ b @ c),
    "einsum('ij,ji->j', {}, {})": strict(lambda a, b: np.diag(b @ a)),
    "einsum('ij,kj->ki', {}, {})": strict(lambda a, b: b @ a.T),
}
AGGREGATES = {
    "sum": lambda values: sum(values) if values else None,
    "avg": lambda values: sum(values) / len(values) if values else None,
    "max": lambda values: functools.reduce(np.maximum, values) if values else None,
    "min": lambda values: functools.reduce(np.minimum, values) if values else None,
    "count": len,
}


def named(alias, row):
    return {f"{alias}.{c}": value for c, value in zip(COLUMNS, row, strict=True)}


def grouped(rows, keys):
    groups = {}
    for row in rows:
        groups.setdefault(tuple(tuple(np.ravel(key.value(row))) for key in keys), []).append(row)
    return groups.values()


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
        return self.over(row["group"])

    def over(self, rows):
        values = [self.argument.value(member) for member in rows]
        return AGGREGATES[self.name]([each for each in values if each is not None])


@dataclass(frozen=True)
class Stopped:
    argument: object

    def sql(self):
        return f"stop_gradient({self.argument.sql()})"

    def value(self, row):
        return row["world"].held(self.argument.value(row))


@dataclass(frozen=True)
class Order:
    """By a whole number, which may tie or be NULL, and then by a float, which may do neither."""

    whole: object
    number: object
    descends: bool

    def sql(self):
        return f"ORDER BY {self.whole.sql()}, {self.number.sql()}{' DESC' * self.descends}"

    def sorted(self, rows):
        def key(row):
            whole, number = self.whole.value(row), self.number.value(row)
            return math.inf if whole is None else whole, -number if self.descends else number

        keyed = sorted(((key(row), row) for row in rows), key=lambda pair: pair[0])
        for (a, _), (b, _) in itertools.pairwise(keyed):
            if a[0] == b[0] and b[1] - a[1] < 1e-7:
                raise UnsuitableError
        return [row for _, row in keyed]


@dataclass(frozen=True)
class Window:
    """`name` is row_number, lag, lead or an aggregate, which is a running one with an `order`."""

    name: str
    argument: object
    partition: object
    order: Order | None = None

    def sql(self):
        over = [f"PARTITION BY {self.partition.sql()}"] if self.partition else []
        over += [self.order.sql()] if self.order else []
        return (
            f"{self.name}({self.argument.sql() if self.argument else ''}) OVER ({' '.join(over)})"
        )

    def value(self, row):
        if self not in row:
            self.fill(row["rows"])
        return row[self]

    def fill(self, rows):
        for peers in grouped(rows, [self.partition] if self.partition else []):
            ordered = self.order.sorted(peers) if self.order else peers
            values = [self.argument and self.argument.value(row) for row in ordered]
            for k, row in enumerate(ordered):
                if self.name in AGGREGATES:
                    frame = values[: k + 1] if self.order else values
                    row[self] = AGGREGATES[self.name]([x for x in frame if x is not None])
                else:
                    padded = [None, *values, None]
                    results = {"row_number": k + 1, "lag": padded[k], "lead": padded[k + 2]}
                    row[self] = results[self.name]


@dataclass(frozen=True)
class Subquery:
    """Reads `c`. The `item` is an aggregate, or is that of the first row in `order`.

    With no item, this is EXISTS.
    """

    item: object
    c: object
    where: object
    order: Order | None = None

    def sql(self):
        text = f"FROM {self.c.sql()} AS c WHERE {self.where.sql()}"
        text += f" {self.order.sql()} LIMIT 1" if self.order else ""
        return f"(SELECT {self.item.sql()} {text})" if self.item else f"EXISTS ({text})"

    def value(self, row):
        rows = [row | named("c", each) for each in self.c.rows(row["world"], row["i"])]
        rows = [each for each in rows if self.where.value(each)]
        if self.order:
            return self.item.value(self.order.sorted(rows)[0]) if rows else None
        return self.item.over(rows) if self.item else bool(rows)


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
    """Reads `a`, and `b` if there is a `join`: "JOIN", "LEFT JOIN" or ",". It groups by `keys`."""

    items: tuple
    a: object
    join: str | None = None
    b: object = None
    on: object = None
    where: object = None
    keys: tuple = ()
    qualify: object = None

    def sql(self):
        items = ", ".join(f"{x.sql()} AS {c}" for x, c in zip(self.items, COLUMNS, strict=True))
        text, conditions = f"SELECT {items} FROM {self.a.sql()} AS a", [self.where]
        if self.join:
            text += f" {self.join} {self.b.sql()} AS b"
            text += "" if self.join == "," else f" ON {self.on.sql()}"
            conditions.append(self.on if self.join == "," else None)
        if any(conditions):
            text += " WHERE " + " AND ".join(each.sql() for each in conditions if each)
        if self.keys:
            text += " GROUP BY " + ", ".join(key.sql() for key in self.keys)
        return f"({text} QUALIFY {self.qualify.sql()})" if self.qualify else f"({text})"

    def rows(self, world, i):
        context = {"i": i, "$rate": world.rate, "world": world}
        rows = [context | named("a", row) for row in self.a.rows(world, i)]
        if self.join:
            others = [named("b", row) for row in self.b.rows(world, i)]
            padding = [named("b", [None] * 4)] * (self.join == "LEFT JOIN")
            rows = [
                row | other
                for row in rows
                for other in [x for x in others if self.on.value(row | x)] or padding
            ]
        rows = [row for row in rows if not self.where or self.where.value(row)]
        if self.keys:
            rows = [group[0] | {"group": group} for group in grouped(rows, self.keys)]
        if len(rows) > MAX_ROWS:
            raise UnsuitableError
        for row in rows:
            row["rows"] = rows
        rows = [row for row in rows if not self.qualify or self.qualify.value(row)]
        return [tuple(item.value(row) for item in self.items) for row in rows]


class World:
    """`rules` gives each table's query for version 0, and its query for the rest."""

    def __init__(self, rules, stored, rate):
        self.rules, self.stored, self.rate = rules, stored, rate
        self.version = functools.cache(self.computed)

    def computed(self, table, i):
        return self.rules[table][i > 0].rows(self, i)

    def held(self, value):
        """The result of stop_gradient."""
        return value


class NudgedWorld(World):
    """A world in which `nudge(table, i, rows)` gives each version's rows.

    It lists the results of stop_gradient in `stopped`. Given such a list, it repeats them.
    """

    def __init__(self, world, nudge, stopped=None):
        super().__init__(world.rules, world.stored, world.rate)
        self.nudge, self.stopped = nudge, []
        self.earlier = None if stopped is None else iter(stopped)

    def computed(self, table, i):
        return self.nudge(table, i, super().computed(table, i))

    def held(self, value):
        self.stopped.append(value if self.earlier is None else next(self.earlier))
        return self.stopped[-1]
