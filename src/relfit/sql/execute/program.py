"""Runs a rule's plan in two stages: what needs no tensor's value, and then the kernels.

The first stage remembers its joins and groups by their keys. The second is traced when its rows and
shapes come a second time, and replayed from then on.
"""

from collections import Counter
from collections.abc import Hashable, Sequence, Set
from typing import Any, NamedTuple

from relfit.sql.duck import types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.table import Table
from relfit.sql.duck.types import Schema
from relfit.sql.execute.replay import Replay, layout
from relfit.sql.execute.routine import Routine
from relfit.sql.execute.tensors import PendingUpdate, settle
from relfit.sql.plan import operators as ops
from relfit.sql.plan.nodes import CHOICES, Node, Plan, following, ordered
from relfit.tensor.backends.backlog import Backlog
from relfit.tensor.backends.base import Backend
from relfit.tensor.backends.tracing import MAX_ROWS, Tracer, UntraceableError
from relfit.tensor.columns.column import Store, Tensors

_MAX_REPLAYS, _MAX_UNTRACEABLE = 256, 4
_UPDATES = ops.Update, ops.ScatterUpdate
# These may take or give tensors, but do no arithmetic on them.
_MOVES = (
    *(ops.Field, ops.Gather, ops.Broadcast, ops.Only, ops.Guard, ops.NotNull, ops.Cast, ops.Sql),
    *(ops.IsNull, ops.Length, ops.Refine, ops.Top, ops.MembersWith, ops.ZeroFill),
)


class StoredColumns(NamedTuple):
    """Some columns of one of DuckDB's tables or views."""

    path: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def query(self) -> str:
        columns = ", ".join(map(types.quoted, self.columns)) or "true"
        return f"SELECT {columns} FROM {'.'.join(map(types.quoted, self.path))}"


class Program:
    """It takes `inputs` versions, and then `stored`. `events` counts what it did, for EXPLAIN.

    A sum of products in one of the `lazy` columns is left for its reader to compute.
    """

    def __init__(
        self, duck: Duck, plan: Plan, inputs: int, replays: bool, lazy: Set[int] = frozenset()
    ):
        self.plan, self.events = plan, Counter[str]()
        nodes, outputs = plan.nodes(), plan.outputs
        self.stored, places = _inputs(nodes, inputs)
        kernels = following(nodes, filter(_computes_tensors, nodes))
        # DuckDB needs the tensors' values, which a trace does not have.
        self._replays = replays and not any(
            isinstance(x.op, ops.Sql | ops.Subquery) for x in kernels
        )
        read = (arg for node in nodes if node in kernels for arg in node.args)
        self._given = given = list(dict.fromkeys(arg for arg in read if arg not in kernels))
        self._computed = [k for k, output in enumerate(outputs) if output in kernels]
        self._lazy = {place for place, k in enumerate(self._computed) if k in lazy}
        self._passed = [k for k, x in enumerate(outputs) if x.rank and x not in kernels]
        early = [ops.Total()() if output in kernels else output for output in outputs]
        self._constants = _constants(nodes) - kernels
        remembered = self._constants | (_remembered(nodes) - kernels if replays else set())
        self._early = Routine(duck, (), [*early, *given], places, remembered)
        self._kernels = Routine(duck, given, [outputs[k] for k in self._computed])
        self._tensors = [k for k, node in enumerate(given) if node.rank]
        self._long = [k for k, node in enumerate(given) if node.is_column or node.type in CHOICES]
        bases = {node.args[0] for node in nodes if isinstance(node.op, _UPDATES)}
        self._bases = [k for k, node in enumerate(given) if node in bases]
        self._known: dict[Hashable, Replay | bool] = {}
        self._untraceable = 0
        changing = following(nodes, (x for x in nodes if isinstance(x.op, ops.Version | ops.Index)))
        self.asks_duckdb = [x for x in changing if isinstance(x.op, ops.Sql | ops.Subquery)]

    def run(
        self,
        backend: Backend,
        schema: Schema,
        tables: Sequence[Table],
        indices: Sequence[int],
        dying: Sequence[Table],
        backlog: Backlog,
    ) -> Table:
        """`dying` are the tables that nothing will read again. Kernels may wait in `backlog`."""
        values = self._early.run(backend, tables, indices)
        width = len(values) - len(self._given)
        outputs, given = values[:width], values[width:]
        del values

        def is_spare(store: Store) -> bool:
            """Whether nothing will read a store once the rule has run, but for its result."""
            return store.owned and not [x for x in tables if x not in dying and store in x.stores()]

        passed = []
        for k in self._passed:
            outputs[k] = outputs[k].compacted()
            passed += outputs[k].store.reads
        if self._computed:
            results = self._run_kernels(backend, given, is_spare, passed, backlog)
            for k, result in zip(self._computed, results, strict=True):
                outputs[k] = result
        for k in self._passed:
            store = outputs[k].store
            store.owned = passed.count(store) == 1 and is_spare(store)
        count = outputs.pop()
        return Table(schema, count, outputs[: len(schema.names)], saved=outputs)

    def _run_kernels(
        self,
        backend: Backend,
        given: list[Any],
        is_spare: Any,
        passed: list[Store],
        backlog: Backlog,
    ) -> list[Any]:
        key, stores = None, [given[k].store for k in self._tensors]
        if self._is_worth_tracing(given) and all(map(backlog.takes, stores)):
            spare = self._spare(given, stores, is_spare, passed) if self._bases else ()
            key = spare, *map(layout, given, self._given)
            replay = self._known.get(key, False)
            if replay is True:
                replay = self._known[key] = self._traced(backlog.tracer(), given, spare)
            if isinstance(replay, Replay):
                self.events["replayed the kernel calls"] += 1
                if spare:
                    self.events["updated in place"] += len(spare)
                return replay.run(backend, given, backlog)
        backlog.run()
        results = self._kernels.run(backend, (), (), *given)
        for result in results:
            if isinstance(result, PendingUpdate):
                store = result.base.store
                how = "in place" if is_spare(store) else "a copy"
                self.events[f"updated {how if backlog.takes(store) else 'by tasks'}"] += 1
        results = settle(backend, results, is_spare, passed, self._lazy)
        is_local = all(backlog.takes(x.store) for x in results if isinstance(x, Tensors))
        if key is not None and is_local and key not in self._known:
            if len(self._known) >= _MAX_REPLAYS:
                self._known.clear()
                self._untraceable += (
                    not self.events["replayed the kernel calls"] and _MAX_UNTRACEABLE
                )
            self._known[key] = True
        return results

    def _is_worth_tracing(self, given: Sequence[Any]) -> bool:
        if not self._replays or self._untraceable >= _MAX_UNTRACEABLE:
            return False
        lengths = [len(given[k]) for k in self._long]
        return max(lengths, default=0) <= MAX_ROWS

    def _spare(
        self, given: Sequence[Any], stores: list[Store], is_spare: Any, passed: list[Store]
    ) -> tuple[int, ...]:
        """The bases that may be overwritten. A trace cannot see two columns share a store."""
        readers = [*passed, *(each for store in stores for each in store.reads)]
        alone = (k for k in self._bases if readers.count(given[k].store) == 1)
        return tuple([k for k in alone if is_spare(given[k].store)])

    def _traced(self, tracer: Tracer, given: Sequence[Any], spare: Sequence[int]) -> Replay | bool:
        try:
            replay = Replay(tracer, self._kernels.run, self._given, given, spare, self._lazy)
        except UntraceableError:
            self._untraceable += 1
            return False
        self._untraceable = -_MAX_REPLAYS
        return replay

    def forget(self) -> None:
        """At the end of a statement, after which tables may change."""
        choices = [memo for node, memo in self._early.memos.items() if node.type in CHOICES]
        self.events["found rows anew"] += max((memo.misses for memo in choices), default=0)
        for node, memo in self._early.memos.items():
            if node not in self._constants:
                memo.reset()
        self._known.clear()
        self._untraceable = 0


