"""Gives a rule that draws with DuckDB's `random()`, `uuid()` or SAMPLE one answer for each version.

A version is computed again whenever a statement needs it. So its query runs with a seed of the
version's own, on one thread, and on rows whose order does not depend on the plan.
"""

import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress

from relfit.errors import SqlError
from relfit.sql.compiler import Compiled
from relfit.sql.duck import syntax
from relfit.sql.duck.session import DuckError
from relfit.sql.duck.table import Table
from relfit.sql.engine import Engine
from relfit.sql.files.usage import definitions_behind
from relfit.sql.parse.query import Clauses
from relfit.sql.parse.tokens import Cursor, Token
from relfit.sql.versions.graph import Version
from relfit.sql.versions.rules import Rule

_SEEDED = {"random", "uuid", "uuidv4", "gen_random_uuid"}
_UNSEEDED = {"nextval", "currval", "setval", "setseed", "uuidv7"}
_REORDERS = {"group", "distinct", "over", "intersect", "except", "pivot", "unpivot"}
# A sample by percentage ignores the connection's seed. This stands for the version's in its SQL.
_SAMPLE_SEED = 1_999_999_973
_UNSEEDED_SAMPLE = re.compile(r"sample \S+ % \( \w+ \)|percent \)(?! repeatable)")


class Volatility:
    """What one statement knows about its rules' draws."""

    def __init__(self, engine: Engine):
        self._engine = engine
        self._is_settled: dict[Rule, bool] = {}

    def prepare(self, compiled: Compiled) -> bool:
        """Whether a rule draws. Gives its samples a seed, and refuses what no seed can repeat."""
        if not compiled.rule.table:
            return False
        texts = self._texts(compiled.rule)
        unseeded = [f"{name}()" for name in sorted(_called(texts) & _UNSEEDED)]
        if any(_UNSEEDED_SAMPLE.search(" ".join(x.key for x in each)) for each in texts[1:]):
            unseeded.append("a view's or a macro's SAMPLE with no seed")
        if unseeded:
            raise SqlError(
                f"a version must be the same each time that it is computed, and {unseeded[0]} "
                "is not: make a table of its values, with CREATE TABLE ... AS, and read that"
            )
        if not _draws(texts):
            return False
        for node in syntax.walk(compiled.tree) if compiled.tree else ():
            if (sample := node.get("sample")) and sample["seed"] < 0:
                sample.update(seed=_SAMPLE_SEED, repeatable=True)
        return True

    def query(
        self, version: Version, template: str, tables: Sequence[Table], rules: Sequence[Set[Rule]]
    ) -> Table:
        """`rules` has those that gave the rows of each of `tables`."""
        (rule, indices), duck = version, self._engine.duck
        # Seeds have 32 bits. Those of a table's steps differ for certain, and not just by chance.
        name = ascii((self._engine.settings.seed, rule.table.lower(), indices[1:])).encode()
        seed = (int.from_bytes(hashlib.sha256(name).digest()[:4]) + indices[0] * 2654435761) % 2**32
        seeds = (f"{(seed + k * 40503) % 2**31})" for k in itertools.count())
        template = re.sub(rf"\b{_SAMPLE_SEED}\)", lambda _: next(seeds), template)
        with duck.reading(tables) as sources, self._seeded(seed):
            inputs = [
                source if all(map(self._settles_order, each)) else f"(FROM {source} ORDER BY ALL)"
                for source, each in zip(sources, rules, strict=True)
            ]
            return duck.query(syntax.filled(template, inputs, indices))

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Afterwards, the draws of plain statements go on, and do not repeat the version's."""
        duck, threads = self._engine.duck, self._engine.settings.threads
        [(later,)] = duck.rows("SELECT random()")
        try:
            duck.rows(f"{'SET threads = 1;' * (threads > 1)} SELECT setseed(?)", seed / 2**31 - 1)
            yield
        finally:
            with suppress(DuckError):  # A failed transaction refuses all but ROLLBACK.
                duck.rows(f"{f'SET threads = {threads};' * (threads > 1)} SELECT setseed(?)", later)

    def _settles_order(self, rule: Rule) -> bool:
        """Whether its versions have their rows in one order, on any engine and any threads."""
        if rule not in self._is_settled:
            texts = self._texts(rule)
            is_scan = not rule.query.references and not any(map(_reorders, texts))
            self._is_settled[rule] = is_scan or _is_ordered(texts[0]) or _draws(texts)
        return self._is_settled[rule]

    def _texts(self, rule: Rule) -> list[Sequence[Token]]:
        """Its query, and the views and macros that it may use."""
        own = rule.query.kept
        return [own, *definitions_behind(self._engine.definitions, [own])]


def _called(texts: Sequence[Sequence[Token]]) -> set[str]:
    pairs = (pair for tokens in texts for pair in itertools.pairwise(tokens))
    return {a.name.lower() for a, b in pairs if a.name and b.key == "("}


def _draws(texts: Sequence[Sequence[Token]]) -> bool:
    pairs = ((a.key, b.key) for tokens in texts for a, b in itertools.pairwise(tokens))
    has_sample = any(a == "tablesample" or (a, b) == ("using", "sample") for a, b in pairs)
    return has_sample or bool(_called(texts) & _SEEDED)


def _is_ordered(tokens: Sequence[Token]) -> bool:
    cursor, clauses = Cursor("", tokens), Clauses()
    while cursor and (clauses.is_nested or not cursor.sees("order", "by")):
        clauses.step(cursor)
    return bool(cursor)


def _reorders(tokens: Sequence[Token]) -> bool:
    """Errs towards yes: only a query that filters and computes one table's rows keeps them so."""
    cursor, clauses, tables = Cursor("", tokens), Clauses(), 0
    while cursor:
        if clauses.step(cursor).key in _REORDERS:
            return True
        tables += clauses.wants_table
    return tables > 1
