"""Brings Python's tables and functions into a connection."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from relfit import io
from relfit.errors import DataError, SqlError
from relfit.sql.duck import syntax, types
from relfit.sql.duck.table import Table, imported
from relfit.sql.engine import Engine
from relfit.sql.statements import invalidation, numpy_columns
from relfit.tensor.columns.arrow import MARK
from relfit.tensor.ops.user import user_function

_DRAFT = f"{syntax.PRIVATE}_draft"


def register_table(engine: Engine, name: str, source: io.Data | NDArray[Any]) -> None:
    if isinstance(source, np.ndarray):
        source = numpy_columns.numbered(source)
    if (table := _with_numpy_tensors(source)) is None and (table := _in_memory(source)) is None:
        rows = io.read(source)
        _refuse_twin_names(name, rows.names)
        _load(engine, name, *_with_tensors(rows) or (rows.schema(), rows.batches()))
    else:
        if not table.num_columns:
            raise SqlError(f"the table for {name} has no columns")
        _refuse_twin_names(name, table.column_names)
        table = imported(table)
        unregister(engine, name)
        engine.duck.register(name, table)
        schema = engine.duck.describe(f"FROM {types.quoted(name)}")
        engine.registered[name.lower()] = Table.of(schema, table) if _is_plain(table) else None
    invalidation.changed(engine, {name.lower()})


def _refuse_twin_names(table: str, columns: list[str]) -> None:
    """DuckDB would rename the second of `t` and `T`, and a query for it would get the first."""
    firsts: dict[str, str] = {}
    for column in columns:
        if (first := firsts.setdefault(column.lower(), column)) != column:
            raise SqlError(
                f"{table} has the columns {first!r} and {column!r}, which are one name in SQL: "
                "rename one, or leave it out"
            )


def _with_numpy_tensors(source: Any) -> pa.Table | None:
    """A dict or a pandas frame as a table, if some of its columns are NumPy's tensors."""
    if not isinstance(source, Mapping) and not (hasattr(source, "iloc") and source.ndim == 2):
        return None
    columns = [(str(key), column) for key, column in source.items()]
    found = [numpy_columns.tensor_lists(*each) for each in columns]
    if all(lists is None for lists in found):
        return None
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        raise SqlError(f"two columns are named {max(names, key=names.count)!r}: rename one")
    plain = dict(each for each, lists in zip(columns, found, strict=True) if lists is None)
    if (others := _in_memory(plain)) is None:
        rows = io.read(plain)
        others = pa.Table.from_batches(rows.batches(), rows.schema())
    fields, arrays = [], []
    for name, lists in zip(names, found, strict=True):
        arrays.append(others[name] if lists is None else lists)
        mark = None if lists is None else MARK
        fields.append(pa.field(name, arrays[-1].type, metadata=mark))
        if len(arrays[-1]) != len(arrays[0]):
            raise DataError(
                f"column {name!r} has {len(arrays[-1]):,} values, "
                f"but column {names[0]!r} has {len(arrays[0]):,}"
            )
    return pa.table(arrays, schema=pa.schema(fields))


def _in_memory(source: Any) -> pa.Table | None:
    """SQL has uses for decimals, structs and lists of text, which the reader would not keep."""
    if not isinstance(source, Mapping) and not hasattr(source, "__arrow_c_stream__"):
        return None
    try:
        if hasattr(source, "iloc"):
            return pa.Table.from_pandas(source.copy(), preserve_index=False)
        if isinstance(source, Mapping):
            copies = {k: _copy(v) for k, v in source.items()}
            return None if any(isinstance(v, str) for v in copies.values()) else pa.table(copies)
        return pa.table(source)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None


def _copy(column: Any) -> Any:
    """Arrow would share the memory of an array or a pandas column, which its owner may change."""
    return column.copy() if isinstance(column, np.ndarray) or hasattr(column, "iloc") else column


