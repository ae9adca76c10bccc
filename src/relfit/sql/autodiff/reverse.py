"""The gradient of each operator's arguments, from that of its result.

A gradient is NULL wherever its column is, so no NULL row, and no branch that was not taken, adds to
a sum.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from functools import partial, reduce

from relfit.sql.autodiff.formulas import derivative, formula_of
from relfit.sql.duck.types import WHOLE, is_decimal, readable
from relfit.sql.plan import operators as ops
from relfit.sql.plan.building import (
    call,
    converted,
    every_row,
    gather,
    is_not_true,
    name_of,
    negation,
    number,
)
from relfit.sql.plan.nodes import Node, following, ordered
from relfit.tensor.ops.linear_algebra import PRODUCTS

# These are flat, wherever they have a slope at all.
_STEP_FUNCTIONS = (
    *("round", "even", "round_even", "trunc", "floor", "ceil", "ceiling", "sign"),
    "frames",
)
# These give a gradient of 0 to the elements that they pass over.
_CHOOSING = (
    *("if_else", "greatest", "least", "row_max"),
    *("_item", "_slice", "submatrix", "gather"),
)
# These have a finite value and slope at any number of ordinary size.
_BOUNDED = (
    *("+", "-", "*", "abs", "relu", "sigmoid", "log_sigmoid", "tanh", "sin", "cos", "atan"),
    *_CHOOSING,
)


class NoDerivativeError(Exception):
    """`advice` is for a cause that stop_gradient does not remove."""

    def __init__(self, node: Node | None, name: str, advice: str = ""):
        self.node, self.name, self.advice = node, name, advice


def is_key(kind: str) -> bool:
    """Whether a column of this type is a constant, whatever it is computed from."""
    return kind in WHOLE or kind in ("BOOLEAN", "UBIGINT", "UHUGEINT")


def active_nodes(nodes: Sequence[Node], inputs: Sequence[Set[int]]) -> set[Node]:
    """The nodes that vary with these columns of each input."""
    active: set[Node] = set()
    for node in nodes:
        match node:
            case Node(ops.Field(k), (Node(ops.Version(version)),)):
                varies = k in inputs[version]
            case Node(ops.Subquery(), args):
                varies = any(isinstance(x.op, ops.Version) and inputs[x.op.number] for x in args)
            case _:
                varies = node.is_column and not is_key(node.type)
                varies = varies and not active.isdisjoint(_differentiable(node))
        if varies:
            active.add(node)
    return active


def _differentiable(node: Node) -> Sequence[Node]:
    match node.op:
        case ops.Application(forward) if forward.function.derivatives is not None:
            return [arg for k, arg in enumerate(node.args) if formula_of(forward, k)]
        case ops.Sql(name=name) if name in _STEP_FUNCTIONS:
            return ()
        case ops.Seed():
            return ()
        case ops.ZeroFill() | ops.FrameSum():
            return node.args[:1]
    return node.args


def gradients(seeds: Mapping[Node, Sequence[Node]], active: Set[Node]) -> dict[Node, Node]:
    """The gradient of each input's column, from the terms of those of some outputs."""
    terms = {node: [(x, x) for x in own] for node, own in seeds.items() if node in active}
    found, nodes, passed_over = {}, ordered(terms), set[Node]()
    risky = following(nodes, (x for x in nodes if _by_element(x) and name_of(x) not in _BOUNDED))
    for node in reversed(nodes):
        if node not in terms:
            continue
        own = terms.pop(node)
        if isinstance(node.op, ops.Field) and isinstance(node.args[0].op, ops.Version):
            found[node], _ = _added(own)
            continue
        if node in passed_over or _chooses(node):
            passed_over.update(node.args)
        is_guarded = node in passed_over and node in risky and _by_element(node)
        for gradient, nulls in own if _sums_apart(node, own) else [_added(own)]:
            for arg, term in _backward(node, gradient, active, is_guarded):
                keeps = isinstance(node.op, ops.Application) and arg.is_uniform == node.is_uniform
                terms.setdefault(arg, []).append((term, nulls if keeps else term))
    return found


