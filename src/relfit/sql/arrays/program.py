"""Runs a rule's graph, and replays its schedule for as long as the keys stay the same.

The schedule is all that follows from the values that selections, joins and groupings read: row
numbers, groups, and the keys of the result. It is looked up by exactly those values, so it cannot
be stale. Whatever depends on a tensor is no part of it, and is computed each time.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from relfit.sql.arrays import foreign, relational
from relfit.sql.arrays.backlog import Backlog
from relfit.sql.arrays.nodes import (
    GROUPS,
    INPUTS,
    PAIRS,
    ROWS,
    VARIABLES,
    Node,
    Operation,
    Routine,
    ordered,
)
from relfit.sql.arrays.tape import Tape, record
from relfit.sql.duck import types
from relfit.sql.duck.table import Opaque, Table
from relfit.sql.duck.types import TENSORS, Schema
from relfit.tensor.columns.column import Store, Tensors
from relfit.tensor.update import Update

# A longer column is known by its identity, which is cheaper than its contents.
_COMPARED_ROWS = 512
_MAX_SCHEDULES, _MAX_SCHEDULED_ROWS, _MAX_TAPES = 1024, 200_000, 16
_ROOTS = (INPUTS, VARIABLES)
_CHOICES = (ROWS, PAIRS, GROUPS)


class Stored(NamedTuple):
    """Some columns of one of DuckDB's tables or views."""

    path: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def query(self) -> str:
        columns = ", ".join(map(types.quoted, self.columns))
        return f"SELECT {columns} FROM {'.'.join(map(types.quoted, self.path))}"


@dataclass
class _Schedule:
    """`tapes` has the kernel calls for each layout of the tensors, where they can be recorded."""

    values: list[Any]
    tapes: dict[Hashable, Tape | None] = field(default_factory=dict)


class Program:
    """The last of `outputs` is the number of rows. `events` counts what it did, for EXPLAIN.

    It runs in stages: the constants, once; the keys; the schedule, for new keys; the rest of what
    needs no tensor's value; and the kernels.
    """

    def __init__(
        self, outputs: Sequence[Node], stored: Sequence[Stored], notes: list[str], replay: bool
    ):
        self.stored, self.notes, self._replay = stored, notes, replay
        self.events: Counter[str] = Counter()
        nodes = ordered(outputs, _ROOTS)
        constant = _following(nodes, set())
        keys = _keys(nodes, constant) if replay else []
        scheduled = _following(nodes, {*constant, *keys}) - constant
        early = _early(nodes, outputs)

        def read_outside(inside: Set[Node]) -> list[Node]:
            read = {*outputs, *(arg for x in nodes if x not in inside for arg in x.args)}
            return [each for each in nodes if each in inside and each in read]

        constants, schedule, given = map(read_outside, (constant, scheduled, early))
        self._find_constants = Routine((), constants)
        self._find_keys = Routine([*_ROOTS, *constants], keys)
        self._find_schedule = Routine([*constants, *keys], schedule)
        self._find_given = Routine([*_ROOTS, *constants, *keys, *schedule], given)
        self._kernels = Routine(given, outputs)
        self._diverted: Routine | None = None
        self._fixed = [each in constant or each in scheduled or each in keys for each in given]
        self._tensors = [k for k, each in enumerate(given) if each.type in TENSORS]
        self._varying = [
            k for k, x in enumerate(given) if not self._fixed[k] and x.type not in TENSORS
        ]
        self._passed_on = [k for k, x in enumerate(outputs) if x.type in TENSORS and x in early]
        self._constants: list[Any] | None = None
        self._schedules: dict[Hashable, _Schedule] = {}
        self._scheduled_rows = 0
        asks = [x for x in nodes if x.op in foreign.QUERIES and x not in constant]
        self.asks_duckdb = bool(asks)
        notes += [f"not fused: DuckDB computes {len(asks)} of its parts"] * bool(asks)
        if any(x.type in _CHOICES and x.op is not relational.keyed_by for x in self._kernels.nodes):
            notes.append("not replayed: which rows it takes depends on a tensor's value")

    def divert(self, change: Callable[[Operation], Operation]) -> None:
        """Change the kernels into ones that may leave their results on workers."""
        self._diverted = self._kernels.mapped(change)

    def run(
        self,
        schema: Schema,
        tables: Sequence[Table],
        indices: Sequence[int],
        dying: Sequence[Table],
        backlog: Backlog | None = None,
    ) -> Table:
        """`dying` are the tables that nothing will read again. Kernels may wait in `backlog`."""
        if (constants := self._constants) is None:
            constants = self._constants = self._find_constants.run()
        keys = self._find_keys.run(tables, indices, *constants)
        signature = tuple(map(_fingerprint, keys))
        schedule = known = self._schedules.get(signature)
        if schedule is None:
            schedule = self._keep(signature, self._find_schedule.run(*constants, *keys))
        elif keys:
            self.events["replayed the schedule"] += 1
        given = self._find_given.run(tables, indices, *constants, *keys, *schedule.values)
        layout = None
        if known and self._replay and self._kernels.nodes and not self._any_remote(given):
            layout = tuple([given[k].layout for k in self._tensors])
            if self._varying:
                layout += tuple([_layout(given[k]) for k in self._varying])
            if tape := known.tapes.get(layout):
                *columns, count = self._played(tape, given, tables, dying, backlog)
                return Table(schema, count, columns)
        if backlog and self._kernels.nodes:
            backlog.run()
        results = self._settled((self._diverted or self._kernels).run(*given), tables, dying)
        tapes = schedule.tapes
        is_new = layout is not None and layout not in tapes
        if is_new and len(tapes) < _MAX_TAPES and not self._any_remote(results):
            tapes[layout] = record(self._kernels, given, self._fixed, results)
        return Table(schema, results[-1], results[:-1])

    def _any_remote(self, values: Sequence[Any]) -> bool:
        """A tape calls its kernels in this process."""
        return bool(self._diverted) and any(
            isinstance(x, Tensors) and x.store.is_remote for x in values
        )

    def _keep(self, signature: Hashable, values: list[Any]) -> _Schedule:
        rows = sum(len(getattr(x, "ids", x)) for x in values if not isinstance(x, int | Table))
        is_full = len(self._schedules) >= _MAX_SCHEDULES
        if is_full or self._scheduled_rows + rows > _MAX_SCHEDULED_ROWS:
            self.forget()
        self._scheduled_rows += rows
        return self._schedules.setdefault(signature, _Schedule(values))

    def forget(self) -> None:
        self._schedules.clear()
        self._scheduled_rows = 0

    def _played(
        self,
        tape: Tape,
        given: list[Any],
        tables: Sequence[Table],
        dying: Sequence[Table],
        backlog: Backlog | None,
    ) -> list[Any]:
        overwrite = []
        stores = [given[k].store for k in self._tensors] if tape.bases else []
        for k in tape.bases:
            store = given[k].store
            is_alone = stores.count(store) == 1 and not self._passed_on and given[k].is_distinct
            if is_alone and _is_spare(store, tables, dying):
                overwrite.append(k)
                self.events["updated in place"] += 1
        self.events["replayed the kernel calls"] += 1
        if backlog and tape.known:
            values = backlog.add(tape, given, overwrite)
        else:
            if backlog:
                backlog.run()
            values = tape.run(given, overwrite)
            for k, layout, _ in tape.tensors:
                values[k] = Tensors(Store(values[k]), None, layout)
        return self._settled(values, tables, dying) if self._passed_on else values

    def _settled(
        self, values: list[Any], tables: Sequence[Table], dying: Sequence[Table]
    ) -> list[Any]:
        """Apply the updates, and note which memory is now shared between columns."""
        readers: list[Store] = []
        for k, value in enumerate(values):
            if isinstance(value, Update):
                readers += [value.base.store, *value.change.store.reads]
            elif isinstance(value, Tensors):
                values[k] = value = value.compacted()
                readers.append(value.store)
        for k, value in enumerate(values):
            if isinstance(value, Update | Tensors):
                store = value.base.store if isinstance(value, Update) else value.store
                is_free = readers.count(store) == 1 and _is_spare(store, tables, dying)
                if isinstance(value, Update):
                    self.events["updated in place" if is_free else "updated a copy"] += 1
                    values[k] = value.apply(is_free)
                else:
                    store.owned = is_free
        return values


