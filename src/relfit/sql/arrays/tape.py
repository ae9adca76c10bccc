"""Records a rule's kernel calls on a few large tensors, as straight-line Python.

Once the keys and the shapes are known, so is every call: which blocks meet, and in what order.
A tape makes those calls and nothing else. It is recorded after the ordinary operations have run
on the same keys and shapes, and so have checked them.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from relfit.sql.arrays import relational, scalars
from relfit.sql.arrays.kernels import Fused, Updater
from relfit.sql.arrays.nodes import Node, Routine
from relfit.sql.duck.types import TENSORS
from relfit.tensor.aggregate import AGGREGATES, aggregate
from relfit.tensor.call import Call
from relfit.tensor.chains import Chain
from relfit.tensor.columns.column import FEW_ROWS, WORTH_COMPILING, Numbers, Tensors, common_length
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.cpu import blas
from relfit.tensor.deferred import WORTH_A_CALL, Gemm
from relfit.tensor.ops.signature import Role

_MAX_ROWS = 512
_VIEWS = {"as is": "", "transposed": ".T", "row": "[None]", "column": "[:, None]"}


class Tape(NamedTuple):
    """`run(given, overwrite)` gives the outputs, with a list of arrays for each of `tensors`.

    Those are the position, layout and length of each column that it computes. `known(given)` gives
    the other outputs without running; a tape that computes numbers, or may fail, has none.
    `bases` are the positions in `given` of the columns that its updates could overwrite.
    """

    run: Callable[[Sequence[Any], Sequence[int]], list[Any]]
    known: Callable[[Sequence[Any]], list[Any]] | None
    tensors: Sequence[tuple[int, str, int]]
    bases: Sequence[int]


class _Names(tuple[Any, ...]):
    """A column, as the source for each row's value."""


@dataclass(frozen=True)
class _PendingSum:
    """A sum of products, not yet computed."""

    terms: Sequence[tuple[str, str]]
    is_vector: bool


class _UnrecordableError(Exception):
    pass


def record(
    routine: Routine, given: Sequence[Any], fixed: Sequence[bool], results: Sequence[Any]
) -> Tape | None:
    """`fixed` tells which of the values given will be the same each time."""
    sizes = [x.store.data[0].size for x in given if isinstance(x, Tensors) and len(x.store)]
    recorder = _Recorder(max(sizes, default=0))
    try:
        values = {
            each: recorder.read(k, value, is_fixed)
            for k, (each, value, is_fixed) in enumerate(
                zip(routine.given, given, fixed, strict=True)
            )
        }
        recorder.follow(routine, values)
        outputs = [recorder.output(each, routine.given, values) for each in routine.outputs]
    except _UnrecordableError:
        return None
    lines = [*recorder.lines, *recorder.updates, f"return [{', '.join(outputs)}]"]
    exec("def run(given, overwrite):\n    " + "\n    ".join(lines), recorder.names)
    computed = [k for k, output in enumerate(outputs) if output.startswith("[")]
    tensors = [(k, results[k].layout, len(results[k])) for k in computed]
    others = ", ".join("None" if k in computed else output for k, output in enumerate(outputs))
    known = eval(f"lambda given: [{others}]", recorder.names) if recorder.can_wait else None
    return Tape(recorder.names["run"], known, tensors, recorder.bases())


