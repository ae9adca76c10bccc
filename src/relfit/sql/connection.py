"""`connect`, and the connection that it gives."""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, Self, cast

import pyarrow as pa
from numpy.typing import NDArray

from relfit.errors import SqlError
from relfit.io import Data
from relfit.runtime import Runtime, Threads, parse_size
from relfit.sql.bind.prepare import parsed
from relfit.sql.duck.session import Duck
from relfit.sql.engine import Engine
from relfit.sql.files.reading import reading_of
from relfit.sql.parse import literals
from relfit.sql.parse.statements import (
    CreateRule,
    Explain,
    ModelStatement,
    Other,
    Select,
    Statement,
    parse,
)
from relfit.sql.settings import Settings
from relfit.sql.statements import models, plain, registering, rewriting
from relfit.sql.statements.computing import Computation
from relfit.sql.storage.typed_migration import OutdatedRuleError
from relfit.sql.versions.rules import Rule

if TYPE_CHECKING:
    from relfit.recommend import Recommender
    from relfit.regression import LambdaPath, Regression


def connect(
    path: str | os.PathLike[str] | None = None,
    *,
    cluster: Runtime | None = None,
    device: str = "cpu",
    seed: int = 0,
    threads: int | None = None,
    memory_limit: str | int | None = None,
    max_versions: int = Settings.max_versions,
) -> "Connection":
    """Open a database in memory, or the DuckDB file at `path`, which also keeps rules and models.

    `seed` selects the random draws, and `threads` is by default one for each core. A statement
    that needs more than `max_versions` versions is refused, as a recursion that may never end.

    Large tables of tensors lie on the workers of `cluster`. Each of those, or else this process,
    keeps at most `memory_limit` of them in memory, and the rest in its temporary folder. DuckDB
    gets half as much for its own tables and queries.

    With `device` "cuda" or "cuda:N", PyTorch computes the tensors on that GPU, which must hold
    them all. "torch-cpu" runs the same back end on the processor.

    >>> with connect() as db:
    ...     db.sql('''
    ...         CREATE TABLE fib[i:0...1] (n) AS SELECT i;
    ...         CREATE TABLE fib[i:2...] (n) AS SELECT a.n + b.n FROM fib[i-1] a, fib[i-2] b;
    ...         SELECT n FROM fib[$last]''', params={"last": 90}).to_pylist()
    [{'n': 2880067194370816120}]
    """
    settings = Settings(seed, Threads(threads).partitions, max_versions)
    budget = None if memory_limit is None else parse_size(memory_limit)
    if cluster is not None and not isinstance(cluster, Runtime):
        raise SqlError(f"cluster must be a relfit.Cluster, not {cluster!r:.80}")
    if not isinstance(device, str) or not re.fullmatch("cpu|torch-cpu|cuda(:[0-9]{1,4})?", device):
        raise SqlError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'torch-cpu', not {device!r:.80}")
    if device != "cpu" and (cluster or budget):
        raise SqlError(
            f"device={device!r} keeps every tensor on that device, and can neither spread them "
            f"nor spill them: leave out device, or {'cluster' if cluster else 'memory_limit'}"
        )
    with ExitStack() as on_failure:
        duck = on_failure.enter_context(closing(Duck(path, settings.threads)))
        connection = Connection(Engine(duck, settings, cluster, budget, device))
        on_failure.pop_all()
    return connection


