"""The rules that a gradient adds: a backward rule for each forward one, and a few that join them.

Each is a plan whose inputs are versions, so it is optimised, replayed and sharded as any other.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from functools import reduce
from typing import NamedTuple

from relfit.sql.autodiff.reverse import active_nodes, gradients
from relfit.sql.duck import types
from relfit.sql.duck.types import Schema
from relfit.sql.optimizer.fuse_calls import is_cheap
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import converted, gather, name_of
from relfit.sql.plan.nodes import TABLE, Node, Plan, following, ordered, rewritten

NO_COLUMNS = types.schema((), ())
Terms = tuple[tuple[int, int], ...]
"""For some columns of a version, where another version has a term of the gradient."""
Columns = frozenset[int]
# The backward rule reads these again from the inputs, or does them again, which costs nothing.
_FREE = (ops.Scalar, ops.Index, ops.Gather, ops.Broadcast, ops.Only, ops.Guard, ops.NotNull)


class Backward(NamedTuple):
    """`reads` are the rule's inputs, among the forward rule's, its result, and then the sources.

    `terms` has, for each input of the forward rule, where this one gives its gradient.
    """

    rule: "PlannedRule"
    reads: tuple[int, ...]
    terms: tuple[Terms, ...]


class PlannedRule:
    """A plan that a gradient goes through, or that it has made.

    `columns` are those of `schema`, and then the values that are saved for backward rules.
    `united` are the inputs that are the UNION of several versions.
    """

    def __init__(
        self,
        name: str,
        plan: Plan,
        schema: Schema,
        inputs: int,
        united: Set[int] = frozenset(),
        lazy: Set[int] = frozenset(),
    ):
        self.name, self.schema, self.inputs, self.lazy = name, schema, inputs, lazy
        self.columns, self.names = list(plan.columns), list(schema.names)
        self.count, self.places, self._united = plan.count, plan.places, united
        self._active: dict[Hashable, tuple[set[Node], Columns]] = {}
        self._backward: dict[Hashable, Backward | None] = {}

    @property
    def plan(self) -> Plan:
        return Plan(tuple(self.columns), self.count)

    def active(self, inputs: tuple[Columns, ...]) -> Columns:
        """The columns that vary with these of each input."""
        return self._activity(inputs)[1]

    def _activity(self, inputs: tuple[Columns, ...]) -> tuple[set[Node], Columns]:
        if (key := (inputs, len(self.columns))) not in self._active:
            nodes = active_nodes(ordered(self.columns), inputs)
            own = frozenset(k for k, column in enumerate(self.columns) if column in nodes)
            self._active[key] = nodes, own
        return self._active[key]

    def backward(
        self, inputs: tuple[Columns, ...], sources: tuple[Terms, ...], ends: tuple[bool, ...]
    ) -> Backward | None:
        """None if no gradient gets through. `ends` marks the inputs whose own is asked for."""
        if (key := (inputs, sources, ends)) not in self._backward:
            self._backward[key] = self._derived(inputs, sources, ends)
        return self._backward[key]

    def _derived(
        self, inputs: tuple[Columns, ...], sources: Sequence[Terms], ends: Sequence[bool]
    ) -> Backward | None:
        seeds: dict[Node, list[Node]] = {}
        for k, terms in enumerate(sources, self.inputs + 1):
            for column, place in terms:
                node = self.columns[column]
                seed = _saved(k, f"d_{self.name}", place, self.name_of(column), node)
                seeds.setdefault(node, []).append(seed)
        if not (found := gradients(seeds, self._activity(inputs)[0])):
            return None
        given = [seed for own in seeds.values() for seed in own]
        outputs = rewritten(list(found.values()), lambda node: None, self._cut(found, given))
        reads, outputs = _renumbered(outputs)
        terms_of: list[list[tuple[int, int]]] = [[] for _ in inputs]
        names, lazy = [], set()
        for place, field in enumerate(found):
            version = field.args[0].op
            assert isinstance(version, ops.Version)
            assert isinstance(field.op, ops.Field)
            terms_of[version.number].append((field.op.number, place))
            names.append(f"d_{version.name}.{field.op.name}")
            lazy |= {place} if ends[version.number] else set()
        rule = _of_saved(f"d_{self.name}", outputs, names, len(reads), lazy)
        return Backward(rule, reads, tuple(map(tuple, terms_of)))

    def _cut(self, found: Mapping[Node, Node], seeds: Sequence[Node]) -> dict[Node, Node]:
        """What the backward rule takes from the forward one, which then saves it."""
        forward, nodes = set(ordered([*self.columns, self.count])), ordered(found.values())
        late, kept = following(nodes, seeds), {seed: seed for seed in seeds}
        pending, seen = list(found.values()), set(seeds)
        for node in pending:
            if node in seen:
                continue
            seen.add(node)
            if node not in late and self._is_saved(node, node in forward):
                kept[node] = self._read(node)
            else:
                pending += node.args
        return kept

    def _is_saved(self, node: Node, is_forward: bool) -> bool:
        match node:
            case Node(ops.Field(), (Node(ops.Version(number)),)):
                return number in self._united
            case Node(ops.Field(), (table,)):
                return not isinstance(table.op, ops.Stored)
            case Node(op) if node.type == TABLE or isinstance(op, ops.Scalar | ops.Index):
                return False
        if not node.is_real:
            return not isinstance(node.op, _FREE) or node in self.columns
        is_free = isinstance(node.op, _FREE) or (name_of(node) and is_cheap(node))
        return is_forward and (not is_free or (node in self.columns and bool(name_of(node))))

    def _read(self, node: Node) -> Node:
        if node not in self.columns:
            self.columns.append(node)
        k = self.columns.index(node)
        return _saved(self.inputs, self.name, k, self.name_of(k), node)

    def name_of(self, column: int) -> str:
        return self.names[column] if column < len(self.names) else f"saved_{column}"


def _saved(version: int, table: str, place: int, name: str, like: Node) -> Node:
    field = ops.Field(place, name, like.type, is_saved=True)(ops.Version(version, table)())
    return ops.Only()(field) if like.is_uniform else field


def _renumbered(outputs: Sequence[Node]) -> tuple[tuple[int, ...], list[Node]]:
    """An input that is not read is not kept waiting."""
    versions = [node for node in ordered(outputs) if isinstance(node.op, ops.Version)]
    reads = tuple(sorted({vars(node.op)["number"] for node in versions}))
    new = {
        node: ops.Version(reads.index(vars(node.op)["number"]), vars(node.op)["name"])()
        for node in versions
    }
    return reads, rewritten(outputs, lambda node: None, new)


def _of_saved(
    name: str,
    columns: Sequence[Node],
    names: Sequence[str],
    inputs: int,
    lazy: Set[int] = frozenset(),
) -> PlannedRule:
    """A rule that only other derived rules read. Its columns may differ in length."""
    rule = PlannedRule(name, Plan(tuple(columns), ops.Total(1)()), NO_COLUMNS, inputs, lazy=lazy)
    rule.names = list(names)
    return rule


Kind = Callable[[int], tuple[str, str]]
"""Gives the name and the type of one of a version's columns."""


