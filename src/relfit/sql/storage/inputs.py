"""The inputs of materialised versions that can change with no statement: files, and TEMP tables.

Each has a key and a stamp. One that is gone has no stamp, and its versions outlast it, since
nothing could compute them again. One that has another stamp makes them stale.
"""

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from relfit.sql.duck.session import Duck
from relfit.sql.language.literals import literal
from relfit.sql.language.tokens import Token, tokenize
from relfit.sql.planning.rules import Rule

_FILES, _CONNECTION = "files:", "connection"
_HIDING = """
    SELECT lower(table_name) FROM information_schema.tables GROUP BY 1
    HAVING bool_or(table_catalog = 'temp') AND bool_or(table_catalog != 'temp')"""


def stamps(duck: Duck, rules: Iterable[Rule], parameters: Mapping[str, Any]) -> dict[str, str]:
    """Of what these rules read, also through views and macros."""
    pending = [_with_values(rule.query.tokens, rule.values(parameters)) for rule in rules]
    definitions, names, keys = duck.catalog.definitions(), set[str](), set[str]()
    for tokens in pending:
        keys.update(_FILES + path for path in _paths(tokens))
        new = {token.name.lower() for token in tokens if token.name} - names
        names |= new
        pending += [list(tokenize(text)) for name, text in definitions if name in new]
    # In the next connection, the name of a TEMP table will mean the table that it hid.
    if duck.is_file and any(name in names for (name,) in duck.rows(_HIDING)):
        keys.add(_CONNECTION)
    return {key: _stamp(duck, key) for key in sorted(keys)}


def have_changed(duck: Duck, before: Mapping[str, str]) -> bool:
    return any(_stamp(duck, key) not in ("", stamp) for key, stamp in before.items())


def _stamp(duck: Duck, key: str) -> str:
    if key == _CONNECTION:
        return duck.identity
    found, pattern = [], os.path.expanduser(key.removeprefix(_FILES))  # noqa: PTH111
    with suppress(OSError, ValueError):
        for path in sorted(glob.glob(pattern, recursive=True) or [pattern]):  # noqa: PTH207
            status = os.stat(path)  # noqa: PTH116
            found.append((path, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(ascii(found).encode()).hexdigest() if found else ""


def _with_values(tokens: Sequence[Token], values: Mapping[str, Any]) -> list[Token]:
    texts = {f"${k}": literal(x) for k, x in values.items() if isinstance(x, str | list)}
    return [
        x for each in tokens for x in (tokenize(texts[each.key]) if each.key in texts else [each])
    ]


def _paths(tokens: Sequence[Token]) -> Iterator[str]:
    """The text in `FROM 'points.csv'`, and in `read_csv(['a', 'b'])`."""
    is_reader = False
    for before, token in pairwise(tokens):
        if token.key in ("(", ")", "="):
            is_reader = token.key == "(" and bool(re.fullmatch(r"read_.*|.*_scan", before.key))
        elif token.kind in ("string", "quoted"):
            text = token.name or token.text[1:-1].replace("''", "'")
            if is_reader or (before.key in ("from", "join", ",") and re.search(r"\.\w+$", text)):
                yield text
