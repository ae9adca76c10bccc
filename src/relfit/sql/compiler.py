"""Compiles each rule once for each set of input types that it meets, not once for each version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from relfit.errors import SqlError
from relfit.sql.bind.binder import Bound, bind
from relfit.sql.bind.overloads import Overloads
from relfit.sql.bind.prepare import prepare, template_without_tree
from relfit.sql.bind.unparsed import check_unparsed
from relfit.sql.duck import syntax, types
from relfit.sql.duck.types import Schema
from relfit.sql.execute.program import Program
from relfit.sql.optimizer import FUSIONS, RELATIONAL, optimize
from relfit.sql.parse.query import Query
from relfit.sql.plan import operators as ops
from relfit.sql.plan.queries import plan
from relfit.sql.settings import Settings
from relfit.sql.versions.frames import outline
from relfit.sql.versions.rules import Rule
from relfit.tensor.types import UnsupportedError

# A rule without tensors must have this many versions to repay its translation into arrays.
_WORTH_PLANNING = 4


@dataclass(eq=False)
class Variant:
    """A rule for inputs of known types. Without a `program` it runs on DuckDB, for a `reason`."""

    bound: Bound
    schema: Schema
    program: Program | None = None
    reason: str = ""
    is_planned: bool = False
    runs_alone: bool = False
    last_bytes: int | None = None


@dataclass(eq=False)
class Compiled:
    """A rule with values for its parameters, and its query with the models of the moment."""

    rule: Rule
    query: Query
    parameters: Mapping[str, Any]
    overloads: Overloads
    variants: dict[tuple[Schema, ...], Variant] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rule, duck = self.rule, self.overloads.duck
        self.tree = prepare(duck, self.query, self.parameters, bool(rule.table), rule.columns)
        self.outline = outline(self.tree, len(rule.query.references), duck.catalog.functions)

    def variant(
        self, inputs: tuple[Schema, ...], indices: Sequence[int], versions: int, settings: Settings
    ) -> Variant:
        variant = self.variants.get(inputs) or self._bind(inputs, indices)
        self.variants[inputs] = variant
        if not variant.is_planned:
            self._plan(variant, inputs, indices, versions, settings)
        return variant

    def _bind(self, inputs: Sequence[Schema], indices: Sequence[int]) -> Variant:
        query, tree = self.query, self.tree
        if tree is None:
            bound = Bound(None, template_without_tree(query, self.parameters), types.schema((), ()))
            empty = list(map(types.selection, inputs))
            check_unparsed(self.overloads, syntax.filled(bound.template, empty, indices), query)
            return Variant(bound, bound.schema, None, "its columns depend on its data", True, True)
        bound = bind(self.overloads, query, tree, inputs, indices)
        schema = types.schema(self.names(bound.schema.names), bound.schema.types)
        # As one of several CTEs, it could lose the order of its rows, or part of a value.
        is_ordered = bool(syntax.modifier(tree, "ORDER_MODIFIER"))
        is_fragile = tuple(map(types.carried, schema.types)) != schema.types
        # pyarrow aborts the process when it flattens a struct that holds a union.
        is_fragile = is_fragile or any("UNION(" in kind for kind in schema.types)
        return Variant(bound, schema, runs_alone=is_ordered or is_fragile)

    def _plan(
        self,
        variant: Variant,
        inputs: Sequence[Schema],
        indices: Sequence[int],
        versions: int,
        settings: Settings,
    ) -> None:
        kinds = [kind for each in (*inputs, variant.schema) for kind in each.types]
        has_tensors = syntax.PRIVATE + "_function" in variant.bound.template
        has_tensors = has_tensors or any(kind in types.TENSORS for kind in kinds)
        if not has_tensors and versions < _WORTH_PLANNING:
            variant.reason = "it has no tensors, and few versions"
            return
        variant.is_planned = True
        try:
            if not settings.arrays:
                raise UnsupportedError("arrays is set to false")
            duck = self.overloads.duck
            if duck.catalog.changed_meanings:
                raise UnsupportedError(f"{duck.catalog.changed_meanings[0]} is set")
            planned = plan(duck, self.query, variant.bound, inputs, indices)
            planned = optimize(planned, RELATIONAL + FUSIONS * settings.fusion)
            program = Program(duck, planned, len(inputs), settings.replay)
            # With nothing to gain on arrays, one query is quicker than several.
            for node in () if has_tensors else program.asks_duckdb:
                needs = node.op.name if isinstance(node.op, ops.Sql) else "a subquery"
                raise UnsupportedError(f"it has no tensors, and needs DuckDB for {needs}")
            variant.program = program
        except UnsupportedError as reason:
            variant.reason = str(reason)

    def names(self, given: tuple[str, ...]) -> tuple[str, ...]:
        """The names of a version's columns, from those of its query's."""
        declared = self.rule.columns
        if declared and len(declared) != len(given):
            raise SqlError(
                f"the rule names {len(declared)} columns ({', '.join(declared)}), "
                f"but its query gives {len(given)}"
            )
        if declared or not self.rule.table:
            return declared or given
        return types.distinct_names(given)
