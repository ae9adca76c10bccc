"""A user's Python function, and its derivative, as entries of the table of functions."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relfit.errors import SqlError
from relfit.tensor.ops.function import Function, Kernel, each, shaped
from relfit.tensor.ops.signature import Role, Signature

_OWN: dict[str, Any] = {"stacks": False, "is_built_in": False}
_NAMES = "abcdef"


def user_function(
    name: str, function: Kernel, signature: str | None, derivative: Kernel | None
) -> list[Function]:
    """`Connection.register_function` says what the two functions take and give."""
    if signature is not None:
        whole = shaped(name, signature, _Guarded(function), None, **_OWN)
        return [_with_gradients(whole, own, derivative) for own in whole.signatures]
    arity = _arity(name, function)
    entry = each(name, arity, _Guarded(function), None, **_OWN)
    if derivative is None:
        return [entry]
    slopes = [
        each(
            f"derivative_{k + 1}_of_{name}",
            arity,
            _Guarded(partial(_slope, derivative, k)),
            None,
            **_OWN,
        )
        for k in range(arity)
    ]
    formulas = tuple(f"g * {slope.name}({', '.join(_NAMES[:arity])})" for slope in slopes)
    return [replace(entry, derivatives=formulas, helpers=tuple(slopes))]


def _with_gradients(whole: Function, signature: Signature, derivative: Kernel | None) -> Function:
    entry, parameters = replace(whole, signatures=(signature,)), signature.parameters
    if derivative is None:
        return entry
    if len(parameters) > len(_NAMES) or signature.is_random:
        raise SqlError(
            f"a function with a derivative takes up to {len(_NAMES)} arguments, and no keys"
        )
    helpers, formulas = [], []
    for k, parameter in enumerate(parameters):
        name, own = f"derivative_{k + 1}_of_{whole.name}", (signature.result, *parameters)
        kernel = _Guarded(partial(_part, derivative, k, len(parameters)))
        helpers.append(Function(name, (Signature(own, parameter, ""),), kernel, **_OWN))
        is_real = parameter.role in (Role.NUMBER, Role.TENSOR)
        formulas.append(f"{name}(g, {', '.join(_NAMES[: len(parameters)])})" if is_real else "0")
    return replace(entry, derivatives=tuple(formulas), helpers=tuple(helpers))


def _part(derivative: Kernel, k: int, count: int, *arguments: Any) -> Any:
    found = derivative(*arguments)
    if count == 1 and not isinstance(found, tuple):
        return found
    if not isinstance(found, tuple | list) or len(found) != count:
        raise TypeError(f"it must give a tuple of {count}, one for each argument")
    return found[k]


def _slope(derivative: Kernel, k: int, *arguments: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, arguments))
    return np.broadcast_to(_part(derivative, k, len(arguments), *arguments), shape)


class _Guarded:
    """A user's function can neither change its arguments nor keep a hold on its result."""

    def __init__(self, function: Callable[..., Any]):
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        views = [x.view() if isinstance(x, np.ndarray) else x for x in arguments]
        for view in views:
            if isinstance(view, np.ndarray):
                view.flags.writeable = False
        result = np.array(self._function(*views))
        if result.dtype.kind not in "biuf":
            raise TypeError(f"it gave {result.tolist()!r:.40}, not numbers")
        return result


def _arity(name: str, function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
        count = sum(
            each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters
        )
    except ValueError:
        count = 0
    if not 1 <= (count := getattr(function, "nin", count)) <= 4:
        raise SqlError(f"give {name} a signature, such as '(n),(n)->()'")
    return int(count)
