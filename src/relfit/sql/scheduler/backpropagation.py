"""Adds the backward passes to a graph of versions.

In the graph as it is unrolled, a GRADIENT reads its loss and its variable. Here it comes to read
the backward versions of those between the two. All the gradients of one loss share them.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

from relfit.errors import SqlError
from relfit.sql.autodiff import rules
from relfit.sql.autodiff.reverse import NoDerivativeError, is_key, unfit_column
from relfit.sql.autodiff.rules import NO_COLUMNS, Columns, PlannedRule, Terms
from relfit.sql.compiler import Compiled, Variant
from relfit.sql.duck import types
from relfit.sql.duck.types import FLOATS, TENSORS, Schema
from relfit.sql.engine import Engine
from relfit.sql.parse.query import Query, Reference
from relfit.sql.scheduler.union import Union
from relfit.sql.versions.graph import VersionGraph
from relfit.sql.versions.rules import Rule

_NONE: Columns = frozenset()
_MAX_TERMS = 4
Source = tuple[int, Terms]
"""A version, and where it has terms of another's gradient."""


class Types(Protocol):
    """What follows the types of the forward rules."""

    def rule(self, version: int) -> Compiled: ...
    def variant(self, version: int, inputs: tuple[Schema, ...]) -> Variant: ...
    def groups(self, version: int) -> Iterator[tuple[Reference, Sequence[int]]]: ...
    def empty(self, reference: Reference) -> Schema: ...
    def union(
        self, reference: Reference | None, versions: Sequence[int], schemas: Sequence[Schema]
    ) -> Union: ...


