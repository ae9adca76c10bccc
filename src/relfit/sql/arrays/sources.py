"""Lowers a FROM clause. Each condition is applied as early as it can be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from relfit.sql.arrays import relational, scalars
from relfit.sql.arrays.nodes import PAIRS, ROWS, Node, node
from relfit.sql.arrays.relation import Relation, UnknownNameError
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.table import UnsupportedError
from relfit.sql.duck.types import WHOLE

Keys = list[tuple[Node, Node]]


def conjuncts(condition: Tree | None) -> list[Tree]:
    if condition is None:
        return []
    if condition["type"] == "CONJUNCTION_AND":
        return [part for child in condition["children"] for part in conjuncts(child)]
    return [condition]


def is_key(kind: str) -> bool:
    return kind in WHOLE or kind in ("VARCHAR", "DATE")


@dataclass(frozen=True)
class Sources:
    """`table` lowers an item that is not a join, and `value` an expression over a relation.

    The methods take from `pending` the conditions that they apply.
    """

    table: Callable[[Tree], Relation]
    value: Callable[[Tree, Relation], Node]

    def lower(self, source: Tree, pending: list[Tree]) -> Relation:
        if source.get("sample") or source.get("at_clause"):
            raise UnsupportedError("a sample")
        if source["type"] != "JOIN":
            return self.filtered(self.table(source), pending)
        kind = source["ref_type"] if source["ref_type"] != "REGULAR" else source["join_type"]
        if kind not in ("CROSS", "INNER", "LEFT") or source["alias"]:
            raise UnsupportedError(f"a {kind.lower()} join")
        join = self._product if kind == "CROSS" else self._join
        return self.filtered(join(source, pending), pending)

    def filtered(self, relation: Relation, pending: list[Tree]) -> Relation:
        for condition in list(pending):
            if (test := self._known(condition, relation)) is not None:
                _remove(pending, condition)
                relation = relation.take(selection(test, relation))
        return relation

    def _known(self, expression: Tree, relation: Relation) -> Node | None:
        try:
            return self.value(expression, relation)
        except UnknownNameError:
            return None

    def _join(self, source: Tree, pending: list[Tree]) -> Relation:
        outer, own = source["join_type"] == "LEFT", conjuncts(source["condition"])
        left = self.lower(source["left"], pending)
        right = self.lower(source["right"], own)
        if not outer:
            left, right = self.filtered(left, own), self.filtered(right, pending)
        keys = self._keys(left, right, own)
        for name in source["using_columns"]:
            first, second = left.find([name]), right.find([name])
            if not _can_match(first.value, second.value):
                raise UnsupportedError(f"a join on a {first.value.type}")
            keys.append((first.value, second.value))
            fields = (replace(x, hidden=True) if x is second else x for x in right.fields)
            right = Relation(tuple(fields), right.count)
        if outer and (own or not keys):
            raise UnsupportedError("an outer join on other than equal keys")
        joined = self.filtered(_paired(left, right, keys, outer), own)
        if own:
            raise UnsupportedError("a correlated join")
        return joined

    def _product(self, source: Tree, pending: list[Tree]) -> Relation:
        """Join a list of tables in an order that lets the conditions avoid cross products."""
        rest = dict(enumerate(self.lower(item, pending) for item in _factors(source)))
        joined = rest.pop(0)
        places = [0] * len(joined.fields)
        while rest:
            linked = (k for k, other in rest.items() if self._keys(joined, other, list(pending)))
            k = next(linked, min(rest))
            other = rest.pop(k)
            places += [k] * len(other.fields)
            keys = self._keys(joined, other, pending)
            joined = self.filtered(_paired(joined, other, keys, False), pending)
        fields = sorted(zip(places, joined.fields, strict=True), key=lambda pair: pair[0])
        return Relation(tuple(field for _, field in fields), joined.count)

    def _keys(self, left: Relation, right: Relation, pending: list[Tree]) -> Keys:
        keys = []
        for condition in list(pending):
            if condition["type"] == "COMPARE_EQUAL":
                for a, b in (("left", "right"), ("right", "left")):
                    first, second = (
                        self._known(condition[a], left),
                        self._known(condition[b], right),
                    )
                    if first and second and _can_match(first, second):
                        keys.append((first, second))
                        _remove(pending, condition)
                        break
        return keys


def selection(test: Node, relation: Relation) -> Node:
    if test.type != "BOOLEAN":
        raise UnsupportedError("a condition that is not true or false")
    if test.op is scalars.compare and test.fixed == ("COMPARE_EQUAL",):
        column, value = sorted(test.args, key=lambda arg: arg.uniform)
        if value.uniform and not column.uniform and column.type in WHOLE:
            return node(relational.where_equal, column, value, type=ROWS)
    return node(relational.where, relation.full(test), type=ROWS)


def _remove(pending: list[Tree], condition: Tree) -> None:
    pending[:] = [other for other in pending if other is not condition]


def _factors(source: Tree) -> Iterator[Tree]:
    if source["type"] == "JOIN" and source["ref_type"] == "CROSS" and not source["alias"]:
        yield from _factors(source["left"])
        yield from _factors(source["right"])
    else:
        yield source


def _can_match(first: Node, second: Node) -> bool:
    return {first.type, second.type} <= WHOLE.keys() or (
        first.type == second.type and is_key(first.type)
    )


def _paired(left: Relation, right: Relation, keys: Keys, outer: bool) -> Relation:
    if keys:
        columns = [left.full(first) for first, _ in keys] + [
            right.full(second) for _, second in keys
        ]
        pairs = node(relational.join, *columns, type=PAIRS, fixed=(outer,))
    else:
        pairs = node(relational.cross, left.count, right.count, type=PAIRS)
    return left.paired(right, pairs, outer)
