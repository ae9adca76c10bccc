"""What a connection's statements share: the database, the rules, and what has been compiled."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from relfit.sql.compiler import Compiled
from relfit.sql.duck import Duck
from relfit.sql.overloads import Overloads
from relfit.sql.plan import Plan
from relfit.sql.rules import Rule, Rules, spelled
from relfit.sql.settings import Settings
from relfit.sql.table import Table


class Engine:
    """`registered` has the tables in Python's memory, and their rows if those are ready to use."""

    def __init__(self, duck: Duck, settings: Settings):
        self.duck = duck
        self.settings = settings
        self.rules = Rules()
        self.overloads = Overloads(duck, settings.seed)
        self.registered: dict[str, Table | None] = {}
        self._compiled: dict[Rule, Compiled] = {}
        duck.seed(settings.seed)

    def configure(self, **changes: Any) -> None:
        self.settings = dataclasses.replace(self.settings, **changes)
        if "seed" in changes:
            self.overloads.seed = self.settings.seed
            self.duck.seed(self.settings.seed)
            self.rules.forget_readers(None)
        if "threads" in changes:
            self.duck.run(f"SET threads = {self.settings.threads}")
        self.forget_compiled()

    def plan(self, parameters: Mapping[str, Any]) -> Plan:
        return Plan(self.rules, parameters, self.settings.max_versions)

    def compiled(self, rule: Rule, parameters: Mapping[str, Any]) -> Compiled:
        values, known = rule.values(parameters), self._compiled.get(rule)
        if known is None or spelled(known.parameters) != spelled(values):
            known = Compiled(rule, values, self.overloads)
            if rule.table:
                self._compiled[rule] = known
        return known

    def forget_compiled(self) -> None:
        """For whenever a name in a rule may have come to mean something else."""
        self._compiled.clear()
        self.duck.forget("has_tensor_columns", "has_collations")
