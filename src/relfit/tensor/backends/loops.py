"""Writes one compiled loop for a step over many rows: gather, compute, and store or add.

A signature's letters are the loop's indices. So `(m,k),(k)->(m)` with the element `{0} * {1}` is a
loop over m, round a sum over k.
"""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Literal

import numpy as np

from relfit.tensor.backends.steps import Leaf, Step
from relfit.tensor.cpu import generated, read_only
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import Array, Shape

_SOURCE = """\
import numpy as np
from relfit.tensor.cpu.compiled import STRETCH, fetch, pick

def loop(start, stop, groups, out, {parameters}):
    {body}
"""
_FOLDS = {"sum": ("0", "{} + {}"), "max": ("-np.inf", "np.maximum({}, {})")}
# The caches hold a smaller array, and nothing is gained by asking for its rows ahead.
_FAR_ELEMENTS = 1 << 16

Parameter = tuple[Leaf, Literal["values", "index"]]


class Loop:
    """Computes `root` for some rows, into `out`, or adds it to their groups' rows of `out`.

    `run` takes the first row, the row after the last, each row's group, `out`, an array for each of
    `scratch`, and one for each of `parameters`. For rows that are "sorted" by group, it takes the
    first and the last group instead, and where each group's rows start.
    """

    def __init__(self, root: Step | Leaf, sums: Literal["sorted", "scattered"] | None = None):
        self.parameters: list[Parameter] = []
        self.scratch: list[tuple[Shape, type[np.generic]]] = []
        self._lines: list[str] = []
        self._names: dict[Step | Leaf, str] = {}
        self._fetches: dict[Leaf, str] = {}
        self._folds: set[str | None] = set()
        self._write_root(root, sums)
        width = root.size if isinstance(root, Step) else prod(root.shape)
        rows = [f"ahead = min(np.int64(row) + {4 if width < 256 else 1}, last)", *self._lines]
        if sums == "sorted":
            span = "np.uint64(groups[group]), np.uint64(groups[group + 1])"
            rows = [f"for row in range({span}):", *_indented(rows)]
            rows = rows if root.shape else ["running = 0.0", *rows, "out[group] = running"]
            lines = [
                "last = groups[stop] - 1",
                "for group in range(start, stop):",
                *_indented(rows),
            ]
        else:
            span = "np.uint64(start), np.uint64(stop)"
            lines = ["last = stop - 1", f"for row in range({span}):", *_indented(rows)]
        source = _SOURCE.format(
            parameters=", ".join(
                [f"s{k}" for k in range(len(self.scratch))]
                + [f"a{k}" for k in range(len(self.parameters))]
            ),
            body="\n    ".join(lines),
        )
        reorders = "sum" in self._folds and "draw" not in self._folds
        self.run: Callable[..., None] = generated.compiled(source, reorders)

    def new_scratch(self) -> list[Array]:
        return [np.zeros(shape, dtype) for shape, dtype in self.scratch]

    def _write_root(self, root: Step | Leaf, sums: str | None) -> None:
        place, assign = ("np.uint64(group)", "+=") if sums else ("row", "=")
        if sums == "scattered":
            self._lines.append("group = groups[row]")
        nest = _Nest(root.shape)
        if isinstance(root, Step) and root.call.function.fold == "draw":
            self._write_draw(root)
            return
        if isinstance(root, Step) and root.call.function.writes:
            nest = _Nest(root.operands[0].shape)
            letters = dict(zip(root.call.signature.parameters[0].sizes, nest.indices, strict=True))
            texts = self._arguments(root, letters, nest)
            index = [each.format(*texts, **letters) for each in root.call.function.writes]
            nest.body.append(f"out[{', '.join([place, *index])}] {assign} {texts[0]}")
        else:
            value = self._element(root, nest.indices, nest)
            cell = f"out[{', '.join([place, *nest.indices])}]"
            cell = "running" if sums == "sorted" and not root.shape else cell
            nest.body.append(f"{cell} {assign} {value}")
        self._lines += nest.lines()

    def _write_draw(self, root: Step) -> None:
        from relfit.tensor.cpu.compiled import room_to_pick

        weights, level = root.operands
        rooms = room_to_pick(weights.shape[0], root.call.dtype)
        padded, sums = (self._new_scratch(room.shape, room.dtype.type) for room in rooms)
        nest = _Nest(weights.shape)
        nest.body.append(f"{padded}[k0] = {self._element(weights, nest.indices, nest)}")
        self._lines += nest.lines()
        self._lines.append(f"out[row] = pick({padded}, {self._element(level, (), nest)}, {sums})")
        self._folds.add("draw")

    def _element(self, part: Step | Leaf, index: Sequence[str], nest: "_Nest") -> str:
        if isinstance(part, Leaf):
            name = self._names.get(part) or self._load(part)
            if len(nest.shape) == 1 and part in self._fetches:
                nest.fetches.append(self._fetches.pop(part))
        elif part.call.function.fold or len(part.shape) < max(1, len(nest.shape)):
            # To compute it in this nest would repeat the work for each of the other indices.
            name = self._names.get(part) or self._store(part)
        else:
            name = self._names.get(part) or self._inline(part, index, nest)
        return name.format(", ".join(index))

    def _inline(self, step: Step, index: Sequence[str], nest: "_Nest") -> str:
        if (key := (step, *index)) not in nest.names:
            letters = dict(zip(step.call.signature.result.sizes, index, strict=True))
            value = self._formula(step, letters, nest)
            nest.names[key] = f"e{len(nest.names)}"
            nest.body.append(f"{nest.names[key]} = {value}")
        return nest.names[key]

    def _formula(self, step: Step, letters: Mapping[str, str], nest: "_Nest") -> str:
        assert step.call.function.loop
        value = step.call.function.loop.format(*self._arguments(step, letters, nest), **letters)
        return f"np.{step.call.dtype.__name__}({value})"

    def _arguments(self, step: Step, letters: Mapping[str, str], nest: "_Nest") -> list[str]:
        call, texts = step.call, [""] * len(step.arguments)
        # The first argument comes last, since the others may say where it is read.
        for k in (*range(1, len(texts)), 0):
            argument, parameter = step.arguments[k], call.signature.parameters[k]
            if isinstance(argument, int):
                continue
            if call.function.reads and not k:
                index = [each.format(*texts, **letters) for each in call.function.reads]
            else:
                index = [letters[size] for size in parameter.sizes]
            kind = "uint64" if parameter.role is Role.WHOLE else call.dtype.__name__
            texts[k] = f"np.{kind}({self._element(argument, index, nest)})"
        return texts

    def _store(self, step: Step) -> str:
        """Computes a step once a row, into a variable or a scratch array."""
        call, signature = step.call, step.call.signature
        sizes: dict[str, int] = {}
        for parameter, argument in zip(signature.parameters, step.arguments, strict=True):
            if call.function.fold and not isinstance(argument, int):
                sizes.update(zip(parameter.sizes, argument.shape, strict=True))
        sizes.update(zip(signature.result.sizes, step.shape, strict=True))
        nest = _Nest(tuple(sizes.values()))
        letters = dict(zip(sizes, nest.indices, strict=True))
        value = self._formula(step, letters, nest)
        name = f"v{len(self._names)}"
        if step.shape:
            name = self._new_scratch(step.shape, call.dtype) + "[{}]"
        self._names[step] = name
        cell = name.format(", ".join(letters[size] for size in signature.result.sizes))
        if not call.function.fold:
            nest.body.append(f"{cell} = {value}")
            self._lines += nest.lines()
            return name
        self._folds.add(call.function.fold)
        start, combined = _FOLDS[call.function.fold]
        start, kept = f"np.{call.dtype.__name__}({start})", len(step.shape)
        if {*[*sizes][:kept]} == {*signature.result.sizes}:  # The innermost loops fold.
            nest.body.append(f"total = {combined.format('total', value)}")
            self._lines += nest.lines(kept, f"total = {start}", f"{cell} = total")
        else:
            clearing = _Nest(step.shape)
            clearing.body.append(f"{name.format(', '.join(clearing.indices))} = {start}")
            nest.body.append(f"{cell} = {combined.format(cell, value)}")
            self._lines += clearing.lines() + nest.lines()
        return name

    def _load(self, leaf: Leaf) -> str:
        """A constant is passed as itself, and any other column as its source's rows."""
        name, row = self._parameter(leaf, "values"), "row"
        if leaf.origin == "constant":
            self._names[leaf] = name + "[{}]" * bool(leaf.shape)
            return self._names[leaf]
        if leaf.column.rows is not None:
            index, row = self._parameter(leaf, "index"), f"r{len(self._names)}"
            self._lines.append(f"{row} = np.uint64({index}[row])")
            if len(leaf.shape) == 1 and _is_far(leaf):
                self._fetches[leaf] = f"fetch({name}, {index}[ahead], low)"
        if leaf.shape:
            self._names[leaf] = f"{name}[{row}, {{}}]"
        else:
            self._lines.append(f"v{len(self._names)} = {name}[{row}]")
            self._names[leaf] = f"v{len(self._names)}"
        return self._names[leaf]

    def _parameter(self, leaf: Leaf, part: Literal["values", "index"]) -> str:
        self.parameters.append((leaf, part))
        return f"a{len(self.parameters) - 1}"

    def _new_scratch(self, shape: Shape, dtype: type[np.generic]) -> str:
        self.scratch.append((shape, dtype))
        return f"s{len(self.scratch) - 1}"


