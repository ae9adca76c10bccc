"""Typed expressions: a formula's functions, with the knots and levels that training found.

Each evaluates on a batch here, and has a translation in `sql/`. Numbers and logicals evaluate
to floats (n,) with NaN for missing, a matrix to floats (width, n), and text to `Coded`.
"""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats
from relfit.collation import collated
from relfit.errors import DataError, some_of
from relfit.formula import arrow, integers
from relfit.formula.contrasts import Contrasts
from relfit.formula.labels import Coded, distinct, lookup, parse_number
from relfit.formula.operations import OPERATIONS
from relfit.formula.spellings import lookalike

NUMBERS = ("numeric", "integer", "logical", "date", "timestamp")
TEXTS = ("text", "factor")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# Operations whose results are expected to keep every digit of an integer.
_KEEP_DIGITS = ("+", "*", "%%", "%/%", "negate", "abs", "same", "trunc", "ifelse", "pmin", "pmax")
# By a divisor this large, as of nanoseconds by a day, the last digits hardly matter.
_COARSE_DIVISOR = 1e9
_MAX_LOOKUP = 2**31


class BindError(Exception):
    """The binder catches this, and reports it with the position in the formula."""


@dataclass(frozen=True, eq=False)
class Expression:
    kind: str
    """One of `NUMBERS` or `TEXTS`, or "matrix". A "factor" is text that was declared one."""
    inputs: tuple["Expression", ...]
    suffixes: tuple[str, ...] = field(default=("",), kw_only=True)
    """What each column of a matrix adds to the variable's name."""
    levels: tuple[str, ...] = field(default=(), kw_only=True)
    """The order of a factor's levels, where it is declared."""
    by_number: bool = field(default=False, kw_only=True)
    """Whether a factor's other levels sort as numbers."""
    ordered: bool = field(default=False, kw_only=True)
    """Whether a factor has polynomial contrasts by default."""
    contrasts: Contrasts | None = field(default=None, kw_only=True)
    """Those that `C` gave a factor."""
    depth: int = field(init=False)
    steps: int = field(init=False)
    """How many nodes an evaluation visits. One that is used twice counts twice."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max((x.depth for x in self.inputs), default=0))
        object.__setattr__(self, "steps", 1 + sum(x.steps for x in self.inputs))

    @property
    def size(self) -> int:
        """Roughly how many values this node holds by itself."""
        return len(self.inputs) + self.width

    @property
    def width(self) -> int:
        return len(self.suffixes)

    def columns(self) -> list[str]:
        """The source columns that this reads."""
        return list(dict.fromkeys(name for x in self.inputs for name in x.columns()))

    def evaluate(self, batch: pa.RecordBatch) -> Any:
        return self.compute(*(x.evaluate(batch) for x in self.inputs))

    def compute(self, *values: Any) -> Any:
        """The value, given those of the inputs."""
        raise NotImplementedError

    def large_integers(self, batch: pa.RecordBatch) -> pa.Array | None:
        """The exact values, if `evaluate` rounds integers. Raises if they cannot be had."""
        return None

    def labelled(self, batch: pa.RecordBatch) -> Any:
        """The values as text."""
        if (large := self.large_integers(batch)) is not None:
            return Coded.of_integers(large)
        values = self.evaluate(batch)
        return values if self.kind in TEXTS else Coded.of_numbers(self.kind, values)


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    """A vector that depends on no row. Only one of length 1 may meet a column."""

    values: tuple[Any, ...]

    @property
    def size(self) -> int:
        return len(self.values)

    def evaluate(self, batch: pa.RecordBatch) -> Any:
        (value,) = self.values
        if self.kind in NUMBERS:
            return np.broadcast_to(float(value), len(batch))
        codes = np.full(len(batch), -1 if value is None else 0, np.int32)
        return Coded(codes, arrow.from_strings([value or ""]))


@dataclass(frozen=True, eq=False)
class Apply(Expression):
    """One of `OPERATIONS`, element by element."""

    operation: str

    def evaluate(self, batch: pa.RecordBatch) -> Any:
        operation = OPERATIONS[self.operation]
        if self._compares_integers(batch):
            return operation.compute(integers.order(*(_exact(x, batch) for x in self.inputs)), 0.0)
        if self.operation == "%%" and not self._is_coarse():
            self._require_small_integers(batch)
        values = (x.evaluate(batch) for x in self.inputs)
        return reduce(operation.compute, values) if operation.folds else operation.compute(*values)

    def large_integers(self, batch: pa.RecordBatch) -> None:
        if self.operation in _KEEP_DIGITS and not (self.operation == "%/%" and self._is_coarse()):
            self._require_small_integers(batch)

    def _compares_integers(self, batch: pa.RecordBatch) -> bool:
        is_computed = any(x.inputs for x in self.inputs)
        exact = self.operation in (("==", "!=") if is_computed else COMPARISONS)
        return exact and any(x.large_integers(batch) is not None for x in self.inputs)

    def _is_coarse(self) -> bool:
        divisor = self.inputs[-1]
        return isinstance(divisor, Constant) and abs(divisor.values[0]) >= _COARSE_DIVISOR

    def _require_small_integers(self, batch: pa.RecordBatch) -> None:
        for x in self.inputs:
            if x.large_integers(batch) is not None:
                raise integers.rounding_error(x.columns()[0])


def _exact(x: Expression, batch: pa.RecordBatch) -> Any:
    if isinstance(x, Constant):
        return np.array(x.values, object)
    large = x.large_integers(batch)
    return x.evaluate(batch).astype(object) if large is None else integers.as_objects(large)


@dataclass(frozen=True, eq=False)
class Stack(Expression):
    """Vectors and matrices side by side."""

    def compute(self, *parts: Floats) -> Floats:
        return np.vstack(parts)


@dataclass(frozen=True, eq=False)
class Pick(Expression):
    """One column of a matrix."""

    index: int

    def compute(self, *values: Floats) -> Any:
        return values[0][self.index]


@dataclass(frozen=True, eq=False)
class Scale(Expression):
    centre: Floats
    scale: Floats

    def compute(self, *values: Floats) -> Floats:
        return (values[0] - self.centre[:, None]) / self.scale[:, None]


@dataclass(frozen=True, eq=False)
class Piecewise(Expression):
    """Columns that are polynomials in x between `breaks`. A break starts the next piece."""

    breaks: Floats
    origins: Floats
    coefficients: Floats
    """(width, degree + 1, pieces): of the powers 0, 1, ... of x less the piece's origin."""

    @property
    def size(self) -> int:
        return self.coefficients.size // 4

    def compute(self, *values: Floats) -> Floats:
        x = values[0]
        low, high = x.min(initial=np.inf), x.max(initial=-np.inf)
        # Ages, hours and years have few values, so each is evaluated once and looked up.
        if -_MAX_LOOKUP < low <= high < min(low + len(x) / 4, _MAX_LOOKUP):
            whole = x.astype(np.intp)
            if (whole == x).all():
                return self._at(np.arange(low, high + 1)).take(whole - int(low), axis=1)
        return self._at(x)

    def _at(self, points: Floats) -> Floats:
        piece = np.searchsorted(self.breaks, points, side="right")
        x = points - self.origins[piece]
        matrix = np.zeros((self.width, len(x)))
        for column, coefficients in zip(matrix, self.coefficients, strict=True):
            for coefficient in coefficients[::-1]:
                column *= x
                column += coefficient[piece]
        matrix[:, np.isinf(x)] = np.inf
        return matrix


