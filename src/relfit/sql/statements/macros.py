"""CREATE MACRO, for a macro that calls tensor functions, of which DuckDB knows nothing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from relfit.sql.bind.optimizers import OPTIMIZERS
from relfit.sql.duck.session import DuckError
from relfit.sql.duck.types import quoted
from relfit.sql.engine import Engine
from relfit.sql.parse.query import Query
from relfit.sql.parse.statements import Other
from relfit.sql.parse.tokens import Cursor, Token, spaced, tokenize
from relfit.sql.statements.rewriting import rewritten

_MAX_ARGUMENTS = 9


def with_bound_defaults(engine: Engine, macro: Query) -> str | None:
    """DuckDB computes a parameter's default at once. None if none is a tensor operation."""
    cursor, texts = Cursor(macro.script, macro.tokens), dict[Token, str]()
    while cursor and not cursor.sees("("):
        cursor.next()
    inside = cursor.enclosed() if cursor else cursor
    while inside:
        tokens = inside.expression("a parameter")
        inside.accept(",")
        keys = [token.key for token in tokens]
        if "=" in keys[:-1]:
            default = tokens[keys.index("=") + 1 :]
            text = f"SELECT {spaced(macro.script, default)} AS v"
            if sql := rewritten(engine, Query.read(Cursor(text, list(tokenize(text)))), {}):
                texts |= dict.fromkeys(default, "")
                texts[default[0]] = sql.removeprefix("SELECT ").removesuffix(" AS v")
    return macro.with_texts(texts).text if texts else None


@contextmanager
def stand_ins(engine: Engine, macro: Other) -> Iterator[None]:
    """DuckDB checks that a new macro's functions exist, so for that moment relfit's do."""
    duck, is_own = engine.duck, engine.overloads.is_own
    if not any(is_own(x) or x in duck.catalog.macros for x in macro.whole.called - {macro.target}):
        yield
        return
    names = [
        quoted(x)
        for x in (*engine.overloads.functions, *OPTIMIZERS)
        if is_own(x) and x != macro.target
    ]
    lists = (", ".join(f"x{k}" for k in range(count)) for count in range(_MAX_ARGUMENTS + 1))
    forms = ", ".join(f"({parameters}) AS NULL" for parameters in lists)
    try:
        duck.run("".join(f"CREATE TEMP MACRO {name}{forms};" for name in names))
        yield
    finally:
        with suppress(DuckError):  # A failed transaction refuses this, and ROLLBACK drops them.
            duck.run("".join(f"DROP MACRO IF EXISTS temp.main.{name};" for name in names))
