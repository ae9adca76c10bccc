"""The back end that records kernel calls and makes none.

Once the rows and the shapes are known, so is every call: which blocks meet, and in what order. The
ordinary operations run once on symbols, and the trace then makes their calls and nothing else.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np

from relfit.arrays import Mask
from relfit.tensor.backends.base import Backend, Value
from relfit.tensor.backends.loops import NO_GROUPS, Loop
from relfit.tensor.backends.numpy import is_batched
from relfit.tensor.backends.steps import Leaf, Step
from relfit.tensor.columns.column import Block, Numbers, Operand, Store, Tensors, common_length
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.cpu import WORTH_COMPILING
from relfit.tensor.ops.call import CallTree
from relfit.tensor.ops.function import Kernel
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import Array, Shape, Type

MAX_ROWS = 4096


class UntraceableError(Exception):
    """The calls depend on a value that is known only as they run, or are better made in a batch."""


@dataclass(frozen=True, eq=False)
class Symbol:
    """Stands for the block that will be in a slot."""

    slot: int
    shape: Shape
    dtype: Any

    def __array__(self, *given: object, **named: object) -> NoReturn:
        raise UntraceableError

    __int__ = __getitem__ = __array__


class Symbols(Numbers):
    """A column of numbers that have yet to be computed."""

    def __init__(self, symbols: list[Symbol], dtype: Any, nulls: Mask | None = None):
        self._symbols, self.nulls, self.memo = symbols, nulls, {}
        self._dtype: np.dtype[Any] = np.dtype(dtype)

    def __len__(self) -> int:
        return len(self._symbols)

    @property
    def values(self) -> NoReturn:  # type: ignore[override]
        raise UntraceableError

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def items(self) -> list[Block]:
        return list(self._symbols)

    def take(self, rows: Rows) -> Numbers:
        if rows.outer:
            raise UntraceableError
        return Symbols([self._symbols[row] for row in rows.listed], self.dtype)


@dataclass(eq=False)
class Trace:
    """Each call takes some slots, fills one, and empties those that nothing else will read."""

    slots: list[Any] = field(default_factory=list)
    calls: list[tuple[Kernel, Callable[[list[Any]], Any], int, list[int]]] = field(
        default_factory=list
    )
    may_fail: bool = False

    def run(self, inputs: list[Block]) -> list[Any]:
        """Gives the slots. The first are the inputs."""
        slots = inputs + self.slots
        for kernel, arguments, slot, finished in self.calls:
            slots[slot] = kernel(*arguments(slots))
            for each in finished:
                slots[each] = None
        return slots


class Tracer(Backend):
    """Make all the inputs with `symbol` first, then run the operations, and then `finish`.

    If it `compiles`, the trace may have loops for the processor.
    """

    def __init__(self, compiles: bool = True) -> None:
        self._inputs, self._compiles = 0, compiles
        self._trace = Trace()
        self._calls: list[tuple[Kernel, list[int], int]] = []

    def symbol(self, shape: Shape, dtype: Any) -> Symbol:
        self._inputs += 1
        return Symbol(self._inputs - 1, shape, dtype)

    def finish(self, outputs: set[int]) -> Trace:
        """The calls that lead to these slots."""
        needed = set(outputs)
        for kernel, arguments, slot in reversed(self._calls):
            if slot in needed:
                first = arguments[0]
                getter = itemgetter(*arguments if arguments[1:] else [slice(first, first + 1)])
                self._trace.calls.append((kernel, getter, slot, list({*arguments} - needed)))
                needed.update(arguments)
        self._trace.calls.reverse()
        return self._trace

    def launch(
        self, kernel: Kernel, rows: Sequence[Sequence[Any]], shapes: Sequence[Shape], dtype: Any
    ) -> list[Block]:
        symbols = []
        for row, shape in zip(rows, shapes, strict=True):
            if -1 in shape:
                raise UntraceableError
            arguments = [x.slot if isinstance(x, Symbol) else self._new_slot(x) for x in row]
            symbols.append(Symbol(self._new_slot(None), shape, dtype))
            self._calls.append((kernel, arguments, symbols[-1].slot))
        return symbols

    def _new_slot(self, value: Any) -> int:
        self._trace.slots.append(value)
        return self._inputs + len(self._trace.slots) - 1

    def column(self, blocks: list[Block], kind: Type) -> Operand:
        return Tensors(Store(blocks)) if kind.rank else Symbols(blocks, kind.dtype)

    def _evaluate(
        self, term: CallTree, columns: Sequence[Operand], count: int, groups: Groups | None
    ) -> Operand:
        if is_batched(columns, count) or count > MAX_ROWS:
            raise UntraceableError
        functions = [part.call.function for part in term.terms()]
        self._trace.may_fail |= any(x.may_fail or not x.is_built_in for x in functions)
        return super()._evaluate(term, columns, count, groups)

    def _reduce(self, name: str, column: Operand, kind: Type, groups: Groups) -> Operand:
        if is_batched([column], len(column)):
            raise UntraceableError
        return super()._reduce(name, column, kind, groups)

    def _apply(self, term: CallTree, value: Value) -> Operand:
        """A chain of arithmetic on large blocks repays a compiled loop once it is replayed."""
        links = _chain(term)
        if len(links) < 2 or not self._compiles:
            return super()._apply(term, value)
        leaves = list(dict.fromkeys(x for link in links for x in link.arguments if x not in links))
        columns = list(map(value, leaves))
        count = common_length(columns)
        lists = [self.blocks(x) * (1 if len(x) == count else count) for x in columns]
        rows = list(zip(*lists, strict=True))
        steps = [_steps(links, dict(zip(leaves, row, strict=True))) for row in rows]
        if max(prod(step.shape) for step in steps) < WORTH_COMPILING:
            return super()._apply(term, value)
        blocks = []
        for step in steps:
            loop = Loop(step)
            given = [leaf.column for leaf, _ in loop.parameters]
            blocks += self.launch(_kernel_of(loop, step), [given], [step.shape], step.call.dtype)
        return self.column(blocks, term.call.result)


def _is_link(part: CallTree | int) -> bool:
    if not isinstance(part, CallTree) or not part.call.result.rank:
        return False
    function = part.call.function
    return (
        bool(function.loop)
        and (function.is_elementwise or Role.SIZE in part.call.roles)
        and not function.locate
    )


def _chain(term: CallTree) -> list[CallTree]:
    """The links that lead straight into a term, each after its own arguments."""
    inside = {term} if _is_link(term) else set()
    for part in reversed(list(term.terms())):
        if part in inside:
            inside.update(x for x in part.arguments if isinstance(x, CallTree) and _is_link(x))
    return [part for part in term.terms() if part in inside]


def _steps(links: Sequence[CallTree], blocks: dict[CallTree | int, Block]) -> Step:
    parts: dict[CallTree | int, Step | Leaf] = {
        key: Leaf(block, np.shape(block), "constant") for key, block in blocks.items()
    }
    for link in links:
        pairs = zip(link.arguments, link.call.roles, strict=True)
        arguments = [int(blocks[x]) if role is Role.SIZE else parts[x] for x, role in pairs]
        parts[link] = step = Step.of(link.call, *arguments)
    return step


def _kernel_of(loop: Loop, step: Step) -> Kernel:
    shape, dtype, run, scratch = (1, *step.shape), step.call.dtype, loop.run, loop.new_scratch()

    def kernel(*values: Any) -> Array:
        run(0, 1, NO_GROUPS, out := np.empty(shape, dtype), *scratch, *values)
        block: Array = out[0]
        return block

    return kernel
