"""DuckDB's own statements. They pass through unchanged unless they use versions or tensors."""

import dataclasses
from collections.abc import Mapping, Set
from itertools import pairwise
from typing import Any

import pyarrow as pa

from relfit.errors import Error
from relfit.sql import syntax, types
from relfit.sql.binder import bind
from relfit.sql.duck import DuckError
from relfit.sql.engine import Engine
from relfit.sql.errors import SqlError
from relfit.sql.executor import Executor
from relfit.sql.language.query import Query
from relfit.sql.language.statements import Other
from relfit.sql.language.tokens import spaced
from relfit.sql.prepare import parsed, prepare
from relfit.sql.rules import Rule
from relfit.sql.settings import Settings
from relfit.sql.table import Table, exported

COUNT = {b"relfit": b"count"}
_WHERE_TENSORS_WORK = (
    "a tensor operation works in a SELECT, a rule, CREATE TABLE AS, INSERT or COPY, "
    "but not in an UPDATE, a DELETE, a macro, or a PIVOT that has no IN list"
)
_CHANGES_ROWS = {"insert", "update", "delete", "merge", "alter", "truncate"}
_CHANGES_NOTHING = {"begin", "start", "commit", "end", "checkpoint", "show", "explain", "pragma"}
# The array engine follows DuckDB's defaults for these.
_CHANGES_MEANING = {"integer_division", "default_order", "default_collation"}
_CHANGES_ANY_TABLE = {"rollback", "abort", "use", "detach", "execute", "with", "import"}
_CHANGES_NAMES = {"schema", "search_path", "variable", "timezone", "zone", *_CHANGES_MEANING}


