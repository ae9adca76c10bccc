"""SQL's types, as DuckDB spells them.

To DuckDB a tensor is a list wrapped in a struct. So it can be stored, compared and grouped like
any value, while `+` finds no meaning for it and cannot concatenate.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from relfit.tensor.ops.functions import BUILT_IN
from relfit.tensor.types import INTEGER, NUMBER, Type

FIELDS = {1: "relfit_vector", 2: "relfit_matrix"}
FLOATS: dict[str, type[np.generic]] = {"FLOAT": np.float32, "DOUBLE": np.float64}
# The whole numbers that the array engine holds, all as int64, and the range of each.
WHOLE = {
    "TINYINT": (-(2**7), 2**7 - 1),
    "SMALLINT": (-(2**15), 2**15 - 1),
    "INTEGER": (-(2**31), 2**31 - 1),
    "BIGINT": (-(2**63), 2**63 - 1),
    "HUGEINT": (-(2**63), 2**63 - 1),
    "UTINYINT": (0, 2**8 - 1),
    "USMALLINT": (0, 2**16 - 1),
    "UINTEGER": (0, 2**32 - 1),
}
# The whole numbers that may not fit in 64 bits with a sign.
WIDE = ("HUGEINT", "UBIGINT", "UHUGEINT")
NULL = '"NULL"'

TENSORS = {
    f"STRUCT({field} {name}{'[]' * rank})": Type(rank, dtype)
    for rank, field in FIELDS.items()
    for name, dtype in FLOATS.items()
}
SPELLING = {kind: name for name, kind in TENSORS.items()} | {INTEGER: "BIGINT", NUMBER: "DOUBLE"}
_WRAPPED = re.compile(r"STRUCT\(relfit_(vector|matrix) \w+(?:\[\])+\)")
_ON_A_LIST = re.compile(r"No function matches .* '\"?([-+*/]|\w+)\"?\(.*\[\d*\].*\)'")
_ADVICE = {
    r"Cannot mix values of type .*(?= - an explicit)": "give each a shape, as zeros(3) has",
    r"Cannot compare values of type .*(?= - an explicit)": "= and != compare whole tensors; for a "
    "mask of the elements that equal x, write (v >= x) * (v <= x)",
    r"Unimplemented type for cast \(.*\] -> \w+\)": "write vector(...) or matrix(...) round a list",
    r"No function matches .*'": "work on the elements with [f(x) FOR x IN v], or unnest them",
}


@dataclass(frozen=True, eq=False)
class Schema:
    """Compared by identity, which is fast: make one with `schema`."""

    names: tuple[str, ...]
    types: tuple[str, ...]


schema = lru_cache(maxsize=4096)(Schema)


def operand(name: str) -> Type | None:
    """What a value of this type is to a tensor function."""
    if name in WHOLE or name in (*WIDE, NULL):
        return INTEGER
    return NUMBER if name in FLOATS or is_decimal(name) else TENSORS.get(name)


def is_decimal(name: str) -> bool:
    return name.startswith("DECIMAL") and name.endswith(")")


def is_number(name: str) -> bool:
    return name in WHOLE or name in FLOATS or is_decimal(name)


@lru_cache(maxsize=4096)
def holds_reals(name: str) -> bool:
    """Whether a value may have a fractional number in it, however deep."""
    unquoted = re.sub(r""""[^"]*"|'[^']*'""", "", name)
    return bool(re.search(r"\b(FLOAT|DOUBLE|DECIMAL|JSON|VARIANT)(?=$|[(,)\[])", unquoted))


def item_of(name: str) -> str | None:
    """The type of a list's items, or of an array's."""
    return name[: name.rindex("[")] if name.endswith("]") else None


def distinct_names(given: Sequence[str]) -> tuple[str, ...]:
    """As DuckDB names a subquery's columns: a second `a` is `a_1`."""
    names: dict[str, str] = {}
    for name in given:
        options = (f"{name}_{k}" if k else name for k in range(len(given)))
        free = next(option for option in options if option.lower() not in names)
        names[free.lower()] = free
    return tuple(names.values())


def has_tensors(name: str) -> bool:
    return any(field in name for field in FIELDS.values())


def mixes_ranks(name: str) -> bool:
    """DuckDB reconciles a vector and a matrix by merging their structs."""
    return has_tensors(_WRAPPED.sub("", name))


def readable(text: str) -> str:
    """A message, with the names that users write for tensors."""
    return _WRAPPED.sub(lambda match: match[1].upper(), text)


def advised(text: str) -> str:
    """One of DuckDB's refusals of a tensor or a list, with what to write instead."""
    if re.search(r"\b(VECTOR|MATRIX)\b", text):
        for pattern, advice in _ADVICE.items():
            if match := re.match(pattern, text):
                return f"{match[0]}: {advice}"
    elif (match := _ON_A_LIST.match(text)) and match[1] in BUILT_IN:
        return f"{match[0]}: to work by element, write vector(...) or matrix(...) round a list"
    return text


def carried(name: str) -> str:
    """The type in which a value leaves DuckDB. Arrow has none that can stand for these three."""
    return re.sub(r"\b(BIT|TIME WITH TIME ZONE|UHUGEINT)(?=$|[,)\[])", "VARCHAR", name)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def cast(expression: str, name: str) -> str:
    """SQL has no spelling for the type of a bare NULL, or of the items of `[]`."""
    return "NULL" if name == NULL else f"CAST({expression} AS {name.replace(NULL, 'BIGINT')})"


def selection(columns: Schema, source: str | None = None) -> str:
    """A subquery that names and types the columns c0, c1, ... of `source`, or else NULLs."""
    items = ", ".join(
        f"{cast(f'c{k}' if source else 'NULL', kind)} AS {quoted(name)}"
        for k, (name, kind) in enumerate(zip(columns.names, columns.types, strict=True))
    )
    return f"(SELECT {items} FROM {source})" if source else f"(SELECT {items})"
