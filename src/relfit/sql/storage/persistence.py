"""Keeps the rules and materialised versions of a database file in step with those in memory."""

import json
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from relfit import store
from relfit.sql.duck import types
from relfit.sql.duck.table import Table, stacked
from relfit.sql.duck.types import Schema
from relfit.sql.parse.literals import Spelled, literal
from relfit.sql.storage.layout import VERSION, DatabaseLayout
from relfit.sql.storage.migration import migrate, parsed_rule
from relfit.sql.storage.pieces import pieces
from relfit.sql.versions.rules import Kept, Rule, Rules
from relfit.tensor.columns.column import Numbers

_PART, _STAMPS = "relfit_part", "stamps"


class Saved(Table):
    """A version in the file. Its rows are read when a statement first needs them."""

    __slots__ = ("layout", "part", "rows_table")

    def __init__(
        self, layout: DatabaseLayout, rows_table: str, part: int, schema: Schema, count: int
    ):
        super().__init__(schema, count)
        self.layout, self.rows_table, self.part = layout, rows_table, part

    @property
    def arrays(self) -> Sequence[pa.Array]:
        if self._arrays is None and self._columns is None:
            source = self.layout.table(self.rows_table)
            query = f"SELECT * EXCLUDE ({_PART}) FROM {source} WHERE {_PART} = {self.part}"
            self._arrays = self.layout.duck.query(query).arrays
        return super().arrays

    def renamed(self, names: tuple[str, ...]) -> Table:
        return Table(types.schema(names, self.schema.types), self.count, self.columns)


class Persistence:
    def __init__(self, layout: DatabaseLayout):
        self._layout, self._duck = layout, layout.duck
        self._state: str | None = None
        self._changes = 0
        if layout.version() < VERSION:
            with store.damage_reported("this database"):
                migrate(layout)

    def current(self, rules: Rules) -> Rules:
        """These rules, or those of the file after a rollback or another connection's change."""
        state = next((state for (state,) in self._layout.rows("layout", "state")), "")
        if (state, rules.changes) != (self._state, self._changes):
            with store.damage_reported("this database"):
                rules = self._read()
            self._state, self._changes = state, rules.changes
        return rules

    def save(self, rules: Rules) -> None:
        """Within a transaction, write whatever has changed."""
        if rules.changes == self._changes:
            return
        layout, self._state = self._layout, None
        layout.create()
        numbers = {rule: number for number, rule in enumerate(rules)}
        stored = [
            (k, x.statement, _as_json(x.parameters), x.old_layout or VERSION)
            for x, k in numbers.items()
        ]
        self._replace("rules", stored)
        self._write_rows([kept for _, kept in rules.all_kept()])
        versions = []
        for name, kept in rules.all_kept():
            sources = json.dumps(
                {
                    **{str(numbers[x]): used for x, used in kept.sources.items()},
                    _STAMPS: kept.stamps,
                }
            )
            for indices, table in kept.versions.items():
                assert isinstance(table, Saved)
                versions.append((name, indices, sources, table.rows_table, table.part, table.count))
        before = {name for (name,) in layout.rows("versions", "DISTINCT rows_table")}
        self._replace("versions", versions)
        for name in before - {row[3] for row in versions}:
            self._duck.run(f"DROP TABLE {layout.table(name)}")
        self._state, self._changes = self._mark_changed(), rules.changes

    def rewrite(self, rules: Rules, rule: Rule, text: str) -> None:
        """Within a transaction, bring a rule's text up to date. `current` then reads it."""
        change = (
            f"UPDATE {self._layout.table('rules')} SET statement = ?, layout = ? WHERE rule = ?"
        )
        self._duck.rows(change, text, VERSION, list(rules).index(rule))
        self._mark_changed()
        self._state = None

    def _mark_changed(self) -> str:
        state = secrets.token_hex(8)
        self._duck.rows(f"UPDATE {self._layout.table('layout')} SET state = ?", state)
        return state

    def _read(self) -> Rules:
        layout, numbered = self._layout, {}
        for number, text, parameters, written in layout.rows("rules", "*", "ORDER BY rule"):
            rule = Rule.of(parsed_rule(text), _from_json(parameters))
            numbered[str(number)] = replace(rule, old_layout=written if written < VERSION else None)
        records: dict[tuple[str, str], Kept] = {}
        schemas: dict[str, Schema] = {}
        for name, indices, sources, rows_table, part, count in layout.rows("versions", "*"):
            if (name, sources) not in records:
                found = json.loads(sources)
                stamps = found.pop(_STAMPS, {})
                behind = {numbered[number]: used for number, used in found.items()}
                records[name, sources] = Kept({}, behind, stamps)
            if rows_table not in schemas:
                query = f"SELECT * EXCLUDE ({_PART}) FROM {layout.table(rows_table)}"
                schemas[rows_table] = self._duck.describe(query)
            table = Saved(layout, rows_table, part, schemas[rows_table], count)
            records[name, sources].versions[tuple(indices)] = table
        return Rules(numbered.values(), [(name, kept) for (name, _), kept in records.items()])

    def _write_rows(self, records: Sequence[Kept]) -> None:
        """New versions of one shape share a table, and are `Saved` from then on."""
        groups: defaultdict[tuple[int, Schema], list[Any]] = defaultdict(list)
        for k, kept in enumerate(records):
            for indices, table in kept.versions.items():
                if not isinstance(table, Saved):
                    groups[k, table.schema].append(indices)
        for (k, schema), keys in groups.items():
            name, versions = f"rows_{secrets.token_hex(8)}", records[k].versions
            wide = types.schema((_PART, *schema.names), ("BIGINT", *schema.types))
            target = self._layout.table(name)
            self._duck.run(f"CREATE TABLE {target} AS FROM {types.selection(wide)} LIMIT 0")
            for piece in pieces(_numbered(wide, [versions[indices] for indices in keys])):
                with self._duck.reading([piece]) as (rows,):
                    self._duck.run(f"INSERT INTO {target} FROM {rows}")
            for part, indices in enumerate(keys):
                table = versions[indices]
                versions[indices] = saved = Saved(self._layout, name, part, schema, table.count)
                saved._columns = table.columns

    def _replace(self, name: str, rows: Sequence[tuple[Any, ...]]) -> None:
        target = self._layout.table(name)
        self._duck.run(f"DELETE FROM {target}")
        if rows:
            schema = self._duck.describe(f"FROM {target}")
            arrays = [pa.array(column) for column in zip(*rows, strict=True)]
            with self._duck.reading([Table(schema, len(rows), arrays=arrays)]) as (source,):
                self._duck.run(f"INSERT INTO {target} FROM {source}")


def _numbered(schema: Schema, tables: Sequence[Table]) -> Table:
    """The rows of each table, after its number."""
    parts = np.arange(len(tables)).repeat([table.count for table in tables])
    return Table(schema, len(parts), [Numbers(parts), *stacked(tables).columns])


def _as_json(parameters: Any) -> str:
    """Whole numbers stay so, as a range may need them. Any other value is kept as its SQL."""
    return json.dumps({k: x if type(x) is int else literal(x) for k, x in parameters.items()})


def _from_json(text: str) -> dict[str, Any]:
    return {k: Spelled(x) if isinstance(x, str) else x for k, x in json.loads(text).items()}
