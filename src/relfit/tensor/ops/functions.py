"""The table of tensor functions: for each, its types and shapes, and its kernel."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from relfit.tensor.cpu.blas import gemm
from relfit.tensor.ops import draws
from relfit.tensor.ops.signature import Signature, by_element
from relfit.tensor.types import Array, TensorError

Kernel = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Function:
    """An entry of the table.

    A kernel gives a new array, never a view of an argument. One that `stacks` also takes many
    rows at once, along a leading axis. `loop` is the result's element `k` as Python source, for
    fused loops, and `fold` is how such a loop makes one value of those elements. A kernel that
    `may_fail` refuses some arguments of the right shapes, with a `TensorError`.
    """

    name: str
    signatures: tuple[Signature, ...]
    kernel: Kernel
    loop: str | None = None
    fold: Literal["sum", "draw"] | None = None
    precision: Literal["arguments", "context", "32", "64"] = "arguments"
    spreads: bool = False
    stacks: bool = True
    may_fail: bool = False
    is_built_in: bool = True


def shaped(name: str, signatures: str, kernel: Kernel, *more: Any, **options: Any) -> Function:
    parsed = tuple(Signature.parse(text) for text in signatures.split("|"))
    return Function(name, parsed, kernel, *more, **options)


def each(
    name: str, arity: int, kernel: Kernel, loop: str | None = None, **options: Any
) -> Function:
    return Function(name, by_element(arity), kernel, loop, spreads=True, **options)


def _matmul(a: Array, b: Array) -> Array:
    return gemm(a, b) if a.ndim == b.ndim == 2 else np.matmul(a, b)


def _softmax(x: Array) -> Array:
    powers: Array = np.exp(x - x.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers


def _one_hot(positions: Array, size: int) -> Array:
    hot: Array = np.equal.outer(positions, np.arange(size))
    if not (found := hot.any(-1)).all():
        wrong = np.extract(~found, positions)[0]
        raise TensorError(f"one_hot needs a whole number from 0 to {size - 1}, not {wrong:g}")
    return hot


def _solve(matrix: Array, right: Array) -> Array:
    try:
        return np.linalg.solve(matrix, right)
    except np.linalg.LinAlgError:
        raise TensorError("solve cannot take a singular matrix") from None


def _round(x: Array) -> Any:
    """Halves go away from zero, as in DuckDB."""
    whole = np.trunc(x)
    return whole + np.sign(x) * (np.abs(x - whole) >= 0.5)


def _lgamma(x: Array) -> Any:
    from scipy.special import gammaln

    return gammaln(x)


def _keys_last(draw: Kernel) -> Kernel:
    return lambda *arguments: draw(arguments[-1], *arguments[:-1])


_SAME = "(n)->(n) | (m,n)->(m,n)"
_SIZED = "n->(n) | m,n->(m,n)"
_DRAWN = "n,key...->(n)", "m,n,key...->(m,n)"

_TABLE = [
    shaped("vector", "(n)->(n)", np.copy),
    shaped("matrix", "(m,n)->(m,n)", np.copy),
    shaped("float32", _SAME, np.copy, "{0}", precision="32"),
    shaped("float64", _SAME, np.copy, "{0}", precision="64"),
    shaped("zeros", _SIZED, lambda *shape: np.zeros(shape), "0", stacks=False),
    shaped("ones", _SIZED, lambda *shape: np.ones(shape), "1", stacks=False),
    shaped("identity", "n->(n,n)", np.eye, stacks=False),
    shaped(
        "one_hot",
        "int<n,n->(n) | (m),n->(m,n)",
        _one_hot,
        "np.int32(k) == np.int32({0})",
        precision="context",
        may_fail=True,
    ),
    each("+", 2, np.add, "{0} + {1}"),
    each("-", 2, np.subtract, "{0} - {1}"),
    each("-", 1, np.negative, "-{0}"),
    each("+", 1, np.positive, "{0}"),
    each("*", 2, np.multiply, "{0} * {1}"),
    each("/", 2, np.divide, "{0} / {1}"),
    *(each(name, 2, np.power) for name in ("pow", "power", "**", "^")),
    each("greatest", 2, np.maximum, "np.maximum({0}, {1})"),
    each("least", 2, np.minimum, "np.minimum({0}, {1})"),
    each("abs", 1, np.abs, "abs({0})"),
    each("sqrt", 1, np.sqrt, "np.sqrt({0})"),
    each("sign", 1, np.sign),
    each("floor", 1, np.floor),
    *(each(name, 1, np.ceil) for name in ("ceil", "ceiling")),
    each("round", 1, _round),
    each("round", 2, lambda x, digits: _round(x * 10.0**digits) / 10.0**digits),
    each("%", 2, np.fmod),
    # NumPy computes these on the vector units and a compiled loop would not, so they have none.
    each("exp", 1, np.exp),
    each("ln", 1, np.log),
    each("log2", 1, np.log2),
    *(each(name, 1, np.log10) for name in ("log", "log10")),
    each("sin", 1, np.sin),
    each("cos", 1, np.cos),
    each("tanh", 1, np.tanh),
    each("lgamma", 1, _lgamma),
    each("sigmoid", 1, lambda x: 1 / (1 + np.exp(-x))),
    each("relu", 1, lambda x: np.clip(x, 0, np.inf), "0 if {0} < 0 else {0}"),
    each("relu_derivative", 1, lambda x: x > 0, "{0} > 0"),
    shaped("softmax", _SAME, _softmax),
    shaped("matmul", "(m,k),(k,n)->(m,n)", _matmul),
    shaped("matmul", "(k),(k,n)->(n)", np.vecmat),
    shaped("matmul", "(m,k),(k)->(m)", np.matvec),
    shaped("t", "(m,n)->(n,m)", lambda x: x.mT.copy()),
    shaped("inner_product", "(n),(n)->()", np.vecdot, "{0} * {1}", "sum"),
    shaped("outer_product", "(m),(n)->(m,n)", lambda a, b: a[..., :, None] * b[..., None, :]),
    shaped("solve", "(n,n),(n)->(n) | (n,n),(n,k)->(n,k)", _solve, stacks=False, may_fail=True),
    shaped("total", "(n)->()", lambda x: x.sum(-1), "{0}", "sum"),
    shaped("total", "(m,n)->()", lambda x: x.sum((-2, -1))),
    shaped("norm", "(n)->()", lambda x: np.linalg.norm(x, axis=-1)),
    shaped("norm", "(m,n)->()", lambda x: np.linalg.norm(x, axis=(-2, -1))),
    shaped("row_sums", "(m,n)->(m)", lambda x: x.sum(-1)),
    shaped("col_sums", "(m,n)->(n)", lambda x: x.sum(-2)),
    shaped("row_max", "(n)->() | (m,n)->(m)", lambda x: x.max(-1)),
    shaped("argmax", "(n)->int | (m,n)->(m)", lambda x: x.argmax(-1)),
    shaped("argmin", "(n)->int | (m,n)->(m)", lambda x: x.argmin(-1)),
    shaped("n_rows", "(m,n)->int", len, stacks=False),
    shaped("n_cols", "(n)->int | (m,n)->int", lambda x: x.shape[-1], stacks=False),
    shaped("random_uniform", "key...->()", draws.uniform),
    shaped("random_normal", "key...->()", draws.normal),
    shaped("random_integer", "int,key...->int", draws.integer),
    shaped("uniform_vector", _DRAWN[0], _keys_last(draws.uniform)),
    shaped("uniform_matrix", _DRAWN[1], _keys_last(draws.uniform)),
    shaped("normal_vector", _DRAWN[0], _keys_last(draws.normal)),
    shaped("normal_matrix", _DRAWN[1], _keys_last(draws.normal)),
    shaped("categorical", "(n),key...->int", draws.categorical, "{0}", "draw"),
]


def by_name(functions: Iterable[Function] = _TABLE) -> dict[str, list[Function]]:
    """A new mapping from each name to its entries."""
    table: dict[str, list[Function]] = {}
    for function in functions:
        table.setdefault(function.name, []).append(function)
    return table
