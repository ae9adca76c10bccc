"""Opens each file that a statement's bare paths name, and closes them when the statement ends."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from relfit import io
from relfit.errors import DataError, Error, SqlError
from relfit.sql.duck.session import Duck, DuckError
from relfit.sql.duck.syntax import PRIVATE
from relfit.sql.duck.types import quoted
from relfit.sql.files import spelling, usage
from relfit.sql.files.columns import refused_columns, textual_ids
from relfit.sql.files.parquet import direct_scan
from relfit.sql.files.reading import Reading
from relfit.sql.parse.literals import literal
from relfit.sql.parse.paths import table_names, text_of
from relfit.sql.parse.query import Query
from relfit.sql.parse.tokens import Token

_VIEW, _FAILED = f"{PRIVATE}_file_", f"{PRIVATE}_unread"
_MISSING = re.compile(rf"Table with name {_VIEW}([0-9A-F]*) does not exist")
_CATCH = "".join(
    f"CREATE OR REPLACE TEMP MACRO {name}(path) AS TABLE FROM query_table('{_VIEW}' || hex(path));"
    for name in spelling.CAUGHT
)
_ADVICE = (
    "In SQL a bare path takes no options: write read_csv(...), read_json(...) or "
    "read_parquet(...) with DuckDB's options, or register a table with the reader's, by "
    "db.register(name, relfit.read(...)) or --table"
)


class FileTables:
    """A caught path reads a view that does not exist yet. DuckDB's complaint says which to make.

    The views go at the end of the statement, so the next one reads its files afresh.
    """

    def __init__(self, duck: Duck):
        self._duck = duck
        self.current = Reading(())
        duck.run(_CATCH)
        duck.repair = self._repair

    @contextmanager
    def statement(self, reading: Reading) -> Iterator[None]:
        self.current = reading
        try:
            with reading.endings:
                yield
        except Error as error:
            if (cause := self._cause(error)) is None:
                raise
            if not isinstance(cause, DataError):
                raise cause from None
            raise SqlError(advised(cause), getattr(error, "place", None)) from cause
        finally:
            self.current = Reading(())

    def _cause(self, error: Error) -> BaseException | None:
        """The reader's own reason, where DuckDB reports a failed scan or a misfit of text."""
        reading = self.current
        if _FAILED in str(error):
            return reading.failure
        if reading.refused and re.search("VARCHAR|is not a struct", str(error)):
            texts = [
                *reading.texts,
                *usage.definitions_behind(self._duck.catalog.definitions(), reading.texts),
            ]
            names = (token.name.lower() for tokens in texts for token in tokens if token.name)
            return next((reading.refused[x] for x in names if x in reading.refused), None)
        return None

    def check_described(self, result: pa.Table) -> None:
        """DESCRIBE reads no rows, and would call a refused column text."""
        if self.current.refused and result.column_names[:2] == ["column_name", "column_type"]:
            for name, kind in zip(result[0].to_pylist(), result[1].to_pylist(), strict=True):
                if kind == "VARCHAR" and (error := self.current.refused.get(name.lower())):
                    raise SqlError(advised(error)) from error

    def whole_file(self, query: Query) -> io.Source | None:
        """The reader's source, if the query is no more than `SELECT * FROM 'path'`."""
        names, keys = list(table_names(query.tokens)), [token.key for token in query.tokens]
        starts = (["from"], ["select", "*", "from"])
        if len(names) != 1 or keys[: -len(names[0].tokens)] not in starts:
            return None
        if not spelling.is_path(self._duck, names[0], query.tokens):
            return None
        with suppress(DataError):  # DuckDB may have a way, and otherwise the error comes again.
            source = self._read(names[0].text)
            if not (_is_parquet(names[0].text) and refused_columns(source, source.names)):
                return source
        return None

    def _repair(self, error: DuckError) -> bool:
        """Whether the query is worth another try."""
        missing = _MISSING.search(str(error))
        if not missing and not any(f"{name}(" in str(error) for name in spelling.CAUGHT):
            return False
        definitions = usage.definitions_behind(self._duck.catalog.definitions(), self.current.texts)
        if not self.current.is_released and any(map(spelling.explicit_calls, definitions)):
            self._release(definitions)
        elif missing:
            path = bytes.fromhex(missing[1]).decode().removesuffix(spelling.MARK)
            try:
                select = self._select(path, self._columns_used(definitions))
            except DataError as refusal:
                raise DuckError(advised(refusal), {}) from refusal
            self._duck.run(f"CREATE TEMP VIEW {_VIEW}{missing[1]} AS {select}")
            self._at_end(f"DROP VIEW IF EXISTS temp.main.{_VIEW}{missing[1]}")
            self.current.paths.add(path)
        else:
            return False
        return True

    def _release(self, definitions: list[list[Token]]) -> None:
        """Give DuckDB its functions back, for a view or a macro that another program stored."""
        calls = {text_of(x).lower() for each in definitions for x in spelling.explicit_calls(each)}
        for tokens in (*self.current.texts, *definitions):
            for name in table_names(tokens):
                if spelling.is_path(self._duck, name, tokens):
                    call = min(calls)
                    raise DuckError(
                        f"the path {name.text!r} cannot be read beside a stored view or macro that "
                        f"calls {call}: create that again, with {spelling.CAUGHT[call]}",
                        {},
                    )
        self._duck.run("".join(f"DROP MACRO TABLE temp.main.{name};" for name in calls))
        self.current.is_released = True
        self._at_end(_CATCH)

    def _at_end(self, sql: str) -> None:
        def run() -> None:
            # A failed transaction refuses this, and its ROLLBACK does as much.
            with suppress(DuckError):
                self._duck.run(sql)

        self.current.endings.callback(run)

    def _columns_used(self, definitions: list[list[Token]]) -> frozenset[str] | None:
        query = self.current.query
        return None if definitions or query is None else usage.column_names(self._duck, query)

    def _read(self, path: str) -> io.Source:
        if self._duck.rows("SELECT current_setting('enable_external_access')") == [(False,)]:
            raise DuckError(f"cannot read {path}: enable_external_access is off", {})
        return io.read(path)

    def _select(self, path: str, used: frozenset[str] | None) -> str:
        """A query for a file's rows. Typing a column takes time, so only the `used` are typed."""
        reading = self.current
        if _is_parquet(path) and spelling.is_foreign_address(path):
            return f"FROM read_parquet({literal(path)})"
        source = self._read(path)
        ids = [name for name in source.names if name.lower() in reading.ids]
        texts = [name for name in source.names if name.lower() in reading.as_text]
        if texts := texts + textual_ids(source, ids):
            source = source._as_written(texts)
        names = [name for name in source.names if used is None or name.lower() in used]
        refused = refused_columns(source, names)
        if _is_parquet(path) and (scan := direct_scan(self._duck, path, source)):
            columns = list(map(quoted, source.names))
        else:
            scan, columns = self._streamed(source, names, refused)
        items: list[str] = []
        for column, name in zip(columns, source.names, strict=True):
            if name in names and name not in refused:
                column = _converted(column, source, name, reading)
            items.append(f"{column} AS {quoted(name or f'C{len(items)}')}")
        return f"SELECT {', '.join(items)} FROM {scan}"

    def _streamed(
        self, source: io.Source, names: list[str], refused: dict[str, DataError]
    ) -> tuple[str, list[str]]:
        """A subquery with the source's rows, and the names of its columns."""
        from relfit.sql.files.scanning import SourceDataset

        reading = self.current

        def fail(error: BaseException) -> Exception:
            reading.failure = error
            return RuntimeError(_FAILED)

        reading.refused |= {name.lower(): error for name, error in refused.items()}
        unnamed = {
            name: DataError(f"the query reads column {name!r} of {source.label}: name it there")
            for name in set(source.names).difference(names)
        }
        dataset = SourceDataset(source, unnamed | refused, fail)
        table = reading.endings.enter_context(self._duck.registered(dataset))
        # DuckDB takes a dataset for one row, and so would hold all of it in memory for a join.
        # This branch gives no rows, but its planner counts them.
        estimate = f"SELECT NULL AS c0 FROM range({source.size_hint or 0}) LIMIT (SELECT 0)"
        return f"(FROM {table} UNION ALL BY NAME ({estimate}))", dataset.schema.names[1:]


def advised(error: DataError) -> str:
    """One of the reader's refusals, with the way to give options in SQL."""
    return f"{error}\n{_ADVICE}"


def _is_parquet(path: str) -> bool:
    return path.lower().endswith(".parquet")


def _converted(column: str, source: io.Source, name: str, reading: Reading) -> str:
    text = f"CAST({column} AS VARCHAR)"
    if reading.keeps_levels and (levels := source.levels(name)):
        return f"CAST({text} AS ENUM({', '.join(map(literal, levels))}))"
    return text if reading.makes_table and source.schema([name]).types == [pa.null()] else column