class _Nest:
    """Loops over a shape, one inside the other. Sizes are written out, as that is quicker."""

    def __init__(self, shape: Shape):
        self.shape = shape
        self.fetches: list[str] = []
        self.indices = [f"k{depth}" for depth in range(len(shape))]
        self.body: list[str] = []
        self.names: dict[object, str] = {}

    def lines(self, outer: int = 0, before: str = "pass", after: str = "pass") -> list[str]:
        """`before` and `after` stand inside the `outer` loops, round the others."""
        lines = self.body
        for depth in reversed(range(len(self.shape))):
            if depth + 1 == outer:
                lines = [before, *lines, after]
            size = self.shape[depth]
            if self.fetches:
                ends = f"np.uint64(low), np.uint64(min(low + STRETCH, {size}))"
                lines = [*self.fetches, f"for k0 in range({ends}):", *_indented(lines)]
                lines = [f"for low in range(0, {size}, STRETCH):", *_indented(lines)]
            else:
                lines = [f"for k{depth} in range(np.uint64({size})):", *_indented(lines)]
        return lines if outer else [before, *lines, after]


def _is_far(leaf: Leaf) -> bool:
    """Whether its rows are out of the cache, and in an order that the processor cannot guess."""
    if len(leaf.column.source) * prod(leaf.shape) < _FAR_ELEMENTS:
        return False
    return bool(np.abs(np.diff(leaf.column.rows.index[:64])).max(initial=0) > 1)


def _indented(lines: Sequence[str]) -> list[str]:
    return ["    " + line for line in lines]


NO_GROUPS = read_only(np.empty(0, np.intp))
