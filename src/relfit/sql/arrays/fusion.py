"""Rewrites that replace several tensor operations by one kernel.

A kernel may decline the columns that it is given, such as vectors of different lengths. The
operations that it replaced then run instead.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from relfit.sql.arrays import kernels, relational, scalars
from relfit.sql.arrays.expressions import constant
from relfit.sql.arrays.nodes import Node, Operation, Routine, node, ordered
from relfit.sql.duck.types import TENSORS
from relfit.sql.settings import Settings
from relfit.tensor.aggregate import aggregate
from relfit.tensor.call import Call
from relfit.tensor.deferred import Gemm, Layout
from relfit.tensor.loops import Loop, LoopTerm


class Match(NamedTuple):
    """`kernel` takes the values of `args`. The operations replaced may also need `others`."""

    note: str
    kernel: Operation
    args: Sequence[Node]
    others: Sequence[Node] = ()


@dataclass
class Context:
    outputs: Sequence[Node]
    readers: Counter[Node]
    threads: int
    deferred: set[Node] = field(default_factory=set)


def fuse(outputs: Sequence[Node], settings: Settings) -> tuple[list[Node], list[str]]:
    """The new outputs, and a note on what was fused and what was not."""
    readers = Counter([*outputs, *(arg for each in ordered(outputs) for arg in each.args)])
    context = Context(outputs, readers, settings.threads)
    new: dict[Node, Node] = {}
    notes: list[str] = []

    def rewritten(old: Node) -> Node:
        if old not in new:
            matches = (rewrite(old, context) for rewrite in REWRITES if settings.fusion)
            if match := next(filter(None, matches), None):
                given = [*match.args, *match.others]
                op = kernels.Fused(match.kernel, len(match.args), Routine(given, [old]))
                new[old] = node(op, *map(rewritten, given), type=old.type, uniform=old.uniform)
                notes.append(f"fused: {match.note}")
            else:
                new[old] = old.over([rewritten(arg) for arg in old.args])
        return new[old]

    fused = list(map(rewritten, outputs))
    rest = [x for x in ordered(fused) if x.op is aggregate or _name(x)]
    if names := dict.fromkeys(_name(x) or str(x.fixed[0]).upper() for x in rest):
        notes.append(f"not fused: {', '.join(names)}")
    return fused, list(dict.fromkeys(notes))


def _name(value: Node) -> str:
    return value.op.function.name if isinstance(value.op, Call) else ""


def _rank(value: Node) -> int:
    return TENSORS[value.type].rank if value.type in TENSORS else 0


def _summed(value: Node) -> tuple[Node, list[Node]]:
    """What a SUM adds up, and its groups. Any other node is itself, with none."""
    is_sum = value.op is aggregate and value.fixed == ("sum",)
    return (value.args[0], [value.args[1]]) if is_sum else (value, [])


def multiply_into_gemm(value: Node, context: Context) -> Match | None:
    """`SUM(matmul(t(a), b))` becomes one accumulating GEMM for each group."""
    product, groups = _summed(value)
    name = _name(product)
    if name not in ("matmul", "outer_product") or product.uniform:
        return None
    if groups and context.readers[product] > 1:
        return None
    args, layouts = [], []
    vectors: tuple[Layout, Layout] = ("row", "column") if name == "matmul" else ("column", "row")
    for arg, vector in zip(product.args, vectors, strict=True):
        is_flipped = _name(arg) == "t"
        args.append(arg.args[0] if is_flipped else arg)
        layouts.append("transposed" if is_flipped else vector if _rank(arg) == 1 else "as is")
    if any(TENSORS[arg.type].dtype is not TENSORS[value.type].dtype for arg in args):
        return None
    assert isinstance(product.op, Call)
    kernel = Gemm(product.op, (layouts[0], layouts[1]), value in context.deferred)
    parts = ["join"] * any(x.op is relational.gather for x in args) + ["t"] * (
        "transposed" in layouts
    )
    return Match(
        f"{', '.join([*parts, name, *['SUM'] * len(groups)])} into GEMM", kernel, args + groups
    )


def _peeled(value: Node) -> tuple[Node, list[tuple[str, Node]]]:
    """A tensor, less the numbers that multiply or divide it."""
    factors = []
    while (name := _name(value)) in ("*", "/") or (name == "-" and len(value.args) == 1):
        tensors = [arg for arg in value.args if _rank(arg)]
        if (
            len(tensors) > 1
            or tensors[0].type != value.type
            or (name == "/" and _rank(value.args[1]))
        ):
            break
        number = next((arg for arg in value.args if not _rank(arg)), constant("DOUBLE", "-1"))
        factors.append(("/" if name == "/" else "*", number))
        value = tensors[0]
    return value, factors


def update_in_place(value: Node, context: Context) -> Match | None:
    """`old + scale * change` is written over `old`, in the rows that have a change.

    It may be wrapped in the usual ways to keep the rows that an outer join leaves unmatched.
    """
    if (
        value not in context.outputs
        or context.readers[value] > 1
        or not _rank(value)
        or value.uniform
    ):
        return None
    total, kept, guard = value, None, []
    if value.op is scalars.coalesce:
        total, kept = value.args
    elif value.op is scalars.choose:
        test, kept, total = value.args
        if test.op is scalars.negate:
            test, kept, total = test.args[0], total, kept
        guard = [test]
    if _name(total) not in ("+", "-") or len(total.args) != 2:
        return None
    base, change = total.args
    if _name(total) == "+" and (kept is change or not _is_input(base)):
        base, change = change, base
    change, factors = _peeled(change)
    factors += [("*", constant("DOUBLE", "-1"))] * (_name(total) == "-")
    mode = "always" if kept is None else "unless" if guard else "if present"
    if kept is None and change.op is scalars.coalesce and _is_zeros(change.args[1]):
        mode, (change, *guard) = "or zeros", change.args
    if (
        not _is_input(base)
        or kept not in (None, base)
        or not base.type == change.type == value.type
    ):
        return None
    source = change.args[0] if change.op is relational.gather else change
    if context.readers[source] == context.readers[change] == 1:
        context.deferred.add(source)
    kernel = kernels.Updater(mode, [name for name, _ in factors])
    args = [base, change, *(number for _, number in factors), *guard]
    others = [value.args[0]] if value.op is scalars.choose else []
    return Match("scale and add into an update in place", kernel, args, others)


def _is_input(value: Node) -> bool:
    return (value.args[0] if value.op is relational.gather else value).op is relational.column_of


def _is_zeros(value: Node) -> bool:
    return _is_zeros(value.args[0]) if _name(value) == "float32" else _name(value) == "zeros"


def count_by_scatter(value: Node, context: Context) -> Match | None:
    """`SUM(one_hot(a, n) - one_hot(b, n))` touches two elements for each row, not n."""
    is_narrowed = _name(value) == "float32"
    inner, groups = _summed(value.args[0] if is_narrowed else value)
    if not groups or _rank(value) != 1:
        return None
    terms, args, pending = [], list(groups), [(inner, list[tuple[str, Node]]())]
    for term, outer in pending:
        term, own = _peeled(term)
        factors, name = outer + own, _name(term)
        if name in ("+", "-") and all(map(_rank, term.args)):
            sign = [("*", constant("DOUBLE", "-1"))] * (name == "-")
            pending += [(arg, factors + sign * k) for k, arg in enumerate(term.args)]
        elif name in ("float32", "float64"):
            pending.append((term.args[0], factors))
        elif name == "one_hot":
            terms.append([name for name, _ in factors])
            args += [*term.args, *(number for _, number in factors)]
        else:
            return None
    kernel = partial(kernels.scatter, TENSORS[value.type].dtype, terms)
    return Match("one_hot, SUM into a sparse scatter-add", kernel, args)


def compile_into_loop(value: Node, context: Context) -> Match | None:
    """Gathering vectors, computing on them and adding them up by group become one loop."""
    root, groups = _summed(value)
    columns: list[Node] = []
    names: list[str] = []

    def term(each: Node) -> LoopTerm | int:
        is_inside = _has_loop(each) and _rank(each) == 1 and not each.uniform
        if each is not root and not is_inside:
            columns.extend({each} - {*columns})
            return columns.index(each)
        assert isinstance(each.op, Call)
        arguments = tuple(map(term, each.args))
        names.append(_name(each))
        return LoopTerm(each.op, arguments)

    if not _has_loop(root) or root.uniform or not (_rank(root) or any(map(_rank, root.args))):
        return None
    body = term(root)
    assert isinstance(body, LoopTerm)
    gathers = any(column.op is relational.gather and _rank(column) for column in columns)
    if len(names) + gathers + len(groups) < 2:
        return None
    parts = ["gather"] * gathers + list(dict.fromkeys(names)) + ["scatter-add"] * len(groups)
    loop = Loop(body, bool(groups), context.threads)
    return Match(f"{', '.join(parts)} into one compiled loop", loop, columns + groups)


def _has_loop(value: Node) -> bool:
    if not isinstance(value.op, Call) or not value.op.function.loop:
        return False
    return max(map(_rank, [value, *value.args])) == 1


REWRITES: list[Callable[[Node, Context], Match | None]] = [
    update_in_place,
    multiply_into_gemm,
    count_by_scatter,
    compile_into_loop,
]
