"""Runs a plan a frame at a time, and frees each version after its last use.

Within a frame, a version with a program runs on the array engine. A run of the others becomes one
DuckDB query, in which each is a CTE, and only those that are read later leave DuckDB.
"""

import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from relfit import progress, system
from relfit.errors import Error, SqlError
from relfit.sql.compiler import Variant
from relfit.sql.duck import syntax, types
from relfit.sql.duck.table import Table
from relfit.sql.engine import Engine
from relfit.sql.scheduler.checking import check_values
from relfit.sql.scheduler.describe import Describer
from relfit.sql.scheduler.partitioning import Partitioning
from relfit.sql.scheduler.stored import StoredTables
from relfit.sql.versions.graph import VersionGraph
from relfit.tensor.backends.backlog import Backlog
from relfit.tensor.cpu import blas
from relfit.tensor.types import TensorError, UnsupportedError

# A query holds all its CTEs until it ends, so a larger version gets a query of its own.
_MAX_CHAINED_BYTES = 1 << 17
_MAX_REFUSALS = 3


@dataclass
class ExecutionStats:
    """What became of one variant's versions."""

    versions: int = 0
    on_arrays: int = 0
    seconds: float = 0.0
    refusals: int = 0
    refusal: str = ""
    partitioning: Sequence[Partitioning] = ()
    events: Counter[str] = field(default_factory=Counter)


