"""Seeded random programs for the oracle."""

import random
from contextlib import suppress
from itertools import product

import numpy as np

from tests.sql.oracle import (
    COLUMNS,
    Aggregate,
    Apply,
    Name,
    Number,
    Order,
    Select,
    Stopped,
    Stored,
    Subquery,
    UnionAll,
    UnsuitableError,
    Versions,
    Window,
    World,
)

WIDTH = 3
TABLES = ("P", "Q", "R")
# For each type: a form, and the types of its arguments. "b" is true or false, "p" a position,
# "u" a subscript, "t" a transposed matrix, "g" a well-conditioned one and "s" a positive definite
# one. "e" is a threshold: "c" is added to it, so that no value equals it but for rounding.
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

# These are drawn less often, since most do not fuse and would crowd out the plans that do.
RARE_FORMS = {
    "x": [
        *(("({})[{}]", "vu"), ("total(({})[{}:{}])", "vuu"), ("total(({})[{}:{}])", "muu")),
        *(("gather({}, {})", "vp"), ("total(submatrix({0}, {1} + 1, 3, 1, {2} + 1))", "mpp")),
        *(("logsumexp({})", "v"), ("logdet({})", "g"), ("fmod({}, {})", "xc"), ("sin({})", "x")),
        *(("einsum('ii', {})", "m"), ("einsum('i,ij,j', {}, {}, {})", "vmv")),
    ],
    "v": [
        *(("({})[{}]", "mu"), ("gather({}, {})", "mp"), ("gather({}, vector([2, 0, 2]))", "v")),
        *(("(({0})[{2} + 1:] || ({1})[:{2}])", "vvp"), ("col_sums(({})[{} + 1:])", "mp")),
        *(("row_sums(submatrix({}, 1, 3, {} + 1, 3))", "mp"), ("reshape({}, 9)[3:5]", "m")),
        *(("({} > {})", "ve"), ("if_else({}, {}, {})", "Vvx"), ("if_else({}, {}, {})", "Vvv")),
        *(("diag({})", "m"), ("fmod({}, {})", "vc"), ("atan2({}, 2 + sin({}))", "vx")),
        *(("cos({})", "v"), ("log_softmax({})", "v"), ("logsumexp({})", "m")),
        *(("solve({}, {})", "gv"), ("einsum('ij,ji->j', {}, {})", "mm")),
    ],
    "m": [
        *(("(({0})[{2} + 1:] || ({1})[:{2}])", "mmp"), ("gather({}, vector([2, 0, 2]))", "m")),
        *(("({} <= {})", "me"), ("if_else({}, {}, {})", "Mmv"), ("if_else({}, {}, {})", "Vxm")),
        *(("diag({})", "v"), ("atan({})", "m"), ("log_softmax({})", "m"), ("inverse({})", "g")),
        *(("cholesky({})", "s"), ("solve({}, {})", "gm"), ("reshape({} || {} || {}, 3, 3)", "vvv")),
        ("einsum('ij,kj->ki', {}, {})", "mm"),
    ],
}
# These types have one form, which adds nothing to the depth. A capital is a mask.
WRAPPED = {
    "e": ("({} + {})", "xc"),
    "g": ("(tanh({}) + 4 * identity(3))", "m"),
    "s": ("({0} + t({0}))", "g"),
    "V": ("({} > {})", "ve"),
    "M": ("({} <= {})", "me"),
}
AGGREGATES = ["sum"] * 4 + ["avg", "avg", "max", "min"]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = self.random.choice([4, 7, 24])
        # Keys that ignore the index stay the same long enough to be replayed.
        self.shift = Name("i") if seed % 2 else Number(0)
        self.spare = self.random.choice([0, 0, 2])
        self.rarity = self.random.choice([0.1, 0.4])
        self.defined = None

    def world(self):
        return World(self.rules(), {"first": self.table(), "second": self.table()}, 0.5)

    def worlds(self, last):
        """A program that suits the oracle: as it is, at another rate, and with another `first`."""
        while True:
            first = self.world()
            rules, changed = first.rules, first.stored | {"first": self.table()}
            worlds = [first, World(rules, first.stored, -0.25), World(rules, changed, first.rate)]
            with suppress(UnsuitableError):
                for world, i, table in product(worlds, range(last + 1), TABLES):
                    world.version(table, i)
                if any(row[2] is not None for x in TABLES for row in first.version(x, last)):
                    return worlds

    def table(self):
        """Rows for a stored table. Its keys are distinct, and not in order."""
        numbers = np.random.default_rng(self.random.getrandbits(32))
        keys = self.random.sample(range(self.count + self.spare), self.count)
        shapes = WIDTH, (WIDTH, WIDTH)
        return [(k, numbers.normal(), *(numbers.normal(size=s) for s in shapes)) for k in keys]

    def rules(self):
        self.defined = None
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
        if kind == "u":
            form, number = choose([("({} + {})", 1), ("({} + {})", 2), ("({} - {})", WIDTH + 1)])
            return Apply(form, self.of("p", aliases, 0), Number(number))
        if kind in WRAPPED:
            form, kinds = WRAPPED[kind]
            return Apply(form, *(self.of(each, aliases, depth) for each in kinds))
        if depth > 0 and kind != "k" and self.random.random() < self.rarity:
            return self.rare(kind, aliases, depth)
        if kind != "b" and (depth <= 0 or self.random.random() < 0.2):
            others = {"k": [self.shift, Number(2)], "x": [Name("$rate"), Number(-0.75)]}
            return choose([Name(f"{a}.{kind}") for a in aliases] * 3 + others.get(kind, []))
        form, kinds = choose(FORMS[kind] if depth > 0 else FORMS[kind][:4])
        return Apply(form, *(self.of(each, aliases, depth - 1) for each in kinds))

    def rare(self, kind, aliases, depth):
        roll = self.random.random()
        if kind == "b" or roll < 0.15:
            return self.subquery(kind, aliases)
        if roll < 0.2:
            return Stopped(self.of(kind, aliases, depth))
        form, kinds = self.random.choice(RARE_FORMS[kind])
        return Apply(form, *(self.of(each, aliases, depth - 1) for each in kinds))

    def subquery(self, kind, aliases):
        source = self.source(self.defined, 0) if self.defined else Stored("first")
        key = self.random.choice("kp")
        test = self.random.choice(["({} = {})", "({} = {})", "({} < {})"])
        where = Apply(test, self.of(key, "c", 0), self.of(key, aliases, 0))
        if self.random.random() < 0.3:
            where = Apply("({} AND {})", where, self.of("b", aliases + "c", 0))
        if kind == "b":
            return Subquery(None, source, where)
        # An aggregate of the outer row alone would belong to the outer query.
        item = Apply("({} * {})", Name(f"c.{kind}"), self.of("x", aliases + "c", 0))
        if self.random.random() < 0.3:
            return Subquery(item, source, where, self.order("c"))
        return Subquery(Aggregate(self.random.choice(AGGREGATES), item), source, where)

    def order(self, aliases):
        """Its float mixes the columns of each table, so that few rows tie."""
        number = Number(0.0)
        for a in aliases:
            k, x, v = (Name(f"{a}.{c}") for c in "kxv")
            for term in Apply("sin({})", k), x, Apply("({})[2]", v):
                filled = Apply("coalesce({}, {})", term, Number(0.0))
                number = Apply("({} - {})", filled, Apply("({} / {})", number, Number(2)))
        return Order(self.of("p", aliases, 0), number, self.random.random() < 0.5)

    def window(self, name, argument, aliases):
        partition = self.random.choice([None, Name("a.k"), *[self.of("p", aliases, 0)] * 2])
        is_ordered = name not in AGGREGATES or self.random.random() < 0.15
        return Window(name, argument, partition, self.order(aliases) if is_ordered else None)

    def windowed(self, table, depth):
        clauses, aliases = self.reading(table, depth)
        items = [Name("a.k")]
        if self.random.random() < 0.2:
            items = [self.window("row_number", None, aliases)]
        for c in "xvm":
            name = self.random.choice([*AGGREGATES[2:], "lag", "lead"])
            own, window = self.of(c, aliases, 1), self.window(name, self.of(c, aliases, 1), aliases)
            both = [Apply("({} - {})", own, window), Apply("coalesce({}, {})", window, own)]
            items.append(Apply("tanh({})", self.random.choice([own, window, *both])))
        if self.random.random() < 0.5:
            place = self.window("row_number", None, aliases)
            tests = [Apply("({} = {})", place, Number(1)), Apply("({} < {})", place, Number(3))]
            clauses["qualify"] = self.random.choice(tests)
        return Select(tuple(items), **clauses)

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
        if roll < 0.88:
            return UnionAll(self.source(table, 0), self.source(table, 0))
        return self.grouped(table, 0) if roll < 0.95 else self.windowed(table, 0)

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
        items = [Aggregate(self.random.choice(AGGREGATES), self.of(c, aliases, 2)) for c in "xvm"]
        if self.random.random() < 0.3:
            hot = [Apply("one_hot({}, {})", self.of("p", aliases, 0), Number(WIDTH)) for _ in "12"]
            scaled = Apply("({} * {})", self.of("x", aliases, 0), hot[1])
            items[1] = Aggregate("sum", Apply("({} - {})", hot[0], scaled))
        keys = (key,)
        if self.random.random() < self.rarity:
            keys = key, self.tensor_key(clauses["a"], aliases)
            items[2] = Apply("({} + {})", items[2], keys[1])
        if bounded:
            items = [Apply("tanh({})", item) for item in items]
        return Select((key, *items), keys=keys, **clauses)

    def tensor_key(self, source, aliases):
        """A mask, or a column where no two rows are equal, since rounding could part those."""
        if isinstance(source, Stored):
            return Name(self.random.choice(["a.v", "a.m"]))
        return self.of("V", aliases, 0)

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
        self.defined, roll = table, self.random.random()
        if roll < 0.35:
            return self.update(table)
        if roll < 0.65:
            return self.grouped(table, 1)
        if roll < 0.88:
            return self.windowed(table, 1)
        where = self.of("b", "a", 1) if roll < 0.94 else None
        items = [Name("a.k"), *(Apply("tanh({})", self.of(c, "a", 2)) for c in "xvm")]
        items[2] = self.random.choice([items[2], Name("a.v")])
        return Select(tuple(items), Versions(self.random.choice(TABLES), 1), where=where)


def script(rules):
    return "\n".join(
        f"CREATE TABLE {table}[i:{indices}] AS {query.sql()};"
        for table, queries in rules.items()
        for indices, query in zip(("0", "1..."), queries, strict=True)
    )
