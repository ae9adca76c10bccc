"""Unrolls rules into a plan: each version that is needed, once, and the versions that it reads.

Which versions are needed is known only after following the rules to their base cases, so the whole
outline must be held. It is a few arrays of numbers. Frames are made from a window of it at a time.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from relfit.errors import Place, SqlError
from relfit.sql.duck.table import Table
from relfit.sql.parse.indices import Indices, compiled, enumeration, label, membership
from relfit.sql.parse.query import Reference
from relfit.sql.versions.rules import Rule, Rules, overlap

_PAGE = 32
_READS_A_VERSION = 10
Reads = Callable[..., Iterable[Indices]]


@dataclass
class _Indexed:
    """An indexed table, as one statement sees it. `pages` has the numbers of its versions."""

    name: str
    rules: list[tuple[int, Callable[..., bool]]]
    kept: Mapping[Indices, Table]
    pages: "dict[tuple[int, Indices], array[int]]" = field(default_factory=dict)


class VersionGraph:
    """Versions are numbered from 0. Those in `kept` are materialised, and have no inputs."""

    def __init__(self, catalog: Rules, parameters: Mapping[str, Any], most_versions: int):
        self.parameters = parameters
        self.rules: list[Rule] = []
        self.roots: list[int] = []
        self.kept: dict[int, Table] = {}
        self.rule_of = array("i")
        self.inputs, self.input_starts = array("i"), array("i", [0])
        self._indices, self._index_starts = array("q"), array("i", [0])
        self._catalog, self._most = catalog, most_versions
        self._tables: dict[str, _Indexed] = {}
        self._reads: dict[int, list[tuple[Reference, _Indexed, Reads]]] = {}

    def __len__(self) -> int:
        return len(self.rule_of)

    def rule(self, version: int) -> Rule:
        return self.rules[self.rule_of[version]]

    def indices(self, version: int) -> Indices:
        return tuple(self._indices[self._index_starts[version] : self._index_starts[version + 1]])

    def inputs_of(self, version: int) -> Sequence[int]:
        return self.inputs[self.input_starts[version] : self.input_starts[version + 1]]

    def label(self, version: int) -> str:
        return self.rule(version).label(self.indices(version))

    def counts(self, version: int) -> list[int]:
        """How many of a version's inputs each reference of its rule stands for."""
        indices, reads = self.indices(version), self._reads[self.rule_of[version]]
        return [sum(1 for _ in read(*indices)) for _, _, read in reads]

    def ask_query(self, rule: Rule, turns: Iterable[Indices]) -> None:
        self.rules.append(rule)
        for turn in turns:
            self.roots.append(self._append(len(self.rules) - 1, turn, rule.place))

    def ask_version(self, reference: Reference, indices: Indices) -> int:
        self.roots.append(self._find(self._table(reference), indices, reference.place, None))
        return self.roots[-1]

    def unroll(self) -> "VersionGraph":
        """Follow the rules from what was asked for, breadth first."""
        version, inputs, most_reads = 0, self.inputs, self._most * _READS_A_VERSION
        while version < len(self.rule_of):
            indices = self.indices(version)
            for reference, table, read in () if version in self.kept else self._compile(version):
                try:
                    for wanted in read(*indices):
                        inputs.append(self._find(table, wanted, reference.place, version))
                        if len(inputs) > most_reads:
                            raise self._too_many(label(table.name, wanted), reference.place)
                except ArithmeticError as error:
                    raise SqlError(f"in {self.label(version)}: {error}", reference.place) from None
            self.input_starts.append(len(inputs))
            version += 1
        for table in self._tables.values():
            table.pages.clear()
        return self

    def _compile(self, version: int) -> list[tuple[Reference, _Indexed, Reads]]:
        number = self.rule_of[version]
        if number not in self._reads:
            rule = self.rules[number]
            arity, values = len(rule.ranges), rule.values(self.parameters)
            try:
                self._reads[number] = [
                    (
                        each,
                        self._table(each),
                        compiled(enumeration(each.ranges, arity), arity, values),
                    )
                    for each in rule.query.references
                ]
            except SqlError as error:
                raise within(rule, self.indices(version), error) from None
        return self._reads[number]

    def _table(self, reference: Reference) -> _Indexed:
        rules, key = self._catalog.of(reference), reference.table.lower()
        if key not in self._tables:
            tests = [
                compiled(membership(rule.ranges), len(rule.ranges), rule.values(self.parameters))
                for rule in rules
            ]
            numbered = list(enumerate(tests, len(self.rules)))
            kept = self._catalog.kept(key, self.parameters)
            self._tables[key] = _Indexed(rules[0].table, numbered, kept)
            self.rules += rules
        return self._tables[key]

    def _find(self, table: _Indexed, indices: Indices, place: Place, reader: int | None) -> int:
        key, offset = (indices[0] // _PAGE, indices[1:]), indices[0] % _PAGE
        if (page := table.pages.get(key)) is None:
            page = table.pages[key] = array("i", [-1]) * _PAGE
        if page[offset] < 0:
            matches = [rule for rule, covers in table.rules if covers(*indices)]
            if len(matches) != 1:
                raise self._unmatched(table, indices, matches, place, reader)
            page[offset] = self._append(matches[0], indices, place)
            if indices in table.kept:
                self.kept[page[offset]] = table.kept[indices]
        return page[offset]

    def _append(self, rule: int, indices: Indices, place: Place) -> int:
        version = len(self.rule_of)
        if version >= self._most + bool(self.roots):
            raise self._too_many(self.rules[rule].label(indices), place)
        try:
            self._indices.extend(indices)
        except OverflowError:
            message = f"an index of {self.rules[rule].label(indices)} overflows 64 bits"
            raise SqlError(f"{message}: does its recursion reach a base case?", place) from None
        self._index_starts.append(len(self._indices))
        self.rule_of.append(rule)
        return version

    def _unmatched(
        self,
        table: _Indexed,
        indices: Indices,
        matches: list[int],
        place: Place,
        reader: int | None,
    ) -> SqlError:
        if matches:
            return overlap(self.rules[matches[0]], self.rules[matches[1]], indices)
        needed = "" if reader is None else f", which {self.label(reader)} reads"
        known = ", ".join(self.rules[number].heading for number, _ in table.rules)
        message = f"no rule for {label(table.name, indices)}{needed}. The rules cover {known}"
        return SqlError(message, place)

    def _too_many(self, reached: str, place: Place) -> SqlError:
        [(busiest, _)] = Counter(self.rule_of[-1000:]).most_common(1)
        return SqlError(
            f"the recursion has come to {reached}, through {self.rules[busiest].heading}, and is "
            f"past the limit of {self._most:,} versions (and {_READS_A_VERSION} times as many "
            "reads). Check that it reaches a base case, or raise the limit with "
            f"SET max_versions = {self._most * 10}",
            place,
        )


def within(rule: Rule, indices: Indices, error: Exception) -> SqlError:
    """An error, with the version in which it arose."""
    message = error.message if isinstance(error, SqlError) else str(error)
    place = error.place if isinstance(error, SqlError) else None
    if rule.ranges:
        message = f"in {rule.label(indices)}: {message}"
    return SqlError(message, place or rule.place)
