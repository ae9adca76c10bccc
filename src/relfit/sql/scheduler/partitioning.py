"""Where a table's blocks lie, for EXPLAIN."""

from collections.abc import Iterator
from dataclasses import dataclass

from relfit.runtime import format_size
from relfit.sql.duck.table import Table
from relfit.tensor.columns.column import Numbers, Tensors
from relfit.tensor.sharding.backend import Sharded
from relfit.tensor.sharding.tasks import Task


@dataclass(frozen=True)
class Partitioning:
    """Where one of a table's columns lies. It holds no block, and so keeps none alive."""

    name: str
    tasks: list[Task | None]
    keys: dict[str, list[int]]

    @classmethod
    def of(cls, table: Table) -> Iterator["Partitioning"]:
        if not any(isinstance(store, Sharded) for store in table.stores()):
            return
        named = dict(zip(table.schema.names, table.columns, strict=False))
        keys = {name: x.values.tolist() for name, x in named.items() if isinstance(x, Numbers)}
        for name, column in named.items():
            if isinstance(column, Tensors) and isinstance(column.store, Sharded):
                backend = column.store.backend
                blocks = backend.blocks(column)
                yield cls(name, [x and backend.tasks.task(x) for x in blocks], keys)

    def __str__(self) -> str:
        shards = [task and task.shard for task in self.tasks]
        sizes: dict[int, int] = {}
        for task in self.tasks:
            if task and task.shard is not None:
                sizes[task.shard] = sizes.get(task.shard, 0) + task.size
        deciding = [
            name
            for name, values in self.keys.items()
            if len(set(zip(values, shards, strict=True))) == len(set(values))
        ]
        by = deciding[0] if deciding else ", ".join(self.keys)
        how = f"partitioned by {by}" if len(sizes) > 1 and by else "in one place"
        held = ", ".join(f"{format_size(size)} on worker {k}" for k, size in sorted(sizes.items()))
        return f"{self.name} is {how}: {held}" if sizes else f"{self.name} is never computed"