class _Recorder:
    def __init__(self, largest: int):
        self.lines: list[str] = []
        self.updates: list[str] = []
        self.names: dict[str, Any] = {"np": np, "gemm": blas.gemm, "axpy": blas.axpy}
        self.can_wait = True
        self._most_rows = _MAX_ROWS if largest >= WORTH_A_CALL else FEW_ROWS
        self._chains = largest >= WORTH_COMPILING
        self._bases: list[int] = []
        self._read_late: list[str] = []
        self._returned: set[str] = set()

    def _new(self, source: str, lines: list[str] | None = None) -> str:
        name = f"t{len(self.lines) + len(self.updates)}"
        (self.lines if lines is None else lines).append(f"{name} = {source}")
        return name

    def _named(self, value: object) -> str:
        name = f"c{len(self.names)}"
        self.names[name] = value
        return name

    def read(self, k: int, value: Any, is_fixed: bool) -> Any:
        if is_fixed or not isinstance(value, Numbers | Tensors):
            return value if is_fixed else None
        if value.nulls is not None or len(value) > 64 * _MAX_ROWS:
            return None
        rows = "blocks()" if isinstance(value, Tensors) else "values.tolist()"
        self.lines.append(f"g{k} = given[{k}].{rows}")
        return _Names(f"g{k}[{row}]" for row in range(len(value)))

    def follow(self, routine: Routine, values: dict[Node, Any]) -> None:
        readers = Counter([*routine.outputs, *(arg for x in routine.nodes for arg in x.args)])
        links = set(filter(self._is_link, routine.nodes))
        waiting = {arg for x in links for arg in x.args if arg in links and readers[arg] == 1}
        for each in routine.nodes:
            args = [values[arg] for arg in each.args]
            if any(arg is None for arg in args):
                raise _UnrecordableError
            if each in waiting or any(arg in waiting for arg in each.args):
                chains = [Chain(cast(Call, each.op), row) for row in self._rows(args)]
                values[each] = _Names(chains if each in waiting else map(self._looped, chains))
            else:
                values[each] = self._step(each, args)

    def _is_link(self, each: Node) -> bool:
        return self._chains and isinstance(each.op, Call) and Chain.takes(each.op)

    def _looped(self, chain: Chain) -> str:
        kernel, names = chain.kernel()
        return self._new(f"{self._named(kernel)}({', '.join(names)})")

    def _step(self, each: Node, args: list[Any]) -> Any:
        op = each.op
        if isinstance(op, Fused):
            return self._fused(op, args)
        if isinstance(op, Call):
            return self._call(op, args)
        if not any(isinstance(arg, _Names) for arg in args):
            if each.type in TENSORS:
                raise _UnrecordableError
            return op(*each.fixed, *args)
        column, other = args[0], args[-1]
        if op is relational.gather and isinstance(other, Rows) and not other.outer:
            return _Names(column[row] for row in other.listed)
        if op is relational.spread or (op is relational.only and len(column) == 1):
            return _Names(column * (other if op is relational.spread else 1))
        if op is relational.keyed_by and isinstance(other, Groups):
            if any(column[row] != column[rows[0]] for rows in other.members for row in rows):
                raise _UnrecordableError
            return other
        if op is aggregate and isinstance(other, Groups):
            rows = self._rows([column])
            return _Names(
                self._sum(str(each.fixed[0]), [rows[k][0] for k in x]) for x in other.members
            )
        if op is scalars.cast and each.type == "DOUBLE":
            return _Names(f"float({name})" for name in column)
        raise _UnrecordableError

    def _rows(self, columns: Sequence[Any]) -> list[tuple[Any, ...]]:
        """The source of each column's value, for each row."""
        count = common_length(columns)
        if not 0 < count <= self._most_rows or any(
            getattr(x, "nulls", None) is not None for x in columns
        ):
            raise _UnrecordableError
        names = [
            [self._named(x) for x in column.values.tolist()]
            if isinstance(column, Numbers)
            else column
            for column in columns
        ]
        return [tuple(column[row % len(column)] for column in names) for row in range(count)]

    def _call(self, call: Call, args: Sequence[Any]) -> _Names:
        is_resized = any(
            r is Role.SIZE and isinstance(x, _Names) for r, x in zip(call.roles, args, strict=False)
        )
        if is_resized or call.signature.is_random or not call.function.is_built_in:
            raise _UnrecordableError
        self.can_wait &= not call.function.may_fail
        kernel, dtype = self._named(call.function.kernel), self._named(call.dtype)
        casts = [
            f".astype({dtype})" * bool(x.rank and x.dtype is not call.dtype) for x in call.arguments
        ]
        form = f"np.asarray({{}}, {dtype}, 'C')"
        if not call.result.rank:
            form = "int({})" if call.result.dtype is np.int64 else "float({})"
        calls = (", ".join(map(str.__add__, row, casts)) for row in self._rows(args))
        return _Names(self._new(form.format(f"{kernel}({arguments})")) for arguments in calls)

    def _sum(self, name: str, terms: Sequence[str]) -> str:
        if not terms:
            raise _UnrecordableError
        total, combine = self._new(f"{terms[0]}.copy()"), self._named(AGGREGATES[name])
        self.lines += [f"{combine}({total}, {term}, out={total})" for term in terms[1:]]
        self.lines += [f"{total} /= {len(terms)}"] * (name in ("avg", "mean"))
        return total

    def _fused(self, fused: Fused, args: Sequence[Any]) -> Any:
        if isinstance(fused.kernel, Gemm):
            return self._gemm(fused.kernel, *args)
        if isinstance(fused.kernel, Updater) and fused.kernel.mode in ("always", "if present"):
            return self._update(fused.kernel, args)
        values = dict(zip(fused.unfused.given, map(self._computed, args), strict=True))
        self.follow(fused.unfused, values)
        return values[fused.unfused.outputs[0]]

    def _gemm(
        self, gemm: Gemm, left: _Names, right: _Names, groups: Groups | None = None
    ) -> _Names:
        views = [_VIEWS[layout] for layout in gemm.layouts]
        pairs = [(a + views[0], b + views[1]) for a, b in self._rows([left, right])]
        members = [[row] for row in range(len(pairs))] if groups is None else groups.members
        sums = [
            _PendingSum([pairs[row] for row in rows], gemm.call.result.rank == 1)
            for rows in members
        ]
        if gemm.defers:
            return _Names(sums)
        return _Names(map(self._multiplied, sums))

    def _computed(self, column: Any) -> Any:
        if isinstance(column, _Names) and any(isinstance(x, _PendingSum) for x in column):
            return _Names(map(self._multiplied, column))
        return column

    def _multiplied(self, products: _PendingSum) -> str:
        total = self._new("gemm({}, {})".format(*products.terms[0]))
        self.lines += [f"gemm({a}, {b}, {total})" for a, b in products.terms[1:]]
        return self._new(f"{total}.reshape(-1)") if products.is_vector else total

    def _update(self, updater: Updater, args: Sequence[Any]) -> _Names:
        """Updates come last on the tape, after all else has read what they overwrite."""
        rows, results = self._rows(args), []
        position = int(rows[0][0][1:].partition("[")[0])
        self._bases.append(position)
        is_distinct = len({row[0] for row in rows}) == len(rows)
        for base, change, *factors in rows:
            steps = zip(updater.operators, factors, strict=True)
            scale = "np.float64(1)" * ("/" in updater.operators) or "1.0"
            scale += "".join(f" {operator} {factor}" for operator, factor in steps)
            copy = f"{base} if {position} in overwrite else " * is_distinct + f"{base}.copy()"
            results.append(target := self._new(copy, self.updates))
            if isinstance(change, _PendingSum):
                for a, b in change.terms:
                    into = f"{target}.reshape(len({a}), -1)" if change.is_vector else target
                    self.updates.append(f"gemm({a}, {b}, {into}, {scale})")
                    self._read_late += [a, b]
            else:
                self.updates.append(f"axpy({change}, {target}, {scale})")
                self._read_late.append(change)
        return _Names(results)

    def bases(self) -> list[int]:
        return [
            k
            for k in self._bases
            if self._bases.count(k) == 1
            and not any(x.startswith(f"g{k}[") for x in self._read_late)
        ]

    def output(self, each: Node, given: Sequence[Node], values: Mapping[Node, Any]) -> str:
        value = values[each]
        if each in given:
            return f"given[{given.index(each)}]"
        if not isinstance(value, _Names):
            return self._named(value)
        if each.type not in TENSORS:
            self.can_wait = False
            dtype = self._named(scalars.dtype(each.type))
            return f"{self._named(Numbers)}(np.array([{', '.join(value)}], {dtype}))"
        for name in value:
            if not name.startswith("t") or name in self._returned:
                raise _UnrecordableError  # Two rows would share their memory.
            self._returned.add(name)
        return f"[{', '.join(value)}]"