def _sums_apart(node: Node, terms: Sequence[tuple[Node, Node]]) -> bool:
    """A GEMM can sum one product over a join's rows. To add products first would store each."""
    return isinstance(node.op, ops.Gather) and all(name_of(x) in PRODUCTS for x, _ in terms)


def _by_element(node: Node) -> bool:
    return isinstance(node.op, ops.Application) and node.op.call.function.is_elementwise


def _chooses(node: Node) -> bool:
    is_extreme = isinstance(node.op, ops.Aggregate) and node.op.name in ("min", "max")
    return is_extreme or isinstance(node.op, ops.FrameExtreme) or name_of(node) in _CHOOSING


def _added(terms: Sequence[tuple[Node, Node]]) -> tuple[Node, Node]:
    """Each term, and their sum, comes with a column that is NULL in the same rows.

    Terms with the same NULLs take a plain `+`, which fuses with the calls round it.
    """
    sums: dict[Node, Node] = {}
    for term, nulls in terms:
        is_plain = nulls in sums and term.type != "FLOAT"
        add = partial(call, "+") if is_plain else ops.AddPresent()
        sums[nulls] = add(sums[nulls], term) if nulls in sums else term
    total = reduce(ops.AddPresent(), sums.values())
    return total, next(iter(sums)) if len(sums) == 1 else total


def _backward(
    node: Node, g: Node, active: Set[Node], is_guarded: bool
) -> Iterator[tuple[Node, Node]]:
    """If `is_guarded`, an element that was passed over gives 0, and not 0 times infinity."""
    for k, arg in enumerate(node.args):
        if arg in active and (term := _of_argument(node, k, g, is_guarded)):
            if node.op.is_rowwise and arg.is_uniform and not node.is_uniform:
                term = _total(term, count_of(node))
            yield arg, converted(term, arg.type) or term


def _of_argument(node: Node, k: int, g: Node, is_guarded: bool) -> Node | None:
    x, args = node.args[k], node.args
    if not x.is_real:  # A list or a decimal cannot carry a gradient. Name what made it.
        raise _refusal(node if _is_unwrapped(x) else x)
    match node.op:
        case ops.Application(forward) if forward.function.derivatives is not None:
            if not (formula := formula_of(forward, k)):
                return None
            formula = f"_where_chosen(g, {formula})" if is_guarded else formula
            return _narrowed(derivative(node, formula, g), x.rank)
        case ops.Gather():
            return _sum(g, ops.GroupsOf()(args[1], count_of(x)))
        case ops.Broadcast():
            return _total(g, args[1])
        case ops.Only():
            return ops.Broadcast()(g, count_of(x))
        case ops.Concatenate():
            before = ops.Total()(*map(count_of, args[:k]))
            return gather(g, ops.Stretch()(before, count_of(x), count_of(node)))
        case ops.Guard() | ops.NotNull() | ops.Cast():
            return g
        case ops.Case():
            return ops.Guard()(g, args[0] if k == 1 else is_not_true(args[0]))
        case ops.AddPresent():
            return _where_present(g, x)
        case ops.ZeroFill():
            return None if k else _where_present(g, x)
        case ops.Extreme():
            ties = (ops.Case()(ops.Predicate("=")(y, node), number(1.0), number(0.0)) for y in args)
            share = call("/", _as_double(g), call("+", *ties))
            return ops.Guard()(share, ops.Predicate("=")(x, node))
        case ops.Aggregate(name):
            return _of_aggregate(name, node, g)
        case ops.FrameSum(is_transposed, where):
            spread = ops.FrameSum(not is_transposed, where)(g, *args[1:])
            return None if k else _where_present(spread, x)
        case ops.FrameExtreme(name):
            # Rows that tie for the extreme share its gradient.
            counts = ops.FrameSum(False, name)(call(">=", x, x), args[1], x)
            return ops.FrameSum(True, name)(call("/", g, counts), args[1], x)
        case ops.Collect():
            place = ops.RowNumber()(args[1], every_row(count_of(x)))
            return call("_item", gather(g, ops.Members()(args[1])), place)
    raise _refusal(node)


def _where_present(g: Node, x: Node) -> Node:
    return ops.Guard()(g, negation(ops.IsNull()(x)))


