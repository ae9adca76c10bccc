"""What a database holds and how it is set. Each fact is kept until it is forgotten."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from relfit.sql.duck import types

# DuckDB takes 30 ms to list its functions, and every new database in memory has the same.
_BUILT_IN: dict[str, str] = {}
# The settings that change what a query means. The array engine follows these values.
MEANINGS = {
    "default_collation": "",
    "default_null_order": "NULLS_LAST",
    "default_order": "ASCENDING",
    "ieee_floating_point_ops": "true",
    "integer_division": "false",
}


_TRANSPARENT_MACROS = ("if", "nullif", "geomean", "geometric_mean", "fdiv")
_BUILT_IN_MACROS: "dict[str, list[Macro]]" = {}


class Macro(NamedTuple):
    """One form of a macro. A parameter's type is None unless it is declared.

    DuckDB's catalog does not list `defaults`.
    """

    parameters: list[str]
    types: list[str | None]
    definition: str
    is_table: bool
    defaults: Mapping[str, str] | None = None


class Catalog:
    """One that `is_pristine` has no functions but DuckDB's own."""

    def __init__(self, rows: Callable[..., list[Any]], is_pristine: bool):
        self._rows, self._is_pristine = rows, is_pristine

    @cached_property
    def functions(self) -> dict[str, str]:
        """Each function's kind: scalar (if it is pure), volatile, aggregate, macro and so on."""
        if self._is_pristine and _BUILT_IN:
            return _BUILT_IN
        kind = "if(stability = 'VOLATILE', 'volatile', function_type)"
        listed = f"SELECT DISTINCT lower(function_name), {kind} AS kind FROM duckdb_functions()"
        last_wins = "kind = 'macro', kind = 'volatile', kind != 'table'"
        found = dict(self._rows(f"{listed} ORDER BY {last_wins}"))
        if self._is_pristine:
            _BUILT_IN.update(found)
        return found

    def forget_functions(self) -> None:
        self._is_pristine = False
        self.forget("functions", "macros", "described", "schemas")

    @cached_property
    def macros(self) -> dict[str, list[Macro]]:
        """The forms of each of the user's macros."""
        return {} if self._is_pristine else self._macros("NOT internal")

    @property
    def built_in_macros(self) -> dict[str, list[Macro]]:
        """Those of DuckDB's own that are plain expressions, and so take tensors and gradients."""
        if not _BUILT_IN_MACROS:
            _BUILT_IN_MACROS.update(
                self._macros(f"internal AND function_name IN {_TRANSPARENT_MACROS}")
            )
        return _BUILT_IN_MACROS

    def _macros(self, condition: str) -> dict[str, list[Macro]]:
        found: dict[str, list[Macro]] = {}
        listed = f"""SELECT lower(function_name), parameters, parameter_types, macro_definition,
            function_type = 'table_macro'
            FROM duckdb_functions() WHERE macro_definition IS NOT NULL AND {condition}"""
        for name, *form in self._rows(listed):
            found.setdefault(name, []).append(Macro(*form))
        return found

    @cached_property
    def described(self) -> dict[object, types.Schema]:
        """What DuckDB has said of single operations."""
        return {}

    @cached_property
    def schemas(self) -> set[str]:
        """The names that may stand before a function's."""
        listed = "SELECT unnest([lower(schema_name), lower(database_name)]) FROM duckdb_schemas()"
        return {name for (name,) in self._rows(listed)}

    def definitions(self) -> list[tuple[str, str]]:
        """The name and the SQL of each of the user's views and macros."""
        listed = "SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT internal AND sql != ''"
        if not self._is_pristine:
            listed += """ UNION ALL SELECT lower(function_name), macro_definition
                FROM duckdb_functions() WHERE NOT internal AND macro_definition IS NOT NULL"""
        return self._rows(listed)

    @cached_property
    def changed_meanings(self) -> list[str]:
        """Those of `MEANINGS` that the user has set otherwise."""
        [found] = self._rows(
            f"SELECT {', '.join(f'current_setting({x!r})::TEXT' for x in MEANINGS)}"
        )
        return [name for name, now in zip(MEANINGS, found, strict=True) if now != MEANINGS[name]]

    @cached_property
    def list_tables(self) -> set[str]:
        """The tables and views that hold tensors, or lists that could be taken for them."""
        listed = """SELECT DISTINCT lower(table_name) FROM duckdb_columns()
            WHERE NOT internal AND regexp_matches(data_type, '(FLOAT|DOUBLE|\\d\\))\\[')"""
        return {table for (table,) in self._rows(listed)}

    def collations(self, query: str) -> list[bool] | None:
        """Whether each of a query's columns has a collation. None if DuckDB does not say.

        Only a bound plan tells of one, and with LIMIT 0 the optimiser leaves just its types.
        """
        empty = f"FROM ({query}) LIMIT 0"
        [(text,)] = self._rows("SELECT json_serialize_plan(?, optimize := true)", empty)
        plan = json.loads(text).get("plans", [{}])[0]
        if plan.get("type") != "LOGICAL_EMPTY_RESULT":
            return None
        return [bool(re.search('"collation": "[^"]', json.dumps(x))) for x in plan["return_types"]]

    def forget(self, *facts: str) -> None:
        for fact in facts:
            vars(self).pop(fact, None)
