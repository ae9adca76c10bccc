"""Unrolls rules into a plan: each version that is needed, once, and the versions that it reads.

Which versions are needed is known only after following the rules to their base cases, so the whole
outline must be held. It is a few arrays of numbers. Frames are made from a window of it at a time.
"""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol

from relfit.errors import Place, SqlError
from relfit.sql.duck.table import Table
from relfit.sql.parse.indices import Indices, Range, compiled, enumeration, label, membership
from relfit.sql.parse.query import Reference
from relfit.sql.versions.rules import Rule, Rules, overlap

_PAGE = 32
_READS_A_VERSION = 10
# So many versions of each reference are kept ready while a FIRST is searched for.
_MAX_PREVIEWED = 64
_DECIMAL_OVERFLOW = re.compile(r"Overflow in \w+ of DECIMAL|Needed scale .* of the DECIMAL type")
Reads = Callable[..., Iterable[Indices]]
Version = tuple[Rule, Indices]


class Searcher(Protocol):
    """Answers FIRST. `held` has versions that it computed on the way."""

    held: dict[Version, Table]

    def resolver(
        self,
        ranges: Sequence[Range],
        values: Mapping[str, Any],
        reader: Callable[[], Version | None],
    ) -> Callable[..., int]:
        """The function `first` for these ranges. `reader` tells whose indices are being found."""


@dataclass
class _Indexed:
    """An indexed table, as one statement sees it. `pages` has the numbers of its versions."""

    name: str
    rules: list[tuple[int, Callable[..., bool]]]
    kept: Mapping[Indices, Table]
    pages: "dict[tuple[int, Indices], array[int]]" = field(default_factory=dict)


