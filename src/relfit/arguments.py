"""Validates users' arguments. Each check returns its value, as a built-in type."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from relfit.errors import Error, suggest


def is_whole(given: object) -> bool:
    """Whether this is an integer of Python's or NumPy's, and not a bool."""
    return isinstance(given, Integral) and not isinstance(given, bool)


def whole(name: str, given: object, least: int, most: float = math.inf) -> int:
    if isinstance(given, Integral) and is_whole(given) and least <= int(given) <= most:
        return int(given)
    bounds = f", {least} or more" if most == math.inf else f" from {least} to {most:,}"
    raise Error(f"{name} must be a whole number{bounds}, not {given!r:.80}")


def number(name: str, given: object, within: tuple[float, float] | None = None) -> float:
    """A float in the closed range `within`. With no range, any float, even NaN."""
    if isinstance(given, Real) and not isinstance(given, bool):
        try:
            value = float(given)
        except OverflowError:
            raise Error(f"{name} is too large") from None
        if within is None or within[0] <= value <= within[1]:
            return value
    bounds = f" from {within[0]:g} to {within[1]:g}" if within else ""
    raise Error(f"{name} must be a number{bounds}, not {given!r:.80}")


def choice(name: str, given: object, known: Collection[str]) -> str:
    if isinstance(given, str) and given in known:
        return given
    raise Error(f"there is no {name} {given!r:.80}. {suggest(str(given), known)}")


def column_name(name: str, given: object) -> str | None:
    if given is None or isinstance(given, str):
        return given
    raise Error(f"{name} must be a column's name, not a {type(given).__name__}")
