"""Writes one compiled loop for a step over many rows: gather, compute, and store or add.

A signature's letters are the loop's indices. So `(m,k),(k)->(m)` with the element `{0} * {1}` is a
loop over m, round a sum over k. The innermost loop takes a vector's worth of indices at a time.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from functools import cache
from math import prod
from typing import Any, Literal, cast

import numpy as np

from relfit.tensor.backends.steps import Leaf, Step
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import Array, Shape

_FOLDS = {
    "sum": ("0", "{} + {}", "lane_sum"),
    "max": ("-np.inf", "np.maximum({}, {})", "lane_max"),
}
_LANES = 16
# The caches hold a smaller array, and nothing is gained by asking for its rows ahead.
_FAR_ELEMENTS = 1 << 16
# A gather asks for the row that is about so many elements ahead.
_AHEAD = 800
# Along a longer row, the processor does better by itself.
_LONG_ROW = 2048

_MAX_LOOPS = 256

Sums = Literal["sorted", "scattered", "chosen"]
Part = Literal["values", "index"]
Parameter = tuple[Leaf, Part]


class Loop:
    """Computes `root` for some rows, into `out`, or adds it to their groups' rows of `out`.

    `run` takes the first row, the row after the last, each row's group, `out`, an array for each of
    `scratch`, and one for each of `parameters`. For rows that are "sorted" by group, it takes the
    first and the last group instead, and where each group's rows start. It then clears their sums.
    "chosen" rows are "scattered" ones of a list, which `run` takes last.
    """

    def __init__(self, root: Step | Leaf, sums: Sums | None = None):
        parts = list(root.parts()) if isinstance(root, Step) else [root]
        numbers = {part: k for k, part in enumerate(parts)}
        far = {x for x in parts if isinstance(x, Leaf) and _is_far(x)}
        key = sums, *((part.shape, part in far, _structure(part, numbers)) for part in parts)
        if (known := _written.get(key)) is None:
            if len(_written) >= _MAX_LOOPS:
                _written.clear()
            writer = _LoopWriter(root, sums, far)
            places = [(numbers[leaf], part) for leaf, part in writer.parameters]
            known = _written[key] = writer.run, writer.scratch, places
        self.run, scratch, places = known
        self._scratch: list[tuple[Shape, type[np.generic]]] = scratch
        self.parameters = [(cast(Leaf, parts[k]), part) for k, part in places]

    def new_scratch(self) -> list[Array]:
        return [np.zeros(shape, dtype) for shape, dtype in self._scratch]


_written: dict[Hashable, tuple[Callable[..., object], list[Any], list[tuple[int, Part]]]] = {}


def _structure(part: Step | Leaf, numbers: Mapping[Step | Leaf, int]) -> Hashable:
    """All that a loop's text takes from a part, besides its shape."""
    if isinstance(part, Leaf):
        return "constant" if part.origin == "constant" else part.column.rows is None
    return part.call, *(-1 if isinstance(x, int) else numbers[x] for x in part.arguments)


