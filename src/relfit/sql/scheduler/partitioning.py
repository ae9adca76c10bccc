"""Where a table's tensors lie, for EXPLAIN."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from relfit.runtime import format_size
from relfit.sql.duck.table import Table
from relfit.tensor.columns.column import Numbers, Tensors
from relfit.tensor.sharding.backend import Sharded
from relfit.tensor.sharding.batched import Batched
from relfit.tensor.sharding.tasks import Task


@dataclass(frozen=True)
class Partitioning:
    """Where one of a table's columns lies. It holds no block, and so keeps none alive.

    `keys` has each block's keys, or is None if the blocks are batches of rows.
    """

    name: str
    tasks: Sequence[Task | None]
    keys: Mapping[str, list[int]] | None

    @classmethod
    def of(cls, table: Table) -> Iterator["Partitioning"]:
        if not any(store.is_remote for store in table.stores()):
            return
        named = dict(zip(table.schema.names, table.columns, strict=False))
        numbers = {name: x for name, x in named.items() if isinstance(x, Numbers)}
        for name, column in named.items():
            if not isinstance(column, Tensors):
                continue
            if isinstance(store := column.store, Sharded):
                blocks = store.backend.blocks(column)
                keys = {key: x.values.tolist() for key, x in numbers.items()}
                yield cls(name, [x and store.backend.tasks.task(x) for x in blocks], keys)
            elif isinstance(store, Batched):
                yield cls(name, list(map(store.owner.tasks.task, store.batches)), None)

    def __str__(self) -> str:
        sizes: dict[int, int] = {}
        for task in self.tasks:
            if task and task.shard is not None:
                sizes[task.shard] = sizes.get(task.shard, 0) + task.size
        how = self._method(len(sizes))
        held = ", ".join(f"{format_size(size)} on worker {k}" for k, size in sorted(sizes.items()))
        return f"{self.name} is {how}: {held}" if sizes else f"{self.name} is never computed"

    def _method(self, holders: int) -> str:
        if self.keys is None:
            return f"hashed into {len(self.tasks)} batches of rows"
        shards = [task and task.shard for task in self.tasks]
        deciding = [
            name
            for name, values in self.keys.items()
            if len(set(zip(values, shards, strict=True))) == len(set(values))
        ]
        by = deciding[0] if deciding else ", ".join(self.keys)
        return f"partitioned by {by}" if holders > 1 and by else "in one place"
