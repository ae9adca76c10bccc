"""Each built-in function in PyTorch.

Every argument but a size has a leading axis, with a place for each row or with one for all.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from relfit.tensor.backends.torch.device import DTYPES, Device, Tensor
from relfit.tensor.ops import draws
from relfit.tensor.ops.call import Call
from relfit.tensor.ops.elementwise import POWERS
from relfit.tensor.ops.function import Function, Kernel
from relfit.tensor.ops.linear_algebra import MAX_ASYMMETRY
from relfit.tensor.ops.signature import Role


class RefusedError(Exception):
    """The arguments are wrong, or empty. NumPy's kernel has the message, or the answer."""


def compute(device: Device, call: Call, arguments: Sequence[Any]) -> Tensor:
    """The result for each row. It may be a view of an argument, if the function gives one."""
    function, given, dtype = call.function, list(arguments), DTYPES[call.dtype]
    for k, (argument, role) in enumerate(zip(arguments, call.roles, strict=True)):
        if role is Role.TENSOR and not argument.numel():
            raise RefusedError
        if role in (Role.TENSOR, Role.NUMBER) and k != function.positions:
            given[k] = argument.to(dtype)
        if function.is_elementwise and (spare := 1 + call.result.rank - argument.ndim):
            given[k] = given[k].reshape(len(argument), *[1] * spare, *argument.shape[1:])
    if call.name in _FILLED:
        return _FILLED[call.name](*given, dtype=dtype, device=device.handle)[None]
    if call.name == "einsum":
        given.insert(0, call.signature.text)
    if waits(function):
        return _WAITING[call.name](device, *given).to(result_type(call))
    return _KERNELS[call.name](*given).to(result_type(call))


def waits(function: Function) -> bool:
    """Whether its kernel waits for the device, as no kernel in a graph may."""
    return function.may_fail or (function.name in _WAITING and function.name not in _KERNELS)


def result_type(call: Call) -> Any:
    return DTYPES[call.result.dtype]


def _check(device: Device, holds: Tensor) -> None:
    """It must come before any indexing: a GPU that reads out of range is lost to the process."""
    if not device.download(holds.all()):
        raise RefusedError


def _counting(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


# By element


def _sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign())


def _round(x: Tensor, digits: Tensor | None = None) -> Tensor:
    if digits is not None:
        return _round(x * 10.0**digits) / 10.0**digits
    whole = x.trunc()
    return whole + x.sign() * ((x - whole).abs() >= 0.5)


def _cbrt(x: Tensor) -> Tensor:
    """A step of Newton's method makes up for a third that is not exact."""
    root = torch.copysign(x.abs() ** (1 / 3), x)
    return torch.where(root.isfinite() & (root != 0), root - (root - x / root**2) / 3, root)


def _gamma(x: Tensor) -> Tensor:
    size, whole = x.double().lgamma().exp(), x.floor()
    signed = torch.where(x.signbit() & ((whole % 2 == 1) | (x == 0)), -size, size)
    return torch.where(x != whole, signed, torch.where(x < 0, math.nan, signed.round()))


_SAME_NAMES = (
    "isnan abs floor trunc ceil sqrt exp log2 log10 sin cos tan asin acos atan atan2 sinh cosh "
    "tanh asinh acosh atanh lgamma sigmoid relu"
)
_ELEMENTWISE: dict[str, Kernel] = {
    **{name: getattr(torch, name) for name in _SAME_NAMES.split()},
    **dict.fromkeys(POWERS, torch.pow),
    "+": lambda a, b=None: a.clone() if b is None else a + b,
    "-": lambda a, b=None: -a if b is None else a - b,
    "*": torch.mul,
    "/": torch.div,
    "%": torch.fmod,
    "fmod": lambda a, b: a - b * (a / b).floor(),
    "<": torch.lt,
    "<=": torch.le,
    ">": torch.gt,
    ">=": torch.ge,
    "if_else": lambda a, b, c: torch.where(a != 0, b, c),
    "_where_chosen": lambda g, term: torch.where((g == 0) & term.isnan(), 0, term),
    "stop_gradient": torch.clone,
    "greatest": torch.maximum,
    "least": torch.minimum,
    "sign": _sign,
    "ceiling": torch.ceil,
    "round": _round,
    "cbrt": _cbrt,
    "ln": torch.log,
    "log": lambda a, b=None: a.log10() if b is None else b.log10() / a.log10(),
    "log_sigmoid": torch.nn.functional.logsigmoid,
    "cot": lambda x: 1 / x.tan(),
    "degrees": torch.rad2deg,
    "radians": torch.deg2rad,
    "gamma": _gamma,
    "_digamma": torch.digamma,
    "_zeta": torch.special.zeta,
    "relu_derivative": lambda x: x > 0,
}

