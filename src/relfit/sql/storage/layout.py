"""The tables in which a database keeps its rules, materialised versions and models.

They lie in a schema of their own, which is made when it is first needed. DuckDB reads them all.
"""

from typing import Any

from relfit.errors import StoreError
from relfit.sql.duck import types
from relfit.sql.duck.session import Duck

VERSION = 2
_SCHEMA = "relfit_store"
_TABLES = {
    # `state` is drawn anew at each change to the rules or the versions.
    "layout": "version INTEGER, state VARCHAR",
    # A rule's `layout` is the one in whose language its text may still be.
    "rules": "rule INTEGER, statement VARCHAR, parameters VARCHAR, layout INTEGER",
    # `sources` has the rules behind a version, with their parameters, and its files' stamps. Its
    # rows are those of the table `rows_table` whose first column is `part`.
    "versions": "name VARCHAR, indices BIGINT[], sources VARCHAR, rows_table VARCHAR, "
    "part BIGINT, count BIGINT",
    "models": "name VARCHAR, kind VARCHAR, description VARCHAR, options VARCHAR, file VARCHAR",
    "model_parts": "file VARCHAR, part INTEGER, bytes BLOB",
}


class DatabaseLayout:
    def __init__(self, duck: Duck):
        self.duck = duck
        [(self._database,)] = duck.rows("SELECT current_database()")
        self._schema = f"{types.quoted(self._database)}.{_SCHEMA}"
        if (version := self.version()) > VERSION:
            raise StoreError(
                f"this database was written by a newer relfit, in layout {version}; this "
                f"version reads up to layout {VERSION}. Upgrade relfit."
            )

    def version(self) -> int:
        return max((version for (version,) in self.rows("layout", "version")), default=VERSION)

    def table(self, name: str) -> str:
        return f"{self._schema}.{types.quoted(name)}"

    def rows(self, name: str, columns: str, rest: str = "", *parameters: object) -> list[Any]:
        """There are none before the tables are made."""
        query = f"SELECT {columns} FROM {self.table(name)} {rest}"
        return self.duck.rows(query, *parameters) if self._exists() else []

    def create(self) -> None:
        """Within a transaction."""
        if not self._exists():
            self.duck.run(f"CREATE SCHEMA {self._schema}")
            for name, columns in _TABLES.items():
                self.duck.run(f"CREATE TABLE {self.table(name)} ({columns})")
            self.duck.rows(f"INSERT INTO {self.table('layout')} VALUES (?, '')", VERSION)

    def _exists(self) -> bool:
        query = "FROM duckdb_schemas() WHERE database_name = ? AND schema_name = ?"
        return bool(self.duck.rows(query, self._database, _SCHEMA))
