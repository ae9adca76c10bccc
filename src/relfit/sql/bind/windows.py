"""Writes a SELECT for DuckDB so that an aggregate of tensors over a window lists no frames.

    SELECT k, SUM(v) OVER (ORDER BY k) FROM t

becomes, in outline,

    SELECT k, s FROM (
        SELECT unnest(list(k)) AS k, unnest(frame_sums(list(v), list(bounds))) AS s
        FROM (SELECT k, v, [count(*) OVER ..., ...] AS bounds FROM (SELECT k, v FROM t)))
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.sql.bind.inference import placeholder
from relfit.sql.bind.scope import Attribute
from relfit.sql.duck import syntax
from relfit.sql.duck.session import Duck
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.table import from_arrow, joined, to_arrow
from relfit.sql.duck.types import TENSORS
from relfit.sql.duck.windows import BOUNDS, bounds, frame_of, rank_of_partition, reductions
from relfit.tensor.backends.numpy import NumpyBackend
from relfit.tensor.columns.column import Numbers
from relfit.tensor.columns.ranges import Reduction, fold
from relfit.tensor.ops.call import CallTree, built_in
from relfit.tensor.types import NUMBER, UnsupportedError

_LEAVES = ("COLUMN_REF", "POSITIONAL_REFERENCE", "SUBQUERY")
_LIMITS = ("LIMIT_MODIFIER", "LIMIT_PERCENT_MODIFIER")
_NEAR_ROWS = 8
_BACKEND = NumpyBackend()


def with_shared_frames(duck: Duck, tree: Tree) -> Tree | None:
    """A copy of a bound query. None if it has no such window in a SELECT that can be split."""
    if not any(map(_is_wide_window, syntax.walk(tree))):
        return None
    tree, is_changed = syntax.copied(tree), False
    for node in syntax.walk(tree):  # It goes on into what has replaced a node.
        if node.get("type") == "SELECT_NODE" and "outputs" in node:
            with suppress(UnsupportedError):
                node.update(_Splitter(duck, node).split())
                is_changed = True
    return tree if is_changed else None


def _is_wide_window(node: Tree) -> bool:
    """Whether it aggregates tensors over frames that may be long."""
    call = syntax.arguments(node)[0] if "aggregate" in node else {}
    if call.get("class") != "WINDOW" or call.get("distinct"):
        return False
    return not (_is_near(call, "start") and _is_near(call, "end"))


def _is_near(window: Tree, end: str) -> bool:
    """Short frames are better listed, since DuckDB can then stream them."""
    text = (window.get(f"{end}_expr") or {}).get("literal", {}).get("text", "")
    is_few = text.isdigit() and int(text) <= _NEAR_ROWS
    return bool(window[end] == "CURRENT_ROW_ROWS" or (window[end].endswith("ROWS") and is_few))


class _Splitter:
    """`_early` is what the SELECT gives before its windows, and `_windowed` what those add."""

    def __init__(self, duck: Duck, select: Tree):
        self._duck, self._select = duck, select
        self._outputs: Sequence[Attribute] = select["outputs"]
        self._items = [syntax.copied(x.definition) for x in self._outputs if x.definition]
        self._early: list[Tree] = []
        self._windowed: list[Tree] = []
        self._unnested: list[Tree] = []
        self._lowered: dict[Attribute, Tree] = {}
        self._late: set[Attribute] = set()
        self._operands: dict[str, Tree] = {}
        self._frames: list[int] = []
        """The places in `_windowed` of frames that have yet to be turned into their bounds."""

    def split(self) -> Tree:
        select = self._select
        clauses = [*self._items, *filter(None, [select.get("qualify")])]
        sorts = [each for each in select["modifiers"] if each["type"] not in _LIMITS]
        clauses += [x for modifier in sorts for x in syntax.operands(modifier)]
        has_window = any(_is_wide_window(x) for each in clauses for x in syntax.within(each))
        groups_by_all = select["aggregate_handling"] == "FORCE_AGGREGATES"
        if not has_window or groups_by_all or len(self._items) < len(self._outputs):
            raise UnsupportedError("this SELECT")
        items = self._lowered_items()
        condition, modifiers = self._lower([select.get("qualify"), select["modifiers"]])
        cleared: Tree = dict.fromkeys(("having", "qualify", "sample"))
        cleared |= {"group_expressions": [], "group_sets": [], "where_clause": condition}
        own = {"modifiers": modifiers, "cte_map": select["cte_map"]}
        return syntax.select(items, _subquery(self._source())) | cleared | own

    def _lowered_items(self) -> list[Tree]:
        """The items keep their names and their places in `_early`, for WHERE and GROUP BY."""
        pairs, items = list(zip(self._outputs, self._items, strict=True)), []
        for output, item in pairs:
            self._late |= {output} if self._is_late(item) else set()
            self._early.append(syntax.NULL if output in self._late else item)
        for k, (output, item) in enumerate(pairs):
            is_early = output not in self._late and self._is_leaf(item)
            self._lowered[output] = self._carried(_column(k)) if is_early else self._lower(item)
            is_column = item.get("binding") and not item["fields"] and not item["alias"]
            name = item["binding"].name if is_column else output.name
            items.append(self._lowered[output] | {"alias": name})
        return items

    def _source(self) -> Tree:
        """The keys that all windows share cut the lists, so that DuckDB need not hold them all."""
        frames = [self._windowed[k] for k in self._frames]
        partitions = [set(map(syntax.bare_name, x["partitions"])) - {""} for x in frames]
        shared = set.intersection(*partitions)
        for k, frame, own in zip(self._frames, frames, partitions, strict=True):
            self._windowed[k] = (
                bounds(frame) if own == shared else bounds(frame, rank_of_partition(frame))
            )
        keys = [_added(self._windowed, syntax.column(name)) for name in sorted(shared)]
        grouping = {"group_expressions": keys, "group_sets": [[*range(len(keys))]] * bool(keys)}
        early = {"select_list": self._early, "qualify": None, "modifiers": [], "outputs": ()}
        rows: Tree = self._select | early | {"cte_map": {"map": []}}
        rows = syntax.select(self._windowed, _subquery(rows))
        return syntax.select(self._unnested, _subquery(rows)) | grouping

    def _is_late(self, node: Tree) -> bool:
        """Whether it needs a window, or adds rows after them."""
        return any(x.get("binding") in self._late for x in syntax.walk(node)) or any(
            x["class"] == "WINDOW" or x.get("function_name") in ("unnest", "unlist")
            for x in syntax.within(node)
        )

    def _is_leaf(self, node: Tree) -> bool:
        """Other operations wait, since QUALIFY or CASE may skip rows on which they would fail."""
        kind = self._duck.catalog.functions.get(node.get("function_name", "").lower(), "scalar")
        is_grouped = bool(self._select.get("group_expressions"))
        return is_grouped or node["class"] in _LEAVES or kind != "scalar"

    def _lower(self, node: Any, parameters: frozenset[Attribute] = frozenset()) -> Any:
        """An expression, or whatever holds some, in terms of the columns of `_unnested`."""
        if isinstance(node, list):
            return [self._lower(each, parameters) for each in node]
        if not isinstance(node, dict) or node.get("class") in ("TYPE", "STAR", "CONSTANT"):
            return node
        if node.get("type") in _LIMITS:
            return node
        if node.get("class") == "LAMBDA" and node["syntax_type"] == "LAMBDA_KEYWORD":
            if "parameters" not in node:
                return node
            return node | {"expr": self._lower(node["expr"], parameters | {*node["parameters"]})}
        if "class" in node and (found := self._replacement(node, parameters)):
            return found | {"alias": node["alias"]}
        return {key: self._lower(value, parameters) for key, value in node.items()}

    def _replacement(self, node: Tree, parameters: frozenset[Attribute]) -> Tree | None:
        """None for an operation that stays, with its operands lowered."""
        if node.get("constancy") or node.get("binding") in parameters:
            return node
        if node.get("binding") in self._lowered:
            column: Tree = self._lowered[node["binding"]]
            return reduce(syntax.field, list[str](node["fields"]), column)
        if _is_wide_window(node):
            return self._aggregated(node)
        if node["class"] == "WINDOW":
            return self._carried(self._on_early(node))
        if self._is_late(node) or any(x.get("binding") in parameters for x in syntax.walk(node)):
            if node["class"] == "SUBQUERY":
                raise UnsupportedError("a subquery that reads a window")
            return None
        return self._carried(_added(self._early, node)) if self._is_leaf(node) else None

    def _on_early(self, window: Tree) -> Tree:
        """Equal operands become one column, so windows share a sort, and the order of its ties."""
        copy: Tree = syntax.copied(window)
        for operand in syntax.operands(copy):
            if not operand.get("constancy") and operand["class"] != "STAR":
                (text,) = self._duck.print(syntax.select([operand]))
                if text not in self._operands:
                    self._operands[text] = _added(self._early, operand)
                syntax.replace(operand, self._operands[text])
        return copy

    def _carried(self, value: Tree) -> Tree:
        return _added(self._unnested, syntax.call("unnest", self._listed(value)))

    def _listed(self, value: Tree) -> Tree:
        return syntax.call("list", _added(self._windowed, value))

    def _aggregated(self, node: Tree) -> Tree:
        name, kind = node["aggregate"], node["sql_type"]
        window = self._on_early(syntax.arguments(node)[0])
        (value,) = syntax.arguments(window)
        if condition := window.get("filter_expr"):
            value = syntax.call("if", syntax.cast(condition, "BOOLEAN"), value, syntax.NULL)
        kinds = [kind + "[]", BOUNDS + "[]"]
        kernel = partial(_over_frames, name, kind)
        function = self._duck.define(("frames", name, kind), kernel, kinds, kinds[0])
        results = syntax.call(function, *map(self._listed, (value, frame_of(window))))
        self._frames.append(len(self._windowed) - 1)
        return _added(self._unnested, syntax.call("unnest", results))


def _column(k: int) -> Tree:
    return syntax.column(placeholder(k))


def _added(items: list[Tree], item: Tree) -> Tree:
    """Put an item last in a select list, and give the column by which its reader knows it."""
    items.append(syntax.inner(item))
    return _column(len(items) - 1)


def _subquery(select: Tree) -> Tree:
    names = list(map(placeholder, range(len(select["select_list"]))))
    source = {"type": "SUBQUERY", "alias": f"{syntax.PRIVATE}_rows", "column_name_alias": names}
    return source | {"subquery": {"node": select}}


def _over_frames(name: str, kind: str, lists: pa.Array, frames: pa.Array) -> pa.Array:
    """Each list has the rows of whole partitions."""
    sizes = lists.value_lengths().fill_null(0).to_numpy()
    steps = reductions(frames.flatten(), np.arange(len(sizes)).repeat(sizes))
    results = _aggregates(name, kind, from_arrow(lists.flatten(), kind), steps)
    return pa.ListArray.from_arrays(np.append(0, sizes.cumsum()), to_arrow(results, kind))


def _aggregates(name: str, kind: str, column: Any, steps: Sequence[Reduction]) -> Any:
    def folded(name: str, kind: str, column: Any) -> Any:
        operand, join = TENSORS.get(kind, NUMBER), partial(joined, kind)
        return fold(steps, column, join, lambda at, x: _BACKEND.reduce(name, x, operand, at.groups))

    if name != "avg":
        return folded(name, kind, column)
    counts = folded("sum", "DOUBLE", Numbers(np.ones(len(column)), column.nulls))
    division = CallTree.of(built_in("/", TENSORS[kind], NUMBER))
    return _BACKEND.evaluate(division, (folded("sum", kind, column), counts))