class _LoopWriter:
    """Writes a loop's text. It fetches the rows of the `far` leaves ahead."""

    def __init__(self, root: Step | Leaf, sums: Sums | None, far: Set[Leaf]):
        self._far = far
        self.parameters: list[Parameter] = []
        self.scratch: list[tuple[Shape, type[np.generic]]] = []
        self._lines: list[str] = []
        self._names: dict[Step | Leaf, str] = {}
        self._fetches: dict[Leaf, str] = {}
        self._folds: set[str | None] = set()
        self._write_root(root, sums)
        width = root.size if isinstance(root, Step) else prod(root.shape)
        turns = "turn", f"min(turn + {min(8, 1 + _AHEAD // max(1, width))}, last)"
        row, ahead = (f"chosen[{each}]" if sums == "chosen" else each for each in turns)
        rows = [f"row, ahead = {row}, {ahead}", *self._lines]
        if sums == "sorted":
            rows = ["for turn in range(groups[group], groups[group + 1]):", *_indented(rows)]
            lines = [
                "last = groups[stop] - 1",
                "for group in range(start, stop):",
                *_indented(_summed(root.shape, rows)),
            ]
        else:
            lines = ["last = stop - 1", "for turn in range(start, stop):", *_indented(rows)]
        names = [f"s{k}" for k in range(len(self.scratch))]
        names += [f"a{k}" for k in range(len(self.parameters))] + ["chosen"] * (sums == "chosen")
        header = f"def loop(start, stop, groups, out, {', '.join(names)}):"
        # All but a sum over elements must round as NumPy does, or draws would differ.
        contracts = "sum" in self._folds and "draw" not in self._folds
        self.run = _compiled("\n".join([header, *_indented(lines)]), contracts)

    def _write_root(self, root: Step | Leaf, sums: str | None) -> None:
        place, assign = ("group", "+=") if sums else ("row", "=")
        if sums in ("scattered", "chosen"):
            self._lines.append("group = groups[row]")
        nest = _Nest(root.shape)
        if sums == "chosen":
            self._lines.append("group_ahead = groups[ahead]")
            self._lines.append(f"preload(out, group_ahead, {root.shape[0] - 1})")
            nest.body.append("preload(out, group_ahead, k0)")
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
        from relfit.tensor.cpu.picking import room_to_pick

        weights, state = root.operands
        rooms = room_to_pick(weights.shape[0])
        runs, ends = map(self._new_scratch, rooms, (root.call.dtype, np.float64))
        nest = _Nest(weights.shape, lanes=rooms[0][1])
        kind, hot = f"np.{root.call.dtype.__name__}", _only_one_hot(weights)
        if hot:
            self._names[hot] = "0"
        value = f"{kind}({self._element(weights, nest.indices, nest)})"
        nest.body.append(f"{runs}[0, span(k0.start, k0.step)] = padded({value}, k0, 0)")
        self._lines += nest.lines()
        if hot:  # Its one element is mended afterwards, which spares the others a comparison.
            self._names[hot], nest = "1", _Nest(weights.shape)
            place = self._element(hot.operands[0], (), nest)
            value = self._element(weights, [place], nest)
            self._lines += [*nest.body, f"{runs}[0, {place}] = {value}"]
        level = f"np.float64(np.uint64({self._element(state, (), nest)}) >> 11) * {2.0**-53}"
        self._lines.append(f"out[row] = pick({runs}, {ends}, {level})")
        self._folds.add("draw")

    def _element(self, part: Step | Leaf, index: Sequence[str], nest: "_Nest") -> str:
        if isinstance(part, Leaf):
            name = self._names.get(part) or self._load(part)
            if len(nest.shape) == 1 and part in self._fetches:
                nest.body.append(self._fetches.pop(part))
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
            kind = "int64" if parameter.role is Role.WHOLE else call.dtype.__name__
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
        kept = len(step.shape)
        folds_last = {*[*sizes][:kept]} == {*signature.result.sizes}
        has_lanes = folds_last or [*sizes][-1] in signature.result.sizes
        nest = _Nest(tuple(sizes.values()), None if has_lanes else 1)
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
        neutral, combined, folded = _FOLDS[call.function.fold]
        start = f"np.{call.dtype.__name__}({neutral})"
        if folds_last:
            if nest.lanes > 1:
                value = f"padded({value}, {nest.indices[-1]}, {neutral})"
                start = f"broadcast({start}, {nest.lanes})"
            nest.body.append(f"total = {combined.format('total', value)}")
            result = f"{folded}(total)" if nest.lanes > 1 else "total"
            self._lines += nest.lines(kept, [f"total = {start}"], [f"{cell} = {result}"])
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
            self._lines.append(f"{row} = {index}[row]")
            if leaf in self._far:
                self._lines.append(f"{row}_ahead = {index}[ahead]")
                self._lines.append(f"preload({name}, {row}_ahead, {leaf.shape[0] - 1})")
                self._fetches[leaf] = f"preload({name}, {row}_ahead, k0)"
        if leaf.shape:
            self._names[leaf] = f"{name}[{row}, {{}}]"
        else:
            self._lines.append(f"v{len(self._names)} = {name}[{row}]")
            self._names[leaf] = f"v{len(self._names)}"
        return self._names[leaf]

    def _parameter(self, leaf: Leaf, part: Part) -> str:
        self.parameters.append((leaf, part))
        return f"a{len(self.parameters) - 1}"

    def _new_scratch(self, shape: Shape, dtype: type[np.generic]) -> str:
        self.scratch.append((shape, dtype))
        return f"s{len(self.scratch) - 1}"


class _Nest:
    """Loops over a shape, one inside the other. Sizes are written out, as that is quicker."""

    def __init__(self, shape: Shape, lanes: int | None = None):
        self.shape = shape
        self.lanes = lanes or min(_LANES, 1 << (max((1, *shape[-1:])) - 1).bit_length())
        self.indices = [f"k{depth}" for depth in range(len(shape))]
        self.body: list[str] = []
        self.names: dict[object, str] = {}

    def lines(
        self, outer: int = 0, before: Sequence[str] = (), after: Sequence[str] = ()
    ) -> list[str]:
        """`before` and `after` stand inside the `outer` loops, round the others."""
        lines = self.body
        for depth, size in reversed(list(enumerate(self.shape))):
            if depth + 1 == outer:
                lines = [*before, *lines, *after]
            has_lanes = self.lanes > 1 and depth + 1 == len(self.shape)
            indices = f"spans({size}, {self.lanes})" if has_lanes else f"range({size})"
            lines = [f"for k{depth} in {indices}:", *_indented(lines)]
        return lines if outer else [*before, *lines, *after]


def _only_one_hot(weights: Step | Leaf) -> Step | None:
    """The `one_hot` in a long vector that is otherwise computed by element."""
    if isinstance(weights, Leaf) or weights.shape[0] <= 2 * _LANES:
        return None
    steps = (part for part in weights.parts() if isinstance(part, Step))
    others = [step for step in steps if not step.call.function.is_elementwise]
    return others[0] if [step.call.name for step in others] == ["one_hot"] else None


def _summed(shape: Shape, rows: list[str]) -> list[str]:
    """The loop over a group's rows, with its sum started at zero."""
    if not shape:
        return ["running = 0.0", *rows, "out[group] = running"]
    clearing = _Nest(shape)
    clearing.body.append(f"out[group, {', '.join(clearing.indices)}] = 0")
    return clearing.lines() + rows


@cache
def _compiled(source: str, contracts: bool) -> Callable[..., object]:
    from relfit.tensor.cpu import jit, picking
    from relfit.tensor.cpu.jit import intrinsics

    names = {**vars(intrinsics), "np": np, "pick": picking.pick}
    return jit.compiled_source(source, names, contracts)


def _is_far(leaf: Leaf) -> bool:
    """Whether its vectors are out of the cache, and in an order that the processor cannot guess."""
    if leaf.origin == "constant" or len(leaf.shape) != 1 or leaf.column.rows is None:
        return False
    if leaf.shape[0] > _LONG_ROW or len(leaf.column.store) * leaf.shape[0] < _FAR_ELEMENTS:
        return False
    first = leaf.column.rows.index[:64]
    return bool(np.abs(first[1:] - first[:-1]).max(initial=0) > 1)


def _indented(lines: Sequence[str]) -> list[str]:
    return ["    " + line for line in lines]


NO_GROUPS = np.empty(0, np.intp)
