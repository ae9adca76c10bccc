"""The rules of the indexed tables, and the versions that have been materialised."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from relfit.errors import Place, SqlError, suggest
from relfit.sql.duck.table import Table
from relfit.sql.parse.indices import Indices, Range, compiled, label, membership
from relfit.sql.parse.literals import literal
from relfit.sql.parse.query import Query, Reference
from relfit.sql.parse.statements import CreateRule

# How many values of each index are tried when a new rule is checked against the others.
_TRIED = 12


@dataclass(frozen=True, eq=False)
class Rule:
    """How to compute some versions of a table. A statement's own query is a rule with no table."""

    table: str
    ranges: tuple[Range, ...]
    columns: tuple[str, ...] | None
    query: Query
    place: Place
    parameters: Mapping[str, Any] = field(default_factory=dict)
    names: Set[str] = frozenset()
    heading: str = "the query"
    statement: str = ""
    old_layout: int | None = None
    """That of the earlier release which stored it, unless its text has been brought up to date."""

    @classmethod
    def of(cls, statement: CreateRule, parameters: Mapping[str, Any]) -> "Rule":
        names = statement.parameters
        values = {name: parameters[name] for name in names & parameters.keys()}
        parts = statement.table, statement.ranges, statement.columns, statement.query
        return cls(*parts, statement.place, values, names, statement.heading, statement.text)

    @classmethod
    def asking(cls, query: Query, loops: tuple[Range, ...] = ()) -> "Rule":
        return cls("", loops, None, query, query.place(), names=query.parameters)

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its parameters: those given when it was created, unless they are given again."""
        known = {**self.parameters, **given}
        return {name: known[name] for name in sorted(self.names) if name in known}

    @classmethod
    def of_gradient(cls, reference: Reference) -> "Rule":
        """It has the indices of the loss and of the variable, and reads the two."""
        numbers, parts = itertools.count(), []
        for part in reference.parts:
            own = [f"v{next(numbers)}" for _ in part.ranges]
            parts.append(replace(part, ranges=tuple(Range(None, x, x, True) for x in own)))
        every = (Range(None, str(-(2**63)), None, False),) * len(reference.ranges)
        query = Query(reference.place.script, (), (), (), tuple(parts))
        heading = f"GRADIENT({parts[0].table}, {parts[1].table})"
        return cls("GRADIENT", every, None, query, reference.place, heading=heading)

    @property
    def is_gradient(self) -> bool:
        return bool(self.query.references) and not self.query.tokens

    def label(self, indices: Indices) -> str:
        if self.is_gradient:
            loss, variable = self.query.references
            own = indices[: len(loss.ranges)], indices[len(loss.ranges) :]
            return f"GRADIENT({label(loss.table, own[0])}, {label(variable.table, own[1])})"
        if self.table:
            return label(self.table, indices)
        turn = ", ".join(f"{x.variable} = {k}" for x, k in zip(self.ranges, indices, strict=True))
        return f"{self.heading} for {turn}" if turn else self.heading


def spelled(values: Mapping[str, Any]) -> dict[str, str]:
    """Parameters in a form that can be compared."""
    return {name: literal(value) for name, value in values.items()}


@dataclass(eq=False)
class Kept:
    """Versions that one MATERIALIZE computed, and the rules, parameters and files behind them."""

    versions: dict[Indices, Table]
    sources: dict[Rule, dict[str, str]]
    stamps: Mapping[str, str]

    def holds_for(self, given: Mapping[str, Any]) -> bool:
        return all(
            spelled(rule.values(given)).items() <= used.items()
            for rule, used in self.sources.items()
            if rule.names
        )


class Rules:
    """`changes` counts the changes to the rules and to what is kept."""

    def __init__(self, rules: Iterable[Rule] = (), kept: Iterable[tuple[str, Kept]] = ()) -> None:
        self.changes = 0
        self._rules: dict[str, list[Rule]] = {}
        self._kept: dict[str, list[Kept]] = {}
        self._gradients: dict[object, Rule] = {}
        for rule in rules:
            self._rules.setdefault(rule.table.lower(), []).append(rule)
        for table, record in kept:
            self._kept.setdefault(table, []).append(record)

    def __iter__(self) -> Iterator[Rule]:
        return itertools.chain.from_iterable(self._rules.values())

    def all_kept(self) -> list[tuple[str, Kept]]:
        return [(table, record) for table, records in self._kept.items() for record in records]

    def __contains__(self, table: object) -> bool:
        return isinstance(table, str) and table.lower() in self._rules

    @property
    def has_kept(self) -> bool:
        return any(self._kept.values())

    def of(self, reference: Reference) -> list[Rule]:
        if reference.parts:
            key = tuple(self.of(part)[0].table.lower() for part in reference.parts)
            return [
                self._gradients.setdefault(
                    (key, len(reference.parts[0].ranges), len(reference.ranges)),
                    Rule.of_gradient(reference),
                )
            ]
        name, count = reference.table, len(reference.ranges)
        if not (rules := self._rules.get(name.lower())):
            hint = suggest(name, [each[0].table for each in self._rules.values()])
            raise SqlError(f"there is no indexed table {name}. {hint}", reference.place)
        _check_arity(rules[0], count, reference.place)
        return rules

    def add(self, statement: CreateRule, rule: Rule) -> None:
        others = self._rules.get(rule.table.lower(), [])
        same = [other for other in others if _bounds(other) == _bounds(rule)]
        if same and statement.if_absent:
            return
        replaced = same if statement.replaces else []
        others = [other for other in others if other not in replaced]
        for other in others:
            _check_arity(other, len(rule.ranges), rule.place)
            if shared := _common_version(rule, other):
                raise overlap(other, rule, shared)
        self._rules[rule.table.lower()] = [*others, rule]
        self._forget(replaced)
        self.changes += 1

    def drop(self, table: str) -> None:
        self._forget(self._rules.pop(table.lower()))
        self.changes += 1

    def keep(
        self,
        reference: Reference,
        versions: dict[Indices, Table],
        given: Mapping[str, Any],
        stamps: Mapping[str, str],
    ) -> None:
        sources = {rule: spelled(rule.values(given)) for rule in self.behind(reference.table)}
        self.changes += 1
        records = self._kept.setdefault(reference.table.lower(), [])
        for record in records:
            for indices in versions:
                record.versions.pop(indices, None)
        records[:] = [record for record in records if record.versions]
        if records and (records[-1].sources, records[-1].stamps) == (sources, stamps):
            records[-1].versions.update(versions)
        else:
            records.append(Kept(dict(versions), sources, stamps))

    def kept(self, table: str, given: Mapping[str, Any]) -> dict[Indices, Table]:
        records = [each for each in self._kept.get(table.lower(), ()) if each.holds_for(given)]
        return {key: value for each in records for key, value in each.versions.items()}

    def forget_readers(self, names: Set[str] | None) -> None:
        """Drop the versions that may depend on these tables or macros, or on any if None."""
        self._forget([rule for rule in self if names is None or rule.query.may_read(names)])

    def stale(self, have_changed: Callable[[Mapping[str, str]], bool]) -> list[Kept]:
        return [record for _, record in self.all_kept() if have_changed(record.stamps)]

    def forget_kept(self, gone: Sequence[Kept]) -> None:
        self.changes += len(gone)
        for records in self._kept.values():
            records[:] = [record for record in records if record not in gone]

    def _forget(self, rules: Iterable[Rule]) -> None:
        gone = set(rules)
        self.forget_kept([x for _, x in self.all_kept() if not gone.isdisjoint(x.sources)])

    def behind(self, table: str) -> Iterator[Rule]:
        """The rules that a table's versions may follow from."""
        tables = [table.lower()]
        for name in tables:
            for rule in self._rules.get(name, ()):
                yield rule
                tables += rule.query.indexed_tables - {*tables}


