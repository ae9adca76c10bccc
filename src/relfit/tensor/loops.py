"""One compiled loop for an expression over many vectors: gather, compute, and store or add."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from relfit.tensor.aggregate import is_long_sum
from relfit.tensor.call import Call, new_column
from relfit.tensor.columns.column import (
    WORTH_COMPILING,
    Numbers,
    Operand,
    Store,
    Tensors,
    common_length,
)
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.cpu import generated
from relfit.tensor.ops import draws
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import Array, Shape, TensorError

# Below this many elements one thread is as good as several.
WORTH_A_THREAD = 1 << 19
_MIN_ROWS = 64

_SOURCE = """\
import numpy as np
from relfit.tensor.cpu.compiled import STRETCH, fetch, pick

def loop(rows, width, out, weights, sums, {parameters}):
    width = {width}
    for turn in range(len(rows)):
        row, ahead = rows[turn], rows[min(turn + (4 if width < STRETCH else 1), len(rows) - 1)]
        {enter}
        for low in range(0, width, STRETCH):
            {fetches}
            for k in range(np.uint64(low), np.uint64(min(low + STRETCH, width))):
                {steps}
                {element}
        {leave}
"""


class LoopTerm(NamedTuple):
    """A call whose arguments are other terms, or positions among the loop's columns."""

    call: Call
    arguments: "tuple[LoopTerm | int, ...]"


class _UnfitError(Exception):
    """These columns need the unfused kernels."""


