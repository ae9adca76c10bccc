"""The DuckDB connection: its parser, its binder, and running queries over tables in memory."""

import itertools
import json
import math
import os
import re
import secrets
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from inspect import Parameter, Signature
from typing import Any, Concatenate, ParamSpec, TypeVar

import duckdb
import numpy as np
import pyarrow as pa

from relfit.errors import Error, SqlError
from relfit.sql.duck import syntax, types
from relfit.sql.duck.catalog import Catalog
from relfit.sql.duck.spilling import Spiller, limited
from relfit.sql.duck.syntax import PRIVATE, Tree
from relfit.sql.duck.table import UHUGEINT, Table, whole
from relfit.sql.duck.types import Schema
from relfit.tensor.types import Type

Given = ParamSpec("Given")
Result = TypeVar("Result")

_BATCH_ROWS, _TENSOR_BATCH_ROWS = 1 << 17, 1 << 11
# With less, DuckDB has no room for the buffers of a join or a sort that spills.
_MIN_MEMORY = 256_000_000
_NO_MEMORY = (
    "DuckDB is out of memory: {}. It gets half of the connection's memory_limit, if there is one. "
    "Raise that, or give DuckDB alone more, as with SET memory_limit = '8GB'."
)


class DuckError(Error):
    """DuckDB's complaint. `details` has what it knows: `position`, `error_subtype`, `call`."""

    def __init__(self, message: str, details: Mapping[str, str]):
        super().__init__(message)
        self.details = details
        self.position = int(details["position"]) if "position" in details else None

    @classmethod
    def of(cls, error: Exception) -> "DuckError":
        text, details = str(error), {}
        with suppress(ValueError, KeyError):
            found = json.loads(text[text.index("{") :])
            text, details = found["exception_message"], found
        text = re.split(r"\n\s*(?:LINE \d+:|Candidate functions:|Possible solutions:)", text)[0]
        if isinstance(error, duckdb.OutOfMemoryException):
            text = _NO_MEMORY.format(text.strip())
        return cls(types.advised(types.readable(text.strip())), details)


def _repaired(
    method: "Callable[Concatenate[Duck, Given], Result]",
) -> "Callable[Concatenate[Duck, Given], Result]":
    """Call the method again for as long as `repair` removes the cause of its error."""

    @wraps(method)
    def call(duck: "Duck", /, *given: Given.args, **named: Given.kwargs) -> Result:
        while True:
            try:
                return method(duck, *given, **named)
            except DuckError as error:
                if not duck.repair(error):
                    raise

    return call


