"""What each form of expression means when an operand is a tensor.

DuckDB would refuse most, and take some in another sense: its `max` and `<` put tensors in the
order of lists. Each method gets a node whose operands are bound, and gives the one to replace it,
or None.
"""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from relfit.errors import SqlError
from relfit.sql.bind.inference import ExpressionTypes
from relfit.sql.bind.overloads import CONSTRUCTORS, Overloads, typed
from relfit.sql.duck import syntax, types
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.types import FIELDS, FLOATS, TENSORS
from relfit.tensor.ops.elementwise import MASKS
from relfit.tensor.ops.function import Function
from relfit.tensor.ops.functions import BUILT_IN
from relfit.tensor.ops.linear_algebra import einsum
from relfit.tensor.ops.subscripts import FROM_ONE
from relfit.tensor.types import TensorError

ORDERINGS = {
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
AGGREGATES = {"sum": "sum", "avg": "avg", "mean": "avg", "min": "min", "max": "max"}
_POSITIONS = ("argmax", "argmin", "categorical", "random_integer")
SCALAR_DRAWS = ("random_uniform", "random_normal", "random_integer")
_LISTS_AND_TEXT = ("list", "array", "varchar", "text", "string", "char", "bpchar", "json")
# These would pick one whole tensor, in the order of lists, where MIN and MAX work by element.
_PICKING = ("median", "quantile", "quantile_disc")
ITEMS = ("list_extract", "list_element", "array_extract")
SLICES = ("list_slice", "array_slice")
_LENGTHS = ("len", "length", "array_length")
_JOINING = ("||", "concat", "list_concat", "list_cat", "array_concat", "array_cat")
# Of DuckDB's functions, these take every tensor as a list.
_ON_LISTS = (
    *("string_agg", "group_concat", "listagg", "concat_ws", "format", "printf"),
    *("to_json", "json_array", "json_object", "json_group_array", "json_group_object"),
    *("unnest", "generate_subscripts", "<->", "<=>", "len", "length"),
)
_OF_ITEMS = ("", "value", "pack", "agg")
_WITH_AN_ITEM = ("append", "push_back", "push_front", "contains", "has", "position", "indexof")
_AS_TENSOR = {
    **{f"{name}[]": "vector" for name in FLOATS},
    **{f"{name}[][]": "matrix" for name in FLOATS},
    **{f"{name}[]": "matrix" for name, kind in TENSORS.items() if kind.rank == 1},
}
NOT_A_CONDITION = (
    "a tensor is not true or false, and comparing tensors gives a mask of 0 and 1: multiply masks "
    "for AND, choose by element with if_else(mask, a, b), or test total(mask) > 0"
)


class UnknownTypeError(Exception):
    """An operand has no type. That is usually a mistake, which DuckDB will name."""


class TensorMeanings:
    def __init__(self, overloads: Overloads, inference: ExpressionTypes):
        self._overloads, self._inference = overloads, inference

    def of(self, node: Tree, reads_rows: bool) -> Tree | None:
        kind, operands = node["type"], syntax.operands(node)
        if node["class"] == "CAST":
            return self._cast(node)
        if syntax.is_call(node):
            return self._function(node, reads_rows) if _is_built_in(node) else None
        if not any(operand.get("has_tensors") for operand in operands):
            return None
        if kind in ("ARRAY_EXTRACT", "ARRAY_SLICE"):
            return self._part(node, node["children"])
        if node["class"] in ("COMPARISON", "BETWEEN"):
            return self._comparison(node, operands)
        if node["class"] == "CONJUNCTION" or kind == "OPERATOR_NOT":
            self.check_conditions(operands)
        elif kind == "OPERATOR_COALESCE":
            self._narrow(operands)
        elif kind == "CASE_EXPR":
            self.check_conditions([check["when_expr"] for check in node["case_checks"]])
            self._narrow([*(x["then_expr"] for x in node["case_checks"]), node["else_expr"]])
        return None

    def check_conditions(self, conditions: Sequence[Tree]) -> None:
        if any(map(self._rank, conditions)):
            raise SqlError(NOT_A_CONDITION)

    def lambda_source(self, call: Tree) -> bool:
        """Make a list of a tensor that a lambda runs over. A matrix's rows are vectors."""
        first = syntax.arguments(call)[0]
        if is_tensor := bool(self._rank(first)):
            syntax.replace(first, self._as_items(first))
        return is_tensor

    def _rank(self, node: Tree) -> int:
        kind = TENSORS.get(self._inference.of(node) or "") if node.get("has_tensors") else None
        return kind.rank if kind else 0

    def _call(self, functions: str | Sequence[Function], *arguments: Tree) -> Tree:
        given = [kind for kind in map(self._inference.of, arguments) if kind]
        if len(given) < len(arguments):
            raise UnknownTypeError
        if any(map(types.mixes_ranks, given)):
            raise SqlError("mismatched shapes: an argument mixes vectors and matrices")
        functions = BUILT_IN[functions] if isinstance(functions, str) else functions
        new = self._overloads.call(functions, list(map(syntax.inner, arguments)), given)
        name, is_built_in = functions[0].name, functions[0].is_built_in
        new["is_position"] = is_built_in and name in _POSITIONS and not new["has_tensors"]
        new["is_mask"] = is_built_in and name in (*MASKS, "isnan")
        return new

    def _cast(self, node: Tree) -> Tree | None:
        name, child = node["type_expr"]["type_name"].lower(), node["child"]
        if name in CONSTRUCTORS:
            return self._constructed(name, child)
        if not self._rank(child):
            return None
        if name in _LISTS_AND_TEXT:
            return node | {"child": self._as_list(child)}
        wanted = self._inference.of(typed(node | {"child": syntax.NULL}, None))
        if wanted == "BOOLEAN":
            raise SqlError(NOT_A_CONDITION)
        return child if child.get("is_mask") and types.is_number(wanted or "") else None

    def _constructed(self, name: str, lists: Tree) -> Tree:
        if _literal_rank(lists) == CONSTRUCTORS[name]:  # A long VALUES has one in each row.
            lists = lists | {"sql_type": "DOUBLE" + "[]" * CONSTRUCTORS[name]}
        return self._call(name, lists)

    def _function(self, node: Tree, reads_rows: bool) -> Tree | None:
        name, arguments = syntax.name_of(node), syntax.arguments(node)
        ranks = list(map(self._rank, arguments))
        if name == "+" and not any(ranks):
            self._check_not_lists(arguments)
        is_own = self._overloads.is_own(name)
        if not is_own and not any(ranks):
            return self._as_tensor(node) if node.get("reads_tensor") else None
        if name in AGGREGATES and len(ranks) == 1:
            self._overloads.aggregate(
                node := dict(node), AGGREGATES[name], arguments[0]["sql_type"]
            )
            return node
        if name in _PICKING and ranks[0]:
            raise SqlError(
                f"{name} does not work by element, as SUM, AVG, MIN and MAX do: unnest first"
            )
        is_aggregate = name in ("argmax", "argmin") and len(ranks) > 1
        if name not in self._overloads.functions or is_aggregate:
            return self._list_function(node, name, arguments, ranks)
        if node["class"] != "FUNCTION" or node.get("filter") or node.get("distinct"):
            raise SqlError(f"{name} is not an aggregate")
        if any(argument["name"] for argument in node["arguments"]):
            raise SqlError(f"{name} takes its arguments by position, not by name")
        return self._own(name, arguments, reads_rows)

    def _own(self, name: str, arguments: Sequence[Tree], reads_rows: bool) -> Tree:
        functions = self._overloads.functions[name]
        if not functions:
            return self._einsum(arguments)
        if functions[0].is_built_in:
            if name in CONSTRUCTORS and len(arguments) == 1:
                return self._constructed(name, arguments[0])
            if name in ("greatest", "least"):
                return reduce(partial(self._call, functions), arguments)
            if name == "if_else" and arguments and self._inference.of(arguments[0]) == "BOOLEAN":
                arguments = [typed(syntax.cast(arguments[0], "DOUBLE"), "DOUBLE"), *arguments[1:]]
            keys = arguments[name == "random_integer" :] if name in SCALAR_DRAWS else ()
            if reads_rows and keys and all(key.get("constancy") == "literal" for key in keys):
                raise SqlError(
                    f"{name} would give every row the same number: its arguments are the keys of "
                    f"the draw, not the bounds or the mean of one. Pass a column, as in {name}"
                    f"({'n, ' * (name == 'random_integer')}id), or draw in a subquery"
                )
        return self._call(functions, *arguments)

    def _einsum(self, arguments: Sequence[Tree]) -> Tree:
        literal = arguments[0].get("literal", {}) if arguments else {}
        if literal.get("kind") != "STRING":
            raise SqlError("einsum takes its subscripts first, as in einsum('ij,jk->ik', a, b)")
        try:
            return self._call([einsum(literal.get("text", ""))], *arguments[1:])
        except TensorError as error:
            raise SqlError(str(error)) from None

    def _check_not_lists(self, arguments: Sequence[Tree]) -> None:
        if len(arguments) == 2 and all(holds_floats(self._inference.of(x)) for x in arguments):
            raise SqlError(
                "+ on two lists of floats would join them end to end: write vector(a) + vector(b) "
                "to add them, or a || b to join them"
            )

    def _comparison(self, node: Tree, operands: Sequence[Tree]) -> Tree | None:
        if not (rank := max(map(self._rank, operands))):
            return None
        if node["class"] == "COMPARISON" and node["type"] not in ORDERINGS:
            if not any(map(_is_list, operands)):
                return None
            return node | {side: self._as_list(node[side]) for side in ("left", "right")}

        def mask(name: str, *sides: str) -> Tree:
            return self._call(name, *(self._compared(node[side], rank) for side in sides))

        if node["class"] == "COMPARISON":
            return mask(ORDERINGS[node["type"]], "left", "right")
        both = self._call("*", mask(">=", "input", "lower"), mask("<=", "input", "upper"))
        return both | {"is_mask": True}

    def _compared(self, operand: Tree, rank: int) -> Tree:
        if not _is_list(operand):
            return operand
        return self._constructed("matrix" if _literal_rank(operand) == 2 else "vector", operand)

    def _narrow(self, branches: Sequence[Tree]) -> None:
        """In `coalesce(v, zeros(3))`, DuckDB would widen a 32-bit `v` to match the zeros."""
        tensors = [branch for branch in branches if self._rank(branch)]
        firm = {TENSORS[x["sql_type"]].dtype for x in tensors if not x.get("adapts")}
        for branch in tensors if firm == {np.float32} else ():
            if branch.get("adapts"):
                syntax.replace(branch, self._call("float32", branch))

    # Tensors as lists

    def _part(self, node: Tree, operands: Sequence[Tree]) -> Tree | None:
        tensor, *ends = operands
        if not self._rank(tensor) or ends[0].get("literal", {}).get("kind") == "STRING":
            return None
        if any(end.get("is_position") for end in ends):
            raise SqlError(f"this subscript is a position: {FROM_ONE}")
        if len(ends) == 1:
            item = self._call("_item", tensor, *ends)
            is_single = TENSORS[tensor["sql_type"]].dtype is np.float32 and not item["has_tensors"]
            return typed(syntax.cast(item, "FLOAT"), "FLOAT") if is_single else item
        if len(ends) == 2:
            given = zip(ends, ("1", "-1"), strict=True)
            ends = [syntax.constant("INTEGER", x) if _is_list(end) else end for end, x in given]
            return self._call("_slice", tensor, *ends)
        syntax.replace(tensor, self._as_list(tensor))
        return self._as_tensor(node)

    def _list_function(
        self, node: Tree, name: str, arguments: Sequence[Tree], ranks: Sequence[int]
    ) -> Tree | None:
        if (name in ITEMS and len(ranks) == 2) or (name in SLICES and len(ranks) > 2):
            return self._part(node, arguments)
        if name in _LENGTHS and len(ranks) == 1:
            return self._call("n_cols" if ranks == [1] else "n_rows", *arguments)
        if name == "flatten" and ranks == [2]:
            return self._call("_flatten", *arguments)
        if name == "||" and len({*ranks}) == 1:
            return self._call("_concatenate", *arguments)
        if name == "unnest" and len(ranks) == 1:
            syntax.replace(arguments[0], self._as_items(arguments[0]))
            return node
        lists = [each for each in _list_arguments(name, arguments) if self._rank(each)]
        for argument in lists:
            syntax.replace(argument, self._as_list(argument))
        return (node if name in _ON_LISTS else self._as_tensor(node)) if lists else None

    def _as_list(self, node: Tree) -> Tree:
        if not (rank := self._rank(node)):
            return node
        kind = node["sql_type"].partition(" ")[2].removesuffix(")")
        return typed(syntax.field(node, FIELDS[rank]), kind)

    def _as_items(self, node: Tree) -> Tree:
        if self._rank(node) == 1:
            return self._as_list(node)
        rows = syntax.mapped(
            self._as_list(node), partial(syntax.call, "struct_pack", names=[FIELDS[1]])
        )
        return typed(rows, f"{types.SPELLING[TENSORS[node['sql_type']]._replace(rank=1)]}[]")

    def _as_tensor(self, node: Tree) -> Tree:
        """A list of floats that a function makes of a tensor is a tensor."""
        node = typed(node, self._inference.of(dict(node)))
        name = _AS_TENSOR.get(node.get("sql_type", ""))
        if name:
            return self._call(name, node)
        # `[f(x) FOR x IN v IF ...]` is three calls, and has lists of structs between them.
        return node | {"is_from_tensor": True}


def holds_floats(kind: str | None) -> bool:
    """Whether a type is that of a list, or of nested lists, of floats or decimals."""
    item = kind or ""
    while inner := types.item_of(item):
        item = inner
    return item != kind and (item in FLOATS or types.is_decimal(item))


def _is_built_in(call: Tree) -> bool:
    return call.get("schema", "").lower() in ("", "main")


def _list_arguments(name: str, arguments: Sequence[Tree]) -> Sequence[Tree]:
    family, _, verb = name.partition("_")
    if name in _JOINING or name in _ON_LISTS:
        return arguments
    if name in ("flatten", "contains") or (family in ("list", "array") and verb in _WITH_AN_ITEM):
        return arguments[:1] if types.item_of(arguments[0].get("sql_type") or "") else arguments
    if family not in ("list", "array") or verb in _OF_ITEMS:
        return ()
    if verb == "prepend" and arguments[-1].get("sql_type") not in TENSORS:
        return ()
    return arguments


def _is_list(node: Tree) -> bool:
    return node["class"] == "FUNCTION" and syntax.name_of(node) == "list_value"


def _literal_rank(node: Tree) -> int | None:
    """How deep the numbers lie in a list that is written out. None for any other expression."""
    if node["class"] == "CONSTANT":
        return 0 if node["literal"]["kind"] in ("INTEGER", "NUMERIC") else None
    if not _is_list(node):
        return None
    ranks = list(set(map(_literal_rank, syntax.arguments(node))))
    return ranks[0] + 1 if len(ranks) == 1 and ranks[0] is not None else None
