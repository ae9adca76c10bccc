"""The inputs of materialised versions that can change with no statement of this connection.

Those are files, TEMP tables, and what another program does to a database file. Each has a key and
a stamp. One that is gone has no stamp, and its versions outlast it, since nothing could compute
them again. One that has another stamp makes them stale.
"""

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from relfit.errors import DataError, SqlError
from relfit.io import listing
from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.duck.types import quoted
from relfit.sql.files.spelling import MARK, is_foreign_address, is_path
from relfit.sql.files.usage import definitions_behind
from relfit.sql.parse.literals import literal
from relfit.sql.parse.paths import table_names, text_of
from relfit.sql.parse.tokens import Cursor, Token, tokenize
from relfit.sql.versions.rules import Rule

_FILES, _TABLE, _DEFINITION, _CONNECTION = "files:", "table:", "definition:", "connection"
_HIDING = """
    SELECT lower(table_name) FROM information_schema.tables GROUP BY 1
    HAVING bool_or(table_catalog = 'temp') AND bool_or(table_catalog != 'temp')"""
_TABLES = """SELECT lower(table_name), database_name = current_database(), database_name,
    schema_name, table_name FROM duckdb_tables() WHERE NOT temporary"""
_DEFINITIONS = """SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT temporary UNION ALL
    SELECT lower(function_name), macro_definition FROM duckdb_functions()
    WHERE NOT internal AND database_name != 'temp' ORDER BY ALL"""


class Inputs:
    def __init__(self, duck: Duck):
        self._duck = duck
        # No other program can write to the database while it is open, so these are checked once.
        self._confirmed: set[tuple[str, str]] = set()

    def stamps(
        self, rules: Iterable[Rule], parameters: Mapping[str, Any], known: Mapping[str, str]
    ) -> dict[str, str]:
        """Of what these rules name, also through views and macros, and is not `known` yet."""
        duck, texts = self._duck, self._texts(rules, parameters)
        paths = [x.text for each in texts for x in table_names(each) if is_path(duck, x, each)]
        for argument in filter(_is_written_out, _reader_arguments(texts)):
            paths += [text_of(token) for token in argument if token.kind == "string"]
        names = {token.name.lower() for tokens in texts for token in tokens if token.name}
        stamps = {
            key: self._stamp(key) for key in self._keys_in_database(names) if key not in known
        }
        self._confirmed.update(stamps.items())
        return stamps | self.file_stamps(paths, besides=[known])

    @contextmanager
    def watching(self, rules: Iterable[Rule], parameters: Mapping[str, Any]) -> Iterator[list[str]]:
        """When the block ends, the files that it read by calls such as `read_csv(i || '.csv')`."""
        arguments = _reader_arguments(self._texts(rules, parameters))
        computed = [argument for argument in arguments if not _is_written_out(argument)]
        if not computed:
            yield []
            return
        with _files_opened(self._duck) as opened:
            yield opened
        strings = (x.text for argument in computed for x in argument if x.kind == "string")
        if any(map(glob.has_magic, strings)):  # A file that is new may match too.
            opened += [str(Path(x).with_name(f"*{Path(x).suffix}")) for x in opened]

    def file_stamps(
        self, paths: Iterable[str], besides: Iterable[Mapping[str, str]] = ()
    ) -> dict[str, str]:
        keys = sorted({_FILES + path.removesuffix(MARK) for path in paths}.difference(*besides))
        for key in keys:
            if is_foreign_address(path := key.removeprefix(_FILES)):
                raise SqlError(
                    f"a materialised version would not notice a change to {path}: "
                    "copy its rows first, with CREATE TABLE ... AS, and read that table"
                )
        return {key: self._stamp(key) for key in keys}

    def _texts(self, rules: Iterable[Rule], parameters: Mapping[str, Any]) -> list[list[Token]]:
        texts = [_with_values(rule.query.tokens, rule.values(parameters)) for rule in rules]
        return texts + definitions_behind(self._duck.catalog.definitions(), texts)

    def have_changed(self, before: Mapping[str, str]) -> bool:
        for key, stamp in before.items():
            if (key, stamp) not in self._confirmed:
                if self._stamp(key) not in ("", stamp):
                    return True
                if not key.startswith(_FILES):
                    self._confirmed.add((key, stamp))
        return False

    def _keys_in_database(self, names: set[str]) -> Iterator[str]:
        duck = self._duck
        if not duck.is_file:
            return
        # In the next connection, the name of a TEMP table will mean the table that it hid.
        if any(name in names for (name,) in duck.rows(_HIDING)):
            yield _CONNECTION
        for name, is_own, *path in duck.rows(_TABLES):
            if name in names:
                yield _TABLE + ".".join(map(quoted, path[is_own:]))
        defined = {name for name, _ in duck.catalog.definitions()}
        yield from (_DEFINITION + name for name in sorted(names & defined))

    def _stamp(self, key: str) -> str:
        duck, found = self._duck, []
        if key == _CONNECTION:
            return duck.identity
        if key.startswith(_FILES):
            found = _file_versions(key.removeprefix(_FILES))
        elif key.startswith(_DEFINITION):
            found = [sql for name, sql in duck.rows(_DEFINITIONS) if _DEFINITION + name == key]
        else:
            with suppress(DuckError):
                table = key.removeprefix(_TABLE)
                found = duck.rows(f"SELECT count(*), sum(hash(*COLUMNS(*))) FROM {table}")
        return hashlib.sha256(ascii(found).encode()).hexdigest() if found else ""