def _is_plain(table: pa.Table) -> bool:
    """Whether DuckDB would give these columns back as they are."""
    return all(
        pa.types.is_integer(kind)
        or kind in (pa.float32(), pa.float64(), pa.bool_(), pa.string())
        or (pa.types.is_struct(kind) and len(kind) == 1 and types.has_tensors(kind[0].name))
        for kind in table.schema.types
    )


def _with_tensors(source: io.Source) -> tuple[pa.Schema, Iterator[pa.RecordBatch]] | None:
    """The rows of a Parquet file that holds tensors, which the reader would take for lists."""
    path = Path(source.label).expanduser()
    try:
        if not path.is_file():
            return None
        empty = parquet.read_schema(path).empty_table().select(source.names)
    except (pa.ArrowException, OSError, KeyError):
        return None
    if not types.has_tensors(str((schema := imported(empty).schema).types)):
        return None

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            with parquet.ParquetFile(path) as file:
                for batch in file.iter_batches(columns=source.names):
                    yield from imported(pa.table(batch).select(source.names)).to_batches()
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"cannot read {source.label}: {error}") from None

    return schema, batches()


def _load(engine: Engine, name: str, schema: pa.Schema, rows: Iterator[pa.RecordBatch]) -> None:
    """Stream the rows into a temporary table, which DuckDB can spill to disk."""
    failures: list[BaseException] = []

    def batches() -> Any:
        try:
            yield from rows
        except BaseException as error:
            failures.append(error)

    stream = f"{syntax.PRIVATE}_stream"
    engine.duck.register(stream, pa.RecordBatchReader.from_batches(schema, batches()))
    try:
        engine.duck.run(f"CREATE OR REPLACE TEMP TABLE {_DRAFT} AS FROM {stream}")
        if failures:
            raise failures[0]
        _adopt_draft(engine, name)
    finally:
        engine.duck.unregister(stream)
        engine.duck.run(f"DROP TABLE IF EXISTS {_DRAFT}")


def copy_in(engine: Engine, name: str) -> None:
    """Make a table of a registered view, so that it can be changed."""
    engine.duck.run(f"CREATE OR REPLACE TEMP TABLE {_DRAFT} AS FROM {types.quoted(name)}")
    _adopt_draft(engine, name)


def _adopt_draft(engine: Engine, name: str) -> None:
    unregister(engine, name)
    engine.duck.run(f"ALTER TABLE temp.main.{_DRAFT} RENAME TO {types.quoted(name)}")


def unregister(engine: Engine, name: str) -> None:
    """Remove whatever temporary table or view has this name, and so hides any other."""
    if name.lower() in engine.registered:
        del engine.registered[name.lower()]
        engine.duck.unregister(name)
    listed = "SELECT table_type FROM information_schema.tables WHERE table_catalog = 'temp'"
    for (kind,) in engine.duck.rows(f"{listed} AND lower(table_name) = ?", name.lower()):
        engine.duck.run(
            f"DROP {'VIEW' if kind == 'VIEW' else 'TABLE'} temp.main.{types.quoted(name)}"
        )


def register_function(
    engine: Engine,
    name: str,
    function: Callable[..., Any],
    signature: str | None,
    derivative: Callable[..., Any] | None,
) -> None:
    if not isinstance(name, str) or not name.isidentifier() or not callable(function):
        raise SqlError("register_function takes a name, such as 'softplus', and a function")
    name, table = name.lower(), engine.overloads.functions
    if name in engine.duck.catalog.functions:
        raise SqlError(f"there is already a function {name}: choose another name")
    if derivative is not None and not callable(derivative):
        raise SqlError(f"the derivative of {name} must be a function, not {derivative!r:.40}")
    entries = user_function(name, function, signature, derivative)
    replaced, table[name] = {name} & table.keys(), entries
    # A file's versions outlast the registering that each new connection has to repeat.
    invalidation.changed(engine, replaced)
