"""The statements of a script."""

from dataclasses import dataclass
from typing import TypeAlias

from relfit.errors import Place, SqlError
from relfit.sql.language.indices import Range, brackets, scope_of, span, variable
from relfit.sql.language.models import Options, fold_calls, read_options
from relfit.sql.language.query import Query, Reference, reference
from relfit.sql.language.tokens import Cursor, split

_STARTS_A_QUERY = {
    *("select", "from", "with", "values", "table", "("),
    *("pivot", "unpivot", "describe", "summarize"),
}
# These cannot start a list of columns.
_RESERVED = _STARTS_A_QUERY - {"values"}


@dataclass(frozen=True)
class CreateRule:
    table: str
    ranges: tuple[Range, ...]
    columns: tuple[str, ...] | None
    query: Query
    heading: str
    parameters: frozenset[str]
    place: Place
    text: str
    replaces: bool = False
    if_absent: bool = False


@dataclass(frozen=True)
class Select:
    """A query, once for each turn of `loops`. With no loops, once."""

    query: Query
    loops: tuple[Range, ...] = ()


@dataclass(frozen=True)
class Materialize:
    references: tuple[Reference, ...]
    loops: tuple[Range, ...] = ()


@dataclass(frozen=True)
class Explain:
    statement: Select | Materialize
    analyze: bool
    whole: Query


@dataclass(frozen=True)
class Other:
    """One of DuckDB's statements. `query` is the part of it that gives rows, if there is one.

    `target` is the table that it names first, in lower case.
    """

    whole: Query
    query: Query | None
    target: str | None


@dataclass(frozen=True)
class ModelStatement:
    """`verb` is create, drop or export. It `is_lenient` with IF EXISTS or IF NOT EXISTS."""

    verb: str
    name: str
    options: Options
    query: Query | None
    place: Place
    replaces: bool
    is_lenient: bool


Statement: TypeAlias = CreateRule | ModelStatement | Select | Materialize | Explain | Other


def parse(script: str) -> list[Statement]:
    return [_statement(cursor) for cursor in split(script)]


def _statement(cursor: Cursor) -> Statement:
    readers = _explain, _computation, _rule, _model
    found = (read(Cursor(cursor.script, cursor.tokens)) for read in readers)
    return next(filter(None, found), None) or _other(cursor)


def _explain(cursor: Cursor) -> Explain | None:
    if not cursor.accept("explain") or cursor.sees("(", "format") or cursor.sees("(", "analyze"):
        return None
    analyze = cursor.accept("analyze") or cursor.accept("analyse")
    analyze = analyze or cursor.accept("(", "analyze", ")")
    if (statement := _computation(cursor)) is None:
        return None
    kept, calls = fold_calls(cursor.script, cursor.tokens)
    whole = Query(cursor.script, cursor.tokens, kept, (), (), calls)
    return Explain(statement, analyze, whole)


def _computation(cursor: Cursor, loops: tuple[Range, ...] = ()) -> Select | Materialize | None:
    while cursor.sees("execute", "(") or (loops and cursor.sees("for")):
        if cursor.accept("execute"):
            inside = cursor.enclosed()
            if cursor:
                raise cursor.unexpected("a semicolon after EXECUTE (...)")
            cursor = inside
        cursor.expect("for")
        loops = _loops(cursor, loops)
    variables = scope_of(loops)
    if cursor.accept("materialize"):
        references = [reference(cursor, variables, is_union=True)]
        while cursor.accept(",") or cursor.accept(";", "materialize"):
            references.append(reference(cursor, variables, is_union=True))
        if cursor:
            raise cursor.unexpected("a semicolon")
        return Materialize(tuple(references), loops)
    if cursor.peek().key in _STARTS_A_QUERY and not _is_change_after_with(cursor):
        return Select(Query.read(cursor, variables), loops)
    if loops:
        raise cursor.unexpected("FOR, SELECT or MATERIALIZE")
    return None


def _loops(cursor: Cursor, loops: tuple[Range, ...]) -> tuple[Range, ...]:
    while True:
        scope = scope_of(loops)
        name = variable(cursor, scope)
        cursor.expect("in")
        place, loop = cursor.place, span(cursor, scope, name)
        if loop.high is None:
            raise SqlError(f"a loop needs both ends, as in FOR {name} IN 0...9", place)
        loops += (loop,)
        if not (cursor.accept(",") or cursor.accept("for")):
            cursor.expect(":")
            return loops