class FrameRunner:
    """If `timed`, each version is finished before the next starts, so that its time is its own."""

    def __init__(self, engine: Engine, graph: VersionGraph, timed: bool = False):
        self._backlog = engine.on_device.backlog() if engine.on_device else Backlog()
        self._timed = timed
        self.describer = Describer(engine, graph)
        self.tallies: defaultdict[Variant, ExecutionStats] = defaultdict(ExecutionStats)
        self.queries = self.frames = 0
        if engine.sharded:
            engine.sharded.tasks.traffic.clear()
        else:
            system.keep_freed_memory()
        self._engine, self._graph = engine, graph
        self._chain: dict[int, Variant] = {}
        self._stored = StoredTables(engine)
        self._count_uses()

    def restart(self) -> None:
        """Take up the versions that the graph now has. A search does so for each of its windows."""
        self.describer.restart()
        self._count_uses()

    def _count_uses(self) -> None:
        graph = self._graph
        self._live: dict[int, Table] = dict(graph.kept)
        self._has_union = [rule.query.has_union for rule in graph.rules]
        uses = np.bincount(np.array(graph.roots, np.intp), minlength=len(graph)).astype(np.int32)
        np.add.at(uses, np.frombuffer(graph.inputs, np.int32), 1)
        self._uses = array("i", uses.tobytes())

    @property
    def live(self) -> Mapping[int, Table]:
        """The versions that have been computed, and are yet to be read."""
        return self._live

    def run(self, most_frames: int | None = None) -> list[Table]:
        """The versions that were asked for, of those in the first `most_frames`."""
        with self.running("computing", len(self._graph)) as advance:
            for frame in islice(self.describer.frames(), most_frames):
                self.compute(frame)
                advance(len(frame))
            return [self._live[root] for root in self._graph.roots if root in self._live]

    @contextmanager
    def running(self, description: str, total: int | None) -> Iterator[progress.Advance]:
        """`compute` is called inside this block. Schedules and stored tables last until it ends."""
        spiller = self._engine.duck.spiller
        try:
            with (
                progress.task(description, total) as advance,
                blas.limited(self._engine.settings.threads),
                np.errstate(all="ignore"),
                spiller.files.releasing() if spiller else nullcontext(),
            ):
                yield advance
        finally:
            self._backlog.clear()
            self._live.clear()
            self._stored.clear()
            for variant in self.tallies:
                if variant.program:
                    variant.program.forget()
                    self.tallies[variant].events += variant.program.events
                    variant.program.events.clear()

    def compute(self, frame: Sequence[int]) -> None:
        self._run_frame(frame)
        self._end_frame(frame)
        self.frames += 1
        if self._engine.settings.check_values:
            check_values(self._graph, frame[0], self._live[frame[0]])

    def release(self, root: int) -> None:
        """Let go of a version that was asked for."""
        self._uses[root] -= 1
        if not self._uses[root]:
            del self._live[root]

    def _run_frame(self, frame: Sequence[int]) -> None:
        graph, chain, live = self._graph, self._chain, self._live
        for version in frame:
            if version in graph.kept:
                continue
            inputs = graph.inputs_of(version)
            if self._has_union[graph.rule_of[version]]:
                self._run_chain()
                tables = self._united_inputs(version)
                self._run(version, self._variant(version, tables), tables)
                continue
            ready = [live[each] if each in live else chain[each] for each in inputs]
            variant = self.describer.variant(version, tuple([each.schema for each in ready]))
            if self._can_chain(variant):
                chain[version] = variant
            elif chain:
                self._run_chain()
                self._run_alone(version)
            else:
                self._run(version, variant, ready)  # type: ignore[arg-type]
        self._backlog.run()
        self._run_chain()

    def _end_frame(self, frame: Sequence[int]) -> None:
        """The workers do a whole frame's tasks at once."""
        if sharded := self._engine.sharded:
            try:
                sharded.tasks.end_frame()
            except TensorError as error:
                raise self.describer.blame(frame[-1], error) from error.__cause__

    def _variant(self, version: int, tables: Sequence[Table]) -> Variant:
        return self.describer.variant(version, tuple(table.schema for table in tables))

    def _can_chain(self, variant: Variant) -> bool:
        if variant.program and self.tallies[variant].refusals < _MAX_REFUSALS:
            return False
        size = variant.last_bytes
        return size is not None and size <= _MAX_CHAINED_BYTES and not variant.runs_alone

    def _run(self, version: int, variant: Variant, tables: list[Table]) -> None:
        started, tally = time.perf_counter(), self.tallies[variant]
        indices = self._graph.indices(version)
        dying = self._release(version)
        table = None
        if self._engine.sharded:
            self._engine.sharded.tasks.origin = version
        if variant.program and tally.refusals < _MAX_REFUSALS:
            try:
                stored = self._stored.read(variant, tables)
                table = variant.program.run(
                    self._engine.backend,
                    variant.schema,
                    tables + stored,
                    indices,
                    dying,
                    self._backlog,
                )
                if self._timed:
                    self._backlog.run()
                tally.on_arrays += 1
                tally.refusals = 0
                if self._engine.sharded:
                    tally.partitioning = list(Partitioning.of(table))
            except UnsupportedError as reason:
                if variant.bound is None:
                    error = SqlError(f"a gradient needs it on arrays, which cannot take {reason}")
                    raise self.describer.blame(version, error) from None
                tally.refusals += 1
                tally.refusal = str(reason)
            except Error as failure:
                raise self.describer.blame(version, failure) from failure.__cause__
        if table is None:
            table = self._query(version, variant, tables)
        spiller = self._engine.duck.spiller
        self._live[version] = spiller.admitted(table) if spiller else table
        tally.versions += 1
        tally.seconds += time.perf_counter() - started

    def _query(self, version: int, variant: Variant, tables: Sequence[Table]) -> Table:
        self.queries += 1
        try:
            table = self.describer.query(version, variant, tables)
            variant.last_bytes = table.nbytes if self._graph.rule(version).ranges else None
            return table.renamed(self.describer.rule(version).names(table.schema.names))
        except Error as error:
            raise self.describer.blame(version, error) from error.__cause__

    def _release(self, version: int) -> list[Table]:
        """Let go of the inputs that nothing else will read, and give them."""
        dying, uses = [], self._uses
        for each in self._graph.inputs_of(version):
            uses[each] -= 1
            if not uses[each] and each in self._live:
                dying.append(self._live.pop(each))
        return dying

    def _run_chain(self) -> None:
        if not self._chain:
            return
        chain = dict(self._chain)
        self._chain.clear()
        if len(chain) > 1 and self._run_together(chain):
            return
        for version in chain:
            self._run_alone(version)

    def _run_alone(self, version: int) -> None:
        tables = [self._live[each] for each in self._graph.inputs_of(version)]
        self._run(version, self._variant(version, tables), tables)

    def _run_together(self, chain: dict[int, Variant]) -> bool:
        """False if the query failed. Its versions are then run one by one, to find the culprit."""
        started, graph, duck = time.perf_counter(), self._graph, self._engine.duck
        reads = [each for version in chain for each in graph.inputs_of(version)]
        outside = [each for each in dict.fromkeys(reads) if each not in chain]
        leaving = [version for version in chain if self._uses[version] > reads.count(version)]
        names = {version: f"{syntax.PRIVATE}_version_{version}" for version in chain}
        try:
            with duck.reading([self._live[each] for each in outside]) as subqueries:
                sources = names | dict(zip(outside, subqueries, strict=True))
                ctes = ", ".join(self._ctes(chain, sources))
                tables = duck.several(f"WITH {ctes}", {names[v]: chain[v].schema for v in leaving})
        except Error:
            return False
        self._live.update(zip(leaving, tables, strict=True))
        self.queries += 1
        share = (time.perf_counter() - started) / len(chain)
        for version, variant in chain.items():
            self._release(version)
            self.tallies[variant].versions += 1
            self.tallies[variant].seconds += share
        for version, table in zip(leaving, tables, strict=True):
            chain[version].last_bytes = table.nbytes
        return True

    def _ctes(self, chain: dict[int, Variant], sources: dict[int, str]) -> Iterator[str]:
        for version, variant in chain.items():
            inputs = [sources[each] for each in self._graph.inputs_of(version)]
            assert variant.bound is not None
            query = syntax.filled(variant.bound.template, inputs, self._graph.indices(version))
            columns = ", ".join(map(types.quoted, variant.schema.names))
            yield f"{sources[version]} ({columns}) AS MATERIALIZED ({query})"

    def _united_inputs(self, version: int) -> list[Table]:
        return [
            self.describer.united(each, group, [self._live[x] for x in group])
            for each, group in self.describer.groups(version)
        ]
