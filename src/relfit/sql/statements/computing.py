"""SELECT, EXECUTE, MATERIALIZE and EXPLAIN: the statements that need a plan."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.errors import Place, SqlError
from relfit.sql.duck import types
from relfit.sql.duck.table import Table
from relfit.sql.engine import Engine
from relfit.sql.parse.indices import Indices, Range, compiled, enumeration
from relfit.sql.parse.query import Query, Reference
from relfit.sql.parse.statements import Materialize, Select
from relfit.sql.scheduler import explain
from relfit.sql.scheduler.describe import Describer
from relfit.sql.scheduler.scheduler import Scheduler
from relfit.sql.versions.rules import Rule


class Computation:
    """The plan for a statement, or for several queries that have no loops."""

    def __init__(
        self,
        engine: Engine,
        asked: Select | Materialize | Sequence[Query],
        parameters: Mapping[str, Any],
    ):
        engine.forget_stale()
        self._engine, self._parameters = engine, parameters
        self._graph = engine.version_graph(parameters)
        self._loops = asked.loops if isinstance(asked, Select) else ()
        self._wanted: list[Reference] = []
        self._references = asked.references if isinstance(asked, Materialize) else ()
        if isinstance(asked, Materialize):
            for reference in asked.references:
                self._ask_to_keep(reference, asked.loops)
        else:
            for query in [asked.query] if isinstance(asked, Select) else asked:
                rule = Rule.asking(query, self._loops)
                self._graph.ask_query(rule, self._turns(rule.ranges, rule.place))
        self._graph.unroll()

    def _turns(self, ranges: Sequence[Range], place: Place) -> Iterator[Indices]:
        most = self._engine.settings.max_versions
        try:
            turns = compiled(enumeration(ranges, 0), 0, self._parameters)()
            for count, turn in enumerate(turns):
                if count >= most:
                    advice = f"raise the limit with SET max_versions = {most * 10}"
                    raise SqlError(f"this asks for more than {most:,} versions: {advice}", place)
                yield turn
        except ArithmeticError as error:
            raise SqlError(str(error), place) from None

    def _ask_to_keep(self, reference: Reference, loops: tuple[Range, ...]) -> None:
        for turn in self._turns(loops + reference.ranges, reference.place):
            try:
                self._graph.ask_version(reference, turn[len(loops) :])
            except ArithmeticError as error:
                raise SqlError(str(error), reference.place) from None
            self._wanted.append(reference)

    def run(self) -> pa.Table:
        return self._run(Scheduler(self._engine, self._graph))

    def tables(self) -> list[Table]:
        """The rows of each query."""
        return Scheduler(self._engine, self._graph).run()

    def rows(self) -> Table:
        scheduler = Scheduler(self._engine, self._graph)
        return self._united(scheduler, scheduler.run())

    def explain(self, analyze: bool) -> pa.Table:
        if analyze:
            started, scheduler = (
                time.perf_counter(),
                Scheduler(self._engine, self._graph, timed=True),
            )
            self._run(scheduler)
            lines = explain.analyze(scheduler, time.perf_counter() - started)
        else:
            lines = explain.explain(Describer(self._engine, self._graph))
        return pa.table([list(lines)], schema=explain.PLAN)

    def _run(self, scheduler: Scheduler) -> pa.Table:
        if self._references:
            self._materialize(scheduler)
            return pa.table({})
        return self._united(scheduler, scheduler.run()).exported()

    def _materialize(self, scheduler: Scheduler) -> None:
        engine = self._engine
        behind = {each: list(engine.rules.behind(each.table)) for each in self._references}
        stamps = {each: self._stamps(rules) for each, rules in behind.items()}
        every_rule = [rule for rules in behind.values() for rule in rules]
        with engine.inputs.watching(every_rule, self._parameters) as opened:
            tables = scheduler.run()
        opened += engine.files.current.paths
        # A file that no text names cannot be traced to one reference, so it counts for them all.
        unnamed = engine.inputs.file_stamps(opened, besides=stamps.values())
        with engine.transaction():
            self._keep(tables, {each: unnamed | own for each, own in stamps.items()})

    def _stamps(self, rules: Sequence[Rule]) -> dict[str, str]:
        """A version also follows from whatever the materialised ones before it read."""
        names = {rule.table.lower() for rule in rules}
        earlier = [kept.stamps for name, kept in self._engine.rules.all_kept() if name in names]
        known = {key: stamp for each in earlier for key, stamp in each.items() if stamp}
        return known | self._engine.inputs.stamps(rules, self._parameters, known)

    def _united(self, scheduler: Scheduler, tables: Sequence[Table]) -> Table:
        """The rows of all the turns, each after the values of the loops' variables."""
        loops, roots = self._loops, self._graph.roots
        rows = scheduler.united(roots, tables) if roots else Table(types.schema((), ()), 0, [])
        if not loops:
            return rows
        turns = np.array([self._graph.indices(root) for root in roots], np.int64)
        counts = np.array([table.count for table in tables], np.intp)
        values = [pa.array(x.repeat(counts)) for x in turns.reshape(len(roots), len(loops)).T]
        names = (*(str(loop.variable) for loop in loops), *rows.schema.names)
        schema = types.schema(names, ("BIGINT",) * len(loops) + rows.schema.types)
        return Table(schema, rows.count, arrays=[*values, *rows.arrays])

    def _keep(self, tables: Sequence[Table], stamps: Mapping[Reference, dict[str, str]]) -> None:
        versions: dict[Reference, dict[Indices, Table]] = {}
        for reference, root, table in zip(self._wanted, self._graph.roots, tables, strict=True):
            table.protect()
            versions.setdefault(reference, {})[self._graph.indices(root)] = table
        for reference, kept in versions.items():
            self._engine.rules.keep(reference, kept, self._parameters, stamps[reference])
