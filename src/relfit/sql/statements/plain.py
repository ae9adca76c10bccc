"""DuckDB's own statements. They pass through unchanged unless they use versions or tensors."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import dropwhile
from typing import Any

import pyarrow as pa

from relfit import store
from relfit.errors import Error, SqlError, suggest
from relfit.sql.bind.overloads import WHERE_TENSORS_WORK
from relfit.sql.bind.prepare import parsed
from relfit.sql.duck import types
from relfit.sql.duck.session import DuckError
from relfit.sql.duck.table import exported
from relfit.sql.engine import Engine
from relfit.sql.parse.query import Query
from relfit.sql.parse.statements import Other
from relfit.sql.parse.tokens import spaced
from relfit.sql.statements import macros, registering, setting
from relfit.sql.statements.invalidation import (
    CHANGES_ROWS,
    CHANGES_TABLES,
    ENDS_TRANSACTION,
    note_change,
)
from relfit.sql.statements.rewriting import as_sql, change_as_sql, check_as_written, rewritten

COUNT = {b"relfit": b"count"}
_WHERE_VERSIONS_WORK = (
    "a version can be read by a query, a rule, CREATE TABLE AS, INSERT, UPDATE, DELETE, "
    "COPY (...) or SET VARIABLE name = (...) only"
)
_HOW_TO_EXPLAIN = (
    "a plan with versions is shown only as text, and only for a query, EXECUTE or MATERIALIZE: "
    "write EXPLAIN or EXPLAIN ANALYZE before one, with no other options"
)


def ends_transaction(statement: Other) -> bool:
    return statement.whole.tokens[0].key in ENDS_TRANSACTION


def run_other(engine: Engine, statement: Other, parameters: Mapping[str, Any]) -> pa.Table:
    keys, target = [token.key for token in statement.whole.tokens], statement.target
    if keys[0] == "explain" and {"analyze", "analyse"} & {*keys}:  # It runs its statement.
        keys = list(dropwhile(lambda key: key not in CHANGES_TABLES, keys)) or keys
    if setting.run(engine, statement.whole, parameters):
        return pa.table({})
    if keys[:2] == ["drop", "table"] and target and target in engine.rules:
        if statement.whole.references:
            message = f"to drop all the rules of a table, write DROP TABLE {target}"
            raise SqlError(message, statement.whole.references[0].place)
        with engine.transaction():
            engine.rules.drop(target)
        return pa.table({})
    if (path := statement.copies_to(parameters)) is not None:
        store.refuse_served(path)
        store.refuse_journaled(path)
    is_change = keys[0] in (*CHANGES_ROWS, "with") or keys[:2] == ["drop", "table"]
    if target in engine.registered and is_change:
        registering.copy_in(engine, target)
    with ExitStack() as stack:
        sql = stack.enter_context(_as_sql(engine, statement, parameters))
        # Otherwise a crash could leave versions that no longer follow from their inputs.
        if keys[0] in CHANGES_TABLES and engine.rules.has_kept:
            stack.enter_context(engine.transaction())
        with macros.stand_ins(engine, statement) if statement.is_macro else nullcontext():
            result = _run_rewritten(engine, statement, sql, parameters)
        if keys[:3] == ["create", "or", "replace"] and not {"temp", "temporary"} & {*keys[3:4]}:
            if target and keys[3] in ("table", "view") and "." not in keys[:6]:
                registering.unregister(engine, target)
        elif keys[0] in ("drop", "create") and target and "view" in keys[:6]:
            engine.registered.pop(target, None)
        note_change(engine, statement, keys)
    is_count = result.column_names == ["Count"] and "returning" not in keys and keys[0] != "execute"
    return result.replace_schema_metadata(COUNT) if is_count else result


def run_as_written(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> pa.Table:
    query = engine.filled(query, parameters)
    try:
        return _run(engine, query.text, query, parameters)
    except DuckError as error:
        if misplaced := query.misplaced_version(engine.rules, str(error)):
            raise misplaced from None
        position = error.position
        if not error.details and query.tokens[0].key != "explain":
            # DuckDB gives the position of an unknown name to `execute` alone.
            try:
                engine.duck.rows(f"EXPLAIN {query.text}")
            except DuckError as again:
                if str(again)[:20] in str(error) and again.position is not None:
                    error, position = again, again.position - len("EXPLAIN ")
        raise SqlError(_reworded(engine, error), query.place(position)) from None


def _reworded(engine: Engine, error: DuckError) -> str:
    """DuckDB knows nothing of relfit's functions and settings."""
    details = error.details
    is_ours = details.get("type") == "Scalar Function" or details.get("name") == "gradient"
    if details.get("error_subtype") == "MISSING_ENTRY" and is_ours:
        return engine.overloads.unknown(details["name"])
    if types.has_tensors(details.get("call", "")):
        return WHERE_TENSORS_WORK
    if str(error).startswith("unrecognized configuration parameter"):
        name = str(error).split('"')[1]
        if name in setting.NAMES:
            return f"{name} is a setting of relfit's, which takes SET and RESET only"
        known = [name for (name,) in engine.duck.rows("SELECT name FROM duckdb_settings()")]
        return f"there is no setting {name}. {suggest(name, sorted({*setting.NAMES, *known}))}"
    return str(error)


def _run(engine: Engine, sql: str, query: Query, parameters: Mapping[str, Any]) -> pa.Table:
    used = {name: parameters[name] for name in query.parameters & parameters.keys()}
    result = engine.duck.run(sql, {k: v for k, v in used.items() if f"${k}" in sql.lower()})
    return pa.table({}) if result is None else exported(result)


def _as_sql(
    engine: Engine, statement: Other, parameters: Mapping[str, Any]
) -> AbstractContextManager[str | None]:
    """The SQL for a statement's `select`, or else for all of it. None if it needs no rewriting."""
    whole, select = statement.whole, statement.select
    if statement.is_change:
        return change_as_sql(engine, whole, parameters)
    is_view = "view" in [token.key for token in whole.tokens[:6]]
    if whole.references or (is_view and select and select.needs_a_plan):
        references = whole.references or (select.query.references if select else ())
        if not select:
            parsed(engine.duck, whole)
        message = _HOW_TO_EXPLAIN if whole.tokens[0].key == "explain" else _WHERE_VERSIONS_WORK
        raise SqlError(message, references[0].place if references else whole.place())
    if statement.is_macro:
        return nullcontext(macros.with_bound_defaults(engine, whole))
    if select is None:
        check_as_written(engine, whole, parameters)
        return nullcontext()
    if select.needs_a_plan:
        return as_sql(engine, select, parameters)
    inner = rewritten(engine, select.query, parameters)
    is_lasting = is_view and engine.duck.is_file and not whole.names & {"temp", "temporary"}
    if is_lasting and (inner or select.query.calls):
        message = "a view in a file cannot call a tensor or ML function: write CREATE TEMP VIEW"
        raise SqlError(message, select.query.place())
    return nullcontext(inner)


def _run_rewritten(
    engine: Engine, statement: Other, sql: str | None, parameters: Mapping[str, Any]
) -> pa.Table:
    whole = statement.whole
    if sql is None:
        return run_as_written(engine, whole, parameters)
    if statement.select:
        before, after = (spaced(whole.script, x) if x else "" for x in statement.around)
        sql = f"{before} {sql} {after}"
    try:
        return _run(engine, sql, whole, parameters)
    except Error as error:
        place = statement.select.query.place() if statement.select else whole.place()
        raise SqlError(str(error), place) from error.__cause__