# Linear algebra


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """A matrix that all rows share makes one GEMM."""
    if b.ndim == 2:
        return matmul(b, a.mT)
    if len(b) == 1:
        return a @ b[0]
    return (a[:, None] @ b)[:, 0] if a.ndim == 2 else a @ b


def _einsum(signature: str, *operands: Tensor) -> Tensor:
    subscripts = signature.replace("),", ");").replace(",", "").replace(";", ",")
    return torch.einsum(subscripts.replace("(", "...").replace(")", ""), *operands)


def _solve(device: Device, a: Tensor, b: Tensor) -> Tensor:
    solution, failures = torch.linalg.solve_ex(a, b if b.ndim == 3 else b[..., None])
    _check(device, failures == 0)
    return solution if b.ndim == 3 else solution[..., 0]


def _inverse(device: Device, a: Tensor) -> Tensor:
    inverse, failures = torch.linalg.inv_ex(a)
    _check(device, failures == 0)
    return inverse


def _cholesky(device: Device, a: Tensor) -> Tensor:
    factor, failures = torch.linalg.cholesky_ex((a + a.mT) / 2)
    is_symmetric = (a - a.mT).abs().amax((1, 2)) <= MAX_ASYMMETRY * a.abs().amax((1, 2))
    _check(device, is_symmetric & (failures == 0))
    return factor


def _logdet(device: Device, a: Tensor) -> Tensor:
    sign, size = torch.linalg.slogdet(a)
    return torch.where(sign < 0, math.nan, size)


_LINEAR_ALGEBRA: dict[str, Kernel] = {
    "matmul": matmul,
    "einsum": _einsum,
    "inner_product": lambda a, b: (a * b).sum(-1),
    "outer_product": lambda a, b: a[:, :, None] * b[:, None, :],
    "_lower_half": lambda a: a.tril() - torch.diag_embed(a.diagonal(0, 1, 2) / 2),
    "total": lambda x: x.flatten(1).sum(1),
    "row_sums": lambda x: x.sum(2),
    "col_sums": lambda x: x.sum(1),
    "norm": lambda x: x.square().flatten(1).sum(1).sqrt(),
    "row_max": lambda x: x.amax(-1),
    "argmax": lambda x: x.argmax(-1),
    "argmin": lambda x: x.argmin(-1),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
}

# Shapes


def _same(x: Tensor) -> Tensor:
    return x


def _vector(*parts: Tensor) -> Tensor:
    return parts[0] if parts[0].ndim == 2 else torch.stack(torch.broadcast_tensors(*parts), 1)


def _one_hot(positions: Tensor, size: int) -> Tensor:
    return positions[..., None] == _counting(size, positions)


def _checked_one_hot(device: Device, positions: Tensor, size: int) -> Tensor:
    _check(device, _are_positions(positions, size))
    return _one_hot(positions.long(), size)


def _concatenate(a: Tensor, b: Tensor) -> Tensor:
    rows = max(len(a), len(b))
    return torch.cat([x.expand(rows, *x.shape[1:]) for x in (a, b)], 1)


def _repeat(x: Tensor, *sizes: int) -> Tensor:
    return x.reshape(*x.shape, *[1] * len(sizes)).expand(*x.shape, *sizes)


_FILLED: dict[str, Kernel] = {"zeros": torch.zeros, "ones": torch.ones, "identity": torch.eye}
_SHAPES: dict[str, Kernel] = {
    **dict.fromkeys(("matrix", "float32", "float64"), _same),
    "vector": _vector,
    "one_hot": _one_hot,
    "t": lambda x: x.mT,
    "diag": lambda x: torch.diag_embed(x) if x.ndim == 2 else x.diagonal(0, 1, 2),
    "reshape": lambda x, *sizes: x.reshape(len(x), *sizes),
    "_flatten": lambda x: x.flatten(1),
    "_concatenate": _concatenate,
    "_repeat": _repeat,
    "_as_columns": _repeat,
    "_as_rows": lambda x, size: _repeat(x, size).mT,
}

# Subscripts


def _are_positions(positions: Tensor, size: int) -> Tensor:
    # As 32-bit floats, a large size and the position just past it may be equal.
    return (positions >= 0) & (positions.double() < size) & (positions == positions.trunc())


