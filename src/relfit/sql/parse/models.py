"""Statements about models, and the ML functions that stand where a table does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from relfit.errors import Place, SqlError, suggest
from relfit.sql.parse.tokens import Cursor, Token, pass_condition, starts_search

FUNCTIONS = ("predict", "weights", "evaluate", "recommend")
_BEFORE_A_TABLE = ("from", "join", ",", "describe")

Options = Mapping[str, Sequence[Token]]
"""The expression of each option, by its name in lower case."""


@dataclass(frozen=True, eq=False)
class ModelCall:
    """`ML.PREDICT(MODEL m, TABLE t)` is read as `(FROM t)`, until `m` is needed.

    `opening` is that FROM, or a SELECT if there is no input, and `closing` the last parenthesis.
    """

    function: str
    model: str
    options: Options
    has_input: bool
    place: Place
    opening: Token
    closing: Token


def fold_calls(script: str, tokens: Sequence[Token]) -> tuple[list[Token], list[ModelCall]]:
    """The tokens with each call as a subquery, and the calls."""
    stand_ins: dict[int, list[Token]] = {}
    calls = []
    for at in _outside_searches(Cursor(script, tokens), "ml"):
        cursor = Cursor(script, tokens, at)
        if cursor.sees("ml", ".", "models") and tokens[at - 1].key in _BEFORE_A_TABLE:
            call, kept = _call("models", "", {}, cursor, at + 2, range(0))
        elif cursor.sees("ml", ".", cursor.peek(2).key, "(", "model"):
            call, kept = _function(cursor)
        else:
            continue
        calls.append(call)
        stand_ins |= {k: [] for k in range(at, cursor.at) if k not in kept}
        stand_ins[at] = [Token("symbol", "(", "(", call.place.position), call.opening]
        stand_ins[cursor.at - 1] = [call.closing]
    return [x for at, token in enumerate(tokens) for x in stand_ins.get(at, [token])], calls


def _outside_searches(cursor: Cursor, key: str) -> Iterator[int]:
    """Where a key is, other than in the condition of a FIRST, which is a query of its own."""
    while cursor:
        if cursor.peek().key == "first" and starts_search(cursor):
            while cursor and not cursor.sees("where"):
                cursor.next()
            pass_condition(cursor)
        elif cursor.next().key == key:
            yield cursor.at - 1


def _function(cursor: Cursor) -> tuple[ModelCall, range]:
    name = cursor.peek(2)
    if name.key not in FUNCTIONS:
        hint = suggest(name.text.upper(), map(str.upper, FUNCTIONS))
        raise SqlError(f"there is no function ML.{name.text}. {hint}", cursor.place)
    outer = Cursor(cursor.script, cursor.tokens, cursor.at + 3)
    inside = outer.enclosed()
    inside.expect("model")
    model, given, options = inside.name("a model's name"), range(0), {}
    if inside.accept(",", "table") or (inside.sees(",", "(") and inside.accept(",")):
        start = inside.at
        inside.expression("a table")
        given = range(start, inside.at)
    elif inside.sees(",", "select") or (inside.sees(",") and inside.peek(2).key in ("", ",")):
        inside.next()
        raise inside.unexpected("TABLE name, or a query in parentheses")
    if inside.accept(",", "struct"):
        options = read_options(inside.enclosed())
    elif inside.accept(","):
        options = read_options(inside)
    if inside:
        raise inside.unexpected("', TABLE name', ', (SELECT ...)' or ')'")
    return _call(name.key, model, options, cursor, outer.at - 1, given)


def _call(
    function: str, model: str, options: Options, cursor: Cursor, last: int, given: range
) -> tuple[ModelCall, range]:
    """Moves the cursor past the call, whose last token is at `last`."""
    place, text = cursor.place, "FROM " if given else "SELECT 1"
    opening = Token("word", text, text.split()[0].lower(), place.position + 1)
    closing = Token("symbol", ")", ")", cursor.tokens[last].start)
    cursor.at = last + 1
    return ModelCall(function, model, options, bool(given), place, opening, closing), given


def read_options(cursor: Cursor) -> dict[str, Sequence[Token]]:
    """`name = value, ...`, or `value AS name, ...` as in a STRUCT."""
    options: dict[str, Sequence[Token]] = {}
    while cursor:
        place, tokens = cursor.place, cursor.expression("an option")
        keys = [token.key for token in tokens]
        if len(keys) > 2 and keys[-2] == "as":
            name, value = tokens[-1].name, tokens[:-2]
        else:
            size = 3 if keys[1:3] in ([":", "="], ["=", ">"]) else 2
            name, value = tokens[0].name if "=" in keys[1:size] else None, tokens[size:]
        if name is None or not value:
            raise SqlError("expected an option, as in name = 'value'", place)
        if options.setdefault(name.lower(), value) is not value:
            raise SqlError(f"the option {name} is given twice", place)
        cursor.accept(",")
    return options
