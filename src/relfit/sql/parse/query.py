"""A query's text, and the indexed tables that it reads."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from relfit.errors import Place, SqlError
from relfit.sql.parse.indices import FirstIndex, Range, Scope, brackets
from relfit.sql.parse.models import ModelCall, fold_calls
from relfit.sql.parse.tokens import CLOSING, OPENING, Cursor, Token, spaced

_BEFORE_A_TABLE = {"join", "table", "describe", "summarize", "pivot", "unpivot"}
_AFTER_FROM = {
    *("select", "where", "group", "having", "order", "limit", "offset", "window", "qualify"),
    *("union", "except", "intersect", "returning", "set", "values"),
}
_WITH_OWN_FROM = {"extract", "substring", "trim", "overlay"}
_NESTED_LOOP = (
    "EXECUTE cannot be part of a query: keep its rows first, with CREATE TABLE ... AS EXECUTE"
)


@dataclass(frozen=True)
class Reference:
    """`T[i-1]`, or `UNION T[0...i-1]`. `end` is the position after its last bracket.

    `GRADIENT(loss[i], W[i])` is a version too, with the indices of its two `parts`.
    """

    table: str
    ranges: tuple[Range, ...]
    is_union: bool
    place: Place
    end: int
    by_position: bool = False
    parts: "tuple[Reference, ...]" = ()

    @property
    def index_columns(self) -> list[tuple[int, str]]:
        """The position and the name of each index that is also a column."""
        named = [(k, each.variable) for k, each in enumerate(self.ranges) if each.variable]
        return named if self.is_union and not self.by_position else []


@dataclass(frozen=True, eq=False)
class Query:
    """`kept` are the tokens less each reference's brackets, which leaves DuckDB's own grammar."""

    script: str
    tokens: Sequence[Token]
    kept: Sequence[Token]
    variables: Scope
    references: tuple[Reference, ...]
    calls: Sequence[ModelCall] = ()

    @classmethod
    def read(cls, cursor: Cursor, variables: Scope = ()) -> "Query":
        """The rest of a statement."""
        if not cursor:
            raise cursor.unexpected("a query")
        tokens = cursor.rest()
        folded, calls = fold_calls(cursor.script, tokens)
        found = list(_scan(Cursor(cursor.script, folded), variables))
        kept = [item for item in found if isinstance(item, Token)]
        references = tuple(item for item in found if isinstance(item, Reference))
        return cls(cursor.script, tokens, kept, variables, references, calls)

    def with_texts(self, texts: Mapping[Token, str]) -> "Query":
        """The query with other text, of any length, for some of its tokens."""
        kept = [token._replace(text=texts.get(token, token.text)) for token in self.kept]
        return replace(self, kept=kept)

    @cached_property
    def text(self) -> str:
        return spaced(self.script, self.kept)

    @cached_property
    def names(self) -> frozenset[str]:
        """Every word and quoted name, in lower case."""
        return frozenset(token.name.lower() for token in self.tokens if token.name)

    @cached_property
    def called(self) -> frozenset[str]:
        """The names before a parenthesis, in lower case."""
        return frozenset(
            a.name.lower() for a, b in pairwise(self.tokens) if a.name and b.key == "("
        )

    @cached_property
    def conditions(self) -> list["Query"]:
        """Those of the FIRSTs in its indices, and in theirs."""
        return conditions(each for reference in self.references for each in reference.ranges)

    @cached_property
    def indexed_tables(self) -> frozenset[str]:
        """Those that it or its conditions read, in lower case."""
        queries = (self, *self.conditions)
        references = (each for query in queries for each in query.references)
        return frozenset(part.table.lower() for each in references for part in each.parts or [each])

    @cached_property
    def has_union(self) -> bool:
        return any(reference.is_union for reference in self.references)

    @cached_property
    def nests_a_change(self) -> bool:
        """As `WITH gone AS (DELETE FROM t RETURNING *) FROM gone` does."""
        keys = [token.key for token in self.tokens]
        return any(
            a in ("as", "materialized")
            and b == "("
            and c in ("insert", "update", "delete", "copy")
            and d not in (",", ")")
            for a, b, c, d in zip(keys, keys[1:], keys[2:], keys[3:], strict=False)
        )

    def reading(self, reference: Reference) -> "Query":
        """`FROM T[...]`, for one of its references."""
        start = reference.place.position
        name = next(token for token in self.kept if token.start == start)
        kept = [Token("word", "FROM ", "from", start - 1), name]
        parameters = [token for token in self.tokens if token.kind == "parameter"]
        return Query(self.script, [*kept, *parameters], kept, (), (reference,))

    def misplaced_version(self, tables: Container[str], complaint: str) -> SqlError | None:
        """The error for `W[0].v`, if that explains DuckDB's. It may be a list's item otherwise."""
        keys = [token.key for token in self.kept]
        for k, token in enumerate(self.kept):
            if not token.name or token.name.lower() not in tables or keys[k + 1 : k + 2] != ["["]:
                continue
            rest = Cursor(self.script, self.kept[k + 1 :])
            while rest.sees("["):
                depth = 0
                while rest and (depth := depth + {"[": 1, "]": -1}.get(rest.next().key, 0)):
                    pass
            signs = "struct_extract", 'near "*"', f'column "{token.name}"', f'table "{token.name}"'
            if rest.sees(".") and any(sign in complaint for sign in signs):
                version, column = self.script[token.start : rest.peek(-1).end], rest.peek(1).text
                return SqlError(
                    f"an index belongs in FROM: write SELECT {token.text}.{column} FROM {version}. "
                    f"To read two versions, name each, as in a.{column} and FROM {version} AS a",
                    Place(self.script, token.start),
                )
        return None

    def may_read(self, tables: Set[str]) -> bool:
        """Whether it names one of these, if only in a string: DuckDB takes `FROM 'points'` too."""
        if self.names & tables or any(
            a.key in ("query", "query_table") and b.key == "(" for a, b in pairwise(self.tokens)
        ):
            return bool(tables)
        return any(x.kind == "string" and x.text[1:-1].lower() in tables for x in self.tokens)

    @cached_property
    def parameters(self) -> frozenset[str]:
        return frozenset(token.key[1:] for token in self.tokens if token.kind == "parameter")

    def place(self, offset: int | None = None) -> Place:
        """Where a byte of `text` is in the script; DuckDB counts in bytes."""
        before = self.text.encode()[: offset or 0].decode(errors="ignore")
        position = self.kept[0].start + len(before)
        for start, excess in self._longer_texts:
            if position > start:
                position = max(start, position - excess)
        return Place(self.script, min(position, len(self.script)))

    @cached_property
    def _longer_texts(self) -> list[tuple[int, int]]:
        """Where a token's text runs over the next token, and by how much."""
        return [(a.start, a.end - b.start) for a, b in pairwise(self.kept) if a.end > b.start]