def _outermost(cursor: Cursor) -> list[tuple[int, str]]:
    """The position and key of each token to come that is outside all parentheses."""
    found, depth = [], 0
    for at in range(cursor.at, len(cursor.tokens)):
        key = cursor.tokens[at].key
        if not depth:
            found.append((at, key))
        depth += (key == "(") - (key == ")")
    return found


def _is_change_after_with(cursor: Cursor) -> bool:
    if not cursor.sees("with"):
        return False
    verbs = ("select", "from", "insert", "update", "delete", "merge")
    return next((key for _, key in _outermost(cursor) if key in verbs), "from") in verbs[2:]


def _rule(cursor: Cursor) -> CreateRule | None:
    if not cursor.accept("create"):
        return None
    replaces = cursor.accept("or", "replace")
    cursor.at += cursor.peek().key in ("temp", "temporary")
    if not cursor.accept("table"):
        return None
    if_absent = cursor.accept("if", "not", "exists")
    if cursor.peek(1).key != "[":
        return None
    place, table = cursor.place, cursor.name("a table's name")
    ranges = brackets(cursor, (), defines=True)
    heading = " ".join(cursor.script[place.position : cursor.peek(-1).end].split())
    parameters = frozenset(each.key[1:] for each in cursor.tokens if each.kind == "parameter")
    columns = _columns(cursor) if cursor.accept("(") else None
    cursor.expect("as")
    query = Query.read(cursor, scope_of(ranges))
    text = cursor.script[cursor.tokens[0].start : cursor.tokens[-1].end]
    return CreateRule(
        table, ranges, columns, query, heading, parameters, place, text, replaces, if_absent
    )


def _model(cursor: Cursor) -> ModelStatement | None:
    verb = cursor.next().key
    replaces = verb == "create" and cursor.accept("or", "replace")
    if verb not in ("create", "drop", "export") or not cursor.accept("model"):
        return None
    is_lenient = cursor.accept("if", *["not"] * (verb == "create"), "exists")
    place, name = cursor.place, cursor.name("a model's name")
    options = read_options(cursor.enclosed()) if verb != "drop" and cursor.accept("options") else {}
    query = Query.read(cursor) if verb == "create" and cursor.accept("as") else None
    if cursor:
        raise cursor.unexpected("OPTIONS (...) or AS" if verb == "create" else "a semicolon")
    return ModelStatement(verb, name, options, query, place, replaces, is_lenient)


def _columns(cursor: Cursor) -> tuple[str, ...]:
    columns: dict[str, str] = {}
    while not columns or cursor.accept(","):
        place, name = cursor.place, cursor.name("a column's name")
        if name.lower() in columns:
            raise SqlError(f"the column {name} is named twice", place)
        columns[name.lower()] = name
    if not cursor.accept(")"):
        raise cursor.unexpected("',' or ')' (a rule's columns take their types from its query)")
    return tuple(columns.values())


def _other(cursor: Cursor) -> Other:
    script, tokens = cursor.script, cursor.tokens
    start, stop = _query_within(cursor)
    query = Query.read(Cursor(script, tokens[start:stop])) if 0 < start < stop else None
    return Other(Query.read(Cursor(script, tokens)), query, _target(cursor))


def _query_within(cursor: Cursor) -> tuple[int, int]:
    """Where the query is in CREATE ... AS, INSERT or COPY (...)."""
    tokens, outermost = cursor.tokens, _outermost(cursor)
    keys = [key for _, key in outermost]
    if keys[:2] == ["copy", "("] and len(keys) > 2:
        return 2, outermost[2][0] - 1
    if keys[0] == "create" and "as" in keys and {"table", "view"} & {*keys[: keys.index("as")]}:
        if not {"macro", "function"} & {*keys[:5]}:
            return outermost[keys.index("as")][0] + 1, len(tokens)
    elif keys[0] == "insert":
        starts = [
            at
            for at, key in outermost
            if key in _STARTS_A_QUERY and (key != "(" or cursor.peek(at + 1).key in _RESERVED)
        ]
        stops = [
            at
            for at, key in outermost
            if key == "returning" or (key, cursor.peek(at + 1).key) == ("on", "conflict")
        ]
        return min(starts, default=0), min(stops, default=len(tokens))
    return 0, 0


def _target(cursor: Cursor) -> str | None:
    before = {"table", "view", "into", "update", "from", "truncate", "copy", "macro", "function"}
    cursor.at = next(
        (at + 1 for at, key in _outermost(cursor) if key in before), len(cursor.tokens)
    )
    for words in (("table",), ("if", "not", "exists"), ("if", "exists")):
        cursor.accept(*words)
    while cursor.peek(1).key == ".":
        cursor.at += 2
    name = cursor.peek().name
    return name and name.lower()
