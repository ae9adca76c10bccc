"""The result of a query on PostgreSQL, streamed through connectorx."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc

from relfit.errors import DataError, require
from relfit.io.options import Options
from relfit.io.source import Source
from relfit.io.spooling import Stream, Streamed

# connectorx rounds NUMERIC to ten decimals and fails on many types, so the server converts.
_KEPT = {"int2", "int4", "int8", "float4", "float8", "bool"}
_NUMBER_LISTS = {"_int2", "_int4", "_int8", "_float4", "_float8", "_numeric"}
_NUMERICS = {"numeric", "money"}
_MOMENTS = {"date", "timestamp", "timestamptz"}
_ENDING = re.compile(r";(?:[\s;]|--[^\n']*+|/\*[^*']*\*/)*+$")


def from_query(url: str, options: Options) -> Source:
    options.allow("PostgreSQL", "query")
    if options.query is None:
        raise DataError('a postgresql:// address needs a query, as in query="SELECT * FROM sales"')
    server = _Server(url)
    # On lines of its own, in case it ends with a comment.
    query = "(\n" + _ENDING.sub("", options.query) + "\n)"
    empty = f"(SELECT) AS one LEFT JOIN (SELECT * FROM {query} AS q LIMIT 0) AS q"
    keys = f"SELECT json_object_keys(row_to_json(r.*)) FROM (SELECT q.* FROM {empty} ON true) AS r"
    names = server.run(keys).read_all()[0].to_pylist()
    # Columns go by position, so no name is ever written into SQL.
    aliases = ", ".join(f"c{i}" for i in range(len(names)))
    numerics: set[str] = set()

    def stream(positions: list[int]) -> pa.RecordBatchReader:
        # COALESCE with an untyped NULL gives a domain's underlying type.
        types = ", ".join(f"pg_typeof(COALESCE(c{i}, NULL))::oid" for i in positions)
        described = server.run(
            f"SELECT typname::text FROM {empty} ({aliases}) "
            f"ON true, unnest(ARRAY[{types}]) WITH ORDINALITY AS u (id, place) "
            "JOIN pg_type ON pg_type.oid = u.id ORDER BY u.place"
        )
        kinds = described.read_all()[0].to_pylist()
        wanted = [names[i] for i in positions]
        numerics.update(n for n, kind in zip(wanted, kinds, strict=True) if kind in _NUMERICS)
        chosen = ", ".join(map(_converted, (f"c{i}" for i in positions), kinds))
        return server.run(f"SELECT {chosen} FROM {query} AS q ({aliases})", wanted)

    return _QueryResult(f"the query on {server.label}", names, stream, options, numerics)


class _QueryResult(Streamed):
    """`numerics` names the NUMERIC columns that `stream` has met. They arrive as exact digits."""

    def __init__(
        self, label: str, names: list[str], stream: Stream, options: Options, numerics: set[str]
    ):
        super().__init__(label, names, stream, options)
        self._numerics = numerics

    def _type(self, name: str) -> pa.DataType:
        if name not in self._numerics or name in self._options.types:
            return super()._type(name)
        whole = (pc.match_substring_regex(digits, r"^-?\d+$") for digits in self._stored(name)[1])
        return pa.float64() if any(each.false_count for each in whole) else pa.int64()


def _converted(column: str, kind: str) -> str:
    if kind in _MOMENTS:
        # connectorx would turn 'infinity' into a day some 260,000 years away.
        return f"CASE WHEN isfinite({column}) THEN {column} END AS {column}"
    if kind in _NUMBER_LISTS:
        return f"{column}::float8[]"
    if kind in _NUMERICS:
        return f"trim_scale(NULLIF({column}::numeric, 'NaN'))::text AS {column}"
    return f"COALESCE({column}, NULL) AS {column}" if kind in _KEPT else f"{column}::text"


class _Server:
    def __init__(self, url: str):
        self._connectorx = require("connectorx", "postgres")
        self._url = "postgresql://" + url.partition("://")[2]
        try:
            parts = urlsplit(self._url)
            host, port = parts.hostname, parts.port or 5432
            if "@" in parts.path + parts.fragment or "@" in parts.query.partition("=")[0]:
                raise ValueError
        except ValueError:
            raise DataError(
                "the address must read postgresql://user:password@host:port/database, "
                "with any @, /, ? or # in the password percent-encoded"
            ) from None
        self.label = f"{host or 'localhost'}:{port}{parts.path}"
        written = [parts.password or "", *re.findall(r"password=([^&]*)", parts.query)]
        self._secrets = {form for text in written if text for form in (text, unquote(text))}
        if host and not unquote(host).startswith("/"):
            # connectorx sets no time limit on a host that never answers.
            with self._reporting(), socket.create_connection((host, port), timeout=30):
                pass
        # A query's pool retries a refused login for half a minute. This call tries it once.
        with self._reporting():
            self._connectorx.partition_sql(self._url, "SELECT 1 AS one", "one", 1)

    def run(self, query: str, names: list[str] | None = None) -> pa.RecordBatchReader:
        with self._reporting():
            reader = self._connectorx.read_sql(self._url, query, return_type="arrow_stream")
        names = names or reader.schema.names

        def batches() -> Iterator[pa.RecordBatch]:
            with self._reporting():
                for batch in reader:
                    yield batch.rename_columns(names)

        schema = pa.schema(map(pa.Field.with_name, reader.schema, names))
        return pa.RecordBatchReader.from_batches(schema, batches())

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:  # A failure mid-stream is a Rust panic, not an Exception.
            inner = re.search(r'(?:message: |Some\()"((?:[^"\\]|\\.)*)"', str(error))
            reason = (
                inner[1].replace('\\"', '"') if inner else str(error).removeprefix("db error: ")
            )
            for secret in self._secrets:
                reason = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", reason)
            raise DataError(f"cannot query PostgreSQL at {self.label}: {reason}") from None