def _at(x: Tensor, offsets: Tensor) -> Tensor:
    """`x[offsets]` of each row, for one offset or a vector of them."""
    if len(x) == 1:
        return x[0][offsets]
    return x[_counting(len(x), x).reshape(-1, *[1] * (offsets.ndim - 1)), offsets]


def _gather(device: Device, x: Tensor, positions: Tensor) -> Tensor:
    _check(device, _are_positions(positions, x.shape[1]))
    return _at(x, positions.long())


def _window(x: Tensor, offset: Tensor, size: int, *columns: Any) -> Tensor:
    rows = _at(x, offset[:, None] + _counting(size, x))
    return _window(rows.mT, *columns).mT if columns else rows


def _scatter(g: Tensor, positions: Tensor, size: int) -> Tensor:
    shape = (max(len(g), len(positions)), *g.shape[1:])
    index = positions.long().reshape(*positions.shape, *[1] * (g.ndim - 2))
    zeros = g.new_zeros((shape[0], size, *shape[2:]))
    return zeros.scatter_add_(1, index.expand(shape), g.expand(shape))


def _pad(g: Tensor, offset: Tensor, size: int, *columns: Any) -> Tensor:
    rows = _scatter(g, offset[:, None] + _counting(g.shape[1], g), size)
    return _pad(rows.mT, *columns).mT if columns else rows


def _clipped(subscript: Tensor, size: Tensor, shift: int = 0) -> Tensor:
    offset = torch.where(subscript < 0, subscript + size, subscript - 1)
    return torch.minimum((offset + shift).clamp(min=0), size)


_SUBSCRIPTS: dict[str, Kernel] = {
    **dict.fromkeys(("_item", "gather"), _at),
    **dict.fromkeys(("_slice", "submatrix", "_window"), _window),
    "_start": _clipped,
    "_length": lambda first, last, size: (_clipped(last, size, 1) - _clipped(first, size)).relu(),
    "_position": lambda offset, size: offset.clone(),
    "_scatter": _scatter,
    "_pad": _pad,
    "_pad_row": lambda g, offset, size: _pad(g[:, None], offset, size),
}

# Draws. PyTorch has no arithmetic on unsigned 64 bits, and signed numbers wrap in the same way.


def _shifted(bits: Tensor, places: int) -> Tensor:
    return (bits >> places) & ((1 << 64 - places) - 1)


def _uniform(state: Tensor, *shape: int) -> Tensor:
    if shape:
        bits = state[:, None] + (_counting(math.prod(shape), state) + 1) * (draws.STEP - 2**64)
        for places, factor in draws.ROUNDS:
            bits = (bits ^ _shifted(bits, places)) * (factor - 2**64)
        state = (bits ^ _shifted(bits, 31)).reshape(len(state), *shape)
    return _shifted(state, 11).double() * 2.0**-53


def _normal(device: Device, *sizes_and_state: Any) -> Tensor:
    """On the processor: each library rounds the quantile function in its own way."""
    *shape, state = sizes_and_state
    return device.upload(draws.normal(device.download(state).view(np.uint64), *shape))


def _integer(device: Device, count: Tensor, state: Tensor) -> Tensor:
    _check(device, count >= 1)
    return _uniform(state) * count


def _categorical(device: Device, weights: Tensor, state: Tensor) -> Tensor:
    """A GPU's running sum may round up across a weight of 0, which must still not be drawn."""
    sums, width = weights.cumsum(1, dtype=torch.float64), weights.shape[1]
    _check(device, (weights.amin(1) >= 0) & (sums[:, -1] > 0) & sums[:, -1].isfinite())
    levels, is_possible = _uniform(state) * sums[:, -1], weights > 0
    is_past = (sums > levels[:, None]) & is_possible
    last = width - 1 - is_possible.flip(1).byte().argmax(1)
    return torch.where(is_past.any(1), is_past.byte().argmax(1), last)


_DRAWS: dict[str, Kernel] = {
    "random_uniform": _uniform,
    **dict.fromkeys(("uniform_vector", "uniform_matrix"), lambda *x: _uniform(x[-1], *x[:-1])),
}

_KERNELS = _ELEMENTWISE | _LINEAR_ALGEBRA | _SHAPES | _SUBSCRIPTS | _DRAWS
# These take the device first. `gather` and `one_hot` wait only to check a vector of positions.
_WAITING: dict[str, Kernel] = {
    "solve": _solve,
    "inverse": _inverse,
    "cholesky": _cholesky,
    "logdet": _logdet,
    "one_hot": _checked_one_hot,
    "gather": _gather,
    "random_integer": _integer,
    "categorical": _categorical,
    **dict.fromkeys(("random_normal", "normal_vector", "normal_matrix"), _normal),
}
