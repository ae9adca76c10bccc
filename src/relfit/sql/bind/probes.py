"""Marks the places in a tree where the meaning depends on whether a value is a tensor.

A probe wraps an operand in a call that fits nothing. DuckDB's refusal names the operand's type,
and the probe's `Answer` then puts in what the expression means for that type.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import permutations

import numpy as np

from relfit.errors import SqlError
from relfit.sql.bind.overloads import CONSTRUCTORS, Overloads
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import DuckError
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import FIELDS, FLOATS, TENSORS

Answer = Callable[[Tree, Sequence[str]], bool]
"""Takes a probe and its arguments' types, and replaces it. Says whether the meaning changed."""

_FITS_NOTHING = "pi"
_ALSO_AGGREGATES = ("argmax", "argmin")
_LISTS_AND_TEXT = ("list", "array", "varchar", "text", "string", "char", "bpchar", "json")
_FILLERS = ("zeros", "ones", "one_hot")
# These would pick one whole tensor, in the order of lists, where MIN and MAX work by element.
_PICKING = ("median", "quantile", "quantile_disc")
# Of DuckDB's functions, these take a tensor as a list. The joining ones give a tensor back.
_JOINING = ("||", "concat", "list_concat", "list_cat", "array_concat", "array_cat")
_WRITING = (
    *("string_agg", "group_concat", "listagg", "concat_ws", "format", "printf"),
    *("to_json", "json_array", "json_object", "json_group_array", "json_group_object"),
)
_START_WITH_AN_ITEM = ("", "value", "pack", "prepend", "agg")
_AS_TENSOR = {
    **{f"{name}[]": "vector" for name in FLOATS},
    **{f"{name}[][]": "matrix" for name in FLOATS},
    **{f"{name}[]": "matrix" for name, kind in TENSORS.items() if kind.rank == 1},
}


def probe(operand: Tree, answer: Answer) -> None:
    if not syntax.is_literal(operand) and _literal_rank(operand) is None:
        syntax.replace(operand, syntax.call(_FITS_NOTHING, operand) | {"probe": answer})


def _restore(node: Tree) -> None:
    syntax.replace(node, syntax.arguments(node)[0])


def as_list(node: Tree, given: Sequence[str]) -> bool:
    _restore(node)
    if kind := TENSORS.get(given[0]):
        syntax.replace(node, syntax.field(node, FIELDS[kind.rank]))
    return kind is not None


def _as_items(node: Tree, given: Sequence[str]) -> bool:
    """As `as_list`, but the rows of a matrix are vectors."""
    if (is_tensor := as_list(node, given)) and TENSORS[given[0]].rank == 2:
        pack = partial(syntax.call, "struct_pack", names=[FIELDS[1]])
        syntax.replace(node, syntax.mapped(node, pack))
    return is_tensor


def _refuse(name: str, node: Tree, given: Sequence[str]) -> bool:
    _restore(node)
    if given[0] in TENSORS:
        raise SqlError(
            f"{name} does not work by element, as SUM, AVG, MIN and MAX do: unnest first"
        )
    return False


def _list_arguments(name: str, arguments: Sequence[Tree]) -> Sequence[Tree]:
    """Macros, and functions with a lambda, refuse a tensor without saying that it is one."""
    family, _, verb = name.partition("_")
    if name in _JOINING:
        return arguments
    if family in ("list", "array") and verb == "prepend":
        return arguments[-1:]
    is_on_lists = family in ("list", "array") and verb not in _START_WITH_AN_ITEM
    return arguments[:1] if is_on_lists or name in ("flatten", "contains") else ()


def _filtered(call: Tree) -> Sequence[Tree]:
    """The `v` of `[f(x) FOR x IN v IF ...]`, which DuckDB's parser makes into three calls."""
    for name in ("list_apply", "list_filter", "list_apply"):
        if not syntax.is_call(call) or syntax.name_of(call) != name or not call["arguments"]:
            return ()
        call = syntax.arguments(call)[0]
    return [call]


def _literal_rank(node: Tree) -> int | None:
    """How deep the numbers lie in a list that is written out. None for any other expression."""
    if node["class"] == "CONSTANT":
        return 0 if node["literal"]["kind"] in ("INTEGER", "NUMERIC") else None
    if node["class"] != "FUNCTION" or syntax.name_of(node) != "list_value":
        return None
    ranks = list(set(map(_literal_rank, syntax.arguments(node))))
    return ranks[0] + 1 if len(ranks) == 1 and ranks[0] is not None else None