def condition(search: FirstIndex) -> Query:
    """The query that has a row if a FIRST's condition holds. Its SELECT lies over the FIRST."""
    start = search.place.position
    select = [Token("word", "SELECT", "select", start), Token("number", "1", "1", start + 7)]
    query = Query.read(Cursor(search.place.script, [*select, *search.tokens]), search.variables)
    if query.nests_a_change:
        raise SqlError("the condition of FIRST cannot change a table", search.place)
    return query


def conditions(ranges: Iterable[Range]) -> list[Query]:
    """Those of the FIRSTs in some ranges, and in theirs."""
    found = [condition(search) for each in ranges for search in each.searches]
    return [each for query in found for each in (query, *query.conditions)]


class Clauses:
    """Follows a statement token by token, to know where a table belongs."""

    def __init__(self) -> None:
        self.wants_table = False
        self._open, self._previous = ["other"], ""

    @property
    def is_nested(self) -> bool:
        return len(self._open) > 1

    def step(self, cursor: Cursor) -> Token:
        """Take the cursor's next token."""
        token, clauses, previous = cursor.next(), self._open, self._previous
        key = "" if previous == "." else token.key
        if key in OPENING:
            own = "function" if previous in _WITH_OWN_FROM else "other"
            self.wants_table = self.wants_table and key == "("
            clauses.append("from" if self.wants_table else own)
        elif key in CLOSING:
            self._open, self.wants_table = clauses[:-1] or ["other"], False
        elif _starts_tables(cursor, key, clauses[-1]):
            clauses[-1], self.wants_table = "from", True
        elif key in _AFTER_FROM and not (key == "values" and previous in ("from", ",", "join")):
            clauses[-1], self.wants_table = "other", False
        elif key in (",", ":"):  # A colon ends an alias, as in `FROM a: sales`.
            is_cast = ":" in (previous, cursor.peek().key) and key == ":"
            self.wants_table = clauses[-1] == "from" and not is_cast
        elif key in ("pivot", "unpivot") and clauses[-1] == "from" and not self.wants_table:
            pass  # In `FROM t UNPIVOT (...)`, columns follow.
        else:
            self.wants_table = key in _BEFORE_A_TABLE or (key == "desc" and not previous)
        self._previous = token.key or token.kind
        return token

    def pass_table(self) -> None:
        self.wants_table, self._previous = False, "]"


