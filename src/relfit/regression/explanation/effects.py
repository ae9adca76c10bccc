"""How the linear predictor moves with the inputs of each term, all others held at the reference.

Terms of the same inputs, such as `age` and `I(age^2)`, share one effect. It is a difference of
whole linear predictors, so it does not depend on the contrasts.
"""

import math
from copy import copy
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from relfit.formula.columns import column
from relfit.formula.domains import Domain
from relfit.formula.inputs import ModelInput, model_inputs
from relfit.regression.explanation.differences import Differences
from relfit.regression.prediction.linear import pad

MAX_LEVELS = 20
_POINTS = 61
_MAX_CURVES = 6


@dataclass(frozen=True)
class EffectCurve:
    """For each of the effect's `values`; null where the training rows do not determine it."""

    at: dict[str, Any]
    """The term's other inputs."""
    estimate: list[float | None]
    lower: list[float | None]
    upper: list[float | None]


@dataclass(frozen=True)
class TermEffect:
    """The linear predictor less that of the reference row, with its 95% interval."""

    terms: list[str]
    predictor: str | None
    """The class, in a multinomial model."""
    input: str
    kind: str
    """"levels", or the kind of a column that has an axis: numeric, integer, date or timestamp."""
    values: list[Any]
    value_count: int
    """Of a factor, only some levels are listed at a time."""
    curves: list[EffectCurve]
    curve_count: int


class _Axis(NamedTuple):
    input: ModelInput
    domain: Domain | None
    """None for a factor."""


class EffectList:
    def __init__(self, differences: Differences):
        self._differences, self._inputs = differences, differences.inputs
        design = self._inputs.design
        axes = [_Axis(x, self._domain(x)) for x in model_inputs(design).values()]
        by_variable: dict[str, list[int]] = {}
        for i, axis in enumerate(axes):
            for label in axis.input.variables:
                by_variable.setdefault(label, []).append(i)
        sets: dict[tuple[int, ...], list[str]] = {}
        for term in self._inputs.terms:
            members = {i for label in term.variables for i in by_variable[label]}
            sets.setdefault(tuple(sorted(members)), []).append(term.label)
        plots = [([axes[i] for i in members], terms) for members, terms in sets.items()]
        for label in design.effects:
            plots.append(
                ([_Axis(ModelInput(label, (label,), design.levels[label]), None)], [label])
            )
        self._plots = [
            (sorted(own, key=self._precedence), terms, k)
            for own, terms in plots
            if self._inputs.reference is not None and all(self._count(x) for x in own)
            for k in differences.predictors
        ]

    def __len__(self) -> int:
        return len(self._plots)

    def effect(self, index: int, first_level: int = 0) -> TermEffect:
        (axis, *others), terms, k = self._plots[index]
        is_factor = bool(self._levels(axis))
        values = self._values(axis, first_level, MAX_LEVELS if is_factor else _POINTS)
        choices = [self._values(x, 0, _MAX_CURVES if self._levels(x) else 3) for x in others]
        curves = []
        for fixed in islice(product(*choices), _MAX_CURVES) if values else ():
            columns = [values, *([value] * len(values) for value in fixed)]
            numbers = self._intervals([axis, *others], columns, k)
            at = {x.input.name: value for x, value in zip(others, fixed, strict=True)}
            known = [[x if math.isfinite(x) else None for x in row] for row in numbers.tolist()]
            curves.append(EffectCurve(at, *known))
        counts = [len(self._levels(x) or own) for x, own in zip(others, choices, strict=True)]
        return TermEffect(
            terms=terms,
            predictor=self._differences.predictors[k],
            input=axis.input.name,
            kind="levels" if is_factor or not axis.domain else axis.domain.kind,
            values=values,
            value_count=len(self._levels(axis) or values),
            curves=curves,
            curve_count=math.prod(counts),
        )

    def _domain(self, x: ModelInput) -> Domain | None:
        return None if x.levels else self._inputs.used.get(x.name)

    def _levels(self, axis: _Axis) -> tuple[str, ...]:
        return axis.domain.levels if axis.domain else axis.input.levels or ()

    def _count(self, axis: _Axis) -> int:
        """0 for lists of numbers and for free text, which have no axis."""
        has_axis = axis.domain is not None and axis.domain.kind not in ("text", "matrix")
        return len(self._levels(axis)) or has_axis

    def _precedence(self, axis: _Axis) -> float:
        """The first input runs along the axis: numbers, or else the factor with most levels."""
        return -(len(self._levels(axis)) or math.inf)

    def _values(self, axis: _Axis, first: int, count: int) -> list[Any]:
        levels, domain = self._levels(axis)[first : first + count], axis.domain
        if domain is None or domain.levels:
            return [domain.of_level(x) if domain else x for x in levels]
        # Without a range, the reference is 1, and the plot shows the effect of one unit.
        low, high = domain.range or (0, 2)
        points = np.linspace(low, high, count)
        points = np.unique(points if domain.kind == "numeric" else points.round())
        return [domain.of_number(x) for x in points.tolist()]

    def _intervals(self, axes: list[_Axis], columns: list[list[Any]], k: int) -> Any:
        inputs, count = self._inputs, len(columns[0])
        batch = inputs.batch([inputs.example]).take(np.zeros(count, np.intp))
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        # A factor such as cut(age, 5) is read from a column of its levels.
        design = copy(inputs.design)
        variables = design.variables = copy(design.variables)
        variables.expressions = dict(variables.expressions)
        for (x, domain), values in zip(axes, columns, strict=True):
            if domain:
                arrays[x.name] = domain.array(values)
            else:
                arrays[name := f"level of {x.name}"] = pa.array(values, pa.string())
                variables.expressions[x.variables[0]] = column(name, "text")
        block, complete = design.encode_known(pa.record_batch(arrays))
        return pad(complete, self._differences.intervals(block, k).T).T
