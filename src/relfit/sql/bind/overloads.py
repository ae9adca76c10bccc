"""A connection's tensor functions, and how a call to one is written for DuckDB.

The rewritten call keeps what it means under the key `call`, `aggregate` or `wraps`, for the plan.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.errors import SqlError, suggest
from relfit.sql.bind.optimizers import OPTIMIZERS
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.table import from_arrow, to_arrow
from relfit.sql.duck.types import FIELDS, SPELLING, TENSORS
from relfit.tensor.backends.numpy import NumpyBackend
from relfit.tensor.columns.rows import Groups
from relfit.tensor.ops.call import CallTree, resolve
from relfit.tensor.ops.function import Function
from relfit.tensor.ops.functions import BUILT_IN
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import NUMBER

CONSTRUCTORS = {"vector": 1, "matrix": 2}
WHERE_TENSORS_WORK = (
    "a tensor operation works in a query (a PIVOT needs its IN list), INSERT, UPDATE, DELETE and "
    "a macro, but not here: compute it in a query first"
)
_OTHER_NAMES = {
    **dict.fromkeys(("dot", "dot_product"), "inner_product(u, v)"),
    "inv": "inverse(m)",
    "det": "exp(logdet(m))",
    "trace": "total(diag(m))",
    "transpose": "t(m)",
    "eye": "identity(n)",
    "gradient": "FROM GRADIENT(loss[0], W[0]), with a version of each of two tables",
}
# DuckDB calls these on its own threads.
_BACKEND = NumpyBackend()


class Overloads:
    def __init__(self, duck: Duck, seed: int):
        self.duck = duck
        self.seed = seed
        self.functions = {name: own for name, own in BUILT_IN.items() if not name.startswith("_")}
        self.functions["einsum"] = []

    def is_own(self, name: str) -> bool:
        """Whether a function is relfit's alone. A macro of the same name hides it."""
        return (
            name in self.functions or name in OPTIMIZERS
        ) and name not in self.duck.catalog.functions

    def aggregate(self, node: Tree, name: str, kind: str) -> None:
        """DuckDB has no aggregates in Python, so it gathers each group into a list."""
        function = self.duck.define(
            (name, kind), partial(_reduced, name, kind), [kind + "[]"], kind
        )
        gathered = syntax.inner(node) | {"sql_type": kind + "[]", "constancy": None}
        syntax.rename(gathered, "list")
        syntax.replace(node, typed(syntax.call(function, gathered), kind) | {"aggregate": name})

    def call(
        self, functions: Sequence[Function], arguments: Sequence[Tree], given: Sequence[str]
    ) -> Tree:
        """A call to the one of these functions that takes arguments of the types `given`."""
        name, arguments, actual = functions[0].name, list(arguments), list(given)
        is_constructor = name in CONSTRUCTORS and functions[0].is_built_in
        if is_constructor and len(given) == 1 and given[0] not in TENSORS:
            arguments[0], actual[0] = _wrapped(arguments[0], given[0], CONSTRUCTORS[name])
        signature = functions[0].signatures[0]
        for k in range(len(signature.parameters) - 1, len(given)) if signature.is_random else ():
            if given[k] not in (*types.WHOLE, types.NULL):
                arguments[k], actual[k] = _hashed(arguments[k]), "BIGINT"
            elif given[k] == "HUGEINT":
                arguments[k], actual[k] = _narrowed(arguments[k]), "BIGINT"
        kinds = [kind for each in actual if (kind := types.operand(each))]
        adaptable = [bool(argument.get("adapts")) for argument in arguments]
        call = resolve(functions, kinds, adaptable, self.seed) if len(kinds) == len(given) else None
        if call is None:
            raise SqlError(_refusal(functions, given))
        for k, role in enumerate(call.roles):
            if role is Role.NUMBER and actual[k] in types.WIDE:
                kinds[k] = NUMBER
        call = replace(call, arguments=tuple(kinds))
        wanted = [SPELLING[kind] for kind in kinds]
        for k, (has, wants) in enumerate(zip(actual, wanted, strict=True)):
            if has != wants:
                arguments[k] = typed(syntax.cast(arguments[k], wants), wants)
        result, precision = SPELLING[call.result], call.function.precision
        function = self.duck.define(call, partial(_called, CallTree.of(call)), wanted, result)
        adapts = precision == "context" or (
            precision == "arguments"
            and not is_constructor
            and all(adapts for adapts, kind in zip(adaptable, kinds, strict=True) if kind.rank)
        )
        return typed(syntax.call(function, *arguments), result) | {"call": call, "adapts": adapts}

    def unknown(self, name: str) -> str:
        """What to say of a function that DuckDB does not have."""
        if self.is_own(name.lower()):
            return WHERE_TENSORS_WORK
        if name.lower() in _OTHER_NAMES:
            return f"there is no function {name}: write {_OTHER_NAMES[name.lower()]}"
        known = dict.fromkeys([*self.functions, *OPTIMIZERS, *self.duck.catalog.functions])
        return f"there is no function {name}. {suggest(name, filter(str.isidentifier, known))}"


