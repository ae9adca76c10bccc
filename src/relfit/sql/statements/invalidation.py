"""What a change makes stale: compiled rules, and the materialised versions that follow from it."""

from collections.abc import Set

from relfit.sql.duck.catalog import MEANINGS
from relfit.sql.engine import Engine
from relfit.sql.parse.statements import Other

CHANGES_ROWS = {"insert", "update", "delete", "merge", "alter", "truncate"}
CHANGES_TABLES = {*CHANGES_ROWS, "create", "drop", "copy", "with"}
ENDS_TRANSACTION = {"commit", "end", "rollback", "abort"}
_CHANGES_NOTHING = {"begin", "start", "show", "explain", "checkpoint"}
_CHANGES_ANY_TABLE = {"use", "detach", "execute", "import"}
_CHANGES_NAMES = {"schema", "search_path", "timezone", "zone", "null_order", *MEANINGS}


def note_change(engine: Engine, statement: Other, keys: list[str]) -> None:
    """After one of DuckDB's statements, whose tokens have these keys."""
    verb, names = keys[0], statement.whole.names
    is_local = verb in CHANGES_TABLES and "schema" not in keys[:5]
    if (not is_local and verb not in _CHANGES_NOTHING) or names & {"macro", "function"}:
        engine.duck.catalog.forget_functions()
    if verb == "alter" or verb not in CHANGES_ROWS:
        engine.forget_compiled()
    if statement.whole.nests_a_change:
        _forget_readers(engine, names)
    elif is_local and statement.target and not (verb == "copy" and "to" in keys):
        _forget_readers(engine, {statement.target})
    elif keys[1:2] == ["variable"]:
        _forget_readers(engine, {"getvariable"})
    elif verb in ENDS_TRANSACTION:
        engine.after_rollback()  # A COMMIT after an error is one too.
        if verb in ("rollback", "abort") and not engine.duck.is_file:
            _forget_readers(engine, None)  # A file has rolled its own versions back.
    elif verb in _CHANGES_ANY_TABLE or (not is_local and names & _CHANGES_NAMES):
        _forget_readers(engine, None)


def changed(engine: Engine, names: Set[str]) -> None:
    """Drop all that was derived from these tables or functions."""
    engine.forget_compiled()
    _forget_readers(engine, names)


def _forget_readers(engine: Engine, names: Set[str] | None) -> None:
    """Drop the materialised versions that may read these names, also through views and macros."""
    if not engine.rules.has_kept:
        return
    if names is not None:
        texts = [
            (name, sql.lower().replace('""', '"'))
            for name, sql in engine.duck.catalog.definitions()
        ]
        while more := {name for name, text in texts if any(x in text for x in names)} - names:
            names = names | more
    with engine.transaction():
        engine.rules.forget_readers(names)
