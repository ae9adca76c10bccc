"""What a connection's statements share: the database, the rules, and what has been compiled."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

from relfit.errors import require
from relfit.runtime import Runtime, Threads
from relfit.sql.bind.overloads import Overloads
from relfit.sql.compiler import Compiled
from relfit.sql.duck.session import Duck
from relfit.sql.duck.spilling import Spiller
from relfit.sql.duck.table import Table
from relfit.sql.files import spelling
from relfit.sql.files.tables import FileTables
from relfit.sql.models import functions
from relfit.sql.models.catalog import Models
from relfit.sql.parse.query import Query
from relfit.sql.settings import Settings
from relfit.sql.storage.inputs import Inputs
from relfit.sql.storage.layout import DatabaseLayout
from relfit.sql.storage.persistence import Persistence
from relfit.sql.versions.graph import Searcher, VersionGraph
from relfit.sql.versions.rules import Rule, Rules, spelled
from relfit.tensor.backends.numpy import NumpyBackend
from relfit.tensor.sharding.backend import ShardedBackend
from relfit.tensor.sharding.task_graph import TaskGraph

if TYPE_CHECKING:
    from relfit.tensor.backends.torch.backend import TorchBackend

# Stands for a limit in the driver of a cluster, which should hold no large table.
_USUAL_LIMIT = 1 << 30


def _on_device(device: str, local: NumpyBackend) -> "TorchBackend":
    require("torch", "gpu")
    from relfit.tensor.backends.torch.backend import TorchBackend

    return TorchBackend(device, local)


class Engine:
    """`registered` has the tables in Python's memory, and their rows if those are ready to use."""

    def __init__(
        self,
        duck: Duck,
        settings: Settings,
        cluster: Runtime | None,
        memory_limit: int | None,
        device: str,
    ):
        self.duck = duck
        self.settings = self.first_settings = settings
        self.cluster, self.memory_limit = cluster, memory_limit
        self.files = FileTables(duck)
        self.inputs = Inputs(duck)
        layout = DatabaseLayout(duck)
        self.models = Models(layout)
        self._persistence = Persistence(layout) if duck.is_file else None
        self.local = NumpyBackend(settings.threads)
        self.sharded = None
        if cluster or memory_limit:
            group = (cluster or Threads()).group(memory_limit=memory_limit or math.inf)
            self.sharded = ShardedBackend(TaskGraph(group), memory_limit, self.local)
            duck.spiller = Spiller((memory_limit or _USUAL_LIMIT) // 8)
        if memory_limit:
            duck.limit_memory(memory_limit // 2)
        self.on_device = None if device == "cpu" else _on_device(device, self.local)
        self.backend = self.on_device or self.sharded or self.local
        self.rules = Rules()
        self.overloads = Overloads(duck, settings.seed)
        self.registered: dict[str, Table | None] = {}
        self._compiled: dict[Rule, Compiled] = {}
        self.derived: dict[object, Any] = {}
        """The rules that gradients have made or gone through, and their variants."""
        duck.seed(settings.seed)

    def configure(self, **changes: Any) -> None:
        settings = dataclasses.replace(self.settings, **changes)
        if "threads" in changes:
            self.duck.run(f"SET threads = {settings.threads}")
        self.settings = settings
        if self.settings.seed != self.overloads.seed:
            self.overloads.seed = self.settings.seed
            self.rules.forget_readers(None)
        if "seed" in changes:
            self.duck.seed(self.settings.seed)
        self.local.threads = self.settings.threads
        if self.sharded:
            self.sharded.spread_from(self.settings.spread_from)
        self.forget_compiled()

    def close(self) -> None:
        self.duck.close()
        if self.sharded:
            self.sharded.tasks.group.close()

    def using_device(self) -> AbstractContextManager[None]:
        """A statement runs inside this block."""
        backend = self.on_device
        return backend.device.in_use(self.settings.threads) if backend else nullcontext()

    def refresh(self) -> None:
        """Before a statement, take up the rules of the file if they are not those in hand."""
        if self._persistence and (rules := self._persistence.current(self.rules)) is not self.rules:
            self.rules = rules
            self.forget_compiled()

    def rewrite(self, rule: Rule, text: str) -> None:
        """Give a stored rule another text that has its meaning, so that its versions stay."""
        assert self._persistence
        with self.duck.transaction():
            self._persistence.rewrite(self.rules, rule, text)

    def forget_stale(self) -> None:
        """Drop the materialised versions whose inputs have changed."""
        if stale := self.rules.stale(self.inputs.have_changed):
            with self.transaction():
                self.rules.forget_kept(stale)
            self.forget_compiled()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A change, and its effect on the rules and versions, reach the file together."""
        try:
            with self.duck.transaction():
                yield
                if self._persistence:
                    self._persistence.save(self.rules)
        except BaseException:
            self.after_rollback()
            raise

    def after_rollback(self) -> None:
        self.duck.forget_defined()
        self.forget_compiled()

    def filled(self, query: Query, parameters: Mapping[str, Any]) -> Query:
        """The query as DuckDB must see it: ML functions written out, and paths marked."""
        query = spelling.respelled(self.duck, query)
        if not query.calls:
            return query
        return functions.filled(self.duck, self.models, query, parameters, self.files.current)

    def version_graph(
        self, parameters: Mapping[str, Any], searcher: Searcher | None = None
    ) -> VersionGraph:
        return VersionGraph(self.rules, parameters, self.settings.max_versions, searcher)

    def compiled(self, rule: Rule, parameters: Mapping[str, Any]) -> Compiled:
        values, known = rule.values(parameters), self._compiled.get(rule)
        if known is None or spelled(known.parameters) != spelled(values):
            known = Compiled(rule, self.filled(rule.query, values), values, self.overloads)
            if rule.table:
                self._compiled[rule] = known
        return known

    @cached_property
    def definitions(self) -> list[tuple[str, str]]:
        """The name and the SQL of each view and macro."""
        return self.duck.catalog.definitions()

    def forget_compiled(self) -> None:
        """For whenever a name in a rule may have come to mean something else."""
        self._compiled.clear()
        self.derived.clear()
        vars(self).pop("definitions", None)
        self.duck.catalog.forget("list_tables", "described", "changed_meanings")
