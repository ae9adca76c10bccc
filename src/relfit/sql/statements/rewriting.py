"""SQL that DuckDB can run, for a query or a change that uses versions or tensors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from relfit.errors import SqlError
from relfit.sql.bind.binder import Bound, bind
from relfit.sql.bind.prepare import parsed, prepare, template_without_tree
from relfit.sql.bind.unparsed import check_unparsed
from relfit.sql.duck import syntax
from relfit.sql.duck.table import Table
from relfit.sql.engine import Engine
from relfit.sql.parse.query import Query
from relfit.sql.parse.statements import Select
from relfit.sql.statements.computing import Computation

# DuckDB gives the tree of an INSERT, an UPDATE or a DELETE only when it is a CTE.
_BEFORE, _AFTER = f"WITH {syntax.PRIVATE}_change AS (", ") SELECT 1 AS one"


def rewritten(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> str | None:
    """A query that reads no version, as DuckDB must see it. None if it has no tensor operation."""
    if not _may_use_tensors(engine, query, parameters):
        return None
    bound = _bound(engine, query, parameters)
    return bound.template if bound and bound.is_rewritten else None


def check_as_written(engine: Engine, statement: Query, parameters: Mapping[str, Any]) -> None:
    """For MERGE and PREPARE, whose tensor operations DuckDB must run itself."""
    keys = [token.key for token in statement.tokens]
    if ("merge" in keys or keys[0] == "prepare") and _may_use_tensors(
        engine, statement, parameters
    ):
        check_unparsed(engine.overloads, engine.filled(statement, parameters).text, statement)


@contextmanager
def as_sql(engine: Engine, select: Select, parameters: Mapping[str, Any]) -> Iterator[str]:
    """SQL that gives a query's rows, good until the block ends. Its versions are computed first."""
    tables: list[Table] = []
    if select.needs_a_plan:
        tables = [Computation(engine, select, parameters).rows()]
        template = f"SELECT * FROM {syntax.slot('table', 0)}"
    elif bound := _bound(engine, select.query, parameters):
        template = bound.template
    else:
        template = template_without_tree(engine.filled(select.query, parameters), parameters)
    with engine.duck.reading(tables) as subqueries:
        yield syntax.filled(template, subqueries, ())


@contextmanager
def change_as_sql(
    engine: Engine, change: Query, parameters: Mapping[str, Any]
) -> Iterator[str | None]:
    """As `as_sql`, for an INSERT, an UPDATE or a DELETE. None if it can run as it is written."""
    if not change.references and not _may_use_tensors(engine, change, parameters):
        yield None
        return
    query = engine.filled(change, parameters)
    if is_wrapped := parsed(engine.duck, query) is None:
        first, last = query.kept[0], query.kept[-1]
        query = query.with_texts({first: f"{_BEFORE}{first.text} ", last: last.text + _AFTER})
    if (tree := prepare(engine.duck, query, parameters, False, None)) is None:
        if change.references:
            raise SqlError(
                "to use a PIVOT beside a version here, give it an IN list", query.place()
            )
        yield None
        return
    tables = _versions(engine, change, parameters)
    bound = bind(engine.overloads, query, tree, [x.schema for x in tables], (), is_change=True)
    template = bound.template[len(_BEFORE) : -len(_AFTER)] if is_wrapped else bound.template
    with engine.duck.reading(tables) as subqueries:
        yield syntax.filled(template, subqueries, ()) if tables or bound.is_rewritten else None


def _versions(engine: Engine, change: Query, parameters: Mapping[str, Any]) -> Sequence[Table]:
    """The rows of each reference, from one plan."""
    if not change.references:
        return []
    return Computation(engine, list(map(change.reading, change.references)), parameters).tables()


def _may_use_tensors(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> bool:
    """Errs towards yes. It is there to spare plain queries the binder."""
    overloads, duck, keys = engine.overloads, engine.duck, {token.key for token in query.tokens}
    # `+` on two lists of floats is refused, and those may come from anywhere.
    may_add_lists = "+" in keys and (
        "[" in keys
        or query.parameters
        or any("list" in name or "array" in name or "json" in name for name in query.called)
        or any("json" in token.text.lower() for token in query.tokens if token.kind == "string")
    )
    return (
        any(map(overloads.is_own, query.called))
        or bool(query.names & {"vector", "matrix"})
        or any(hasattr(parameters.get(name), "ndim") for name in query.parameters)
        or bool(may_add_lists)
        or query.may_read(duck.catalog.list_tables)
        or any("parquet" in token.text.lower() for token in query.tokens)
        or any(name in duck.catalog.macros for name in query.called)
    )


def _bound(engine: Engine, query: Query, parameters: Mapping[str, Any]) -> Bound | None:
    query = engine.filled(query, parameters)
    tree = prepare(engine.duck, query, parameters, False, None)
    if tree is None:
        check_unparsed(engine.overloads, template_without_tree(query, parameters), query)
        return None
    return bind(engine.overloads, query, tree, (), ())
