"""SELECT, EXECUTE, MATERIALIZE and EXPLAIN: the statements that need a plan."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.errors import Place, SqlError
from relfit.sql.engine import Engine
from relfit.sql.execution import explain
from relfit.sql.execution.describe import Describer
from relfit.sql.execution.executor import Executor
from relfit.sql.language.indices import Indices, Range, compiled, enumeration
from relfit.sql.language.query import Reference
from relfit.sql.language.statements import Materialize, Select
from relfit.sql.planning.rules import Rule
from relfit.sql.table import Table


class Computation:
    def __init__(
        self, engine: Engine, statement: Select | Materialize, parameters: Mapping[str, Any]
    ):
        self._engine, self._statement, self._parameters = engine, statement, parameters
        self._plan = engine.plan(parameters)
        self._wanted: list[Reference] = []
        if isinstance(statement, Select):
            query = statement.query
            rule = Rule("", statement.loops, None, query, query.place(), names=query.parameters)
            self._plan.ask_query(rule, self._turns(statement.loops, rule.place))
        else:
            for reference in statement.references:
                self._ask_to_keep(reference, statement.loops)
        self._plan.unroll()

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
                self._plan.ask_version(reference, turn[len(loops) :])
            except ArithmeticError as error:
                raise SqlError(str(error), reference.place) from None
            self._wanted.append(reference)

    def run(self) -> pa.Table:
        return self._run(Executor(self._engine, self._plan))

    def explain(self, analyze: bool) -> pa.Table:
        if analyze:
            started, executor = time.perf_counter(), Executor(self._engine, self._plan, timed=True)
            self._run(executor)
            lines = explain.analyze(executor, time.perf_counter() - started)
        else:
            lines = explain.explain(Describer(self._engine, self._plan))
        return pa.table([list(lines)], schema=explain.PLAN)

    def _run(self, executor: Executor) -> pa.Table:
        tables = executor.run()
        if isinstance(self._statement, Materialize):
            with self._engine.transaction():
                self._keep(tables)
            return pa.table({})
        loops, roots = self._statement.loops, self._plan.roots
        result = executor.united(roots, tables).exported() if roots else pa.table({})
        turns = np.array([self._plan.indices(root) for root in roots], np.int64)
        turns = turns.reshape(len(roots), len(loops))
        counts = np.array([table.count for table in tables], np.intp)
        for k, loop in enumerate(loops):
            result = result.add_column(k, loop.variable, pa.array(turns[:, k].repeat(counts)))
        return result

    def _keep(self, tables: Sequence[Table]) -> None:
        versions: dict[Reference, dict[Indices, Table]] = {}
        for reference, root, table in zip(self._wanted, self._plan.roots, tables, strict=True):
            table.protect()
            versions.setdefault(reference, {})[self._plan.indices(root)] = table
        for reference, kept in versions.items():
            self._engine.rules.keep(reference, kept, self._parameters)