class VersionGraph:
    """Versions are numbered from 0. Those in `kept` are computed already, and have no inputs."""

    def __init__(
        self,
        catalog: Rules,
        parameters: Mapping[str, Any],
        most_versions: int,
        searcher: Searcher | None,
    ):
        self.parameters = parameters
        self.rules: list[Rule] = []
        self._catalog, self._most, self._searcher = catalog, most_versions, searcher
        self._tables: dict[str, _Indexed] = {}
        self._reads: dict[Rule, list[tuple[Reference, _Indexed, Reads]]] = {}
        self._previews: dict[Rule, list[tuple[_Indexed, Reads, bool]]] = {}
        self._reader: Version | None = None
        self._numbers: dict[Rule, int] = {}
        self.clear()

    def clear(self) -> None:
        """Forget the versions. The rules keep their numbers."""
        self.roots: list[int] = []
        self.kept: dict[int, Table] = {}
        self.gradients: list[int] = []
        """The versions of GRADIENT that still read just a loss and a variable."""
        self.planned: dict[int, Any] = {}
        """The rule of each version that a gradient goes through, or has added."""
        self.rule_of = array("i")
        self.inputs, self.input_starts = array("i"), array("i", [0])
        self._indices, self._index_starts = array("q"), array("i", [0])
        for table in self._tables.values():
            table.pages.clear()

    def __len__(self) -> int:
        return len(self.rule_of)

    def rule(self, version: int) -> Rule:
        return self.rules[self.rule_of[version]]

    def indices(self, version: int) -> Indices:
        return tuple(self._indices[self._index_starts[version] : self._index_starts[version + 1]])

    def version(self, version: int) -> Version:
        return self.rule(version), self.indices(version)

    def inputs_of(self, version: int) -> Sequence[int]:
        return self.inputs[self.input_starts[version] : self.input_starts[version + 1]]

    def label(self, version: int) -> str:
        return self.rule(version).label(self.indices(version))

    def counts(self, version: int) -> list[int]:
        """How many of a version's inputs each reference of its rule stands for."""
        indices, reads = self.indices(version), self._reads[self.rule(version)]
        return [sum(1 for _ in read(*indices)) for _, _, read in reads]

    def enumeration(self, ranges: Sequence[Range], arity: int, values: Mapping[str, Any]) -> Reads:
        """A function from `arity` variables to the indices in some closed ranges."""
        source = enumeration(ranges, arity)
        if self._searcher is None:
            return compiled(source, arity, values)
        first = self._searcher.resolver(ranges, values, lambda: self._reader)
        return compiled(source, arity, values, first)

    def ask_query(self, rule: Rule, turns: Iterable[Indices]) -> None:
        number = self._number(rule)
        for turn in turns:
            self.roots.append(self._append(number, turn, rule.place))

    def add(self, rule: Rule, indices: Indices, inputs: Sequence[int]) -> int:
        """A version that no rule names, once the graph has been extended."""
        version = self._append(self._number(rule), indices, rule.place)
        self.inputs.extend(inputs)
        self.input_starts.append(len(self.inputs))
        return version

    def rewire(self, changes: Mapping[int, Sequence[int]]) -> None:
        """Give some versions other inputs."""
        inputs, starts = array("i"), array("i", [0])
        for version in range(len(self)):
            inputs.extend(changes[version] if version in changes else self.inputs_of(version))
            starts.append(len(inputs))
        self.inputs, self.input_starts = inputs, starts

    def reopen(self, version: int) -> None:
        """Compute a kept version again."""
        del self.kept[version]
        rule, indices = self._reader = self.version(version)
        inputs = [
            self._find(table, wanted, reference.place, version)
            for reference, table, read in self._compile(rule, indices)
            for wanted in read(*indices)
        ]
        self.gradients += [version] * rule.is_gradient
        self.extend()
        self.rewire({version: inputs})

    def parents(self, version: Version) -> Iterator[Version]:
        """What a version is computed from, whether or not it is in this graph."""
        rule, indices = self._reader = version
        for _, table, read in self._compile(rule, indices):
            for wanted in read(*indices):
                yield from ((self.rules[k], wanted) for k, covers in table.rules if covers(*wanted))

    def _number(self, rule: Rule) -> int:
        if rule not in self._numbers:
            self._numbers[rule] = len(self.rules)
            self.rules.append(rule)
        return self._numbers[rule]

    def ask_version(self, reference: Reference, indices: Indices) -> int:
        self.roots.append(self._find(self._table(reference), indices, reference.place, None))
        return self.roots[-1]

    def reads(self, reader: Version) -> Iterator[tuple[Reference, Indices]]:
        """The versions that a statement names, in one turn of its loops."""
        rule, indices = reader
        for reference, _, read in self._compile(rule, indices):
            self._reader = reader
            try:
                yield from ((reference, wanted) for wanted in read(*indices))
            except ArithmeticError as error:
                raise SqlError(str(error), reference.place) from None
        self._reader = None

    def unroll(self) -> "VersionGraph":
        """Finish the plan. No more can be asked of it."""
        self.extend()
        for table in () if self.gradients else self._tables.values():
            table.pages.clear()
        return self

    def extend(self) -> None:
        """Follow the rules from what was newly asked for, breadth first."""
        version, inputs = len(self.input_starts) - 1, self.inputs
        most_reads = self._most * _READS_A_VERSION
        held = self._searcher.held if self._searcher else {}
        while version < len(self.rule_of):
            self._reader = rule, indices = self.rules[self.rule_of[version]], self.indices(version)
            if held and self._reader in held:
                self.kept[version] = held[self._reader]
            reads = () if version in self.kept else self._compile(rule, indices)
            if reads and rule.is_gradient:
                self.gradients.append(version)
            for reference, table, read in reads:
                try:
                    for wanted in read(*indices):
                        inputs.append(self._find(table, wanted, reference.place, version))
                        if len(inputs) > most_reads:
                            raise self._too_many(label(table.name, wanted), reference.place)
                except ArithmeticError as error:
                    raise SqlError(f"in {self.label(version)}: {error}", reference.place) from None
            self.input_starts.append(len(inputs))
            version += 1

    def would_read(self, reader: Version) -> Iterator[tuple[int, bool]]:
        """Versions of this plan that another plan's reader needs, directly or by other rules.

        It looks only a little way, following each rule once, since a miss costs only time. Of a
        range that ends at a FIRST it takes the last version, marked True: later ends need it too.
        """
        readers, followed = [reader], {reader[0]}
        for rule, indices in readers:
            with suppress(SqlError, ArithmeticError):
                for table, read, grows in self._preview(rule):
                    for wanted in islice(read(*indices), _MAX_PREVIEWED):
                        page = table.pages.get((wanted[0] // _PAGE, wanted[1:]))
                        if page and (version := page[wanted[0] % _PAGE]) >= 0:
                            yield version, grows and rule is reader[0]
                        elif not grows:
                            new = {self.rules[k] for k, covers in table.rules if covers(*wanted)}
                            readers += [(each, wanted) for each in new - followed]
                            followed |= new

    def _preview(self, rule: Rule) -> list[tuple[_Indexed, Reads, bool]]:
        if rule not in self._previews:
            found, values = [], rule.values(self.parameters)
            for each in rule.query.references:
                ends = [x._replace(low=x.high or x.low) if x.grows else x for x in each.ranges]
                read = self.enumeration(ends, len(rule.ranges), values)
                found.append((self._table(each), read, any(x.grows for x in each.ranges)))
            self._previews[rule] = found
        return self._previews[rule]

    def _compile(self, rule: Rule, indices: Indices) -> list[tuple[Reference, _Indexed, Reads]]:
        if (reads := self._reads.get(rule)) is None:
            arity, values = len(rule.ranges), rule.values(self.parameters)
            try:
                reads = self._reads[rule] = [
                    (each, self._table(each), self.enumeration(each.ranges, arity, values))
                    for each in rule.query.references
                ]
            except SqlError as error:
                raise within(rule, indices, error) from None
        return reads

    def _table(self, reference: Reference) -> _Indexed:
        rules = self._catalog.of(reference)
        key = rules[0].heading.lower() if reference.parts else reference.table.lower()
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
    error = rule.query.misplaced_version(rule.query.indexed_tables, str(error)) or error
    message = error.message if isinstance(error, SqlError) else str(error)
    place = error.place if isinstance(error, SqlError) else None
    if rule.table and rule.query.references and (overflow := _DECIMAL_OVERFLOW.match(message)):
        message = (
            f"{overflow[0]}. A number such as 0.0 is a DECIMAL, whose digits grow at each step: "
            "start the recurrence from a DOUBLE, such as 0e0"
        )
    if rule.ranges:
        message = f"in {rule.label(indices)}: {message}"
    return SqlError(message, place or rule.place)
