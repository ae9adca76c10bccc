"""The names that an expression can see, and what each stands for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from relfit.sql.duck import types
from relfit.sql.duck.syntax import Tree


@dataclass(eq=False)
class Attribute:
    """A column of a FROM item, a lambda's parameter, or else an item of a select list.

    A type that holds no tensor is found only when it is needed, since that may take a query.
    """

    name: str
    find_type: Callable[[], str | None]
    has_tensors: bool
    is_position: bool = False
    definition: Tree | None = None

    @classmethod
    def typed(cls, name: str, kind: str | None) -> "Attribute":
        return cls(name, lambda: kind, types.has_tensors(kind or ""))

    @cached_property
    def type(self) -> str | None:
        return self.find_type()

    def read_as(self, name: str) -> "Attribute":
        """The column that a reader of this one has."""
        return Attribute(name, lambda: self.type, self.has_tensors, self.is_position)


Attributes = tuple[Attribute, ...]


def read(attributes: Sequence[Attribute], names: Sequence[str] = ()) -> Attributes:
    """A reader's columns. The first have `names`, and no two have the same."""
    given = [*names, *(each.name for each in attributes[len(names) :])]
    return tuple(map(Attribute.read_as, attributes, types.distinct_names(given)))


class CommonTable(NamedTuple):
    query: Tree
    attributes: Attributes


@dataclass(frozen=True)
class FromClause:
    """`tables` has each item's alias and columns. `visible` are the columns that `*` gives."""

    tables: tuple[tuple[str, Attributes], ...] = ()
    visible: Attributes = ()

    @classmethod
    def of(cls, alias: str, attributes: Attributes) -> "FromClause":
        return cls(((alias.lower(), attributes),), attributes)

    def __add__(self, other: "FromClause") -> "FromClause":
        return FromClause(self.tables + other.tables, self.visible + other.visible)

    @cached_property
    def by_name(self) -> dict[str, Attribute]:
        return {each.name.lower(): each for each in reversed(self.visible)}

    @cached_property
    def by_table(self) -> dict[tuple[str, str], Attribute]:
        return {(table, x.name.lower()): x for table, own in self.tables for x in own}

    def table(self, alias: str) -> Attributes | None:
        return next((own for table, own in self.tables if table == alias.lower()), None)


@dataclass(frozen=True)
class NameScope:
    """`aliases` are the select list's names. They come after the columns, and `first` before."""

    source: FromClause = FromClause()
    outer: "NameScope | None" = None
    ctes: Mapping[str, CommonTable] = field(default_factory=dict)
    aliases: dict[str, Attribute] = field(default_factory=dict)
    first: Mapping[str, Attribute] = field(default_factory=dict)

    def inside(self, source: FromClause) -> "NameScope":
        return NameScope(source, self, self.ctes)

    def outwards(self) -> "Iterator[NameScope]":
        scope: NameScope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def find(self, path: Sequence[str]) -> tuple[Attribute, Sequence[str]] | None:
        """The column that a dotted name starts with, and the fields of it that follow."""
        names = [name.lower() for name in path]
        for scope in self.outwards():
            source = scope.source
            # A table's name may follow that of its schema, and that of its database.
            for k in reversed(range(min(3, len(names) - 1))):
                if found := source.by_table.get((names[k], names[k + 1])):
                    return found, path[k + 2 :]
            for known in (scope.first, source.by_name, scope.aliases):
                if found := known.get(names[0]):
                    return found, path[1:]
            if len(names) == 1 and (row := source.table(names[0])) is not None:
                return _row(path[0], row), ()
        return None


def _row(name: str, attributes: Attributes) -> Attribute:
    """A table's alias stands for a struct of its columns."""

    def struct() -> str:
        return f"STRUCT({', '.join(f'{types.quoted(x.name)} {x.type}' for x in attributes)})"

    return Attribute(name, struct, any(each.has_tensors for each in attributes))
