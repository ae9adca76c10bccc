"""One row's prediction, with its interval and what each term added; or why it has none."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from relfit.arrays import Floats
from relfit.errors import DataError
from relfit.formula import Block
from relfit.formula.expressions import TEXTS
from relfit.formula.labels import Coded
from relfit.regression.classes import ClassModel
from relfit.regression.explanation.differences import LEVEL, Differences
from relfit.regression.explanation.inputs import Case, InputSet
from relfit.regression.likelihoods.response import response_of
from relfit.regression.model import Model
from relfit.regression.prediction.classes import likelihood_of

_STEP = 1e-5


class CaseError(DataError):
    """A row has no prediction. `problems` says why, for each column that is to blame."""

    def __init__(self, problems: dict[str, str], message: str = ""):
        super().__init__(message or "\n".join(f"{x}: {why}" for x, why in problems.items()))
        self.problems = problems


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval, where there is one."""

    label: str
    estimate: float
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True)
class Contribution:
    term: str
    value: float


@dataclass(frozen=True)
class Breakdown:
    """`reference` and the terms add up to `total`, the row's linear predictor."""

    predictor: str | None
    reference: float
    """The linear predictor of the reference row, without any offset."""
    terms: list[Contribution]
    total: float


@dataclass(frozen=True)
class ExplainedCase:
    inputs: dict[str, Any]
    """As they were read."""
    predictions: list[Estimate]
    """What `predict` gives: one number, or the probability of each class."""
    related: list[Estimate]
    """The interval of a new response, for least squares; Cox's hazard ratio to the reference."""
    no_interval: str | None
    """Why `predictions` has no interval."""
    breakdowns: list[Breakdown]
    outside_range: list[str]
    """The inputs that lie beyond all the fitted rows."""


def explain_case(differences: Differences, row: Case, unread: dict[str, str]) -> ExplainedCase:
    """`unread` has the problems of the inputs that the caller could not read."""
    inputs = differences.inputs
    if problems := dict(_problems(inputs, row)) | unread:
        raise CaseError({name: problems[name] for name in inputs.used if name in problems})
    batch = inputs.batch([row])
    values = inputs.predict(batch)[0]
    if np.isinf(values).any():
        raise CaseError({}, "The prediction is too large to hold. Check the inputs' units.")
    if np.isnan(values).any():
        raise CaseError(
            {},
            "The fitted rows had no case with this combination, so they determine no prediction.",
        )
    block, _ = inputs.design.encode(batch)
    return ExplainedCase(
        dict(row),
        _predictions(differences, batch, block, values),
        list(_related(differences, batch, block)),
        why_no_interval(inputs),
        list(_breakdowns(differences, batch, block)),
        [
            name
            for name, x in inputs.used.items()
            if x.range and x.is_observed and _is_outside(x.column.evaluate(batch)[0], *x.range)
        ],
    )


def why_no_interval(inputs: InputSet) -> str | None:
    fit = inputs.model._result
    if fit.info.lambda_:
        return "A penalised fit has no intervals."
    if not fit.has_errors:
        return "This fit kept no standard errors, so it has no intervals."
    if fit.effects is not None:
        return "An interval needs the variance of the absorbed effects, which is not estimated."
    if fit.likelihood.takes_survival_times:
        return "The risk compares with the fitted rows' means. The hazard ratio has the interval."
    return None


def _is_outside(value: float, low: float, high: float) -> bool:
    return bool(value < low or value > high)


def _problems(inputs: InputSet, row: Case) -> Iterator[tuple[str, str]]:
    """Each variable is evaluated alone, so that its fault is laid at its own columns."""
    design, unreadable = inputs.design, set()
    for name, domain in inputs.used.items():
        try:
            domain.array([row.get(name)])
        except DataError as error:
            unreadable.add(name)
            yield name, f"{error}."
    batch = inputs.batch([{name: x for name, x in row.items() if name not in unreadable}])
    for label in design.variables.labels(False):
        x = design.variables.expressions[label]
        names = [name for name in x.columns() if name in inputs.used]
        if unreadable.intersection(names):
            continue
        try:
            with np.errstate(all="ignore"):
                value = x.evaluate(batch)
            is_coded = isinstance(value, Coded)
            if value.codes[0] >= 0 if is_coded else np.isfinite(value).all():
                if x.kind in TEXTS:
                    design.codes(label, value)
            elif empty := [name for name in names if row.get(name) is None]:
                yield from ((name, "This needs a value.") for name in empty)
            else:
                cause = "has no level for this value" if is_coded else "is not a finite number here"
                yield from ((name, f"{label} {cause}.") for name in names)
        except DataError as error:
            yield from ((name, str(error)) for name in names)


