"""Sums, products, quotients and powers that give IEEE's results, and never stop a query.

PostgreSQL raises an error on overflow and on underflow, and MySQL on overflow. There, the size of
a result is tested before it is computed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from relfit.formula.sql.dialects import Dialect
from relfit.formula.sql.values import (
    LARGEST,
    Number,
    called,
    fill,
    guards_of,
    joined,
    literal,
    repeated,
)

# The logarithms of the largest double and of the smallest, with room for rounding.
_LOG_LARGEST, _LOG_SMALLEST = "709.7827128933e0", "-743"
_LOG_A, _LOG_B = "LN(ABS({a}) + 5e-324)", "LN(ABS({b}) + 5e-324)"
_SMALLEST = math.ulp(0)

# ATAN2 tells the sign of a zero.
QUOTIENT_SIGN = "CASE WHEN ABS({b}) < {inf} AND {a} <> 0 THEN SIGN({a}) * ATAN2({b}, -1) END"
_SIGNED_INFINITY = (
    "CASE WHEN {a} < 0 AND {b} - 2 * FLOOR(FLOOR({b}) / 2) = 1 THEN -{inf} ELSE {inf} END"
)
_LOG_POWER = "{least}({greatest}(ABS({b}), 1e-99), 1e99) * SIGN({b}) * LN(ABS({a}))"
_POWER = (
    "CASE WHEN {a} = 1 OR {b} = 0 THEN 1e0 WHEN {a} IS NULL OR {b} IS NULL THEN NULL "
    "WHEN {a} = 0 OR ABS({a}) = {inf} "
    f"THEN CASE WHEN ({{a}} = 0) = ({{b}} > 0) THEN 0e0 ELSE {_SIGNED_INFINITY} END "
    "WHEN {a} < 0 AND {b} <> FLOOR({b}) THEN NULL "
    f"WHEN {_LOG_POWER} > {_LOG_LARGEST} THEN {_SIGNED_INFINITY} "
    f"WHEN {_LOG_POWER} < {_LOG_SMALLEST} THEN 0e0 ELSE POWER({{a}}, {{b}}) END"
)


@dataclass(frozen=True)
class Arithmetic:
    dialect: Dialect

    def fill(self, template: str, **operands: str) -> str:
        """A template may also use `{inf}`, `{least}` and `{greatest}`."""
        d = self.dialect
        return fill(template, inf=d.top, least=d.least, greatest=d.greatest, **operands)

    def double(self, sql: str) -> str:
        return self.dialect.double.format(a=sql)

    def literal(self, value: float) -> str:
        if math.isinf(value):
            return ("-" if value < 0 else "") + self.dialect.top
        return "NULL" if math.isnan(value) else literal(value)

    def constant(self, value: float) -> Number:
        if math.isfinite(value):
            return Number(literal(value), largest=abs(value), constant=value)
        infinite = Number(self.literal(value), constant=value) if math.isinf(value) else None
        return Number(self.double("NULL"), largest=0, infinite=infinite)

    def finite_part(self, extended: Number) -> Number:
        """From a value that may be infinite."""
        guard = self.fill("ABS({a}) = {inf}", a=extended.sql)
        return Number(extended.sql, guards_of([extended], guard), infinite=extended)

    def operation(
        self, operands: Sequence[Number], sql: str, guards: Sequence[str], largest: float
    ) -> Number:
        """From templates, in which `{a}` and `{b}` are the operands."""
        texts = {name: x.sql for name, x in zip("ab", operands, strict=False)}
        sql, *guards = (self.fill(template, **texts) for template in (sql, *guards))
        return Number(sql, guards_of(operands, *guards), min(largest, LARGEST))

    def unbounded(
        self,
        operands: Sequence[Number],
        sql: str,
        guards: Sequence[str],
        largest: float,
        sign: str | None,
    ) -> Number:
        """An operation that is not finite where a guard is true, or an operand is infinite.

        There, `sign` has the sign of its infinity, or is NULL for NaN. With no `sign`, `sql`
        is right for infinite operands.
        """
        finite = self.operation(operands, sql, guards, largest)
        infinite = [name for name, x in zip("ab", operands, strict=False) if x.infinite]
        if not guards and not infinite:
            return finite
        if sign:
            tests = " OR ".join([*guards, *(f"ABS({{{name}}}) = {{inf}}" for name in infinite)])
            sql = f"CASE WHEN {tests} THEN SIGN({sign}) * {{inf}} ELSE {sql} END"
        extended = self.operation([x.extended for x in operands], sql, [], LARGEST)
        return replace(finite, infinite=extended)

    def _native(self, finite: Number, sql: str, operands: Sequence[Number]) -> Number:
        """With the infinities of `sql`, in a database whose arithmetic is IEEE's."""
        nan = [f"{repeated(sql, 2)} = {self.dialect.nan}"] if self.dialect.nan else []
        return replace(finite, infinite=Number(sql, guards_of(operands, *nan)))

    def add(self, operands: Sequence[Number]) -> Number:
        bound, values = sum(x.largest for x in operands), [x.extended for x in operands]
        sql, extended = (joined("+", [x.sql for x in each]) for each in (operands, values))
        guards = self._sum_overflows(sql, operands) if bound > LARGEST else []
        total = Number(sql, guards_of(operands, *guards), min(bound, LARGEST))
        infinite = [x for x in operands if x.infinite]
        if not guards and not infinite:
            return total
        if len(infinite) == 1 and sum(x.largest for x in operands if not x.infinite) < 1e290:
            return replace(total, infinite=Number(extended, guards_of(values)))
        if not self.dialect.overflow_raises:
            return self._native(total, extended, values)
        texts = [repeated(x.sql, 9) for x in values]
        most, least = called(self.dialect.greatest, texts), called(self.dialect.least, texts)
        top, overflows = self.dialect.top, " OR ".join(self._sum_overflows(extended, values))
        extended = (
            f"CASE WHEN {joined('OR', [f'{text} IS NULL' for text in texts])} THEN NULL "
            f"WHEN NOT ({most} = {top} OR {least} = -{top} OR {overflows}) THEN {extended} "
            f"WHEN {most} > -{least} THEN {top} WHEN {most} < -{least} THEN -{top} END"
        )
        return replace(total, infinite=Number(extended, guards_of(values)))

    def _sum_overflows(self, sql: str, operands: Sequence[Number]) -> list[str]:
        if not self.dialect.overflow_raises:
            # Opposite infinities make NaN, which is NULL in SQLite and above all else in DuckDB.
            return [f"ABS({repeated(sql, 2)}) >= {self.dialect.top}"]
        share = 2 ** math.ceil(math.log2(len(operands)))
        guards = []
        for function, sign in ((self.dialect.greatest, ""), (self.dialect.least, "-")):
            parts = [f"{function}({repeated(x.sql, 2)}, {sign}1) / {share}" for x in operands]
            guards.append(f"ABS({joined('+', parts)}) > {literal(LARGEST / share)}")
        return guards

    def multiply(self, operands: Sequence[Number]) -> Number:
        # A guard repeats its operands, so a long product is taken by halves.
        if len(operands) > 4:
            half = len(operands) // 2
            return self._times(self.multiply(operands[:half]), self.multiply(operands[half:]))
        return reduce(self._times, operands)

    def _times(self, a: Number, b: Number) -> Number:
        if a.constant is not None:
            a, b = b, a
        if b.constant:
            return self._scaled(a, "*", b.constant)
        bound = a.largest * b.largest
        sql, guards = self._checked("({a} * {b})", f"{_LOG_A} + {_LOG_B}", bound)
        product = self.unbounded([a, b], sql, guards, bound, "NULLIF(SIGN({a}) * SIGN({b}), 0)")
        if product.infinite and not self.dialect.overflow_raises:
            a, b = a.extended, b.extended
            return self._native(product, sql.format(a=a.sql, b=b.sql), [a, b])
        return product

    def divide(self, a: Number, b: Number) -> Number:
        if b.constant:
            return self._scaled(a, "/", b.constant)
        sql, guards = self.quotient(b)
        return self.unbounded([a, b.extended], sql, guards, LARGEST, QUOTIENT_SIGN)

    def quotient(self, b: Number) -> tuple[str, list[str]]:
        """Templates for `a / b` and its guards. The divisor may be infinite."""
        sql = "({a} / {b})"
        if b.infinite and not self.dialect.infinity:
            sql = "CASE WHEN ABS({b}) = {inf} THEN 0 * {a} ELSE {a} / {b} END"
        sql, guards = self._checked(sql, f"{_LOG_A} - {_LOG_B}", math.inf)
        return sql, ["{b} = 0", *guards]

    def _checked(self, sql: str, log: str, bound: float) -> tuple[str, list[str]]:
        """Templates for an operation whose result has the logarithm `log`, and for its guards."""
        raises = self.dialect.overflow_raises
        overflows = f"{log} > {_LOG_LARGEST}" if raises else f"ABS({sql}) = {{inf}}"
        if self.dialect.underflow_raises:
            sql = f"CASE WHEN {log} < {_LOG_SMALLEST} THEN 0 ELSE {sql} END"
        return sql, [overflows] if bound > LARGEST else []

    def _scaled(self, a: Number, operator: str, constant: float) -> Number:
        def scaled(value: float) -> float:
            return value * abs(constant) if operator == "*" else value / abs(constant)

        guards = []
        if math.isinf(scaled(a.largest)):
            limit = LARGEST / abs(constant) if operator == "*" else LARGEST * abs(constant)
            while math.isinf(scaled(limit)):
                limit = math.nextafter(limit, 0)
            guards = [f"ABS({{a}}) > {literal(limit)}"]
        sql = f"({self.flushed('{a}', scaled(1))} {operator} {literal(constant)})"
        sign = ("{a}" if constant > 0 else "-{a}") if self.dialect.overflow_raises else None
        return self.unbounded([a], sql, guards, scaled(a.largest), sign)

    def flushed(self, sql: str, factor: float) -> str:
        """A value that does not underflow when multiplied by `factor`.

        Adding a tiny number and taking it away again rounds what is tinier still to 0.
        """
        if not self.dialect.underflow_raises or not 0 < factor < 1:
            return sql
        tiny = f"1e{math.ceil(math.log10(2**55 * _SMALLEST / factor))}"
        return f"({sql} + {tiny} - {tiny})"

    def power(self, a: Number, b: Number) -> Number:
        exponent = b.constant
        if exponent is None or not 0 < exponent <= 1000:
            sql = self.fill(_POWER, a=a.extended.closed, b=b.extended.closed)
            return self.finite_part(Number(self.double(sql)))
        sql, guards = f"POWER({{a}}, {b.sql})", ["{a} < 0"] if exponent % 1 else []
        limit = LARGEST ** (1 / exponent) * (1 - 1e-13) if exponent > 1 else LARGEST
        if a.largest > limit:
            guards.append(f"ABS({{a}}) > {literal(limit)}")
        if exponent > 1 and self.dialect.underflow_raises:
            least = literal((4 * _SMALLEST) ** (1 / exponent))
            sql = f"CASE WHEN ABS({{a}}) < {least} THEN 0 ELSE {sql} END"
        fractional = "CASE WHEN {a} > 0 OR {a} = -{inf} THEN 1 END"
        sign = {0.0: "1", 1.0: "{a}"}.get(exponent % 2, fractional)
        return self.unbounded([a], sql, guards, min(a.largest, limit) ** exponent, sign)

    def extreme(self, operands: Sequence[Number], largest: bool) -> Number:
        """R's `pmax` or `pmin`."""
        values = [x.extended for x in operands]
        function = self.dialect.greatest if largest else self.dialect.least
        nullable = [repeated(x.sql, 2) for x in values if x.constant is None]
        guards = [f"{x} IS NULL" for x in nullable if self.dialect.least_skips_null]
        sql = called(function, [x.sql for x in values])
        return self.chosen(Number(sql, guards_of(values, *guards)), operands)

    def chosen(self, extended: Number, candidates: Sequence[Number]) -> Number:
        """A value that is always one of the candidates."""
        x = self.finite_part(extended) if any(x.infinite for x in candidates) else extended
        return replace(x, largest=max(x.largest for x in candidates))
