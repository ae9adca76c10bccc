"""The statements of a script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from relfit.errors import Place, SqlError
from relfit.sql.parse.indices import Range, brackets, scope_of, span, variable
from relfit.sql.parse.models import Options, fold_calls, read_options
from relfit.sql.parse.paths import text_of
from relfit.sql.parse.query import Query, reference
from relfit.sql.parse.tokens import Cursor, Token, split

_STARTS_A_QUERY = {
    *("select", "from", "with", "values", "table", "("),
    *("pivot", "unpivot", "describe", "summarize"),
}
# These cannot start a list of columns.
_RESERVED = _STARTS_A_QUERY - {"values"}
_CHANGES = ("insert", "update", "delete", "with")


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

    @property
    def needs_a_plan(self) -> bool:
        return bool(self.loops or self.query.references)


@dataclass(frozen=True)
class Materialize:
    """`query` is the statement, which has references and gives no rows."""

    query: Query
    loops: tuple[Range, ...] = ()


@dataclass(frozen=True)
class Explain:
    statement: Select | Materialize
    analyze: bool
    whole: Query


@dataclass(frozen=True)
class Other:
    """One of DuckDB's statements. `target` is the table that it names first, in lower case.

    `select` is the part of it that gives rows, if there is one, and `around` are the tokens before
    and after that. The versions that `select` reads are not among those of `whole`.
    """

    whole: Query
    target: str | None
    select: Select | None = None
    around: tuple[Sequence[Token], Sequence[Token]] = ((), ())

    @property
    def is_change(self) -> bool:
        """Whether it is an INSERT, an UPDATE or a DELETE that has no `select`."""
        keys = [key for _, key in _outermost(Cursor("", self.whole.tokens))]
        return keys[0] in _CHANGES and not self.select and "merge" not in keys

    def copies_to(self, parameters: Mapping[str, object]) -> str | None:
        """The path in `COPY ... TO 'path'`, or in `TO $path`."""
        tokens = self.whole.tokens
        found = [at + 1 for at, key in _outermost(Cursor("", tokens[:-1])) if key == "to"]
        if tokens[0].key != "copy" or not found:
            return None
        target = tokens[found[0]]
        if target.kind == "parameter":
            return str(parameters.get(target.key[1:]))
        return text_of(target) if target.kind in ("string", "quoted") else None

    @property
    def is_macro(self) -> bool:
        keys = [token.key for token in self.whole.tokens[:5]]
        return keys[0] == "create" and bool({"macro", "function"} & {*keys})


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
    if not cursor.accept("explain"):
        return None
    analyze = cursor.accept("analyze") or cursor.accept("analyse")
    analyze = analyze or cursor.accept("(", "analyze", ")")
    has_options = cursor.sees("(", "format") or cursor.sees("(", "analyze")
    if has_options or (statement := _computation(cursor)) is None:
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
        tokens = cursor.tokens[cursor.at - 1 :]
        references = [reference(cursor, variables, is_union=True)]
        while cursor.accept(",") or cursor.accept(";", "materialize"):
            references.append(reference(cursor, variables, is_union=True))
        if cursor:
            raise cursor.unexpected("a semicolon")
        query = Query(cursor.script, tokens, tokens, variables, tuple(references))
        return Materialize(query, loops)
    if cursor.peek().key in _STARTS_A_QUERY and not _is_change_after_with(cursor):
        query = Query.read(cursor, variables)
        if loops or not query.nests_a_change:
            return Select(_reading_only(query), loops)
    if loops:
        raise cursor.unexpected("FOR, SELECT or MATERIALIZE")
    return None


def _reading_only(query: Query) -> Query:
    if query.nests_a_change:
        raise SqlError("a rule or a loop cannot change a table", query.place())
    return query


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
    query = _reading_only(Query.read(cursor, scope_of(ranges)))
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
    script, tokens, target = cursor.script, cursor.tokens, _target(cursor)
    cursor.at = 0
    start, stop = _query_within(cursor)
    select = _computation(Cursor(script, tokens[start:stop])) if 0 < start < stop else None
    if not isinstance(select, Select):
        return Other(Query.read(cursor), target)
    before, after = tokens[:start], tokens[stop:]
    whole = Query.read(Cursor(script, [*before, *after] if select.needs_a_plan else tokens))
    return Other(whole, target, select, (before, after))


def _query_within(cursor: Cursor) -> tuple[int, int]:
    """Where the query is in CREATE ... AS, INSERT, COPY (...) or SET VARIABLE x = (...)."""
    tokens, outermost = cursor.tokens, _outermost(cursor)
    keys = [key for _, key in outermost]
    if keys[:2] == ["copy", "("] and len(keys) > 2:
        return 2, outermost[2][0] - 1
    if keys[:2] == ["set", "variable"] and keys[4:] == ["("]:
        return 5, len(tokens) - 1
    if keys[0] == "create" and "as" in keys and {"table", "view"} & {*keys[: keys.index("as")]}:
        if not {"macro", "function"} & {*keys[:5]}:
            return outermost[keys.index("as")][0] + 1, len(tokens)
    elif keys[0] == "insert":
        has_more = "returning" in keys or "conflict" in keys
        for at, key in outermost:
            following = cursor.peek(at + 1).key
            if (key, following, cursor.peek(at + 2).key) == ("execute", "(", "for"):
                return at, next((k for k, _ in outermost if k > at + 1), len(tokens))
            if key in _STARTS_A_QUERY and (key != "(" or following in _RESERVED):
                is_whole = not has_more and all(token.key != "default" for token in tokens)
                return at * is_whole, len(tokens)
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
    name, verb = cursor.peek().name, cursor.tokens[0].key
    if name and cursor.peek(1).key == "[" and verb in ("insert", "update", "delete", "truncate"):
        raise SqlError(f"a version cannot be changed: replace a rule of {name}", cursor.place)
    if name and cursor.at == 1 and cursor.peek(1).key == "[" and verb == "copy":
        raise SqlError(f"write COPY (FROM {name}[...]) TO", cursor.place)
    return name and name.lower()