def _of_aggregate(name: str, node: Node, g: Node) -> Node:
    x, groups = node.args
    members = ops.MembersWith()(groups, *_causes_of_null(x))
    if name == "avg":
        numbers = gather(ops.Numbering()(ops.GroupCount()(groups)), members)
        g = call("/", g, _as_double(ops.Aggregate("count", "BIGINT")(numbers, groups)))
    if name in ("sum", "avg"):
        return gather(g, members)
    # Rows that tie for the extreme share its gradient.
    extremes = gather(node, members)
    chosen = call(">=" if name == "max" else "<=", _as_double(x), _as_double(extremes))
    return call("*", chosen, gather(call("/", _as_double(g), _sum(chosen, groups)), members))


def _causes_of_null(node: Node) -> list[Node]:
    """The columns whose NULLs make a call's. To test the call itself would store its result."""
    leaves, seen, pending = [], {node}, [node]
    for each in pending:
        if isinstance(each.op, ops.Application) and each.op.call.name != "_item":
            pending += [arg for arg in dict.fromkeys(each.args) if arg not in seen]
            seen.update(each.args)
        elif not isinstance(each.op, ops.Scalar) or each.op.text is None:
            leaves.append(each)
    return leaves


def count_of(node: Node) -> Node:
    """A column's number of rows, without reading the column if that can be helped."""
    match node:
        case Node(is_uniform=True):
            return ops.Total(1)()
        case Node(ops.Gather(), (_, rows)):
            return ops.Length()(rows)
        case Node(ops.Broadcast(), (_, count)):
            return count
        case Node(ops.Aggregate() | ops.Collect(), (_, groups)):
            return ops.GroupCount()(groups)
        case Node(ops.FrameSum() | ops.FrameExtreme(), (_, bounds, *_)):
            return ops.Length()(bounds)
        case Node(ops.Concatenate(), parts):
            return ops.Total()(*map(count_of, parts))
        case Node(op, args) if op.is_rowwise:
            return count_of(next(arg for arg in args if not arg.is_uniform))
    return ops.Length()(node)


def _narrowed(term: Node, rank: int) -> Node:
    """The gradient of a number that was spread over a tensor, or of a vector over rows."""
    return term if term.rank == rank else call("col_sums" if rank else "total", term)


def _sum(column: Node, groups: Node) -> Node:
    column = _as_double(column)
    return ops.Aggregate("sum", column.type)(column, groups)


def _total(column: Node, count: Node) -> Node:
    return ops.Only()(_sum(column, ops.OneGroup()(count)))


def _as_double(column: Node) -> Node:
    return column if column.rank else converted(column, "DOUBLE") or column


def _is_unwrapped(node: Node) -> bool:
    """Whether it is the list that the binder makes of a tensor, for a function of DuckDB's."""
    while isinstance(node.op, ops.Guard | ops.Broadcast):
        node = node.args[0]
    is_field = isinstance(node.op, ops.Sql) and node.op.name == "struct_extract"
    return is_field and bool(node.args[0].rank)


def unfit_column(name: str, kind: str) -> str:
    """What to say of a column that has numbers, but cannot have their gradient."""
    if is_decimal(kind):
        advice = "make it a DOUBLE, as 0.5e0 is, or a tensor"
    elif kind.endswith("]"):
        advice = "make it a tensor, with vector(...) or matrix(...), in the rule that gives it"
    else:
        advice = "give each of its numbers and tensors a column of its own"
    return f"the {readable(kind)} column {name}: {advice}"


def _refusal(node: Node) -> NoDerivativeError:
    match node:
        case Node(ops.Sql(name=name), (x,)) if name.startswith("a cast") and not x.is_real:
            return _refusal(x)
        case Node(ops.Sql(name=name)):
            return NoDerivativeError(node, f"{name}, which has no derivative here")
        case Node(ops.Application(forward)):
            return NoDerivativeError(node, f"{forward.name}, which was given no derivative")
        case Node(ops.Subquery(reason=reason)):
            return NoDerivativeError(node, reason)
        case Node(ops.Field(_, name), (Node(ops.Version()),)):
            return NoDerivativeError(node, unfit_column(name, node.type))
    return _refusal(node.args[0 if not isinstance(node.op, ops.Case) else 1])