def _predictions(
    differences: Differences, batch: pa.RecordBatch, block: Block, values: Floats
) -> list[Estimate]:
    model, has_interval = differences.inputs.model, not why_no_interval(differences.inputs)
    if isinstance(model, ClassModel):
        ends = _probability_intervals(differences, block) if has_interval else [()] * len(values)
        return [_estimate(x, p, *e) for x, p, e in zip(model.classes, values, ends, strict=True)]
    if not isinstance(model, Model):
        return [_estimate("Relative risk", values)]
    if not has_interval:
        return [_estimate(_meaning(model), values)]
    [found] = model.predict_interval(pa.table(batch), level=LEVEL).to_pylist()
    return [_estimate(_meaning(model), values, found["lower"], found["upper"])]


def _meaning(model: Model) -> str:
    y = response_of(model._result.design)
    if y.kind == "factor":
        outcome = y.levels[1] if len(y.levels) == 2 else f"not {y.levels[0]}"
        return f"Probability that {y.label} is {outcome}"
    return "Probability of a success" if y.kind == "matrix" else f"Expected {y.label}"


def _estimate(label: str, value: float | Floats, *ends: float) -> Estimate:
    return Estimate(label, float(value), *map(float, ends if np.isfinite(ends).all() else ()))


def _probability_intervals(differences: Differences, block: Block) -> Floats:
    """(classes, 2), by the delta method on the logit of each probability."""
    own = likelihood_of(differences.fit)
    row, extras = differences.rows(block).toarray()[0], own.split(differences.fit.parameters)[1]
    eta = differences.betas @ row + (0 if block.offset is None else block.offset[..., 0])

    def logits(point: Floats) -> Floats:
        with np.errstate(all="ignore"):
            logs = own.log_probabilities(block, point[: len(eta), None], point[len(eta) :])[:, 0]
            others = np.where(np.eye(len(logs), dtype=bool), -np.inf, logs)
            return np.asarray(logs - special.logsumexp(others, axis=1))

    point = np.append(eta, extras)
    steps = _STEP * np.eye(len(point))
    with np.errstate(invalid="ignore"):
        slopes = np.array([logits(point + x) - logits(point - x) for x in steps]).T / (2 * _STEP)
        gradients = np.hstack([np.kron(slopes[:, : len(eta)], row), slopes[:, len(eta) :]])
        margins = differences.half_width * differences.errors_of(gradients)
        return np.asarray(special.expit(logits(point)[:, None] + np.outer(margins, [-1, 1])))


def _related(differences: Differences, batch: pa.RecordBatch, block: Block) -> Iterator[Estimate]:
    inputs, fit = differences.inputs, differences.fit
    if fit.likelihood.takes_survival_times and inputs.reference is not None:
        with np.errstate(over="ignore"):
            ratio = np.exp(differences.intervals(block, 0)[:, 0])
        yield _estimate("Hazard ratio to the reference case", *ratio)
    # With weights, the variance of a response depends on a weight that the row does not give.
    is_plain = fit.likelihood.least_squares and fit.design.variables.weights is None
    if isinstance(inputs.model, Model) and is_plain and not why_no_interval(inputs):
        table = inputs.model.predict_interval(pa.table(batch), kind="prediction", level=LEVEL)
        yield _estimate("One new response", *table.to_pylist()[0].values())


def _breakdowns(
    differences: Differences, batch: pa.RecordBatch, block: Block
) -> Iterator[Breakdown]:
    inputs, design = differences.inputs, differences.fit.design
    spans = {term.label: slice(term.columns.start, term.columns.stop) for term in inputs.terms}
    width = design.layout.width
    spans |= {x: slice(width + y.start, width + y.stop) for x, y in design.effects.items()}
    products = differences.betas * differences.from_reference(block).toarray()
    link = "lp" if differences.fit.likelihood.takes_survival_times else "link"
    totals = np.atleast_1d(inputs.predict(batch, link)[0])
    offsets = np.zeros(len(totals))
    if block.offset is not None:
        # A single offset belongs to the last predictor: of two classes, the second.
        offsets[-np.size(block.offset) :] = block.offset.ravel()
    # With a class as the baseline, each predictor is a log of odds against that.
    if 0 not in differences.predictors:
        totals, offsets = totals - totals[0], offsets - offsets[0]
    for k, name in differences.predictors.items():
        terms = [Contribution(x, float(products[k, span].sum())) for x, span in spans.items()]
        if design.has_offset:
            terms.append(Contribution(" + ".join(design.variables.terms.offsets), offsets[k]))
        reference = totals[k] - sum(term.value for term in terms)
        yield Breakdown(name, float(reference), terms, float(totals[k]))
