"""Refuses `min`, `max`, `least` and `greatest` of tensors where the binder cannot reach them.

Left to DuckDB they would pick one whole tensor, in the order of lists, and not work by element.
For a moment, macros of those names pass each argument's type to a function. That is a constant, so
DuckDB calls the function as it plans the statement.
"""

from contextlib import suppress

import pyarrow as pa

from relfit.errors import SqlError
from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.duck.syntax import PRIVATE
from relfit.sql.duck.types import TENSORS
from relfit.sql.parse.query import Query
from relfit.sql.parse.tokens import Cursor, tokenize

_MAX_ARGUMENTS = {"min": 2, "max": 2, "least": 32, "greatest": 32}
_TESTED = f"{PRIVATE}_tested"
_REFUSAL = (
    "min, max, least and greatest of tensors cannot work by element in MERGE, PREPARE, a PIVOT "
    "with no IN list, or a macro that is more than a plain expression of the arguments given: "
    "compute them in a query first"
)


def check_unbound(duck: Duck, sql: str, query: Query) -> None:
    """For a statement that has no tree, and so goes to DuckDB as it is written."""
    if query.called & _MAX_ARGUMENTS.keys():
        _check(duck, sql, query)
    else:
        check_macros(duck, sql, query)


def check_macros(duck: Duck, sql: str, query: Query) -> None:
    """For a query whose own calls have been bound, but not those in every macro."""
    if called := query.called & duck.catalog.own_macros.keys():
        texts = [duck.catalog.own_macros[name] for name in called]
        while more := {x for x in duck.catalog.own_macros if x in "".join(texts)} - called:
            called |= more
            texts += [duck.catalog.own_macros[name] for name in more]
        if any(name in text for text in texts for name in _MAX_ARGUMENTS):
            _check(duck, sql, query)


def _check(duck: Duck, sql: str, query: Query) -> None:
    names = [name for name in _MAX_ARGUMENTS if name not in duck.catalog.own_macros]
    seen: set[str] = set()

    def note(kinds: pa.Array) -> pa.Array:
        seen.update(kinds.to_pylist())
        return kinds.is_valid()

    noted = duck.redefine("types of arguments", note, "BOOLEAN")
    try:
        with suppress(DuckError):  # The statement itself will say what is wrong with it.
            duck.run(f"CREATE TEMP MACRO {_TESTED}(x) AS if({noted}(typeof(x)), x, NULL)")
            duck.run("".join(map(_definition, names)))
            duck.rows(f"EXPLAIN {_with_tests(sql, names)}")
    finally:
        with suppress(DuckError):
            duck.run("".join(f'DROP MACRO IF EXISTS temp.main."{x}";' for x in [*names, _TESTED]))
    if seen & TENSORS.keys():
        raise SqlError(_REFUSAL, query.place())


def _definition(name: str) -> str:
    rests = ("".join(f", x{k}" for k in range(n)) for n in range(_MAX_ARGUMENTS[name]))
    forms = (f"(x{rest}) AS system.main.{name}({_TESTED}(x){rest})" for rest in rests)
    return f'CREATE TEMP MACRO "{name}"{", ".join(forms)};'


def _with_tests(sql: str, names: list[str]) -> str:
    """A PIVOT takes no macro for its aggregate, so the statement's own calls are written out."""
    tokens = list(tokenize(sql))
    insertions = []
    for at, (before, name, after) in enumerate(
        zip(tokens, tokens[1:], tokens[2:], strict=False), 2
    ):
        if name.key in names and after.key == "(" and before.key != ".":
            inside = Cursor(sql, tokens, at).enclosed()
            inside.accept("distinct")
            if inside:
                first = inside.expression("an argument")
                insertions += [(name.start, "system.main."), (first[0].start, f" {_TESTED}(")]
                insertions.append((first[-1].end, ")"))
    for position, text in sorted(insertions, reverse=True):
        sql = sql[:position] + text + sql[position:]
    return sql
