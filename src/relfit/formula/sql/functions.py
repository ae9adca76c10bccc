"""The SQL of each of a formula's operations. `{a}` and `{b}` are its operands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from relfit.formula.sql.arithmetic import QUOTIENT_SIGN, Arithmetic
from relfit.formula.sql.values import LARGEST, Number, called, guards_of, joined, literal

COMPARISONS = {"==": "=", "!=": "<>", "<": "<", "<=": "<=", ">": ">", ">=": ">="}

Rule = Callable[[Arithmetic, Sequence[Number]], Number]


@dataclass(frozen=True)
class Template:
    sql: str
    guard: str | None = None
    sign: str | None = None
    """Of the result where it is infinite: see `Arithmetic.unbounded`."""
    largest: float | None = None
    """None if the result is about as large as the operand, and infinite where that is."""
    takes_infinity: bool = False
    """Whether an infinite operand can give a finite result."""
    fallback: str | None = None
    """For a database with no hyperbolic functions."""

    def __call__(self, arithmetic: Arithmetic, operands: Sequence[Number]) -> Number:
        values = [x.extended if self.takes_infinity else x for x in operands]
        sql = self.sql if arithmetic.dialect.has_hyperbolic else self.fallback or self.sql
        guards = [self.guard] if self.guard else []
        if self.largest is None:
            return arithmetic.unbounded(values, sql, guards, 2 * values[0].largest + 1, self.sign)
        if self.sign:
            return arithmetic.unbounded(values, sql, guards, self.largest, self.sign)
        return arithmetic.operation(values, sql, guards, self.largest)


def truth(arithmetic: Arithmetic, condition: str, guards: tuple[str, ...] = ()) -> Number:
    """1 or 0, or NULL."""
    sql = f"CASE ({condition}) WHEN TRUE THEN 1e0 WHEN FALSE THEN 0e0 END"
    return Number(arithmetic.double(sql), guards, 1)


def choose(test: Number, yes: str, no: str) -> str:
    return f"CASE ({test.extended.sql} <> 0) WHEN TRUE THEN {yes} WHEN FALSE THEN {no} END"


def _compare(operator: str, arithmetic: Arithmetic, operands: Sequence[Number]) -> Number:
    a, b = (x.extended for x in operands)
    return truth(arithmetic, f"{a.sql} {operator} {b.sql}", guards_of([a, b]))


def _connect(operator: str, arithmetic: Arithmetic, operands: Sequence[Number]) -> Number:
    return truth(arithmetic, joined(operator, [f"{x.extended.closed} <> 0" for x in operands]))


def _ifelse(arithmetic: Arithmetic, operands: Sequence[Number]) -> Number:
    test, yes, no = operands
    guards = test.extended.guards
    finite, extended = (
        Number(arithmetic.double(choose(test, a.closed, b.closed)), guards)
        for a, b in ((yes, no), (yes.extended, no.extended))
    )
    infinite = extended if yes.infinite or no.infinite else None
    return replace(finite, largest=max(yes.largest, no.largest), infinite=infinite)


def _known_extreme(largest: bool, arithmetic: Arithmetic, operands: Sequence[Number]) -> Number:
    """`pmax` or `pmin` with `na.rm`."""
    dialect, values = arithmetic.dialect, [x.extended.closed for x in operands]
    function, guards = dialect.greatest if largest else dialect.least, []
    if not dialect.least_skips_null:
        guards = [f"{called('COALESCE', values)} IS NULL"]
        neutral = arithmetic.literal(-math.inf if largest else math.inf)
        values = [f"COALESCE({value}, {neutral})" for value in values]
    return arithmetic.chosen(Number(called(function, values), tuple(guards)), operands)


def _floored(template: str, arithmetic: Arithmetic) -> str:
    """In the template, `{rest}` has the sign of `{a}`, and `{crosses}` if `{b}` has the other."""
    crosses = "SIGN({rest}) = -SIGN({b})"
    return template.replace("{crosses}", crosses).replace("{rest}", arithmetic.dialect.remainder)


def _doubles(arithmetic: Arithmetic, operands: Sequence[Number]) -> list[Number]:
    return [
        x if x.constant is None else replace(x, sql=arithmetic.double(f"({x.sql})"))
        for x in (operands[0], operands[1].extended)
    ]


def _modulo(arithmetic: Arithmetic, operands: Sequence[Number]) -> Number:
    sql = _floored("({rest} + CASE WHEN {crosses} THEN {b} ELSE 0 END)", arithmetic)
    guards = [] if operands[1].constant else ["{b} = 0"]
    rest = arithmetic.operation(_doubles(arithmetic, operands), sql, guards, LARGEST)
    return arithmetic.chosen(rest, operands[1:])


def _floor_divide(arithmetic: Arithmetic, operands: Sequence[Number]) -> Number:
    template = "(FLOOR(({a} - {rest}) / {b} + 0.5e0) - CASE WHEN {crosses} THEN 1 ELSE 0 END)"
    sql, guards = _floored(template, arithmetic), arithmetic.quotient(operands[1])[1]
    sign = f"CASE WHEN {{b}} = 0 OR ABS({{a}}) < {{inf}} THEN {QUOTIENT_SIGN} END"
    return arithmetic.unbounded(_doubles(arithmetic, operands), sql, guards, LARGEST, sign)


def _round(arithmetic: Arithmetic, operands: Sequence[Number]) -> Number:
    """The nearer of the two candidates as they are stored, and the even one of a tie."""
    x, digits = operands
    assert digits.constant is not None
    factor = 10.0**digits.constant
    scale, limit = literal(factor), literal(min(1e15 / factor, LARGEST - 2 / factor))
    down = f"FLOOR({arithmetic.flushed('{a}', factor)} * {scale})"
    nearer = f"SIGN((({down} + 1) / {scale} - {{a}}) - ({{a}} - {down} / {scale}))"
    # -1 * (-1 - down) is down + 1, but keeps the sign of a zero.
    sql = (
        f"CASE WHEN ABS({{a}}) > {limit} THEN {{a}} ELSE CASE {nearer} WHEN 1 THEN {down} "
        f"WHEN -1 THEN -1 * (-1 - {down}) ELSE 2 * CEIL({down} / 2) END / {scale} END"
    )
    return Template(sql)(arithmetic, [x])


def _log(sql: str, pole: int = 0) -> Template:
    sign = f"CASE WHEN {{a}} = {pole} THEN -1 WHEN {{a}} > {pole} THEN 1 END"
    return Template(sql, f"{{a}} <= {pole}", sign, 1075)


def _log_to(base: int) -> Template:
    """Exact at powers of the base, which not every database's own function is."""
    log = f"LN({{a}}) / {literal(math.log(base))}"
    whole = f"FLOOR({log} + 0.5e0)"
    return _log(
        f"CASE WHEN {{a}} NOT BETWEEN 1e-307 AND 1e308 THEN {log} "
        f"WHEN {{a}} = POWER({base}e0, {whole}) THEN {whole} ELSE {log} END"
    )


