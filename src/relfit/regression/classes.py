"""`multinom` and `polr`: models of a response that is one of several classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa
from numpy.typing import NDArray

from relfit import store
from relfit.arguments import choice
from relfit.formula.spec import ContrastsArgument, ModelSpec
from relfit.io import Data
from relfit.regression import records
from relfit.regression.base import PredictedBatches, Regression
from relfit.regression.building.call import updatable
from relfit.regression.likelihood_fit import fit_likelihood
from relfit.regression.likelihoods.multinomial import MultinomialLikelihood
from relfit.regression.likelihoods.ordinal import METHODS, OrdinalLikelihood
from relfit.regression.prediction import classes as scoring
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.report.classes import class_html, class_summary
from relfit.regression.report.formatting import PrintedText
from relfit.regression.result import RegressionResult
from relfit.regression.solvers.dispatch import Solver, Start
from relfit.regression.solvers.penalty import ElasticNet
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.training_data import TrainingData
from relfit.runtime import Runtime


class ClassModel(Regression[RegressionResult]):
    """What the models of `multinom` and `polr` share."""

    _PREDICTION_TYPES = scoring.TYPES
    _STATISTICS = ("nobs", "deviance", "null_deviance", "aic", "df_residual", "converged")

    @property
    def classes(self) -> list[str]:
        """The response's levels, in the order of `predict`'s columns."""
        return list(scoring.likelihood_of(self._result).classes)

    def summary(self) -> PrintedText:
        """The fit in R's layout."""
        return class_summary(self._result)

    def predict(self, data: Data | None = None, *, type: str = "probs") -> NDArray[Any]:
        """The probability of each class, (rows, classes), and NaN where an input is missing.

        `type` is "probs" (or glmnet's word, "response"); "class" for the likeliest class, or None;
        or "link" for the linear predictors. Without data, it scores the training data.
        """
        return self._predict(data, type)

    def to_sql(
        self, dialect: str = "duckdb", *, type: str = "probs", level: str | None = None
    ) -> str:
        """What to `SELECT` for each class's probability, in columns named `prediction_CLASS`.

        With a `level` it is one expression, for that class's. With `type="class"` it is one for
        the likeliest class. Dialects and NULL are as in `Model.to_sql`.
        """
        from relfit.regression.prediction.class_sql import class_sql

        return class_sql(self._result, dialect, type, level)

    def _repr_html_(self) -> str:
        return class_html(self._result)

    def _predicted_batches(
        self, data: ScoringData, type: str, extra: Sequence[str] = ()
    ) -> PredictedBatches:
        return scoring.predicted_batches(self._result, data, type, extra)

    def _prediction_labels(self, type: str) -> Sequence[str] | None:
        is_single = type == "class" or (type == "link" and self._result.likelihood.predictors == 1)
        return None if is_single else self.classes

    def _losses(self, data: Data) -> pa.Table:
        return scoring.losses(self._result, data)

    def _loss_names(self) -> Sequence[str]:
        return scoring.LOSSES

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"classes": self.classes}


class MultinomialModel(ClassModel):
    """What `multinom` returns. Each coefficient compares its class with the first."""

    def _to_record(self) -> store.Record:
        own = self._result.likelihood
        assert isinstance(own, MultinomialLikelihood)
        return records.result_to_record("multinom", self._result, {"symmetric": own.symmetric})

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        own = MultinomialLikelihood(symmetric=record.fields["likelihood"]["symmetric"] is True)
        return cls(records.result_from_record(record, own))


class OrdinalModel(ClassModel):
    """What `polr` returns. `coef` has the slopes, and then the cuts between the classes."""

    @property
    def method(self) -> str:
        """The distribution behind the classes, such as "logistic"."""
        own = self._result.likelihood
        assert isinstance(own, OrdinalLikelihood)
        return own.method

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"link": self.method}

    def _to_record(self) -> store.Record:
        return records.result_to_record("polr", self._result, {"method": self.method})

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        if (method := record.fields["likelihood"]["method"]) not in METHODS:
            raise ValueError(f"it has the method {method!r:.40}")
        return cls(records.result_from_record(record, OrdinalLikelihood(method=method)))


def class_traits(fits: Sequence[RegressionResult]) -> dict[str, list[object]]:
    """What models of classes must share to be compared."""
    return {
        "classes": [scoring.likelihood_of(fit).classes for fit in fits],
        "methods": [getattr(fit.likelihood, "method", None) for fit in fits],
    }


@updatable
def multinom(
    formula: str,
    data: Data,
    *,
    subset: str | None = None,
    weights: str | None = None,
    contrasts: ContrastsArgument = None,
    memory_limit: str | int = "1GB",
    threads: int | None = None,
    cluster: Runtime | None = None,
) -> MultinomialModel:
    """Fit a multinomial logit, with the results of R's `nnet::multinom`.

    `log(P(class k) / P(first class)) = x'β_k`. The response is text, a factor, numbers, or a count
    for each class, as in `cbind(walk, bus, car)`. Other arguments are as in `glm`.

    >>> trips = {"km": [1, 2, 3, 4, 5, 6], "mode": ["foot", "bus", "foot", "car", "bus", "foot"]}
    >>> list(multinom("mode ~ km", trips).coef)
    ['car:(Intercept)', 'car:km', 'foot:(Intercept)', 'foot:km']
    """
    likelihood = MultinomialLikelihood()
    spec = likelihood.spec(ModelSpec.of(formula, subset, weights, contrasts))
    training = TrainingData(spec, data, memory_limit, threads, cluster)
    with training.load(spec, likelihood) as problem:
        fit = fit_likelihood(problem, training, Solver("auto", ElasticNet()))
    return MultinomialModel(fit, training)


def refit_multinomial(
    problem: FitProblem, data: TrainingData, solver: Solver, lambda_: float
) -> RegressionResult:
    """At a lambda off `glmnet`'s path. Without a penalty, that is `multinom`'s fit."""
    assert isinstance(problem.likelihood, MultinomialLikelihood)
    likelihood = replace(problem.likelihood, symmetric=lambda_ > 0)
    return fit_likelihood(replace(problem, likelihood=likelihood), data, solver, lambda_)


@updatable
def polr(
    formula: str,
    data: Data,
    *,
    method: str = "logistic",
    subset: str | None = None,
    weights: str | None = None,
    contrasts: ContrastsArgument = None,
    start: Start = None,
    memory_limit: str | int = "1GB",
    threads: int | None = None,
    cluster: Runtime | None = None,
) -> OrdinalModel:
    """Fit a cumulative link model of ordered classes, with the results of R's `MASS::polr`.

    `P(class <= k) = F(cut_k - x'β)`. McCullagh (1980), Regression Models for Ordinal Data. The
    response is a factor or numbers. Text needs its order: `ordered(y, levels = c('low', ...))`.
    Other arguments are as in `glm`.

    Args:
        method: F, which is "logistic", "probit", "loglog", "cloglog" or "cauchit".
        start: the slopes and then the cuts, in order or by name.

    >>> list(polr("stars ~ age", {"age": [1, 2, 3, 4, 5, 6], "stars": [1, 2, 1, 3, 2, 3]}).coef)
    ['age', '1|2', '2|3']
    """
    likelihood = OrdinalLikelihood(method=choice("method", method, tuple(METHODS)))
    spec = likelihood.spec(ModelSpec.of(formula, subset, weights, contrasts))
    training = TrainingData(spec, data, memory_limit, threads, cluster)
    with training.load(spec, likelihood) as problem:
        fit = fit_likelihood(problem, training, Solver("auto", ElasticNet(), start=start))
    return OrdinalModel(fit, training)
