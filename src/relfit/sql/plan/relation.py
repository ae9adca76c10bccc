"""A relation while it is being planned: a node for each of its columns, over the same rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from relfit.sql.duck.types import WHOLE
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import broadcast, gather
from relfit.sql.plan.nodes import Node
from relfit.tensor.types import UnsupportedError


class MissingColumnError(UnsupportedError):
    """This relation lacks a column. A wider one may have it."""

    def __init__(self) -> None:
        super().__init__("this kind of correlated subquery")


@dataclass(frozen=True, eq=False)
class Relation:
    """`columns` are known by their attributes, and aggregates and windows by their trees' ids.

    In a correlated subquery, `outer` takes each row's own from the rows of the query round it.
    """

    columns: Mapping[Hashable, Node]
    count: Node
    outer: Node | None = None
    planned: dict[Hashable, Node] = field(default_factory=dict)
    """The expressions over it so far."""

    def full(self, value: Node) -> Node:
        return broadcast(value, self.count)

    def extended(self, more: Mapping[Hashable, Node]) -> "Relation":
        return Relation({**self.columns, **more}, self.count, self.outer)

    def take(self, rows: Node, pads: bool = False) -> "Relation":
        """If it `pads`, some rows will be NULL, so even a constant no longer is one."""
        columns = {
            key: gather(self.full(value) if pads else value, rows)
            for key, value in self.columns.items()
        }
        return Relation(columns, ops.Length()(rows), self.outer and ops.Compose()(self.outer, rows))

    def where(self, condition: Node) -> "Relation":
        if condition.type != "BOOLEAN":
            raise UnsupportedError("a condition that is not true or false")
        return self.take(ops.Filter()(self.full(condition)))

    def beside(self, other: "Relation") -> "Relation":
        """The columns of both, which have the same rows."""
        return Relation({**self.columns, **other.columns}, self.count, self.outer or other.outer)

    def groups(self, keys: Sequence[Node], outer_count: Node | None) -> Node:
        """The rows that have the same keys, and in a correlated subquery the same outer row."""
        keys = list(map(self.full, keys))
        plain = [key for key in keys if not key.is_real]
        if not all(_can_equate(key.type) or key.type == "BOOLEAN" for key in plain):
            raise UnsupportedError("grouping by other than numbers, text, dates and tensors")
        if self.outer and outer_count:
            if not keys:
                return ops.GroupsOf()(self.outer, outer_count)
            plain.append(gather(ops.Numbering()(outer_count), self.outer))
        groups = ops.Group()(*plain) if plain else ops.OneGroup()(self.count)
        for key in keys:
            groups = ops.Refine()(groups, key) if key.is_real else groups
        return groups


def is_key(kind: str) -> bool:
    return kind in WHOLE or kind in ("VARCHAR", "DATE", "TIMESTAMP", "UBIGINT")


def _can_equate(kind: str) -> bool:
    """A UHUGEINT is carried as text, which tells equal numbers but not their order."""
    return is_key(kind) or kind == "UHUGEINT"


def can_match(first: Node, second: Node) -> bool:
    both = {first.type, second.type}
    return both <= WHOLE.keys() or (len(both) == 1 and _can_equate(first.type))