def overlap(first: Rule, second: Rule, indices: Indices) -> SqlError:
    return SqlError(
        f"overlapping rules: {second.label(indices)} is defined by both {second.heading} and "
        f"{first.heading} (line {first.place.line}). Narrow a range, replace a rule with "
        f"CREATE OR REPLACE, or start again with DROP TABLE {second.table}",
        second.place,
    )


def _check_arity(rule: Rule, count: int, place: Place) -> None:
    if (has := len(rule.ranges)) != count:
        indices = "1 index" if has == 1 else f"{has} indices"
        raise SqlError(f"{rule.table} has {indices}, as in {rule.heading}, not {count}", place)


def _bounds(rule: Rule) -> list[tuple[str, str | None]]:
    return [(each.low, each.high) for each in rule.ranges]


def _common_version(first: Rule, second: Rule) -> Indices | None:
    """A version near their lower bounds that both rules define. A plan checks all that it meets."""
    found: list[Indices] = [()]
    try:
        for k in range(len(first.ranges)):
            lows = [compiled(x.ranges[k].low, k, x.parameters) for x in (first, second)]
            covers = [
                compiled(membership(x.ranges[: k + 1]), k + 1, x.parameters)
                for x in (first, second)
            ]
            tried = (
                (*start, max(low(*start) for low in lows) + step)
                for start in found[: _TRIED**2]
                for step in range(_TRIED)
            )
            found = [each for each in tried if all(test(*each) for test in covers)]
    except ArithmeticError:
        return None
    return found[0] if found else None