@dataclass(frozen=True, eq=False)
class Orthogonal(Expression):
    """The polynomials p[k + 1] = (x - alpha[k]) p[k] - beta[k] p[k - 1], each over its norm."""

    alpha: tuple[float, ...]
    norms: tuple[float, ...]
    """Of p[0] = 1, p[1], ..., over the training column. beta[k] is (norms[k] / norms[k - 1])²."""

    def compute(self, *values: Floats) -> Floats:
        matrix = orthonormal(values[0], self.alpha, self.norms)[1:]
        matrix[:, np.isinf(values[0])] = np.inf
        return matrix


def orthonormal(x: Floats, alpha: tuple[float, ...], norms: tuple[float, ...]) -> Floats:
    """The columns of `Orthogonal`, after the constant one."""
    matrix = np.full((len(norms), len(x)), 1 / norms[0])
    for k in range(len(norms) - 1):
        before = norms[k] / norms[k - 1] * matrix[k - 1] if k else 0
        matrix[k + 1] = ((x - alpha[k]) * matrix[k] - before) * (norms[k] / norms[k + 1])
    return matrix


@dataclass(frozen=True, eq=False)
class Bin(Expression):
    """The interval between `breaks` that x falls in, from 0; missing outside them all."""

    breaks: tuple[float, ...]
    right: bool
    include_lowest: bool

    @property
    def size(self) -> int:
        return len(self.breaks)

    def compute(self, *values: Floats) -> Floats:
        x, last = values[0], len(self.breaks) - 2
        index = np.searchsorted(self.breaks, x, side="left" if self.right else "right") - 1
        if self.include_lowest:
            index[x == self.breaks[0 if self.right else -1]] = 0 if self.right else last
        return np.where((index >= 0) & (index <= last), index, np.nan)


