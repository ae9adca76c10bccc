"""SELECT, EXECUTE, MATERIALIZE and EXPLAIN: the statements that need a plan."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa

from relfit.errors import Place, SqlError
from relfit.sql.duck import types
from relfit.sql.duck.table import Table
from relfit.sql.engine import Engine
from relfit.sql.parse.indices import Indices
from relfit.sql.parse.query import Query, Reference
from relfit.sql.parse.statements import Materialize, Select
from relfit.sql.scheduler import explain
from relfit.sql.scheduler.describe import Describer
from relfit.sql.scheduler.runner import FrameRunner
from relfit.sql.scheduler.search import Searches
from relfit.sql.versions.rules import Rule

Asked = TypeVar("Asked")


class Computation:
    """The plan for a statement, or for several queries that have no loops.

    Making it runs the searches of its FIRSTs, unless its `purpose` is only to explain it.
    """

    def __init__(
        self,
        engine: Engine,
        asked: Select | Materialize | Sequence[Query],
        parameters: Mapping[str, Any],
        purpose: Literal["run", "explain", "analyze"] = "run",
    ):
        engine.forget_stale()
        self._engine, self._parameters, self._purpose = engine, parameters, purpose
        self._searches = Searches(engine, parameters, purpose == "explain", purpose == "analyze")
        self._graph = self._searches.graph()
        self._loops = asked.loops if isinstance(asked, Select | Materialize) else ()
        self._wanted: list[Reference] = []
        self._references = asked.query.references if isinstance(asked, Materialize) else ()
        self._queries = [asked.query] if isinstance(asked, Select | Materialize) else asked

    def _unroll(self) -> None:
        for query in self._queries:
            rule = Rule.asking(query, self._loops)
            if self._references:
                self._ask_to_keep(rule)
            else:
                self._graph.ask_query(rule, self._turns(rule))
        self._graph.unroll()
        self._searches.held.clear()

    def _scheduler(self) -> FrameRunner:
        self._unroll()
        return FrameRunner(self._engine, self._graph, timed=self._purpose == "analyze")

    def _turns(self, rule: Rule) -> Iterator[Indices]:
        try:
            turns = self._graph.enumeration(rule.ranges, 0, self._parameters)()
            yield from self._limited(turns, rule.place)
        except ArithmeticError as error:
            raise SqlError(str(error), rule.place) from None

    def _limited(self, asked: Iterable[Asked], place: Place) -> Iterator[Asked]:
        most = self._engine.settings.max_versions
        for count, each in enumerate(asked):
            if count >= most:
                advice = f"raise the limit with SET max_versions = {most * 10}"
                raise SqlError(f"this asks for more than {most:,} versions: {advice}", place)
            yield each

    def _ask_to_keep(self, rule: Rule) -> None:
        reads = (each for turn in self._turns(rule) for each in self._graph.reads((rule, turn)))
        for reference, indices in self._limited(reads, self._references[0].place):
            try:
                self._graph.ask_version(reference, indices)
            except ArithmeticError as error:
                raise SqlError(str(error), reference.place) from None
            self._wanted.append(reference)

    def run(self) -> pa.Table:
        if self._references:
            self._materialize()
            return pa.table({})
        rows = self.rows()
        return self._engine.duck.with_numbers(rows.exported(), rows.schema.types)

    def tables(self) -> list[Table]:
        """The rows of each query."""
        return self._scheduler().run()

    def rows(self) -> Table:
        scheduler = self._scheduler()
        return self._united(scheduler, scheduler.run())

    def explain(self) -> pa.Table:
        lines = self._analysis() if self._purpose == "analyze" else self._outline()
        return pa.table([list(lines)], schema=explain.PLAN)

    def _analysis(self) -> Iterator[str]:
        started = time.perf_counter()
        if self._references:
            scheduler = self._materialize()
        else:
            scheduler = self._scheduler()
            self._united(scheduler, scheduler.run())
        seconds = time.perf_counter() - started
        for answer in self._searches.answers.values():
            yield f"{answer.question.rule.heading} is {answer.position}:"
            yield from (f"  {x}" for x in explain.outcomes(answer.scheduler, answer.seconds))
        yield from explain.analyze(scheduler, seconds)

    def _outline(self) -> Iterator[str]:
        self._unroll()
        for question in list(self._searches.questions.values()):
            graph = self._searches.first_window(question)
            yield f"{question.rule.heading} is taken to be {question.low}. Its search starts with:"
            yield from (f"  {x}" for x in explain.explain(Describer(self._engine, graph)))
        yield from explain.explain(Describer(self._engine, self._graph))

    def _materialize(self) -> FrameRunner:
        engine = self._engine
        behind = {each: list(engine.rules.behind(each.table)) for each in self._references}
        every_rule = [rule for rules in behind.values() for rule in rules]
        stamps = {each: self._stamps(rules) for each, rules in behind.items()}
        with engine.inputs.watching(every_rule, self._parameters) as opened:
            scheduler = self._scheduler()
            tables = scheduler.run()
        opened += engine.files.current.paths
        # A file that no text names cannot be traced to one reference, so it counts for them all.
        unnamed = engine.inputs.file_stamps(opened, besides=stamps.values())
        with engine.transaction():
            self._keep(tables, {each: unnamed | own for each, own in stamps.items()})
        return scheduler

    def _stamps(self, rules: Sequence[Rule]) -> dict[str, str]:
        """A version also follows from whatever the materialised ones before it read."""
        names = {rule.table.lower() for rule in rules}
        earlier = [kept.stamps for name, kept in self._engine.rules.all_kept() if name in names]
        known = {key: stamp for each in earlier for key, stamp in each.items() if stamp}
        return known | self._engine.inputs.stamps(rules, self._parameters, known)

    def _united(self, scheduler: FrameRunner, tables: Sequence[Table]) -> Table:
        """The rows of all the turns, each after the values of the loops' variables."""
        loops, roots = self._loops, self._graph.roots
        empty = Table(types.schema((), ()), 0, [])
        rows = scheduler.describer.united(None, roots, tables) if roots else empty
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
            table.saved = ()
            versions.setdefault(reference, {})[self._graph.indices(root)] = table
        for reference, kept in versions.items():
            self._engine.rules.keep(reference, kept, self._parameters, stamps[reference])
