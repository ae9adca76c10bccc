"""A formula's expressions as SQL: numbers by `columns`, and texts by `switch`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from relfit.errors import FormulaError, some_of
from relfit.formula import expressions as e
from relfit.formula.columns import Column
from relfit.formula.integers import FIRST_INEXACT
from relfit.formula.labels import parse_number
from relfit.formula.sql.arithmetic import Arithmetic
from relfit.formula.sql.functions import COMPARISONS, OPERATIONS, choose, truth
from relfit.formula.sql.labels import labelled_range, labelled_value, spellings
from relfit.formula.sql.polynomials import SqlBasis
from relfit.formula.sql.values import Number, case, guards_of, literal, repeated

_Outcomes = Mapping[str, str]
_LARGE = f"BETWEEN {literal(FIRST_INEXACT)} AND {literal(2.0**64)}"


class Translator:
    def __init__(self, arithmetic: Arithmetic):
        self._arithmetic, self._dialect = arithmetic, arithmetic.dialect
        self.columns = cache(self._columns)
        """A number for each column of a matrix, or one for a vector."""

    def number(self, x: e.Expression) -> Number:
        (column,) = self.columns(x)
        return column

    def basis(self, x: e.Piecewise | e.Orthogonal) -> SqlBasis:
        return SqlBasis.of(self._arithmetic, self.number(x.inputs[0]), x)

    def _columns(self, x: e.Expression) -> list[Number]:
        arithmetic = self._arithmetic
        match x:
            case Column():
                return self._read(x)
            case e.Apply():
                operands = [self.columns(operand) for operand in x.inputs]
                rows = ([each[k % len(each)] for each in operands] for k in range(x.width))
                return [self._apply(x, row) for row in rows]
            case e.Stack():
                return [column for part in x.inputs for column in self.columns(part)]
            case e.Scale():
                settings = zip(self.columns(x.inputs[0]), -x.centre, x.scale, strict=True)
                constant = arithmetic.constant
                return [
                    arithmetic.divide(arithmetic.add([a, constant(float(b))]), constant(float(c)))
                    for a, b, c in settings
                ]
            case e.Piecewise() | e.Orthogonal():
                return self.basis(x).columns()
            case e.Constant():
                return [arithmetic.constant(float(x.values[0]))]
            case e.Pick():
                return [self.columns(x.inputs[0])[x.index]]
            case e.Bin():
                count = len(x.breaks) - 1
                return [replace(self._bin(x, list(map(literal, range(count)))), largest=count)]
            case e.Position():
                positions = {label: literal(i) for i, label in enumerate(x.among)}
                return [replace(self.switch(x.inputs[0], positions), largest=len(x.among))]
            case e.Parse():
                return [self._parse(x.inputs[0])]
            case e.IsIn():
                found = self._member(x.inputs[0], x.among).closed
                return [Number(f"COALESCE({found}, {literal(x.or_missing)})", largest=1)]
        assert isinstance(x, e.Compare)
        return [self._compare(x)]

    def _on(self, template: str, x: Column) -> str:
        return template.format(x=self._dialect.quote_name(x.name))

    def _read(self, x: Column) -> list[Number]:
        dialect, name = self._dialect, self._dialect.quote_name(x.name)
        if x.kind == "logical":
            return [Number(self._on(dialect.logical, x), largest=1)]
        if x.kind in ("date", "timestamp"):
            seconds = self._on(dialect.seconds, x)
            return [Number(f"FLOOR({seconds} / 86400)" if x.kind == "date" else seconds, (), 1e15)]
        if x.kind != "matrix":
            return [self._cell(name)]
        if dialect.length is None:
            raise _no_sql(x, f"reads lists, which {dialect.name} does not have")
        other_length = f"{self._on(dialect.length, x)} <> {x.width}"
        return [self._cell(f"{name}[{k + 1}]", other_length) for k in range(x.width)]

    def _cell(self, cell: str, *guards: str) -> Number:
        d = self._dialect
        sql, finite, known = (t.format(x=cell) for t in (d.number, d.not_finite, d.not_number))
        infinite = Number(sql, (*guards, known)) if d.infinity else None
        return Number(sql, (*guards, finite), infinite=infinite)

    def _apply(self, x: e.Apply, operands: list[Number]) -> Number:
        result = OPERATIONS[x.operation](self._arithmetic, operands)
        if x.operation not in COMPARISONS or None in (exact := list(map(self._exact, x.inputs))):
            return result
        # Doubles settle it, unless they tie where they have lost digits.
        a, b = (operand.extended.sql for operand in operands)
        by_digits = truth(self._arithmetic, f"{exact[0]} {COMPARISONS[x.operation]} {exact[1]}")
        tie = f"{a} = {b} AND ABS({a}) {_LARGE}"
        return replace(result, sql=case("", [(tie, by_digits.sql)], result.sql))

    def _exact(self, x: e.Expression) -> str | None:
        """A column of integers, or a constant too large for a double, with every digit."""
        if isinstance(x, e.Constant) and FIRST_INEXACT <= abs(x.values[0]) <= 2**64:
            return str(int(x.values[0]))
        if isinstance(x, Column) and x.kind == "integer" and not x.legacy:
            return self._on(self._dialect.integer, x)
        return None

    def _bin(self, x: e.Bin, outcomes: Sequence[str]) -> Number:
        value, last = self.number(x.inputs[0]).extended, len(x.breaks) - 1
        subject, tests = repeated(value.sql, len(x.breaks)), []
        for index, end in enumerate(x.breaks):
            closed = x.right != (x.include_lowest and index == (0 if x.right else last))
            tests.append(f"{subject} {'<=' if closed else '<'} {self._arithmetic.literal(end)}")
        return self._made(case("", zip(tests, ["NULL", *outcomes], strict=True)), value)

    def _made(self, sql: str, *operands: Number) -> Number:
        return Number(self._arithmetic.double(sql), guards_of(operands))

    def _member(self, x: e.Expression, among: Sequence[str | float]) -> Number:
        """1 or 0, and NULL where `x` is missing."""
        if x.kind in e.TEXTS:
            return replace(self.switch(x, dict.fromkeys(map(str, among), "1e0"), "0e0"), largest=1)
        values = {value: "1e0" for value in among if not isinstance(value, str)}
        return self._by_value(x, self.number(x).extended, values, "0e0")

    def _compare(self, x: e.Compare) -> Number:
        left, right = sorted(x.inputs, key=lambda side: isinstance(side, e.Constant))
        if x.operation not in ("==", "!="):
            raise _no_sql(x, "orders text, which each database does in its own way")
        if not isinstance(right, e.Constant):
            a, b = _text_column(left), _text_column(right)
            template = "{a} = {b}" if a.legacy else self._dialect.same_text
            texts = [self._on(self._dialect.text, side) for side in (a, b)]
            equal = truth(self._arithmetic, template.format(a=texts[0], b=texts[1]))
        elif right.values[0] is None:
            return self._arithmetic.constant(math.nan)
        else:
            equal = self._member(left, right.values)
        return equal if x.operation == "==" else replace(equal, sql=f"(1 - {equal.sql})")

    def _parse(self, x: e.Expression) -> Number:
        """The number that a text spells."""
        arithmetic = self._arithmetic
        match x:
            case e.Text():
                return self._parse(x.inputs[0])
            case e.Constant() if x.kind in e.TEXTS:
                return arithmetic.constant(parse_number(x.values[0] or ""))
            case e.Choose():
                test, yes, no = x.inputs
                sides = [self.number(test), self._parse(yes), self._parse(no)]
                return OPERATIONS["ifelse"](arithmetic, sides)
            case e.Lookup():
                numbers = {label: arithmetic.literal(parse_number(label)) for label in x.labels}
                return arithmetic.finite_part(self.switch(x, numbers))
            case Column() if x.kind in e.TEXTS:
                return arithmetic.finite_part(Number(self._on(self._dialect.parse, x)))
        is_number = x.kind in ("numeric", "integer")
        return self.number(x) if is_number else arithmetic.constant(math.nan)

    def switch(
        self, x: e.Expression, outcomes: _Outcomes, other: str = "NULL", levels: Sequence[str] = ()
    ) -> Number:
        """The outcome for the label of `x`; `other` for any other label; NULL where it is missing.

        `levels` are all those that the design has for `x`, if it is one of its factors.
        """

        def outcome(label: str | None) -> str:
            return "NULL" if label is None else outcomes.get(label, other)

        match x:
            case e.Constant() if x.kind in e.TEXTS:
                return self._made(outcome(x.values[0]))
            case e.Text():
                return self.switch(x.inputs[0], outcomes, other, levels)
            case e.Lookup(inputs=(e.Bin() as position,)):
                return self._bin(position, list(map(outcome, x.labels)))
            case e.Lookup():
                index = self.number(x.inputs[0])
                branches = ((str(i), outcome(label)) for i, label in enumerate(x.labels))
                return self._made(case(index.sql, branches), index)
            case e.Choose():
                test = self.number(x.inputs[0])
                yes, no = (self.switch(y, outcomes, other, levels) for y in x.inputs[1:])
                return self._made(choose(test, yes.closed, no.closed), test.extended)
            case Column() if x.kind in e.TEXTS:
                return self._by_text(x, outcomes, other, levels)
        values = {
            v: y for k, y in outcomes.items() if not math.isnan(v := labelled_value(x.kind, k))
        }
        value = self.number(x).extended
        if x.kind in ("date", "timestamp"):
            value = replace(value, sql=f"FLOOR({value.sql})")
        if x.kind != "numeric":
            return self._by_value(x, value, values, other)
        subject, write = repeated(value.sql, len(values) + 1), self._arithmetic.literal
        tests = (
            f"{subject} BETWEEN {write(a)} AND {write(b)}" for a, b in map(labelled_range, values)
        )
        ranges = zip(tests, values.values(), strict=True)
        return self._made(case("", ranges, _if_present(subject, other)), value)

    def _by_value(
        self, x: e.Expression, value: Number, outcomes: Mapping[float, str], other: str
    ) -> Number:
        def among(subject: str, write: Callable[[float], str], keys: list[float]) -> str:
            return case(
                subject, ((write(k), outcomes[k]) for k in keys), _if_present(subject, other)
            )

        exact = self._exact(x)
        large = [k for k in outcomes if exact and FIRST_INEXACT <= abs(k) <= 2**64]
        sql = among(value.sql, self._arithmetic.literal, sorted(outcomes.keys() - large))
        if exact and large:
            by_digits = among(exact, lambda k: str(int(k)), large)
            sql = case("", [(f"ABS({value.sql}) {_LARGE}", by_digits)], sql)
        return self._made(sql, value)

    def _by_text(self, x: Column, outcomes: _Outcomes, other: str, levels: Sequence[str]) -> Number:
        labels = {label: label for label in levels or outcomes} | x.aliases
        # In a legacy design only levels match other spellings, and two may be spellings of one.
        for label in levels or (() if x.legacy else outcomes):
            for spelling in spellings(label):
                labels.setdefault(spelling, label)
        labels = {text: label for text, label in labels.items() if label in outcomes}
        has_numerals = any(math.isfinite(parse_number(text)) for text in labels)
        subject = self._on(self._dialect.numeral if has_numerals else self._dialect.text, x)
        texts: dict[str, list[str]] = {label: [] for label in outcomes}
        for text, label in labels.items():
            texts[label].append(self._dialect.quote_text(text))
        rest = _if_present(subject, other)
        # Repeat whichever is shorter for a label's other spellings: the outcome, or the column.
        if len(labels) > len(outcomes) and max(map(len, outcomes.values())) > len(subject):
            tests = ((f"{subject} IN ({', '.join(texts[k])})", y) for k, y in outcomes.items())
            return self._made(case("", tests, rest))
        return self._made(
            case(subject, ((t, y) for k, y in outcomes.items() for t in texts[k]), rest)
        )


def _if_present(subject: str, outcome: str) -> str:
    return (
        outcome
        if outcome == "NULL"
        else case("", [(f"{repeated(subject, 2)} IS NOT NULL", outcome)])
    )


def _text_column(x: e.Expression) -> Column:
    if isinstance(x, e.Text):
        return _text_column(x.inputs[0])
    if not isinstance(x, Column) or x.kind not in e.TEXTS:
        raise _no_sql(x, "compares a text that it computes with another column")
    return x


def _no_sql(x: e.Expression, reason: str) -> FormulaError:
    return FormulaError(
        f"the formula has no SQL: on column {some_of(x.columns())} it {reason}. "
        "Make that a column of the table."
    )
