"""Users' texts and column names in SQL.

A text means the same whatever the session does with backslashes, and whatever the client's
character set is. It holds no `%`, which drivers would take for a parameter.
"""

import re

from relfit.errors import FormulaError

_NOT_PLAIN = re.compile(r"[^ -~]|[\\%]")


def quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def concatenated_text(function: str, text: str) -> str:
    """For DuckDB and SQLite, which read UTF-8 and have no escapes.

    >>> concatenated_text("CHR", "it's 5%")
    "('it''s 5' || CHR(37))"
    """
    parts = [
        f"{function}({ord(part)})" if part in ("\0", "%", "\r", "\n") else quoted(part, "'")
        for part in re.split("([\0%\r\n])", text)
        if part or not text
    ]
    return parts[0] if len(parts) == 1 else f"({' || '.join(parts)})"


def postgres_text(text: str) -> str:
    r"""The bytes of its UTF-8, as a BYTEA.

    >>> print(postgres_text("north"), postgres_text("Malmö"))
    'north' E'Malm\\303\\266'
    """
    escaped = _NOT_PLAIN.sub(lambda c: "".join(rf"\\{byte:03o}" for byte in c[0].encode()), text)
    return ("" if escaped == text else "E") + quoted(escaped, "'")


def mysql_text(text: str) -> str:
    """The bytes of its UTF-8.

    >>> mysql_text("north"), mysql_text("é")
    ("_binary'north'", "X'c3a9'")
    """
    if text and not _NOT_PLAIN.search(text):
        return "_binary" + quoted(text, "'")
    return f"X'{text.encode().hex()}'"


def mysql_name(name: str) -> str:
    if max(map(ord, name)) > 0xFFFF:
        raise FormulaError(f"MySQL cannot name a column {name!r}. Rename it, and fit again.")
    return quoted(name, "`")
