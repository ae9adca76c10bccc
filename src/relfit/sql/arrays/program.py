"""Runs a rule's graph, and replays its schedule for as long as the keys stay the same.

The schedule is all that follows from the values that selections, joins and groupings read: row
numbers, groups, and the keys of the result. It is looked up by exactly those values, so it cannot
be stale. Whatever depends on a tensor is no part of it, and is computed each time.
"""

from collections import Counter
from collections.abc import Hashable, Sequence, Set
from typing import Any, NamedTuple

import pyarrow as pa

from relfit.sql import types
from relfit.sql.arrays import foreign, relational
from relfit.sql.arrays.nodes import GROUPS, INPUTS, PAIRS, ROWS, VARIABLES, Node, Routine, ordered
from relfit.sql.table import Column, Opaque, Table
from relfit.sql.types import TENSORS, Schema
from relfit.tensor.column import Store, Tensors
from relfit.tensor.update import Update

# A longer column is known by its identity, which is cheaper than its contents.
_COMPARED_ROWS = 512
_MOST_SCHEDULES, _MOST_SCHEDULED_ROWS = 1024, 200_000
_ROOTS = (INPUTS, VARIABLES)


class Stored(NamedTuple):
    """Some columns of one of DuckDB's tables or views."""

    path: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def query(self) -> str:
        columns = ", ".join(map(types.quoted, self.columns))
        return f"SELECT {columns} FROM {'.'.join(map(types.quoted, self.path))}"


class Program:
    """The last of `outputs` is the number of rows. `events` counts what it did, for EXPLAIN."""

    def __init__(
        self, outputs: Sequence[Node], stored: Sequence[Stored], notes: list[str], replay: bool
    ):
        self.stored, self.notes = stored, notes
        self.events: Counter[str] = Counter()
        nodes = ordered(outputs, _ROOTS)
        constant = _following(nodes, ())
        keys = _keys(nodes, constant) if replay else []
        scheduled = _following(nodes, {*constant, *keys}) - constant

        def read_outside(inside: Set[Node]) -> list[Node]:
            read = {*outputs, *(arg for x in nodes if x not in inside for arg in x.args)}
            return [each for each in nodes if each in inside and each in read]

        constants, schedule = read_outside(constant), read_outside(scheduled)
        self._find_constants = Routine((), constants)
        self._find_keys = Routine([*_ROOTS, *constants], keys)
        self._find_schedule = Routine([*constants, *keys], schedule)
        self._compute = Routine([*_ROOTS, *constants, *keys, *schedule], outputs)
        self._constants: list[Any] | None = None
        self._schedules: dict[Hashable, list[Any]] = {}
        self._scheduled_rows = 0
        self._has_tensors = any(output.type in TENSORS for output in outputs)
        asks = [
            x for x in nodes if x.op in (foreign.expression, foreign.subquery) and x not in constant
        ]
        self.asks_duckdb = bool(asks)
        notes += [f"not fused: DuckDB computes {len(asks)} of its parts"] * bool(asks)
        if replay and any(x.type in (ROWS, PAIRS, GROUPS) for x in self._compute.nodes):
            notes.append("not replayed: which rows it takes depends on a tensor's value")

    def run(
        self,
        schema: Schema,
        tables: Sequence[Table],
        indices: Sequence[int],
        dying: Sequence[Table],
    ) -> Table:
        """`dying` are the tables that nothing will read again."""
        if self._constants is None:
            self._constants = self._find_constants()
        keys = self._find_keys(tables, indices, *self._constants)
        signature = tuple(map(_fingerprint, keys))
        if (schedule := self._schedules.get(signature)) is None:
            schedule = self._record(signature, self._find_schedule(*self._constants, *keys))
        elif keys:
            self.events["replayed"] += 1
        *columns, count = self._compute(tables, indices, *self._constants, *keys, *schedule)
        return Table(
            schema, count, self._settled(columns, tables, dying) if self._has_tensors else columns
        )

    def _record(self, signature: Hashable, schedule: list[Any]) -> list[Any]:
        rows = sum(len(getattr(x, "ids", x)) for x in schedule if not isinstance(x, int | Table))
        if (
            self._scheduled_rows + rows > _MOST_SCHEDULED_ROWS
            or len(self._schedules) >= _MOST_SCHEDULES
        ):
            self.forget()
        self._scheduled_rows += rows
        self._schedules[signature] = schedule
        return schedule

    def forget(self) -> None:
        self._schedules.clear()
        self._scheduled_rows = 0

    def _settled(
        self, values: list[Any], tables: Sequence[Table], dying: Sequence[Table]
    ) -> list[Column]:
        """Apply the updates, and note which memory is now shared between columns."""
        readers: list[Store] = []
        for k, value in enumerate(values):
            if isinstance(value, Update):
                readers += [value.base.store, *value.change.store.reads]
            elif isinstance(value, Tensors):
                values[k] = value = value.compacted()
                readers.append(value.store)
        holders = {store: table for table in tables for store in table.stores()}
        for k, value in enumerate(values):
            if isinstance(value, Update):
                store = value.base.store
                is_last = store not in holders or holders[store] in dying
                overwrite = store.owned and is_last and readers.count(store) == 1
                self.events["updated in place" if overwrite else "updated a copy"] += 1
                values[k] = value.apply(overwrite)
            elif isinstance(value, Tensors):
                store = value.store
                if readers.count(store) > 1 or (store in holders and holders[store] not in dying):
                    store.owned = False
        return values


def _following(nodes: Sequence[Node], given: Set[Node] | tuple[()]) -> set[Node]:
    """The nodes, other than tensors, whose values follow from those of `given` alone."""
    found: set[Node] = set()
    for each in nodes:
        follows = all(arg in found or arg in given for arg in each.args)
        if follows and each not in given and each.type not in TENSORS:
            found.add(each)
    return found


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
    choices = [each for each in nodes if each in known and each.type in (ROWS, PAIRS, GROUPS)]
    read = {arg for each in ordered(choices, sources | constant) for arg in each.args}
    return [each for each in nodes if each in sources and each in read]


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
