"""Users' texts and column names in SQL.

A text means the same whatever the session does with backslashes, and whatever the client's
character set is. It holds no `%`, which drivers would take for a parameter.
"""

import re

from relfit.errors import FormulaError

_NOT_PLAIN = re.compile(r"([^ -~]|[\\%])")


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
    r"""A text with NUL is NULL, which matches nothing: PostgreSQL cannot store it.

    >>> print(postgres_text("Malmö"))
    E'Malm\u00f6'
    """
    if "\0" in text:
        return "NULL"
    escaped = _escaped(text, "\\u{:04x}", "\\U{:08x}")
    return ("" if escaped == text else "E") + quoted(escaped, "'")


def postgres_name(name: str) -> str:
    escaped = _escaped(name, "\\{:04x}", "\\+{:06x}")
    return ("" if escaped == name else "U&") + quoted(escaped, '"')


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


def _escaped(text: str, short: str, long: str) -> str:
    return _NOT_PLAIN.sub(lambda c: (long if ord(c[0]) > 0xFFFF else short).format(ord(c[0])), text)