def _inputs(nodes: Sequence[Node], versions: int) -> tuple[list[StoredColumns], dict[Node, int]]:
    """Only the columns that are used are read from DuckDB's tables."""
    places = {node: node.op.number for node in nodes if isinstance(node.op, ops.Version)}
    stored: list[StoredColumns] = []
    for table in nodes:
        if isinstance(table.op, ops.Stored):
            places[table] = versions + len(stored)
            fields = {
                x: x.op.name for x in nodes if isinstance(x.op, ops.Field) and table in x.args
            }
            places |= {field: k for k, field in enumerate(fields)}
            stored.append(StoredColumns(table.op.path, tuple(fields.values())))
    return stored, places


def _computes_tensors(node: Node) -> bool:
    has_tensors = node.rank or any(arg.rank for arg in node.args)
    is_count = isinstance(node.op, ops.Aggregate) and node.op.name == "count"
    return bool(has_tensors) and not isinstance(node.op, _MOVES) and not is_count


def _constants(nodes: Sequence[Node]) -> set[Node]:
    """What is the same in every statement."""

    def varies(node: Node) -> bool:
        if isinstance(node.op, ops.Subquery):
            return node.op.reads_tables or not node.op.is_pure
        return isinstance(node.op, ops.Version | ops.Stored | ops.Index)

    return set(nodes) - following(nodes, filter(varies, nodes))


def _remembered(nodes: Sequence[Node]) -> set[Node]:
    """Choices of rows, keys, and what DuckDB computes, unless they follow from a version's floats.

    Those would be new each time. Arithmetic on an index is too, and is quicker than a look-up.
    """
    changing = following(nodes, (x for x in nodes if isinstance(x.op, ops.Version | ops.Index)))
    fresh: set[Node] = set()
    for node in nodes:
        is_impure = isinstance(node.op, ops.Subquery) and not node.op.is_pure
        is_new = node.rank or (node.is_real and node in changing and isinstance(node.op, ops.Field))
        # These look at a column, and give what is usually the same again.
        ends = isinstance(node.op, ops.Refine | ops.IsNull | ops.Length | ops.MembersWith)
        if is_impure or is_new or (not ends and not fresh.isdisjoint(node.args)):
            fresh.add(node)
    kinds = ops.Gather, ops.Broadcast, ops.Concatenate, ops.Sql, ops.Subquery, ops.GroupSizes
    wanted = [x for x in nodes if x.type in CHOICES or isinstance(x.op, kinds) or x not in changing]
    return {
        node
        for node in ordered(node for node in wanted if node not in fresh)
        if fresh.isdisjoint([node, *node.args])
        and not isinstance(node.op, ops.Version | ops.Index | ops.Field)
        and not (node.is_uniform and node in changing and not isinstance(node.op, ops.Sql))
    }
