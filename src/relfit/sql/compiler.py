"""Compiles each rule once for each set of input types that it meets, not once for each version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from relfit.errors import SqlError
from relfit.sql.autodiff.keys import check_keys
from relfit.sql.autodiff.rules import PlannedRule
from relfit.sql.bind.binder import Bound, bind
from relfit.sql.bind.overloads import Overloads
from relfit.sql.bind.prepare import prepare, template_without_tree
from relfit.sql.bind.unparsed import check_unparsed
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.types import Schema
from relfit.sql.execute.program import Program
from relfit.sql.optimizer import FUSIONS, RELATIONAL, optimize
from relfit.sql.parse.query import Query
from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import Plan
from relfit.sql.plan.queries import plan
from relfit.sql.settings import Settings
from relfit.sql.versions.frames import outline
from relfit.sql.versions.rules import Rule
from relfit.tensor.types import UnsupportedError

# A rule without tensors must have this many versions to repay its translation into arrays.
_WORTH_PLANNING = 4


@dataclass(eq=False)
class Variant:
    """A rule for inputs of known types. Without a `program` it runs on DuckDB, for a `reason`.

    One that a gradient has made, or goes through, has no SQL, and so only its program can run it.
    """

    bound: Bound | None
    schema: Schema
    program: Program | None = None
    reason: str = ""
    advice: str = ""
    is_planned: bool = False
    runs_alone: bool = False
    last_bytes: int | None = None
    example: tuple[Sequence[Schema], Sequence[int]] = ((), ())
    """The types of its inputs, and the indices of one of its versions."""
    names: Sequence[str] = ()

    @classmethod
    def of(cls, rule: PlannedRule, duck: Duck, settings: Settings) -> "Variant":
        program = Program(
            duck, _optimized(rule.plan, settings), rule.inputs, settings.replay, rule.lazy
        )
        return cls(None, rule.schema, program, is_planned=True, names=rule.names)


def _optimized(planned: Plan, settings: Settings) -> Plan:
    return optimize(planned, RELATIONAL + FUSIONS * settings.fusion)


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
            self._choose_engine(variant, versions, settings)
        return variant

    def _bind(self, inputs: Sequence[Schema], indices: Sequence[int]) -> Variant:
        query, tree = self.query, self.tree
        if tree is None:
            bound = Bound(None, template_without_tree(query, self.parameters), types.schema((), ()))
            empty = list(map(types.selection, inputs))
            check_unparsed(self.overloads, syntax.filled(bound.template, empty, indices), query)
            reason = "its columns depend on its data"
            return Variant(bound, bound.schema, reason=reason, is_planned=True, runs_alone=True)
        bound = bind(self.overloads, query, tree, inputs, indices)
        schema = types.schema(self.names(bound.schema.names), bound.schema.types)
        # As one of several CTEs, it could lose the order of its rows, or part of a value.
        is_ordered = bool(syntax.modifier(tree, "ORDER_MODIFIER"))
        is_fragile = tuple(map(types.carried, schema.types)) != schema.types
        # pyarrow aborts the process when it flattens a struct that holds a union.
        is_fragile = is_fragile or any("UNION(" in kind for kind in schema.types)
        # Or it could keep a collation, which a version does not.
        if self.rule.ranges and any("VARCHAR" in kind for kind in schema.types):
            sql = syntax.filled(bound.template, list(map(types.selection, inputs)), indices)
            found = self.overloads.duck.catalog.collations(sql)
            is_fragile = is_fragile or found is None or any(found)
        return Variant(
            bound, schema, runs_alone=is_ordered or is_fragile, example=(inputs, indices)
        )

    def _choose_engine(self, variant: Variant, versions: int, settings: Settings) -> None:
        assert variant.bound is not None
        inputs = variant.example[0]
        kinds = [kind for each in (*inputs, variant.schema) for kind in each.types]
        has_tensors = syntax.PRIVATE + "_function" in variant.bound.template
        has_tensors = has_tensors or any(kind in types.TENSORS for kind in kinds)
        has_gradient = any(each.parts for each in self.query.references)
        # A step of a recursion has its inputs in memory, and DuckDB would copy them in and out.
        is_step = bool(inputs) and any(each.high is None for each in self.rule.ranges)
        if not (has_tensors or has_gradient or is_step) and versions < _WORTH_PLANNING:
            variant.reason = "it has no tensors, and few versions"
            return
        planned = self.plan(variant) if settings.arrays or has_gradient else None
        if planned and has_gradient:
            check_keys(planned, self.query.references)
        variant.is_planned = True
        if not settings.arrays:
            variant.reason = "arrays is set to false"
        elif planned:
            planned = _optimized(planned, settings)
            program = Program(self.overloads.duck, planned, len(inputs), settings.replay)
            if has_tensors or not program.asks_duckdb:
                variant.program = program
            else:  # With nothing to gain on arrays, one query is quicker than several.
                op = program.asks_duckdb[0].op
                needs = op.name if isinstance(op, ops.Sql) else "a subquery"
                variant.reason = f"it has no tensors, and needs DuckDB for {needs}"

    def plan(self, variant: Variant, is_differentiated: bool = False) -> Plan | None:
        """None if only DuckDB can run it. The variant then has the reason."""
        assert variant.bound is not None
        duck = self.overloads.duck
        try:
            if changed := duck.catalog.changed_meanings:
                resets = "; ".join(f"RESET {name}" for name in changed)
                advice = f"Only DuckDB follows it, and takes no gradients: write {resets}"
                raise UnsupportedError(f"the setting {changed[0]}", advice=advice)
            return plan(duck, self.query, variant.bound, *variant.example, is_differentiated)
        except UnsupportedError as reason:
            variant.reason, variant.advice = str(reason), reason.advice
            return None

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