def _sums(table: str, kind: Kind, sources: Sequence[Terms], first: int) -> dict[int, Node]:
    terms: dict[int, list[Node]] = {}
    for k, own in enumerate(sources, first):
        for column, place in own:
            field = ops.Field(place, *kind(column), is_saved=True)
            terms.setdefault(column, []).append(field(ops.Version(k, f"d_{table}")()))
    return {column: reduce(ops.AddPresent(), own) for column, own in terms.items()}


def seed_rule(table: str, schema: Schema) -> PlannedRule:
    """Reads the loss. Its gradient by itself is 1."""
    loss = ops.Field(0, schema.names[0], schema.types[0])(ops.Version(0, table)())
    return _of_saved(f"d_{table}", [ops.Seed()(loss)], [f"d_{table}.{schema.names[0]}"], 1)


def sum_rule(table: str, kind: Kind, sources: Sequence[Terms]) -> tuple[PlannedRule, Terms]:
    """Reads the sources. Adding terms up as they come lets each be freed."""
    sums = _sums(table, kind, sources, 0)
    names = [f"d_{table}.{kind(column)[0]}" for column in sums]
    rule = _of_saved(f"d_{table}", list(sums.values()), names, len(sources))
    return rule, tuple((column, place) for place, column in enumerate(sums))


def split_rule(
    table: str, united: Schema, terms: Terms, members: Sequence[tuple[Schema, Mapping[int, int]]]
) -> tuple[PlannedRule, list[Terms]]:
    """Reads the gradient of a UNION, and then its versions. It gives each its own rows.

    A member has a schema, and its own number for each column of the UNION that it needs.
    """
    counts = [ops.Length()(ops.Version(k + 1, table)()) for k in range(len(members))]
    before, total = ops.Total()(), ops.Total()(*counts)
    columns, names, found = list[Node](), list[str](), list[Terms]()
    for (schema, numbers), count in zip(members, counts, strict=True):
        rows, own = ops.Stretch()(before, count, total), []
        for column, place in terms:
            if column in numbers:
                name, kind = united.names[column], united.types[column]
                part = gather(
                    ops.Field(place, name, kind, True)(ops.Version(0, f"d_{table}")()), rows
                )
                own.append((numbers[column], len(columns)))
                columns.append(converted(part, schema.types[numbers[column]]) or part)
                names.append(f"d_{table}.{name}")
        found.append(tuple(own))
        before = ops.Total()(before, count)
    return _of_saved(f"d_{table}", columns, names, len(members) + 1), found


def result_rule(table: str, schema: Schema, sources: Sequence[Terms]) -> PlannedRule:
    """Reads a version, and then the sources of its gradient. It gives the rows of GRADIENT."""
    version = ops.Version(0, table)()
    sums = _sums(table, lambda k: (schema.names[k], schema.types[k]), sources, 1)
    columns = []
    for k, (name, kind) in enumerate(zip(schema.names, schema.types, strict=True)):
        field = ops.Field(k, name, kind)(version)
        nothing = ops.Guard()(field, ops.Scalar("false", "BOOLEAN")())
        columns.append(ops.ZeroFill()(sums.get(k, nothing), field) if field.is_real else field)
    plan = Plan(tuple(columns), ops.Length()(version))
    return PlannedRule("GRADIENT", plan, schema, len(sources) + 1, lazy=set(range(len(columns))))