@dataclass(frozen=True)
class Loop:
    """Computes `term` for each row or, if `sums`, adds it up by the groups that come last.

    A call gives None for columns that are too few, differ in length or have a NULL.
    """

    term: LoopTerm
    sums: bool
    threads: int

    def __call__(self, *arguments: Any) -> Operand | None:
        groups: Groups | None = arguments[-1] if self.sums else None
        columns = arguments[:-1] if self.sums else arguments
        count = common_length(columns) if groups is None else len(groups.ids)
        if count < _MIN_ROWS or any(column.nulls is not None for column in columns):
            return None
        if groups is not None and self.term.call.dtype is np.float32 and is_long_sum(groups):
            return None
        body = _Body(columns)
        try:
            value, _ = body.element(self.term)
        except _UnfitError:
            return None
        if count * body.width < WORTH_COMPILING:
            return None
        out, parts = self._finish(body, value, count, groups)
        source = _SOURCE.format(
            parameters=", ".join(body.values),
            enter=("\n" + " " * 8).join([*parts.pop("enter"), *body.loads]),
            # A loop is quicker if it knows its width, but must then be compiled for each.
            width=body.width if count * body.width >= WORTH_A_THREAD else "width",
            fetches="; ".join(body.fetches),
            steps="; ".join(body.steps),
            **parts,
        )
        loop = generated.compiled(source, reorders=self.term.call.function.fold == "sum")
        threads = max(1, min(self.threads, count * body.width // WORTH_A_THREAD))
        edges = _edges(count, groups, threads)

        def share(start: int, stop: int) -> None:
            from relfit.tensor.cpu.compiled import room_to_pick

            room = room_to_pick(body.width, self.term.call.dtype)
            if groups is None or threads == 1:
                rows = Rows.all(count).index[slice(start, stop) if threads > 1 else slice(None)]
            else:
                # A thread owns some groups and adds their rows in order, so threads change no sum.
                rows = np.flatnonzero((start <= groups.ids) & (groups.ids < stop))
            loop(_read_only(rows), body.width, out, *room, *body.values.values())

        _in_parallel(share, edges)
        if self.term.call.function.fold == "draw" and out.min() < 0:
            raise TensorError(draws.BAD_WEIGHTS)
        return Tensors(Store(out)) if out.ndim > 1 else Numbers(out)

    def _finish(
        self, body: "_Body", value: str, count: int, groups: Groups | None
    ) -> tuple[Array, dict[str, Any]]:
        """The array for the result, and the lines that fill it."""
        call = self.term.call
        dtype = f"np.{call.dtype.__name__}"
        parts = {"enter": [], "leave": ""}
        if groups is not None:
            ids = body.bind(groups.ids)
            body.fetches.append(f"fetch(out, {ids}[ahead], low)")
            parts |= {"enter": [f"group = {ids}[row]"], "element": f"out[group, k] += {value}"}
            return np.zeros((groups.count, body.width), call.dtype), parts
        if call.function.fold == "sum":
            parts |= {"enter": [f"total = {dtype}(0)"], "element": f"total += {value}"}
            return np.empty(count), parts | {"leave": "out[row] = total"}
        if call.function.fold == "draw":
            parts["element"] = f"weights[k] = {value}"
            parts["leave"] = "out[row] = pick(weights, level, sums)"
            return np.empty(count, np.int64), parts
        parts["element"] = f"out[row, k] = {value}"
        return new_column((count, body.width), call.dtype), parts


@dataclass
class _Body:
    """The source of a term, with the arrays that it names and the loads made once a row."""

    columns: Sequence[Any]
    values: dict[str, Any] = field(default_factory=dict)
    loads: list[str] = field(default_factory=list)
    fetches: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    width: int = 0
    _read: dict[object, tuple[str, Shape]] = field(default_factory=dict)

    def bind(self, value: Any) -> str:
        name = f"a{len(self.values)}"
        self.values[name] = value
        return name

    def element(self, term: LoopTerm) -> tuple[str, Shape]:
        call = term.call
        given = call.keyed(
            [a if isinstance(a, LoopTerm) else self.columns[a] for a in term.arguments]
        )
        texts, shapes = [], []
        for argument, role in zip(given, call.roles, strict=True):
            key = id(argument), role, call.dtype
            if key not in self._read:
                self._read[key] = self._argument(argument, role, call)
            text, shape = self._read[key]
            texts.append(text)
            shapes.append(shape)
        shape = call.shape(tuple(shapes))
        self.width = next(size for size, *_ in filter(None, [shape, *shapes]))
        for argument, role in zip(given, call.roles, strict=True):
            if role is Role.INDEX and not all_below(argument, self.width):
                raise _UnfitError
        assert call.function.loop
        name = f"e{len(self.steps)}"
        self.steps.append(f"{name} = np.{call.dtype.__name__}({call.function.loop.format(*texts)})")
        return name, shape

    def _argument(self, argument: Any, role: Role, call: Call) -> tuple[str, Shape]:
        if role is Role.TENSOR:
            text, shape = (self.element if isinstance(argument, LoopTerm) else self._vector)(
                argument
            )
            return f"np.{call.dtype.__name__}({text})", shape
        values = argument.values
        if role is Role.SIZE:
            if (values != values[0]).any():
                raise _UnfitError
            return "", (int(values[0]),)
        if role is Role.KEYS:
            return self._load(draws.uniform(values), "level"), ()
        return self._load(
            values.astype(call.dtype, copy=False) if role is Role.NUMBER else values
        ), ()

    def _vector(self, column: Tensors) -> tuple[str, Shape]:
        if (stack := column.store.stack()) is None:
            raise _UnfitError
        name, row = self.bind(_read_only(stack)), "row"
        if len(stack) == 1:
            row = "0"
        elif column.rows is not None:
            row = self._load(column.index)
            if len(column) > 1:
                self.fetches.append(f"fetch({name}, a{len(self.values) - 1}[ahead], low)")
        return f"{name}[{row}, k]", stack.shape[1:]

    def _load(self, values: Array, name: str = "") -> str:
        name = name or f"x{len(self.loads)}"
        self.loads.append(
            f"{name} = {self.bind(_read_only(values))}[{'row' if len(values) > 1 else 0}]"
        )
        return name


def all_below(positions: Numbers, size: int) -> bool:
    return bool(positions.values.min() >= 0 and positions.values.max() < size)


def _read_only(array: Array) -> Array:
    """Numba would compile once for arrays that can be written, and again for the others."""
    view = array.view()
    view.flags.writeable = False
    return view


def _edges(count: int, groups: Groups | None, threads: int) -> list[int]:
    """Where each thread's share of the rows, or of the groups, starts and stops."""
    edges = [count * share // threads for share in range(threads + 1)]
    if groups is None:
        return edges
    inner = np.searchsorted(groups.sizes.cumsum(), edges[1:-1]).tolist() if threads > 1 else []
    return [0, *inner, groups.count]


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "relfit-loop")


def _in_parallel(share: Callable[[int, int], None], edges: list[int]) -> None:
    own, *rest = pairwise(edges)
    others = [_pool(len(rest), os.getpid()).submit(share, *each) for each in rest]
    share(*own)
    for other in others:
        other.result()