class Prober:
    def __init__(self, overloads: Overloads):
        self._overloads = overloads

    def mark(self, tree: Tree, reads_tensors: bool) -> None:
        """Put in the probes, if the query can meet a tensor."""
        overloads = self._overloads
        for node in syntax.walk(tree):
            if node.get("class") == "CAST":
                if (name := node["type_expr"]["type_name"].lower()) in CONSTRUCTORS:
                    syntax.replace(node, syntax.call(name, node["child"]))
            elif node.get("type") in ("BASE_TABLE", "TABLE_FUNCTION"):
                reads_tensors = reads_tensors or self._holds_tensors(node)
        names = {syntax.name_of(node) for node in syntax.walk(tree) if syntax.is_call(node)}
        if reads_tensors or any(map(overloads.is_own, names)):
            for node in syntax.walk(tree):
                self._mark(node)

    def _holds_tensors(self, table: Tree) -> bool:
        duck = self._overloads.duck
        name = (
            table.get("table_name") or table.get("function", {}).get("function_name", "")
        ).lower()
        if "parquet" in name:
            with suppress(DuckError):  # As for a file's name that depends on an index.
                (query,) = duck.print(syntax.select([syntax.star()], table))
                return any(map(types.has_tensors, duck.describe(query).types))
            return True
        return syntax.slot_number(name) is None and name in duck.catalog.tensor_tables

    def _mark(self, node: Tree) -> None:
        kind = node.get("type")
        if kind in ("ARRAY_EXTRACT", "ARRAY_SLICE"):
            probe(node["children"][0], partial(self._part, node))
        elif node.get("class") == "COMPARISON":
            for one, other in permutations(syntax.operands(node)):
                if syntax.is_call(other) and syntax.name_of(other) == "list_value":
                    probe(one, as_list)
        elif kind == "OPERATOR_CAST":
            if node["type_expr"]["type_name"].lower() in _LISTS_AND_TEXT:
                probe(node["child"], as_list)
        elif kind == "OPERATOR_COALESCE":
            self._mark_fillers(node["children"])
        elif kind == "CASE_EXPR":
            self._mark_fillers([*(x["then_expr"] for x in node["case_checks"]), node["else_expr"]])
        elif syntax.is_call(node) and not node.get("schema"):
            self._mark_call(node, syntax.name_of(node), syntax.arguments(node))

    def _mark_call(self, call: Tree, name: str, arguments: Sequence[Tree]) -> None:
        is_unary = len(arguments) == 1
        is_shared = name in ("greatest", "least") or (name in _ALSO_AGGREGATES and is_unary)
        is_own = self._overloads.is_own(name)
        if is_own and is_unary and _literal_rank(arguments[0]) == CONSTRUCTORS.get(name, -1):
            # It needs no probe, which spares a long VALUES a round trip for each row.
            self._overloads.apply(call, ["DOUBLE" + "[]" * CONSTRUCTORS[name]])
        elif is_own or is_shared:
            if not arguments:
                raise SqlError(self._overloads.refusal(name, []))
            call.update(wanted=name, probe=self._resolve)
            syntax.rename(call, _FITS_NOTHING)
        elif name in ("min", "max") and is_unary:
            probe(arguments[0], partial(self._extremum, call))
        elif name in _PICKING and arguments:
            probe(arguments[0], partial(_refuse, name))
        elif name == "unnest" and is_unary:
            probe(arguments[0], _as_items)
        elif name in (*_WRITING, "unnest", "generate_subscripts"):
            for argument in arguments:
                probe(argument, as_list)
        else:
            has_lambda = any(argument["class"] == "LAMBDA" for argument in arguments)
            for argument in _filtered(call) or _list_arguments(name, arguments):
                probe(argument, partial(self._listed, call, _as_items if has_lambda else as_list))

    def _mark_fillers(self, branches: Sequence[Tree]) -> None:
        """In `coalesce(v, zeros(3))`, DuckDB would widen a 32-bit `v` to match the zeros."""
        fillers = [x for x in branches if syntax.is_call(x) and syntax.name_of(x) in _FILLERS]
        others = [x for x in branches if x not in fillers and not syntax.is_literal(x)]

        def narrow(node: Tree, given: Sequence[str]) -> bool:
            _restore(node)
            if (kind := TENSORS.get(given[0])) and kind.dtype is np.float32:
                for filler in fillers:
                    self._apply("float32", filler)
            return False

        if fillers and others:
            probe(others[0], narrow)

    def _apply(self, name: str, node: Tree) -> None:
        syntax.replace(node, syntax.call(name, node))
        self._mark(node)

    def _part(self, part: Tree, node: Tree, given: Sequence[str]) -> bool:
        """A tensor's slice or row is a tensor, since `+` would concatenate two lists."""
        if not as_list(node, given):
            return False
        if rank := TENSORS[given[0]].rank - (part["type"] == "ARRAY_EXTRACT"):
            self._apply("vector" if rank == 1 else "matrix", part)
        return True

    def _listed(self, call: Tree, convert: Answer, node: Tree, given: Sequence[str]) -> bool:
        """So is any list of floats that a list function makes of a tensor."""
        if (is_tensor := convert(node, given)) and "probe" not in call:
            probe(call, self._as_tensor)
        return is_tensor

    def _as_tensor(self, node: Tree, given: Sequence[str]) -> bool:
        _restore(node)
        if constructor := _AS_TENSOR.get(given[0]):
            self._apply(constructor, node)
        return True

    def _extremum(self, call: Tree, node: Tree, given: Sequence[str]) -> bool:
        _restore(node)
        return self._overloads.apply(call, given)

    def _resolve(self, node: Tree, given: Sequence[str]) -> bool:
        syntax.rename(node, node.pop("wanted"))
        return self._overloads.apply(node, given)