def typed(node: Tree, kind: str | None) -> Tree:
    """A node that the binder has made, with the notes that it would have been given."""
    notes = {"constancy": syntax.constancy(node), "has_tensors": types.has_tensors(kind or "")}
    return node | notes | ({"sql_type": kind} if kind else {})


def _refusal(functions: Sequence[Function], given: Sequence[str]) -> str:
    name = {"_item": "a subscript", "_slice": "a slice"}.get(functions[0].name, functions[0].name)
    forms = {
        f"({', '.join(map(str, signature.parameters))})": None
        for function in functions
        for signature in function.signatures
    }
    wanted = " or ".join(forms)
    if name in CONSTRUCTORS:
        wanted = "a list of numbers" if name == "vector" else "a list of lists of numbers"
    elif name.startswith("a "):
        wanted, given = "whole numbers", given[1:]
    elif functions[0].is_elementwise:
        counts = " or ".join(sorted({str(len(f.signatures[0].parameters)) for f in functions}))
        wanted = f"{counts} {'number or tensor' if counts == '1' else 'numbers or tensors'}"
    is_list = name not in CONSTRUCTORS and any(kind.endswith("]") for kind in given)
    hint = ". Make a list a tensor with vector(...) or matrix(...)" * is_list
    return f"{name} takes {wanted}, not ({types.readable(', '.join(given))}){hint}"


def _wrapped(lists: Tree, kind: str, rank: int) -> tuple[Tree, str]:
    """A list in the struct of a tensor, and its type; or else the same list."""
    item, depth = ("DOUBLE", rank) if kind == "VARCHAR" else (kind, 0)
    while inner := types.item_of(item):
        item, depth = inner, depth + 1
    given = lists
    if (rows := TENSORS.get(item)) and (rows.rank, depth, rank) == (1, 1, 2):
        lists = typed(syntax.mapped(lists, partial(syntax.field, name=FIELDS[1])), None)
        item, depth = "FLOAT" if rows.dtype is np.float32 else "DOUBLE", 2
    is_numeric = item == "BOOLEAN" or (item not in TENSORS and types.operand(item))
    if not is_numeric or not (depth == rank or (depth < rank and item == types.NULL)):
        return given, kind
    precision = "FLOAT" if item == "FLOAT" else "DOUBLE"
    numbers = typed(syntax.cast(lists, precision, rank), precision + "[]" * rank)
    wrapped = f"STRUCT({FIELDS[rank]} {precision}{'[]' * rank})"
    packed = syntax.call("struct_pack", numbers, names=[FIELDS[rank]])
    return typed(packed, wrapped) | {"wraps": (given,)}, wrapped


def _hashed(key: Tree) -> Tree:
    """A whole number for a draw's key that is text, a date or anything else."""
    hashed = typed(syntax.call("hash", key), "UBIGINT")
    halved = typed(syntax.call(">>", hashed, syntax.constant("INTEGER", "1")), None)
    return typed(syntax.cast(halved, "BIGINT"), "BIGINT")


def _narrowed(key: Tree) -> Tree:
    """A draw's key of 128 bits is itself if it fits in 64, and is hashed otherwise."""
    exact = typed(syntax.cast(syntax.copied(key), "BIGINT") | {"try_cast": True}, "BIGINT")
    sign = typed(syntax.call("sign", syntax.copied(key)), "TINYINT")  # It keeps a NULL so.
    hashed = typed(syntax.call("*", _hashed(key), sign), "BIGINT")
    choice = {"class": "OPERATOR", "type": "OPERATOR_COALESCE", "alias": ""}
    return typed(choice | {"children": [exact, hashed]}, "BIGINT")


def _called(term: CallTree, *arrays: pa.Array) -> pa.Array:
    kinds = [SPELLING[kind] for kind in term.call.arguments]
    columns: list[Any] = list(map(from_arrow, arrays, kinds))
    return to_arrow(_BACKEND.evaluate(term, columns), SPELLING[term.call.result])


def _reduced(name: str, kind: str, lists: pa.Array) -> pa.Array:
    sizes = lists.value_lengths().fill_null(0).to_numpy()
    column: Any = from_arrow(lists.flatten(), kind)
    groups = Groups(np.arange(len(sizes)).repeat(sizes), len(sizes))
    return to_arrow(_BACKEND.reduce(name, column, TENSORS[kind], groups), kind)
