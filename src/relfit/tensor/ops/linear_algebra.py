"""Products, factorisations, and functions that reduce a tensor."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from relfit.tensor.ops.function import Function, Kernel, shaped
from relfit.tensor.types import Array, Shape, TensorError, described

PRODUCTS = ("matmul", "outer_product")
# The square root of a 32-bit float's precision: rounding explains no larger difference.
MAX_ASYMMETRY = 3e-4
# Longer sums are taken by pairs, which rounds less.
_SHORT_SUM, _SHORT_ROW = 128, 32


def _refusing(message: str, kernel: Kernel) -> Kernel:
    def refusing(*arguments: Array) -> Any:
        try:
            return kernel(*arguments)
        except np.linalg.LinAlgError:
            raise TensorError(message) from None

    return refusing


def _cholesky(a: Array) -> Any:
    sizes = partial(np.max, axis=(-2, -1), initial=0)
    if np.any(sizes(np.abs(a - a.mT)) > MAX_ASYMMETRY * sizes(np.abs(a))):
        raise TensorError("cholesky needs a symmetric matrix")
    return np.linalg.cholesky((a + a.mT) / 2)


def _logdet(a: Array) -> Any:
    sign, size = np.linalg.slogdet(a)
    return np.where(sign < 0, np.nan, size)


def _row_sums(x: Array) -> Any:
    """NumPy's reductions spend longer on starting a short row than on its numbers."""
    return np.einsum("...n->...", x) if x.shape[-1] <= _SHORT_SUM else x.sum(-1)


def _row_peaks(x: Array) -> Any:
    """The largest of each row, as a column."""
    if x.ndim > 1 and x.shape[-1] <= _SHORT_ROW <= x.shape[-2]:
        return x.mT.copy().max(-2, initial=-np.inf)[..., None]
    return x.max(-1, keepdims=True, initial=-np.inf)


def _softmax(x: Array) -> Array:
    powers: Array = x - _row_peaks(x)
    np.exp(powers, out=powers)
    powers /= _row_sums(powers)[..., None]
    return powers


def _logsumexp(x: Array) -> Any:
    peak = _row_peaks(x)
    peak[np.isinf(peak)] = 0
    return np.log(_row_sums(np.exp(x - peak))) + peak[..., 0]


def _log_softmax(x: Array) -> Any:
    shifted = x - _row_peaks(x)
    return shifted - np.log(_row_sums(np.exp(shifted)))[..., None]


def _lower_half(a: Array) -> Any:
    return np.tril(a) - a * (np.eye(a.shape[-1], dtype=a.dtype) / 2)


def _of_each_row(name: str, shape: Shape) -> Shape:
    if not shape[-1]:
        raise TensorError(f"{name} has no element to choose in {described(shape)}")
    return shape[:-1]


def _choosing(name: str, *definition: Any, **options: Any) -> Function:
    return shaped(name, *definition, shape=partial(_of_each_row, name), **options)


_product = partial(shaped, loop="{0} * {1}", fold="sum")
_sum = partial(shaped, loop="{0}", fold="sum")
_maximum = partial(_choosing, "row_max", loop="{0}", fold="max")
_factor = partial(shaped, may_fail=True)
_solving: Callable[[Kernel], Kernel] = partial(_refusing, "solve cannot take a singular matrix")
_OF_CHOLESKY = "solve(t(y), t(solve(t(y), _lower_half(matmul(t(y), g)))))"

