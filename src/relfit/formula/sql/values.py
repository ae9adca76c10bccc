"""Numbers as SQL text, with the conditions under which they must not be computed."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from relfit.errors import FormulaError

LARGEST = sys.float_info.max
_MAX_REPEATED = 1_000_000
_IN_A_ROW = 32
# Stands for a text that grew too long. That is a fault only if the text is used.
_TOO_LONG = "\0"


@dataclass(frozen=True)
class Number:
    """A double. NaN is NULL, and a logical is 0 or 1.

    Databases stop a whole query at the log of 0 or an overflow, so `sql` is evaluated only where
    no guard is true. An operation inherits the guards of its operands. So they gather in one flat
    CASE, in front of plain arithmetic.
    """

    sql: str
    """Needs no parentheses as an operand. It is finite, or NULL."""
    guards: tuple[str, ...] = ()
    """Conditions under which there is no finite value. Each may rely on those before it."""
    largest: float = LARGEST
    """A bound on the absolute value, which spares guards against overflow."""
    infinite: "Number | None" = None
    """The same value with its infinities, if it can have any. `pmax(log(0), 1)` needs that."""
    constant: float | None = None

    @property
    def extended(self) -> "Number":
        return self.infinite or self

    @property
    def closed(self) -> str:
        """One expression that is safe on every row."""
        repeats = sum(map(len, self.guards))
        return _TOO_LONG if repeats > _MAX_REPEATED else guarded(self.guards, self.sql)


def guarded(guards: Iterable[str], sql: str) -> str:
    tests = "".join(f"WHEN {guard} THEN NULL " for guard in guards)
    return f"CASE {tests}ELSE {sql} END" if tests else sql


def guards_of(operands: Iterable[Number], *more: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*(guard for x in operands for guard in x.guards), *more]))


def literal(value: float) -> str:
    """Text that gives back the same finite double. Without an exponent it would be a decimal.

    >>> literal(0.1), literal(-2.0), literal(1e-7)
    ('0.1e0', '-2e0', '1e-07')
    """
    if not math.isfinite(value):
        raise FormulaError("a coefficient of this model's SQL overflows; rescale the variables")
    digits = repr(value := float(value))
    # SQLite rounds twice, and so may miss a double whose shortest digits are almost a tie.
    if abs(Fraction(digits) - Fraction(value)) > Fraction(math.ulp(value)) * 499 / 1000:
        digits = f"{value:.19g}"
    return digits if "e" in digits else digits.removesuffix(".0") + "e0"


def fill(template: str, **operands: str) -> str:
    """`str.format`. SQL can only repeat a value, so nested functions may grow exponentially."""
    return template.format_map(
        {name: repeated(text, template.count(f"{{{name}}}")) for name, text in operands.items()}
    )


def repeated(text: str, times: int) -> str:
    """A text that is about to be used many times."""
    return _TOO_LONG if len(text) * (times - 1) > _MAX_REPEATED else text


def require_fits(text: str) -> str:
    if _TOO_LONG in text:
        raise too_large()
    return text


def too_large() -> FormulaError:
    return FormulaError("this model is too large for one SQL expression; use predict() instead")


def joined(operator: str, parts: Sequence[str]) -> str:
    """Join from the left in short runs, and the runs likewise: databases limit a tree's depth."""
    return called("", parts, f" {operator} ")


def called(function: str, parts: Sequence[str], separator: str = ", ") -> str:
    """An associative function of any number of arguments."""
    while len(parts) > 1:
        runs = (parts[start : start + _IN_A_ROW] for start in range(0, len(parts), _IN_A_ROW))
        parts = [f"{function}({separator.join(run)})" if run[1:] else run[0] for run in runs]
    return parts[0]


def case(subject: str, branches: Iterable[tuple[str, str]], otherwise: str = "NULL") -> str:
    """A simple CASE or, with no subject, a searched one."""
    tests = "".join(f"WHEN {test} THEN {value} " for test, value in branches)
    if not tests:
        return otherwise
    rest = "" if otherwise == "NULL" else f"ELSE {otherwise} "
    return f"CASE {subject}{' ' * bool(subject)}{tests}{rest}END"
