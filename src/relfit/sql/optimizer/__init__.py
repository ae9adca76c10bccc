"""Rewrites of a plan, in the order in which they apply. Each keeps its result, up to rounding."""

from collections.abc import Callable

from relfit.sql.optimizer.count_by_scatter import count_by_scatter
from relfit.sql.optimizer.fuse_calls import fuse_calls
from relfit.sql.optimizer.scatter_in_place import scatter_in_place
from relfit.sql.optimizer.select_rows import look_up_equal, take_first_of_each
from relfit.sql.optimizer.simplify_calls import simplify_calls
from relfit.sql.optimizer.update_in_place import update_in_place
from relfit.sql.plan.nodes import Plan

Rewrite = Callable[[Plan], Plan]

RELATIONAL: list[Rewrite] = [take_first_of_each, look_up_equal]
FUSIONS: list[Rewrite] = [
    simplify_calls,
    update_in_place,
    count_by_scatter,
    scatter_in_place,
    fuse_calls,
]


def optimize(plan: Plan, rewrites: list[Rewrite]) -> Plan:
    for rewrite in rewrites:
        plan = rewrite(plan)
    return plan
