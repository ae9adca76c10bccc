"""Translates a function in a small subset of Python to LLVM's language.

The subset has assignments, `if`, `for` over `range`, `spans` or a tuple, and a `return` at the end.
Whole numbers have 64 bits, and wrap. `and`, `or` and `a if test else b` compute both sides. A
variable has the type that was last assigned to it, so one that a loop carries must keep its type.
"""

import ast
import builtins
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial, reduce
from typing import Any

from llvmlite import ir

from relfit.tensor.cpu.jit.intrinsics import STANDARD, Intrinsic
from relfit.tensor.cpu.jit.values import ELEMENTS, INT, ArrayValue, Span, VectorBuilder, element_of

Kind = tuple[str, tuple[int, ...] | None, bool]
"""NumPy's code for an argument's type, and for an array its sizes after the first, and whether it
repeats one number."""

_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.RShift: ">>"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.And: "&", ast.Or: "|"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}


class Definition:
    """A function's text, or what gives that, and the global `names` that it may use."""

    def __init__(self, source: str | Callable[[], str], names: Mapping[str, Any]):
        self._source, self.names = source, names

    @staticmethod
    @cache
    def of(function: Any) -> "Definition":
        return Definition(partial(inspect.getsource, function), function.__globals__)

    @cached_property
    def tree(self) -> Any:
        return ast.parse(self._source() if callable(self._source) else self._source).body[0]


def lowered(
    definition: Definition, name: str, kinds: Sequence[Kind], contracts: bool
) -> tuple[str, set[int]]:
    """A module with the function, and the numbers of the arguments that it writes.

    In the module, an array is two parameters: its address and its length.
    """
    types = [
        [ELEMENTS[code]] if sizes is None else [ir.PointerType(), INT] for code, sizes, _ in kinds
    ]
    signature = ir.FunctionType(INT, [each for own in types for each in own])
    function = ir.Function(ir.Module(), signature, name)
    parameters, arguments = iter(function.args), list[Any]()
    for code, sizes, is_repeated in kinds:
        arguments.append(first := next(parameters))
        if sizes is not None:
            first.add_attribute("noalias")
            shape = next(parameters), *sizes
            arguments[-1] = ArrayValue(first, ELEMENTS[code], shape, is_repeated)
    entry, start = function.append_basic_block(), function.append_basic_block()
    variables, emit = ir.IRBuilder(entry), VectorBuilder(ir.IRBuilder(start), contracts)
    result = _Lowering(emit, variables, definition, arguments).run()
    emit.builder.ret(emit.cast(0 if result is None else result, INT))
    variables.branch(start)
    written = {k for k, x in enumerate(arguments) if isinstance(x, ArrayValue) and x.is_written}
    return str(function.module), written


