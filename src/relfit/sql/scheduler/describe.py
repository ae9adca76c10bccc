"""Follows a plan's types without computing any rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from relfit.errors import Error, SqlError
from relfit.sql.compiler import Compiled, Variant
from relfit.sql.duck import types
from relfit.sql.duck.types import Schema
from relfit.sql.engine import Engine
from relfit.sql.parse.indices import Indices, compiled
from relfit.sql.parse.query import Reference
from relfit.sql.versions.frames import Outline, frames
from relfit.sql.versions.graph import VersionGraph, within
from relfit.sql.versions.order import order
from relfit.sql.versions.rules import Rule


class Describer:
    """`asking` has the tables whose columns an outer describer is trying to learn."""

    def __init__(self, engine: Engine, graph: VersionGraph, asking: frozenset[str] = frozenset()):
        self.engine, self.graph = engine, graph
        self.compiled: dict[int, Compiled] = {}
        self._asking = asking
        self._versions: Counter[int] = Counter()
        self._empty: dict[str, Schema] = {}
        # Each version must be seen to be checked, so none may stay inside a longer query.
        self.strategy = "each" if engine.settings.check_values else engine.settings.frames
        self.restart()

    def restart(self) -> None:
        """Take up the versions that the graph now has."""
        self.order = order(self.graph)
        self._versions.update(self.graph.rule_of)

    def frames(self) -> Iterator[list[int]]:
        return frames(self.graph, self.order, self.outline, self.strategy)

    def outline(self, version: int) -> Outline:
        return Outline(1, True, ()) if version in self.graph.kept else self.rule(version).outline

    def rule(self, version: int) -> Compiled:
        number = self.graph.rule_of[version]
        if number not in self.compiled:
            try:
                rule = self.graph.rules[number]
                self.compiled[number] = self.engine.compiled(rule, self.graph.parameters)
            except Error as error:
                raise self.blame(version, error) from None
        return self.compiled[number]

    def variant(self, version: int, inputs: tuple[Schema, ...]) -> Variant:
        rule = self.compiled.get(self.graph.rule_of[version]) or self.rule(version)
        if (known := rule.variants.get(inputs)) and known.is_lowered:
            return known
        versions = self._versions[self.graph.rule_of[version]]
        try:
            return rule.variant(inputs, self.graph.indices(version), versions, self.engine.settings)
        except Error as error:
            raise self.blame(version, error) from None

    def blame(self, version: int, error: Exception) -> SqlError:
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
                inputs = tuple(
                    self.union(group, [schemas[each] for each in group])
                    if group
                    else self.empty(each)
                    for each, group in self.groups(version)
                )
                variant = self.variant(version, inputs)
                schemas[version] = variant.schema
                yield version, variant

    def union(self, versions: Sequence[int], schemas: Sequence[Schema]) -> Schema:
        """The first version's names, and types that hold the columns of all."""
        distinct = dict(zip(reversed(schemas), reversed(versions), strict=True))
        first = schemas[0]
        if len(distinct) == 1:
            return first
        for schema, version in distinct.items():
            if len(schema.names) != len(first.names):
                message = (
                    f"cannot unite {self.graph.label(versions[0])}, which has {len(first.names)} "
                    f"columns, with {self.graph.label(version)}, which has {len(schema.names)}"
                )
                raise SqlError(message, self.graph.rule(version).place)
        united = self.engine.duck.describe(" UNION ALL ".join(map(types.selection, distinct)))
        if any(map(types.mixes_ranks, united.types)):
            message = "mismatched shapes: its UNION with other versions mixes vectors and matrices"
            raise self.blame(versions[0], SqlError(message))
        return types.schema(first.names, united.types)

    def empty(self, reference: Reference) -> Schema:
        """The columns of a UNION of no versions: those of the table's first."""
        key = reference.table.lower()
        if key not in self._empty:
            self._empty[key] = self._first_schema(reference, key)
        return self._empty[key]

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
