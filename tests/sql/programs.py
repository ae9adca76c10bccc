"""Seeded random programs for the oracle."""

import random

import numpy as np

from tests.sql.oracle import (
    COLUMNS,
    Aggregate,
    Apply,
    Name,
    Number,
    Select,
    Stored,
    UnionAll,
    Versions,
)

WIDTH = 3
TABLES = ("P", "Q", "R")
# For each type: a form, and the types of its arguments. "b" is true or false, "p" a position.
FORMS = {
    "k": [
        *(("({} + {})", "kk"), ("({} - {})", "kk"), ("({} % {})", "kn"), ("({} // {})", "kn")),
        *(("least({}, {})", "kk"), ("CASE WHEN {} THEN {} END", "bk"), ("abs({})", "k")),
        ("bit_count({})::BIGINT", "k"),
    ],
    "x": [
        *(("({} + {})", "xx"), ("({} * {})", "xx"), ("({} / {})", "kn"), ("sigmoid({})", "x")),
        *(("inner_product({}, {})", "vv"), ("total({})", "v"), ("total({})", "m")),
        *(("({})[2]", "v"), ("least({}, {})", "xx"), ("coalesce({}, {})", "xx")),
    ],
    "v": [
        *(("({} + {})", "vv"), ("({} - {})", "vv"), ("({} * {})", "xv"), ("({} * {})", "vv")),
        *(("({} / {})", "vn"), ("({} - {})", "xv"), ("(- {})", "v"), ("relu({})", "v")),
        *(("matmul({}, {})", "vm"), ("matmul({}, {})", "mv"), ("row_sums({})", "m")),
        *(("one_hot({}, {})", "pw"), ("softmax({})", "v"), ("coalesce({}, {})", "vv")),
        *(("CASE WHEN {} THEN {} ELSE {} END", "bvv"), ("vector([{}, 1, 2])", "i")),
    ],
    "m": [
        *(("({} + {})", "mv"), ("({} * {})", "vm"), ("({} * {})", "xm"), ("({} - {})", "mm")),
        *(("matmul({}, {})", "mm"), ("matmul({}, {})", "tm"), ("matmul({}, {})", "mt")),
        *(("outer_product({}, {})", "vv"), ("softmax({})", "m"), ("t({})", "m")),
    ],
    "b": [
        *(("({} < {})", "kk"), ("({} < {})", "kk"), ("({} = {})", "pp"), ("({} < {})", "xc")),
        *(
            ("({} OR {})", "bb"),
            ("({} AND {})", "bb"),
            ("(NOT {})", "b"),
            ("({} IS NOT NULL)", "v"),
        ),
    ],
}


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = self.random.choice([4, 7, 24])
        # Keys that ignore the index stay the same long enough to be replayed.
        self.shift = Name("i") if seed % 2 else Number(0)
        self.spare = self.random.choice([0, 0, 2])

    def table(self):
        """Rows for a stored table. Its keys are distinct, and not in order."""
        numbers = np.random.default_rng(self.random.getrandbits(32))
        keys = self.random.sample(range(self.count + self.spare), self.count)
        shapes = WIDTH, (WIDTH, WIDTH)
        return [(k, numbers.normal(), *(numbers.normal(size=s) for s in shapes)) for k in keys]

    def rules(self):
        start = Select(tuple(Name(f"a.{c}") for c in COLUMNS), Stored("first"))
        own = Select((start.items[0], *(self.of(c, "a", 1) for c in "xvm")), Stored("second"))
        starts = [self.random.choice([start, own]) for _ in TABLES]
        return {t: (each, self.rule(t)) for t, each in zip(TABLES, starts, strict=True)}

    def of(self, kind, aliases, depth):
        """An expression of this type over these tables."""
        choose = self.random.choice
        if kind in "nwci":
            constants = {"n": choose([2, 3, 5]), "w": WIDTH, "c": 0.2137}
            return Name("i") if kind == "i" else Number(constants[kind])
        if kind == "p":
            return Apply("({} % {})", Apply("abs({})", self.of("k", aliases, 0)), Number(WIDTH))
        if kind == "t":
            return Apply("t({})", self.of("m", aliases, 0))
        if kind != "b" and (depth <= 0 or self.random.random() < 0.2):
            others = {"k": [self.shift, Number(2)], "x": [Name("$rate"), Number(-0.75)]}
            return choose([Name(f"{a}.{kind}") for a in aliases] * 3 + others.get(kind, []))
        form, kinds = choose(FORMS[kind] if depth > 0 else FORMS[kind][:4])
        return Apply(form, *(self.of(each, aliases, depth - 1) for each in kinds))

    def source(self, table, depth=1):
        name = self.random.choice(TABLES)
        back = 1 if name >= table else self.random.choice([0, 1])
        roll = self.random.random()
        if roll < 0.6 or (roll > 0.8 and not depth):
            return Versions(name, back)
        if roll < 0.8:
            return (
                Stored(self.random.choice(["first", "second"]))
                if roll < 0.7
                else Versions(name, back, 1)
            )
        if roll < 0.9:
            return UnionAll(self.source(table, 0), self.source(table, 0))
        return self.grouped(table, 0)

    def reading(self, table, depth):
        """A FROM and a WHERE clause, and the aliases in them."""
        clauses = {"a": self.source(table, depth)}
        if self.random.random() < 0.6:
            left = self.random.choice(
                [Name("a.k"), Apply("({} + {})", Name("a.k"), self.of("k", "a", 0))]
            )
            on = Apply("({} = {})", left, Name("b.k"))
            if self.random.random() < 0.25:
                on = Apply("({} AND {})", on, self.of("b", self.random.choice(["a", "b", "ab"]), 0))
            join = self.random.choice(["JOIN", "LEFT JOIN", ","])
            clauses |= {"join": join, "b": self.source(table, depth), "on": on}
        aliases = "ab" if "join" in clauses else "a"
        if self.random.random() < 0.4:
            clauses["where"] = self.of("b", aliases, 1)
        return clauses, aliases

    def grouped(self, table, depth, bounded=True):
        clauses, aliases = self.reading(table, depth)
        shifted = Apply("({} + {})", Name("a.k"), self.of("k", aliases, 1))
        key = self.random.choice([Name("a.k"), Apply("({} % {})", shifted, Number(self.count))])
        names = ["sum"] * 4 + ["avg", "max"]
        items = [Aggregate(self.random.choice(names), self.of(c, aliases, 2)) for c in "xvm"]
        if self.random.random() < 0.3:
            hot = [Apply("one_hot({}, {})", self.of("p", aliases, 0), Number(WIDTH)) for _ in "12"]
            scaled = Apply("({} * {})", self.of("x", aliases, 0), hot[1])
            items[1] = Aggregate("sum", Apply("({} - {})", hot[0], scaled))
        if bounded:
            items = [Apply("tanh({})", item) for item in items]
        return Select((key, *items), key=key, **clauses)

    def update(self, table):
        """The forms in which people write `old + change`, which the engine does in place."""

        def changed(column):
            old, change = Name(f"a.{column}"), Name(f"b.{column}")
            if column == "v" and self.random.random() < 0.3:
                filled = Apply("coalesce({}, {})", change, Apply("zeros({})", Number(WIDTH)))
                return Apply("({} + {})", old, Apply("({} * {})", Name("$rate"), filled))
            change = self.random.choice([change, change, self.of(column, "b", 1), old])
            scale = self.random.choice([Name("$rate"), Apply("tanh({})", Name("b.x"))])
            form = self.random.choice(["({} + {})", "({} - {})"])
            new = Apply(form, old, Apply("({} / {})", Apply("({} * {})", scale, change), Number(5)))
            case = Apply(
                "CASE WHEN {} THEN {} ELSE {} END", Apply("({} IS NULL)", Name("b.k")), old, new
            )
            return self.random.choice([new, Apply("coalesce({}, {})", new, old), case, old])

        changes = self.grouped(table, 0, bounded=self.random.random() < 0.4)
        if self.random.random() < 0.3:
            changes = Versions(self.random.choice(TABLES), 1)
        join, on = (
            self.random.choice(["LEFT JOIN"] * 2 + ["JOIN"]),
            Apply("({} = {})", Name("a.k"), Name("b.k")),
        )
        items = Name("a.k"), Name("a.x"), changed("v"), changed("m")
        return Select(items, Versions(table, 1), join, changes, on)

    def rule(self, table):
        roll = self.random.random()
        if roll < 0.45:
            return self.update(table)
        if roll < 0.85:
            return self.grouped(table, 1)
        where = self.of("b", "a", 1) if roll < 0.93 else None
        items = [Name("a.k"), *(Apply("tanh({})", self.of(c, "a", 2)) for c in "xvm")]
        items[2] = self.random.choice([items[2], Name("a.v")])
        return Select(tuple(items), Versions(self.random.choice(TABLES), 1), where=where)


def script(rules):
    return "\n".join(
        f"CREATE TABLE {table}[i:{indices}] AS {query.sql()};"
        for table, queries in rules.items()
        for indices, query in zip(("0", "1..."), queries, strict=True)
    )