class Backpropagation:
    """`run` fills the graph's `planned` with the rule of each version that takes part."""

    def __init__(self, engine: Engine, graph: VersionGraph, types: Types):
        self._engine, self._graph, self._types = engine, graph, types
        self._planned: dict[int, Any] = graph.planned
        self._schemas = {version: table.schema for version, table in graph.kept.items()}
        self._variants: dict[int, Variant] = {}
        self._unions: dict[int, dict[int, tuple[Union, Sequence[int]]]] = {}
        self._rewired: dict[int, list[int]] = {}
        self._times: dict[int, int] = {}
        self._sources: dict[int, dict[int, list[Source]]] = {}
        self._rules: dict[Rule, Rule] = {}
        self._first_schemas: dict[str, tuple[int, Schema]] = {}

    def run(self, order: Sequence[int]) -> None:
        graph = self._graph
        variables = defaultdict[int, set[int]](set)
        for gradient in graph.gradients:
            loss, variable = graph.inputs_of(gradient)
            variables[loss].add(variable)
        wanted, gradients = _behind(graph, order), set(graph.gradients)
        for version in order:
            if version in gradients:
                loss, variable = graph.inputs_of(version)
                if loss not in self._sources:
                    self._check(version, loss)
                    self._sources[loss] = self._backward_pass(version, loss, variables[loss])
                self._finish(version, loss, variable)
            elif version in wanted and version not in self._schemas:
                self._describe(version)
            self._times[version] = len(self._times)
        graph.rewire(self._rewired)
        graph.gradients.clear()

    def _describe(self, version: int) -> None:
        graph, schemas = self._graph, self._schemas
        if graph.rule(version).query.has_union:
            unions, inputs = {}, []
            for k, (reference, group) in enumerate(self._types.groups(version)):
                if not group:
                    inputs.append(self._types.empty(reference))
                    continue
                union = self._types.union(reference, group, [schemas[each] for each in group])
                unions[k] = union, group
                inputs.append(union.schema)
            self._unions[version] = unions
        else:
            inputs = [schemas[each] for each in graph.inputs_of(version)]
        self._variants[version] = variant = self._types.variant(version, tuple(inputs))
        if variant.bound is None or variant.bound.tree is None:
            message = f"a gradient needs the columns of {graph.label(version)} before it runs"
            raise SqlError(f"{message}: give its PIVOT an IN list", graph.rule(version).place)
        schemas[version] = variant.schema

    def _check(self, gradient: int, loss: int) -> None:
        kinds = self._schemas[loss].types
        if len(kinds) != 1 or not types.is_number(kinds[0]):
            has = types.readable(", ".join(kinds))
            problem = f"needs a loss with one column of numbers, and {self._graph.label(loss)} has"
            raise self._error(gradient, f"{problem} ({has})")

    def _inputs(self, version: int) -> Sequence[int]:
        return self._rewired.get(version) or self._graph.inputs_of(version)

    def _backward_pass(
        self, gradient: int, loss: int, variables: set[int]
    ) -> dict[int, list[Source]]:
        """The sources of each variable's gradient."""
        active, given = self._activity(loss, variables)
        sources = defaultdict[int, list[Source]](list)
        if loss in active:
            table, schema = self._graph.rule(loss).table, self._schemas[loss]
            seed = self._cached(("seed", table, schema), rules.seed_rule, table, schema)
            sources[loss].append((self._add(loss, seed, [loss]), ((0, 0),)))
        for version in reversed(given):
            if own := sources.get(version):
                try:
                    for each, source in self._backward(version, given[version], own, variables):
                        self._collect(each, sources[each], source)
                except NoDerivativeError as error:
                    raise self._refusal(gradient, version, error) from None
        return {variable: sources[variable] for variable in variables}

    def _activity(
        self, loss: int, variables: set[int]
    ) -> tuple[dict[int, Columns], dict[int, tuple[Columns, ...]]]:
        """In order, the columns of each version that vary with the variables, and of its inputs."""
        times = self._times
        start = min((times[each] for each in variables if each in times), default=len(times))
        between, pending = {loss}, [loss]
        for version in pending:
            new = [x for x in self._inputs(version) if x not in between and times[x] >= start]
            between.update(new)
            pending += new
        active: dict[int, Columns] = {}
        given: dict[int, tuple[Columns, ...]] = {}
        for version in sorted(between, key=times.__getitem__):
            columns = _variable_columns(self._schemas[version]) if version in variables else _NONE
            inputs = tuple([active.get(each, _NONE) for each in self._inputs(version)])
            if any(inputs):
                if version in self._unions:
                    inputs = self._united(version, active)
                given[version] = inputs
                rule = self._forward(version)
                columns |= rule.active(inputs) if rule else _not_keys(self._schemas[version])
            if columns:
                active[version] = columns
        return active, given

    def _united(self, version: int, active: dict[int, Columns]) -> tuple[Columns, ...]:
        inputs = [_NONE] * len(self._graph.rule(version).query.references)
        for k, (union, group) in self._unions[version].items():
            for member in group:
                inputs[k] |= {*self._numbers(union, member, active.get(member, _NONE))}
        return tuple(inputs)

    def _numbers(self, union: Union, member: int, columns: Columns) -> dict[int, int]:
        """Where these columns of a member are in a UNION, with their own numbers."""
        return {
            k: own for k, own in enumerate(union.places[self._schemas[member]]) if own in columns
        }

    def _forward(self, version: int) -> PlannedRule | None:
        """None for a rule that only DuckDB can run."""
        if version not in self._variants:
            planned: PlannedRule = self._planned[version]
            return planned
        variant = self._variants[version]
        if variant not in self._engine.derived:
            compiled, rule = self._types.rule(version), None
            if plan := compiled.plan(variant, is_differentiated=True):
                references = compiled.rule.query.references
                united = {k for k, each in enumerate(references) if each.is_union}
                rule = PlannedRule(
                    compiled.rule.table, plan, variant.schema, len(references), united
                )
            self._engine.derived[variant] = rule
        found: PlannedRule | None = self._engine.derived[variant]
        return found

    def _backward(
        self, version: int, active: tuple[Columns, ...], sources: list[Source], variables: set[int]
    ) -> Iterator[tuple[int, Source]]:
        """Adds a version's backward version. Gives its inputs, each with its part of that."""
        if (rule := self._forward(version)) is None:
            variant = self._variants[version]
            raise NoDerivativeError(None, variant.reason, variant.advice)
        inputs, unions = list(self._inputs(version)), self._unions.get(version)
        if unions is not None:
            inputs = [unions[k][1][0] if k in unions else -1 for k in range(len(active))]
        ends = tuple([each in variables for each in inputs])
        backward = rule.backward(active, tuple([terms for _, terms in sources]), ends)
        if backward is None:
            return
        self._planned[version] = rule
        candidates = [*inputs, version, *(source for source, _ in sources)]
        added = self._add(version, backward.rule, [candidates[k] for k in backward.reads])
        for k, terms in enumerate(backward.terms):
            if terms and unions and self._graph.rule(version).query.references[k].is_union:
                yield from self._split(added, terms, *unions[k])
            elif terms:
                yield inputs[k], (added, terms)

    def _split(
        self, source: int, terms: Terms, union: Union, group: Sequence[int]
    ) -> Iterator[tuple[int, Source]]:
        table, schemas = self._graph.rule(group[0]).table, [self._schemas[each] for each in group]
        members = [
            (schema, self._numbers(union, member, _not_keys(schema)))
            for member, schema in zip(group, schemas, strict=True)
        ]
        key = "split", table, union.schema, terms, *schemas
        rule, found = self._cached(key, rules.split_rule, table, union.schema, terms, members)
        added = self._add(group[-1], rule, [source, *group])
        yield from ((member, (added, own)) for member, own in zip(group, found, strict=True) if own)

    def _collect(self, version: int, sources: list[Source], new: Source) -> None:
        sources.append(new)
        if len(sources) > _MAX_TERMS:
            table, all_terms = self._graph.rule(version).table, tuple(x for _, x in sources)
            kinds = self._kinds(version)
            key = "sum", table, kinds, all_terms
            rule, terms = self._cached(key, rules.sum_rule, table, kinds.__getitem__, all_terms)
            sources[:] = [(self._add(version, rule, [source for source, _ in sources]), terms)]

    def _kinds(self, version: int) -> tuple[tuple[str, str], ...]:
        """The name and the type of each of a version's columns, the saved ones too."""
        if rule := self._planned.get(version):
            return tuple((rule.name_of(k), column.type) for k, column in enumerate(rule.columns))
        schema = self._schemas[version]
        return tuple(zip(schema.names, schema.types, strict=True))

    def _finish(self, gradient: int, loss: int, variable: int) -> None:
        schema, sources = self._schemas[variable], self._sources[loss][variable]
        if not any(kind in TENSORS or kind in FLOATS for kind in schema.types):
            label = self._graph.label(variable)
            advice = "write 0.5e0, since 0.5 is a DECIMAL, and vector([...]) for a list"
            raise self._error(gradient, f"needs a tensor, FLOAT or DOUBLE in {label}: {advice}")
        width, table = len(schema.types), self._graph.rule(variable).table
        self._check_start(*self._first_schemas.setdefault(table, (gradient, schema)), schema)
        terms = tuple([tuple([x for x in own if x[0] < width]) for _, own in sources])
        for k in {column for own in terms for column, _ in own}:
            if (kind := schema.types[k]) not in TENSORS and kind not in FLOATS:
                raise self._error(gradient, f"cannot give {unfit_column(schema.names[k], kind)}")
        key = "result", table, schema, terms
        self._planned[gradient] = self._cached(key, rules.result_rule, table, schema, terms)
        self._rewired[gradient] = [variable, *(source for source, _ in sources)]
        self._schemas[gradient] = schema

    def _check_start(self, gradient: int, first: Schema, later: Schema) -> None:
        """A weight that starts as a whole number would take its own value for its gradient."""
        if first is later or first.names != later.names:
            return
        for name, old, new in zip(first.names, first.types, later.types, strict=True):
            if not types.holds_reals(old) and types.holds_reals(new):
                what = "whole number" if is_key(old) else f"{old} column"
                problem = f"takes the {what} {name} for a key, but it is a {types.readable(new)}"
                start = "a tensor" if new in TENSORS else "a DOUBLE, such as 1e0"
                raise self._error(gradient, f"{problem} later on: start it from {start}")

    def _cached(self, key: Hashable, make: Callable[..., Any], *arguments: Any) -> Any:
        if (known := self._engine.derived.get(key)) is None:
            known = self._engine.derived[key] = make(*arguments)
        return known

    def _add(self, forward: int, planned: PlannedRule, inputs: Sequence[int]) -> int:
        """A version that is named for a forward one, and has its indices."""
        graph, rule = self._graph, self._graph.rule(forward)
        if rule not in self._rules:
            table, heading = (f"backward {name}" for name in (rule.table, rule.heading))
            query = Query(rule.query.script, (), (), (), ())
            self._rules[rule] = replace(rule, table=table, heading=heading, query=query)
        version = graph.add(self._rules[rule], graph.indices(forward), inputs)
        self._planned[version], self._schemas[version] = planned, NO_COLUMNS
        self._times[version] = len(self._times)
        return version

    def _refusal(self, gradient: int, version: int, error: NoDerivativeError) -> SqlError:
        graph, place = self._graph, self._graph.rule(version).place
        if version in self._variants and (rule := self._forward(version)):
            offset = rule.places.get(error.node) if error.node else None
            place = place if offset is None else self._types.rule(version).query.place(offset)
        problem = f"in {graph.label(version)}: {graph.label(gradient)} cannot go through"
        advice = "To treat it as a constant, put stop_gradient(...) round what it reads"
        return SqlError(f"{problem} {error.name}. {error.advice or advice}", place)

    def _error(self, gradient: int, problem: str) -> SqlError:
        return SqlError(
            f"{self._graph.label(gradient)} {problem}", self._graph.rule(gradient).place
        )


def _behind(graph: VersionGraph, order: Sequence[int]) -> set[int]:
    """The versions that some gradient needs."""
    wanted = set(graph.gradients)
    for version in reversed(order):
        if version in wanted:
            wanted.update(graph.inputs_of(version))
    return wanted


def _not_keys(schema: Schema) -> Columns:
    return frozenset(k for k, kind in enumerate(schema.types) if not is_key(kind))


def _variable_columns(schema: Schema) -> Columns:
    """Decimals, lists and structs count, so that a loss which depends on one is refused."""
    return frozenset(k for k, kind in enumerate(schema.types) if types.holds_reals(kind))