class Connection:
    """A database with rules and tensors. Threads may share it, and take turns."""

    def __init__(self, engine: Engine):
        self._engine: Engine | None = engine
        self._lock = threading.RLock()

    def sql(self, script: str, params: Mapping[str, object] | None = None) -> pa.Table:
        """Run statements, and give the last one's rows, with tensors as (nested) lists.

        `params` has a value for each `$name`. A rule remembers those given when it is created,
        and takes a new value from any later call that gives one.
        """
        result = pa.table({})
        for result in self.results(script, params):  # noqa: B007
            pass
        return result

    def results(
        self, script: str, params: Mapping[str, object] | None = None
    ) -> Iterator[pa.Table]:
        """As `sql`, but run one statement at a time, and yield the rows of each."""
        if not isinstance(script, str):
            raise SqlError(f"a script must be text, not {type(script).__name__}")
        with self._using():
            parameters = literals.checked(params)
            statements = parse(script)
        for statement in statements:
            with self._using() as engine, _advising(engine):
                result = _run_migrating(engine, statement, parameters)
            yield result

    def register(
        self, name: str, data: "Data | NDArray[Any] | Regression[Any] | LambdaPath | Recommender"
    ) -> None:
        """Make `data`, which is anything that `relfit.read` takes, a table of this connection.

        The rows of a NumPy array with 2 or 3 dimensions are vectors or matrices. As a column of a
        dict it has that column's name, and alone it gives the table (ROW, VEC) or (ROW, MAT).

        Given a fitted model, it keeps a copy in the database, as CREATE OR REPLACE MODEL does.
        """
        if not isinstance(name, str) or not name:
            raise SqlError(f"a name must be text, not {name!r}")
        with self._using() as engine:
            engine.refresh()
            if hasattr(type(data), "_from_record"):
                models.keep(engine, name, data, {})
            else:
                registering.register_table(engine, name, cast(Data, data))

    def model(self, name: str) -> "Regression[Any] | LambdaPath | Recommender":
        """A copy of one of the database's models."""
        with self._using() as engine:
            return engine.models.copy(str(name))

    def register_function(
        self,
        name: str,
        function: Callable[..., Any],
        signature: str | None = None,
        derivative: Callable[..., Any] | None = None,
    ) -> None:
        """Add a pure function of tensors. It gets NumPy arrays and numbers, a row at a time.

        `signature` gives its types and shapes, as in `"(m,n),(n)->(m)"`. With none, the function
        works by element.

        `derivative` lets GRADIENT go through it. For a function that works by element, it takes the
        same arguments and gives the slope. With a signature, it takes the result's gradient and
        then the arguments, and gives theirs. For several arguments it gives a tuple.

        >>> with connect() as db:
        ...     db.register_function("reversed", lambda v: v[::-1], "(n)->(n)")
        ...     db.sql("SELECT reversed(vector([1, 2])) AS v").to_pylist()
        [{'v': [2.0, 1.0]}]
        """
        with self._using() as engine:
            engine.refresh()
            registering.register_function(engine, name, function, signature, derivative)

    def close(self) -> None:
        """Close the database, and let go of its workers. An open transaction is rolled back."""
        with self._lock:
            if self._engine:
                self._engine.close()
            self._engine = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _using(self) -> Iterator[Engine]:
        with self._lock:
            if self._engine is None:
                raise SqlError("this connection is closed: open another with relfit.connect")
            try:
                engine = self._engine
                with _room_for_deep_trees(), engine.duck.interruptible(), engine.using_device():
                    yield engine
            except RecursionError:
                raise SqlError("a statement is nested too deeply: split it into rules") from None
            except MemoryError:
                raise SqlError("there is not enough memory for this statement") from None


@contextmanager
def _room_for_deep_trees() -> Iterator[None]:
    """DuckDB takes expressions 1,000 deep, and walking each level takes several Python frames."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, 15_000))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


@contextmanager
def _advising(engine: Engine) -> Iterator[None]:
    """To DuckDB, an indexed table does not exist."""
    try:
        yield
    except SqlError as error:
        found = re.search(r"Table with name (.+) does not exist!", error.message)
        if not found or (name := found[1].strip('"')) not in engine.rules:
            raise
        advice = f"{name} is an indexed table: read one of its versions, such as {name}[0]"
        raise SqlError(error.message[: found.start()] + advice, error.place) from None


def _run_migrating(engine: Engine, statement: Statement, parameters: Mapping[str, Any]) -> pa.Table:
    """A statement changes nothing before its versions are computed, so it can start again."""
    while True:
        try:
            return _run_with_files(engine, statement, parameters)
        except OutdatedRuleError as outdated:
            engine.rewrite(outdated.rule, outdated.text)


def _run_with_files(
    engine: Engine, statement: Statement, parameters: Mapping[str, Any]
) -> pa.Table:
    if not (isinstance(statement, Other) and plain.ends_transaction(statement)):
        engine.refresh()
    reading = reading_of(statement, engine.rules)
    try:
        with engine.files.statement(reading):
            result = _run(engine, statement, parameters)
            engine.files.check_described(result)
            return result
    finally:
        if reading.paths:  # By the next statement, their columns may have changed.
            engine.forget_compiled()


def _run(engine: Engine, statement: Statement, parameters: Mapping[str, Any]) -> pa.Table:
    match statement:
        case CreateRule():
            for query in statement.query, *statement.query.conditions:
                parsed(engine.duck, query)
            with engine.transaction():
                engine.rules.add(statement, Rule.of(statement, parameters))
            return pa.table({})
        case ModelStatement():
            models.run(engine, statement, parameters)
            return pa.table({})
        case Other():
            return plain.run_other(engine, statement, parameters)
        case Explain(inner, analyze, whole):
            if _is_plain(engine, inner, parameters):
                return plain.run_as_written(engine, whole, parameters)
            return Computation(
                engine, inner, parameters, "analyze" if analyze else "explain"
            ).explain()
        case Select(query) if _is_plain(engine, statement, parameters):
            return plain.run_as_written(engine, query, parameters)
    return Computation(engine, statement, parameters).run()


def _is_plain(engine: Engine, statement: Statement, parameters: Mapping[str, Any]) -> bool:
    if not isinstance(statement, Select) or statement.needs_a_plan:
        return False
    return rewriting.rewritten(engine, statement.query, parameters) is None