@dataclass(frozen=True, eq=False)
class Text(Expression):
    """Its input as text, under this node's own order of levels."""

    drops_unused: bool = False
    """Whether declared levels that never occur are no longer levels, as after `factor()`."""

    def evaluate(self, batch: pa.RecordBatch) -> Any:
        return self.inputs[0].labelled(batch)


@dataclass(frozen=True, eq=False)
class Position(Expression):
    """Where a text stands in `among`, from 0."""

    among: tuple[str, ...]
    closed: bool
    """Whether any other text is an error. If not, it counts as missing."""

    @cached_property
    def _among(self) -> pa.Array:
        return arrow.from_strings(self.among)

    def compute(self, *values: Coded) -> Floats:
        codes = values[0].among(self._among)
        if self.closed and (strange := (codes < 0) & (values[0].codes >= 0)).any():
            raise unseen(self, values[0].label(int(strange.argmax())), self.among)
        return np.where(codes < 0, np.nan, codes)


@dataclass(frozen=True, eq=False)
class IsIn(Expression):
    """R's `%in%`, which is never missing."""

    among: tuple[Any, ...]
    or_missing: bool

    def evaluate(self, batch: pa.RecordBatch) -> Floats:
        if (large := self.inputs[0].large_integers(batch)) is not None:
            among = set(self.among)
            found = np.array([value in among for value in large.to_pylist()], bool)
            missing = ~arrow.present(large)
        elif isinstance(x := self.inputs[0].evaluate(batch), Coded):
            found, missing = x.among(arrow.from_strings(self.among)) >= 0, x.codes < 0
        else:
            found, missing = np.isin(x, np.array(self.among, float)), np.isnan(x)
        return np.where(missing, float(self.or_missing), found)


@dataclass(frozen=True, eq=False)
class Lookup(Expression):
    """The label at a position."""

    labels: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.labels)

    @cached_property
    def _labels(self) -> Coded:
        return Coded.of_text(arrow.from_strings(self.labels))

    def compute(self, *values: Floats) -> Coded:
        index = np.where(np.isnan(values[0]), -1, values[0]).astype(np.int32)
        return Coded(lookup(self._labels.codes, index, -1), self._labels.labels)


@dataclass(frozen=True, eq=False)
class Parse(Expression):
    """The number that a text spells."""

    def compute(self, *values: Coded) -> Floats:
        numbers = np.array([parse_number(label) for label in values[0].labels.to_pylist()], float)
        return lookup(numbers, values[0].codes, np.nan)


@dataclass(frozen=True, eq=False)
class Choose(Expression):
    """`ifelse` between two texts."""

    def compute(self, *values: Any) -> Coded:
        test, yes, no = values
        shifted = np.where(no.codes < 0, -1, no.codes + len(yes.labels))
        codes = np.where(np.isnan(test), -1, np.where(test != 0, yes.codes, shifted))
        return Coded.of_codes(codes, pa.concat_arrays([yes.labels, no.labels]))


@dataclass(frozen=True, eq=False)
class Compare(Expression):
    """A comparison of two texts, in the order of levels."""

    operation: str
    by_code_point: bool = False

    def compute(self, *values: Coded) -> Any:
        left, right = values
        labels = distinct([left.labels, right.labels])
        if self.operation not in ("==", "!="):
            texts = labels.to_pylist()
            labels = arrow.from_strings(sorted(texts) if self.by_code_point else collated(texts))
        ranks = (np.where(x.codes < 0, np.nan, x.among(labels)) for x in values)
        return OPERATIONS[self.operation].compute(*ranks)


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(1, count + 1)))


def unseen(x: Expression, level: str, levels: tuple[str, ...]) -> DataError:
    """The error for a level that training did not see."""
    advice = f"The known levels are {some_of(levels)}."
    if (like := lookalike(level, levels)) is not None:
        advice = f"It saw {like!a}, and this is {level!a}: spell them alike."
    return DataError(
        f"column {some_of(x.columns())} gives the level {level!r}, which training never saw. "
        + advice
    )