def may_use_tensors(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> bool:
    """Errs towards yes. It is there to spare plain queries the binder."""
    overloads = engine.overloads
    called = {a.key for a, b in pairwise(query.tokens) if b.key == "("} & overloads.functions.keys()
    return (
        any(map(overloads.is_own, called))
        or bool(query.names & {"vector", "matrix"})
        or any(hasattr(parameters.get(name), "ndim") for name in query.parameters)
        or engine.duck.has_tensor_columns
    )


def rewritten(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> str | None:
    """A query that reads no version, as DuckDB must see it. None if it has no tensor operation."""
    if not may_use_tensors(engine, query, parameters):
        return None
    if (tree := prepare(engine.duck, query, parameters, False, None)) is None:
        return None
    bound = bind(engine.overloads, query, tree, (), ())
    return bound.template if bound.is_rewritten else None


def run_as_written(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> pa.Table:
    try:
        return _run(engine, query.text, query, parameters)
    except DuckError as error:
        position = error.position
        if not error.details and query.tokens[0].key != "explain":
            # DuckDB gives the position of an unknown name to `execute` alone.
            try:
                engine.duck.rows(f"EXPLAIN {query.text}")
            except DuckError as again:
                if str(again)[:20] in str(error) and again.position is not None:
                    error, position = again, again.position - len("EXPLAIN ")
        if error.details.get("type") == "Table" and (name := error.details["name"]) in engine.rules:
            message = f"{name} is an indexed table: read one of its versions, such as {name}[0]"
            raise SqlError(message, query.place(position)) from None
        is_tensors = types.has_tensors(error.details.get("call", ""))
        is_tensors = is_tensors or engine.overloads.is_own(error.details.get("name", ""))
        raise SqlError(
            _WHERE_TENSORS_WORK if is_tensors else str(error), query.place(position)
        ) from None


def _run(engine: Engine, sql: str, query: Query, parameters: Mapping[str, Any]) -> pa.Table:
    used = {name: parameters[name] for name in query.parameters & parameters.keys()}
    result = engine.duck.run(sql, {k: v for k, v in used.items() if f"${k}" in sql.lower()})
    return pa.table({}) if result is None else exported(result)


def run_other(engine: Engine, statement: Other, parameters: Mapping[str, Any]) -> pa.Table:
    keys, target = [token.key for token in statement.whole.tokens], statement.target
    if keys[0] == "set" and _set(engine, statement, parameters):
        return pa.table({})
    if keys[:2] == ["drop", "table"] and target and target in engine.rules:
        if statement.whole.references:
            message = f"to drop all the rules of a table, write DROP TABLE {target}"
            raise SqlError(message, statement.whole.references[0].place)
        engine.rules.drop(target)
        return pa.table({})
    if target in engine.registered and (keys[0] in _CHANGES_ROWS or keys[:2] == ["drop", "table"]):
        _copy_in(engine, target)
    result = _run_around_query(engine, statement, parameters)
    if keys[:3] == ["create", "or", "replace"] and not {"temp", "temporary"} & {*keys[3:4]}:
        if target and keys[3] in ("table", "view") and "." not in keys[:6]:
            unregister(engine, target)
    elif keys[0] in ("drop", "create") and target and "view" in keys[:6]:
        engine.registered.pop(target, None)
    if keys[0] not in _CHANGES_NOTHING:
        _note_change(engine, statement, keys)
    is_count = result.column_names == ["Count"] and "returning" not in keys and keys[0] != "execute"
    return result.replace_schema_metadata(COUNT) if is_count else result


def _run_around_query(engine: Engine, statement: Other, parameters: Mapping[str, Any]) -> pa.Table:
    whole, query = statement.whole, statement.query
    is_view = "view" in [token.key for token in whole.tokens[:6]]
    if whole.references and (is_view or not query or len(query.references) < len(whole.references)):
        parsed(engine.duck, whole)
        message = "a version can be read by a query, a rule, CREATE TABLE AS, INSERT or COPY only"
        raise SqlError(message, whole.references[0].place)
    if query is None:
        return run_as_written(engine, whole, parameters)
    tables: list[Table] = []
    if query.references:
        plan = engine.plan(parameters)
        plan.ask_query(Rule("", (), None, query, query.place(), names=query.parameters), [()])
        tables = Executor(engine, plan.unroll()).run()
        inner = f"SELECT * FROM {syntax.slot('table', 0)}"
    elif "default" in query.names or not (inner := rewritten(engine, query, parameters) or ""):
        return run_as_written(engine, whole, parameters)
    if (
        is_view
        and "temp" not in whole.names
        and "temporary" not in whole.names
        and engine.duck.is_file
    ):
        message = "a view in a file cannot call a tensor function: write CREATE TEMP VIEW"
        raise SqlError(message, query.place())
    before = [token for token in whole.tokens if token.start < query.tokens[0].start]
    after = [token for token in whole.tokens if token.start >= query.tokens[-1].end]
    try:
        with engine.duck.reading(tables) as subqueries:
            inner = syntax.filled(inner, subqueries, ())
            parts = [
                spaced(whole.script, before),
                inner,
                spaced(whole.script, after) if after else "",
            ]
            return _run(engine, " ".join(parts), whole, parameters)
    except Error as error:
        raise SqlError(str(error), query.place()) from error.__cause__


def _set(engine: Engine, statement: Other, parameters: Mapping[str, Any]) -> bool:
    """Change one of relfit's settings, if this SET names one."""
    tokens = statement.whole.tokens
    names = {field.name for field in dataclasses.fields(Settings)}
    if len(tokens) < 4 or tokens[1].key not in names or tokens[2].key not in ("=", "to"):
        return False
    name, query = tokens[1].key, statement.whole
    try:
        value = _run(engine, f"SELECT {spaced(query.script, tokens[3:])}", query, parameters)
        engine.configure(**{name: value[0][0].as_py()})
    except Error as error:
        raise SqlError(str(error), query.place()) from None
    return True


def _copy_in(engine: Engine, name: str) -> None:
    """Make a table of a registered view, so that it can be changed."""
    draft = f"{syntax.PRIVATE}_draft"
    engine.duck.run(f"CREATE OR REPLACE TEMP TABLE {draft} AS FROM {types.quoted(name)}")
    adopt(engine, draft, name)


def adopt(engine: Engine, draft: str, name: str) -> None:
    unregister(engine, name)
    engine.duck.run(f"ALTER TABLE temp.main.{draft} RENAME TO {types.quoted(name)}")


def unregister(engine: Engine, name: str) -> None:
    """Remove whatever temporary table or view has this name, and so hides any other."""
    if name.lower() in engine.registered:
        del engine.registered[name.lower()]
        engine.duck.unregister(name)
    listed = "SELECT table_type FROM information_schema.tables WHERE table_catalog = 'temp'"
    for (kind,) in engine.duck.rows(f"{listed} AND lower(table_name) = ?", name.lower()):
        engine.duck.run(
            f"DROP {'VIEW' if kind == 'VIEW' else 'TABLE'} temp.main.{types.quoted(name)}"
        )


def _note_change(engine: Engine, statement: Other, keys: list[str]) -> None:
    verb, names = keys[0], statement.whole.names
    if verb == "set" and names & _CHANGES_MEANING:
        engine.configure(arrays=False)
    is_local = verb in (*_CHANGES_ROWS, "create", "drop", "copy") and "schema" not in keys[:5]
    if not is_local or names & {"macro", "function"}:
        engine.duck.forget_functions()
    if verb == "alter" or verb not in _CHANGES_ROWS:
        engine.forget_compiled()
    if is_local and statement.target and not (verb == "copy" and "to" in keys):
        _forget_readers(engine, {statement.target})
    elif verb in _CHANGES_ANY_TABLE or (not is_local and names & _CHANGES_NAMES):
        _forget_readers(engine, None)


def changed(engine: Engine, names: Set[str]) -> None:
    """Drop all that was derived from these tables or functions."""
    engine.forget_compiled()
    _forget_readers(engine, names)


def _forget_readers(engine: Engine, names: Set[str] | None) -> None:
    """Drop the materialised versions that may read these names, also through views and macros."""
    if not engine.rules.has_kept:
        return
    if names is not None:
        definitions = engine.duck.rows(
            "SELECT lower(view_name), lower(sql) FROM duckdb_views() WHERE NOT internal UNION ALL "
            "SELECT lower(function_name), lower(macro_definition) FROM duckdb_functions() "
            "WHERE NOT internal AND macro_definition IS NOT NULL"
        )
        while (
            more := {n for n, text in definitions if any(x in (text or "") for x in names)} - names
        ):
            names = names | more
    engine.rules.forget_readers(names)
