"""Keeps text that has a collation off the array engine, which compares text by its bytes."""

from collections.abc import Iterable

from relfit.sql.duck.catalog import Catalog
from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import Node, ordered
from relfit.tensor.types import UnsupportedError


class Collations:
    """`queries` has the SQL of each table that DuckDB gives to a plan."""

    def __init__(self, catalog: Catalog):
        self.queries: dict[Node, str] = {}
        self._catalog = catalog
        self._found: dict[Node, list[bool] | None] = {}

    def check(self, outputs: Iterable[Node]) -> None:
        """Raises `UnsupportedError` if these are computed from a column with a collation."""
        for node in ordered(outputs):
            match node:
                case Node(ops.Field(k, name), (table,)) if table in self.queries:
                    if "VARCHAR" in node.type:
                        self._check_column(table, k, name)

    def _check_column(self, table: Node, k: int, name: str) -> None:
        if table not in self._found:
            self._found[table] = self._catalog.collations(self.queries[table])
        source = table.op.path[-1] if isinstance(table.op, ops.Stored) else "a subquery"
        advice = "Read it in a rule of its own, since a version's text has no collation"
        if (found := self._found[table]) is None:
            reason = f"the column {name} of {source}, whose collation DuckDB's plan does not show"
            raise UnsupportedError(reason, advice=advice)
        if found[k]:
            raise UnsupportedError(
                f"the collation of the column {name} of {source}",
                advice=f"{advice}, and make equal keys the same there, as with lower({name})",
            )
