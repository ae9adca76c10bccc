"""Respells a query so that DuckDB hands every bare path to relfit, and no explicit call.

DuckDB rewrites `FROM 'a.csv'` as `FROM read_csv_auto('a.csv') AS a`, wherever that stands: in a
view, a macro or a prepared statement too. relfit defines temporary macros of those functions'
names, and so catches the path with its alias.
"""

import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from relfit.sql.duck.session import Duck
from relfit.sql.duck.types import quoted
from relfit.sql.parse.paths import Named, table_names, text_of
from relfit.sql.parse.query import Query
from relfit.sql.parse.tokens import Cursor, Token

# The functions that DuckDB calls for a bare path, and their other names, which stay DuckDB's.
CAUGHT = {
    "read_csv_auto": "read_csv",
    "read_json_auto": "read_json",
    "parquet_scan": "read_parquet",
}
# Added to a path that DuckDB has no function for, such as a folder's, so that it is caught too.
MARK = ".relfit.csv"
_CAUGHT_BY_SUFFIX = re.compile(r"(?i)\.((csv|tsv|json|jsonl|ndjson)(\.gz|\.zst)?|parquet)$")
_DATABASE = re.compile(r"(?i)\.(db|ddb|duckdb)$")


def respelled(duck: Duck, query: Query) -> Query:
    """The query with its explicit calls by their other names, and a `MARK` where one is needed."""
    texts = {token: CAUGHT[text_of(token).lower()] for token in explicit_calls(query.kept)}
    for name in table_names(query.kept):
        is_known = _CAUGHT_BY_SUFFIX.search(name.text) or _DATABASE.search(name.text)
        if not is_known and is_path(duck, name, query.tokens):
            texts |= dict.fromkeys(name.tokens, "")
            texts[name.tokens[0]] = f"{quoted(name.text + MARK)} "
    return query.with_texts(texts) if texts else query


def explicit_calls(tokens: Sequence[Token]) -> list[Token]:
    """The names of the caught functions, where the text itself calls them."""
    calls = (token for token, after in pairwise(tokens) if after.key == "(")
    return [token for token in calls if (token.name or "").lower() in CAUGHT]


def is_path(duck: Duck, name: Named, tokens: Sequence[Token]) -> bool:
    """As in DuckDB, a table, a view or a CTE of that name comes first."""
    text = name.text
    is_evident = _CAUGHT_BY_SUFFIX.search(text) or (
        len(name.tokens) == 1 and (re.search(r"[./\\]", text) or glob.has_magic(text))
    )
    if not is_evident and not (_exists(text) and (name.tokens[0].name is None or "." in text)):
        return False
    own = text_of(name.tokens[-1]).lower()
    listed = "FROM information_schema.tables WHERE lower(table_name) = ?"
    return not _is_cte(own, tokens) and not duck.rows(listed, own)


def is_foreign_address(path: str) -> bool:
    """Whether it is a URL that only one of DuckDB's extensions can read."""
    return bool(re.match(r"(?!s3:)\w\w+://", path))


def _exists(path: str) -> bool:
    with suppress(OSError, RuntimeError):
        return bool(path) and Path(path).expanduser().exists()
    return False


def _is_cte(name: str, tokens: Sequence[Token]) -> bool:
    starts = (["("], ["as", "("], ["as", "materialized"], ["as", "not"])
    return any(
        before.key in ("with", "recursive", ",")
        and text_of(token).lower() == name
        and any(Cursor("", tokens, at).sees(*keys) for keys in starts)
        for at, (before, token) in enumerate(pairwise(tokens), 2)
    )