def _file_versions(address: str) -> list[Any]:
    """The path, size and time of the file, the glob's matches, or the folder's parts."""
    found: list[Any] = []
    with suppress(OSError, ValueError, DataError):
        pattern = os.path.expanduser(address)  # noqa: PTH111
        if address.startswith("s3://") or Path(pattern).is_dir():
            return listing.fingerprint(address)
        # The reader's listing leaves out files that an explicit read_csv(...) would take.
        for path in sorted(glob.glob(pattern, recursive=True) or [pattern]):  # noqa: PTH207
            status = Path(path).stat()
            found.append((path, status.st_size, status.st_mtime_ns))
    return found


@contextmanager
def _files_opened(duck: Duck) -> Iterator[list[str]]:
    """The files that DuckDB itself opens for reading inside the block, from its log."""
    opened: list[str] = []
    if duck.rows("SELECT current_setting('enable_logging')")[0][0]:
        raise SqlError(
            "to watch files with computed names, MATERIALIZE needs DuckDB's log: "
            "CALL disable_logging() first"
        )
    duck.rows("CALL enable_logging('FileSystem', storage = 'memory')")
    try:
        yield opened
        listed = """SELECT DISTINCT path FROM duckdb_logs_parsed('FileSystem') WHERE op = 'OPEN'
            AND NOT starts_with(path, current_setting('temp_directory') || '/')"""
        opened += [path for (path,) in duck.rows(listed)]
    finally:
        with suppress(DuckError):
            duck.run("CALL disable_logging(); CALL truncate_duckdb_logs()")


def _with_values(tokens: Sequence[Token], values: Mapping[str, Any]) -> list[Token]:
    texts = {f"${k}": literal(x) for k, x in values.items() if isinstance(x, str | list)}
    return [
        x for each in tokens for x in (tokenize(texts[each.key]) if each.key in texts else [each])
    ]


def _reader_arguments(texts: Iterable[Sequence[Token]]) -> Iterator[Sequence[Token]]:
    """The first argument of each call such as `read_csv(['a', 'b'], header = true)`."""
    for tokens in texts:
        for at, (name, after) in enumerate(pairwise(tokens), 1):
            is_reader = re.fullmatch(r"(?i)read_.*|.*_scan", name.name or "") and after.key == "("
            if is_reader and (inside := Cursor("", tokens, at).enclosed()):
                yield inside.expression("a path")


def _is_written_out(argument: Sequence[Token]) -> bool:
    """Whether it is a string or a list of them, which stored SQL spells `list_value(...)`."""
    marks = ("[", "]", ",", "(", ")", "list_value", "main", ".")
    return all(token.kind == "string" or token.key in marks for token in argument)
