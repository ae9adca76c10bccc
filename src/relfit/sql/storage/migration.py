"""Brings a database of layout 1 up to date, so that each of its rules means what it did.

This does what the text alone can settle. What depends on types waits until a rule is first
compiled, since its tables may not be registered before then: see `typed_migration`.
"""

import glob
import re
from collections.abc import Sequence

from relfit.sql.bind.prepare import parsed
from relfit.sql.duck import syntax
from relfit.sql.duck.session import Duck
from relfit.sql.duck.types import quoted
from relfit.sql.files.spelling import is_path
from relfit.sql.parse.literals import literal
from relfit.sql.parse.paths import table_names
from relfit.sql.parse.query import Query
from relfit.sql.parse.statements import CreateRule, parse
from relfit.sql.storage.layout import VERSION, DatabaseLayout

_READERS = {
    r"(?i)\.[ct]sv(\.gz|\.zst)?$": "read_csv",
    r"(?i)\.(json|jsonl|ndjson)(\.gz|\.zst)?$": "read_json",
    r"(?i)\.parquet$": "read_parquet",
}


def migrate(layout: DatabaseLayout) -> None:
    duck, table = layout.duck, layout.table("rules")
    stored = {k: parsed_rule(text) for k, text in layout.rows("rules", "rule, statement")}
    with duck.transaction():
        duck.run(f"ALTER TABLE {table} ADD COLUMN layout INTEGER DEFAULT 1")
        for number, rule in stored.items():
            text = _by_position(rule, list(stored.values()))
            text = _with_duckdbs_readers(duck, parsed_rule(text).query)
            duck.rows(f"UPDATE {table} SET statement = ? WHERE rule = ?", text, number)
        duck.rows(f"UPDATE {layout.table('layout')} SET version = ?", VERSION)


def parsed_rule(text: str) -> CreateRule:
    [statement] = parse(text)
    assert isinstance(statement, CreateRule)
    return statement


def joined(*pieces: str) -> str:
    """Pieces of SQL, with a space wherever two would run into one token."""
    text = ""
    for piece in pieces:
        text += " " * bool(re.fullmatch(r'[\w$"]{2}', text[-1:] + piece[:1])) + piece
    return text


def _by_position(rule: CreateRule, rules: Sequence[CreateRule]) -> str:
    """UNION matched columns by position, and its indices were no columns."""
    text = rule.query.script
    for reference in reversed(rule.query.references):
        columns = {x.columns for x in rules if x.table.lower() == reference.table.lower()}
        is_declared_alike = len(columns) == 1 and None not in columns
        if reference.is_union and (reference.index_columns or not is_declared_alike):
            text = joined(text[: reference.end], " BY POSITION", text[reference.end :])
    return text


def _with_duckdbs_readers(duck: Duck, query: Query) -> str:
    """A bare path was read by DuckDB, and not by relfit's reader."""
    aliased = {
        query.place(node["query_location"]).position
        for node in syntax.walk(parsed(duck, query) or {})
        if node.get("type") == "BASE_TABLE" and node["alias"]
    }
    text = query.script
    for name in reversed(list(table_names(query.kept))):
        reader = next((x for suffix, x in _READERS.items() if re.search(suffix, name.text)), None)
        if not reader or not is_path(duck, name, query.tokens):
            continue
        first, call = name.tokens[0], f"{reader}({literal(name.text)})"
        before = query.kept[query.kept.index(first) - 1]
        if first.start not in aliased and before.key != ":" and not glob.has_magic(name.text):
            stem = re.split(r"[/\\]", name.text)[-1].lstrip(".").partition(".")[0]
            call += f" AS {quoted(stem)}"
        start = before.start if before.key == "table" else first.start
        needs_from = before.key in ("table", "describe", "summarize")
        text = joined(text[:start], "FROM" * needs_from, call, text[name.tokens[-1].end :])
    return text
