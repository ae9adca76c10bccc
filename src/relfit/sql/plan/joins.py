"""Plans a FROM clause. Each condition is applied as early as it can be."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from relfit.sql.duck import syntax
from relfit.sql.duck.syntax import Tree
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import every_row, number
from relfit.sql.plan.nodes import Node
from relfit.sql.plan.relation import MissingColumnError, Relation, can_match
from relfit.tensor.types import UnsupportedError

Keys = list[tuple[Node, Node]]


def conjuncts(condition: Tree | None) -> list[Tree]:
    if condition is None:
        return []
    if condition["type"] == "CONJUNCTION_AND":
        return [part for child in condition["children"] for part in conjuncts(child)]
    return [condition]


def reads(tree: Tree, rows: Relation) -> bool:
    """Whether a subquery or a FROM item reads one of these columns."""
    return any(node.get("binding") in rows.columns for node in syntax.walk(tree))


def as_outer(rows: Relation) -> Relation:
    """The rows that a correlated subquery starts from."""
    return Relation(rows.columns, rows.count, every_row(rows.count))


def has_match(matches: Node, count: Node) -> Node:
    """For each of `count` rows, whether the choice takes it."""
    return ops.Predicate(">")(ops.GroupSizes()(ops.GroupsOf()(matches, count)), number(0))


@dataclass(frozen=True)
class JoinPlanner:
    """`table` plans an item that is no join, over the rows before it if it reads those.

    The methods take from `pending` the conditions that they apply.
    """

    table: Callable[[Tree, Relation | None], Relation]
    value: Callable[[Tree, Relation], Node]

    def plan(self, source: Tree, pending: list[Tree], start: Relation | None = None) -> Relation:
        """Join the items in an order that lets the conditions avoid cross products."""
        items = list(_factors(source, pending))
        ready = [] if start is None else [self._filtered(start, pending)]
        for item in items if items[0]["type"] != "EMPTY" or not start else ():
            if any(reads(item, rows) for rows in ready):
                before = self._product(ready, pending)
                lateral = self.table(item, before)
                assert lateral.outer is not None
                joined = before.take(lateral.outer).beside(replace(lateral, outer=None))
                ready = [self._filtered(joined, pending)]
            else:
                rows = self._outer_join(item, pending) if item["type"] == "JOIN" else None
                ready.append(self._filtered(rows or self.table(item, None), pending))
        return self._product(ready, pending)

    def _product(self, factors: Sequence[Relation], pending: list[Tree]) -> Relation:
        joined, *rest = factors
        while rest:
            linked = (
                other
                for k, other in enumerate(rest)
                if self._keys(joined, other, list(pending))
                and not _lacks_a_key(joined, rest[:k], other, pending)
            )
            rest.remove(other := next(linked, rest[0]))
            pairs = _pairs(joined, other, self._keys(joined, other, pending))
            joined = self._filtered(_paired(joined, other, pairs), pending)
        return joined

    def _outer_join(self, source: Tree, pending: list[Tree]) -> Relation:
        kind = source["join_type"]
        is_plain = source["ref_type"] in ("REGULAR", "NATURAL") and not source["alias"]
        if kind not in ("LEFT", "RIGHT", "SEMI", "ANTI") or not is_plain:
            raise UnsupportedError(f"a {(kind if is_plain else source['ref_type']).lower()} join")
        kept, other = (source[side] for side in ("left", "right")[:: -1 if kind == "RIGHT" else 1])
        left, own = self.plan(kept, pending), _conditions(source)
        if reads(other, left):
            right = self.table(other, left)
            assert right.outer is not None
            sides, right = (right.outer, every_row(right.count)), replace(right, outer=None)
        else:
            right = self.plan(other, own)
            keys = self._keys(left, right, own)
            if keys and not own and kind in ("LEFT", "RIGHT"):
                return _paired(left, right, _pairs(left, right, keys, True), pads=True)
            pairs = _pairs(left, right, keys)
            sides = ops.Side(0)(pairs), ops.Side(1)(pairs)
        for condition in own:
            both = left.take(sides[0]).beside(right.take(sides[1]))
            chosen = ops.Filter()(both.full(self._condition(condition, both)))
            sides = ops.Compose()(sides[0], chosen), ops.Compose()(sides[1], chosen)
        if kind in ("LEFT", "RIGHT"):
            return _paired(left, right, ops.KeepUnmatched()(*sides, left.count), pads=True)
        found = has_match(sides[0], left.count)
        return left.where(found if kind == "SEMI" else ops.Logic("NOT")(found))

    def _filtered(self, rows: Relation, pending: list[Tree]) -> Relation:
        for condition in list(pending):
            try:
                rows = rows.where(self._condition(condition, rows))
            except MissingColumnError:
                continue
            _remove(pending, condition)
        return rows

    def _condition(self, tree: Tree, rows: Relation) -> Node:
        if (test := self.value(tree, rows)).type != "BOOLEAN":
            raise UnsupportedError("a condition that is not true or false")
        return test

    def _keys(self, left: Relation, right: Relation, pending: list[Tree]) -> Keys:
        keys = []
        for condition in [each for each in pending if each["type"] == "COMPARE_EQUAL"]:
            for a, b in (("left", "right"), ("right", "left")):
                try:
                    pair = self.value(condition[a], left), self.value(condition[b], right)
                except MissingColumnError:
                    continue
                if can_match(*pair):
                    keys.append(pair)
                    _remove(pending, condition)
                    break
        return keys


def _factors(source: Tree, pending: list[Tree]) -> Iterator[Tree]:
    """The items of inner joins. Their conditions are added to `pending`."""
    if source.get("sample") or source.get("at_clause"):
        raise UnsupportedError("a sample")
    is_join = source["type"] == "JOIN" and not source["alias"] and source["join_type"] == "INNER"
    if is_join and source["ref_type"] in ("REGULAR", "NATURAL", "CROSS"):
        pending[:0] = _conditions(source)
        yield from _factors(source["left"], pending)
        yield from _factors(source["right"], pending)
    else:
        yield source


def _lacks_a_key(
    joined: Relation, skipped: Sequence[Relation], other: Relation, pending: list[Tree]
) -> bool:
    """Whether a key of `other` needs an item that comes before it, as in `b.x = a.x + shift`."""
    return any(
        reads(condition[a], other)
        and reads(condition[b], joined)
        and any(reads(condition[b], rows) for rows in skipped)
        for condition in pending
        if condition["type"] == "COMPARE_EQUAL"
        for a, b in (("left", "right"), ("right", "left"))
    )


def _conditions(join: Tree) -> list[Tree]:
    """Those of ON, and one for each column of USING."""
    if "using_conditions" not in join:
        column = syntax.column("") | {"fields": (), "constancy": None}
        equal = {"class": "COMPARISON", "type": "COMPARE_EQUAL", "alias": "", "constancy": None}
        # They must outlast the planning, which knows expressions by their ids.
        join["using_conditions"] = tuple(
            equal | {"left": column | {"binding": a}, "right": column | {"binding": b}}
            for a, b in join["equal"]
        )
    return [*join["using_conditions"], *conjuncts(join["condition"])]


def _remove(pending: list[Tree], condition: Tree) -> None:
    pending[:] = [other for other in pending if other is not condition]


def _pairs(left: Relation, right: Relation, keys: Keys, is_outer: bool = False) -> Node:
    if not keys:
        return ops.Cross()(left.count, right.count)
    firsts, seconds = zip(*keys, strict=True)
    return ops.Join(is_outer)(*map(left.full, firsts), *map(right.full, seconds))


def _paired(left: Relation, right: Relation, pairs: Node, pads: bool = False) -> Relation:
    return left.take(ops.Side(0)(pairs)).beside(right.take(ops.Side(1)(pairs), pads))