def _exponential(sql: str) -> Template:
    return Template(sql, f"{{a}} > {literal(math.log(LARGEST))}", "1", LARGEST, takes_infinity=True)


OPERATIONS: dict[str, Rule] = {
    "+": Arithmetic.add,
    "*": Arithmetic.multiply,
    "/": lambda arithmetic, operands: arithmetic.divide(*operands),
    "^": lambda arithmetic, operands: arithmetic.power(*operands),
    "%%": _modulo,
    "%/%": _floor_divide,
    # SQLite's minus subtracts from 0, which loses the sign of a zero.
    "negate": Template("(-1 * {a})"),
    **{name: partial(_compare, operator) for name, operator in COMPARISONS.items()},
    "&": partial(_connect, "AND"),
    "|": partial(_connect, "OR"),
    "!": lambda arithmetic, operands: _compare("=", arithmetic, [*operands, Number("0")]),
    "is.na": lambda arithmetic, x: truth(arithmetic, f"{x[0].extended.closed} IS NULL"),
    "ifelse": _ifelse,
    "same": lambda arithmetic, operands: operands[0],
    "pmin": partial(Arithmetic.extreme, largest=False),
    "pmax": partial(Arithmetic.extreme, largest=True),
    "fmin": partial(_known_extreme, False),
    "fmax": partial(_known_extreme, True),
    "round": _round,
    "abs": Template("ABS({a})"),
    "sqrt": Template("SQRT({a})", "{a} < 0", "CASE WHEN {a} > 0 THEN 1 END", 2e154),
    "exp": _exponential("CASE WHEN {a} < -745 THEN 0e0 ELSE EXP({a}) END"),
    "expm1": _exponential(
        "CASE WHEN {a} < -745 THEN -1e0 WHEN ABS({a}) < 1e-5 THEN {a} * (2 + {a}) / 2 "
        "ELSE EXP({a}) - 1 END"
    ),
    "log": _log("LN({a})"),
    "log2": _log_to(2),
    "log10": _log_to(10),
    "log1p": _log("CASE WHEN ABS({a}) < 1e-5 THEN {a} * (2 - {a}) / 2 ELSE LN(1 + {a}) END", -1),
    "floor": Template("FLOOR({a})"),
    "ceiling": Template("CEIL({a})"),
    "trunc": Template("(SIGN({a}) * FLOOR(ABS({a})))"),
    "sign": Template("(SIGN({a}) * 1e0)", largest=1, takes_infinity=True),
    "sin": Template("SIN({a})", largest=1),
    "cos": Template("COS({a})", largest=1),
    "tan": Template("TAN({a})", largest=1e20),
    "asin": Template("ASIN({a})", "ABS({a}) > 1", largest=2),
    "acos": Template("ACOS({a})", "ABS({a}) > 1", largest=4),
    "atan": Template("ATAN({a})", largest=2, takes_infinity=True),
    "atan2": Template("ATAN2({a}, {b})", largest=4, takes_infinity=True),
    "tanh": Template(
        "TANH({a})",
        largest=1,
        takes_infinity=True,
        fallback="CASE WHEN ABS({a}) > 20 THEN SIGN({a}) * 1e0 WHEN ABS({a}) < 1e-5 THEN {a} "
        "ELSE 1 - 2 / (EXP(2 * {a}) + 1) END",
    ),
    "asinh": Template(
        "ASINH({a})",
        sign="{a}",
        largest=711,
        fallback="CASE WHEN ABS({a}) > 1e8 THEN SIGN({a}) * (LN(ABS({a})) + LN(2)) "
        "WHEN ABS({a}) < 1e-5 THEN {a} ELSE SIGN({a}) * LN(ABS({a}) + SQRT({a} * {a} + 1)) END",
    ),
}
