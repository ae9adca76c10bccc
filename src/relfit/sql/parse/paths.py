"""The places in a statement where a file's path may stand for a table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relfit.sql.parse.query import Clauses
from relfit.sql.parse.tokens import Cursor, Token

# After these, FROM names a file or a repository that is not read as a table.
_WITH_OWN_FROM = ("copy", "install", "force", "show")
_BEFORE_TABLE_AS_A_QUERY = ("(", "as", "describe", "desc", "summarize", "explain", "analyze")
_SET_OPERATIONS = ("union", "except", "intersect", "all", "distinct", "name")


class Named(NamedTuple):
    """A table's name as `'a.csv'`, `"a.csv"` or `a.csv` spells it, and its tokens."""

    text: str
    tokens: Sequence[Token]


def text_of(token: Token) -> str:
    """A name, or a string, without its quotes."""
    return token.name or token.text[1:-1].replace("''", "'")


def table_names(tokens: Sequence[Token]) -> Iterator[Named]:
    """What stands where a table is read, other than a function or a name that is one word."""
    cursor, clauses = Cursor("", tokens), Clauses()
    while cursor:
        if clauses.wants_table and _reads(cursor, clauses):
            length = 1
            while cursor.peek(length).key == "." and cursor.peek(length + 1).name:
                length += 2
            own, after = tokens[cursor.at : cursor.at + length], cursor.peek(length)
            is_name = own[0].name or own[0].text.startswith("'")
            is_word = length == 1 and own[0].kind == "word"
            # `FROM VALUES (1), ('a')` has a value where a join could start.
            is_value = cursor.peek(-1).key == "(" and after.kind != "word"
            if is_name and not (is_word or is_value or after.key in ("(", ":")):
                yield Named(".".join(map(text_of, own[::2])), own)
        clauses.step(cursor)


def _reads(cursor: Cursor, clauses: Clauses) -> bool:
    """Not in `COPY t FROM 'a.csv'` or `CREATE TABLE 'a'`."""
    if cursor.tokens[0].key in _WITH_OWN_FROM and not clauses.is_nested:
        return False
    if cursor.peek(-1).key != "table" or cursor.at == 1:
        return True
    return cursor.peek(-2).key in (*_BEFORE_TABLE_AS_A_QUERY, *_SET_OPERATIONS)
