"""R's data frames and lazy tables as sources. R hands over a column only when it is needed."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pyarrow as pa

from relfit import progress
from relfit.errors import DataError
from relfit.io import Source
from relfit.io.in_memory import InMemory
from relfit.io.options import Options
from relfit.io.spooling import Spool, Streamed
from relfit.r.vectors import Vector, from_r, parameter

if TYPE_CHECKING:
    from relfit.sql.connection import Connection

ChunkSink = Callable[[list[Vector]], None]


def data_frame(names: list[str], rows: float, column: Callable[[int], Vector]) -> Source:
    """`column` counts from 1."""
    return InMemory(
        names, int(rows), lambda i: pa.table({names[i]: from_r(column(i + 1))}), Options()
    )


def lazy_table(names: list[str], run_query: Callable[[list[str], ChunkSink], None]) -> Source:
    """`run_query` selects some columns, and passes on each chunk of the result."""

    def stream(positions: list[int]) -> pa.RecordBatchReader:
        wanted, spool = [names[i] for i in positions], Spool(pa.schema([]), [])
        # A driver types each chunk by itself, so a column's type is known only at the end.
        schemas = {pa.schema(dict.fromkeys(wanted, pa.null()))}

        def take(chunk: list[Vector]) -> None:
            batch = pa.record_batch([_untyped_if_empty(from_r(x)) for x in chunk], wanted)
            schemas.add(batch.schema)
            spool.append(batch)
            advance(len(batch))

        with progress.task("Rows fetched") as advance:
            run_query(wanted, take)
        try:
            schema = pa.unify_schemas(list(schemas), promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(f"a column of the lazy table mixes types: {error}. Cast it.") from None
        batches = (spool.batch(i).cast(schema) for i in range(len(spool.rows)))
        return pa.RecordBatchReader.from_batches(schema, batches)

    return Streamed("the lazy table", names, stream, Options())


def _untyped_if_empty(array: pa.Array) -> pa.Array:
    return pa.nulls(len(array)) if array.null_count == len(array) else array


def run_sql(connection: "Connection", script: str, params: dict[str, Vector] | None) -> pa.Table:
    return connection.sql(script, {name: parameter(x) for name, x in (params or {}).items()})


def collect(source: Source, columns: list[str], max_rows: float) -> pa.Table:
    """The first rows of some columns, lined up with the rows that scoring gives."""
    batches, rows = [], 0
    for batch in source._with_empty_rows(columns):
        batches.append(batch.slice(0, int(min(max_rows - rows, len(batch)))))
        if (rows := rows + len(batch)) >= max_rows:
            break
    return pa.Table.from_batches(batches, source.schema(columns))
