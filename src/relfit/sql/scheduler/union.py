"""The rows of several versions as one table, with columns matched by name."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa

from relfit.errors import Error, SqlError
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.table import Table, from_arrow, stacked
from relfit.sql.duck.types import Schema
from relfit.sql.parse.query import Reference
from relfit.sql.versions.graph import VersionGraph, within


class Union:
    """Of the versions that `reference` stands for, or with none of the turns of a loop.

    `schema` has the first version's names, types that hold the columns of all, and then a column
    for each named index. `places` tells, for each schema, where it has each of the first's columns.
    """

    def __init__(
        self,
        duck: Duck,
        graph: VersionGraph,
        reference: Reference | None,
        versions: Sequence[int],
        schemas: Sequence[Schema],
    ):
        self._duck, self._graph, self._reference = duck, graph, reference
        self._versions, self._first = versions, schemas[0]
        examples = dict(zip(reversed(schemas), reversed(versions), strict=True))
        self.places = {each: self._matched(each, version) for each, version in examples.items()}
        self._common = self._common_schema()
        self.schema = with_indices(self._common, reference)

    def rows(self, tables: Sequence[Table]) -> Table:
        runs = groupby(tables, lambda table: table.schema)
        stack = self._duck.spiller.stacked if self._duck.spiller else stacked
        try:
            rows = stack([self._converted(stack(list(run))) for _, run in runs])
        except Error as error:
            raise within(*self._graph.version(self._versions[0]), error) from None
        if not self._reference or not self._reference.index_columns:
            return rows
        indices = np.array([self._graph.indices(each) for each in self._versions], np.int64)
        counts, columns = [table.count for table in tables], [*rows.columns]
        own = [name.lower() for name in rows.schema.names]
        for k, name in self._reference.index_columns:
            values = pa.array(indices[:, k].repeat(counts))
            if name.lower() not in own:
                columns.append(from_arrow(values, "BIGINT"))
            elif not _equal(rows.picked([rows.schema.names[own.index(name.lower())]]), values):
                raise SqlError(
                    f"{self._reference.table} has a column {name} that differs from the index "
                    f"{name} of this UNION, which is a column too: give the index another name",
                    self._reference.place,
                )
        return Table(self.schema, rows.count, columns)

    def _matched(self, schema: Schema, version: int) -> tuple[int, ...]:
        """Where each of the first version's columns is in another's.

        Names that only one of them has, such as those of bare expressions, are matched by position,
        provided that the names which they share are in the same positions.
        """
        graph, count = self._graph, len(self._first.names)
        first, other = graph.label(self._versions[0]), graph.label(version)
        if len(schema.names) != count:
            raise SqlError(
                f"cannot unite {first}, which has {count} columns, with {other}, which has "
                f"{len(schema.names)}",
                graph.rule(version).place,
            )
        wanted, names = ([x.lower() for x in each.names] for each in (self._first, schema))
        pairs = zip(wanted, names, strict=True)
        is_in_place = all(a == b or (a not in names and b not in wanted) for a, b in pairs)
        if is_in_place or (self._reference and self._reference.by_position):
            return tuple(range(count))
        if len({*wanted} & {*names}) == count:
            return tuple(map(names.index, wanted))
        advice = ", or write BY POSITION after the ranges" if self._reference else ""
        raise SqlError(
            f"cannot match the columns of {first} ({', '.join(self._first.names)}) with those of "
            f"{other} ({', '.join(schema.names)}): give them the same names{advice}",
            self._reference.place if self._reference else graph.rule(version).place,
        )

    def _common_schema(self) -> Schema:
        names = self._first.names
        distinct = {tuple(x.types[k] for k in places): None for x, places in self.places.items()}
        if len(distinct) == 1:
            return self._first
        selections = (types.selection(types.schema(names, each)) for each in distinct)
        united = self._duck.describe(" UNION ALL ".join(selections))
        if any(map(types.mixes_ranks, united.types)):
            message = "mismatched shapes: its UNION with other versions mixes vectors and matrices"
            raise within(*self._graph.version(self._versions[0]), SqlError(message))
        return types.schema(names, united.types)

    def _converted(self, table: Table) -> Table:
        common, places = self._common, self.places[table.schema]
        if table.schema is common:
            return table
        kinds = tuple(table.schema.types[k] for k in places)
        numbered = types.schema(tuple(f"c{k}" for k in range(len(places))), kinds)
        table = Table(numbered, table.count, [table.columns[k] for k in places])
        if kinds != common.types:
            table = self._duck.apply(types.selection(common, syntax.slot("table", 0)), [table])
        return table.renamed(common.names)


def with_indices(schema: Schema, reference: Reference | None) -> Schema:
    """A named index is a last column, unless the versions have a column of that name."""
    own = {name.lower() for name in schema.names}
    indices = reference.index_columns if reference else ()
    if not (names := tuple(name for _, name in indices if name.lower() not in own)):
        return schema
    return types.schema(schema.names + names, schema.types + ("BIGINT",) * len(names))


def _equal(column: Table, values: pa.Array) -> bool:
    try:
        return bool(column.arrays[0].cast(pa.int64()).equals(values))
    except pa.ArrowException:
        return False