def _carrying(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """The same rows, in types that Arrow can hold."""
    kinds = list(map(str, relation.types))
    if (carried := list(map(types.carried, kinds))) == kinds:
        return relation
    return relation.project(", ".join(types.cast(f"#{k}", x) for k, x in enumerate(carried, 1)))


def _with_decimals(carried: pa.DataType, kind: Any) -> pa.DataType:
    """Arrow's type for one of DuckDB's, with a decimal in the place of each UHUGEINT."""

    def field(old: pa.Field, k: int) -> pa.Field:
        return old.with_type(_with_decimals(old.type, kind.children[k][1]))

    match kind.id:
        case "uhugeint":
            return UHUGEINT
        case "list" | "array":
            return pa.list_(field(carried.value_field, 0), getattr(carried, "list_size", -1))
        case "map":
            return pa.map_(field(carried.key_field, 0), field(carried.item_field, 1))
        case "struct" | "tuple" if "UHUGEINT" in str(kind):
            return pa.struct([field(old, k) for k, old in enumerate(carried)])
    return carried


class Duck:
    def __init__(self, path: str | os.PathLike[str] | None, threads: int):
        config: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": threads}
        self._failure: BaseException | None = None
        self.repair: Callable[[DuckError], bool] = lambda error: False
        self.spiller: Spiller | None = None
        self._cleanup = ExitStack()
        self._is_interrupted = False
        self._defined: dict[object, str] = {}
        self._numbers = itertools.count()
        self._redefinable: dict[object, Callable[[pa.Array], pa.Array]] = {}
        where = ":memory:" if path is None else os.path.expanduser(path)  # noqa: PTH111
        self.is_file = not where.startswith(":memory:")
        self.catalog = Catalog(self.rows, is_pristine=path is None)
        self.identity = secrets.token_hex(8)
        try:
            self._db = duckdb.connect(where, config=config)
        except duckdb.Error as error:
            raise SqlError(f"cannot open {where}: {DuckError.of(error)}") from None
        # Without the second, a table's name could find a variable in relfit's own frames.
        self.run("SET errors_as_json = true; SET python_enable_replacements = false")
        self.run("SET enable_progress_bar = false")
        # The binder learns types from DuckDB's refusals, which must not abort a transaction.
        self.run("SET default_transaction_invalidation_policy = SYNTACTIC_ERRORS_DO_NOT_INVALIDATE")
        for name, rank in (("vector", 1), ("matrix", 2)):
            self.run(f"CREATE TEMP TYPE {name} AS {types.SPELLING[Type(rank, np.float64)]}")

    def seed(self, seed: int) -> None:
        """Seed DuckDB's own `random()`."""
        self.rows("SELECT setseed(?)", seed % 2**31 / 2**31)

    def limit_memory(self, nbytes: int) -> None:
        """Beyond that DuckDB spills: beside its file, or else in a private folder."""
        self.rows("SET memory_limit = ?", f"{max(nbytes, _MIN_MEMORY)}B")
        if not self.is_file:
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="relfit-"))
            self.rows("SET temp_directory = ?", folder)

    def close(self) -> None:
        with self._cleanup:
            self._db.close()

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """After Ctrl-C, DuckDB waits for its other threads, so our functions there must stop."""

        def interrupt(*signal_and_frame: object) -> None:
            self._is_interrupted = True
            raise KeyboardInterrupt

        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        self._failure, self._is_interrupted = None, False
        try:
            yield
        except (duckdb.Error, RuntimeError, OSError) as error:
            if isinstance(error, RecursionError):
                raise
            with suppress(duckdb.Error):
                self._db.abort()
            failure = self._failure
            is_interrupted = self._is_interrupted or isinstance(failure, KeyboardInterrupt)
            if is_interrupted or "Query interrupted" in str(error):
                self._db.interrupt()
                raise KeyboardInterrupt from None
            if failure and PRIVATE + "_failed" in str(error):
                raise failure from failure.__cause__
            raise DuckError.of(error) from None

    @_repaired
    def rows(self, sql: str, *parameters: object) -> list[Any]:
        with self._translating():
            return self._db.execute(sql, parameters).fetchall()

    @_repaired
    def run(self, sql: str, parameters: Mapping[str, object] | None = None) -> pa.Table | None:
        with self._translating():
            relation = self._db.sql(sql, params=parameters or None)
            if relation is None:
                return None
            kinds = list(map(str, relation.types))
            if not any("UHUGEINT" in kind for kind in kinds):
                return relation.to_arrow_table()
            rows = _carrying(relation).to_arrow_table().rename_columns(relation.columns)
        return self.with_numbers(rows, kinds)

    def with_numbers(self, rows: pa.Table, kinds: Sequence[str]) -> pa.Table:
        """A result in which each UHUGEINT, which left DuckDB as text, is a decimal of 39 digits."""
        for k, kind in enumerate(kinds):
            if "UHUGEINT" in kind:
                parsed = self._db.sqltype(kind.replace(types.NULL, "BIGINT"))
                column = rows[k].cast(_with_decimals(rows[k].type, parsed))
                rows = rows.set_column(k, rows.column_names[k], column)
        return rows

    def parse(self, sql: str) -> Tree | None:
        """None for a query that has no tree, as a PIVOT has none until its values are known."""
        parsed = json.loads(self.rows("SELECT json_serialize_sql(?)", sql)[0][0])
        if parsed["error"] and parsed["error_type"] == "parser":
            raise DuckError(parsed["error_message"], parsed)
        if parsed["error"] or len(parsed["statements"]) != 1:
            return None
        tree: Tree = parsed["statements"][0]["node"]
        return tree

    def print(self, *trees: Tree) -> list[str]:
        """DuckDB reads back no more than 256 levels, so deeper parts are printed on their own."""
        parts: list[Tree] = []
        shallow = [syntax.pruned(tree, parts) for tree in trees]
        wrapped = [{"error": False, "statements": [{"node": tree}]} for tree in shallow]
        given = list(map(json.dumps, wrapped))
        texts = [text for (text,) in self.rows("SELECT json_deserialize_sql(unnest(?))", given)]
        if not parts:
            return texts
        printed = self.print(*(syntax.select([part]) for part in parts))
        return [syntax.grafted(text, printed) for text in texts]

    def describe(self, sql: str) -> Schema:
        rows = self.rows(f"DESCRIBE {sql}")
        return types.schema(tuple(row[0] for row in rows), tuple(row[1] for row in rows))

    def check(self, change: str) -> Schema:
        """Bind a statement that DESCRIBE refuses. Its errors have the positions of `describe`."""
        self.rows(f"EXPLAIN  {change}")
        return types.schema((), ())

    @_repaired
    def query(self, sql: str, most_bytes: int | None = None) -> Table:
        """Past `most_bytes`, it is unsupported. Tensors that can spill do not count."""
        with self._translating():
            relation = self._db.sql(sql)
            schema = types.schema(tuple(relation.columns), tuple(map(str, relation.types)))
            relation = _carrying(relation)
            if most_bytes is None and self.spiller is None:
                return Table.of(schema, relation.to_arrow_table())
            tensors = {k for k, kind in enumerate(schema.types) if kind in types.TENSORS}
            rows = _TENSOR_BATCH_ROWS if tensors else _BATCH_ROWS
            counted = set(range(len(schema.types))) - (tensors if self.spiller else set())
            with relation.to_arrow_reader(rows) as reader:
                batches = limited(reader, counted, most_bytes or math.inf)
                if self.spiller:
                    return self.spiller.table(schema, reader.schema, batches)
                return Table.of(schema, pa.Table.from_batches(batches, reader.schema))

    @_repaired
    def several(self, prefix: str, sources: Mapping[str, Schema]) -> list[Table]:
        """The rows of several of the CTEs in `prefix`, from one query that gives each as a list."""
        lists = (
            f"(SELECT list(struct_pack({', '.join(map(types.quoted, schema.names))})) FROM {name})"
            for name, schema in sources.items()
        )
        with self._translating():
            relation = self._db.sql(f"{prefix} SELECT {', '.join(lists)}")
            kinds: list[Any] = relation.types
            tables = []
            packed = zip(relation.to_arrow_table().columns, kinds, sources.values(), strict=True)
            for column, kind, schema in packed:
                rows = whole(column).flatten()
                found = tuple(str(field) for _, field in kind.children[0][1].children)
                tables.append(
                    Table(types.schema(schema.names, found), len(rows), None, rows.flatten())
                )
            return tables

    @contextmanager
    def reading(self, tables: Sequence[Table]) -> Iterator[list[str]]:
        """A subquery for each table, good until the block ends."""
        names = {id(table): f"{PRIVATE}_input_{k}" for k, table in enumerate(tables)}
        try:
            for table in {id(table): table for table in tables}.values():
                arrays = {f"c{k}": array for k, array in enumerate(table.arrays)}
                self.register(names[id(table)], pa.table(arrays))
            yield [types.selection(table.schema, names[id(table)]) for table in tables]
        finally:
            for name in names.values():
                with suppress(DuckError):  # A failed transaction refuses all but ROLLBACK.
                    self.unregister(name)

    def apply(
        self,
        template: str,
        tables: Sequence[Table],
        values: Sequence[int] = (),
        most_bytes: int | None = None,
    ) -> Table:
        with self.reading(tables) as subqueries:
            return self.query(syntax.filled(template, subqueries, values), most_bytes)

    def register(self, name: str, data: object) -> None:
        with self._translating():
            self._db.register(name, data)

    @contextmanager
    def registered(self, data: object) -> Iterator[str]:
        """A name for Arrow data, good until the block ends."""
        self.register(name := f"{PRIVATE}_rows_{next(self._numbers)}", data)
        try:
            yield name
        finally:
            with suppress(DuckError):
                self.unregister(name)

    def unregister(self, name: str) -> None:
        with self._translating():
            self._db.unregister(name)

    def define(
        self,
        key: object,
        function: Callable[..., pa.Array],
        given: Sequence[str] | None,
        result: str,
    ) -> str:
        """The name of a SQL function over Arrow arrays. It is made once for each `key`.

        With no types `given`, it takes one argument of any type.
        """

        def guarded(*columns: pa.ChunkedArray) -> pa.Array:
            try:
                if self._is_interrupted:
                    raise KeyboardInterrupt
                with np.errstate(all="ignore"):
                    return function(*map(whole, columns))
            except BaseException as error:
                self._failure = error
                raise RuntimeError(PRIVATE + "_failed") from None

        if key not in self._defined:
            name = f"{PRIVATE}_function_{next(self._numbers)}"
            # DuckDB counts a function's parameters.
            slots = [
                Parameter(f"x{k}", Parameter.POSITIONAL_ONLY)
                for k in range(1 if given is None else len(given))
            ]
            vars(guarded)["__signature__"] = Signature(slots)
            kinds: Any = given and list(map(self._db.sqltype, given))
            options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
            with self._translating():
                self._db.create_function(name, guarded, kinds, self._db.sqltype(result), **options)
            self._defined[key] = name
        return self._defined[key]

    def redefine(self, key: object, function: Callable[[pa.Array], pa.Array], result: str) -> str:
        """As `define` for one argument of any type, but the latest `function` for a key is used."""
        self._redefinable[key] = function
        return self.define(key, lambda given: self._redefinable[key](given), None, result)

    def forget_defined(self) -> None:
        """A rollback takes with it the functions that were defined in its transaction."""
        self._defined.clear()

    @_repaired
    def relation(self, sql: str) -> duckdb.DuckDBPyRelation:
        """A query that has yet to run."""
        with self._translating():
            return self._db.sql(sql)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, unless it is already inside a transaction."""
        if self.rows("SELECT txid_current()") == self.rows("SELECT txid_current()"):
            yield
            return
        try:
            self.rows("BEGIN")
            yield
            self.rows("COMMIT")
        except BaseException:
            with suppress(DuckError):  # A COMMIT that fails has rolled back already.
                self.rows("ROLLBACK")
            raise
