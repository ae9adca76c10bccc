"""How each tensor operation is written for DuckDB, once its arguments' types are known.

A rewritten call keeps what it means under the key `call`, `aggregate` or `wraps`,
for the array engine.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.errors import SqlError
from relfit.sql.duck import syntax, types
from relfit.sql.duck.session import Duck
from relfit.sql.duck.syntax import Tree
from relfit.sql.duck.table import from_arrow, to_arrow
from relfit.sql.duck.types import FIELDS, SPELLING, TENSORS
from relfit.tensor.aggregate import AGGREGATES, aggregate
from relfit.tensor.call import Call, resolve
from relfit.tensor.columns.column import Tensors
from relfit.tensor.columns.rows import Groups
from relfit.tensor.ops.functions import by_name

CONSTRUCTORS = {"vector": 1, "matrix": 2}


class Overloads:
    def __init__(self, duck: Duck, seed: int):
        self.duck = duck
        self.seed = seed
        self.functions = by_name()

    def is_own(self, name: str) -> bool:
        """Whether a function is relfit's alone. A macro of the same name hides it."""
        return name in self.functions and name not in self.duck.catalog.functions

    def apply(self, node: Tree, given: Sequence[str]) -> bool:
        """Rewrite a call with arguments of these types, if it is a tensor operation."""
        name = syntax.name_of(node)
        if not self.is_own(name) and not any(kind in TENSORS for kind in given):
            return False
        if name in AGGREGATES and len(given) == 1:
            self._aggregate(node, name, given[0])
        elif name in self.functions:
            self._call(node, name, given)
        else:
            return False
        return True

    def _aggregate(self, node: Tree, name: str, kind: str) -> None:
        """DuckDB has no aggregates in Python, so it gathers each group into a list."""
        function = self.duck.define(
            (name, kind), partial(_reduced, name, kind), [kind + "[]"], kind
        )
        gathered = syntax.inner(node)
        syntax.rename(gathered, "list")
        syntax.replace(node, syntax.call(function, gathered) | {"aggregate": name})

    def _call(self, node: Tree, name: str, given: Sequence[str]) -> None:
        arguments, actual = syntax.arguments(node), list(given)
        if node["class"] != "FUNCTION" or node.get("filter") or node.get("distinct"):
            raise SqlError(f"{name} is not an aggregate")
        if any(argument["name"] for argument in node["arguments"]):
            raise SqlError(f"{name} takes its arguments by position, not by name")
        if name in CONSTRUCTORS and len(given) == 1 and given[0] not in TENSORS:
            actual = [_wrap(arguments[0], given[0], CONSTRUCTORS[name])]
        for k in range(self._first_key(name, len(given)), len(given)):
            if given[k] not in (*types.WHOLE, "INTEGER_LITERAL", types.NULL):
                actual[k] = _hash(arguments[k])
        kinds = [kind for each in actual if (kind := types.operand(each))]
        adaptable = [bool(argument.get("adapts")) for argument in arguments]
        call = None
        if len(kinds) == len(arguments):
            call = resolve(self.functions[name], kinds, adaptable, self.seed)
        if call is None:
            raise SqlError(self.refusal(name, given))
        wanted = [SPELLING[kind] for kind in kinds]
        for argument, has, wants in zip(arguments, actual, wanted, strict=True):
            if has != wants:
                syntax.replace(argument, syntax.cast(argument, wants))
        function = self.duck.define(call, partial(_called, call), wanted, SPELLING[call.result])
        precision = call.function.precision
        adapts = precision == "context" or (
            precision == "arguments"
            and name not in CONSTRUCTORS
            and all(adapts for adapts, kind in zip(adaptable, kinds, strict=True) if kind.rank)
        )
        syntax.replace(node, syntax.call(function, *arguments) | {"call": call, "adapts": adapts})

    def _first_key(self, name: str, count: int) -> int:
        signature = self.functions[name][0].signatures[0]
        return len(signature.parameters) - 1 if signature.is_random else count

    def refusal(self, name: str, given: Sequence[str]) -> str:
        entries = self.functions[name]
        forms = {
            f"({', '.join(map(str, signature.parameters))})": None
            for function in entries
            for signature in function.signatures
        }
        wanted = " or ".join(forms)
        if name in CONSTRUCTORS:
            wanted = "a list of numbers" if name == "vector" else "a list of lists of numbers"
        elif entries[0].spreads:
            counts = " or ".join(sorted({str(len(f.signatures[0].parameters)) for f in entries}))
            wanted = f"{counts} {'number or tensor' if counts == '1' else 'numbers or tensors'}"
        found = types.readable(", ".join(given)).replace("_LITERAL", "")
        is_list = name not in CONSTRUCTORS and any(kind.endswith("]") for kind in given)
        hint = ". Make a list a tensor with vector(...) or matrix(...)" * is_list
        return f"{name} takes {wanted}, not ({found}){hint}"


def _wrap(lists: Tree, kind: str, rank: int) -> str:
    """Put a list in the struct of a tensor, and give the new type; or else the old one."""
    item, depth = ("DOUBLE", rank) if kind in ("VARCHAR", "STRING_LITERAL") else (kind, 0)
    while item.endswith("]"):
        item, depth = item[: item.rindex("[")], depth + 1
    if (rows := TENSORS.get(item)) and (rows.rank, depth, rank) == (1, 1, 2):
        syntax.replace(lists, syntax.mapped(lists, partial(syntax.field, name=FIELDS[1])))
        item, depth = "FLOAT" if rows.dtype is np.float32 else "DOUBLE", 2
    is_numeric = item == "BOOLEAN" or (item not in TENSORS and types.operand(item))
    if not is_numeric or not (depth == rank or (depth < rank and item == types.NULL)):
        return kind
    precision = "FLOAT" if item == "FLOAT" else "DOUBLE"
    numbers = syntax.cast(lists, precision, rank)
    wrapped = f"STRUCT({FIELDS[rank]} {precision}{'[]' * rank})"
    packed = syntax.call("struct_pack", numbers, names=[FIELDS[rank]])
    syntax.replace(lists, packed | {"wraps": wrapped})
    return wrapped


def _hash(key: Tree) -> str:
    """Make a whole number of a draw's key that is text, a date or anything else."""
    halved = syntax.call(">>", syntax.call("hash", key), syntax.constant("INTEGER", "1"))
    syntax.replace(key, syntax.cast(halved, "BIGINT"))
    return "BIGINT"


def _called(call: Call, *arrays: pa.Array) -> pa.Array:
    columns: list[Any] = [
        from_arrow(array, SPELLING[kind])
        for array, kind in zip(arrays, call.arguments, strict=True)
    ]
    return to_arrow(call(*columns), SPELLING[call.result])


def _reduced(name: str, kind: str, lists: pa.Array) -> pa.Array:
    sizes = lists.value_lengths().fill_null(0).to_numpy()
    column = from_arrow(lists.flatten(), kind)
    assert isinstance(column, Tensors)
    groups = Groups(np.arange(len(sizes)).repeat(sizes), len(sizes))
    return to_arrow(aggregate(name, column, groups), kind)
