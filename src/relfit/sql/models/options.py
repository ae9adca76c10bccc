"""The values of options, and the functions that they go to."""

import inspect
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import Any

from relfit.errors import Error, Place, SqlError, suggest
from relfit.sql.duck.session import Duck
from relfit.sql.parse.literals import literal
from relfit.sql.parse.models import Options
from relfit.sql.parse.tokens import Token, spaced

# The connection has the cluster, and a query is no live stream.
_NOT_IN_SQL = {"data", "cluster", "checkpoint", "checkpoint_seconds", "follow", "rejects", "self"}


def evaluated(
    duck: Duck, script: str, options: Options, parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """Python's values for the expressions."""
    values = {}
    for name, tokens in options.items():
        expression = spaced(script, [_with_value(token, parameters) for token in tokens])
        try:
            [(value,)] = duck.rows(f"SELECT ({expression})")
        except Error as error:
            message = f"the option {name} needs a value, with text in single quotes: {error}"
            raise SqlError(message, Place(script, tokens[0].start)) from None
        values["lambda_" if name == "lambda" else name] = _without_decimals(value)
    return values


def names_of(function: Callable[..., Any]) -> list[str]:
    return [name for name in inspect.signature(function).parameters if name not in _NOT_IN_SQL]


def check_names(given: Collection[str], known: Collection[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise SqlError(f"{what} has no option {name}. {suggest(name, known)}")


def _with_value(token: Token, parameters: Mapping[str, Any]) -> Token:
    if token.kind == "parameter" and token.key[1:] in parameters:
        return token._replace(text=f"{literal(parameters[token.key[1:]])} ")
    return token


def _without_decimals(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_decimals, value))
    if isinstance(value, dict):
        return {key: _without_decimals(item) for key, item in value.items()}
    return float(value) if isinstance(value, Decimal) else value
