"""Brings a database of layout 1 up to date, so that each of its rules means what it did.

This does what the text alone can settle. What depends on types waits until a rule is first
compiled, since its tables may not be registered before then: see `typed_migration`.
"""

from collections.abc import Sequence

from relfit.sql.parse.statements import CreateRule, parse
from relfit.sql.storage.layout import VERSION, DatabaseLayout


def migrate(layout: DatabaseLayout) -> None:
    duck, table = layout.duck, layout.table("rules")
    stored = {k: parsed_rule(text) for k, text in layout.rows("rules", "rule, statement")}
    with duck.transaction():
        duck.run(f"ALTER TABLE {table} ADD COLUMN layout INTEGER DEFAULT 1")
        for number, rule in stored.items():
            text = _by_position(rule, list(stored.values()))
            duck.rows(f"UPDATE {table} SET statement = ? WHERE rule = ?", text, number)
        duck.rows(f"UPDATE {layout.table('layout')} SET version = ?", VERSION)


def parsed_rule(text: str) -> CreateRule:
    [statement] = parse(text)
    assert isinstance(statement, CreateRule)
    return statement


def _by_position(rule: CreateRule, rules: Sequence[CreateRule]) -> str:
    """UNION matched columns by position, and its indices were no columns."""
    text = rule.query.script
    for reference in reversed(rule.query.references):
        columns = {x.columns for x in rules if x.table.lower() == reference.table.lower()}
        is_declared_alike = len(columns) == 1 and None not in columns
        if reference.is_union and (reference.index_columns or not is_declared_alike):
            text = f"{text[: reference.end]} BY POSITION {text[reference.end :]}"
    return text
