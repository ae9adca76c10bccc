"""Checks on the plain values that users pass."""

from collections.abc import Collection

import numpy as np

from relfit.errors import FitError, suggest


def as_number(name: str, value: object) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise FitError(f"{name} must be a number, not {value!r}")
    return float(value)


def check_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise FitError(f"{name} must be a whole number, {least} or more, not {value!r}")


def check_column(name: str, value: object) -> None:
    if value is not None and not isinstance(value, str):
        raise FitError(f"{name} must be a column's name, not a {type(value).__name__}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise FitError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}")