def _scan(cursor: Cursor, variables: Scope) -> Iterator[Token | Reference]:
    """Brackets after a name are indices only where a table belongs. Elsewhere they index a list."""
    clauses = Clauses()
    while cursor:
        is_union = clauses.wants_table and cursor.accept("union")
        ahead = cursor.peek()
        is_name = clauses.wants_table and ahead.name and ahead.key not in _AFTER_FROM
        if is_union or (is_name and cursor.peek(1).key == "["):
            yield cursor.peek()
            yield reference(cursor, variables, is_union)
            clauses.pass_table()
        elif is_name and cursor.sees("gradient", "(") and cursor.peek(3).key == "[":
            yield cursor.peek()
            yield _gradient(cursor, variables)
            clauses.pass_table()
        elif cursor.sees("execute", "(", "for"):
            raise SqlError(_NESTED_LOOP, cursor.place)
        else:
            yield clauses.step(cursor)


def _starts_tables(cursor: Cursor, key: str, clause: str) -> bool:
    """Whether the key that was just read is followed by a list of tables."""
    if key == "using":
        return cursor.tokens[0].key in ("delete", "merge")
    is_test = (
        cursor.at > 2 and cursor.peek(-2).key == "distinct" and cursor.peek(-3).key != "select"
    )
    return key == "from" and clause != "function" and not is_test


def _gradient(cursor: Cursor, variables: Scope) -> Reference:
    place = cursor.place
    cursor.at += 2
    parts = []
    for after in ",)":
        if cursor.sees("union"):
            raise SqlError(
                "GRADIENT takes one version of each: add up in a rule first", cursor.place
            )
        parts.append(reference(cursor, variables, is_union=False))
        if any(each.variable for each in parts[-1].ranges):
            raise SqlError("an index in GRADIENT cannot have a name", parts[-1].place)
        cursor.expect(after)
    loss, variable = parts
    ranges = loss.ranges + variable.ranges
    return Reference("GRADIENT", ranges, False, place, cursor.peek(-1).end, parts=(loss, variable))


def reference(cursor: Cursor, variables: Scope, is_union: bool) -> Reference:
    place, table = cursor.place, cursor.name("an indexed table")
    ranges = brackets(cursor, variables)
    if not ranges:
        raise cursor.unexpected(f"an index, as in {table}[0]")
    if any(each.high is None for each in ranges):
        raise SqlError(f"a range of {table} that is read needs both ends, as in [0...9]", place)
    if not is_union and not all(each.is_single for each in ranges):
        raise SqlError(f"to read a range of versions, write UNION before {table}", place)
    end = cursor.peek(-1).end
    by_position = is_union and cursor.accept("by", "position")
    return Reference(table, ranges, is_union, place, end, by_position)
