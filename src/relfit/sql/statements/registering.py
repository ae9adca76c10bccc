"""Brings Python's tables and functions into a connection."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from relfit import data
from relfit.errors import SqlError
from relfit.sql.duck import syntax, types
from relfit.sql.engine import Engine
from relfit.sql.statements import invalidation, plain
from relfit.sql.table import Table, imported
from relfit.tensor.functions import each, shaped


def register_table(engine: Engine, name: str, source: data.Data) -> None:
    if (table := _in_memory(source)) is None:
        _load(engine, name, data.read(source))
    else:
        if not table.num_columns:
            raise SqlError(f"the table for {name} has no columns")
        table = imported(table)
        plain.unregister(engine, name)
        engine.duck.register(name, table)
        schema = engine.duck.describe(f"FROM {types.quoted(name)}")
        engine.registered[name.lower()] = Table.of(schema, table) if _is_plain(table) else None
    invalidation.changed(engine, {name.lower()})


def _in_memory(source: Any) -> pa.Table | None:
    """SQL has uses for decimals, structs and lists of text, which the reader would not keep."""
    if not isinstance(source, Mapping) and not hasattr(source, "__arrow_c_stream__"):
        return None
    try:
        if hasattr(source, "iloc"):
            return pa.Table.from_pandas(source.copy(), preserve_index=False)
        if isinstance(source, Mapping):
            copies = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in source.items()}
            return None if any(isinstance(v, str) for v in copies.values()) else pa.table(copies)
        return pa.table(source)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None


def _is_plain(table: pa.Table) -> bool:
    """Whether DuckDB would give these columns back as they are."""
    return all(
        pa.types.is_integer(kind)
        or kind in (pa.float32(), pa.float64(), pa.bool_(), pa.string())
        or (pa.types.is_struct(kind) and len(kind) == 1 and types.has_tensors(kind[0].name))
        for kind in table.schema.types
    )


def _load(engine: Engine, name: str, source: data.Source) -> None:
    """Stream the rows into a temporary table, which DuckDB can spill to disk."""
    failures: list[BaseException] = []

    def batches() -> Any:
        try:
            yield from source.batches()
        except BaseException as error:
            failures.append(error)

    stream, draft = f"{syntax.PRIVATE}_stream", f"{syntax.PRIVATE}_draft"
    engine.duck.register(stream, pa.RecordBatchReader.from_batches(source.schema(), batches()))
    try:
        engine.duck.run(f"CREATE OR REPLACE TEMP TABLE {draft} AS FROM {stream}")
        if failures:
            raise failures[0]
        plain.adopt(engine, draft, name)
    finally:
        engine.duck.unregister(stream)
        engine.duck.run(f"DROP TABLE IF EXISTS {draft}")


def register_function(
    engine: Engine, name: str, function: Callable[..., Any], signature: str | None
) -> None:
    if not isinstance(name, str) or not name.isidentifier() or not callable(function):
        raise SqlError("register_function takes a name, such as 'softplus', and a function")
    name, table = name.lower(), engine.overloads.functions
    if name in engine.duck.functions or (name in table and table[name][0].is_built_in):
        raise SqlError(f"there is already a function {name}: choose another name")
    kernel = _Guarded(function)
    if signature is None:
        entry = each(name, _arity(name, function), kernel, stacks=False, is_built_in=False)
    else:
        entry = shaped(name, signature, kernel, stacks=False, is_built_in=False)
    replaced, table[name] = {name} & table.keys(), [entry]
    # A file's versions outlast the registering that each new connection has to repeat.
    invalidation.changed(engine, replaced)


class _Guarded:
    """A user's function can neither change its arguments nor keep a hold on its result."""

    def __init__(self, function: Callable[..., Any]):
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        views = [x.view() if isinstance(x, np.ndarray) else x for x in arguments]
        for view in views:
            if isinstance(view, np.ndarray):
                view.flags.writeable = False
        result = np.array(self._function(*views))
        if result.dtype.kind not in "biuf":
            raise TypeError(f"it gave {result.tolist()!r:.40}, not numbers")
        return result


def _arity(name: str, function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
        count = sum(
            each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters
        )
    except ValueError:
        count = 0
    if not 1 <= (count := getattr(function, "nin", count)) <= 4:
        raise SqlError(f"give {name} a signature, such as '(n),(n)->()'")
    return int(count)
