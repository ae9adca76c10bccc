"""Follows a plan's types without computing any rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from relfit.errors import Error, SqlError
from relfit.sql.autodiff.rules import PlannedRule
from relfit.sql.compiler import Compiled, Variant
from relfit.sql.duck import types
from relfit.sql.duck.table import Table
from relfit.sql.duck.types import Schema
from relfit.sql.engine import Engine
from relfit.sql.parse.indices import Indices, compiled
from relfit.sql.parse.query import Reference
from relfit.sql.scheduler.backpropagation import Backpropagation
from relfit.sql.scheduler.union import Union, with_indices
from relfit.sql.scheduler.volatile import Volatility
from relfit.sql.storage.typed_migration import check_up_to_date
from relfit.sql.versions.descent import reopen_between
from relfit.sql.versions.frames import Outline, frames
from relfit.sql.versions.graph import VersionGraph, within
from relfit.sql.versions.order import by_depth, order
from relfit.sql.versions.rules import Rule
from relfit.tensor.sharding.tasks import TaskError

_DERIVED = Outline(2, True, ())


class Describer:
    """`asking` has the tables whose columns an outer describer is trying to learn."""

    def __init__(self, engine: Engine, graph: VersionGraph, asking: frozenset[str] = frozenset()):
        self.engine, self.graph = engine, graph
        self.compiled: dict[int, Compiled] = {}
        self.derived: dict[Variant, Rule] = {}
        self._asking = asking
        self._volatility, self._drawing = Volatility(engine), set[int]()
        self._versions: Counter[int] = Counter()
        self._empty: dict[str, Schema] = {}
        # Each version must be seen to be checked, so none may stay inside a longer query.
        self.strategy = "each" if engine.settings.check_values else engine.settings.frames
        self.restart()

    def restart(self) -> None:
        """Take up the versions that the graph now has."""
        graph = self.graph
        self._versions.update(graph.rule_of)
        if graph.gradients:
            reopen_between(graph)
            Backpropagation(self.engine, graph, self).run(by_depth(graph))
        self.order = order(graph)

    def frames(self) -> Iterator[list[int]]:
        return frames(self.graph, self.order, self.outline, self.strategy)

    def outline(self, version: int) -> Outline:
        if version in self.graph.kept:
            return Outline(1, True, ())
        return self.rule(version).outline if self.graph.rule(version).query.kept else _DERIVED

    def rule(self, version: int) -> Compiled:
        number = self.graph.rule_of[version]
        if number not in self.compiled:
            try:
                rule = self.graph.rules[number]
                found = self.engine.compiled(rule, self.graph.parameters)
                if self._volatility.prepare(found):
                    self._drawing.add(number)
                self.compiled[number] = found
            except Error as error:
                raise self.blame(version, error) from None
        return self.compiled[number]

    def variant(self, version: int, inputs: tuple[Schema, ...]) -> Variant:
        if planned := self.graph.planned.get(version):
            return self._derived(version, planned)
        rule = self.compiled.get(self.graph.rule_of[version]) or self.rule(version)
        if (known := rule.variants.get(inputs)) and known.is_planned:
            return known
        versions = self._versions[self.graph.rule_of[version]]
        try:
            if rule.rule.old_layout and inputs not in rule.variants:
                check_up_to_date(rule, inputs, self.graph.indices(version))
            found = rule.variant(
                inputs, self.graph.indices(version), versions, self.engine.settings
            )
        except Error as error:
            raise self.blame(version, _with_advice(error, inputs)) from None
        if self.graph.rule_of[version] in self._drawing:
            found.program, found.runs_alone, found.reason = None, True, "it uses DuckDB's draws"
        return found

    def _derived(self, version: int, planned: PlannedRule) -> Variant:
        """A rule is compiled again when a new gradient has it save more."""
        engine, key = self.engine, (planned, len(planned.columns))
        if (variant := engine.derived.get(key)) is None:
            variant = engine.derived[key] = Variant.of(planned, engine.duck, engine.settings)
        if variant not in self.derived:
            self.derived[variant] = self.graph.rule(version)
        found: Variant = variant
        return found

    def query(self, version: int, variant: Variant, tables: Sequence[Table]) -> Table:
        """A version, as DuckDB computes it."""
        assert variant.bound is not None
        template = variant.bound.template
        if self.graph.rule_of[version] in self._drawing:
            rules = [set(map(self.graph.rule, group)) for _, group in self.groups(version)]
            return self._volatility.query(self.graph.version(version), template, tables, rules)
        return self.engine.duck.apply(template, tables, self.graph.indices(version))

    def blame(self, version: int, error: Exception) -> SqlError:
        if isinstance(error, TaskError) and error.origin is not None:
            version = error.origin
        return within(self.graph.rule(version), self.graph.indices(version), error)

    def groups(self, version: int) -> Iterator[tuple[Reference, Sequence[int]]]:
        """Each reference of a version's rule, and the versions that it stands for."""
        inputs, references = (
            iter(self.graph.inputs_of(version)),
            self.graph.rule(version).query.references,
        )
        for reference, count in zip(references, self.graph.counts(version), strict=True):
            yield reference, list(islice(inputs, count))

    def variants(self) -> Iterator[tuple[int, Variant]]:
        """Each version that must be computed, in order."""
        schemas = {version: table.schema for version, table in self.graph.kept.items()}
        for version in self.order:
            if version not in schemas:
                groups = () if version in self.graph.planned else self.groups(version)
                inputs = tuple(
                    self.union(each, group, [schemas[x] for x in group]).schema
                    if group
                    else self.empty(each)
                    for each, group in groups
                )
                variant = self.variant(version, inputs)
                schemas[version] = variant.schema
                yield version, variant

    def union(
        self, reference: Reference | None, versions: Sequence[int], schemas: Sequence[Schema]
    ) -> Union:
        return Union(self.engine.duck, self.graph, reference, versions, schemas)

    def united(
        self, reference: Reference | None, versions: Sequence[int], tables: Sequence[Table]
    ) -> Table:
        """The rows of the versions that a reference stands for, or of a loop's turns."""
        if reference and not versions:
            return self.engine.duck.query(f"FROM {types.selection(self.empty(reference))} LIMIT 0")
        return self.union(reference, versions, [table.schema for table in tables]).rows(tables)

    def empty(self, reference: Reference) -> Schema:
        """The columns of a UNION of no versions: those of the table's first."""
        key = reference.table.lower()
        if key not in self._empty:
            self._empty[key] = self._first_schema(reference, key)
        return with_indices(self._empty[key], reference)

    def _first_schema(self, reference: Reference, key: str) -> Schema:
        rules = self.engine.rules.of(reference)
        for rule in () if key in self._asking else rules:
            try:
                graph = self.engine.version_graph(self.graph.parameters)
                graph.ask_version(reference, self._first_indices(rule))
                if graph.kept:
                    return graph.kept[0].schema
                found = dict(
                    Describer(self.engine, graph.unroll(), self._asking | {key}).variants()
                )
                return found[0].schema
            except (Error, ArithmeticError):
                continue
        if names := next((rule.columns for rule in rules if rule.columns), None):
            return types.schema(names, (types.NULL,) * len(names))
        raise SqlError(
            f"this range of {reference.table} is empty, so its columns are unknown: "
            "name them in its rule, as in CREATE TABLE T[i:0...] (a, b) AS ...",
            reference.place,
        )

    def _first_indices(self, rule: Rule) -> Indices:
        indices: Indices = ()
        for each in rule.ranges:
            low = compiled(each.low, len(indices), rule.values(self.graph.parameters))
            indices += (low(*indices),)
        return indices


def _with_advice(error: Error, inputs: Sequence[Schema]) -> Error:
    """An expression with no AS is its own name, which the next rule then misses."""
    unnamed = (name for schema in inputs for name in schema.names if "(" in name)
    if isinstance(error, SqlError) and (name := next(unnamed, None)):
        advice = f'A version that it reads has a column named "{name}": does its rule lack an AS?'
        return SqlError(f"{error.message}\n{advice}", error.place)
    return error