def _is_spare(store: Store, tables: Sequence[Table], dying: Sequence[Table]) -> bool:
    """Whether nothing will read this store once the rule has run, but for the rule's result."""
    return store.owned and not [x for x in tables if x not in dying and store in x.stores()]


def _following(nodes: Sequence[Node], given: Set[Node]) -> set[Node]:
    """The nodes, other than tensors, whose values follow from those of `given` alone."""
    found: set[Node] = set()
    for each in nodes:
        follows = all(arg in found or arg in given for arg in each.args)
        if follows and each not in given and each.type not in TENSORS:
            found.add(each)
    return found


def _early(nodes: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """What needs no tensor's value: that includes reading tensors, and passing them on."""
    early = _following(nodes, {*_ROOTS})
    early |= {x for x in nodes if x.op is relational.column_of and x.args[0] in early}
    return early | {x for x in outputs if x.op is relational.gather and early.issuperset(x.args)}


def _keys(nodes: Sequence[Node], constant: Set[Node]) -> list[Node]:
    """The columns and counts that decide which rows are taken, and the functions of the indices.

    `WHERE batch = i % 10` has the key `i % 10`, not `i`, so ten schedules serve all versions.
    """
    of_indices = _following(nodes, {VARIABLES, *constant})
    reads = (relational.column_of, relational.count_of)
    sources = {
        each
        for each in nodes
        if each.type not in TENSORS
        and each not in constant
        and (each.op in reads or (each in of_indices and each.uniform))
    }
    known = _following(nodes, sources | constant)
    choices = [each for each in nodes if each in known and each.type in _CHOICES]
    read = {arg for each in ordered(choices, sources | constant) for arg in each.args}
    return [each for each in nodes if each in sources and each in read]


def _layout(value: Any) -> Hashable:
    """All that a tape assumes about a value that is not a tensor."""
    if isinstance(value, int) or not hasattr(value, "nulls"):
        return None
    return len(value), value.nulls is None, isinstance(value, Opaque)


def _fingerprint(key: Any) -> Hashable:
    if isinstance(key, int):
        return key
    if (known := key.memo.get("fingerprint")) is None:
        if len(key) > _COMPARED_ROWS:
            known = object()
        elif isinstance(key, Opaque):
            known = tuple(key.array.to_pylist()) if pa.types.is_string(key.array.type) else object()
        else:
            known = key.values.tobytes(), None if key.nulls is None else key.nulls.tobytes()
        key.memo["fingerprint"] = known
    fingerprint: Hashable = known
    return fingerprint
