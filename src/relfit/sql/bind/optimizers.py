"""Optimisers, as macros. Each gives a struct of the new weights and state, for `unnest`."""

from relfit.sql.duck.catalog import Macro


def _macro(parameters: str, definition: str) -> list[Macro]:
    pairs = [each.partition(":=") for each in parameters.split(",")]
    names = [name.strip() for name, _, _ in pairs]
    defaults = {name.strip(): default for name, _, default in pairs if default}
    return [Macro(names, [None] * len(names), definition, False, defaults)]


_VELOCITY = "(beta * m + g)"
_MEAN, _SQUARE = "(beta1 * m + (1 - beta1) * g)", "(beta2 * v + (1 - beta2) * g * g)"
_ROOT = f"(sqrt({_SQUARE} / (1 - pow(beta2, step))) + eps)"

OPTIMIZERS = {
    "momentum": _macro(
        "w, g, m, rate := 1e-2, beta := 9e-1", f"{{'w': w - rate * {_VELOCITY}, 'm': {_VELOCITY}}}"
    ),
    "adagrad": _macro(
        "w, g, v, rate := 1e-2, eps := 1e-10",
        "{'w': w - rate * (g / (sqrt(v + g * g) + eps)), 'v': v + g * g}",
    ),
    "adam": _macro(
        "w, g, m, v, step, rate := 1e-3, beta1 := 9e-1, beta2 := 999e-3, eps := 1e-8",
        f"{{'w': w - rate / (1 - pow(beta1, step)) * ({_MEAN} / {_ROOT}), "
        f"'m': {_MEAN}, 'v': {_SQUARE}}}",
    ),
}