class _Lowering:
    """One call of a function. `variables` writes where room is made for them."""

    def __init__(
        self, emit: VectorBuilder, variables: Any, definition: Definition, arguments: Sequence[Any]
    ):
        self._emit, self._variables, self._definition = emit, variables, definition
        parameters = [each.arg for each in definition.tree.args.args]
        self._values = dict(zip(parameters, arguments, strict=True))
        self._slots: dict[tuple[str, Any], Any] = {}

    def run(self) -> Any:
        *statements, last = body = self._definition.tree.body
        self._block(statements if isinstance(last, ast.Return) else body)
        return self._value(last.value) if isinstance(last, ast.Return) else None

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        emit = self._emit
        match statement:
            case ast.Assign([target], value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, op, value):
                old = self._value(target)
                new = emit.arithmetic(_SYMBOLS[type(op)], old, self._value(value))
                self._assign(target, emit.cast(new, element_of(old)))
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), ends), body):
                start, stop = [0, *map(self._value, ends)][-2:]
                with self._counting(start, stop, 1) as self._values[name]:
                    self._block(body)
            case ast.For(ast.Name(name), ast.Call() as spans, body):
                self._for_spans(name, *self._value(spans), body=body)
            case ast.For(target, items, body):
                for item in self._value(items):
                    self._assign(target, item)
                    self._block(body)
            case ast.If(test, body, []):
                with emit.builder.if_then(self._value(test)):
                    self._block(body)
            case ast.Expr(value):
                self._value(value)
            case _:
                raise AssertionError(f"cannot compile {ast.unparse(statement)}")

    def _for_spans(self, name: str, stop: Any, step: int, *, body: Sequence[ast.stmt]) -> None:
        """`step` is a power of two."""
        if whole := self._emit.arithmetic("&", stop, -step):
            with self._counting(0, whole, step) as start:
                self._values[name] = Span(start, step, step)
                self._block(body)
        if not isinstance(stop, int):
            with self._counting(whole, stop, 1) as start:
                self._values[name] = Span(start, 1, step)
                self._block(body)
        elif stop > whole:
            self._values[name] = Span(whole, stop - whole, step)
            self._block(body)

    @contextmanager
    def _counting(self, start: Any, stop: Any, step: int) -> Iterator[Any]:
        emit, builder = self._emit, self._emit.builder
        start, before = emit.cast(start, INT), builder.block
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        counter = builder.phi(INT)
        builder.cbranch(emit.compare("<", counter, stop), body, after)
        builder.position_at_end(body)
        yield counter
        counter.add_incoming(start, before)
        counter.add_incoming(builder.add(counter, INT(step), flags=["nsw"]), builder.block)
        builder.branch(test)
        builder.position_at_end(after)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Tuple(targets):
                for each, own in zip(targets, value, strict=True):
                    self._assign(each, own)
            case ast.Subscript(array, index):
                self._emit.store(self._value(array), self._index(index), value)
            case ast.Name(name):
                value = self._emit.typed(value)
                if (key := (name, value.type)) not in self._slots:
                    self._slots[key] = self._variables.alloca(value.type)
                self._emit.builder.store(value, self._slots[key])
                self._values[name] = self._slots[key]

    def _index(self, index: ast.expr) -> Sequence[Any]:
        return list(map(self._value, index.elts if isinstance(index, ast.Tuple) else [index]))

    def _value(self, node: Any) -> Any:
        emit, value = self._emit, self._value
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self._named(name)
            case ast.Attribute(owner, name):
                return getattr(value(owner), name)
            case ast.Tuple(items):
                return tuple(map(value, items))
            case ast.Subscript(owner, index):
                array, places = value(owner), self._index(index)
                return array[places[0]] if isinstance(array, tuple) else emit.load(array, places)
            case ast.BinOp(left, op, right):
                return emit.arithmetic(_SYMBOLS[type(op)], value(left), value(right))
            case ast.BoolOp(logic, operands):
                return reduce(partial(emit.arithmetic, _SYMBOLS[type(logic)]), map(value, operands))
            case ast.UnaryOp(ast.USub(), operand):
                return emit.negative(value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return emit.arithmetic("^", value(operand), True)
            case ast.Compare(left, [test], [right]):
                return emit.compare(_SYMBOLS[type(test)], value(left), value(right))
            case ast.IfExp(condition, then, otherwise):
                return emit.select(value(condition), value(then), value(otherwise))
            case ast.Call(function, arguments, []):
                return self._call(value(function), list(map(value, arguments)))
        raise AssertionError(f"cannot compile {ast.unparse(node)}")

    def _named(self, name: str) -> Any:
        if name not in self._values:
            names = self._definition.names
            return names[name] if name in names else getattr(builtins, name)
        found = self._values[name]
        return self._emit.builder.load(found) if isinstance(found, ir.AllocaInstr) else found

    def _call(self, function: Any, arguments: Sequence[Any]) -> Any:
        if isinstance(function := STANDARD.get(function, function), Intrinsic):
            return function.write(self._emit, *arguments)
        return _Lowering(self._emit, self._variables, Definition.of(function), arguments).run()