LINEAR_ALGEBRA = [
    _product("matmul", "(m,k),(k,n)->(m,n)", np.matmul, "matmul(g, t(b)); matmul(t(a), g)"),
    _product("matmul", "(k),(k,n)->(n)", np.vecmat, "matmul(b, g); outer_product(a, g)"),
    _product("matmul", "(m,k),(k)->(m)", np.matvec, "outer_product(g, b); matmul(g, a)"),
    _product("inner_product", "(n),(n)->()", np.vecdot, "g * b; g * a"),
    shaped(
        "outer_product",
        "(m),(n)->(m,n)",
        lambda a, b: a[..., :, None] * b[..., None, :],
        "matmul(g, b); matmul(a, g)",
        loop="{0} * {1}",
    ),
    _factor(
        "solve",
        "(n,n),(n)->(n)",
        _solving(lambda a, b: np.linalg.solve(a, b[..., None])[..., 0]),
        "outer_product(-solve(t(a), g), y); solve(t(a), g)",
    ),
    _factor(
        "solve",
        "(n,n),(n,k)->(n,k)",
        _solving(np.linalg.solve),
        "matmul(-solve(t(a), g), t(y)); solve(t(a), g)",
    ),
    _factor(
        "inverse",
        "(n,n)->(n,n)",
        _refusing("a singular matrix has no inverse, and solves no system", np.linalg.inv),
        "-matmul(t(y), matmul(g, t(y)))",
    ),
    _factor(
        "cholesky",
        "(n,n)->(n,n)",
        _refusing("cholesky needs a positive definite matrix", _cholesky),
        f"({_OF_CHOLESKY} + t({_OF_CHOLESKY})) / 2",
    ),
    shaped("_lower_half", "(n,n)->(n,n)", _lower_half, "_lower_half(g)"),
    shaped("logdet", "(n,n)->()", _logdet, "g * t(inverse(a))"),
    _sum("total", "(n)->()", lambda x: x.sum(-1), "_repeat(g, n_cols(a))"),
    _sum("total", "(m,n)->()", lambda x: x.sum((-2, -1)), "_repeat(g, n_rows(a), n_cols(a))"),
    _sum("row_sums", "(m,n)->(m)", _row_sums, "_as_columns(g, n_cols(a))"),
    _sum("col_sums", "(m,n)->(n)", partial(np.einsum, "...mn->...n"), "_as_rows(g, n_rows(a))"),
    shaped("norm", "(n)->()", lambda x: np.sqrt(np.vecdot(x, x)), "if_else(y, g / y, 0) * a"),
    shaped(
        "norm", "(m,n)->()", lambda x: np.sqrt((x * x).sum((-2, -1))), "if_else(y, g / y, 0) * a"
    ),
    _maximum("(n)->()", lambda x: x.max(-1), "g * one_hot(argmax(a), n_cols(a))"),
    _maximum(
        "(m,n)->(m)",
        lambda x: x.max(-1),
        "_as_columns(g, n_cols(a)) * one_hot(argmax(a), n_cols(a))",
    ),
    _choosing("argmax", "(n)->int | (m,n)->(m)", lambda x: x.argmax(-1), "0"),
    _choosing("argmin", "(n)->int | (m,n)->(m)", lambda x: x.argmin(-1), "0"),
    shaped("softmax", "(n)->(n)", _softmax, "y * (g - inner_product(g, y))"),
    shaped(
        "softmax", "(m,n)->(m,n)", _softmax, "y * (g - _as_columns(row_sums(g * y), n_cols(y)))"
    ),
    shaped("log_softmax", "(n)->(n)", _log_softmax, "g - exp(y) * total(g)"),
    shaped(
        "log_softmax",
        "(m,n)->(m,n)",
        _log_softmax,
        "g - exp(y) * _as_columns(row_sums(g), n_cols(y))",
    ),
    shaped("logsumexp", "(n)->()", _logsumexp, "g * softmax(a)"),
    shaped("logsumexp", "(m,n)->(m)", _logsumexp, "_as_columns(g, n_cols(a)) * softmax(a)"),
]


@cache
def einsum(subscripts: str) -> Function:
    """The function that NumPy's `einsum` is, for these subscripts.

    >>> einsum("ij,jk").signatures[0].text
    '(i,j),(j,k)->(i,k)'
    """
    text = subscripts.replace(" ", "")
    given, arrow, result = text.partition("->")
    operands = given.split(",")
    if not arrow:
        result = "".join(sorted(x for x in given if x != "," and given.count(x) == 1))
    is_read = re.fullmatch(r"[a-zA-Z]{1,2}(,[a-zA-Z]{1,2}){0,5}", given)
    if not is_read or len(result) > 2 or not len(result) == len({*result} & {*"".join(operands)}):
        raise TensorError(
            f"einsum cannot take {subscripts!r}: write one or two letters for each of up to six "
            "tensors, and at most two of those for the result, as in 'ij,jk->ik'"
        )
    signature = ",".join(f"({','.join(x)})" for x in operands) + f"->({','.join(result)})"
    stacked = ",".join(f"...{x}" for x in operands) + f"->...{result}"
    derivatives = (_of_einsum(operands, result, k) for k in range(len(operands)))
    return shaped(
        "einsum",
        signature,
        partial(np.einsum, stacked, optimize=len(operands) > 1),
        ";".join(derivatives),
        loop=" * ".join(f"{{{k}}}" for k in range(len(operands))),
        fold="sum" if {*"".join(operands)} - {*result} else None,
        gives_view=True,
    )


def _of_einsum(operands: list[str], result: str, k: int) -> str:
    """A vector of ones supplies a letter that no other tensor has."""
    own, name = operands[k], "abcdef"[k]
    others = [(x, "abcdef"[j]) for j, x in enumerate(operands) if j != k]
    others += [(result, "g")] * bool(result)
    sizes = dict(zip(own[::-1], ("n_cols", "n_rows"), strict=False))
    present = "".join(letters for letters, _ in others)
    others += [(x, f"ones({size}({name}))") for x, size in sizes.items() if x not in present]
    letters, names = (",".join(parts) for parts in zip(*others, strict=True))
    is_diagonal = len({*own}) < len(own)
    formula = f"einsum('{letters}->{own[: 2 - is_diagonal]}', {names})" + " * g" * (not result)
    return f"diag({formula})" if is_diagonal else formula
