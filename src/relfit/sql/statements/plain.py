"""DuckDB's own statements. They pass through unchanged unless they use versions or tensors."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import dropwhile, pairwise
from typing import Any

import pyarrow as pa

from relfit.errors import Error, SqlError
from relfit.sql.binding.binder import Bound, bind
from relfit.sql.binding.prepare import parsed, prepare, template_without_tree
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import DuckError
from relfit.sql.engine import Engine
from relfit.sql.execution.executor import Executor
from relfit.sql.language.query import Query
from relfit.sql.language.statements import Other
from relfit.sql.language.tokens import spaced
from relfit.sql.planning.rules import Rule
from relfit.sql.settings import Settings
from relfit.sql.statements.invalidation import (
    CHANGES_ROWS,
    CHANGES_TABLES,
    ENDS_TRANSACTION,
    note_change,
)
from relfit.sql.table import Table, exported

COUNT = {b"relfit": b"count"}
_WHERE_TENSORS_WORK = (
    "a tensor operation works in a SELECT, a rule, CREATE TABLE AS, INSERT or COPY, "
    "but not in an UPDATE, a DELETE, a macro, or a PIVOT that has no IN list"
)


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
    bound = _bound(engine, query, parameters)
    return bound.template if bound and bound.is_rewritten else None


def _bound(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> Bound | None:
    query = engine.filled(query, parameters)
    tree = prepare(engine.duck, query, parameters, False, None)
    return None if tree is None else bind(engine.overloads, query, tree, (), ())


def run_as_written(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> pa.Table:
    query = engine.filled(query, parameters)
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


def ends_transaction(statement: Other) -> bool:
    return statement.whole.tokens[0].key in ENDS_TRANSACTION


@contextmanager
def as_sql(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> Iterator[str]:
    """SQL that gives a query's rows, good until the block ends. Its versions are computed first."""
    tables: list[Table] = []
    if query.references:
        plan = engine.plan(parameters)
        plan.ask_query(Rule("", (), None, query, query.place(), names=query.parameters), [()])
        tables = Executor(engine, plan.unroll()).run()
        template = f"SELECT * FROM {syntax.slot('table', 0)}"
    elif bound := _bound(engine, query, parameters):
        template = bound.template
    else:
        template = template_without_tree(engine.filled(query, parameters), parameters)
    with engine.duck.reading(tables) as subqueries:
        yield syntax.filled(template, subqueries, ())


def run_other(engine: Engine, statement: Other, parameters: Mapping[str, Any]) -> pa.Table:
    keys, target = [token.key for token in statement.whole.tokens], statement.target
    if keys[0] == "explain" and {"analyze", "analyse"} & {*keys}:  # It runs its statement.
        keys = list(dropwhile(lambda key: key not in CHANGES_TABLES, keys)) or keys
    if keys[0] == "set" and _set(engine, statement, parameters):
        return pa.table({})
    if keys[:2] == ["drop", "table"] and target and target in engine.rules:
        if statement.whole.references:
            message = f"to drop all the rules of a table, write DROP TABLE {target}"
            raise SqlError(message, statement.whole.references[0].place)
        with engine.transaction():
            engine.rules.drop(target)
        return pa.table({})
    is_change = keys[0] in (*CHANGES_ROWS, "with") or keys[:2] == ["drop", "table"]
    if target in engine.registered and is_change:
        _copy_in(engine, target)
    with ExitStack() as stack:
        inner = stack.enter_context(_inner_query(engine, statement, parameters))
        # Otherwise a crash could leave versions that no longer follow from their inputs.
        if keys[0] in CHANGES_TABLES and engine.rules.has_kept:
            stack.enter_context(engine.transaction())
        result = _run_around(engine, statement, inner, parameters)
        if keys[:3] == ["create", "or", "replace"] and not {"temp", "temporary"} & {*keys[3:4]}:
            if target and keys[3] in ("table", "view") and "." not in keys[:6]:
                unregister(engine, target)
        elif keys[0] in ("drop", "create") and target and "view" in keys[:6]:
            engine.registered.pop(target, None)
        note_change(engine, statement, keys)
    is_count = result.column_names == ["Count"] and "returning" not in keys and keys[0] != "execute"
    return result.replace_schema_metadata(COUNT) if is_count else result


def _inner_query(
    engine: Engine, statement: Other, parameters: Mapping[str, Any]
) -> AbstractContextManager[str | None]:
    """The SQL for a statement's query, unless the statement can run as it is written."""
    whole, query = statement.whole, statement.query
    is_view = "view" in [token.key for token in whole.tokens[:6]]
    if whole.references and (is_view or not query or len(query.references) < len(whole.references)):
        parsed(engine.duck, whole)
        message = "a version can be read by a query, a rule, CREATE TABLE AS, INSERT or COPY only"
        raise SqlError(message, whole.references[0].place)
    if query is None:
        return nullcontext()
    if query.references:
        return as_sql(engine, query, parameters)
    inner = None if "default" in query.names else rewritten(engine, query, parameters)
    is_lasting = is_view and engine.duck.is_file and not whole.names & {"temp", "temporary"}
    if is_lasting and (inner or query.calls):
        message = "a view in a file cannot call a tensor or ML function: write CREATE TEMP VIEW"
        raise SqlError(message, query.place())
    return nullcontext(inner)


def _run_around(
    engine: Engine, statement: Other, inner: str | None, parameters: Mapping[str, Any]
) -> pa.Table:
    whole, query = statement.whole, statement.query
    if inner is None or query is None:
        return run_as_written(engine, whole, parameters)
    before = [token for token in whole.tokens if token.start < query.tokens[0].start]
    after = [token for token in whole.tokens if token.start >= query.tokens[-1].end]
    parts = [spaced(whole.script, before), inner, spaced(whole.script, after) if after else ""]
    try:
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
        with engine.transaction():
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
