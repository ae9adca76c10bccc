"""Refuses tensor operations in MERGE, PREPARE and a PIVOT with no IN list.

DuckDB gives no tree for those, so they reach it as they are written, and it would take `max` or `<`
of tensors in the order of lists. The binder looks at a query with the same expressions instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from relfit.errors import SqlError
from relfit.sql.bind.overloads import Overloads
from relfit.sql.bind.queries import QueryBinder
from relfit.sql.bind.scope import NameScope
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import DuckError
from relfit.sql.parse.query import Query
from relfit.sql.parse.tokens import CLOSING, OPENING, Cursor, Token, tokenize

_REFUSAL = (
    "an operation on tensors cannot work by element in MERGE, PREPARE or a PIVOT with no IN list: "
    "compute it in a query first"
)
_ORDERING = {"min", "max", "least", "greatest", "median", "between", "<", ">"}
_AFTER_ON = {"using", "group", "order", "limit", "union", "except", "intersect", "", *CLOSING}


def check_unparsed(overloads: Overloads, sql: str, query: Query) -> None:
    """`sql` is the statement with its versions and variables written out."""
    tokens = list(tokenize(sql))
    tokens = [
        x._replace(text="NULL") if x.kind == "parameter" or x.key == "?" else x for x in tokens
    ]
    keys = [token.key for token in tokens]
    if keys[0] == "prepare" and "as" in keys[:-1]:
        tokens = tokens[keys.index("as") + 1 :]
    tokens = _with_in_lists(tokens)
    text = _as_query(tokens)
    try:
        tree = overloads.duck.parse(text) or overloads.duck.parse(
            f"WITH {syntax.PRIVATE} AS ({text}) SELECT 1"
        )
    except DuckError:
        tree = None
    if tree is None:
        may_meet = query.may_read(overloads.duck.catalog.list_tables) or types.has_tensors(sql)
        if may_meet and _ORDERING & {*keys}:
            raise SqlError(_REFUSAL, query.place())
        return
    # Positions in that text mean nothing in the user's.
    binder = QueryBinder(overloads, replace(query, variables=()), (), ())
    try:
        binder.query(tree, NameScope())
    except SqlError as error:
        raise SqlError(error.message, query.place()) from None
    is_unsure = binder.pivots_tensors and binder.expressions.untyped and _ORDERING & {*keys}
    if binder.expressions.rewrites or is_unsure:
        raise SqlError(_REFUSAL, query.place())


def _text(tokens: Sequence[Token]) -> str:
    """Symbols that touched, as those of `<=` do, still touch."""
    pieces, end = [], -1
    for token in tokens:
        pieces += [" " * (token.start != end or token.kind != "symbol"), token.text]
        end = token.end
    return "".join(pieces)


def _outermost(tokens: Sequence[Token], start: int = 0) -> Iterator[tuple[int, str]]:
    """The keys outside brackets and CASE, up to the bracket that closes round them, or the end."""
    depth = 0
    for at in range(start, len(tokens)):
        key = tokens[at].key or "text"
        if not depth:
            yield at, key
        depth += (key in OPENING or key == "case") - (key in CLOSING or key == "end")
        if depth < 0:
            return
    yield len(tokens), ""


def _with_in_lists(tokens: list[Token]) -> list[Token]:
    """Each column that a PIVOT is on gets a list of one value, in place of any subquery."""
    opening, closing, *made_up = (each._replace(start=-2) for each in tokenize("() IN (NULL)"))
    for start in reversed([at for at, token in enumerate(tokens) if token.key == "pivot"]):
        if inner := _standard_lists(tokens, start):
            tokens[inner] = made_up
            continue
        edits, first = [], None
        for at, key in _outermost(tokens, start + 1):
            if first is None:
                first = at + 1 if key == "on" else None
            elif key == "," or key in _AFTER_ON:
                own = [k for k, word in _outermost(tokens[:at], first) if word == "in"]
                edits.append((first, own[0] if own else at, at))
                first = at + 1
                if key != ",":
                    break
        for first, last, end in reversed(edits):
            tokens[first:end] = [opening, *tokens[first:last], closing, *made_up]
    return tokens


def _standard_lists(tokens: Sequence[Token], start: int) -> slice | None:
    """The `IN (...)` of `PIVOT (sum(x) FOR k IN (...))`."""
    keys = list(_outermost(tokens, start + 2)) if Cursor("", tokens, start + 1).sees("(") else []
    words = [key for _, key in keys]
    if "for" not in words or "in" not in words[words.index("for") :]:
        return None
    at = words.index("in", words.index("for"))
    return slice(keys[at][0], keys[at + 2][0])


def _as_query(tokens: Sequence[Token]) -> str:
    """A MERGE becomes a SELECT of its conditions and values, from its two tables."""
    keys = list(_outermost(tokens))
    words = [key for _, key in keys]
    if "merge" not in words or "using" not in words or "when" not in words:
        return _text(tokens)

    def between(first: int, last: int) -> Sequence[Token]:
        return tokens[keys[first][0] + 1 : keys[last][0]]

    merge, using, when = (words.index(word) for word in ("merge", "using", "when"))
    marks = [k for k in range(when, len(words)) if words[k] in ("when", "then", "returning", "")]
    values = ["1"]
    for first, last in pairwise(marks):
        cursor = Cursor("", between(first, last))
        starts = ("and",) if words[first] == "when" else ("set", "values", "error")
        while cursor and words[first] != "returning" and cursor.next().key not in starts:
            pass
        is_set = cursor.peek(-1).key == "set" and not cursor.sees("(")
        while cursor and not cursor.sees("*"):
            value = cursor.expression("a value")
            values.append(_text(value[2:] if is_set else value))
            cursor.accept(",")
    target, source = between(merge + 1, using), between(using, when)
    before = _text(tokens[: keys[merge][0]])
    return f"{before} SELECT {', '.join(values)} FROM {_text(target)} JOIN {_text(source)}"
