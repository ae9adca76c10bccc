"""SET and RESET, for the settings that are relfit's."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from relfit.errors import Error, SqlError
from relfit.sql.engine import Engine
from relfit.sql.parse.query import Query
from relfit.sql.parse.tokens import Cursor, spaced
from relfit.sql.settings import Settings

NAMES = [field.name for field in dataclasses.fields(Settings)]


def run(engine: Engine, statement: Query, parameters: Mapping[str, Any]) -> bool:
    """Change one of relfit's settings, if the statement names one."""
    cursor = Cursor(statement.script, statement.tokens)
    if (verb := cursor.next().key) not in ("set", "reset", "pragma"):
        return False
    cursor.at += cursor.peek().key in ("global", "session", "local")
    name = (cursor.next().name or "").lower()
    if name == "errors_as_json":
        raise SqlError(f"relfit needs {name} as it is", statement.place())
    if name == "device":
        message = "the device is fixed for a connection: use connect(device=...), or --device"
        raise SqlError(message, statement.place())
    if name not in NAMES or (verb == "pragma" and not cursor.sees("=")):
        return False
    if verb != "reset" and not (cursor.accept("=") or cursor.accept("to")):
        raise cursor.unexpected("'='")
    is_reset = verb == "reset" or cursor.accept("default")
    if is_reset == bool(cursor):
        raise cursor.unexpected("a semicolon" if is_reset else "a value")
    try:
        if is_reset:
            value = getattr(engine.first_settings, name)
        else:
            used = {key: parameters[key] for key in statement.parameters & parameters.keys()}
            found = engine.duck.run(f"SELECT ({spaced(cursor.script, cursor.rest())})", used)
            if not found:
                raise SqlError(f"{name} needs one value")
            value = found[0][0].as_py()
        with engine.transaction():
            engine.configure(**{name: value})
    except Error as error:
        raise SqlError(str(error), statement.place()) from None
    return True
