"""Binds a statement's tree, and has DuckDB check the SQL that results."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from relfit.errors import SqlError
from relfit.sql.bind.overloads import Overloads
from relfit.sql.bind.queries import QueryBinder
from relfit.sql.bind.scope import NameScope
from relfit.sql.bind.windows import with_shared_frames
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import Schema
from relfit.sql.parse.query import Query


@dataclass(frozen=True)
class Bound:
    """A query for inputs of known types. `template` is its SQL, with slots."""

    tree: Tree | None
    template: str
    schema: Schema
    is_rewritten: bool = True


def bind(
    overloads: Overloads,
    query: Query,
    tree: Tree,
    inputs: Sequence[Schema],
    values: Sequence[int],
    is_change: bool = False,
) -> Bound:
    """A change gets no schema."""
    duck, tree = overloads.duck, syntax.copied(tree)
    binder = QueryBinder(overloads, query, inputs, values)
    binder.query(tree, NameScope())
    for node in syntax.walk(tree):
        if node.get("is_operator"):
            node["is_operator"] = False  # Printed as "+"(a, b), it has a position of its own.
    (template,) = duck.print(tree)
    sql = syntax.filled(template, list(map(types.selection, inputs)), values)
    untyped = binder.expressions.untyped
    try:
        schema = duck.check(sql) if is_change else duck.describe(sql)
    except DuckError as error:
        for (table, name), missing in binder.expressions.missing.items():
            if _is_about(error, table, name):
                raise missing from None
        culprit = _culprit(duck, tree, sql, error)
        place = query.place(culprit.get("query_location") if culprit else None)
        if not untyped or "STRUCT(" not in str(error):
            raise SqlError(_reworded(overloads, error), place) from None
    for node in untyped:
        raise SqlError(
            "relfit cannot tell whether this works on a tensor: name the table of each column in "
            "it, or compute its arguments in a subquery",
            query.place(node.get("query_location")),
        )
    if any(map(types.mixes_ranks, schema.types)):
        raise SqlError("mismatched shapes: a column mixes vectors and matrices", query.place())
    if split := with_shared_frames(duck, tree):
        (quicker,) = duck.print(split)
        sql = syntax.filled(quicker, list(map(types.selection, inputs)), values)
        # Where DuckDB reads a name otherwise than the binder did, it lists each frame instead.
        with suppress(DuckError):
            if (duck.check(sql) if is_change else duck.describe(sql)) == schema:
                template = quicker
    return Bound(tree, template, schema, binder.expressions.rewrites > 0)


def _is_about(error: DuckError, table: str, column: str) -> bool:
    text = str(error).lower().replace("'", '"')
    is_ambiguous = text.startswith("ambiguous") and f'"{table.lower()}"' in text
    return is_ambiguous or f'"{column.lower()}"' in text


def _reworded(overloads: Overloads, error: DuckError) -> str:
    details = error.details
    if details.get("error_subtype") == "MISSING_ENTRY" and "Function" in details.get("type", ""):
        return overloads.unknown(details["name"])
    return str(error)


def _identity(node: Tree) -> object:
    """What a node keeps through printing and parsing."""
    if syntax.is_call(node):
        return syntax.name_of(node)
    names = node.get("column_names") or [node.get("table_name")]
    return (node["type"], *names) if names[0] and "type" in node else None


def _culprit(duck: Duck, tree: Tree, sql: str, error: DuckError) -> Tree | None:
    """The node of `tree` at the place in its printed form of which DuckDB complains."""
    if error.position is None or error.details["exception_type"] == "Parser":
        return None
    printed = [node for node in syntax.walk(duck.parse(f"{'':9}{sql}") or {}) if _identity(node)]
    name = error.details["name"].lower() if "call" in error.details else None
    for found in printed:
        # Inside a macro, the position is one in the macro's own text.
        if found.get("query_location") == error.position and name in (None, _identity(found)):
            alike = [id(node) for node in printed if _identity(node) == _identity(found)]
            own = [node for node in syntax.walk(tree) if _identity(node) == _identity(found)]
            return own[alike.index(id(found))] if len(own) == len(alike) else None
    return None
