"""A relation while it is being lowered: named columns, as nodes over the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from relfit.sql.arrays import relational
from relfit.sql.arrays.nodes import COUNT, ROWS, Node, node
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.table import UnsupportedError
from relfit.sql.duck.types import Schema
from relfit.tensor.columns.rows import Rows

_SIDES = itemgetter(0), itemgetter(1)


class UnknownNameError(UnsupportedError):
    """No column here has this name. One of a wider relation may."""


@dataclass(frozen=True)
class Field:
    """A `hidden` field is the second copy of a column in USING, and needs its table's name."""

    table: str
    name: str
    value: Node
    hidden: bool = False


@dataclass(frozen=True)
class Relation:
    fields: tuple[Field, ...]
    count: Node

    @classmethod
    def of(cls, table: Node, schema: Schema) -> "Relation":
        fields = (
            Field("", name, node(relational.column_of, table, type=kind, fixed=(k,)))
            for k, (name, kind) in enumerate(zip(schema.names, schema.types, strict=True))
        )
        return cls(tuple(fields), node(relational.count_of, table, type=COUNT))

    def named(self, table: str, names: Sequence[str]) -> "Relation":
        names = [*names, *(field.name for field in self.fields[len(names) :])]
        if len({name.lower() for name in names}) != len(self.fields):
            raise UnsupportedError("two columns of one name")
        fields = (
            Field(table.lower(), name, x.value) for name, x in zip(names, self.fields, strict=True)
        )
        return Relation(tuple(fields), self.count)

    def find(self, names: Sequence[str]) -> Field:
        *table, name = (part.lower() for part in names)
        found = [
            field
            for field in self.fields
            if field.name.lower() == name
            and ([field.table] == table if table else not field.hidden)
        ]
        if len(found) != 1:
            raise (UnsupportedError if found else UnknownNameError)(f"the name {'.'.join(names)}")
        return found[0]

    def starred(self, star: Tree) -> list[Field]:
        if any(
            star.get(key)
            for key in ("columns", "replace_list", "rename_list", "qualified_exclude_list")
        ):
            raise UnsupportedError("this kind of *")
        table, excluded = star["relation_name"].lower(), {x.lower() for x in star["exclude_list"]}
        fields = [x for x in self.fields if (x.table == table if table else not x.hidden)]
        return [field for field in fields if field.name.lower() not in excluded]

    def full(self, value: Node) -> Node:
        """A column with a row for each of this relation's."""
        return (
            node(relational.spread, value, self.count, type=value.type) if value.uniform else value
        )

    def take(self, rows: Node, outer: bool = False) -> "Relation":
        """With `outer`, some rows will be NULL, so even a constant no longer is one."""
        fields = (
            replace(x, value=gathered(self.full(x.value) if outer else x.value, rows))
            for x in self.fields
        )
        return Relation(tuple(fields), node(len, rows, type=COUNT))

    def paired(self, other: "Relation", pairs: Node, outer: bool) -> "Relation":
        left = self.take(node(_SIDES[0], pairs, type=ROWS))
        right = other.take(node(_SIDES[1], pairs, type=ROWS), outer)
        return Relation(left.fields + right.fields, left.count)


def gathered(value: Node, rows: Node) -> Node:
    """Successive choices of rows become one, so that a column is moved once."""
    if value.uniform:
        return value
    if value.op is relational.gather:
        value, rows = value.args[0], node(Rows.then, value.args[1], rows, type=ROWS)
    return node(relational.gather, value, rows, type=value.type)
